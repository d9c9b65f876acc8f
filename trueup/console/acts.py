"""What a person can do to a workspace: each act's form, how it is done, and how it is put in words."""

import contextlib
import re
from abc import abstractmethod
from datetime import UTC, datetime, timedelta
from typing import Annotated, ClassVar

import orjson
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, PrivateAttr

from billing.catalogue import MOST, describe
from billing.catalogue_file import parse_value
from billing.ids import Name, is_customer_id
from runtime.errors import TrueupError
from tables import balances, explanation, installation, operators, plans
from tables.database import Session
from trueup.diagnosis.times import stamp

_MOST_DAYS = 3650
_WORDS = {"unlimited": "unlimited", "true": True, "yes": True, "false": False, "no": False}


def _read_reason(text: str) -> str:
    if not 0 < len(text := " ".join(text.split())) <= 450 or "\x00" in text:
        raise ValueError("Say why, in up to 450 characters. A ticket's number will do.")
    return text


def _read_end(text: str) -> datetime:
    try:
        if days := re.fullmatch(r"(\d{1,4})\s*(?:d|days?)?", text.strip().lower()):
            return datetime.now(UTC).replace(microsecond=0) + timedelta(days=int(days[1]))
        end = datetime.fromisoformat(text.strip())
        return end.replace(tzinfo=end.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise ValueError("Give a number of days, or a date with the year first, such as 2027-01-31.") from None


def _read_customer(text: str) -> str:
    if "@" in text or not is_customer_id(text.strip(), may_be_chosen=True):
        raise ValueError("Give a Stripe customer's id, such as cus_NffrFeUfNV2Hib. Search for their email to find it.")
    return text.strip()


def _read_value(text: str) -> object:
    """As the catalogue or JSON has it, or as a person would type it."""
    if re.match(r"[+-]\s*\d", text):
        raise ValueError("Give the new value itself, and not how much more or less.")
    if re.fullmatch(r"[1-9]\d{0,2}([, ]\d{3})+", text):
        return int(re.sub("[, ]", "", text))
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    with contextlib.suppress(orjson.JSONDecodeError):
        return orjson.loads(text)
    try:
        return parse_value(text)
    except TrueupError as error:
        raise ValueError(str(error)) from None


def _read_days(days: int) -> int:
    if not 0 < abs(days) <= _MOST_DAYS:
        raise ValueError(f"Give 1 to {_MOST_DAYS} days.")
    return days


Count = Annotated[int, Field(ge=0, le=MOST)]
End = Annotated[datetime, BeforeValidator(_read_end)]


def _until(end: datetime | None) -> str:
    return f"until {stamp(end)}" if end else "with no end"


class Act(BaseModel, frozen=True):
    title: ClassVar[str]
    function: ClassVar[str]  # That the role must be able to call.
    gives: ClassVar[bool] = False  # So it is worth a warning if it changes nothing.
    chosen: ClassVar[tuple[str, ...]] = ()  # Its fields that come from the row that links to it.

    workspace: Name
    reason: Annotated[str, AfterValidator(_read_reason)]

    @abstractmethod
    def __str__(self) -> str: ...

    @abstractmethod
    async def do(self, db: Session) -> None: ...

    async def concerns(self, db: Session) -> list[str]:
        """Its own workspace is first."""
        return [self.workspace]


class Sync(Act, frozen=True):
    title, function = "Sync with Stripe", "sync_by_hand"

    def __str__(self) -> str:
        return "Read its subscriptions and purchases from Stripe again."

    async def do(self, db: Session) -> None:
        if not (await operators.link_of(db, workspace_id=self.workspace)).customer_id:
            raise TrueupError("It has no customer, so there is nothing to read. Link one first.")
        await operators.mark_due(db, [self.workspace], urgent=True)
        await operators.add_note(db, self.workspace, f"Asked for a sync: {self.reason}")


class Link(Act, frozen=True):
    title, function = "Link a customer", "link_by_hand"

    customer: Annotated[str, AfterValidator(_read_customer)]

    def __str__(self) -> str:
        return f"Link it to {self.customer}, and sync it."

    async def concerns(self, db: Session) -> list[str]:
        holder = (await operators.link_of(db, customer_id=self.customer)).workspace_id
        return list(dict.fromkeys(filter(None, (self.workspace, holder))))

    async def do(self, db: Session) -> None:
        await operators.link(db, self.workspace, self.customer, self.reason, may_replace=True)


class Unlink(Act, frozen=True):
    title, function = "Unlink the customer", "unlink_by_hand"

    def __str__(self) -> str:
        return "Unlink its customer. Stripe goes on billing them."

    async def do(self, db: Session) -> None:
        if not await operators.unlink(db, self.workspace, self.reason):
            raise TrueupError("It is linked to no customer.")


class ExtendTrial(Act, frozen=True):
    title, function, gives = "Extend the trial", "extend_trial", True

    days: Annotated[int, AfterValidator(_read_days)]

    def __str__(self) -> str:
        days = abs(self.days)
        return f"{'Extend' if self.days > 0 else 'Shorten'} its trial by {days} day{'s' * (days != 1)}."

    async def do(self, db: Session) -> None:
        await operators.extend_trial(db, self.workspace, timedelta(days=self.days), self.reason)


class Grant(Act, frozen=True):
    title, function, gives = "Grant a plan", "grant_plan", True

    plan: Name
    seats: Annotated[int, Field(ge=0, le=10**9)] | None = None
    until: End | None = None

    def __str__(self) -> str:
        seats = "" if self.seats is None else f" with {self.seats:,} seats"
        return f"Give it at least {self.plan}{seats}, {_until(self.until)}."

    async def do(self, db: Session) -> None:
        if self.seats is None and any(
            p.name == self.plan and p.follows_seats for p in (await plans.required(db)).plans
        ):
            raise TrueupError(f"What {self.plan} gives depends on its seats. Say how many.")
        await operators.grant_plan(db, self.workspace, self.plan, self.reason, self.until, self.seats)


class RemoveGrant(Act, frozen=True):
    title, function, chosen = "Remove a grant", "remove_by_hand", ("plan", "layer")

    plan: Name
    layer: Count

    def __str__(self) -> str:
        return f"Remove this grant of {self.plan}."

    async def do(self, db: Session) -> None:
        if not await operators.remove(
            db, self.workspace, is_grant=True, name=self.plan, layer=self.layer, reason=self.reason
        ):
            raise TrueupError("That grant is no longer there.")


class Adjust(Act, frozen=True):
    title, function, gives = "Adjust a value", "adjust", True

    name: Name
    value: Annotated[object, BeforeValidator(_read_value)]
    only_on: Name | None = None
    until: End | None = None

    def __str__(self) -> str:
        only_on = f" while it is on {self.only_on}" if self.only_on else ""
        value = self.value if isinstance(self.value, str) else describe(self.value)
        return f"Set {self.name} to {value}{only_on}, {_until(self.until)}."

    async def do(self, db: Session) -> None:
        s, value = await explanation.standing_at(db, self.workspace, await installation.now(db)), self.value
        included, stop = s.quotas.get(self.name), s.quota_stops.get(self.name)
        # A bare number would also stop the quota there, and so end the overage that the customer relies on.
        if type(value) is int and included is not None and stop != included:
            value = {"included": value} | ({} if stop is None else {"stop_at": min(value + stop - included, MOST)})
        await operators.adjust(db, self.workspace, {self.name: value}, self.reason, self.until, self.only_on)


class RemoveAdjustment(Act, frozen=True):
    title, function, chosen = "Remove an adjustment", "remove_by_hand", ("name", "layer")

    name: Name
    layer: Count

    def __str__(self) -> str:
        return f"Remove this adjustment of {self.name}."

    async def do(self, db: Session) -> None:
        if not await operators.remove(
            db, self.workspace, is_grant=False, name=self.name, layer=self.layer, reason=self.reason
        ):
            raise TrueupError("That adjustment is no longer there.")


class AddCredits(Act, frozen=True):
    title, function = "Add credits", "add_credits"

    quota: Name
    amount: Annotated[int, Field(ge=1, le=MOST)]
    until: End | None = None
    _key: str = PrivateAttr(default_factory=balances.new_key)

    def __str__(self) -> str:
        return f"Give it {self.amount:,} credits for {self.quota}, {_until(self.until)}."

    async def do(self, db: Session) -> None:
        await balances.add(db, self.workspace, self.quota, self.amount, self._key, self.reason, self.until, None)


class RevokeCredits(Act, frozen=True):
    title, function, chosen = "Revoke credits", "revoke_credits", ("quota", "key")

    quota: Name
    key: str

    def __str__(self) -> str:
        return f"Take back its credits for {self.quota} with the key {self.key}. What was spent of them becomes debt."

    async def do(self, db: Session) -> None:
        if not any((lot.quota, lot.key) == (self.quota, self.key) for lot in await balances.lots(db, self.workspace)):
            raise TrueupError("It has no such credits.")
        if (await balances.revoke(db, self.workspace, self.quota, self.key, self.reason)).repeated:
            raise TrueupError("Those credits have been revoked already.")


ACTS: dict[str, type[Act]] = {
    "sync": Sync,
    "link": Link,
    "unlink": Unlink,
    "extend-trial": ExtendTrial,
    "grant": Grant,
    "remove-grant": RemoveGrant,
    "adjust": Adjust,
    "remove-adjustment": RemoveAdjustment,
    "add-credits": AddCredits,
    "revoke-credits": RevokeCredits,
}
FUNCTIONS = [act.function for act in ACTS.values()]
