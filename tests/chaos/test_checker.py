"""Each rule, on made-up histories: one that keeps it, and the ways to break it."""

from collections import Counter, defaultdict
from dataclasses import replace

import pytest

from tests.chaos import checker
from tests.chaos.history import (
    Ack,
    Copies,
    Entry,
    Final,
    History,
    LotWrite,
    Promise,
    Race,
    Read,
    SaleState,
    Spree,
    Write,
)
from tests.chaos.removals import REMOVALS, without
from tests.chaos.run import gaps


def subscription(price, status="active", quantity=1):
    return "sub", status, ((f"price_{price}", quantity),)


UPGRADE = Write(1, "sync", "w", "cus", 13, 13, "team", 1, 11, 5, "req_paid", "webhook")
DOWNGRADE = Write(2, "sync", "w", "cus", 23, 23, "free", None, 21, 9, "req_ended", "webhook")
ACK = Ack("evt", "cus", at=20.6, received_at=20.5)


def history(**changes):
    """A customer who pays from time 10 to time 20, followed faithfully."""
    faithful = History(
        stripe={
            "cus": [(0, ()), (10, (subscription("team_monthly"),)), (20, (subscription("team_monthly", "canceled"),))]
        },
        reads={"req_paid": Read("cus", 12), "req_ended": Read("cus", 22), "req_other": Read("cus_other", 22)},
        writes=[UPGRADE, DOWNGRADE],
        acks=[ACK],
        promises=[Promise("w", 20.5, 8)],
        finals=[Final("w", "cus", "free", 2)],
    )
    return replace(faithful, **changes)


def after_the_upgrade(**changes):
    return {"writes": [UPGRADE, replace(DOWNGRADE, **changes)]}


LATE = replace(UPGRADE, id=3, began=30, at=30, synced_at=21, synced_revision=9)
OVERTAKEN = replace(UPGRADE, began=20.7, at=20.7)
CONFIRMED = replace(UPGRADE, id=2, kind="confirmation", at=25, synced_at=19)
STORED = [{"id": "sub", "status": "active", "items": [{"price": "price_team_monthly", "quantity": 1}]}]
READ = replace(UPGRADE, subscriptions=STORED, dates={"sub": {"periods": {"price": {"start": 0, "end": 1}}}})


ROWS = [
    {"id": 1, "workspace_id": "w", "kind": "entitlement", "old": None, "new": "team"},
    {"id": 2, "workspace_id": "w", "kind": "entitlement", "old": "team", "new": "free"},
]


def told(**changes):
    return {"copies": replace(Copies({"w": "free"}, ROWS, [1, 2], {"w": "free"}), **changes)}


BOUGHT = Entry(1, "w", "add_credits", "pack", 30, 1, available=50, used=0, included_left=20, credits=30, held=0, debt=0)
HELD = replace(BOUGHT, call="reserve", key="job", amount=45, available=5, held=45)
SETTLED = replace(HELD, call="settle", amount=25, available=25, used=25, included_left=0, credits=25, held=0)
LOT = {"key": "pack", "amount": 30, "taken_back": 0, "spent": 5}
ADDED = {"id": 1, "workspace_id": "w", "kind": "credits", "new": {"event": "added", "key": "pack"}}


def traded(last=SETTLED, lot=LOT, rows=(ADDED,)):
    books = {"w": {"lots": [lot], "from_credits": 5}}
    return {"journal": [BOUGHT, HELD, last], "books": books, "copies": Copies(rows=rows)}


PAID = SaleState(10, "w", {"price_pack": 2, "price_lifetime": 1}, 3000, "succeeded", [])
GIVEN, HALVED = LotWrite(11, "w", "cs/price_pack", 74, 0), LotWrite(21, "w", "cs/price_pack", 74, 37)
PACK = {"key": "cs/price_pack", "amount": 74, "taken_back": 37}
ADDED = {"id": 1, "workspace_id": "w", "kind": "credits", "new": {"event": "added", "key": "cs/price_pack"}}


def bought(writes=(GIVEN, HALVED), rows=(ADDED,), **final):
    """Half of it is refunded at time 20."""
    balance = {"used": 0, "included_left": 20, "credits": 37, "debt": 0}
    return {
        "sales": {"cs": [PAID, replace(PAID, at=20, returns=[("succeeded", 1500), ("failed", 1500)])]},
        "lot_writes": writes,
        "buyers": {"w": {"plan": "team", "balance": balance, "lots": [PACK]} | final},
        "copies": Copies(rows=rows),
    }


def stood_in(end=2, **changes):
    """For a renewal at time 14."""
    dates = {"sub": {"periods": {"price": {"start": end - 1, "end": end}}}}
    write = replace(READ, kind="stand_in", began=17, at=17, synced_at=15, request_id=None, listed_from=15, dates=dates)
    return {
        "writes": [READ, replace(write, id=2, **changes), replace(DOWNGRADE, id=3)],
        "periods": {"cus": [(10, {"sub": {"price": (0, 1)}}), (14, {"sub": {"price": (1, 2)}})]},
    }


@pytest.mark.parametrize(
    ("rule", "changes", "says"),
    [
        ("order", {"writes": [UPGRADE, DOWNGRADE, LATE]}, "stored a read of 12 over one of 22"),
        ("order", {"writes": [UPGRADE, CONFIRMED, LATE]}, "over one of 19"),
        ("order", after_the_upgrade(synced_at=5), "moved synced_at back"),
        ("truth", after_the_upgrade(plan="team", seats=1), "never true"),
        ("truth", {"writes": [replace(UPGRADE, seats=2)]}, "never true"),
        ("truth", {"writes": [replace(UPGRADE, synced_at=8, at=9)]}, "never true"),
        ("truth", {"writes": [UPGRADE, replace(CONFIRMED, synced_at=20.001)]}, "never true"),
        ("truth", after_the_upgrade(synced_at=22.5), "dated after its read"),
        ("truth", after_the_upgrade(request_id="req_other"), "no read of its customer"),
        ("truth", after_the_upgrade(request_id="req_made_up"), "no read of its customer"),
        ("truth", after_the_upgrade(kind="unlink", plan="team", synced_at=None), "no sync behind it"),
        ("listing", {"confirmations": [CONFIRMED]}, "never read"),
        ("listing", {"confirmations": [replace(READ, synced_at=21, at=22)]}, "as it never was"),
        ("listing", {"confirmations": [replace(READ, subscriptions=[])]}, "as it never was"),
        ("listing", stood_in(end=1), "has a period"),
        ("listing", stood_in(was_claimed=True), "under way"),
        ("listing", stood_in(seats=2), "more than the periods"),
        ("listing", stood_in(kind="failure", subscriptions=[]), "more than the periods and the failures"),
        ("truth", stood_in(kind="failure", seats=2), "never true"),
        ("events", stood_in() | {"acks": [Ack("evt", "cus", 16, 16)]}, "wiped out"),
        ("limits", {"races": [Race("w", 1, 0, 3, 0, 0)]}, "grew past"),
        ("limits", {"races": [Race("w", 3, 1, 5, 2, 0)]}, "grew past"),
        ("limits", {"races": [Race("w", 3, 2, 4, 2, 0)]}, "grew past"),
        ("limits", {"races": [Race("w", 2, 1, 3, 1, refused=1)]}, "refused below"),
        ("quotas", {"sprees": [Spree("w", 2, 0, 4, 0, 0, receipts=4)]}, "grew past"),
        ("quotas", {"sprees": [Spree("w", 3, 1, 4, 1, 1, receipts=4)]}, "refused below"),
        ("quotas", {"sprees": [Spree("w", 3, 1, 5, 1, 0, receipts=4)]}, "differs from its receipts"),
        ("books", traded(replace(SETTLED, used=70)), "should have 25 used"),
        ("books", traded(replace(SETTLED, credits=30)), "should be worth 25"),
        ("books", traded(replace(SETTLED, credits=30, debt=5)), "not paid its debt"),
        ("books", traded(replace(SETTLED, held=45)), "should hold 0 to 0"),
        ("books", traded(replace(HELD, at=3)), "should hold 0 to 0"),
        ("books", traded(replace(HELD, key="other", held=90)), "admitted beyond"),
        ("books", traded(lot=LOT | {"taken_back": 30}), "has the lots"),
        ("books", traded(lot=LOT | {"spent": 6}), "have not spent"),
        ("books", traded(rows=()), "the feed told"),
        ("purchases", bought([GIVEN, replace(HALVED, at=19)]), "none of the states"),
        ("purchases", bought([HALVED, replace(GIVEN, at=22)]), "none of the states"),
        ("purchases", bought([GIVEN, replace(GIVEN, key="in/price_pack")]), "none of the states"),
        ("purchases", bought(lots=[PACK | {"taken_back": 0}]), "lots that differ"),
        ("purchases", bought(balance={"used": 0, "included_left": 20, "credits": 74, "debt": 0}), "should be worth 57"),
        ("purchases", bought(plan="free"), "is on free"),
        ("purchases", bought(rows=[ADDED, ADDED | {"id": 2}]), "did not tell"),
        ("events", {"acks": [replace(ACK, received_at=None)]}, "not in Postgres"),
        ("events", {"writes": [UPGRADE]}, "followed by no sync"),
        ("events", after_the_upgrade(cause="sweep"), "followed by no sync"),
        ("events", {"writes": [OVERTAKEN, DOWNGRADE]}, "wiped out"),
        ("requests", {"promises": [Promise("w", 20.5, 10)]}, "never reached"),
        ("requests", {"promises": [Promise("w", 22.5, 9)]}, "earlier read"),
        ("feed", told(rows=[ROWS[0], ROWS[0], ROWS[1]]), "twice"),
        ("feed", told(stored_ids=[1, 2, 3]), "passed over rows [3]"),
        ("feed", told(rows=ROWS[1:]), "no change from None"),
        ("feed", told(view={"w": "team"}), "the copy has free where the view has team"),
        ("topic", told(on_topic={"w": "team"}), "the copy has team where the view has free"),
        ("topic", told(on_topic={"w": "free", "erased": "team"}), "where the view has None"),
        ("convergence", {"finals": [Final("w", "cus", "team", 4)]}, "should have free"),
        ("convergence", {"finals": [Final("w", "cus", "free", 4)]}, "a limit of 2"),
        ("convergence", {"never_happened": ["the work to end"]}, "the work to end"),
    ],
)
def test_a_broken_rule_is_found(rule, changes, says):
    found = checker.check(history(**changes))
    assert any(violation.rule == rule and says in violation.evidence for violation in found), found


@pytest.mark.parametrize(
    "changes",
    [
        pytest.param({}, id="the faithful history"),
        pytest.param(traded(), id="books that balance"),
        pytest.param(bought(), id="a purchase that is half refunded"),
        pytest.param(told(), id="true copies"),
        pytest.param(stood_in() | {"acks": [Ack("evt", "cus", 14.5, 14.5)]}, id="a listing that stands in"),
        pytest.param(
            {"writes": [replace(OVERTAKEN, began=20.55), DOWNGRADE]}, id="a write under way at the acknowledgement"
        ),
        pytest.param(
            {"writes": [OVERTAKEN, DOWNGRADE], "acks": [replace(ACK, owner_known=False)]}, id="an unresolved thin event"
        ),
        pytest.param({"acks": [replace(ACK, at=40)]}, id="a webhook for an event already caught up"),
        pytest.param({"races": [Race("w", 1, 0, 2, 0, 3), Race("w", 2, 1, 4, 1, 2)]}, id="growth up to the limit"),
        pytest.param({"sprees": [Spree("w", 3, 1, 5, 1, 2, receipts=5)]}, id="units up to the stop"),
        pytest.param({"races": [Race("w", 4, 2, 4, 2, refused=4)]}, id="rows kept after a downgrade"),
        pytest.param({"races": [Race("w", 2, 1, 4, 2, refused=1)]}, id="a downgrade during a race"),
        pytest.param(
            {"writes": [UPGRADE, CONFIRMED, replace(DOWNGRADE, id=3, began=26, at=26)]},
            id="a scan confirming what was true at its start",
        ),
    ],
)
def test_what_is_allowed_passes(changes):
    assert checker.check(history(**changes)) == []


@pytest.mark.parametrize(
    ("subscriptions", "expected"),
    [
        ([subscription("team_yearly", "trialing", 2)], ("team", 2)),
        ([subscription("team_yearly", "past_due"), subscription("unlisted")], ("free", None)),
        (
            [subscription("team_yearly"), subscription("business", quantity=2), subscription("business")],
            ("business", 3),
        ),
        ([subscription("business", "canceled"), subscription("team_monthly")], ("team", 1)),
    ],
)
def test_the_checkers_own_policy(subscriptions, expected):
    assert checker.granted(subscriptions) == expected


def test_a_seed_that_exercised_too_little_does_not_pass():
    faults = ["crash_kafka", "freeze_worker"]
    counts = defaultdict(lambda: 1000)
    assert gaps(counts, Counter(faults), 1000, faults) == []
    counts |= {"inserts refused": 0, "writes refused by token": 0, "events": 999, "events acknowledged": 5}
    assert gaps(counts, Counter(["freeze_worker"]), 1000, faults) == [
        "no inserts refused",
        "no writes refused by token",
        "no crash_kafka",
        "too few events",
        "most events never acknowledged",
    ]


@pytest.mark.parametrize("safeguard", REMOVALS)
def test_a_removal_that_finds_nothing_to_remove_says_so(safeguard):
    with pytest.raises(LookupError, match="0 matches"):
        without(REMOVALS[safeguard][0], "CREATE FUNCTION rewritten() RETURNS void")
