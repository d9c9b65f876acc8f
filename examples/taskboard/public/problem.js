// The one place where a failure is told. It is always on the screen, and goes when its cause has.

import { $, showRemedy } from "./view.js";
import { refusal } from "./words.js";

const READING_MS = 8000;

let isOver = () => true;

const allowed = (billing) =>
  JSON.stringify(billing && [billing.limits, billing.quotas, billing.features, billing.usage, billing.aiCredits]);

function tell(text, test, action) {
  showRemedy(action);
  $("#message p").textContent = text;
  $("#message").hidden = !text;
  isOver = test;
}

export const clear = () => tell("", () => true);

/** The page could not be refreshed. */
export const unreachable = (error) => tell(error.message, () => true);

/** A refusal lasts until the plan, the usage or the balance changes. Any other failure lasts long enough to be read. */
export function failed(error, billing) {
  const until = Date.now() + READING_MS;
  if (error.status !== 402 || !billing) return tell(error.message, () => Date.now() > until);
  const { text, action } = refusal(error, billing);
  tell(text, (now) => allowed(now) !== allowed(billing), action);
}

/** After each refresh that works. */
export function review(billing) {
  if (isOver(billing)) clear();
}
