"""One request budget for all workers, and who goes first. Each bound is one that a slower machine only helps."""

from bisect import bisect_right

from tests.harness import reaches, until


async def backlog(stack, count):
    stack.account.seed(count)
    await stack.sql.execute(
        "SELECT trueup.link_customer('seed_' || n, 'cus_seed_' || n) FROM generate_series(0, $1 - 1) AS n", count
    )


async def test_three_workers_share_one_budget(kafka_stack):
    stack = kafka_stack
    workers = (await stack.start_apart(3, TRUEUP_STRIPE_RATE=20))[1:]
    await stack.sql.execute(
        "CREATE TABLE grants (at float8);"
        "CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS "
        "$$ BEGIN INSERT INTO public.grants VALUES (date_part('epoch', NEW.claimed_at)); RETURN NULL; END $$;"
        "CREATE TRIGGER note AFTER UPDATE OF claimed_at ON trueup.workspaces FOR EACH ROW EXECUTE FUNCTION note()"
    )
    await backlog(stack, 80)
    await stack.sql.execute("SELECT trueup.request_sync('seed_' || n) FROM generate_series(0, 39) AS n")
    await stack.settle()

    # Judged by when each request was allowed: on a busy machine the sandbox sees them late and in clumps.
    times = sorted(row[0] for row in await stack.sql.fetch("SELECT at FROM grants"))
    assert len(times) == len(stack.reads()) >= 80
    assert max(bisect_right(times, start + 2) - at for at, start in enumerate(times)) <= 20 * 2 * 1.25
    assert sum([await worker.metric("trueup_syncs_total") > 0 for worker in workers]) > 1


async def test_webhooks_and_requests_go_before_a_backlog(kafka_stack):
    stack = kafka_stack
    await stack.add("event", "request")
    await stack.start_apart(2, TRUEUP_STRIPE_RATE=5)
    await stack.settle()
    await backlog(stack, 3000)
    await until(lambda: len(stack.reads()) > 8, "the backlog to be under way")

    stack.account.cancel_subscription("sub_event")
    await stack.webhooks.idle()
    await stack.sql.execute("SELECT trueup.request_sync('request')")
    reads = len(stack.reads())
    await stack.until(
        "SELECT bool_and(synced_revision = revision) AND NOT EXISTS (SELECT FROM trueup.inbox) "
        "FROM trueup.entitlements WHERE workspace_id IN ('event', 'request')"
    )
    assert await stack.plan("event") == ("free", "inactive")
    later = [request.customer for request in stack.reads()[reads:]]
    assert later.index("cus_request") <= 15, "three seconds' worth of the budget"
    assert "cus_event" not in later[15:]


async def test_a_429_slows_everyone_and_is_nobodys_failure(stack):
    gateway, *workers = await stack.start_apart(2, TRUEUP_STRIPE_RATE=40)
    stack.faults.fail(429, times=1)
    await backlog(stack, 20)
    await stack.until("SELECT slowed_at FROM trueup.budget")
    slowed_at, share = await stack.sql.fetchrow("SELECT slowed_at, share FROM trueup.budget")
    assert share < 1
    await stack.settle()
    assert await stack.plans() == {"team": 20}
    claimed_in_the_pause = "SELECT count(*) FROM trueup.workspaces WHERE claimed_at - $1 BETWEEN '0.001 s' AND '0.9 s'"
    assert await stack.sql.fetchval(claimed_in_the_pause, slowed_at) == 0
    assert sum([await worker.metric("trueup_syncs_total", outcome="deferred") for worker in workers]) == 1
    assert sum([await worker.metric("trueup_syncs_total", outcome="failed") for worker in workers]) == 0
    await reaches(gateway, "trueup_stripe_budget", 40, rate="configured")


async def test_a_burst_for_one_customer_collapses(stack):
    """Each event waits until the one before is stored or the workspace is paced, which is the costliest order."""
    await stack.add("w")
    await stack.start()
    await stack.settle()
    await stack.until("SELECT paced_until < now() - interval '1 second' FROM trueup.workspaces")
    reads = len(stack.reads())
    began = await stack.sql.fetchval("SELECT clock_timestamp()")
    for quantity in range(2, 12):
        stack.account.update_subscription("sub_w", quantity=quantity)
        await stack.webhooks.idle()
        await stack.until("SELECT due_at IS NULL OR due_at > now() FROM trueup.workspaces")
    took = (await stack.sql.fetchval("SELECT clock_timestamp()") - began).total_seconds()
    await stack.settle()
    assert (await stack.row("w"))["seats"] == 11
    assert len(stack.reads()) - reads <= 4 + max(0, took - 0.6) // 0.6
