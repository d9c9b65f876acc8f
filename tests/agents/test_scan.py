"""The account scan and the event catch-up."""

from tests.harness import reaches, until

SCANNING = {"TRUEUP_SCAN_SECONDS": 600}


def pages(stack):
    return [r for r in stack.reads() if r.path == "/v1/subscriptions" and r.query["limit"] == "100" and not r.customer]


async def synced_account(stack, count):
    """Workspaces seed_0 and so on, all paid and synced half an hour ago. No process is left running."""
    stack.account.seed(count)
    link = "SELECT trueup.link_customer('seed_' || n, 'cus_seed_' || n) FROM generate_series(0, $1 - 1) AS n"
    await stack.sql.execute(link, count)
    worker = await stack.start("worker", TRUEUP_STRIPE_RATE=10_000)
    await stack.settle()
    worker.stop()
    await stack.age(minutes=30)
    stack.stripe.requests.clear()


async def renewed(stack):
    return await stack.sql.fetchval(
        "SELECT count(*) FROM trueup.entitlements WHERE synced_at > now() - interval '29 min'"
    )


async def test_3000_workspaces_with_20_silent_cancellations_cost_at_most_120_reads(stack):
    await synced_account(stack, 3000)
    with stack.account.quietly():
        for number in range(0, 3000, 150):
            stack.account.cancel_subscription(f"sub_seed_{number}")
    worker = await stack.start("worker", **SCANNING)
    totals = await stack.scanned()
    await stack.settle()
    assert await stack.plans() == {"team": 2980, "free": 20}
    assert len(stack.reads()) <= 120
    assert (totals["confirmed"], totals["different"]) == (2980, 20)
    at_its_start = "SELECT count(*) FROM trueup.entitlements WHERE synced_at = $1::text::timestamptz"
    assert await stack.sql.fetchval(at_its_start, totals["started_at"]) == 2980
    await reaches(worker, "trueup_drift_total", 20, found_by="scan")
    assert await stack.sql.fetchval("SELECT count(*) FROM trueup.scan_rows") == 0


async def test_a_large_account_is_listed_in_parallel_ranges_and_nothing_is_missed(stack):
    # Recent years are busier, and many subscriptions share a second.
    stack.account.seed(4000, prefix="old")
    stack.account.seed(5000, prefix="new", spread=1000)
    await stack.start("worker", **SCANNING)
    await stack.scanned()
    assert await stack.sql.fetchval("SELECT count(*) FROM trueup.unlinked_payers") == 9000
    assert any("created[lt]" in request.query for request in pages(stack))
    assert len(pages(stack)) <= 95


async def test_a_scan_resumes_after_a_failed_page_and_a_kill_and_renews_only_when_complete(stack):
    await synced_account(stack, 500)
    stack.faults.fail(500, times=3, when=lambda r: r.query.get("starting_after") == "sub_seed_400")
    stall = stack.faults.stall(when=lambda r: r.query.get("starting_after") == "sub_seed_200")
    worker = await stack.start("worker", TRUEUP_LEASE_SECONDS=3, **SCANNING)
    await stall.reached()
    assert await worker.metric("trueup_timer_runs_total", timer="scan", outcome="failed") == 1
    worker.kill()
    assert await renewed(stack) == 0

    await stack.start("worker", **SCANNING)
    assert (await stack.scanned())["confirmed"] == await renewed(stack) == 500
    assert [request.status for request in pages(stack)] == [200, 500, 500, 500, 200, 200, 200, 200, 200]


async def test_a_scan_changes_no_plan_and_leaves_newer_rows_alone(stack):
    await stack.add("same", "gone", "changed", "claimed", "newer")
    await stack.add("unpaid", "joined", status=None)
    await synced_account(stack, 0)
    with stack.account.quietly():
        stack.account.cancel_subscription("sub_gone")
        stack.account.update_subscription("sub_changed", quantity=7)
        stack.account.create_subscription("cus_joined")
    listing = stack.faults.stall(when=lambda r: r.customer is None)
    reading = stack.faults.stall(times=None, when=lambda r: r.customer not in (None, "cus_newer"))
    await stack.start(TRUEUP_LEASE_SECONDS=300, **SCANNING)
    await listing.reached()
    await stack.sql.execute("SELECT trueup.request_sync('claimed')")
    await reading.reached()
    stack.account.cancel_subscription("sub_newer")
    await stack.until("SELECT plan IS NULL FROM trueup.workspaces WHERE workspace_id = 'newer'")
    state = "SELECT workspace_id, (plan, at) FROM trueup.workspaces AS w, trueup.last_sync(w)"
    before = dict(await stack.sql.fetch(state))

    listing.release()
    await stack.scanned()
    after = dict(await stack.sql.fetch(state))
    assert {w for w in after if after[w][0] != before[w][0]} == set()
    assert {w for w in after if after[w][1] != before[w][1]} == {"same", "unpaid", "claimed"}
    asked = await stack.sql.fetch("SELECT workspace_id FROM trueup.workspaces WHERE cause = 'scan' ORDER BY 1")
    assert [row[0] for row in asked] == ["changed", "gone", "joined"]
    reading.release()
    await stack.settle()
    assert [(await stack.plan(w))[0] for w in ("gone", "joined", "newer")] == ["free", "team", "free"]


async def test_a_subscription_that_the_list_leaves_out_keeps_its_plan(stack):
    await stack.add("w", test_clock=True)
    await synced_account(stack, 1)
    await stack.start("worker", **SCANNING)
    assert (await stack.scanned())["different"] == 1
    await stack.settle()
    assert await stack.plans() == {"team": 2}


async def test_a_scan_reports_unlinked_payers_and_prices_in_no_plan(stack):
    with stack.account.quietly():
        for name, prices, status in (
            ("payer", ["price_addon", "price_team_monthly"], "active"),
            ("odd", ["price_new"], "active"),
            ("late", ["price_team_monthly"], "unpaid"),
        ):
            stack.account.create_subscription(stack.account.create_customer(f"cus_{name}"), prices, status)
    service = await stack.start(**SCANNING)
    await stack.scanned()
    await reaches(service, "trueup_unlinked_payers")
    assert await service.metric("trueup_unknown_prices") == 2
    status = await stack.cli("status", "--json")
    assert {payer["customer_id"] for payer in status.json["unlinked_payers"]} == {"cus_payer", "cus_odd"}
    assert (status.json["unknown_prices"], status.code) == (["price_addon", "price_new"], 3)
    await stack.apply('ignore = ["price_addon"]\n[plans.free]\n[plans.team]\nproducts = ["prod_team", "prod_new"]')
    assert await stack.sql.fetchval("SELECT count(*) FROM trueup.unknown_prices") == 0


async def test_catch_up_stands_in_for_a_dead_endpoint(stack):
    workspaces = [f"w{number}" for number in range(150)]
    await stack.add(*workspaces)
    await synced_account(stack, 0)
    for w in workspaces:
        stack.account.cancel_subscription(f"sub_{w}")
    stack.faults.fail(500, times=3, path="/v1/events", when=lambda r: "starting_after" in r.query)
    worker = await stack.start("worker", TRUEUP_EVENTS_SECONDS=0.5)
    await stack.until("SELECT count(*) = 150 FROM trueup.history WHERE cause = 'catch_up' AND event_id IS NOT NULL")
    assert await stack.plans() == {"free": 150}

    await reaches(worker, "trueup_caught_up_events_total", 150, outcome="duplicate")
    assert await worker.metric("trueup_caught_up_events_total", outcome="accepted") == 150
    assert len([request for request in stack.reads() if request.customer]) == 150, "the overlap costs no syncs"


async def test_catch_up_finds_an_event_that_enters_the_list_behind_its_cursor(stack):
    await stack.add("w")
    await stack.start("worker", TRUEUP_EVENTS_SECONDS=0.5)
    await stack.settle()
    stack.faults.event_list_delay = 3600
    stack.account.cancel_subscription("sub_w")
    cursor = "SELECT (state ->> 'cursor')::float8 > $1 FROM trueup.timers WHERE name = 'catch_up'"
    await stack.until(cursor, stack.account.events[-1].created + 2)
    assert await stack.plans() == {"team": 1}
    stack.faults.event_list_delay = 0

    async def is_free():
        return await stack.plans() == {"free": 1}

    await until(is_free)
