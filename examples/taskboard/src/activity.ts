// The activity list, from trueup's feed. An application would send its "your plan has changed" emails from here.

import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { desc, eq } from "drizzle-orm";
import { db, rootCause } from "./clients.js";
import type { Plan } from "./plans.js";
import { activity, feedCursor } from "./schema.js";
import { type Change, changes, cursorIsLost } from "./trueup.js";

const PLANS: Record<Plan, string> = { free: "Free", team: "Team" };

/** Null for a change that is no news to a user, such as a new link. */
function sentence(change: Exclude<Change, { kind: "forgotten" }>): string | null {
  if (change.kind === "quota") return `Used ${change.new.threshold}% of the month's ${change.new.name}`;
  const { old, new: now, direction } = change;
  const plan = PLANS[now.effectivePlan];
  const changed = (key: keyof typeof now) => old !== null && !isDeepStrictEqual(old[key], now[key]);
  const began = now.reason === old?.reason ? null : now.reason;

  if (began === "stale") return `${plan} limits apply until Stripe confirms the plan`;
  if (began === "grace") return "A payment failed";
  if (began === "trial") return `The ${plan} trial began`;
  if (old?.reason === "stale" && direction === "upgrade") return `Stripe confirmed the ${plan} plan`;
  if (old?.reason === "trial" && direction === "downgrade") return "The trial ended";
  if (direction !== "same") return `${direction === "upgrade" ? "Upgraded" : "Moved"} to ${plan}`;
  if (old?.reason === "grace" && began === "subscribed") return "The payment went through";
  if (old && began === "subscribed") return `Subscribed to ${plan}`;
  if (changed("status") && now.status === "canceled") return "The subscription ended";
  if (changed("addons")) return `Project packs: ${now.addons.project_pack ?? 0}`;
  if (changed("cancelAt")) return now.cancelAt ? "The subscription was set to end" : "The subscription will renew";
  if (changed("periodEnd") && old?.periodEnd && now.status === "active") return "The subscription renewed";
  return changed("limits") || changed("quotas") || changed("features") ? "What the plan includes has changed" : null;
}

/** The rows and the cursor commit together, so none is lost or repeated, with any number of servers. */
function takeChanges(): Promise<number> {
  return db.transaction(async (tx) => {
    const [cursor] = await tx.select().from(feedCursor).for("update");
    const rows = await changes(tx, cursor!.afterId);
    for (const change of rows) {
      const { id, workspaceId, at } = change;
      if (change.kind === "forgotten") {
        await tx.delete(activity).where(eq(activity.workspaceId, workspaceId));
        continue;
      }
      const text = sentence(change);
      if (text) await tx.insert(activity).values({ id, workspaceId, at: new Date(at), text }).onConflictDoNothing();
    }
    if (rows.length) await tx.update(feedCursor).set({ afterId: rows.at(-1)!.id });
    return rows.length;
  });
}

export async function followFeed(): Promise<never> {
  while (true) {
    try {
      if (!(await takeChanges())) await sleep(500);
    } catch (error) {
      console.error(`Reading the feed: ${rootCause(error)}`);
      // A list can do without what was pruned. A copy of entitlements could not: see docs/feed.md.
      if (cursorIsLost(error)) await db.update(feedCursor).set({ afterId: null }).catch(() => {});
      await sleep(5000);
    }
  }
}

export function recentActivity(workspaceId: string) {
  return db
    .select({ at: activity.at, text: activity.text })
    .from(activity)
    .where(eq(activity.workspaceId, workspaceId))
    .orderBy(desc(activity.id))
    .limit(8);
}
