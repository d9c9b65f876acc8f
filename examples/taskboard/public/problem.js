// The one place where a failure is told. It is always on the screen, and goes when its cause has.

import { $ } from "./view.js";

const READING_MS = 8000;

let isOver = () => true;

const allowed = (billing) =>
  JSON.stringify(billing && [billing.limits, billing.quotas, billing.features, billing.usage]);

function tell(text, test) {
  $("#message p").textContent = text;
  $("#message").hidden = !text;
  isOver = test;
}

export const clear = () => tell("", () => true);

/** The page could not be refreshed. */
export const unreachable = (error) => tell(error.message, () => true);

/** A refusal lasts until the plan or the usage changes. Any other failure lasts long enough to be read. */
export function failed(error, billing) {
  const until = Date.now() + READING_MS;
  tell(error.message, error.status === 402 ? (now) => allowed(now) !== allowed(billing) : () => Date.now() > until);
}

/** After each refresh that works. */
export function review(billing) {
  if (isOver(billing)) clear();
}
