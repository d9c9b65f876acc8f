// trueup's SQL interface for Drizzle on node-postgres. Copy this file, and generate plans.ts from your own catalogue.

import { setTimeout as sleep } from "node:timers/promises";
import { type SQL, sql } from "drizzle-orm";
import type { NodePgDatabase } from "drizzle-orm/node-postgres";
import type { Addons, BooleanFeature, Features, Limit, Limits, Plan, Quota, Quotas } from "./plans.js";

/** A database or a transaction. */
type Executor = Pick<NodePgDatabase, "execute">;

/** Compared as text, so give a uuid as Postgres prints it: in lower case, with hyphens. */
export type WorkspaceId = string | number | bigint;

/** ISO 8601. */
export type Time = string;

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

/** An entitlement as the feed has it. In limits and quotas, null is unlimited. */
export interface Standing {
  /** The plan to act on. */
  effectivePlan: Plan;
  reason: Reason;
  limits: Limits;
  quotas: Quotas;
  features: Features;
  addons: Addons;
  seats: number | null;
  /** The plan that Stripe last granted. It differs from the effective plan when stale, on trial or overridden. */
  syncedPlan: Plan;
  customerId: string | null;
  subscriptionId: string | null;
  status: string | null;
  priceId: string | null;
  periodStart: Time | null;
  periodEnd: Time | null;
  trialEnd: Time | null;
  graceUntil: Time | null;
  cancelAt: Time | null;
}

export interface Entitlement extends Standing {
  syncedAt: Time | null;
  freshUntil: Time | null;
  changesAt: Time | null;
  revision: number;
  syncedRevision: number;
}

export interface Usage {
  name: Limit | Quota;
  /** Null for a limit that no table enforces. */
  used: number | null;
  included: number | null;
  stopAt: number | null;
  resetsAt: Time | null;
}

export type Change = { id: number; at: Time; workspaceId: string } & (
  | { kind: "entitlement"; direction: "upgrade" | "downgrade" | "same"; old: Standing | null; new: Standing }
  | { kind: "quota"; new: Usage & { threshold: number } }
  | { kind: "forgotten" }
);

export interface LimitReached {
  resource: Limit | Quota;
  limit: number;
  plan: Plan;
  reason: Reason;
  /** The count, had the write been allowed. */
  attempted: number;
  /** A quota's. */
  resetsAt?: Time | null;
}

/** Renames columns, but not the catalogue's names within them. */
function camelCased<T>(row: object): T {
  const entries = Object.entries(row).map(([name, value]) => [
    name.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase()),
    (name === "old" || name === "new") && value ? camelCased(value) : value,
  ]);
  return Object.fromEntries(entries) as T;
}

/** Through JSON, because Drizzle leaves a raw query's numbers and times as Postgres's text. */
async function rowsOf<T>(db: Executor, call: SQL): Promise<T[]> {
  const { rows } = await db.execute<{ row: object }>(sql`SELECT to_jsonb(r) AS row FROM ${call} AS r`);
  return rows.map(({ row }) => camelCased<T>(row));
}

async function valueOf<T>(db: Executor, call: SQL): Promise<T> {
  const { rows } = await db.execute<{ value: T }>(sql`SELECT to_jsonb(${call}) AS value`);
  return rows[0]!.value;
}

/** For display. A workspace that trueup has never heard of is on the first plan. */
export async function entitlement(db: Executor, workspace: WorkspaceId): Promise<Entitlement> {
  return (await rowsOf<Entitlement>(db, sql`trueup.entitlement_details(${workspace}::text)`))[0]!;
}

export function hasFeature(db: Executor, workspace: WorkspaceId, feature: BooleanFeature): Promise<boolean> {
  return valueOf(db, sql`trueup.has_feature(${workspace}::text, ${feature})`);
}

/** A row for each limit and quota. */
export function usage(db: Executor, workspace: WorkspaceId): Promise<Usage[]> {
  return rowsOf(db, sql`trueup.usage(${workspace}::text)`);
}

/** Call it last in the transaction that does the work. A key makes a repeat free for 24 hours. See `limitReached`. */
export async function consume(
  db: Executor,
  workspace: WorkspaceId,
  quota: Quota,
  { amount = 1, key }: { amount?: number; key?: string } = {},
): Promise<Usage> {
  return (await rowsOf<Usage>(db, sql`trueup.consume(${workspace}::text, ${quota}, ${amount}, ${key ?? null})`))[0]!;
}

/** Returns its end. There is one for each workspace and plan, so a repeat may return an end that has passed. */
export function startTrial(db: Executor, workspace: WorkspaceId, plan: Plan): Promise<Time> {
  return valueOf(db, sql`trueup.start_trial(${workspace}::text, ${plan})`);
}

/** The feed's next rows. Null starts at the oldest. See `cursorIsLost`. */
export function changes(db: Executor, afterId: number | null): Promise<Change[]> {
  return rowsOf(db, sql`trueup.changes(${afterId})`);
}

/** Repeatable. The customer id must come from your server's own call to Stripe, never from a browser. */
export function linkCustomer(db: Executor, workspace: WorkspaceId, customerId: string): Promise<number> {
  return valueOf(db, sql`trueup.link_customer(${workspace}::text, ${customerId})`);
}

/** Back to the free plan. It cancels nothing at Stripe. */
export async function unlinkCustomer(db: Executor, workspace: WorkspaceId): Promise<void> {
  await db.execute(sql`SELECT trueup.unlink_customer(${workspace}::text)`);
}

/** Asks trueup to read Stripe now, and returns the revision to wait for. Throws if the workspace is not linked. */
export function requestSync(db: Executor, workspace: WorkspaceId): Promise<number> {
  return valueOf(db, sql`trueup.request_sync(${workspace}::text)`);
}

/**
 * Whether the sync landed in time. After `false` it is still queued, so show "pending" and not an error.
 * Call it after the request has committed: until then trueup cannot see it.
 */
export async function waitForSync(
  db: Executor,
  workspace: WorkspaceId,
  revision: number,
  timeoutMs = 5000,
): Promise<boolean> {
  const deadline = performance.now() + timeoutMs;
  while ((await entitlement(db, workspace)).syncedRevision < revision) {
    if (performance.now() >= deadline) return false;
    await sleep(100);
  }
  return true;
}

/** Drizzle wraps the driver's error, so the SQLSTATE is on `cause`. With node-postgres alone it is on the error. */
function withCode(error: unknown, code: string): { code: unknown; detail?: string } | null {
  if (!(error instanceof Error)) return null;
  return "code" in error && error.code === code ? error : withCode(error.cause, code);
}

/** The limit or quota that refused a write, or null for any other error. */
export function limitReached(error: unknown): LimitReached | null {
  const detail = withCode(error, "TU001")?.detail;
  return detail ? camelCased(JSON.parse(detail)) : null;
}

/** Whether `changes` refused a cursor, as when the rows after it have been pruned. */
export function cursorIsLost(error: unknown): boolean {
  return withCode(error, "22023") !== null;
}
