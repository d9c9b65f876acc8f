// The tables that schema.sql creates.

import { pgSchema, text, timestamp, uuid } from "drizzle-orm/pg-core";

const taskboard = pgSchema("taskboard");

const id = () => uuid("id").primaryKey().defaultRandom();
const createdAt = () => timestamp("created_at", { withTimezone: true }).notNull().defaultNow();

export const workspaces = taskboard.table("workspaces", {
  id: id(),
  name: text("name").notNull(),
  createdAt: createdAt(),
});

export const members = taskboard.table("members", {
  id: id(),
  workspaceId: uuid("workspace_id").notNull(),
  email: text("email").notNull(),
  createdAt: createdAt(),
});

export const projects = taskboard.table("projects", {
  id: id(),
  workspaceId: uuid("workspace_id").notNull(),
  name: text("name").notNull(),
  archivedAt: timestamp("archived_at", { withTimezone: true }),
  createdAt: createdAt(),
});
