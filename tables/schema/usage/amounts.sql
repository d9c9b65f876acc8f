-- The arithmetic of a window. NULL is unlimited.
--
--   used = the included part + from_credits + overage + overrun
--
-- What a unit was paid with is decided when it is counted, so a later change of plan bills nothing. Overrun is what
-- `settle` recorded beyond all that was available.

-- Unlike greatest, it leaves NULL as it is.
CREATE OR REPLACE FUNCTION trueup.at_least_0(amount bigint) RETURNS bigint LANGUAGE sql IMMUTABLE RETURN int8larger(amount, 0);

CREATE OR REPLACE FUNCTION trueup.included_part(w trueup.counters) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN w.used - w.from_credits - w.overage - w.overrun;

-- How far the window has come towards its plan's stop_at. What has rolled over is no longer its to use.
CREATE OR REPLACE FUNCTION trueup.plan_part(w trueup.counters) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN w.used - w.from_credits + w.rolled;

CREATE OR REPLACE FUNCTION trueup.included_left(w trueup.counters) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN trueup.at_least_0(w.included - trueup.included_part(w) - w.rolled);

CREATE OR REPLACE FUNCTION trueup.overage_left(w trueup.counters) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN trueup.at_least_0(least(w.stop_at - trueup.plan_part(w) - trueup.included_left(w), w.overage_cap - w.overage));

-- All that is left, holds apart.
CREATE OR REPLACE FUNCTION trueup.remaining(w trueup.counters) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN int8smaller(trueup.included_left(w) + w.credits + trueup.overage_left(w), greatest({{MOST}} - w.used, 0));

CREATE OR REPLACE FUNCTION trueup.withheld(w trueup.counters) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN w.held + least(w.held_credits, w.credits);

CREATE OR REPLACE FUNCTION trueup.available(w trueup.counters) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN trueup.at_least_0(trueup.remaining(w) - trueup.withheld(w));

-- stop_at is shown so that stop_at - used is what remains.
CREATE OR REPLACE FUNCTION trueup.as_usage(w trueup.counters) RETURNS trueup.usage_row LANGUAGE sql IMMUTABLE RETURN ROW(
    w.quota, 'quota', w.used, w.included,
    coalesce(w.used + nullif(trueup.remaining(w), 0), least(w.stop_at, w.included + w.overage_cap) + w.from_credits), w.resets_at
)::trueup.usage_row;

CREATE OR REPLACE FUNCTION trueup.as_receipt(w trueup.counters, repeated boolean) RETURNS trueup.receipt_row
LANGUAGE sql IMMUTABLE RETURN ROW(
    w.quota, trueup.available(w), w.used, w.included, trueup.included_left(w), w.credits, trueup.withheld(w), w.overage,
    w.overrun + w.owed, w.resets_at, w.next_expiry, repeated
)::trueup.receipt_row;

CREATE OR REPLACE FUNCTION trueup.as_balance(w trueup.counters) RETURNS trueup.balance_row LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    balance trueup.balance_row := trueup.as_receipt(w, NULL); -- It takes the columns that come first.
BEGIN
    RETURN balance;
END $$;

-- A key's work is judged by the allowance under which it began, or by the present one if that is larger.
CREATE OR REPLACE FUNCTION trueup.as_allowed_to(INOUT w trueup.counters, k trueup.used_keys) LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    w.included := trueup.larger(k.included, w.included);
    w.stop_at := trueup.larger(k.stop_at, w.stop_at);
    w.overage_cap := trueup.larger(k.overage_cap, w.overage_cap);
END $$;

-- Adds units that no credits pay for: to the included part, then to overage, then to overrun, as far as `allowed` has room.
CREATE OR REPLACE FUNCTION trueup.with_more(INOUT w trueup.counters, units bigint, allowed trueup.counters)
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    beyond bigint := units - trueup.included_left(allowed);
BEGIN
    IF beyond > 0 THEN
        w.overrun := w.overrun + beyond - least(beyond, trueup.overage_left(allowed));
        w.overage := w.overage + least(beyond, trueup.overage_left(allowed));
    END IF;
    w.used := w.used + units;
END $$;

-- The overage and overrun that are past a key's own allowance. More may date from a smaller plan, and is not its doing.
CREATE OR REPLACE FUNCTION trueup.past_allowance(w trueup.counters, k trueup.used_keys) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN least(w.overage + w.overrun, greatest(trueup.plan_part(w) - k.included, 0));

-- Takes off a key's units that no credits paid for. Whatever was past its allowance only because of them no longer is.
CREATE OR REPLACE FUNCTION trueup.with_less(INOUT w trueup.counters, units bigint, k trueup.used_keys)
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    past_the_stop bigint := greatest(trueup.plan_part(w) - least(k.stop_at, k.included + k.overage_cap), 0);
    beyond bigint;
BEGIN
    units := least(units, w.used - w.from_credits);
    beyond := least(w.overage + w.overrun - least(units, trueup.past_allowance(w, k)), w.used - w.from_credits - units);
    w.overrun := least(w.overrun - least(units, w.overrun, past_the_stop), beyond);
    w.overage := beyond - w.overrun;
    w.early_overage := least(w.early_overage, w.overage);
    w.used := w.used - units;
END $$;
