"""over_limits takes short cuts, and must agree with `usage` all the same."""

from datetime import timedelta
from decimal import Decimal

from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, precondition, rule

from tests.invariants import machines
from tests.invariants.machines import QUOTAS, Lives, plans, spans

CATALOGUE = machines.WITH_LESS_FOR_LEAVERS
WITH_OTHER_WINDOWS = CATALOGUE.replace(
    "quotas = { calls = 10, exports = 10 }",
    'quotas = { calls = { included = 10, resets = "day" }, exports = { included = 10, resets = "month" } }',
).replace("{ calls = 100, exports = 100 }", '{ calls = { included = 100, resets = "month" }, exports = 100 }')
GUARDS = """
    CREATE TABLE members (w text); CREATE TABLE projects (w text);
    CREATE INDEX ON members (w); CREATE INDEX ON projects (w);
    INSERT INTO members SELECT 'w' FROM generate_series(1, 4); INSERT INTO projects VALUES ('w'), ('w');
    SELECT trueup.enforce_limit('members', 'w', 'members'), trueup.enforce_limit('projects', 'w', 'projects');
"""


class NobodyIsMissed(Lives):
    def call(self, *call):
        return self.run(self.customers[0].call(*call))

    @initialize()
    def count_keys(self):
        self.keys = 0

    @rule(amount=st.sampled_from([1, 30, 400]), quota=st.sampled_from([*QUOTAS, *QUOTAS]))
    def use(self, amount, quota):
        self.keys += 1
        self.call("settle", quota, f"job {self.keys}", amount)

    @rule(plan=st.sampled_from(["free", "team"]), span=spans)
    def override(self, plan, span):
        self.call("set_override", plan, 1, "why", self.world.now + span)

    @rule(name=st.sampled_from(["members", "calls"]), span=spans)
    def adjust(self, name, span):
        self.call("adjust", {name: 1}, "why", self.world.now + span)

    @rule(plan=plans)
    def start_trial(self, plan):
        self.has_tried = self.call("start_trial", plan)

    @precondition(lambda self: getattr(self, "has_tried", False))
    @rule(days=st.sampled_from([7, -100]))
    def move_the_trial(self, days):
        self.call("extend_trial", timedelta(days=days), "why")

    @invariant()
    def each_row_is_listed_at_its_own_share(self):
        rows = [row | {"workspace_id": "w"} for row in self.call("usage") if row["used"] and row["included"]]
        for share in {Decimal(row["used"] * 10**6 // row["included"]) / 10**6 for row in rows} | {Decimal(1)}:
            listed = self.run(self.world.sql.fetch("SELECT * FROM trueup.over_limits($1) ORDER BY kind, name", share))
            assert list(map(dict, listed)) == [row for row in rows if row["used"] >= share * row["included"]]
