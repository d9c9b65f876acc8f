"""What a page is given: the console's shared parts, and who is asking."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from aiohttp import web

from billing.ids import is_name
from runtime.errors import TrueupError
from runtime.settings import Settings
from tables.reports import Status, Survey
from tables.visitors import Connections, Visitor
from trueup.console import rendering
from trueup.console.kept import Kept
from trueup.console.sessions import Attempts, Session, Sessions
from trueup.diagnosis.lag import Lag
from trueup.diagnosis.live import Stripe

NO_KEY = "The console has no Stripe key, so it cannot ask Stripe. Ask whoever runs trueup to give it STRIPE_API_KEY."


@dataclass(frozen=True)
class Console:
    settings: Settings
    connections: Connections
    stripe: Stripe | None
    key: str | None = field(repr=False)  # Of the link that signs in as the role in DATABASE_URL. Only `dev` has one.
    sessions: Sessions = field(default_factory=Sessions)
    attempts: Attempts = field(default_factory=Attempts)
    # With these, watching the overview takes a hundredth and a twentieth of one connection's time.
    survey: Kept[Survey] = field(default_factory=lambda: Kept(100))
    status: Kept[tuple[Status, Lag]] = field(default_factory=lambda: Kept(20))


CONSOLE = web.AppKey("console", Console)


class BadRequestError(TrueupError):
    """Of an address or a form that no page of ours would have made."""


@dataclass(frozen=True)
class Visit:
    console: Console
    request: web.Request
    session: Session
    functions: list[str]  # That the role may call.
    livemode: bool | None
    form: dict[str, str]

    @property
    def db(self) -> Visitor:
        return self.session.db

    def id(self, parameter: str) -> str:
        if not is_name(value := self.request.query.get(parameter)):
            raise BadRequestError("This address lacks an id, which has 1 to 255 characters. Search for it instead.")
        return value

    def page(self, template: str, status: int = 200, /, **values: Any) -> web.Response:
        return rendering.page(template, status, visit=self, livemode=self.livemode, **values)


Page = Callable[[Visit], Awaitable[web.StreamResponse]]


def see_other(location: str) -> web.Response:
    return web.Response(status=303, headers={"Location": location})
