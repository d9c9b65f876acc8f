// @supabase/stripe-sync-engine behind the thinnest server. CommonJS, because its migrations need __dirname.
const http = require("node:http");
const { StripeSync, runMigrations } = require("@supabase/stripe-sync-engine");
const Stripe = require("stripe");

const env = process.env;

async function main() {
  // runMigrations reports a failure only to its logger.
  const logger = { info() {}, error(cause) { throw cause; } };
  await runMigrations({ databaseUrl: env.DATABASE_URL, schema: "stripe", logger });

  const sync = new StripeSync({
    schema: "stripe",
    stripeSecretKey: env.STRIPE_API_KEY,
    stripeWebhookSecret: env.STRIPE_WEBHOOK_SECRET,
    revalidateObjectsViaStripeApi: env.REFETCH ? ["subscription"] : [],
    // By default the pool would close between rounds, and each round would pay for new connections.
    poolConfig: { connectionString: env.DATABASE_URL, idleTimeoutMillis: 0 },
  });
  // It has no option for the host, so its client is replaced before the first request.
  const sandbox = new URL(env.STRIPE_API_BASE);
  sync.stripe = new Stripe(env.STRIPE_API_KEY, {
    host: sandbox.hostname,
    port: sandbox.port,
    protocol: "http",
    telemetry: false,
  });

  const server = http.createServer((request, response) => {
    const chunks = [];
    request.on("data", (chunk) => chunks.push(chunk));
    request.on("end", async () => {
      try {
        await sync.processWebhook(Buffer.concat(chunks), request.headers["stripe-signature"]);
      } catch (error) {
        console.error(error.message);
        response.statusCode = 400;
      }
      response.end();
    });
  });
  server.keepAliveTimeout = 300_000;
  server.listen(Number(env.PORT), "127.0.0.1", () => console.log("ready"));
}

main();
