// Postgres and Stripe, as the environment describes them. Importing this ends the process if a setting is wrong.

import { drizzle } from "drizzle-orm/node-postgres";
import pg from "pg";
import Stripe from "stripe";
import { stripeAt } from "./trueup.js";

export const LOOPBACK = ["127.0.0.1", "localhost"];

export function quit(message: string): never {
  console.error(`Taskboard: ${message}`);
  process.exit(1);
}

function setting(name: string, advice: string): string {
  return process.env[name] || quit(`${name} is not set. ${advice}`);
}

function sandbox(): Stripe {
  const advice = "Taskboard runs only against the Stripe sandbox. Start `trueup dev` without STRIPE_API_KEY.";
  // Without a host, the client would call Stripe itself, and anyone who can open this page could subscribe.
  const base = setting("STRIPE_API_BASE", advice);
  const url = URL.canParse(base) ? new URL(base) : null;
  if (url?.protocol !== "http:" || !LOOPBACK.includes(url.hostname)) {
    quit(`STRIPE_API_BASE is not like http://127.0.0.1:PORT. ${advice}`);
  }
  return new Stripe(setting("STRIPE_API_KEY", advice), {
    ...stripeAt(url.origin),
    timeout: 10_000,
    // The client repeats a write under the same idempotency key, so one whose answer was lost is not made twice.
    maxNetworkRetries: 1,
    telemetry: false,
  });
}

export const stripe = sandbox();

export const databaseUrl = setting("DATABASE_URL", "Run ./start DATA_DIR, which sets it.");
export const pool = new pg.Pool({ connectionString: databaseUrl, connectionTimeoutMillis: 10_000 });
// Unheard, these events would end the process when Postgres restarts. The next query reports the failure.
pool.on("error", () => {});
pool.on("connect", (client) => client.on("error", () => {}));

export const db = drizzle(pool);

/** Drizzle's own message holds the query and its parameters. The driver's says what went wrong. */
export function rootCause(error: unknown): string {
  if (!(error instanceof Error)) return String(error);
  return error.cause ? rootCause(error.cause) : error.message;
}
