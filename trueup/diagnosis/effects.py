"""What an act changes for a workspace, by looking before and after it in its own transaction."""

from dataclasses import dataclass

from tables import balances, explanation, installation
from tables.database import Session
from tables.explanation import Standing
from trueup.diagnosis import reasons
from trueup.diagnosis.times import stamp


@dataclass(frozen=True)
class Look:
    standing: Standing
    facts: dict[str, str]  # Of what it has. A change of reason alone gives it nothing, so that is not among them.
    trials: dict[str, str]  # Their ends, also of those that give it nothing now.


@dataclass(frozen=True)
class Difference:
    what: str
    before: str
    after: str


@dataclass(frozen=True)
class Effect:
    before: Look
    after: Look

    @property
    def differences(self) -> list[Difference]:
        had, has = (look.facts | look.trials for look in (self.before, self.after))
        return [Difference(what, had[what], has[what]) for what in had if had[what] != has.get(what, had[what])]

    @property
    def in_vain(self) -> str | None:
        """What to say if it has changed nothing."""
        if self.before.facts != self.after.facts:
            return None
        s = self.after.standing
        if s.reason == "override":
            return f"This adds nothing while an override holds it on {s.effective_plan}."
        return f"This adds nothing now: it has the same as before, on {s.effective_plan} ({s.reason})."


async def look(db: Session, workspace_id: str) -> Look:
    s = await explanation.standing_at(db, workspace_id, await installation.now(db))
    ends = reasons.plan_ends(s)
    facts = {
        "Plan": s.effective_plan,
        "Plan ends": stamp(ends) if ends else "no set end",
        "Customer": s.customer_id or "none",
        **reasons.shown_values(s),
    }
    for a in await balances.accounts(db, workspace_id):
        facts |= {f"{a.name}: credits": f"{a.credits:,}", f"{a.name}: debt": f"{a.debt:,}"}
    grants = await explanation.grants(db, workspace_id)
    trials = {f"Trial of {g.plan} ends": stamp(g.until) for g in grants if g.is_trial and g.until}
    return Look(s, facts, trials)
