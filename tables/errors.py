"""What went wrong with Postgres, in words that name the next step."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import asyncpg

from runtime.errors import TrueupError

# In the words of Postgres, and of PgBouncer.
_names_a_parameter = re.compile("unrecognized configuration parameter|unsupported startup parameter").search
# PgBouncer has no error code for this.
_refuses_a_login = re.compile("authentication failed|no such user").search


class DatabaseError(TrueupError):
    """Postgres could not be reached, or refused a statement."""


class DatabaseUnavailableError(DatabaseError):
    """Waiting may be enough."""


class BadValueError(DatabaseError):
    """Postgres refused an argument."""


class LoginRefusedError(DatabaseError):
    """The role or its password is wrong."""


@dataclass(frozen=True)
class Blocker:
    """Another session's open transaction. Postgres shows its age only to the same role and to monitoring roles."""

    pid: int
    transaction: str
    role: str | None
    application: str | None
    seconds: float | None

    def __str__(self) -> str:
        facts = (
            f"role {self.role}" if self.role else "Postgres's own",
            self.application and f"application {self.application}",
            self.seconds is not None and f"in a transaction for {self.seconds:.0f} s",
        )
        return f"process {self.pid} ({', '.join(fact for fact in facts if fact)})"


class BlockedError(DatabaseUnavailableError):
    def __init__(self, blockers: Sequence[Blocker] = ()) -> None:
        self.blockers = blockers
        self.who = " and ".join(map(str, blockers)) or "another transaction"
        cure = f", or end it with SELECT pg_terminate_backend({blockers[0].pid})" if blockers else ""
        super().__init__(f"Postgres: {self.who} holds a lock that this needs. Try again when it has ended{cure}.")


def explain(error: Exception) -> DatabaseError:
    said = f"Postgres: {error.args[0]}." if error.args else ""
    match error:
        case asyncpg.LockNotAvailableError():
            return BlockedError()
        case asyncpg.QueryCanceledError():
            return DatabaseUnavailableError(
                f"{said} It is up, but slow or locked. Look in pg_stat_activity, and at this role's statement_timeout."
            )
        case asyncpg.ReadOnlySQLTransactionError():
            return DatabaseUnavailableError(
                f"{said} Unless a failover is under way, check that DATABASE_URL leads to the primary, and that a "
                "--query only reads."
            )
        case asyncpg.TargetServerAttributeNotMatched():
            return DatabaseUnavailableError("No server in DATABASE_URL accepts writes. List the primary there.")
        case asyncpg.TooManyConnectionsError():
            return DatabaseUnavailableError(f"{said} Free some connections, or lower TRUEUP_POOL_SIZE.")
        case asyncpg.InsufficientResourcesError():
            return DatabaseUnavailableError(f"{said} Free disk space or memory on its host.")
        case asyncpg.UndefinedObjectError() | asyncpg.ProtocolViolationError() if _names_a_parameter(said):
            return DatabaseError(f"{said} If DATABASE_URL has that parameter, leave it out for trueup.")
        case asyncpg.InvalidAuthorizationSpecificationError():
            return LoginRefusedError(f"{said} Check DATABASE_URL.")
        case asyncpg.ProtocolViolationError() if _refuses_a_login(said):
            return LoginRefusedError(f"{said} Check DATABASE_URL.")
        case asyncpg.InvalidCatalogNameError():
            return DatabaseError(f"{said} Check DATABASE_URL.")
        case asyncpg.PostgresError() if not isinstance(
            error, asyncpg.PostgresConnectionError | asyncpg.OperatorInterventionError
        ):
            advice = getattr(error, "hint", None) or ""
            if not advice and isinstance(error, asyncpg.InsufficientPrivilegeError):
                advice = "Use a role that may do this; `trueup grant --help` says what each profile allows."
            return (BadValueError if isinstance(error, asyncpg.DataError) else DatabaseError)(
                f"{said} {advice}".strip()
            )
    cause = str(error) or "no answer in time"
    return DatabaseUnavailableError(f"Cannot reach Postgres: {cause}. Check DATABASE_URL and that it is up.")
