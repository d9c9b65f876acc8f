// The billing routes. A browser names neither the customer, nor the price, nor the plan.

import { eq } from "drizzle-orm";
import { type Context, Hono } from "hono";
import { HTTPException } from "hono/http-exception";
import * as billing from "./billing.js";
import { db } from "./clients.js";
import * as input from "./input.js";
import { workspaces } from "./schema.js";
import { entitlement, startTrial, usage, waitForSync } from "./trueup.js";

export async function billingOf(id: string) {
  const [own] = await db.select().from(workspaces).where(eq(workspaces.id, id));
  // A browser has no use for Stripe's ids, or for revisions.
  const { customerId, subscriptionId, priceId, revision, syncedRevision, ...plan } = await entitlement(db, id);
  const readings = await usage(db, id);
  return {
    ...plan,
    usage: Object.fromEntries(readings.map(({ name, used }) => [name, used])),
    exportsResetAt: readings.find(({ name }) => name === "exports")?.resetsAt,
    hadTrial: own!.trialEnd !== null,
    // Kept on the server, so that a reload or a second tab does not offer what has just been bought.
    pending: customerId !== null && syncedRevision < own!.awaitedRevision,
  };
}

/** 202 says that trueup has not read Stripe yet, so the plan in the answer may be about to change. */
async function answer(c: Context, id: string, change: Promise<void>) {
  try {
    await change;
  } catch (error) {
    // A call that failed may still have taken effect.
    if (!(error instanceof HTTPException)) await billing.awaitSync(id).catch(() => {});
    throw error;
  }
  const synced = await waitForSync(db, id, await billing.awaitSync(id));
  return c.json(await billingOf(id), synced ? 200 : 202);
}

export const billingApi = new Hono();

billingApi.get("/", async (c) => c.json(await billingOf((await input.workspace(c)).id)));

billingApi.post("/trial", async (c) => {
  const { id } = await input.workspace(c);
  await input.body(c, {});
  const trialEnd = new Date(await startTrial(db, id, "team"));
  await db.update(workspaces).set({ trialEnd }).where(eq(workspaces.id, id));
  if (trialEnd <= new Date()) throw new HTTPException(409, { message: "This workspace has had its trial." });
  return c.json(await billingOf(id));
});

billingApi.post("/upgrade", async (c) => {
  const workspace = await input.workspace(c);
  await input.body(c, {});
  return answer(c, workspace.id, billing.upgrade(workspace));
});

billingApi.post("/packs", async (c) => {
  const { id } = await input.workspace(c);
  const { count } = await input.body(c, { count: input.packs });
  return answer(c, id, billing.setPacks(id, count));
});

billingApi.post("/cancel", async (c) => {
  const { id } = await input.workspace(c);
  const { atPeriodEnd } = await input.body(c, { atPeriodEnd: input.flag.default(false) });
  return answer(c, id, atPeriodEnd ? billing.setRenewal(id, false) : billing.cancel(id));
});

billingApi.post("/resume", async (c) => {
  const { id } = await input.workspace(c);
  await input.body(c, {});
  return answer(c, id, billing.setRenewal(id, true));
});

billingApi.post("/sync", async (c) => {
  const { id } = await input.workspace(c);
  await input.body(c, {});
  return answer(c, id, Promise.resolve());
});
