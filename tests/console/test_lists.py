"""Each list has exactly those whom it should, on every page and in its CSV."""

import time

import aiohttp
import pytest

from tables import lists as stored_lists
from tables.errors import DatabaseUnavailableError
from trueup.console import lists

TEAM = "price_team_monthly"


@pytest.fixture(autouse=True)
def _short_pages(monkeypatch):
    monkeypatch.setattr(lists, "PAGE", 2)
    monkeypatch.setattr(lists, "_EXPORT_STEP", 3)


async def test_in_grace(desk, ana):
    for workspace, days in (("c", 5), ("a", 1), ("b", 1), ("over", 9), ("fine", None)):
        subscription = {
            "id": f"sub_{workspace}",
            "created": 1,
            "items": [{"price": TEAM, "product": "p", "quantity": 1}],
        }
        for status in ("active", "past_due" if days else "active"):
            await desk.stack.read(workspace, [subscription | {"status": status}])
        ago = "UPDATE trueup.arrears SET since = current_date - $2::integer WHERE subscription_id = $1"
        await desk.sql.execute(ago, subscription["id"], days)
    assert await ana.listed("grace") == ["c", "a", "b"]


async def test_trials_of_both_kinds(desk, ana):
    for days in (20, 3):
        await desk.stack.add(f"stripe{days}", status="trialing", trial_end=int(time.time()) + days * 86400)
    await desk.stack.add("converted")
    await desk.sql.execute("""
        SELECT trueup.start_trial(w, 'team') FROM unnest('{b,a,ended,converted}'::text[]) AS w;
        SELECT trueup.extend_trial('ended', '-14 days', 'why');
    """)
    await desk.stack.start("worker")
    await desk.stack.settle()
    assert await ana.listed("trials") == ["stripe3", "a", "b", "stripe20"]


@pytest.mark.parametrize("listed_hours_ago", [None, 1, 90])
async def test_about_to_lapse(desk, ana, listed_hours_ago):
    if listed_hours_ago:
        await desk.sql.execute(
            "INSERT INTO trueup.listing (listed_at) VALUES (now() - $1 * interval '1h')", listed_hours_ago
        )
    for workspace, hours in (("fresh", 20), ("c", 30), ("lapsed", 80), ("b", 50), ("granted", 60)):
        await desk.stack.store(workspace, ("active", TEAM))
        await desk.stack.age(workspace, hours=hours)
    await desk.stack.store("free", ("canceled", TEAM))
    await desk.stack.age("free", hours=80)
    await desk.run("grant_plan('granted', 'team', 'why')")
    assert await ana.listed("lapsing") == ["lapsed", "b", "c"]
    await desk.run("extend(now() + '10 days', 'an outage')")
    assert await ana.listed("lapsing") == []


async def test_stuck(desk, ana):
    for workspace, failures in (("c", 8), ("a", 9), ("b", 8), ("failing", 7)):
        await desk.stack.link(workspace)
        await desk.sql.execute(
            "UPDATE trueup.workspaces SET failures = $2 WHERE workspace_id = $1", workspace, failures
        )
    await desk.sql.execute("UPDATE trueup.workspaces SET error = 'HTTP 404', error_kind = 'not_found'")
    assert await ana.listed("stuck") == ["a", "b", "c"]
    for page in (await ana.get("/lists/stuck"), await ana.workspace("a")):
        assert "or link the right customer" in page.words()


@pytest.mark.parametrize("seconds", [0, 60])
async def test_over_or_near_a_limit(desk, ana, monkeypatch, seconds):
    monkeypatch.setattr(lists, "_LOOK_SECONDS", seconds)
    await desk.sql.execute("""
        SELECT trueup.settle('q' || used, 'tokens', 'job', used) FROM unnest('{79,80,100,101}'::int[]) AS used;
        SELECT trueup.suspend_limits();
        INSERT INTO projects SELECT unnest('{p2,p2,p3,p3,p3,p4,p4,p4,p4}'::text[]);
    """)
    assert await ana.listed("limits") == ["q100", "q101", "q80", "p3", "p4"]
    assert await ana.listed("limits?share=100") == ["q100", "q101", "p3", "p4"]
    assert await ana.listed("limits?share=101") == ["q101", "p4"]


async def test_in_debt(desk, ana):
    await desk.sql.execute("""
        SELECT trueup.add_credits(w, 'tokens', 50, 'k', 'why'), trueup.consume(w, 'tokens', 130),
               trueup.revoke_credits(w, 'tokens', 'k', 'why')
        FROM unnest('{a,c,paid_off}'::text[]) AS w;
        SELECT trueup.add_credits('paid_off', 'tokens', 30, 'more', 'why'), trueup.settle('b', 'tokens', 'job', 140);
    """)
    assert await ana.listed("debt") == ["a", "b", "c"]
    assert (await ana.get("/lists/debt")).rows() == [["a", "free", "tokens", "30"], ["b", "free", "tokens", "40"]]


async def test_payers_with_no_workspace_and_unknown_prices(desk, ana):
    for name in "abc":
        desk.customer(f"cus_{name}", status="active")
    desk.customer("cus_buyer")
    await desk.stack.add("x", "y", prices=["price_legacy"])
    await desk.stack.add("z", prices=[TEAM, "price_extra"])
    await desk.stack.start(TRUEUP_SCAN_SECONDS=3600)
    await desk.stack.scanned()
    desk.account.sales.buy("cus_buyer", ["price_pack"])
    await desk.stack.link("linked since", "cus_b")
    await desk.stack.settle()
    assert await ana.listed("payers") == ["cus_a", "cus_buyer", "cus_c"]
    assert await ana.listed("prices") == ["price_extra", "price_legacy", "price_legacy", "price_legacy"]


async def test_a_name_stays_text_in_a_page_and_in_a_spreadsheet(desk, ana, monkeypatch):
    monkeypatch.setattr(lists, "PAGE", 50)
    cells = {
        "=1+1": "'=1+1",
        " @SUM(A1)": "' @SUM(A1)",
        "-2": "'-2",
        "a;+1": "a;'+1",
        'b",\n=1': "b\",\n'=1",
        "<img src=x>": "<img src=x>",
        "../\u202eé": "../\u202eé",
    }
    for name in cells:
        await desk.run("start_trial($1::text, 'team')", name)
    page = await ana.get("/lists/trials")
    assert [row[0] for row in await ana.exported(page)] == ["workspace_id", *cells.values()]
    for name, link in zip(cells, page.html.select("tbody a.id"), strict=True):
        form = await (await ana.get(link["href"])).follow("Extend trial")
        done = await (await form.press("Preview", days="1", reason="<img src=x> `<img>` (by me)")).press("Confirm")
        assert (done.html.select("main img"), "\u202e" in done.body) == ([], False)
        assert done.words(".timeline li:first-child").endswith(f"by {ana.role}")
        assert (await desk.stack.history(name))[-1]["cause"] == "extend_trial"


async def test_a_download_that_breaks_off_does_not_look_whole(desk, ana, monkeypatch):
    async def steps(*_):
        yield [], ["somewhere"]
        raise DatabaseUnavailableError("Postgres has gone.")

    monkeypatch.setattr(stored_lists, "steps", steps)
    with pytest.raises(aiohttp.ClientError):
        await ana.get("/lists/stuck.csv")


async def test_a_damaged_address_gets_an_explanation(desk, ana):
    await desk.run("start_trial('w', 'team')")
    for path in ("/lists/trials?after=x", "/lists/limits?share=x", "/lists/debt?after=%00", "/workspace", "/customers"):
        page = await ana.get(path)
        assert (page.status, bool(page.words("#trouble"))) == (400, True), path
    assert (await ana.get("/lists/nothing")).status == 404
