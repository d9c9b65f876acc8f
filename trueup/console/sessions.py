"""Who is signed in, and who has tried too often. Both are kept in memory only, since a session holds a password."""

import secrets
import time
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tables.visitors import Visitor

if TYPE_CHECKING:
    from trueup.console.acting import Proposal

IDLE_SECONDS = 3600
LONGEST_SECONDS = 12 * 3600
_MOST_OF_ONE_ROLE = 10

PAUSE_SECONDS = 15 * 60
_MOST_FAILURES = {"role": 5, "address": 30}
_MOST_COUNTED = 100_000


def clock() -> float:
    """Not a monotonic one, which may stand still while a laptop sleeps."""
    return time.time()


@dataclass
class Session:
    role: str
    db: Visitor
    id: str = field(default_factory=secrets.token_urlsafe, repr=False)
    csrf: str = field(default_factory=secrets.token_urlsafe, repr=False)
    began: float = field(default_factory=lambda: clock())
    used: float = field(default_factory=lambda: clock())
    proposals: dict[str, "Proposal"] = field(default_factory=dict)

    @property
    def has_ended(self) -> bool:
        return clock() >= min(self.used + IDLE_SECONDS, self.began + LONGEST_SECONDS)


class Sessions:
    def __init__(self) -> None:
        self._by_id: dict[str, Session] = {}

    def begin(self, role: str, db: Visitor) -> Session:
        for old in self.of(role)[: 1 - _MOST_OF_ONE_ROLE]:
            self.end(old)
        session = Session(role, db)
        self._by_id[session.id] = session
        return session

    def find(self, session_id: str) -> Session | None:
        session = self._by_id.get(session_id)
        return session if session and not session.has_ended else None

    def of(self, role: str) -> list[Session]:
        """The oldest first."""
        return [session for session in self._by_id.values() if session.role == role and not session.has_ended]

    def end(self, session: Session) -> None:
        self._by_id.pop(session.id, None)

    def forget_ended(self) -> None:
        self._by_id = {key: session for key, session in self._by_id.items() if not session.has_ended}


class Attempts:
    """An attempt counts as failed from its start, or many at once would all get a try."""

    def __init__(self) -> None:
        self._counts: OrderedDict[tuple[str, str], tuple[int, float]] = OrderedDict()  # The first to end is first.

    def begin(self, role: str, address: str) -> bool:
        """Whether it may go ahead."""
        while self._counts and next(iter(self._counts.values()))[1] <= clock():
            self._counts.popitem(last=False)
        keys = (("role", role), ("address", address))
        counts = {key: self._counts.get(key, (0, clock() + PAUSE_SECONDS)) for key in keys}
        # Forgetting a count to make room would give a guesser more tries.
        if len(self._counts) >= _MOST_COUNTED or any(n >= _MOST_FAILURES[kind] for (kind, _), (n, _) in counts.items()):
            return False
        self._counts.update({key: (n + 1, ends) for key, (n, ends) in counts.items()})
        return True

    def take_back(self, role: str, address: str) -> None:
        """For one that did not have a wrong password."""
        for key in (("role", role), ("address", address)):
            if key in self._counts:
                n, ends = self._counts[key]
                self._counts[key] = (max(n - 1, 0), ends)
