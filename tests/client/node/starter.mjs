// The calls that a typical Next.js starter makes of Stripe's official client: node starter.mjs PORT KEY

import assert from "node:assert/strict";
import Stripe from "stripe";

const [port, key] = process.argv.slice(2);
const stripe = new Stripe(key, { host: "127.0.0.1", port, protocol: "http", telemetry: false });
const post = (url, fields) => fetch(url, { method: "POST", body: new URLSearchParams(fields), redirect: "manual" });

const product = await stripe.products.create({ name: "Base", description: "The first plan" });
const recurring = { interval: "month", trial_period_days: 7 };
await stripe.prices.create({ product: product.id, unit_amount: 800, currency: "usd", recurring });
const [price] = (await stripe.prices.list({ expand: ["data.product"], active: true, type: "recurring" })).data;
assert.deepEqual([price.product.name, price.recurring.trial_period_days], ["Base", 7]);
await stripe.products.update(product.id, { default_price: price.id });
assert.equal((await stripe.products.list({ active: true, expand: ["data.default_price"] })).data[0].default_price.id, price.id);

const { url } = await stripe.checkout.sessions.create({
  mode: "subscription",
  payment_method_types: ["card"],
  line_items: [{ price: price.id, quantity: 1 }],
  success_url: "http://127.0.0.1:1/done?session={CHECKOUT_SESSION_ID}",
  cancel_url: "http://127.0.0.1:1/pricing",
  client_reference_id: "7",
  allow_promotion_codes: true,
  subscription_data: { trial_period_days: 14 },
});
const paid = await post(url, { email: "ann@example.com", card: "4242 4242 4242 4242" });
const id = new URL(paid.headers.get("location")).searchParams.get("session");
const { customer, subscription } = await stripe.checkout.sessions.retrieve(id, { expand: ["customer", "subscription"] });
assert.equal((await stripe.customers.list({ email: "ann@example.com" })).data[0].id, customer.id);
const trial = await stripe.subscriptions.retrieve(subscription.id, { expand: ["items.data.price.product"] });
assert.deepEqual([trial.status, trial.items.data[0].price.product.id], ["trialing", product.id]);

assert.deepEqual((await stripe.billingPortal.configurations.list()).data, []);
const configuration = await stripe.billingPortal.configurations.create({
  business_profile: { headline: "Your subscription" },
  features: {
    payment_method_update: { enabled: true },
    subscription_update: {
      enabled: true,
      default_allowed_updates: ["price", "quantity", "promotion_code"],
      proration_behavior: "create_prorations",
      products: [{ product: product.id, prices: [price.id] }],
    },
    subscription_cancel: { enabled: true, mode: "at_period_end", cancellation_reason: { enabled: true, options: ["unused", "other"] } },
  },
});
const portal = await stripe.billingPortal.sessions.create({ customer: customer.id, configuration: configuration.id });
await post(portal.url, { action: "cancel", subscription: trial.id, feedback: "unused" });
const ending = await stripe.subscriptions.retrieve(trial.id);
assert.deepEqual([ending.cancel_at, ending.cancellation_details.feedback], [trial.trial_end, "unused"]);
