"""Installs trueup in the test database, ahead of the migration that needs it."""

from pathlib import Path
from typing import Any

from django.db import connections
from django.db.models.signals import pre_migrate
from django.test.runner import DiscoverRunner

# Printed by `trueup schema --plans plans.toml`.
SCRIPT = Path(__file__).parent.parent / "trueup.sql"


def install_trueup(using: str, **_: object) -> None:
    with connections[using].cursor() as cursor:
        # The signal comes once for each app, and also for a database that --keepdb has kept.
        cursor.execute("SELECT to_regnamespace('trueup') IS NULL")
        if cursor.fetchone()[0]:
            cursor.execute(SCRIPT.read_text())


class Runner(DiscoverRunner):
    def setup_databases(self, **options: Any) -> Any:
        pre_migrate.connect(install_trueup)
        return super().setup_databases(**options)
