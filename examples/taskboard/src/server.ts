// The HTTP server: the page, the routes, and the answer to each kind of error.

import { fileURLToPath } from "node:url";
import { serve } from "@hono/node-server";
import { serveStatic } from "@hono/node-server/serve-static";
import { Hono } from "hono";
import { bodyLimit } from "hono/body-limit";
import { HTTPException } from "hono/http-exception";
import { secureHeaders } from "hono/secure-headers";
import Stripe from "stripe";
import { followFeed } from "./activity.js";
import { api } from "./api.js";
import { billingApi } from "./billing.js";
import { LOOPBACK, quit, rootCause } from "./clients.js";
import { MAX_WORDS } from "./model.js";
import { summariesApi } from "./summaries.js";
import { type LimitReached, limitReached } from "./trueup.js";

const app = new Hono();

app.use(secureHeaders({ contentSecurityPolicy: { defaultSrc: ["'self'"], imgSrc: ["'self'", "data:"] } }));
app.use(async (c, next) => {
  // With no sign-in, a site that points its own name at this machine must not be let in.
  if (LOOPBACK.includes(new URL(c.req.url).hostname)) return next();
  return c.json({ error: "Open Taskboard as 127.0.0.1 or localhost." }, 403);
});
app.use(bodyLimit({ maxSize: 16_384, onError: (c) => c.json({ error: "The body must be at most 16 KiB." }, 413) }));
app.route("/api/workspaces", api);
app.route("/api/workspaces/:workspace/billing", billingApi);
app.route("/api/workspaces/:workspace/projects/:project/summaries", summariesApi);
app.get("*", serveStatic({ root: fileURLToPath(new URL("../public", import.meta.url)) }));

app.notFound((c) => c.json({ error: `There is no route ${c.req.method} ${c.req.path}.` }, 404));

function refusal({ resource, plan, limit, resetsAt, available }: LimitReached): string {
  if (resource === "ai_credits") return `A summary needs ${MAX_WORDS} AI credits to start, and you have ${available}.`;
  return `The ${plan} plan allows ${limit} ${resource}${resetsAt ? " a month" : ""}.`;
}

app.onError((error, c) => {
  const reached = limitReached(error);
  if (reached) return c.json({ error: refusal(reached), ...reached }, 402);
  if (error instanceof HTTPException) return c.json({ error: error.message }, error.status);
  console.error(`${c.req.method} ${c.req.path}: ${rootCause(error)}`);
  if (error instanceof Stripe.errors.StripeError) {
    return c.json({ error: "Stripe did not confirm that. It is safe to try again." }, 502);
  }
  return c.json({ error: "Taskboard failed, and its log says why. Check that trueup dev is running." }, 500);
});

const port = process.env.TASKBOARD_PORT || "3000";
if (!/^\d+$/.test(port) || Number(port) > 65535) quit("TASKBOARD_PORT must be a number up to 65535.");

serve({ fetch: app.fetch, hostname: "127.0.0.1", port: Number(port) }, (listening) => {
  console.log(`Taskboard is ready at http://${listening.address}:${listening.port}`);
  void followFeed();
}).on("error", (error) => quit(`${error.message}. Set TASKBOARD_PORT to another port.`));
