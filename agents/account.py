"""What a worker has for one Stripe account: the reader with its key, the budget, the scan and the event cursor."""

from collections.abc import Coroutine
from typing import Any

from agents.budget import Budget
from agents.catch_up import CatchUp
from agents.scan import AccountScan
from agents.timers import Timer, every
from billing.reader import StripeReader
from billing.settings import Settings
from streams.intake import Intake, Outlet
from tables.database import Database

_POLL_SECONDS = 0.4


class Account:
    def __init__(self, settings: Settings, db: Database, reader: StripeReader, outlet: Outlet) -> None:
        self.reader = reader
        self.budget = Budget(settings, db, reader)
        self._catch_up = CatchUp(db, reader, self.budget, Intake(db, outlet, "catch_up"))
        self._timers = (
            Timer(db, "scan", settings.scan_seconds, settings.lease_seconds, AccountScan(db, reader, self.budget).run),
            Timer(db, "catch_up", settings.events_seconds, settings.lease_seconds, self._catch_up.poll),
        )

    def jobs(self) -> list[Coroutine[Any, Any, None]]:
        """Each runs until it is cancelled."""
        return [
            every(_POLL_SECONDS, self._catch_up.look_up_owners),
            every(_POLL_SECONDS, self.budget.probe_outage),
            *(timer.run() for timer in self._timers),
        ]
