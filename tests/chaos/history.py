"""What a run leaves for the checker. Times are seconds on the one clock that the sandbox and Postgres share."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Read:
    """An answer of the sandbox. `at` is when it was computed, however late it arrived."""

    customer: str
    at: float


@dataclass(frozen=True)
class Write:
    """A committed change to a workspace's plan, dates, sync time or link. Its ids are in commit order."""

    id: int
    kind: (
        str  # sync, stand_in (a listing's, for a sync), failure (the same, with a change), confirmation, link or unlink
    )
    workspace: str
    customer: str | None
    began: float  # its transaction
    at: float
    plan: str
    seats: int | None
    synced_at: float | None
    synced_revision: int
    request_id: str | None
    cause: str | None
    subscriptions: list | None = None
    dates: dict | None = None
    was_claimed: bool = False
    listed_from: float | None = None  # a stand-in's pages were all read after this
    listing: str | None = None  # its timer
    stays_due: bool = False


@dataclass(frozen=True)
class Ack:
    """The first 2xx for an event."""

    event: str
    customer: str
    at: float
    received_at: float | None  # None if Postgres does not have it
    owner_known: bool = True  # False for a thin event whose customer had yet to be looked up


@dataclass(frozen=True)
class Promise:
    """A revision that `request_sync` or `link_customer` returned."""

    workspace: str
    asked_at: float
    revision: int


@dataclass(frozen=True)
class Race:
    """Concurrent inserts into one workspace, with nothing else changing its rows meanwhile.

    Each count was read in one snapshot with the id of the workspace's last write, which is 0 if it had none.
    """

    workspace: str
    rows_before: int
    write_before: int
    rows_after: int
    write_after: int
    refused: int


@dataclass(frozen=True)
class Spree(Race):
    """The same for calls of `consume`, with units for rows. Each key that commits leaves one receipt."""

    receipts: int  # their sum, in the snapshot of `rows_after`


@dataclass(frozen=True)
class Entry:
    """A committed call for tokens, and the balance that it returned. A workspace's numbers are in commit order."""

    number: int
    workspace: str
    call: str
    key: str
    amount: int
    at: float
    available: int
    used: int
    included_left: int
    credits: int
    held: int
    debt: int


@dataclass(frozen=True)
class SaleState:
    """In the sandbox, from `at` on."""

    at: float
    workspace: str
    items: dict  # Quantities, by price. A top-up has none.
    amount: int
    status: str  # of its payment
    returns: list  # each refund, dispute and credit note, as its status and amount


@dataclass(frozen=True)
class LotWrite:
    """A bought lot, as a transaction committed it."""

    at: float
    workspace: str
    key: str
    amount: int
    taken_back: int


@dataclass(frozen=True)
class Final:
    """What the application sees at the end, and the customer that it last linked."""

    workspace: str
    customer: str
    plan: str
    limit: int


@dataclass(frozen=True)
class Copies:
    """At the end. Entitlements are by workspace."""

    view: dict = field(default_factory=dict)
    rows: list[dict] = field(default_factory=list)  # of the feed, as a reader with a cursor got them along the way
    stored_ids: list[int] = field(default_factory=list)  # of the feed
    on_topic: dict = field(default_factory=dict)


@dataclass
class History:
    stripe: dict = field(default_factory=dict)  # customer: the sandbox's [(time, subscriptions)]
    periods: dict = field(default_factory=dict)  # customer: [(time, {subscription: {price: (start, end)}})]
    reads: dict[str, Read] = field(default_factory=dict)  # by request id
    writes: list[Write] = field(default_factory=list)  # by id
    confirmations: list[Write] = field(default_factory=list)  # rows as a listing vouched for them, unwritten
    acks: list[Ack] = field(default_factory=list)
    promises: list[Promise] = field(default_factory=list)
    races: list[Race] = field(default_factory=list)
    sprees: list[Spree] = field(default_factory=list)
    journal: list[Entry] = field(default_factory=list)
    books: dict = field(default_factory=dict)  # workspace: its lots, and what its windows took from credits
    sales: dict[str, list[SaleState]] = field(default_factory=dict)
    lot_writes: list[LotWrite] = field(default_factory=list)
    buyers: dict = field(default_factory=dict)  # workspace: its plan, balance and lots
    metered: dict = field(default_factory=dict)  # workspace: what it committed, its windows, and its meter's total
    finals: list[Final] = field(default_factory=list)
    copies: Copies = field(default_factory=Copies)
    never_happened: list[str] = field(default_factory=list)  # what the run waited for in vain
