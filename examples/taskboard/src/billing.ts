// Changes at Stripe. Each says what should be so, and is safe to repeat. Nothing here writes a plan.

import { eq } from "drizzle-orm";
import { HTTPException } from "hono/http-exception";
import Stripe from "stripe";
import { db, stripe } from "./clients.js";
import { type Workspace, workspaces } from "./schema.js";
import { entitlement, linkCustomer, requestSync, unlinkCustomer } from "./trueup.js";

const TEAM_PRICE = "price_team_monthly";
const PACK_PRICE = "price_project_pack";

type Transaction = Parameters<Parameters<typeof db.transaction>[0]>[0];

function refuse(message: string): never {
  throw new HTTPException(409, { message });
}

/** One billing change at a time, so that two tabs make one customer and one subscription. */
function alone<T>(workspaceId: string, change: (tx: Transaction) => Promise<T>): Promise<T> {
  return db.transaction(async (tx) => {
    // Unlike FOR UPDATE, this lets members and projects be added meanwhile.
    await tx.select().from(workspaces).where(eq(workspaces.id, workspaceId)).for("no key update");
    return change(tx);
  });
}

async function linkedCustomer(workspaceId: string): Promise<string> {
  const { customerId } = await entitlement(db, workspaceId);
  return customerId ?? refuse("This workspace has never subscribed. Upgrade it first.");
}

/** They come from Stripe, because trueup's copy may be a moment behind. */
async function withSubscriptions(
  workspaceId: string,
  change: (unended: Stripe.Subscription[], customer: string) => Promise<unknown>,
): Promise<void> {
  const customer = await linkedCustomer(workspaceId);
  await alone(workspaceId, async () => {
    const all = await stripe.subscriptions.list({ customer, limit: 100 }).autoPagingToArray({ limit: 1000 });
    await change(all.filter(({ status }) => status !== "incomplete_expired"), customer);
  });
}

function running([subscription]: Stripe.Subscription[]): Stripe.Subscription {
  if (!subscription) refuse("This workspace has no subscription. Upgrade it first.");
  if (subscription.status === "active" || subscription.status === "trialing") return subscription;
  refuse(`This workspace has a subscription that is ${subscription.status}. Pay it, or cancel it first.`);
}

/** The link commits before the subscription exists, so a crash in between cannot leave a payer unlinked. */
function ensureCustomer({ id, name }: Workspace, deleted?: string): Promise<string> {
  return alone(id, async (tx) => {
    const { customerId } = await entitlement(tx, id);
    if (customerId && customerId !== deleted) return customerId;
    const created = await stripe.customers.create({ name });
    if (customerId) await unlinkCustomer(tx, id);
    await linkCustomer(tx, id, created.id);
    return created.id;
  });
}

function subscribe(workspaceId: string): Promise<void> {
  return withSubscriptions(workspaceId, async (unended, customer) =>
    // A real application sends the user to Checkout here, with this customer, and syncs on the return page.
    unended.length ? running(unended) : stripe.subscriptions.create({ customer, items: [{ price: TEAM_PRICE }] }),
  );
}

export async function upgrade(workspace: Workspace): Promise<void> {
  const customer = await ensureCustomer(workspace);
  try {
    await subscribe(workspace.id);
  } catch (error) {
    // A wrong key finds no customer either, so one is replaced only if Stripe says that it was deleted.
    const isMissing = error instanceof Stripe.errors.StripeError && error.code === "resource_missing";
    if (!isMissing || !(await stripe.customers.retrieve(customer)).deleted) throw error;
    await ensureCustomer(workspace, customer);
    await subscribe(workspace.id);
  }
}

export function setPacks(workspaceId: string, count: number): Promise<void> {
  return withSubscriptions(workspaceId, async (unended) => {
    const { id, items } = running(unended);
    const held = items.data.find(({ price }) => price.id === PACK_PRICE);
    const item = count ? { id: held?.id, price: PACK_PRICE, quantity: count } : held && { id: held.id, deleted: true };
    if (item) await stripe.subscriptions.update(id, { items: [item] });
  });
}

export function setRenewal(workspaceId: string, renews: boolean): Promise<void> {
  return withSubscriptions(workspaceId, (unended) => {
    const { id, cancel_at, cancel_at_period_end } = running(unended);
    // Stripe's Dashboard may have set a date instead.
    const hasDate = renews && cancel_at && !cancel_at_period_end;
    return stripe.subscriptions.update(id, hasDate ? { cancel_at: "" } : { cancel_at_period_end: !renews });
  });
}

export function cancel(workspaceId: string): Promise<void> {
  return withSubscriptions(workspaceId, async (unended) => {
    for (const { id } of unended) {
      await stripe.subscriptions.cancel(id).catch(async (error: unknown) => {
        // If the first answer was lost, the client's repeat is refused because the first worked.
        if ((await stripe.subscriptions.retrieve(id)).status !== "canceled") throw error;
      });
    }
  });
}

/** The webhook would bring a change too. Asking gives a revision to wait for, which is kept and returned. */
export async function awaitSync(workspaceId: string): Promise<number> {
  await linkedCustomer(workspaceId);
  return alone(workspaceId, async (tx) => {
    const awaitedRevision = await requestSync(tx, workspaceId);
    await tx.update(workspaces).set({ awaitedRevision }).where(eq(workspaces.id, workspaceId));
    return awaitedRevision;
  });
}
