"""Who gets the budget's tokens when everyone wants them. The bucket's clock is moved by hand."""

from collections import Counter

import pytest

from tables.queue import Priority

# Every millisecond for a minute, at 20 a second, the lowest priority asks first.
CONTEST = """
    CREATE FUNCTION contest(priorities smallint[]) RETURNS SETOF smallint LANGUAGE plpgsql AS $$
    DECLARE
        b trueup.budget := trueup.open_budget(20);
        priority smallint;
    BEGIN
        b.tokens := 0;
        FOR step IN 1..60000 LOOP
            b.refilled_at := b.refilled_at + interval '1 ms';
            b.tokens := b.tokens + 0.02;
            FOREACH priority IN ARRAY priorities LOOP
                IF trueup.wait_for_token(b, priority) = 0 THEN
                    b := trueup.spend_token(b, priority);
                    RETURN NEXT priority;
                END IF;
            END LOOP;
        END LOOP;
    END $$
"""


@pytest.mark.parametrize(
    "shares",
    [
        {Priority.EVENT: 0, Priority.LINK: 0, Priority.URGENT: 1},
        {Priority.EVENT: 0, Priority.WAVE: 1},
        {Priority.PAID: 0.1, Priority.URGENT: 0.9},
        {Priority.PAID: 0.1, Priority.WAVE: 0.9},
        {Priority.WAVE: 0.1, Priority.URGENT: 0.9},
    ],
    ids=lambda shares: " ".join(each.name for each in shares),
)
async def test_the_highest_gets_all_but_the_backgrounds_tenth(stack, shares):
    await stack.sql.execute(CONTEST)
    got = Counter(await stack.sql.fetchval("SELECT ARRAY(SELECT contest($1))", list(shares)))
    assert {each: got[each] / 1200 for each in shares} == pytest.approx(shares, abs=0.01)
