// Shows what the server says and decides nothing: the forms stay usable at a limit, and Postgres does the refusing.
// Text reaches the page only through textContent, so a name is never read as HTML.

const RESOURCES = ["projects", "members"];
const POLL_MS = 3000;

const $ = (selector) => document.querySelector(selector);
const capitalised = (word) => word[0].toUpperCase() + word.slice(1);
const when = (time) => new Date(time).toLocaleString("en", { dateStyle: "medium", timeStyle: "medium" });

let workspaceId = new URLSearchParams(location.search).get("workspace");
let latestRefresh = 0;
let shown = "";
let unreachable = false;
let unconfirmed = null; // The billing answer that came before its sync.

const here = (path = "") => `/${encodeURIComponent(workspaceId)}${path}`;

async function call(method, path, body) {
  const request = { method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`/api/workspaces${path}`, request).catch(() => {
    throw new Error("Taskboard does not answer. Check that it is still running.");
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return { answer, pending: response.status === 202 };
}

function say(place, text) {
  place.textContent = text;
  place.hidden = !text;
}

/** Makes one change, puts its failure in `place`, and shows the state that follows. */
async function act(button, place, change) {
  for (const old of document.querySelectorAll(".problem, #message")) say(old, "");
  button.disabled = true;
  const problem = await change().then(() => "", (error) => error.message);
  await refresh();
  if (problem) say(place, problem);
  button.disabled = false;
}

function row(resource, label, action, change) {
  const item = $("#row").content.firstElementChild.cloneNode(true);
  const button = item.querySelector("button");
  item.querySelector(".label").textContent = label;
  item.classList.toggle("archived", action === "Restore");
  button.textContent = action;
  button.ariaLabel = `${action} ${label}`;
  button.onclick = () => act(button, $(`#${resource} .problem`), change);
  return item;
}

function notice(id, visible, heading, text) {
  $(id).hidden = !visible;
  $(`${id} strong`).textContent = heading;
  $(`${id} p`).textContent = text;
}

function showBilling({ effectivePlan, syncedPlan, reason, status, syncedAt, limits, usage }) {
  const plan = capitalised(effectivePlan);
  $("#plan").textContent = `${plan} plan`;
  $("#plan").classList.toggle("paid", effectivePlan !== "free");
  $("#synced").textContent = [
    reason === "override" && "Granted by an override",
    status && reason !== "stale" && `Subscription ${status.replaceAll("_", " ")}`,
    syncedAt && `Last synced with Stripe on ${when(syncedAt)}`,
    !syncedAt && (reason === "unlinked" ? "No subscription" : "Not synced with Stripe yet"),
  ]
    .filter(Boolean)
    .join(" · ");

  const room = (resource) => (limits[resource] ?? Infinity) - usage[resource];
  for (const resource of RESOURCES) {
    const [used, limit] = [usage[resource], limits[resource]];
    $(`#${resource} .usage`).textContent = limit === null ? `${used}, no limit` : `${used} of ${limit}`;
    $(`#${resource} progress`).value = limit === null ? 0 : room(resource) > 0 ? used / limit : 1;
    $(`#${resource}`).classList.toggle("full", room(resource) <= 0);
  }

  // A stale workspace may well be paying, so it gets the notice and is never asked to pay again.
  const stale = reason === "stale";
  const subscribed = status !== null && status !== "canceled" && status !== "incomplete_expired";
  const mayUpgrade = effectivePlan === "free" && reason !== "override" && !stale && !subscribed;
  const full = RESOURCES.filter((resource) => room(resource) <= 0);
  const over = full.some((resource) => room(resource) < 0);
  notice(
    "#stale",
    stale,
    `We could not confirm your ${capitalised(syncedPlan)} plan with Stripe`,
    `${plan} limits apply until we can. Nothing has been deleted.`,
  );
  notice(
    "#prompt",
    mayUpgrade && full.length > 0,
    `You ${over ? "are over" : "have reached"} the ${plan} plan's limit on ${full.join(" and ")}`,
    over ? "Everything you have stays. Upgrade to add more." : "Upgrade to add more, or make room first.",
  );
  $("#upgrade").hidden = !mayUpgrade || full.length > 0;
  $("#cancel").hidden = !subscribed;
}

function showWorkspaces(all) {
  $("#workspaces").replaceChildren(...all.map(({ id, name }) => new Option(name, id, false, id === workspaceId)));
}

function showWorkspace({ name, projects, members, billing }) {
  $("#name").textContent = name;
  $("#projects ul").replaceChildren(
    ...projects.map(({ id, name, archivedAt }) =>
      row("projects", name, archivedAt ? "Restore" : "Archive", () =>
        call("PATCH", here(`/projects/${id}`), { archived: !archivedAt }),
      ),
    ),
  );
  $("#members ul").replaceChildren(
    ...members.map(({ id, email }) => row("members", email, "Remove", () => call("DELETE", here(`/members/${id}`)))),
  );
  showBilling(billing);
  $("main").hidden = false;
}

async function refresh() {
  const turn = ++latestRefresh;
  try {
    const { answer: all } = await call("GET", "");
    workspaceId ??= all[0]?.id;
    const workspace = all.some(({ id }) => id === workspaceId) ? (await call("GET", here())).answer : null;
    // A slow answer must not replace a newer one.
    if (turn !== latestRefresh) return;
    if (unreachable) say($("#message"), "");
    unreachable = false;
    $("#pending").hidden = !unconfirmed || unconfirmed.syncedAt !== workspace?.billing.syncedAt;
    // Redrawing what has not changed would take the keyboard's focus away.
    const state = JSON.stringify([all, workspace]);
    if (state === shown) return;
    shown = state;
    showWorkspaces(all);
    if (workspace) return showWorkspace(workspace);
    $("#workspaces").selectedIndex = -1;
    say($("#message"), "There is no such workspace. Choose or create one above.");
  } catch (error) {
    unreachable = true;
    say($("#message"), error.message);
  }
}

function visit(id) {
  location.search = new URLSearchParams({ workspace: id });
}

function onSubmit(form, place, send) {
  form.onsubmit = (event) => {
    event.preventDefault();
    act(form.querySelector("button"), place, async () => {
      await send(Object.fromEntries(new FormData(form)));
      form.reset();
    });
  };
}

$("#workspaces").onchange = (event) => visit(event.target.value);
onSubmit($("#new-workspace"), $("#message"), async (fields) => visit((await call("POST", "", fields)).answer.id));
for (const resource of RESOURCES) {
  onSubmit($(`#${resource} form`), $(`#${resource} .problem`), (fields) => call("POST", here(`/${resource}`), fields));
}
for (const button of document.querySelectorAll("[data-billing]")) {
  button.onclick = () =>
    act(button, $("#message"), async () => {
      const { answer, pending } = await call("POST", here(`/billing/${button.dataset.billing}`));
      unconfirmed = pending ? answer : null;
    });
}

// A plan also changes without this page: by a webhook, an override or the end of its freshness.
while (true) {
  await refresh();
  await new Promise((resume) => setTimeout(resume, POLL_MS));
}
