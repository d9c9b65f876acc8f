// Run as the database's owner: creates the restricted role and the tables, then prints that role's URL.

import { createHmac } from "node:crypto";
import { readFile } from "node:fs/promises";
import { sql } from "drizzle-orm";
import pg from "pg";
import Stripe from "stripe";
import { databaseUrl, db, pool, quit, rootCause, stripe } from "./clients.js";
import { entitlement, unlinkCustomer } from "./trueup.js";

async function install(): Promise<URL> {
  const url = new URL(databaseUrl);
  url.username = "taskboard";
  // The same at every start, so that a second start does not lock out a server that is running.
  url.password = createHmac("sha256", url.password).update("taskboard").digest("hex");

  const tables = await readFile(new URL("../schema.sql", import.meta.url), "utf8");
  // Statements sent together are one transaction.
  await pool.query(`
    SELECT pg_advisory_xact_lock(hashtext('taskboard setup'));
    DO $$ BEGIN CREATE ROLE taskboard LOGIN; EXCEPTION WHEN duplicate_object THEN NULL; END $$;
    ALTER ROLE taskboard PASSWORD ${pg.escapeLiteral(url.password)};
    ${tables}
  `);
  return url;
}

/**
 * The sandbox forgets its customers when `trueup dev` stops, while Postgres keeps the links to them.
 * Do not copy this: from Stripe itself, "no such customer" more likely means a wrong key.
 */
async function unlinkForgottenCustomers(): Promise<void> {
  const { rows } = await db.execute<{ id: string; name: string; customer: string }>(sql`
    SELECT w.id, w.name, e.customer_id AS customer
    FROM taskboard.workspaces AS w JOIN trueup.entitlements AS e ON e.workspace_id = w.id::text
    WHERE e.customer_id IS NOT NULL
  `);
  for (const { id, name, customer } of rows) {
    try {
      await stripe.customers.retrieve(customer);
    } catch (error) {
      if (!(error instanceof Stripe.errors.StripeError && error.code === "resource_missing")) {
        console.error(`Could not check the links against the sandbox: ${rootCause(error)}`);
        return;
      }
      await unlinkCustomer(db, id);
      console.error(`The sandbox no longer has the customer of ${JSON.stringify(name)}, so it is unlinked.`);
    }
  }
}

try {
  if (!("insights" in (await entitlement(db, "any")).features)) {
    quit("trueup has another catalogue. Start `trueup dev` with --plans examples/taskboard/plans.toml.");
  }
  const url = await install();
  await unlinkForgottenCustomers();
  await pool.end();
  console.log(url.href);
} catch (error) {
  quit(`set-up failed: ${rootCause(error)}. Check that \`trueup dev\` is running, without --infra-only.`);
}
