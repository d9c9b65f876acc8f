// trueup's SQL interface for Drizzle on node-postgres. Copy this file: it depends on nothing else in Taskboard.

import { setTimeout as sleep } from "node:timers/promises";
import { sql } from "drizzle-orm";
import type { NodePgDatabase } from "drizzle-orm/node-postgres";

/** A database or a transaction. */
type Executor = Pick<NodePgDatabase, "execute">;

/** Compared as text, so give a uuid as Postgres prints it: in lower case, with hyphens. */
export type WorkspaceId = string | number | bigint;

/** Change these to the resources in your plan catalogue. */
export type Resource = "members" | "projects";

export type Reason =
  | "subscribed"
  | "grace"
  | "trial"
  | "granted"
  | "override"
  | "stale"
  | "inactive"
  | "unknown_price"
  | "no_subscription"
  | "never_synced"
  | "unlinked";

export interface Entitlement {
  /** The plan to act on. */
  effectivePlan: string;
  /** Null is unlimited. */
  limits: Record<Resource, number | null>;
  reason: Reason;
  /** The plan that Stripe last granted. It differs from the effective plan when stale or overridden. */
  syncedPlan: string;
  customerId: string | null;
  subscriptionId: string | null;
  status: string | null;
  syncedAt: Date | null;
  freshUntil: Date | null;
}

export interface LimitReached {
  resource: Resource;
  limit: number;
  plan: string;
  reason: Reason;
  /** The count, had the write been allowed. */
  attempted: number;
}

/** For display and feature gates. A workspace that trueup has never heard of is on the free plan. */
export async function entitlement(db: Executor, workspace: WorkspaceId): Promise<Entitlement> {
  type Times = "syncedAt" | "freshUntil";
  // Drizzle leaves the times of a raw query as text. to_json makes that text ISO 8601.
  const { rows } = await db.execute<Omit<Entitlement, Times> & Record<Times, string | null>>(sql`
    SELECT effective_plan AS "effectivePlan", limits, reason, synced_plan AS "syncedPlan",
           customer_id AS "customerId", subscription_id AS "subscriptionId", status,
           to_json(synced_at) AS "syncedAt", to_json(fresh_until) AS "freshUntil"
    FROM trueup.entitlement(${workspace}::text)
  `);
  const row = rows[0]!;
  const date = (time: string | null) => (time === null ? null : new Date(time));
  return { ...row, syncedAt: date(row.syncedAt), freshUntil: date(row.freshUntil) };
}

/** Repeatable. The customer id must come from your server's own call to Stripe, never from a browser. */
export async function linkCustomer(db: Executor, workspace: WorkspaceId, customerId: string): Promise<bigint> {
  const { rows } = await db.execute<{ revision: string }>(
    sql`SELECT trueup.link_customer(${workspace}::text, ${customerId}) AS revision`,
  );
  return BigInt(rows[0]!.revision);
}

/** Back to the free plan. It cancels nothing at Stripe. */
export async function unlinkCustomer(db: Executor, workspace: WorkspaceId): Promise<void> {
  await db.execute(sql`SELECT trueup.unlink_customer(${workspace}::text)`);
}

/** Asks trueup to read Stripe now, and returns the revision to wait for. Throws if the workspace is not linked. */
export async function requestSync(db: Executor, workspace: WorkspaceId): Promise<bigint> {
  const { rows } = await db.execute<{ revision: string }>(
    sql`SELECT trueup.request_sync(${workspace}::text) AS revision`,
  );
  return BigInt(rows[0]!.revision);
}

/**
 * Whether the sync landed in time. After `false` it is still queued, so show "pending" and not an error.
 * Call it after the request has committed: until then trueup cannot see it.
 */
export async function waitForSync(
  db: Executor,
  workspace: WorkspaceId,
  revision: bigint,
  timeoutMs = 5000,
): Promise<boolean> {
  const deadline = performance.now() + timeoutMs;
  while (true) {
    const { rows } = await db.execute<{ synced: boolean }>(
      sql`SELECT synced_revision >= ${revision} AS synced FROM trueup.entitlement(${workspace}::text)`,
    );
    if (rows[0]!.synced) return true;
    if (performance.now() >= deadline) return false;
    await sleep(100);
  }
}

/** The limit that refused a write, or null for any other error. */
export function limitReached(error: unknown): LimitReached | null {
  // Drizzle wraps the driver's error, so the SQLSTATE is on `cause`. With node-postgres alone it is on the error.
  for (let current = error; current instanceof Error; current = current.cause) {
    if ("code" in current && current.code === "TU001" && "detail" in current) {
      return JSON.parse(String(current.detail)) as LimitReached;
    }
  }
  return null;
}
