"""Gathers the history and the counts of a finished seed from Postgres, the sandbox and the logs."""

from collections import Counter

from tests.chaos.cluster import log_entries
from tests.chaos.history import Ack, Final, History, Read, Write

_EVENTS = """
    SELECT event_id, date_part('epoch', received_at), o.event_id IS NULL
    FROM trueup.events LEFT JOIN chaos.ownerless AS o USING (event_id)
"""
_ENTITLEMENTS = "SELECT workspace_id, effective_plan, (limits ->> 'projects')::integer FROM trueup.entitlements"
_REPAIRS = """
    SELECT count(*) FILTER (WHERE kind = 'sync' AND cause = 'sweep') AS "syncs by sweep",
           count(*) FILTER (WHERE kind = 'sync' AND cause = 'scan') AS "syncs by scan",
           count(*) FILTER (WHERE kind = 'confirmation') AS "confirmations by scan",
           (SELECT count(*) FROM trueup.events WHERE source = 'catch_up') AS "events caught up"
    FROM chaos.writes
"""


async def record(cluster, application, never_happened):
    # Sweeps go on, so the reads are gathered after the writes that refer to them.
    writes = [Write(**row) for row in await cluster.sql.fetch("SELECT * FROM chaos.writes ORDER BY id")]
    seen = {workspace: rest for workspace, *rest in await cluster.sql.fetch(_ENTITLEMENTS)}
    received = {event: rest for event, *rest in await cluster.sql.fetch(_EVENTS)}
    acks = {}
    for event, status, _, at in cluster.webhooks.deliveries:
        if 200 <= status < 300:
            acks.setdefault(event.id, Ack(event.id, event.customer, at, *received.get(event.id, [None])))
    return History(
        stripe={customer: cluster.account.history(customer) for customer in application.links.values()},
        reads={r.request_id: Read(r.customer, r.answered_from) for r in cluster.stripe.requests if r.status == 200},
        writes=writes,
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
    events, deliveries = cluster.account.events, cluster.webhooks.deliveries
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
        "events acknowledged": len(history.acks),
        "webhooks dropped": len(events) - len({delivery.event.id for delivery in deliveries}),
        "webhooks repeated": len(accepted) - len(history.acks),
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
