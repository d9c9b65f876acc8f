"""A worker's life: requests, unlinking, the application's open transactions, draining and pruning."""

import asyncio
import json
import signal

from tests.harness import reaches, until

INACTIVE = ("free", "inactive")


async def test_a_change_is_recorded_with_its_cause_and_logged_with_its_ids(stack):
    await stack.add("w")
    service = await stack.start()
    await stack.settle()
    stack.account.cancel_subscription("sub_w")
    await stack.settle()
    event_id, requests = stack.account.events[-1].id, [request.request_id for request in stack.reads()]
    history = [
        (h["old_plan"], h["new_plan"], h["cause"], h["event_id"], h["request_id"]) for h in await stack.history("w")
    ]
    assert history == [("free", "team", "link", None, requests[0]), ("team", "free", "webhook", event_id, requests[1])]
    await reaches(service, "trueup_webhook_to_row_seconds_count")
    entry = json.loads(service.output().splitlines()[-1])
    assert (entry["workspace_id"], entry["event_id"], entry["request_id"]) == ("w", event_id, requests[1])


async def test_synced_at_is_the_time_of_the_claim_and_nothing_is_held_during_the_read(stack):
    stall = stack.faults.stall(customer="cus_slow")
    await stack.add("slow")
    await stack.start()
    await stall.reached()
    during = await stack.sql.fetchval("SELECT now()")
    await stack.sql.execute("SELECT FROM trueup.workspaces FOR UPDATE")
    await stack.add("quick")
    await stack.until("SELECT effective_plan = 'team' FROM trueup.entitlement('quick')")
    stall.release()
    await stack.settle()
    assert (await stack.entitlement("slow"))["synced_at"] < during


async def test_a_polling_page_does_not_starve_its_own_sync(stack):
    stall = stack.faults.stall()
    await stack.add("w")
    service = await stack.start()
    await stall.reached()
    with stack.account.quietly():
        stack.account.update_subscription("sub_w", quantity=5)
    promised = [await stack.sql.fetchval("SELECT trueup.request_sync('w')") for _ in range(5)]
    await stack.sql.execute("SELECT trueup.drain_inbox(10)")
    second = stack.faults.stall()
    stall.release()

    await second.reached()
    row = await stack.entitlement("w")
    assert row["effective_plan"] == "team"
    assert row["synced_revision"] < promised[0], "that read began before the requests"
    second.release()
    await stack.until("SELECT synced_revision >= $1 FROM trueup.entitlement('w')", promised[-1])
    assert (await stack.row("w"))["seats"] == 5
    assert (len(stack.reads()), await service.metric("trueup_refused_writes_total")) == (2, 0)


async def test_a_read_in_flight_cannot_undo_an_unlink_or_a_relink(stack):
    stall = stack.faults.stall(times=3)
    await stack.add("unlinked", "moved", "same")
    stack.account.create_customer("cus_other")
    service = await stack.start()
    await stall.reached()
    with stack.account.quietly():
        stack.account.cancel_subscription("sub_same")
    await stack.sql.execute(
        "SELECT trueup.unlink_customer(workspace_id) FROM trueup.entitlements;"
        "SELECT trueup.link_customer('moved', 'cus_other'), trueup.link_customer('same', 'cus_same')"
    )
    stall.release()
    await reaches(service, "trueup_refused_writes_total", 3)
    stack.account.update_subscription("sub_unlinked", quantity=2)
    await stack.settle()
    assert [await stack.plan(w) for w in ("unlinked", "moved", "same")] == [
        ("free", "unlinked"),
        ("free", "no_subscription"),
        INACTIVE,
    ]
    assert await stack.sql.fetchval("SELECT count(*) FROM trueup.history WHERE cause <> 'unlink'") == 0


async def test_an_open_application_transaction_delays_no_webhook_and_no_other_workspace(stack):
    await stack.add("limited", "held", "other")
    await stack.sql.execute("CREATE TABLE projects (w text); SELECT trueup.enforce_limit('projects', 'w', 'projects')")
    await stack.start()
    await stack.settle()
    application = await stack.connect()
    await application.execute(
        "BEGIN; INSERT INTO projects VALUES ('limited');"
        "SELECT trueup.request_sync('limited'), trueup.link_customer('limited', 'cus_limited');"
        "SELECT trueup.link_customer('new', 'cus_new'), trueup.unlink_customer('held')"
    )
    for w in ("limited", "held", "other"):
        stack.account.cancel_subscription(f"sub_{w}")
    await stack.webhooks.idle()
    assert [delivery.status for delivery in stack.webhooks.deliveries] == [200] * 3
    await stack.until("SELECT count(*) = 2 FROM trueup.entitlements WHERE reason = 'inactive'")

    await application.execute("INSERT INTO projects VALUES ('other'); ROLLBACK")
    await stack.settle()
    assert await stack.plan("held") == INACTIVE, "its event waited in the inbox"


async def test_sigterm_lets_reads_finish_and_gives_the_rest_back(stack):
    finishing, hanging = (stack.faults.stall(customer=f"cus_{w}") for w in ("finishing", "hanging"))
    await stack.add("finishing", "hanging")
    service = await stack.start(TRUEUP_DRAIN_SECONDS=5, TRUEUP_LEASE_SECONDS=600)
    await asyncio.gather(finishing.reached(), hanging.reached())
    service.send_signal(signal.SIGTERM)
    await until(lambda: "stopping" in service.output())
    finishing.release()
    assert (await service.get("/readyz"))[0] == 503
    assert await asyncio.to_thread(service.wait) == 0

    assert await stack.plan("finishing") == ("team", "subscribed")
    row = await stack.row("hanging")
    assert (row["fence"], row["failures"], row["due_at"] is not None) == (None, 0, True)
    assert await stack.sql.fetchval("SELECT count(*) FROM trueup.workers") == 0
    await stack.start()
    await stack.settle()
    assert await stack.plans() == {"team": 2}


async def test_event_ids_are_kept_35_days_and_history_as_set(stack):
    await stack.sql.execute(
        "INSERT INTO trueup.events (event_id, received_at, type, source) "
        "SELECT 'evt_' || n, now() - make_interval(days => CASE n WHEN 0 THEN 34 ELSE 36 END), 't', 'webhook' "
        "FROM generate_series(0, 6000) AS n;"
        "INSERT INTO trueup.history (at, workspace_id, direction, cause) "
        "SELECT now() - make_interval(days => days), days, 'upgrade', 'link' FROM unnest(ARRAY[9, 11]) AS days"
    )
    await stack.start("worker", TRUEUP_HISTORY_DAYS=10)
    await stack.until("SELECT succeeded_at FROM trueup.timers WHERE name = 'prune'")
    assert await stack.sql.fetchval("SELECT array_agg(event_id) FROM trueup.events") == ["evt_0"]
    assert await stack.sql.fetchval("SELECT array_agg(workspace_id) FROM trueup.history") == ["9"]
