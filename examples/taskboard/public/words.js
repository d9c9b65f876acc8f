// What the page says and offers for a workspace's billing: every reason and every status has its words here.

const day = (time) => new Date(time).toLocaleDateString("en", { dateStyle: "medium" });
export const moment = (time) => new Date(time).toLocaleString("en", { dateStyle: "medium", timeStyle: "short" });
export const planName = (plan) => plan[0].toUpperCase() + plan.slice(1);

export const LABELS = {
  trial: "Try Team free, with no card",
  upgrade: "Upgrade to Team",
  cancel: "Cancel subscription",
  resume: "Keep subscription",
  sync: "Check again",
  addPack: "Add a pack of projects",
  dropPack: "Drop a pack",
};

const KEPT = "Nothing has been deleted.";
const PAY = "Pay or update your card through the link in Stripe's email";

const REASONS = {
  subscribed: (b) => {
    if (b.cancelAt) return `Ends on ${day(b.cancelAt)}`;
    if (b.trialEnd) return `First payment on ${day(b.trialEnd)}`;
    return b.periodEnd ? `Renews on ${day(b.periodEnd)}` : "Subscribed";
  },
  grace: (b) => `Payment due by ${day(b.graceUntil)}`,
  trial: (b) => `Free trial until ${day(b.trialEnd)}`,
  granted: () => "Given to you by Taskboard",
  override: () => "Set by Taskboard's support",
  stale: () => "Not confirmed",
  inactive: (b) => `Subscription ${b.status.replaceAll("_", " ")}`,
  unknown_price: () => "Subscription not recognised",
  no_subscription: () => "No subscription",
  never_synced: () => "Not checked with Stripe yet",
  unlinked: () => "No subscription",
};

// A heading and the next step, for each status that gives no plan.
const TROUBLES = {
  past_due: ["Your last payment failed", `${PAY}, or cancel and subscribe again.`],
  unpaid: ["Your payment failed, and Stripe has stopped trying", `${PAY}, or cancel and subscribe again.`],
  incomplete: ["Your first payment has not gone through", `${PAY}, or cancel and subscribe again.`],
  paused: ["Your subscription is paused", "Ask support to resume it, or cancel and subscribe again."],
  incomplete_expired: ["Your first payment never went through", "You were not charged. Upgrade to try again."],
};
const UNKNOWN_TROUBLE = ["Your subscription is not active", "Ask support why, or cancel and subscribe again."];

const isRunning = (b) => b.status === "active" || b.status === "trialing";
const isSubscribed = (b) => ![null, "canceled", "incomplete_expired"].includes(b.status);

export const summary = (b) =>
  [REASONS[b.reason](b), b.syncedAt && `Last synced with Stripe on ${moment(b.syncedAt)}`].filter(Boolean).join(" · ");

/** Whoever may be paying already, or has just asked for a change, is offered no purchase. */
export function offers(b) {
  if (b.pending) return [];
  const mayBuy = !isSubscribed(b) && !["override", "granted", "stale", "never_synced"].includes(b.reason);
  const hasPacks = b.reason === "subscribed" && isRunning(b);
  return Object.entries({
    trial: mayBuy && !b.hadTrial && b.effectivePlan === "free",
    upgrade: mayBuy,
    resume: isRunning(b) && b.cancelAt,
    cancel: isSubscribed(b),
    addPack: hasPacks,
    dropPack: hasPacks && b.addons.project_pack,
  }).flatMap(([action, isOffered]) => (isOffered ? [action] : []));
}

export const periodEndLabel = (b) => (isRunning(b) && b.periodEnd && !b.cancelAt ? `End on ${day(b.periodEnd)}` : "");

export const allowance = (b, name) => ({ ...b.limits, ...b.quotas })[name];

export const resets = (b) => (b.exportsResetAt ? `Starts again on ${day(b.exportsResetAt)}.` : "");

function trouble(b) {
  const applies = `${planName(b.effectivePlan)} limits apply`;
  if (b.reason === "stale") {
    const heading = `We could not confirm your ${planName(b.syncedPlan)} plan with Stripe`;
    return { id: "stale", heading, text: `${applies} until we can. ${KEPT}`, action: "sync" };
  }
  if (b.reason === "override") {
    if (b.effectivePlan !== "free") return null;
    const text = `${applies}, whatever you pay for. ${KEPT} Ask support to lift it.`;
    return { id: "trouble", heading: "Support has put this workspace on the Free plan", text };
  }
  if (b.reason === "grace") {
    const text = `You keep ${planName(b.effectivePlan)} until ${day(b.graceUntil)}. ${KEPT} ${PAY}.`;
    return { id: "trouble", heading: TROUBLES.past_due[0], text, action: "sync" };
  }
  if (b.reason === "unknown_price") {
    const text = `${applies} for now. ${KEPT} Tell support, and do not subscribe again.`;
    return { id: "trouble", heading: "We do not recognise what your subscription is for", text, action: "sync" };
  }
  if (b.status === null || b.status === "canceled" || isRunning(b)) return null;
  const [heading, advice] = TROUBLES[b.status] ?? UNKNOWN_TROUBLE;
  return { id: "trouble", heading, text: `${applies}. ${KEPT} ${advice}`, action: "sync" };
}

function prompt(b) {
  const names = (test) =>
    new Intl.ListFormat("en").format(Object.keys(b.usage).filter((n) => test(b.usage[n], allowance(b, n) ?? Infinity)));
  const [over, reached] = [names((used, limit) => used > limit), names((used, limit) => used === limit)];
  if (b.effectivePlan !== "free" || !offers(b).includes("upgrade") || !(over || reached)) return null;
  const heading = over
    ? `You are over the Free plan's limit on ${over}${reached && `, and have reached it on ${reached}`}`
    : `You have reached the Free plan's limit on ${reached}`;
  return { id: "prompt", heading, text: "Everything you have stays. Upgrade to add more.", action: "upgrade" };
}

export function notices(b) {
  const waiting = { id: "pending", heading: "Waiting for Stripe", text: "This page updates when it has answered." };
  return [b.pending && waiting, trouble(b), prompt(b)].filter(Boolean);
}
