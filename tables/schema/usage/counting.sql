-- Counting a quota, in the application's own transaction.
--
-- A window's `used` is its included part, its overage and its overrun. What a unit was paid with is decided when it is
-- counted, so a later change of plan bills nothing. NULL is unlimited.

CREATE OR REPLACE FUNCTION trueup.included_left(w trueup.counters) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN CASE WHEN w.included IS NOT NULL THEN greatest(w.included - (w.used - w.overage - w.overrun), 0) END;

CREATE OR REPLACE FUNCTION trueup.available(w trueup.counters) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN CASE WHEN w.stop_at IS NOT NULL THEN greatest(trueup.included_left(w), w.stop_at - w.used) END;

-- Overage from before an upgrade does not use up what the new plan includes, so there stop_at rises.
CREATE OR REPLACE FUNCTION trueup.as_usage(w trueup.counters) RETURNS trueup.usage_row LANGUAGE sql IMMUTABLE RETURN ROW(
    w.quota, 'quota', w.used, w.included,
    CASE WHEN trueup.available(w) > 0 THEN w.used + trueup.available(w) ELSE w.stop_at END, w.resets_at
)::trueup.usage_row;

CREATE OR REPLACE FUNCTION trueup.as_balance(w trueup.counters) RETURNS trueup.balance_row LANGUAGE sql IMMUTABLE RETURN ROW(
    w.quota, trueup.available(w), w.used, w.included, trueup.included_left(w), 0, 0, w.overage, w.overrun, w.resets_at, NULL
)::trueup.balance_row;

-- Adds units to a window, or gives them back, under the allowance of the call that they belong to.
CREATE OR REPLACE FUNCTION trueup.counted(INOUT w trueup.counters, units bigint, included bigint, stop_at bigint)
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    judged trueup.counters := w;
    beyond bigint := w.overage + w.overrun;
BEGIN
    IF units >= 0 THEN
        -- One above the most that any stop_at can be, so that the cap never hides an excess.
        units := least(units, {{MOST}} + 1 - w.used);
        judged.included := trueup.larger(included, w.included);
        judged.stop_at := trueup.larger(stop_at, w.stop_at);
        beyond := beyond + units - least(units, trueup.included_left(judged));
        w.overrun := w.overrun + units - least(units, trueup.available(judged));
        w.used := w.used + units;
    ELSE
        -- Whatever was past that allowance only because of these units is no longer past it.
        units := least(-units, w.used);
        beyond := least(beyond - least(units, beyond, greatest(w.used - included, 0)), w.used - units);
        w.overrun := least(w.overrun - least(units, w.overrun, greatest(w.used - stop_at, 0)), beyond);
        w.used := w.used - units;
    END IF;
    w.overage := beyond - w.overrun;
END $$;

-- Tells the feed of each threshold that is newly reached. The window remembers them, so giving units back and using
-- them again does not repeat one.
CREATE OR REPLACE FUNCTION trueup.warned(INOUT w trueup.counters, thresholds integer[]) LANGUAGE plpgsql AS $$
DECLARE
    threshold integer;
BEGIN
    FOREACH threshold IN ARRAY thresholds LOOP
        IF threshold > w.warned AND w.used * 100 >= w.included::numeric * threshold THEN
            w.warned := threshold;
            PERFORM trueup.announce_warning(w.workspace_id, trueup.as_usage(w), threshold);
        END IF;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION trueup.announce_warning(workspace text, reading trueup.usage_row, threshold integer) RETURNS void
LANGUAGE sql SET timezone = 'UTC' AS $$
    INSERT INTO trueup.announcements (workspace_id, kind, warning)
    VALUES (workspace, 'quota', to_jsonb(reading) || jsonb_build_object('threshold', threshold))
$$;

-- A quota's line in the catalogue.
CREATE OR REPLACE FUNCTION trueup.meter(quota text, OUT meter trueup.quotas) LANGUAGE plpgsql STABLE AS $$
BEGIN
    SELECT * INTO meter FROM trueup.quotas WHERE name = quota COLLATE "default";
    IF NOT FOUND THEN
        RAISE EXCEPTION 'the plan catalogue has no quota %', quote_nullable(quota)
            USING ERRCODE = 'invalid_parameter_value', HINT = trueup.it_has((trueup.resolved_now('')).allowances);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION trueup.refuse_arguments(amount bigint, least_amount bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF (amount BETWEEN least_amount AND {{MOST}}) IS NOT TRUE THEN
        RAISE EXCEPTION 'the amount is %', coalesce(amount::text, 'NULL') USING
            ERRCODE = 'invalid_parameter_value',
            HINT = 'Give a whole number up to 2^53 - 1' || CASE least_amount
                WHEN 0 THEN ': all that the key is to count, and 0 for nothing.' ELSE ', negative to give back.'
            END;
    END IF;
    RAISE EXCEPTION 'a key must have 1 to 255 characters'
        USING ERRCODE = 'invalid_parameter_value', HINT = 'Give the id of the job or request, or a hash of a longer one.';
END $$;

-- A key that was used in the last 24 hours, which is remembered for 24 more. NULL if there is none.
CREATE OR REPLACE FUNCTION trueup.recall(w trueup.counters, wanted text, OUT k trueup.used_keys) LANGUAGE plpgsql AS $$
BEGIN
    UPDATE trueup.used_keys SET expires_at = greatest(expires_at, trueup.clock() + interval '24 hours')
    WHERE (workspace_id, quota, key) = (w.workspace_id, w.quota, wanted COLLATE "default") AND expires_at > trueup.clock()
    RETURNING * INTO k;
END $$;

-- A key's first use, in a window that has been saved.
CREATE OR REPLACE FUNCTION trueup.remember(w trueup.counters, key text, asked bigint, counted bigint, is_settled boolean)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO trueup.used_keys (workspace_id, quota, key, expires_at, asked, counted, is_settled, window_id, included, stop_at)
    VALUES (w.workspace_id, w.quota, key, trueup.clock() + interval '24 hours', asked, counted, is_settled, w.id, w.included, w.stop_at)
    ON CONFLICT ON CONSTRAINT used_keys_pkey DO UPDATE SET
        expires_at = excluded.expires_at, asked = excluded.asked, counted = excluded.counted, is_settled = excluded.is_settled,
        window_id = excluded.window_id, included = excluded.included, stop_at = excluded.stop_at;
END $$;

-- Changes what a key counts in its window, and in any that began with that one's use. `spared` is the caller's to change.
CREATE OR REPLACE FUNCTION trueup.recount(k trueup.used_keys, units bigint, spared bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    w trueup.counters;
BEGIN
    FOR w IN
        SELECT * FROM trueup.windows
        WHERE (workspace_id, quota) = (k.workspace_id, k.quota) AND id >= k.window_id
            AND k.window_id IN (id, carried_from) AND id IS DISTINCT FROM spared
    LOOP
        w := trueup.counted(w, units, k.included, k.stop_at);
        UPDATE trueup.counters SET used = w.used, overage = w.overage, overrun = w.overrun
        WHERE (workspace_id, quota, id) = (w.workspace_id, w.quota, w.id);
        UPDATE trueup.kept_windows SET used = w.used, overage = w.overage, overrun = w.overrun
        WHERE (workspace_id, quota, id) = (w.workspace_id, w.quota, w.id);
    END LOOP;
END $$;
