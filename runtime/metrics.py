"""Every metric. Labels have a few known values and start at zero. docs/metrics.md is generated from this module."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import inf
from typing import Any, TypeVar

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily

from runtime.errors import ERROR_ADVICE, METER_ADVICE, PERMISSIONS, STRAY_ADVICE, UNBILLABLE_ADVICE

disable_created_metrics()  # type: ignore[no-untyped-call]
registry = CollectorRegistry()
ProcessCollector(namespace="trueup", registry=registry)

ERROR_KINDS = tuple(ERROR_ADVICE)
_EVENT_OUTCOMES = ("accepted", "duplicate", "unlinked", "unresolved", "irrelevant", "other_mode", "connected_account")
_ENDPOINTS = ("subscriptions", "subscription_items", "customers", "events", "prices", "billing")
_SALE_ENDPOINTS = (
    "checkout",
    "invoices",
    "invoice_payments",
    "payment_intents",
    "charges",
    "refunds",
    "disputes",
    "credit_notes",
)
_TIMERS = ("sweep", "scan", "catch_up", "sales_scan", "prune")
LANES = ("urgent", "link", "event", "background")
SCAN_OUTCOMES = ("confirmed", "stood_in", "different")
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.175, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)

M = TypeVar("M", Counter, Gauge)


def _metric(kind: type[M], name: str, meaning: str, **labels: Sequence[str]) -> M:
    metric = kind(f"trueup_{name}", meaning, list(labels), registry=registry)
    if labels:
        for values in product(*labels.values()):
            metric.labels(*values)
    return metric


def _histogram(name: str, meaning: str) -> Histogram:
    return Histogram(f"trueup_{name}", meaning, buckets=_SECONDS, registry=registry)


roles = _metric(Gauge, "role", "1 for each role that this process has.", role=("gateway", "worker"))
log_lines_lost = _metric(Counter, "log_lines_lost", "Log lines that standard error would not take.")
connections_dropped = _metric(
    Counter,
    "connections_dropped",
    "Unfinished requests and idle connections that were cut off, by the limit that was reached.",
    limit=("connections", "bytes", "header_time"),
)

webhooks = _metric(
    Counter,
    "webhooks",
    "Webhooks answered.",
    outcome=(*_EVENT_OUTCOMES, "bad_signature", "malformed", "too_large", "unavailable"),
)
webhook_seconds = _histogram("webhook_seconds", "Time to answer a webhook.")
caught_up_events = _metric(
    Counter,
    "caught_up_events",
    "Events found by polling Stripe's list. An accepted one came by no webhook.",
    outcome=(*_EVENT_OUTCOMES, "malformed"),
)

wakeups = _metric(
    Counter,
    "wakeups",
    "Wake-ups sent. The timer repeats a dropped one.",
    route=("topic", "channel", "direct", "dropped"),
)
records = _metric(Counter, "records", "Records that the agent took in.", outcome=("handed_over", "unreadable"))
kafka_configured = _metric(Gauge, "kafka_configured", "1 if this process has a broker in its settings.")
kafka_connected = _metric(Gauge, "kafka_connected", "1 while this process reaches the broker and the topic.")
kafka_lag = _metric(Gauge, "kafka_lag_records", "Unread records in each partition that this worker owns.", partition=())
mailboxes = _metric(Gauge, "mailboxes", "Workspaces in this worker's mailboxes.", state=("waiting", "running"))

syncs = _metric(
    Counter,
    "syncs",
    "Syncs ended. A deferred one met a rate limit, an outage or a shutdown, and spent no attempt.",
    outcome=("changed", "unchanged", "refused", "failed", "deferred"),
)
refused_writes = _metric(
    Counter, "refused_writes", "Out-of-date reads that the fence refused.", cause=("revision", "token", "customer")
)
plan_changes = _metric(
    Counter, "plan_changes", "Changes of plan or seats stored by syncs.", direction=("upgrade", "downgrade", "same")
)
drift = _metric(Counter, "drift", "Plan changes that no webhook announced.", found_by=("sweep", "scan", "catch_up"))
webhook_to_row_seconds = _histogram(
    "webhook_to_row_seconds", "From a workspace's oldest unserved webhook to its stored plan or sale."
)
scanned = _metric(
    Counter,
    "scanned_workspaces",
    "Workspaces judged by scans. Those whose sync an account scan stood in for count as confirmed too.",
    outcome=SCAN_OUTCOMES,
)
sale_reads = _metric(
    Counter,
    "sale_reads",
    "Reads of a sale or of what leads to one. A failed one is repeated.",
    outcome=("ok", "failed"),
)
timer_runs = _metric(
    Counter,
    "timer_runs",
    "Runs of periodic jobs.",
    timer=(*_TIMERS, "renewals", "topic", "overage"),
    outcome=("ok", "failed"),
)
changes_published = _metric(
    Counter,
    "changes_published",
    "Records sent to the changes topic. A correction follows one that was found there out of date.",
    cause=("change", "correction"),
)

stripe_requests = _metric(
    Counter,
    "stripe_requests",
    "Reads of Stripe. Those of meters and their summaries are `billing`.",
    endpoint=(*_ENDPOINTS, *_SALE_ENDPOINTS),
    outcome=("ok", *ERROR_KINDS),
)
meter_events = _metric(
    Counter,
    "meter_events",
    "Meter events sent. A duplicate had arrived before. Refused ones are repeated, as are unknown ones, safely.",
    outcome=("accepted", "duplicate", "refused", "unknown"),
)
stripe_seconds = _histogram("stripe_request_seconds", "Time of one request to Stripe.")

db_connections = _metric(Gauge, "db_connections", "This process's Postgres pool.", state=("busy", "idle", "max"))
db_errors = _metric(Counter, "db_errors", "Statements that failed or timed out.")
figures_up = _metric(
    Gauge, "figures_up", "1 if this scrape could read the figures from Postgres; else they are absent."
)


@dataclass(frozen=True)
class Figure:
    """A gauge read from Postgres. Every process reports the same value, so aggregate with max, never sum."""

    name: str
    meaning: str
    label: str | None = None
    values: Sequence[str] = ()
    when_null: float | None = None  # Without this, it is then left out.


FIGURES = (
    Figure("figures_age_seconds", "Age of these figures, which are cached for 1 to 30 s."),
    Figure(
        "freshness_seconds", "How long a paid plan lasts after its last good sync; +Inf for `never`.", when_null=inf
    ),
    Figure("freshness_extension_seconds", "Time left of a `trueup extend`; 0 without one."),
    Figure(
        "next_lapse_seconds",
        "Time until the next paid plan lapses if nothing syncs; the whole window if none can.",
        when_null=inf,
    ),
    Figure("oldest_paid_sync_age_seconds", "Sync lag: the age of the oldest sync of a paid workspace."),
    Figure(
        "paid_workspaces_older_than",
        "Paid workspaces whose last sync is older than so many hours.",
        "hours",
        ("1", "6", "24", "48", "66", "72"),
    ),
    Figure("lapsed_workspaces", "Paid workspaces that have less than they pay for, because their sync is too old."),
    Figure("paid_workspaces", "Workspaces that Stripe last gave a paid plan or add-on. Counted every 1 to 15 minutes."),
    Figure("linked_workspaces", "Workspaces linked to a customer. Counted every 1 to 15 minutes."),
    Figure("grace_workspaces", "Workspaces that have their plan through a grace. Counted every 1 to 15 minutes."),
    Figure(
        "trial_workspaces",
        "Workspaces that have their plan through a trial, by whose it is. Counted every 1 to 15 minutes.",
        "source",
        ("stripe", "application"),
    ),
    Figure("backlog_workspaces", "Workspaces waiting for a sync, not counting stuck ones.", "priority", LANES),
    Figure("backlog_age_seconds", "How long the oldest of them has waited.", "priority", LANES),
    Figure(
        "backlog_clears_in_seconds",
        "When they will all be served, estimated from the request budget and the cost of a listing.",
        "priority",
        LANES,
    ),
    Figure("failing_workspaces", "Workspaces with a failed sync since their last good one.", "kind", ERROR_KINDS),
    Figure("stuck_workspaces", "Workspaces that have failed 8 times in a row."),
    Figure("downgrades_last_hour", "Downgrades stored in the last hour, from any cause but the end of a trial."),
    Figure("unknown_price_workspaces", "Workspaces that are free because their price is in no plan."),
    Figure("unknown_prices", "Prices that the last scan found being paid, and that the catalogue does not know."),
    Figure("unlinked_payers", "Paying customers that are linked to no workspace."),
    Figure("unread_sales", "Purchases, refunds and disputes that wait to be read from Stripe."),
    Figure(
        "oldest_unread_sale_age_seconds",
        "Sync lag of sales: the age of the oldest of those that an event or a request named, or that has failed.",
    ),
    Figure("missing_permissions", "1 for each that the key needs and was refused.", "permission", tuple(PERMISSIONS)),
    Figure("stray_sales", "Paid sales of the last 30 days that gave nothing.", "problem", tuple(STRAY_ADVICE)),
    Figure("unreported_overage_workspaces", "Workspaces with overage that waits to be sent to a meter."),
    Figure("oldest_unreported_overage_age_seconds", "How long the oldest of that has waited."),
    Figure(
        "unbillable_overage_workspaces",
        "Workspaces with overage that cannot be billed, and is kept.",
        "reason",
        tuple(UNBILLABLE_ADVICE),
    ),
    Figure("meter_differences", "Comparisons in which Stripe's summary differs from what was sent."),
    Figure("meter_faults", "Meters that cannot be sent to or compared with.", "fault", tuple(METER_ADVICE)),
    Figure("broken_guards", "Guards that were lost or disabled, or that some writes bypass."),
    Figure("stripe_outage", "1 while reads are stopped, by the error that stopped them.", "kind", ERROR_KINDS),
    Figure("stripe_budget", "Requests a second, as set and as slowed by 429s.", "rate", ("configured", "current")),
    Figure(
        "timer_age_seconds", "Time since each periodic job last succeeded, or since installation.", "timer", _TIMERS
    ),
    Figure(
        "feed_delay_seconds",
        "Age of the oldest thing that the feed has yet to do: a single change, a mass or timed one, or a record.",
        "stage",
        ("live", "bulk", "topic"),
    ),
    Figure("feed_newest_id", "The id of the feed's newest row, and so how many it has had."),
    Figure("workers_alive", "Workers that gave a sign of life in the last 20 s."),
)


class _Figures:
    def __init__(self) -> None:
        self.values: Mapping[str, Any] = {}

    def collect(self) -> Iterator[GaugeMetricFamily]:
        for figure in FIGURES:
            value: Any = self.values.get(figure.name)
            if value is None and figure.name in self.values:
                value = figure.when_null
            if value is None:
                continue
            family = GaugeMetricFamily(f"trueup_{figure.name}", figure.meaning, labels=[figure.label or ""])
            if figure.label:
                for key in figure.values:
                    family.add_metric([key], value.get(key, 0))
            else:
                family.add_metric([], value)
            yield family


_figures = _Figures()
registry.register(_figures)


def show_figures(values: Mapping[str, Any] | None) -> None:
    """None withdraws them: a gap raises an alert, where a frozen value would hide one."""
    _figures.values = values or {}
    figures_up.set(values is not None)
