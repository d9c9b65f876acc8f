// Slow work whose cost is known only at its end. The most that it can cost is held first, and the real cost is settled
// after: one AI credit for each word that was sent.

import type { HttpBindings } from "@hono/node-server";
import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import { Hono } from "hono";
import { pool, rootCause } from "./clients.js";
import * as input from "./input.js";
import { MAX_WORDS, summarize } from "./model.js";
import { KeyConflict, withHold } from "./trueup.js";

// Longer than the slowest summary. If this process dies, the hold ends by itself then.
const HOLD_MS = 120_000;

export const summariesApi = new Hono<{ Bindings: HttpBindings }>();

summariesApi.post("/", async (c) => {
  const { signal } = c.req.raw; // Aborted when the browser goes away.
  const project = await input.project(c);
  const { id } = await input.body(c, { id: input.newId });
  const terms = { amount: MAX_WORDS, key: id.toLowerCase(), lastsMs: HOLD_MS };
  const { outgoing } = c.env;
  const send = (line: object) => outgoing.write(`${JSON.stringify(line)}\n`);

  try {
    // On the pool: a transaction would keep the workspace's other summaries waiting, and hide the hold.
    const cost = await withHold(pool, project.workspaceId, "ai_credits", terms, async (hold) => {
      hold.cost = 0;
      outgoing.writeHead(200, { "Content-Type": "application/x-ndjson", "X-Content-Type-Options": "nosniff" }).flushHeaders();
      for await (const text of summarize(project, signal)) {
        hold.cost += 1;
        send({ text });
      }
      return hold.cost;
    });
    send({ cost });
  } catch (error) {
    if (error instanceof KeyConflict) input.conflict("That summary was already started, and is not charged twice. Ask for a new one.");
    // A refusal comes before the stream starts, so server.ts answers it like any other.
    if (!outgoing.headersSent) throw error;
    console.error(`${c.req.method} ${c.req.path}: ${rootCause(error)}`);
    send({ error: "The summary failed. You pay only for the words that came." });
  }
  outgoing.end();
  return RESPONSE_ALREADY_SENT;
});
