"""Judges a history. It imports nothing of trueup's, has a plan policy of its own, and allows no slack in any time."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from itertools import pairwise
from operator import attrgetter, itemgetter
from types import SimpleNamespace
from typing import NamedTuple

from tests.chaos.books import books
from tests.chaos.overage import overage
from tests.chaos.purchases import purchases

# Highest plan first. plans.toml says the same to trueup.
_PRICES = {"business": {"price_business"}, "team": {"price_team_monthly", "price_team_yearly"}}
_FREE = ("free", None)
_ENDED = ("canceled", "incomplete_expired")
_LISTED = ("stand_in", "failure")
_SYNCS = ("sync", *_LISTED)


class Violation(NamedTuple):
    rule: str
    evidence: str


def _best(subscriptions, status):
    """The highest plan of those with this status, and its seats."""
    items = [item for _, its_status, items in subscriptions if its_status == status for item in items]
    for plan, prices in _PRICES.items():
        if quantities := [quantity for price, quantity in items if price in prices]:
            return plan, sum(quantities)
    return _FREE


def granted(subscriptions):
    """The plan and its seats. Of one plan, those that are paid for."""
    paid, tried = _best(subscriptions, "active"), _best(subscriptions, "trialing")
    return min(paid, tried, key=lambda each: [*_PRICES, "free"].index(each[0]))


def allowed_limits(subscriptions):
    """A trial takes nothing away, and counts the seats that are paid for.

    So does a subscription that was paid for before its trial, if a sync happened to see that.
    """
    (paid, paid_seats), (tried, tried_seats) = _best(subscriptions, "active"), _best(subscriptions, "trialing")
    least = max(_limit(paid, paid_seats), _limit(tried, max(paid_seats or 0, tried_seats or 0)))
    return {least, *(max(least, _limit(tried, _best([each], "trialing")[1] or 0)) for each in subscriptions)}


def _limit(plan, seats):
    return 5 + seats if plan == "business" else {"free": 2, "team": 4}[plan]


def order(history):
    """No write replaces a newer read."""
    for writes in _by("workspace", history.writes).values():
        newest = latest_sync = 0
        for write in writes:
            if write.synced_at is None:
                continue
            if write.synced_at < latest_sync:
                yield f"{write} moved synced_at back from {latest_sync}"
            latest_sync = max(latest_sync, write.synced_at)
            # A scan vouches for its own start or later, so nothing read before that may follow it.
            read_at = _read_at(history, write) if write.kind == "sync" else write.synced_at
            if write.kind == "sync" and read_at < newest:
                yield f"{write} stored a read of {read_at} over one of {newest}"
            newest = max(newest, read_at)


def truth(history):
    """Each stored plan was true at some moment between its synced_at and its write."""
    for write in history.writes:
        stored = write.plan, write.seats
        if write.synced_at is None:
            if stored != _FREE:
                yield f"{write} grants a plan with no sync behind it"
            continue
        true = [granted(subscriptions) for subscriptions in _since_its_sync(history.stripe, write)]
        if stored not in true and write.kind != "stand_in":
            yield f"{write} was never true since its synced_at; Stripe had {true}"
        if write.kind == "sync":
            read = history.reads.get(write.request_id)
            if read is None or read.customer != write.customer:
                yield f"{write} comes from no read of its customer"
            elif read.at < write.synced_at:
                yield f"{write} is dated after its read of {read.at}"


def listing(history):
    """What a listing vouches for was true at some moment since its start, and it stores only periods and failures.

    Its pages are no snapshot, so each subscription is judged by itself.
    """
    for write in [*history.confirmations, *(write for write in history.writes if write.kind in _LISTED)]:
        if write.subscriptions is None:
            yield f"{write} confirms a workspace that was never read"
            continue
        stored = _living(_stored(write))
        states = [_living(state) for state in _since_its_sync(history.stripe, write)]
        for each in set(stored).union(*states):
            if stored.get(each) not in [state.get(each) for state in states]:
                yield f"{write} vouches for {each} as it never was since the listing began"
        for each in stored if write.kind in _LISTED else ():
            periods = {price: (p["start"], p["end"]) for price, p in write.dates[each]["periods"].items()}
            if periods not in [state.get(each) for state in _since_its_sync(history.periods, write)]:
                yield f"{write} has a period that {each} never had since the listing began"
    for writes in _by("workspace", history.writes).values():
        for before, write in pairwise(writes):
            if write.kind in _LISTED and write.was_claimed:
                yield f"{write} stood in for a sync that was under way"
            if write.kind == "stand_in" and _apart_from_periods(before) != _apart_from_periods(write):
                yield f"{write} changed more than the periods of {before}"
            if write.kind == "failure" and _apart_from_failures(before, write) != _apart_from_failures(write, write):
                yield f"{write} changed more than the periods and the failures of {before}"


def limits(history):
    """Rows grow only within a limit that was in force during the race, and are refused only at one."""
    return _bounded(
        history, history.races, lambda w: allowed_limits(_stored(w)) if w.subscriptions else [_limit(w.plan, w.seats)]
    )


def quotas(history):
    """The same for units, and a counter is the sum of what was committed, with each key once."""
    yield from _bounded(history, history.sprees, lambda w: [{"free": 3, "team": 5, "business": 8}[w.plan]])
    for spree in history.sprees:
        if spree.rows_after != spree.receipts:
            yield f"{spree} left a counter that differs from its receipts"


def events(history):
    """Every acknowledged event is followed by a sync, or a listing in its stead, that read Stripe after it came in.

    Sweeps read everything sooner or later, so "some sync followed" would hold even if events were thrown away. Hence
    a sync asked for by a sweep or a scan does not count, and no older read that lands after the acknowledgement
    may clear the workspace's unfinished work, and this event's with it.
    """
    syncs = _by("customer", (write for write in history.writes if write.kind in _SYNCS and not write.stays_due))
    for customer, acks in _by("customer", history.acks).items():
        landed = sorted(syncs[customer], key=attrgetter("began"))
        asked_for = [write for write in landed if write.cause not in ("sweep", "scan", None)]
        last_asked_for = max((_read_at(history, write) for write in asked_for), default=0)
        for ack in acks:
            if ack.received_at is None:
                yield f"{ack} is not in Postgres"
                continue
            if last_asked_for < ack.received_at:
                yield f"{ack} was followed by no sync but a sweep's or a scan's"
            # Only the next write: that later ones are newer still is the rule `order`.
            following = bisect_right(landed, ack.at, key=attrgetter("began"))
            for write in landed[following : following + 1]:
                if ack.owner_known and (read_at := _read_at(history, write)) < ack.received_at:
                    yield f"{ack} was wiped out by {write}, read at {read_at}"


def requests(history):
    """synced_revision reaches each promised revision, through an unlink or a read made after the request."""
    writes = _by("workspace", history.writes)
    for promise in history.promises:
        own = writes[promise.workspace]
        reached = bisect_left(own, promise.revision, key=attrgetter("synced_revision"))
        if reached == len(own):
            yield f"{promise} was never reached"
        elif own[reached].kind != "unlink" and _read_at(history, own[reached]) < promise.asked_at:
            yield f"{promise} was answered by an earlier read, in {own[reached]}"


def feed(history):
    """The reader got every row, in order, each continuing from the last, and its copy ends equal to the view."""
    copies, copy = history.copies, {}
    ids = [row["id"] for row in copies.rows]
    if ids != sorted(set(ids)):
        yield "rows came twice or out of order"
    if missed := set(copies.stored_ids) - set(ids):
        yield f"the cursor passed over rows {sorted(missed)}"
    for row in copies.rows:
        if row["kind"] == "entitlement":
            if row["old"] != copy.get(row["workspace_id"]) or row["old"] == row["new"]:
                yield f"{row} is no change from {copy.get(row['workspace_id'])}"
            copy[row["workspace_id"]] = row["new"]
        elif row["kind"] == "forgotten":
            copy.pop(row["workspace_id"], None)
    yield from _differences(copy, copies.view)


def topic(history):
    """A copy made from the changes topic alone ends equal to the view."""
    return _differences(history.copies.on_topic, history.copies.view)


def convergence(history):
    """Once the faults stop, the work ends and every plan and limit matches Stripe."""
    for what in history.never_happened:
        yield f"gave up waiting for {what}"
    for final in history.finals:
        subscriptions = history.stripe[final.customer][-1][1]
        plan, most = granted(subscriptions)[0], allowed_limits(subscriptions)
        if final.plan != plan or final.limit not in most:
            yield f"{final} should have {plan} and a limit of {' or '.join(map(str, sorted(most)))}"


RULES = (order, truth, listing, limits, quotas, books, purchases, overage, events, requests, feed, topic, convergence)


def check(history):
    return [Violation(rule.__name__, evidence) for rule in RULES for evidence in rule(history)]


def _differences(copy, view):
    for workspace in sorted(copy.keys() | view.keys()):
        if copy.get(workspace) != view.get(workspace):
            yield f"the copy has {copy.get(workspace)} where the view has {view.get(workspace)}"


def _by(name, records):
    groups = defaultdict(list)
    for record in records:
        groups[getattr(record, name)].append(record)
    return groups


def _since_its_sync(changes, write):
    """The states that its customer had between its synced_at and its own time."""
    states = changes.get(write.customer, [])
    first = max(bisect_right(states, write.synced_at, key=itemgetter(0)) - 1, 0)
    return [state for _, state in states[first : bisect_right(states, write.at, key=itemgetter(0))]]


def _stored(write):
    return [
        (each["id"], each["status"], [(item["price"], item["quantity"] or 0) for item in each["items"]])
        for each in write.subscriptions
    ]


def _living(subscriptions):
    return {each: (status, sorted(items)) for each, status, items in subscriptions if status not in _ENDED}


def _apart_from_periods(write):
    dates = {
        each: {**its, "periods": {price: {**p, "start": 0, "end": 0} for price, p in its["periods"].items()}}
        for each, its in (write.dates or {}).items()
    }
    return write.plan, write.seats, write.subscriptions, dates


def _apart_from_failures(write, later):
    failed = {each["id"] for each in later.subscriptions if each["status"] == "past_due"}
    _, _, subscriptions, dates = _apart_from_periods(write)
    return [each | {"status": None} if each["id"] in failed else each for each in subscriptions], dates


def _bounded(history, races, allowed):
    writes = _by("workspace", history.writes)
    for race in races:
        in_force = [most for w in writes[race.workspace] if _during(race, w) for most in allowed(w)]
        if not race.write_before:
            in_force.extend(allowed(SimpleNamespace(plan="free", seats=None, subscriptions=None)))
        if race.rows_after > max(race.rows_before, *in_force):
            yield f"{race} grew past the limits in force, {in_force}"
        if race.refused and race.rows_after < min(in_force):
            yield f"{race} was refused below the limits in force, {in_force}"


def _during(race, write):
    return race.write_before <= write.id <= race.write_after


def _read_at(history, write):
    """A read that the sandbox never answered is older than everything."""
    read = history.reads.get(write.request_id)
    return read.at if read else write.listed_from or 0
