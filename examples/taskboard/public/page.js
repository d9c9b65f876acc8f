// Joins clicks and forms to the routes, and keeps the page current.

import * as problem from "./problem.js";
import { call, create } from "./server.js";
import { $, ask, download, show, showBilling, showInsights } from "./view.js";
import { periodEndLabel } from "./words.js";

const POLL_MS = 3000;
const DOUBLE_CLICK_MS = 800;
const DOUBLE_CLICK_PIXELS = 12;

let workspaceId = new URLSearchParams(location.search).get("workspace");
let [all, workspace] = [[], null];
let [refreshesBegun, refreshShown, billingChanges] = [0, 0, 0];

const here = (path = "") => `/${encodeURIComponent(workspaceId)}${path}`;
const visit = (id) => (location.search = new URLSearchParams({ workspace: id }));

function draw() {
  show(all, workspace);
  if (workspace) showBilling({ ...workspace.billing, pending: workspace.billing.pending || billingChanges > 0 });
}

/** Returns whether it worked. */
async function refresh() {
  const turn = ++refreshesBegun;
  try {
    const listed = await call("GET", "");
    workspaceId ??= listed[0]?.id;
    const found = listed.some(({ id }) => id === workspaceId) ? await call("GET", here()) : null;
    // A slow answer must not replace a newer one.
    if (turn < refreshShown) return true;
    [all, workspace, refreshShown] = [listed, found, turn];
    draw();
    problem.review(workspace?.billing);
    return true;
  } catch (error) {
    if (turn > refreshShown) problem.unreachable(error);
    return false;
  }
}

/** Makes one change, and shows the state that follows and any failure. */
async function act(change) {
  problem.clear();
  const error = await change().then(() => null, (failure) => failure);
  if ((await refresh()) && error) problem.failed(error, workspace?.billing);
}

async function bill(route, fields) {
  billingChanges += 1;
  draw();
  try {
    await call("POST", here(`/billing/${route}`), fields);
  } finally {
    billingChanges -= 1;
  }
}

const patch = (id, fields) => call("PATCH", here(`/projects/${id}`), fields);
const packs = () => workspace.billing.addons.project_pack ?? 0;

// By a button's name. Each gets its value.
const ACTIONS = {
  trial: () => call("POST", here("/billing/trial")),
  upgrade: () => bill("upgrade"),
  resume: () => bill("resume"),
  sync: () => bill("sync"),
  addPack: () => bill("packs", { count: packs() + 1 }),
  dropPack: () => bill("packs", { count: packs() - 1 }),
  archive: (id) => patch(id, { archived: true }),
  restore: (id) => patch(id, { archived: false }),
  remove: (id) => call("DELETE", here(`/members/${id}`)),
  export: async () => download("taskboard.json", await create(here("/exports"), {})),
  insights: async () => showInsights(await call("GET", here("/insights"))),
  dismiss: async () => {},
  async cancel() {
    const later = $("#cancelling [value=later]");
    later.textContent = periodEndLabel(workspace.billing);
    later.hidden = !later.textContent;
    const when = await ask($("#cancelling"));
    if (when) await bill("cancel", { atPeriodEnd: when === "later" });
  },
  async rename(id) {
    const input = $("#renaming input");
    input.value = workspace.projects.find((project) => project.id === id).name;
    if (await ask($("#renaming"))) await patch(id, { name: input.value });
  },
};

// The page changes under the pointer, so the second half of a double click would land on another action.
let lastClick = null;
document.addEventListener("click", (click) => {
  const button = click.target.closest("button");
  if (!button) return;
  if (click.detail > 0) {
    const [last, { clientX: x, clientY: y, timeStamp: at }] = [lastClick, click];
    const isSecond = last && at - last.at < DOUBLE_CLICK_MS && Math.hypot(x - last.x, y - last.y) < DOUBLE_CLICK_PIXELS;
    lastClick = { x, y, at, button };
    // A form is emptied when it is sent, so its own button may be pressed again at once.
    if (isSecond && !(button === last.button && button.form?.checkValidity())) return click.preventDefault();
  }
  if (!button.name) return;
  button.disabled = true;
  act(() => ACTIONS[button.name](button.value)).finally(() => (button.disabled = false));
});

/** The form is emptied at once, so that the next name can be typed while this one is saved. */
function onSubmit(form, path, rows, then = () => {}) {
  const input = form.querySelector("input");
  const exists = async (id) => (await refresh()) && rows().some((row) => row.id === id);
  form.onsubmit = (event) => {
    event.preventDefault();
    const text = input.value;
    form.reset();
    act(() =>
      create(path(), { [input.name]: text }, exists).then(then, (error) => {
        if (input.value) error.message = `“${text}” was not added. ${error.message}`;
        else input.value = text;
        throw error;
      }),
    );
  };
}

$("#workspaces").onchange = (event) => visit(event.target.value);
onSubmit($("#new-workspace"), () => "", () => all, ({ id }) => visit(id));
for (const name of ["projects", "members"]) onSubmit($(`#${name} form`), () => here(`/${name}`), () => workspace[name]);

// A plan also changes without this page: by a webhook, an operator or time.
while (true) {
  await refresh();
  await new Promise((resume) => setTimeout(resume, POLL_MS));
}
