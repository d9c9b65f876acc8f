"""The work: changes to subscriptions, each with its webhook rendered and signed ahead of time."""

import random
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from trueup.sandbox import Sandbox, sign
from trueup.sandbox.records import DAY, SERIAL_BITS, Event, Subscription, Terms, new_id

_STATUS_CHANGES = 0.1


@dataclass(frozen=True, slots=True, eq=False)
class Change:
    subscription: Subscription
    terms: Terms
    request: bytes

    @property
    def row(self) -> tuple[str, int]:
        """The status and the quantity that a system must end up with."""
        return self.terms.status, self.terms.items[0].quantity

    def happen(self) -> None:
        """Called as the webhook is sent, so that no read can see a change before its time."""
        self.subscription.terms = self.terms


class Changes:
    """Every system has its own, over its own sandbox, and they all draw the same sequence."""

    def __init__(self, sandbox: Sandbox, webhook_url: str) -> None:
        self._sandbox = sandbox
        self._url = urlsplit(webhook_url)
        self._second = sandbox.account.now() - DAY

    def prepare(self, events: int, customers: int, seed: str) -> list[Change]:
        """The customers take turns, which keeps the events of each as far apart as they can be."""
        chance = random.Random(seed)
        latest: dict[Subscription, Terms] = {}
        changes = []
        for number in range(events):
            # sync-engine drops the second of two events that a subscription has in one second.
            self._second += number % customers == 0
            subscription = self._sandbox.account.subscriptions.get(f"sub_seed_{number % customers}")
            before = latest.get(subscription, subscription.terms)
            # The quantity only rises, so a row that has missed a change cannot be right by chance.
            terms = before._replace(items=(before.items[0]._replace(quantity=before.items[0].quantity + 1),))
            if chance.random() < _STATUS_CHANGES:
                terms = terms._replace(status="past_due" if before.status == "active" else "active")
            latest[subscription] = terms
            event = Event(
                new_id("evt"),
                self._second << SERIAL_BITS,
                "customer.subscription.updated",
                subscription.customer,
                replace(subscription, terms=terms),
                before,
            )
            changes.append(Change(subscription, terms, self.request(self._sandbox.webhooks.body(event))))
        return changes

    def latest(self, subscription: str, *, thin: bool = False) -> Change:
        """A subscription as it now is in the sandbox's account, with the webhook of the account's last event."""
        account = self._sandbox.account
        record = account.subscriptions.get(subscription)
        return Change(record, record.terms, self.request(self._sandbox.webhooks.body(account.events[-1], thin)))

    def specific(self, change: str) -> bytes:
        """The thin event by which Stripe says what the account's last event has changed."""
        event = replace(self._sandbox.account.events[-1], id=new_id("evt"), type=f"customer.subscription.{change}")
        return self.request(self._sandbox.webhooks.body(event, thin=True))

    def request(self, body: bytes) -> bytes:
        head = (
            f"POST {self._url.path} HTTP/1.1\r\nHost: {self._url.netloc}\r\n"
            f"Content-Type: application/json; charset=utf-8\r\nContent-Length: {len(body)}\r\n"
            f"Stripe-Signature: {sign(body, self._sandbox.webhook_secret)}\r\n\r\n"
        )
        return head.encode() + body
