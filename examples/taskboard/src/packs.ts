// Packs of projects. Checkout and the portal do all other selling, and Stripe's portal cannot add an item.

import { eq } from "drizzle-orm";
import { db, stripe } from "./clients.js";
import { conflict } from "./input.js";
import { workspaces } from "./schema.js";
import { entitlement } from "./trueup.js";

const PACK_PRICE = "price_project_pack";

/** It says how many there should be, so it is safe to repeat. Nothing here writes a plan. */
export function setPacks(workspaceId: string, count: number): Promise<void> {
  return db.transaction(async (tx) => {
    // One change at a time, so that two tabs add one item. Unlike FOR UPDATE, this lets projects be added meanwhile.
    await tx.select().from(workspaces).where(eq(workspaces.id, workspaceId)).for("no key update");
    const { subscriptionId } = await entitlement(tx, workspaceId);
    // The items come from Stripe, because trueup's copy may be a moment behind.
    const subscription = subscriptionId && (await stripe.subscriptions.retrieve(subscriptionId));
    if (!subscription || !["active", "trialing"].includes(subscription.status)) {
      conflict("This workspace has no running subscription. Upgrade it first, or pay what is overdue.");
    }
    const held = subscription.items.data.find(({ price }) => price.id === PACK_PRICE);
    const item = count ? { id: held?.id, price: PACK_PRICE, quantity: count } : held && { id: held.id, deleted: true };
    if (item) await stripe.subscriptions.update(subscription.id, { items: [item] });
  });
}
