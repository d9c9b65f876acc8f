// Upgrades and cancellations. They change Stripe and ask trueup to look; nothing here writes a plan.

import { eq } from "drizzle-orm";
import { HTTPException } from "hono/http-exception";
import { db, stripe } from "./clients.js";
import { workspaces } from "./schema.js";
import { entitlement, linkCustomer, requestSync, waitForSync } from "./trueup.js";

const TEAM_PRICE = "price_team_monthly";

type Transaction = Parameters<Parameters<typeof db.transaction>[0]>[0];

/** One billing change at a time, so that a double click makes one customer and one subscription. */
function alone<T>(workspaceId: string, change: (tx: Transaction) => Promise<T>): Promise<T> {
  return db.transaction(async (tx) => {
    // Unlike FOR UPDATE, this lets members and projects be added meanwhile.
    await tx.select().from(workspaces).where(eq(workspaces.id, workspaceId)).for("no key update");
    return change(tx);
  });
}

async function linkedCustomer(workspaceId: string): Promise<string> {
  const { customerId } = await entitlement(db, workspaceId);
  if (customerId) return customerId;
  throw new HTTPException(409, { message: "This workspace has never subscribed. Upgrade it first." });
}

/** From Stripe, because trueup's copy may be a moment behind. */
async function unendedSubscriptions(customer: string) {
  const uncancelled = await stripe.subscriptions.list({ customer, limit: 100 }).autoPagingToArray({ limit: 1000 });
  return uncancelled.filter(({ status }) => status !== "incomplete_expired");
}

export async function upgrade(workspace: { id: string; name: string }): Promise<void> {
  // The link commits before the subscription exists, so a crash in between cannot leave a payer unlinked.
  const customer = await alone(workspace.id, async (tx) => {
    const { customerId } = await entitlement(tx, workspace.id);
    if (customerId) return customerId;
    const created = await stripe.customers.create({ name: workspace.name });
    await linkCustomer(tx, workspace.id, created.id);
    return created.id;
  });
  await alone(workspace.id, async () => {
    const [existing] = await unendedSubscriptions(customer);
    if (!existing) {
      // A real application sends the user to Checkout here, with this customer, and syncs on the return page.
      await stripe.subscriptions.create({ customer, items: [{ price: TEAM_PRICE }] });
    } else if (existing.status !== "active" && existing.status !== "trialing") {
      const message = `This workspace has a subscription that is ${existing.status}. Cancel it first.`;
      throw new HTTPException(409, { message });
    }
  });
}

export async function cancel(workspaceId: string): Promise<void> {
  const customer = await linkedCustomer(workspaceId);
  await alone(workspaceId, async () => {
    for (const { id } of await unendedSubscriptions(customer)) await stripe.subscriptions.cancel(id);
  });
}

/** The webhook would bring the change too. Asking gives this request something to wait for. */
export async function sync(workspaceId: string): Promise<boolean> {
  await linkedCustomer(workspaceId);
  return waitForSync(db, workspaceId, await requestSync(db, workspaceId));
}
