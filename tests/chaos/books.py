"""The checker's rule for credits. It replays the application's own journal, and knows no order of spending."""

from collections import Counter, defaultdict

INCLUDED = 20  # Tokens, on every plan. plans.toml says the same to trueup.
HOLD_SECONDS = 2


class _Ledger:
    def __init__(self):
        self.counted, self.added, self.revoked = {}, {}, set()
        self.holds = {}  # By key: its units, and the earliest and latest time at which it began.
        self.latest = 0  # A call that waited may go by the time of one that overtook it.

    def enter(self, entry):
        """Returns whether it made a new hold."""
        key, self.latest = entry.key, max(self.latest, entry.at)
        if entry.call == "add_credits":
            self.added[key] = entry.amount
        elif entry.call == "revoke_credits":
            self.revoked.add(key)
        elif entry.call == "settle":
            self.holds.pop(key, None)
            self.counted[key] = entry.amount
        elif key not in self.holds and not self.counted.get(key):
            self.holds[key] = entry.amount, entry.at, self.latest
            return True
        return False

    def faults(self, entry):
        is_new_hold, used = self.enter(entry), sum(self.counted.values())
        if entry.used != used:
            yield f"{entry} should have {used} used"
        worth = INCLUDED + sum(amount for key, amount in self.added.items() if key not in self.revoked) - used
        if entry.included_left + entry.credits - entry.debt != worth:
            yield f"{entry} should be worth {worth}"
        if entry.credits and entry.debt:
            yield f"{entry} has credits that have not paid its debt"
        surely = sum(units for units, first, _ in self.holds.values() if first + HOLD_SECONDS > self.latest)
        at_most = sum(units for units, _, last in self.holds.values() if last + HOLD_SECONDS > entry.at)
        if not surely <= entry.held <= at_most:
            yield f"{entry} should hold {surely} to {at_most}"
        if is_new_hold and surely > entry.included_left + entry.credits:
            yield f"{entry} was admitted beyond what there was"


def books(history):
    """Each balance is what the committed calls add up to. So are the lots at the end, and the feed told each once."""
    ledgers = defaultdict(_Ledger)
    for entry in history.journal:
        yield from ledgers[entry.workspace].faults(entry)
    told = defaultdict(Counter)
    for row in history.copies.rows:
        if row["kind"] == "credits":
            told[row["workspace_id"]][row["new"]["event"], row["new"]["key"]] += 1
    for workspace, final in history.books.items():
        ledger, lots = ledgers[workspace], final["lots"]
        expected = {key: (amount, amount * (key in ledger.revoked)) for key, amount in ledger.added.items()}
        if (found := {lot["key"]: (lot["amount"], lot["taken_back"]) for lot in lots}) != expected:
            yield f"{workspace} has the lots {found}, for {expected}"
        if sum(lot["spent"] for lot in lots) != final["from_credits"]:
            yield f"{workspace}'s lots have not spent the {final['from_credits']} that its windows took"
        news = [("added", key) for key in expected] + [("taken_back", key) for key in expected.keys() & ledger.revoked]
        if told[workspace] != Counter(news):
            yield f"the feed told {told[workspace]} of {workspace}, for {news}"
