// Conveniences. Every page works without them.

const REFRESH_MS = 5000;
const $ = (selector, within = document) => within.querySelector(selector);

/** Another page of ours. The header keeps it from counting as use of the session. */
async function load(address) {
  const response = await fetch(address, { headers: { "X-Background": "1" }, signal: AbortSignal.timeout(60_000) });
  if (response.status === 401) {
    location.reload();
    throw new Error("Your session has ended.");
  }
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok) throw new Error($("#trouble", page)?.textContent ?? "The console does not answer.");
  return page;
}

const why = (error) => (error.name === "Error" ? error.message : "The console does not answer.");

async function keepCurrent(live) {
  const behind = $("#behind");
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    if (document.hidden) await new Promise((resolve) => addEventListener("visibilitychange", resolve, { once: true }));
    try {
      const page = await load(location.href);
      const focused = live.contains(document.activeElement) && document.activeElement.id;
      // Somebody may be copying a command.
      if (getSelection().isCollapsed || !live.contains(getSelection().anchorNode)) {
        live.replaceChildren(...$("#live", page).childNodes);
        if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
      }
      behind.hidden = true;
    } catch (error) {
      $("div", behind).textContent = `This page is out of date. ${why(error)}`;
      behind.hidden = false;
    }
  }
}

async function compare(panel) {
  const link = $("a", panel);
  panel.textContent = "Asking Stripe…";
  try {
    panel.replaceChildren(...$("#comparison", await load(panel.dataset.load)).childNodes);
  } catch (error) {
    panel.replaceChildren(`${why(error)} `, link);
  }
}

/** Goes on with a list that the server cut short, until the page is full. */
async function fill(list) {
  const rows = $("tbody", list);
  const isFirst = !$("[rel=first]", list);
  while ($("#paging[data-unfinished]", list) && rows.children.length < Number(list.dataset.page)) {
    $("#paging p", list).textContent = "Still looking through the workspaces…";
    try {
      const page = await load($("[rel=next]", list).href);
      rows.append(...$("#list tbody", page).children);
      $("#paging", list).replaceWith($("#paging", page));
    } catch (error) {
      $("#paging p", list).textContent = `This list is not complete. ${why(error)}`;
      return;
    }
    if (isFirst) {
      $("[rel=first]", list).remove();
      $(".if-empty", list)?.replaceChildren("Nobody is on this list.");
    }
  }
}

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.closest("input, select") || !$("#search")) return;
  event.preventDefault();
  $("#search").select();
});

for (const button of document.querySelectorAll("[data-copy]")) {
  button.hidden = !navigator.clipboard;
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(document.getElementById(button.dataset.copy).textContent);
    button.textContent = "Copied";
  });
}

for (const form of document.querySelectorAll("[data-once]")) {
  form.addEventListener("submit", () => form.setAttribute("aria-busy", "true"));
  addEventListener("pageshow", () => form.removeAttribute("aria-busy"));
}

// The second half of a double click lands on the next page, where Confirm may be in the same place as Preview was.
addEventListener("click", (event) => event.detail > 1 && event.target.closest("button") && event.preventDefault());

// Back would otherwise offer to send a form again, if this page is the answer to one.
history.replaceState(null, "", location.href);

if ($("[data-focus]")) ($("[aria-invalid]") ?? $("[data-focus] :is(select, input:not([type=hidden])[value=''])"))?.focus();
if ($("nav [aria-current]")) $("nav").scrollLeft = $("nav [aria-current]").offsetLeft - $("nav").clientWidth / 4;
if ($("[data-refresh]")) keepCurrent($("[data-refresh]"));
if ($("[data-load]")) compare($("[data-load]"));
if ($("#list")) fill($("#list"));
