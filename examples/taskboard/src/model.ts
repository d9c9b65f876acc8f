// A stand-in for a language model that streams its answer. It calls no model and no other service: it fills in a few
// sentences from the board, and gives them out slowly.

import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { and, eq, isNull } from "drizzle-orm";
import { db, pool, quit } from "./clients.js";
import { members, type Project, projects } from "./schema.js";

/** Like a real model's `max_tokens`: the answer is cut off here, so its cost has a bound. */
export const MAX_WORDS = 60;

const wordMs = process.env.TASKBOARD_WORD_MS || "100";
if (!/^\d{1,3}$/.test(wordMs)) quit("TASKBOARD_WORD_MS must be a number up to 999.");

async function compose({ workspaceId, name, createdAt, archivedAt }: Project): Promise<string> {
  const open = await db.$count(projects, and(eq(projects.workspaceId, workspaceId), isNull(projects.archivedAt)));
  const people = await db.$count(members, eq(members.workspaceId, workspaceId));
  const day = (time: Date) => time.toLocaleDateString("en", { dateStyle: "long" });
  const some = (count: number, noun: string) => `${count || "no"} ${noun}${count === 1 ? "" : "s"}`;
  return [
    `“${name}” was started on ${day(createdAt)}, and ${archivedAt ? `archived on ${day(archivedAt)}` : "is still open"}.`,
    `Its workspace has ${some(open, "open project")}, with ${some(people, "member")} to share the work.`,
    archivedAt ? "Restore it if there is more to do." : "Archive it when it is done, to make room for another.",
  ].join(" ");
}

/** A word at a time, until the end or the signal. */
export async function* summarize(project: Project, signal: AbortSignal): AsyncGenerator<string> {
  const aborted = once(signal, "abort");
  const words = (await compose(project)).match(/\s*\S+/g)!.slice(0, MAX_WORDS);
  for (const [index, word] of words.entries()) {
    await sleep(Number(wordMs));
    if (signal.aborted) return;
    // A test takes this lock to keep the model waiting at a word of its choice.
    const turn = pool.query("SELECT pg_advisory_xact_lock_shared(hashtext($1), $2)", [project.id, index]);
    await Promise.race([turn, aborted]);
    if (signal.aborted) return;
    yield word;
  }
}
