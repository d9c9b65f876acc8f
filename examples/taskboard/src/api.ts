// The JSON routes. None counts rows before it writes: Postgres refuses growth past a limit, and server.ts answers.

import { and, eq, isNull, sql } from "drizzle-orm";
import { type Context, Hono } from "hono";
import { HTTPException } from "hono/http-exception";
import * as billing from "./billing.js";
import { db } from "./clients.js";
import * as input from "./input.js";
import { members, projects, workspaces } from "./schema.js";
import { entitlement } from "./trueup.js";

/** Taskboard has no sign-in. A real application checks here that the caller belongs to the workspace. */
async function workspaceOf(c: Context) {
  const [found] = await db.select().from(workspaces).where(eq(workspaces.id, input.id(c, "workspace")));
  return found ?? input.missing("workspace");
}

async function billingOf(workspaceId: string) {
  // A browser has no use for Stripe's ids.
  const { customerId, subscriptionId, ...plan } = await entitlement(db, workspaceId);
  const usage = {
    members: await db.$count(members, eq(members.workspaceId, workspaceId)),
    projects: await db.$count(projects, and(eq(projects.workspaceId, workspaceId), isNull(projects.archivedAt))),
  };
  return { ...plan, usage };
}

/** 202 says that trueup has not read Stripe yet, so the plan in the answer may be about to change. */
async function billingAfterSync(c: Context, workspaceId: string) {
  const synced = await billing.sync(workspaceId);
  return c.json(await billingOf(workspaceId), synced ? 200 : 202);
}

export const api = new Hono().basePath("/api/workspaces");

api.get("/", async (c) => c.json(await db.select().from(workspaces).orderBy(workspaces.createdAt)));

api.post("/", async (c) => {
  const values = await input.body(c, { name: input.name });
  const [created] = await db.insert(workspaces).values(values).returning();
  return c.json(created, 201);
});

api.get("/:workspace", async (c) => {
  const workspace = await workspaceOf(c);
  const { id } = workspace;
  return c.json({
    ...workspace,
    members: await db.select().from(members).where(eq(members.workspaceId, id)).orderBy(members.createdAt),
    projects: await db
      .select()
      .from(projects)
      .where(eq(projects.workspaceId, id))
      .orderBy(projects.createdAt, projects.name),
    billing: await billingOf(id),
  });
});

api.post("/:workspace/members", async (c) => {
  const { id: workspaceId } = await workspaceOf(c);
  const { email } = await input.body(c, { email: input.email });
  const [created] = await db.insert(members).values({ workspaceId, email }).onConflictDoNothing().returning();
  if (!created) throw new HTTPException(409, { message: `${email} is already a member.` });
  return c.json(created, 201);
});

api.delete("/:workspace/members/:member", async (c) => {
  const { id: workspaceId } = await workspaceOf(c);
  const [removed] = await db
    .delete(members)
    .where(and(eq(members.workspaceId, workspaceId), eq(members.id, input.id(c, "member"))))
    .returning();
  return c.json(removed ?? input.missing("member"));
});

api.post("/:workspace/projects", async (c) => {
  const { id: workspaceId } = await workspaceOf(c);
  const { name } = await input.body(c, { name: input.name });
  const [created] = await db.insert(projects).values({ workspaceId, name }).returning();
  return c.json(created, 201);
});

api.patch("/:workspace/projects/:project", async (c) => {
  const { id: workspaceId } = await workspaceOf(c);
  const { name, archived } = await input.body(c, { name: input.name.optional(), archived: input.flag.optional() });
  if (name === undefined && archived === undefined) {
    throw new HTTPException(400, { message: "Send the field name, archived or both." });
  }
  const archivedAt = archived ? sql`coalesce(${projects.archivedAt}, now())` : null;
  const [changed] = await db
    .update(projects)
    .set({ name, archivedAt: archived === undefined ? undefined : archivedAt })
    .where(and(eq(projects.workspaceId, workspaceId), eq(projects.id, input.id(c, "project"))))
    .returning();
  return c.json(changed ?? input.missing("project"));
});

api.get("/:workspace/billing", async (c) => c.json(await billingOf((await workspaceOf(c)).id)));

// These three take no fields: a browser names neither the customer, nor the price, nor the plan.
api.post("/:workspace/billing/upgrade", async (c) => {
  const workspace = await workspaceOf(c);
  await input.body(c, {});
  await billing.upgrade(workspace);
  return billingAfterSync(c, workspace.id);
});

api.post("/:workspace/billing/cancel", async (c) => {
  const { id } = await workspaceOf(c);
  await input.body(c, {});
  await billing.cancel(id);
  return billingAfterSync(c, id);
});

api.post("/:workspace/billing/sync", async (c) => {
  const { id } = await workspaceOf(c);
  await input.body(c, {});
  return billingAfterSync(c, id);
});
