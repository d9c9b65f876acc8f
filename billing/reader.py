"""Reads Stripe through its official client. Every way a read can go wrong becomes a ReadError."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from typing import Any, Literal, Self, TypeVar, cast
from urllib.parse import quote

import aiohttp
import orjson
import stripe
from pydantic import BaseModel, ValidationError

from billing.expected import Expected
from billing.ids import is_stripe_id
from billing.subscriptions import (
    ENDED,
    LIVING,
    Customer,
    Dates,
    Item,
    Listed,
    ListedEvent,
    Page,
    Price,
    Scanned,
    Stored,
    Subscription,
    Unreadable,
    worth_storing,
)
from billing.transport import Answer, Transport
from runtime import metrics
from runtime.errors import PERMISSIONS, TrueupError, describe_permission
from runtime.settings import Settings

M = TypeVar("M", bound=BaseModel)
T = TypeVar("T", bound=Listed)

# Awaited before each request but the first, which the caller has already paid for from the shared budget.
Pay = Callable[[], Awaitable[None]]

_PAGE_SIZE = 100
# Stripe's filter leaves out only the canceled. Past this many that have expired, a list for each status is cheaper.
_MOST_EXPIRED = 300
_Subscriptions, _Scanned, _Items, _Events = Page[Subscription], Page[Scanned], Page[Item], Page[ListedEvent]

_PERMISSION_FOR = {permission.endpoint.partition("/")[0]: name for name, permission in PERMISSIONS.items()}
_PERMISSION_FOR |= {"invoice_payments": "invoice_read", "charges": "charge_read"}


class ReadError(TrueupError):
    """`kind` is one of metrics.ERROR_KINDS. The message never quotes Stripe's, which can hold part of the key."""

    def __init__(self, kind: str, message: str, request_id: str | None = None, permission: str | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.request_id = request_id
        self.permission = permission  # If the key lacks one of errors.PERMISSIONS.


@dataclass(frozen=True, slots=True)
class Reading:
    subscriptions: list[Stored]
    dates: dict[str, Dates]  # By subscription.
    keys: dict[str, str]  # Lookup keys, by price.
    meters: dict[str, str]  # Their ids, by price.
    invoices: dict[str, str]  # The latest, by subscription.
    request_id: str | None


class StripeReader:
    def __init__(self, settings: Settings, key: Literal["api_key", "meter_key"] = "api_key") -> None:
        secret = settings.require(key)
        stripe.enable_telemetry = False
        self._transport = Transport(settings.api_base)
        self._sold: set[str] = set()  # Prices, products and keys that `_require_offer` has no more doubt about.
        # No retries here: each request must be paid for from the budget.
        self._client = stripe.StripeClient(
            secret,
            base_addresses={"api": settings.api_base.rstrip("/")},
            http_client=self._transport,
            max_network_retries=0,
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._transport.session.close()

    async def read_customer(self, customer_id: str, expected: Expected | None, pay: Pay) -> Reading:
        """All that can grant, or an error. A wrong key also finds nothing, so "nothing" needs proof."""
        try:
            page, request_id = await self.list_page(_Subscriptions, "subscriptions", customer=customer_id, status="all")
            listed = page.data
            if page.has_more:
                rest = {each.id: each for each in await self._not_canceled(customer_id, pay)}
                listed = [*rest.values(), *(each for each in listed if each.status in ENDED and each.id not in rest)]
            if expected:
                listed += await self._absent(expected, listed, page.has_more, pay)
                await self._require_offer(expected, listed, pay)
        except ReadError as error:
            if error.kind != "not_found":
                raise
            await pay()
            customer, request_id = await self.get(Customer, path_of("customers", customer_id))
            if not customer.deleted:
                raise
            return Reading([], {}, {}, {}, {}, request_id)

        if expected and not listed:
            await pay()
            await self.get(Customer, path_of("customers", customer_id))
        if any(subscription.customer != customer_id for subscription in listed):
            raise ReadError("malformed", "Stripe listed another customer's subscription", request_id)
        for subscription in listed:
            await self._read_items(subscription, request_id, pay)
        kept = worth_storing(listed)
        keys = {price: key for s in kept for price, key in s.lookup_keys().items()}
        invoices = {s.id: s.latest_invoice for s in kept if s.latest_invoice}
        meters = {price: meter for s in kept for price, meter in s.meters().items()}
        return Reading([s.stored() for s in kept], {s.id: s.dates() for s in kept}, keys, meters, invoices, request_id)

    async def scan_page(
        self, since: int | None, before: int | None, renewed_since: int | None, after: str | None, pay: Pay
    ) -> Page[Scanned]:
        """One page of the account's subscriptions that are not canceled, newest first, with all their items."""
        created = {key: bound for key, bound in (("gte", since), ("lt", before)) if bound is not None}
        period = renewed_since and {"gte": renewed_since}
        page, request_id = await self.list_page(
            _Scanned, "subscriptions", created=created, current_period_start=period, starting_after=after
        )
        for at, listed in enumerate(page.data):
            try:
                if isinstance(listed, Subscription):
                    await self._read_items(listed, request_id, pay)
            except ReadError as error:
                if error.kind != "malformed":
                    raise
                page.data[at] = Unreadable(id=listed.id, customer=listed.customer)
        if len(page.data) > 1 and all(isinstance(listed, Unreadable) for listed in page.data):
            raise ReadError("malformed", "No subscription on a page of the account's could be read", request_id)
        return page

    async def event_page(self, types: Sequence[str], since: int, after: str | None) -> Page[ListedEvent]:
        page, _ = await self.list_page(
            _Events, "events", types=list(types), created={"gte": since}, starting_after=after
        )
        return page

    async def owner_of(self, subscription_id: str) -> str:
        subscription, _ = await self.get(Subscription, path_of("subscriptions", subscription_id))
        return subscription.customer

    async def probe(self, endpoint: str = "subscriptions") -> None:
        """The smallest read of an endpoint."""
        await self.get(Page[Listed], endpoint, limit=1)

    async def exists(self, endpoint: str, object_id: str) -> bool:
        return await self._find(Listed, endpoint, object_id) is not None

    async def has_subscription(self, customer_id: str) -> bool:
        page, _ = await self.get(Page[Listed], "subscriptions", customer=customer_id, status="all", limit=1)
        return bool(page.data)

    async def price(self, price_id: str) -> Price | None:
        return await self._find(Price, "prices", price_id)

    async def price_with(self, lookup_key: str) -> Price | None:
        page, _ = await self.get(Page[Price], "prices", lookup_keys=[lookup_key], limit=1)
        return page.data[0] if page.data else None

    async def clock_skew(self) -> float | None:
        """Seconds by which Stripe's clock is ahead of ours, to about one. None if its answer has no date."""
        await self.probe()
        date = parsedate_tz(self._transport.last_date)
        return mktime_tz(date) - time.time() if date else None

    async def _find(self, model: type[M], endpoint: str, object_id: str) -> M | None:
        try:
            found, _ = await self.get(model, path_of(endpoint, object_id))
        except ReadError as error:
            if error.kind != "not_found":
                raise
            return None
        return found

    async def _absent(
        self, expected: Expected, listed: list[Subscription], is_cut: bool, pay: Pay
    ) -> list[Subscription]:
        """Stored subscriptions that the list lacks, each by a read of its own. Another account's key finds none."""
        ids = {each.id for each in listed}
        absent = [each for each in expected.living if each not in ids]
        if is_cut:
            # It leaves out old canceled ones on purpose, and there may be hundreds. One proves the key.
            del absent[1:]
        if not listed and not absent:
            # Only for an empty list: test mode deletes old subscriptions, and that must not block a new purchase.
            absent = list(expected.ended[:1])
        found = []
        for subscription_id in absent:
            await pay()
            found.append((await self.get(Subscription, path_of("subscriptions", subscription_id)))[0])
        return found

    async def _require_offer(self, expected: Expected, listed: list[Subscription], pay: Pay) -> None:
        """Before an imported plan is taken away, the key's account must be one that sells it."""
        offers = dict.fromkeys(expected.prices, "prices") | dict.fromkeys(expected.products, "products")
        offers |= dict.fromkeys(expected.lookup_keys, "")
        prices = [item.price for each in listed for item in each.items.data]
        paid = {id_ for price in prices for id_ in (price.id, price.product, price.lookup_key)}
        if not offers or offers.keys() & paid or offers.keys() & self._sold:
            return
        for offer, endpoint in offers.items():
            await pay()
            try:
                if not await (self.exists(endpoint, offer) if endpoint else self.price_with(offer)):
                    continue
            except ReadError as error:
                # The permission to read these is optional. Without it, finding the customer has to do.
                if error.kind != "key_rejected":
                    raise
            self._sold.add(offer)
            return
        raise ReadError("not_found", f"The key's account does not sell the imported plan: it lacks {', '.join(offers)}")

    async def _not_canceled(self, customer_id: str, pay: Pay) -> list[Subscription]:
        """Ended subscriptions never grant, and a customer can have thousands, so they are not paged through."""
        await pay()
        page, request_id = await self.list_page(_Subscriptions, "subscriptions", customer=customer_id)
        while page.has_more:
            if sum(each.status in ENDED for each in page.data) >= _MOST_EXPIRED:
                # One that changes its status between two of these lists is in neither, so they are made twice.
                first, second = [await self._by_status(customer_id, pay) for _ in range(2)]
                if first.keys() != second.keys():
                    raise ReadError("malformed", "The subscriptions changed while they were being listed", request_id)
                return list(second.values())
            request_id = await self._read_next(page, pay, "subscriptions", customer=customer_id)
        return page.data

    async def _by_status(self, customer_id: str, pay: Pay) -> dict[str, Subscription]:
        found: dict[str, Subscription] = {}
        for status in LIVING:
            await pay()
            page = await self.list_all(_Subscriptions, pay, "subscriptions", customer=customer_id, status=status)
            found |= {each.id: each for each in page.data}
        return found

    async def _read_items(self, subscription: Subscription, request_id: str | None, pay: Pay) -> None:
        if subscription.status in ENDED:
            return
        if subscription.items.has_more:
            # From the start: nothing promises that the embedded list is in the endpoint's order.
            await pay()
            subscription.items = await self.list_all(_Items, pay, "subscription_items", subscription=subscription.id)
        if not subscription.items.data:
            raise ReadError("malformed", f"Stripe gave {subscription.id} no items", request_id)

    async def list_all(self, model: type[Page[T]], pay: Pay, endpoint: str, **params: Any) -> Page[T]:
        listed, _ = await self.list_page(model, endpoint, **params)
        while listed.has_more:
            await self._read_next(listed, pay, endpoint, **params)
        return listed

    async def _read_next(self, listed: Page[T], pay: Pay, endpoint: str, **params: Any) -> str | None:
        await pay()
        page, request_id = await self.list_page(type(listed), endpoint, starting_after=listed.data[-1].id, **params)
        listed.data += page.data
        listed.has_more = page.has_more
        if len({each.id for each in listed.data}) < len(listed.data):
            raise ReadError("malformed", f"Stripe's pages of {endpoint} repeat themselves", request_id)
        return request_id

    async def list_page(self, model: type[Page[T]], endpoint: str, **params: Any) -> tuple[Page[T], str | None]:
        page, request_id = await self.get(model, endpoint, limit=_PAGE_SIZE, **params)
        if page.has_more and not page.data:
            raise ReadError("malformed", f"Stripe promised more {endpoint} after an empty page", request_id)
        return page, request_id

    async def get(self, model: type[M], endpoint: str, **params: Any) -> tuple[M, str | None]:
        path = f"/v1/{endpoint}"
        began, outcome, request_id = time.monotonic(), "ok", None
        try:
            # Raw, because building the client's typed objects costs ten times as much as the request.
            response = await self._client.raw_request_async("get", path, **params)
            request_id = _safe(response.request_id)
            return model.model_validate(orjson.loads(cast(Answer, response.headers).body)), request_id
        except asyncio.CancelledError:
            outcome = "timeout"
            raise
        except Exception as cause:
            error = classify(cause, "GET", path, request_id)
            outcome = error.kind
            raise error from None
        finally:
            metrics.stripe_requests.labels(endpoint.partition("/")[0], outcome).inc()
            metrics.stripe_seconds.observe(time.monotonic() - began)


@contextlib.asynccontextmanager
async def within(seconds: float) -> AsyncIterator[None]:
    """Reads that take longer end in a ReadError, as any other failure does."""
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise ReadError("timeout", "no answer in time") from None


def path_of(endpoint: str, object_id: str, *part: str) -> str:
    return "/".join((endpoint, quote(object_id, safe=""), *part))


def _missing_permission(error: stripe.StripeError, path: str) -> str | None:
    """It may be that of an object to expand, which only Stripe's message tells."""
    named = (permission for permission in PERMISSIONS if permission in str(error.user_message))
    return next(named, _PERMISSION_FOR.get(path.split("/")[2]))


def _safe(value: object) -> str | None:
    return value if is_stripe_id(value) else None


def classify(cause: Exception, method: str, path: str, request_id: str | None = None) -> ReadError:
    request = f"{method} {path}"
    if isinstance(cause, ValidationError):
        place = ".".join(map(str, cause.errors()[0]["loc"])) or "the body"
        return ReadError("malformed", f"{request}: {place} is missing or wrong in the answer", request_id)
    if isinstance(cause, TimeoutError):
        return ReadError("timeout", f"{request}: no answer in time")
    if isinstance(cause, aiohttp.ClientProxyConnectionError):
        return ReadError("unavailable", f"{request}: the proxy in HTTPS_PROXY cannot be reached")
    if isinstance(cause, aiohttp.ClientHttpProxyError):
        return ReadError("unavailable", f"{request}: the proxy in HTTPS_PROXY answered {cause.status}")
    if isinstance(cause, aiohttp.ClientConnectorCertificateError):
        return ReadError("unavailable", f"{request}: the certificate is not trusted; SSL_CERT_FILE adds an authority")
    if isinstance(cause, aiohttp.ClientError | OSError):
        return ReadError("unavailable", f"{request}: the connection failed ({type(cause).__name__})")
    if not isinstance(cause, stripe.StripeError) or not cause.http_status:
        return ReadError("malformed", f"{request}: the answer could not be read ({type(cause).__name__})")

    # On a 429 the client leaves the exception's own `code` empty.
    status, code = cause.http_status, _safe(cause.error and cause.error.code)
    if status == 403 and (permission := _missing_permission(cause, path)):
        lacks = f"the key lacks read access to {describe_permission(permission)}"
        return ReadError("key_rejected", f"{request}: {lacks}", _safe(cause.request_id), permission)
    if status == 429:
        kind = "locked" if code == "lock_timeout" else "rate_limited"
    elif status in (401, 403):
        kind = "key_rejected"
    elif code == "resource_missing":
        kind = "not_found"
    elif status >= 500:
        kind = "unavailable"
    else:
        kind = "rejected" if status >= 400 else "malformed"
    return ReadError(kind, f"{request}: HTTP {status} {code or ''}".strip(), _safe(cause.request_id))
