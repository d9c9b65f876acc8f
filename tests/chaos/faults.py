"""The faults. Each returns once it has struck and been lifted. Pauses here are how long a fault lasts."""

import asyncio
import contextlib
import random
import signal
import time
from uuid import uuid4

import asyncpg

from streams.topic import KafkaError
from tests.chaos.cluster import AWAY, WORKERS
from tests.chaos.copies import KAFKA_AWAY
from tests.chaos.recording import log_entries
from tests.chaos.traffic import BUSY, CALM
from tests.feed import support
from tests.harness import until

# Traffic leaves this workspace alone: an event would get the late write refused for its revision instead.
BYSTANDER = "bystander"
LEASE_SECONDS = 3
# Long enough for the consumer group to go on without the frozen worker.
_PAST_KAFKA_SESSION_SECONDS = 12
_IS_IDLE = """
    SELECT due_at IS NULL AND NOT EXISTS (SELECT FROM trueup.inbox WHERE workspace_id = $1)
    FROM trueup.workspaces WHERE workspace_id = $1
"""
_CLAIMANT = "SELECT worker FROM chaos.claims WHERE workspace = $1"
_IS_SENT = "SELECT total_id IS NULL FROM trueup.meter_customers WHERE customer_id = $1"


async def kill_worker(cluster, chance):
    (await cluster.retire(chance.choice(list(cluster.workers)))).kill()
    cluster.add_worker()


async def add_worker(cluster, chance):
    """And then stop one in good order."""
    worker = cluster.add_worker()
    await until(lambda: not worker.running or '"ready"' in worker.output(), "the new worker")
    await asyncio.sleep(chance.uniform(0.5, 2))
    while len(cluster.workers) > WORKERS:
        await asyncio.to_thread((await cluster.retire(chance.choice(list(cluster.workers)))).stop)


async def freeze_worker(cluster, chance):
    """Past its lease, and between a read and its write, which chance alone seldom hits."""
    at_least = _PAST_KAFKA_SESSION_SECONDS if chance.random() < 0.25 else 0

    async def attempt():
        with contextlib.suppress(*AWAY):
            return await _freeze_before_a_write(cluster, at_least)

    await until(attempt, "a frozen worker to attempt a late write", timeout=180)


async def _freeze_before_a_write(cluster, at_least):
    """False if another fault got in the way."""
    customer = f"cus_{BYSTANDER}"
    held = []
    stall = cluster.faults.stall(customer=customer, when=lambda request: not held.append(request))

    async def is_being_read():
        """Asks again, since a listing may have stood in for the last request."""
        if not held and await cluster.value(_IS_IDLE, BYSTANDER):
            await cluster.value("SELECT trueup.request_sync($1)", BYSTANDER)
        return held

    try:
        await until(is_being_read, "a read of the bystander")
        async with cluster.sql.acquire() as connection:
            # An open transaction of the application's holds the row, so the worker keeps its answer and retries.
            await connection.execute(f"BEGIN; SELECT trueup.unlink_customer('{BYSTANDER}')")
            name = await connection.fetchval(_CLAIMANT, BYSTANDER)
            stall.release()
            await asyncio.sleep(0.4)
            if worker := cluster.workers.get(name):
                worker.send_signal(signal.SIGSTOP)
            await connection.execute("ROLLBACK")
        if worker is None:
            return False
        with cluster.account.quietly():
            seats = cluster.account.subscriptions.get(f"sub_{BYSTANDER}").terms.items[0].quantity
            cluster.account.update_subscription(f"sub_{BYSTANDER}", quantity=seats + 1)
        await asyncio.sleep(at_least)
        await cluster.until(_IS_IDLE, BYSTANDER)
        in_time = await cluster.value("SELECT count(*) FROM chaos.writes WHERE request_id = $1", held[0].request_id)
        logged = len(_bystander_syncs(worker))
    finally:
        stall.release()
        for each in cluster.workers.values():
            each.send_signal(signal.SIGCONT)

    # The worker may have given up on its read before the freeze, and then it has nothing to say.
    for _ in range(20):
        await asyncio.sleep(0.25)
        for sync in _bystander_syncs(worker)[logged:]:
            late = sync["request_id"] == held[0].request_id and "error" not in sync and not in_time
            return late and sync["outcome"] in ("refused_token", "changed", "unchanged")
    return False


def _bystander_syncs(worker):
    return [entry for entry in log_entries(worker, BYSTANDER) if entry["event"] == "sync"]


async def freeze_publisher(cluster, chance):
    """With a value in hand, until another worker has published a newer one. It then sends the old one after it."""

    async def attempt():
        with contextlib.suppress(*AWAY, *KAFKA_AWAY):
            async with asyncio.timeout(15):
                return await _freeze_before_a_send(cluster, f"watched_{uuid4().hex[:8]}")

    await until(attempt, "a frozen publisher to send an old value", timeout=180)


async def _freeze_before_a_send(cluster, workspace):
    """False if another fault got in the way."""
    stopped = "SELECT application_name FROM pg_stat_activity WHERE wait_event = 'advisory' AND query ~ 'topic_batch'"
    is_sent = """
        SELECT (state -> 'sent_id')::bigint >= id FROM trueup.timers, trueup.latest_changes
        WHERE name = 'topic' AND workspace_id = $1 AND new ->> 'effective_plan' = 'free'
    """
    try:
        async with cluster.sql.acquire() as gate, gate.transaction():
            await gate.execute("SELECT pg_advisory_xact_lock(hashtext($1))", workspace)
            await cluster.sql.execute("SELECT trueup.grant_plan($1::text, 'team', 'chaos')", workspace)
            if not (worker := cluster.workers.get(await until(lambda: cluster.sql.fetchval(stopped)))):
                return False
            worker.send_signal(signal.SIGSTOP)
        # The lease is cut short, or the worker would give the batch up as too old when it woke.
        await cluster.sql.execute("UPDATE trueup.timers SET lease_until = now() WHERE name = 'topic'")
        await cluster.sql.execute("SELECT trueup.revoke_plan($1::text, 'team')", workspace)
        await cluster.until(is_sent, workspace)
    finally:
        for each in cluster.workers.values():
            each.send_signal(signal.SIGCONT)
    await asyncio.sleep(1)
    ids = [value["id"] for key, value in (await support.records(cluster))[0] if key == workspace]
    return ids != sorted(ids)


async def kill_sender(cluster, chance):
    """After Stripe has stored its meter event, and before the answer."""
    async with _sender(cluster) as (name, _):
        (await cluster.retire(name)).kill()
        cluster.add_worker()


async def freeze_sender(cluster, chance):
    """At the same point, until another worker has taken its batch over."""
    async with _sender(cluster) as (name, customer):
        worker = cluster.workers[name]
        worker.send_signal(signal.SIGSTOP)
    try:
        await cluster.until(f"SELECT ({_CLAIMANT}) <> $2 OR ({_IS_SENT})", customer, name)
    finally:
        worker.send_signal(signal.SIGCONT)


@contextlib.asynccontextmanager
async def _sender(cluster):
    """A worker's name and a customer, while the answer to that worker's event is held."""
    while True:
        held = []
        stall = cluster.faults.stall(method="POST", when=lambda request, held=held: not held.append(request))
        try:
            await until(held.copy, "a meter event")
            if (name := await cluster.value(_CLAIMANT, held[0].customer)) in cluster.workers:
                yield name, held[0].customer
                return
        finally:
            stall.release()


async def meter_loses_answers(cluster, chance):
    """After it has stored the events."""
    for kind in ("hang_up", chance.choice(("empty", "cut", "html"))):
        await _lift(cluster.faults.garble(kind, method="POST", when=_some(chance, 0.5)), chance)


async def meter_fails(cluster, chance):
    await _lift(cluster.faults.fail(chance.choice((500, 429, 403)), method="POST", when=_some(chance, 0.5)), chance)


async def kill_gateway(cluster, chance):
    cluster.gateway.kill()
    cluster.add_gateway()
    await cluster.gateway.ready()


async def thin_events(cluster, chance):
    cluster.webhooks.thin = True
    sent = len(cluster.webhooks.deliveries)
    await _last(chance, lambda: any(each.status == 200 for each in cluster.webhooks.deliveries[sent + 50 :]))
    cluster.webhooks.thin = False


async def crash_postgres(cluster, chance):
    await _crash(cluster.postgres, chance)


async def crash_kafka(cluster, chance):
    await _crash(cluster.kafka, chance)


async def _crash(server, chance):
    await asyncio.to_thread(server.crash)
    await asyncio.sleep(chance.uniform(0.2, 1.5))
    await _uninterrupted(server.start)


async def fail_over(cluster, chance):
    """To a synchronous standby, which has another port."""

    def switch():
        cluster.postgres.start_standby()
        time.sleep(chance.uniform(0.2, 1))
        cluster.postgres.fail_over()

    await _uninterrupted(switch)


async def _uninterrupted(action):
    acting = asyncio.ensure_future(asyncio.to_thread(action))
    try:
        await asyncio.shield(acting)
    finally:
        # A thread cannot be cancelled, and the clean-up must not start the same server beside it.
        await acting


async def long_lock(cluster, chance):
    """As a careless migration would take it, for longer than a lease and than a statement's timeout."""

    async def attempt():
        with contextlib.suppress(*AWAY, asyncpg.LockNotAvailableError, asyncpg.DeadlockDetectedError):
            async with cluster.sql.acquire() as connection, connection.transaction():
                # Other faults hold a transaction open while they wait for a second one, which would queue behind this.
                await connection.execute("SET LOCAL lock_timeout = '0.5s'; LOCK trueup.workspaces")
                sent = len(cluster.webhooks.deliveries)
                await asyncio.sleep(chance.uniform(5.5, 7))
                return any(each.status == 503 for each in cluster.webhooks.deliveries[sent:])

    await until(attempt, "a lock to turn webhooks away", timeout=180)


async def delete_topic(cluster, chance, which="TRUEUP_TOPIC"):
    async def deleted():
        with contextlib.suppress(KafkaError):
            return await support.delete_topic(cluster, cluster.settings[which])

    await until(deleted, "the topic to be deleted")


async def delete_changes_topic(cluster, chance):
    await delete_topic(cluster, chance, "TRUEUP_CHANGES_TOPIC")


async def stripe_stalls(cluster, chance):
    """Some answers come late but in time, and some after the reader has given up."""
    stall = cluster.faults.stall(None, when=_some(chance))
    await _last(chance, lambda: stall.hits, LEASE_SECONDS)
    stall.release()


async def stripe_fails(cluster, chance):
    await _lift(cluster.faults.fail(chance.choice((500, 502, 401)), when=_some(chance)), chance)


async def stripe_garbles(cluster, chance):
    await _lift(cluster.faults.garble(chance.choice(("empty", "cut", "html", "hang_up")), when=_some(chance)), chance)


async def stripe_is_down(cluster, chance):
    await _lift(cluster.faults.fail(503), chance)


async def stripe_rate_limits(cluster, chance):
    def refused():
        return sum(count for (_, status), count in cluster.stripe.request_counts.items() if status == 429)

    before, cluster.faults.rate_limit = refused(), 5
    await _last(chance, lambda: refused() > before)
    cluster.faults.rate_limit = None


async def storm(cluster, chance):
    """Every payer renews or fails to, with too small a budget to read them, until listings have answered some."""
    account = cluster.account
    answered = """
        SELECT count(*) FILTER (WHERE listing = 'renewals') > 0 AND count(*) FILTER (WHERE kind = 'failure') > 0
        FROM chaos.writes WHERE cause = 'webhook' AND at > $1
    """
    began = time.time()

    async def renew():
        await cluster.value("UPDATE trueup.budget SET share = least(share, 0.04)")
        payers = [
            each.id
            for name in BUSY + CALM
            for each in account.customers.get(f"cus_{name}").subscriptions
            if each.terms.status == "active" and not each.terms.cancel_at_period_end
        ]
        for subscription in payers:
            with account.quietly() if chance.random() < 0.05 else contextlib.nullcontext():
                account.renew_subscription(subscription, fail=chance.random() < 0.1)
        await asyncio.sleep(chance.uniform(2, 4))
        # If the cut stayed, nearly every workspace would soon have an urgent change waiting, which no listing covers.
        await cluster.value("UPDATE trueup.budget SET share = 1")
        await asyncio.sleep(3)
        return await cluster.value(answered, began)

    await until(renew, "a listing to stand in for renewals' syncs", timeout=300)


def _some(chance, share=0.25):
    """A generator of its own, because how often it is drawn from depends on timing."""
    dice = random.Random(chance.random())
    return lambda _: dice.random() < share


async def _lift(fault, chance):
    await _last(chance, lambda: fault.hits)
    fault.clear()


async def _last(chance, has_struck, longest=1.5):
    await asyncio.sleep(chance.uniform(longest / 3, longest))
    await until(has_struck, "a fault to strike")


# Lanes run at the same time. The faults of one lane follow each other, in an order drawn from the seed.
LANES = (
    (kill_worker, freeze_worker, freeze_publisher, kill_sender, freeze_sender, add_worker),
    (kill_gateway, thin_events),
    (crash_postgres, fail_over, long_lock),
    (crash_kafka, delete_topic, delete_changes_topic),
    (stripe_stalls, stripe_fails, stripe_garbles, stripe_is_down, stripe_rate_limits),
    (meter_loses_answers, meter_fails),
    (storm,),
)
FAULTS = tuple(fault.__name__ for lane in LANES for fault in lane)
