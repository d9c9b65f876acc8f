// What a request may say. Anything else is a 4xx answer that names the field.

import { randomUUID } from "node:crypto";
import { and, eq } from "drizzle-orm";
import type { Context } from "hono";
import { HTTPException } from "hono/http-exception";
import { z } from "zod";
import { db } from "./clients.js";
import { type Project, projects, type Workspace, workspaces } from "./schema.js";

export const name = z
  .string("must be text")
  .trim()
  // Many characters draw nothing: spaces of no width, fillers, lone accents, the blank in Braille.
  .regex(/[^\p{Z}\p{C}\p{M}\p{Default_Ignorable_Code_Point}\u2800]/u, "must not be empty")
  .max(80, "must have at most 80 characters")
  // Postgres cannot store NUL or half of a surrogate pair.
  .regex(/^[^\p{Cc}\p{Cs}\p{Zl}\p{Zp}]*$/u, "must be one line of printable text");

export const email = z
  .string("must be text")
  .trim()
  .toLowerCase()
  .max(254, "must have at most 254 characters")
  .pipe(z.email("must be an address such as name@example.com"));

export const flag = z.boolean("must be true or false");

export const packs = z.int("must be a whole number").min(0, "must be 0 or more").max(20, "must be at most 20");

/** Chosen by the caller, so that repeating a request whose answer was lost makes nothing twice. */
export const newId = z.guid("must be a UUID").default(() => randomUUID());

/** The JSON body, which may have no field but these. */
export async function body<Fields extends z.ZodRawShape>(c: Context, fields: Fields) {
  // A page of another origin cannot send this type without asking first, and nothing here grants that.
  if (!/^application\/json\s*(;|$)/i.test(c.req.header("content-type") ?? "")) {
    throw new HTTPException(415, { message: "Send the header Content-Type: application/json." });
  }
  const text = await c.req.text();
  let json: unknown;
  try {
    json = JSON.parse(text || "{}");
  } catch {
    throw new HTTPException(400, { message: "The body is not valid JSON." });
  }
  const parsed = z.strictObject(fields).safeParse(json);
  if (parsed.success) return parsed.data;
  const problems = parsed.error.issues.map((issue) => {
    if (issue.code === "unrecognized_keys") return `This request takes no field ${issue.keys.join(" or ")}.`;
    return issue.path.length ? `The ${issue.path.join(".")} field ${issue.message}.` : "The body must be an object.";
  });
  throw new HTTPException(400, { message: problems.join(" ") });
}

export function missing(kind: string): never {
  throw new HTTPException(404, { message: `There is no such ${kind}. Check the id.` });
}

export function conflict(message: string): never {
  throw new HTTPException(409, { message });
}

/** How many entries of the activity to give. */
export function entries(c: Context): number {
  const count = z.coerce.number().int().min(1).max(100_000).default(8).safeParse(c.req.query("entries")).data;
  if (!count) throw new HTTPException(400, { message: "The entries parameter must be a number from 1 to 100000." });
  return count;
}

/** An id from the path. */
export function id(c: Context, kind: "workspace" | "member" | "project"): string {
  return z.guid().safeParse(c.req.param(kind)).data ?? missing(kind);
}

/** The path's. Taskboard has no sign-in: a real application checks here that the caller belongs to it. */
export async function workspace(c: Context): Promise<Workspace> {
  const [found] = await db.select().from(workspaces).where(eq(workspaces.id, id(c, "workspace")));
  return found ?? missing("workspace");
}

/** The path's, if it is in the path's workspace. */
export async function project(c: Context): Promise<Project> {
  const isThisOne = and(eq(projects.workspaceId, (await workspace(c)).id), eq(projects.id, id(c, "project")));
  const [found] = await db.select().from(projects).where(isThisOne);
  return found ?? missing("project");
}
