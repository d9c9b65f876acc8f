// The routes of the board itself. None counts rows before it writes: Postgres refuses growth past a limit, and
// server.ts answers.

import { createHash } from "node:crypto";
import { and, count, eq, sql } from "drizzle-orm";
import { Hono } from "hono";
import { HTTPException } from "hono/http-exception";
import { recentActivity } from "./activity.js";
import { billingOf } from "./billing.js";
import { db } from "./clients.js";
import * as input from "./input.js";
import { members, projects, workspaces } from "./schema.js";
import { consume, hasFeature } from "./trueup.js";

const named = { id: workspaces.id, name: workspaces.name };

const membersOf = (id: string) =>
  db.select().from(members).where(eq(members.workspaceId, id)).orderBy(members.createdAt);
const projectsOf = (id: string) =>
  db.select().from(projects).where(eq(projects.workspaceId, id)).orderBy(projects.createdAt, projects.name);

export const api = new Hono();

api.get("/", async (c) => c.json(await db.select(named).from(workspaces).orderBy(workspaces.createdAt)));

api.post("/", async (c) => {
  const values = await input.body(c, { id: input.newId, name: input.name });
  await db.insert(workspaces).values(values).onConflictDoNothing();
  const [stored] = await db.select(named).from(workspaces).where(eq(workspaces.id, values.id));
  return c.json(stored, 201);
});

api.get("/:workspace", async (c) => {
  const { id, name } = await input.workspace(c);
  return c.json({
    id,
    name,
    members: await membersOf(id),
    projects: await projectsOf(id),
    billing: await billingOf(id),
    ...(await recentActivity(id, input.entries(c))),
  });
});

api.post("/:workspace/members", async (c) => {
  const { id: workspaceId } = await input.workspace(c);
  const { id, email } = await input.body(c, { id: input.newId, email: input.email });
  await db.insert(members).values({ id, workspaceId, email }).onConflictDoNothing();
  const [stored] = await db.select().from(members).where(and(eq(members.workspaceId, workspaceId), eq(members.id, id)));
  return c.json(stored ?? input.conflict(`${email} is already a member.`), 201);
});

api.delete("/:workspace/members/:member", async (c) => {
  const { id: workspaceId } = await input.workspace(c);
  const [removed] = await db
    .delete(members)
    .where(and(eq(members.workspaceId, workspaceId), eq(members.id, input.id(c, "member"))))
    .returning();
  return c.json(removed ?? input.missing("member"));
});

api.post("/:workspace/projects", async (c) => {
  const { id: workspaceId } = await input.workspace(c);
  const { id, name } = await input.body(c, { id: input.newId, name: input.name });
  await db.insert(projects).values({ id, workspaceId, name }).onConflictDoNothing();
  const isThisOne = and(eq(projects.workspaceId, workspaceId), eq(projects.id, id));
  const [stored] = await db.select().from(projects).where(isThisOne);
  return c.json(stored ?? input.conflict("That id is taken. Send another, or none."), 201);
});

api.patch("/:workspace/projects/:project", async (c) => {
  const { id: workspaceId } = await input.workspace(c);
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

// A quota. It is counted once the work is done, so an export that fails costs nothing.
api.post("/:workspace/exports", async (c) => {
  const { id: workspaceId, name } = await input.workspace(c);
  const { id } = await input.body(c, { id: input.newId });
  const exported = { name, projects: await projectsOf(workspaceId), members: await membersOf(workspaceId) };
  // Whoever repeats a key is not counted again, so a key from a browser must hold for one content only.
  const key = createHash("sha256").update(id).update(JSON.stringify(exported)).digest("hex");
  await consume(db, workspaceId, "exports", { key });
  return c.json(exported);
});

// A gated feature.
api.get("/:workspace/insights", async (c) => {
  const { id } = await input.workspace(c);
  if (!(await hasFeature(db, id, "insights"))) {
    throw new HTTPException(402, { message: "Insights need the Team plan." });
  }
  const [found] = await db
    .select({ started: count(), archived: count(projects.archivedAt) })
    .from(projects)
    .where(and(eq(projects.workspaceId, id), sql`${projects.createdAt} > now() - interval '30 days'`));
  return c.json(found);
});
