"""Gathers the history and the counts of a run from Postgres, the sandbox and the logs."""

import json
import time
from collections import Counter, defaultdict
from pathlib import Path

from tests.chaos.history import Ack, Final, History, Read, Write
from trueup.sandbox.periods import period

_HERE = Path(__file__).parent
_EVENTS = """
    SELECT event_id, date_part('epoch', received_at), o.event_id IS NULL
    FROM trueup.events LEFT JOIN chaos.ownerless AS o USING (event_id)
"""
_ENTITLEMENTS = "SELECT workspace_id, effective_plan, (limits ->> 'projects')::integer FROM trueup.entitlements"
_REPAIRS = """
    SELECT count(*) FILTER (WHERE kind = 'sync' AND cause = 'sweep') AS "syncs by sweep",
           count(*) FILTER (WHERE kind = 'sync' AND cause = 'scan') AS "syncs by scan",
           (SELECT count(*) FROM chaos.confirmations) AS "confirmations by scan",
           count(*) FILTER (WHERE kind = 'sync' AND stays_due) AS "overtaken reads written",
           count(*) FILTER (WHERE listing = 'scan') AS "stand-ins by scan",
           count(*) FILTER (WHERE listing = 'renewals') AS "stand-ins by a listing of renewals",
           count(*) FILTER (WHERE kind = 'failure') AS "failures stored by a listing",
           (SELECT count(*) FROM trueup.events WHERE source = 'catch_up') AS "events caught up"
    FROM chaos.writes
"""


async def begin(cluster):
    """Installs the catalogue and the audit, and keeps the billing periods, which the sandbox's history leaves out."""
    await cluster.apply((_HERE / "plans.toml").read_text())
    await cluster.sql.execute((_HERE / "audit.sql").read_text())
    account, remember = cluster.account, cluster.account._remember
    cluster.periods = defaultdict(list)

    def periods_at(customer, moment):
        return {
            each.id: {item.price.id: period(each, item, moment) for item in each.terms.items}
            for each in customer.subscriptions
        }

    def remember_periods_too(customer):
        """A period also follows the last by the clock alone, unless a change comes first."""
        remember(customer)
        current, now, kept = periods_at(customer, account.now()), time.time(), cluster.periods[customer.id]
        while kept and kept[-1][0] > now:
            kept.pop()
        ends = sorted({end for items in current.values() for _, end in items.values() if now < end < now + 3600})
        kept += [(now, current), *((end, periods_at(customer, end)) for end in ends)]

    account._remember = remember_periods_too


def log_entries(service, containing=""):
    """Whole lines only: a process may be killed or frozen in the middle of one."""
    lines = service.output().split("\n")[:-1]
    return [json.loads(line) for line in lines if line.startswith("{") and containing in line]


async def record(cluster, application, never_happened):
    # Sweeps go on, so the reads are gathered after the writes that refer to them.
    writes = [Write(**row) for row in await cluster.sql.fetch("SELECT * FROM chaos.writes ORDER BY id")]
    confirmations = [Write(**row) for row in await cluster.sql.fetch("SELECT * FROM chaos.confirmations")]
    seen = {workspace: rest for workspace, *rest in await cluster.sql.fetch(_ENTITLEMENTS)}
    received = {event: rest for event, *rest in await cluster.sql.fetch(_EVENTS)}
    customers = {*application.links.values(), *(write.customer for write in writes if write.customer)}
    acks = {}
    for event, status, _, at in cluster.webhooks.deliveries:
        # Those about sales have a rule of their own.
        if 200 <= status < 300 and event.type.startswith("customer."):
            acks.setdefault(event.id, Ack(event.id, event.customer, at, *received.get(event.id, [None])))
    return History(
        stripe={customer: cluster.account.history(customer) for customer in customers},
        periods=dict(cluster.periods),
        reads={r.request_id: Read(r.customer, r.answered_from) for r in cluster.stripe.requests if r.status == 200},
        writes=writes,
        confirmations=confirmations,
        acks=list(acks.values()),
        promises=application.promises,
        races=application.races,
        sprees=application.sprees,
        finals=[Final(workspace, customer, *seen[workspace]) for workspace, customer in application.links.items()],
        never_happened=never_happened,
    )


async def repairs(cluster):
    return dict(await cluster.sql.fetchrow(_REPAIRS))


async def count(cluster, history):
    events, deliveries = cluster.events(), cluster.webhooks.deliveries
    accepted = [delivery.event for delivery in deliveries if 200 <= delivery.status < 300]
    newest, reordered = {}, 0
    for event in dict.fromkeys(accepted):
        newest[event.customer] = max(newest.get(event.customer, 0), event.position)
        reordered += event.position < newest[event.customer]
    kinds = Counter(write.kind for write in history.writes)
    entries = [entry for service in cluster.services for entry in log_entries(service, '"sync"')]
    outcomes = Counter(entry["outcome"] for entry in entries if entry["event"] == "sync")
    return {
        "events": len(events),
        "events acknowledged": len(set(accepted)),
        "webhooks dropped": len(events) - len({delivery.event.id for delivery in deliveries}),
        "webhooks repeated": len(accepted) - len(set(accepted)),
        "webhooks reordered": reordered,
        "syncs written": kinds["sync"],
        "plan changes": await cluster.sql.fetchval("SELECT count(*) FROM trueup.history"),
        **await repairs(cluster),
        "reads failed": sum("error" in entry for entry in entries),
        **{f"writes refused by {check}": outcomes[f"refused_{check}"] for check in ("token", "revision", "customer")},
        "relinks": kinds["unlink"],
        "syncs requested": len(history.promises),
        "insert races": len(history.races),
        "inserts admitted": sum(race.rows_after - race.rows_before for race in history.races),
        "inserts refused": sum(race.refused for race in history.races),
        "units counted": sum(spree.rows_after - spree.rows_before for spree in history.sprees),
        "units refused": sum(spree.refused for spree in history.sprees),
    }
