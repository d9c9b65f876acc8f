"""What a worker has for one Stripe account: the clients with their keys, the budget, the scans and the event cursor."""

from agents.budget import Budget
from agents.catch_up import CatchUp
from agents.overage import Overage
from agents.sales import Sales
from agents.sales_scan import SalesScan
from agents.scan import AccountScan
from agents.timers import Jobs
from billing.meters import MeterClient
from billing.reader import StripeReader
from runtime.settings import Settings
from streams.intake import Intake, Outlet
from tables.database import Database


class Account:
    def __init__(
        self,
        settings: Settings,
        db: Database,
        reader: StripeReader,
        meters: MeterClient | None,
        outlet: Outlet,
        jobs: Jobs,
    ) -> None:
        self.reader = reader
        self.budget = Budget(settings, db, reader)
        catch_up = CatchUp(db, reader, self.budget, Intake(db, outlet, "catch_up"))
        self.sales = Sales(db, reader, self.budget, settings.lease_seconds)
        jobs.add("lookups", self.sales.look_up)
        jobs.add("background_lookups", self.sales.look_up_in_background)
        jobs.add("probe", self.budget.probe_outage)
        for timer in ("scan", "renewals"):
            jobs.add_timer(timer, settings.scan_seconds, AccountScan(db, reader, self.budget).run)
        jobs.add_timer("catch_up", settings.events_seconds, catch_up.poll)
        period = settings.sales_scan_seconds
        jobs.add_timer("sales_scan", period, SalesScan(db, reader, self.budget, period).run)
        self.overage = Overage(settings, db, meters, self.budget)
        jobs.add_timer("overage", self.overage.period, self.overage.run)
        jobs.add("doubts", self.overage.settle_doubts)
        jobs.add("comparisons", self.overage.compare)
