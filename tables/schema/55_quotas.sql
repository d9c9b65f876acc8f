-- Quotas, counted in the application's own transaction. Windows are worked out from the clock, so nothing resets them.

-- The window that holds `moment`, among those that are laid end to end through `anchor`, in both directions. Each is
-- measured from the anchor and in UTC, so one on the 31st gives 28 February and then 31 March.
CREATE OR REPLACE FUNCTION trueup.window_at(
    moment timestamptz, anchor timestamptz, unit text, units integer, OUT starts timestamptz, OUT ends timestamptz
) LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    at timestamp := moment AT TIME ZONE 'UTC';
    origin timestamp := anchor AT TIME ZONE 'UTC';
    months integer := units * CASE unit WHEN 'month' THEN 1 WHEN 'year' THEN 12 ELSE 0 END;
    days integer := units * CASE unit WHEN 'day' THEN 1 WHEN 'week' THEN 7 ELSE 0 END;
    step interval := make_interval(months => months, days => days);
    steps integer := floor(CASE
        WHEN days > 0 THEN (at::date - origin::date)::float8 / days
        ELSE ((date_part('year', at) - date_part('year', origin)) * 12 + date_part('month', at) - date_part('month', origin))
            / months
    END);
BEGIN
    IF origin + step * steps > at THEN
        steps := steps - 1;
    END IF;
    starts := (origin + step * steps) AT TIME ZONE 'UTC';
    ends := (origin + step * (steps + 1)) AT TIME ZONE 'UTC';
END $$;

-- What a workspace may use of a quota, and the window that it is in. `ends` is NULL for one that never resets.
CREATE OR REPLACE FUNCTION trueup.allowance(
    workspace text, quota text,
    OUT included bigint, OUT stop_at bigint, OUT at timestamptz, OUT starts timestamptz, OUT ends timestamptz
) LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    id text COLLATE "default" := workspace;
    wanted text COLLATE "default" := quota;
    calendar CONSTANT timestamptz := '2000-01-01 00:00+00';
    resets text;
    dates jsonb;
    has_ended boolean;
    period jsonb;
    anchor timestamptz;
    running record;
BEGIN
    SELECT c.quotas -> wanted ->> 'included', c.quotas -> wanted ->> 'stop_at', c.at, c.dates -> subscription_id,
           coalesce(c.quotas -> wanted ->> 'resets', (SELECT q.resets FROM trueup.quotas AS q WHERE name = wanted)),
           trueup.has_ended(status)
    INTO included, stop_at, at, dates, resets, has_ended FROM trueup.if_plain(id) AS c;
    IF NOT FOUND THEN
        SELECT s.quotas ->> wanted, quota_stops ->> wanted, s.at, subscription_dates,
               coalesce(quota_resets ->> wanted, (SELECT q.resets FROM trueup.quotas AS q WHERE name = wanted)),
               trueup.has_ended(status)
        INTO included, stop_at, at, dates, resets, has_ended FROM trueup.standing AS s
        WHERE workspace_id = (SELECT trueup.known_as(id));
    END IF;
    IF resets IS NULL THEN
        RAISE EXCEPTION 'the plan catalogue has no quota %', quote_nullable(quota)
            USING ERRCODE = 'invalid_parameter_value', HINT = trueup.it_has((trueup.entitlement_details(id)).quotas);
    ELSIF resets = 'never' THEN
        starts := '-infinity';
        RETURN;
    END IF;

    anchor := CASE WHEN resets IN ('billing_month', 'billing_period') THEN to_timestamp((dates ->> 'anchor')::bigint) END;
    IF resets = 'billing_period' AND anchor IS NOT NULL AND NOT has_ended THEN
        period := jsonb_path_query_first(dates, '$.periods.*');
        IF jsonb_path_query_array(dates, '$.periods.*') -> 1 IS NOT NULL THEN
            period := coalesce(dates -> 'periods' -> (trueup.entitlement_details(id)).price_id, period);
        END IF;
    END IF;
    running := CASE
        WHEN period ->> 'interval' IN ('day', 'week', 'month', 'year')
            THEN trueup.window_at(at, anchor, period ->> 'interval', greatest((period ->> 'count')::integer, 1))
        ELSE trueup.window_at(at, coalesce(anchor, calendar), CASE resets WHEN 'day' THEN 'day' ELSE 'month' END, 1)
    END;
    starts := running.starts;
    ends := running.ends;
END $$;

-- A counter starts from 0 only in a window that begins later than the one that it was counted in. So a change of plan
-- keeps usage, and a call that waited across a window's end cannot take the counter back.
CREATE OR REPLACE FUNCTION trueup.still_used(used bigint, counted_from timestamptz, starts timestamptz) RETURNS bigint
LANGUAGE sql IMMUTABLE RETURN CASE WHEN counted_from >= starts THEN used ELSE 0 END;

-- The counter remembers the warnings, so giving units back and using them again does not repeat one.
CREATE OR REPLACE FUNCTION trueup.warn(workspace text, reading trueup.usage_row, thresholds integer[]) RETURNS void
LANGUAGE sql SET timezone = 'UTC' AS $$
    UPDATE trueup.counters SET warned = thresholds[cardinality(thresholds)]
    WHERE (workspace_id, quota) = (workspace COLLATE "default", reading.name);
    INSERT INTO trueup.announcements (workspace_id, kind, warning)
    SELECT workspace, 'quota', to_jsonb(reading) || jsonb_build_object('threshold', unnest(thresholds));
$$;

CREATE OR REPLACE FUNCTION trueup.consume(workspace_id text, quota text, amount bigint DEFAULT 1, key text DEFAULT NULL)
RETURNS trueup.usage_row LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    allowed record;
    total bigint;
    last_warning integer;
    reached integer[];
    result trueup.usage_row;
BEGIN
    IF (amount BETWEEN -{{MOST}} AND {{MOST}}) IS NOT TRUE THEN
        RAISE EXCEPTION 'the amount is %', coalesce(amount::text, 'NULL')
            USING ERRCODE = 'invalid_parameter_value', HINT = 'Give a whole number up to 2^53 - 1, negative to give back.';
    ELSIF length(key) NOT BETWEEN 1 AND 255 THEN
        RAISE EXCEPTION 'a key must have 1 to 255 characters'
            USING ERRCODE = 'invalid_parameter_value', HINT = 'Give a hash of a longer one, or NULL for none.';
    END IF;
    PERFORM trueup.check_workspace_id(workspace_id);
    allowed := trueup.allowance(workspace_id, quota);
    IF key IS NOT NULL THEN
        -- The counter first, or two transactions that use the same keys in another order would deadlock.
        INSERT INTO trueup.counters AS c VALUES (workspace_id, quota, 0, allowed.starts, allowed.ends)
        ON CONFLICT ON CONSTRAINT counters_pkey DO UPDATE SET used = c.used WHERE false;
        INSERT INTO trueup.used_keys AS k VALUES (workspace_id, quota, key, allowed.at + interval '24 hours')
        ON CONFLICT ON CONSTRAINT used_keys_pkey DO UPDATE SET expires_at = excluded.expires_at
        WHERE k.expires_at <= allowed.at;
        amount := CASE WHEN FOUND THEN amount ELSE 0 END;
    END IF;

    INSERT INTO trueup.counters AS c VALUES (workspace_id, quota, greatest(amount, 0), allowed.starts, allowed.ends)
    ON CONFLICT ON CONSTRAINT counters_pkey DO UPDATE SET
        -- One above the most that any stop_at can be, so that the cap never hides an excess.
        used = least(greatest(trueup.still_used(c.used, c.counted_from, allowed.starts) + amount, 0), {{MOST}} + 1),
        warned = trueup.still_used(c.warned, c.counted_from, allowed.starts),
        counted_from = greatest(c.counted_from, allowed.starts),
        resets_at = CASE WHEN c.counted_from >= allowed.ends THEN c.resets_at ELSE allowed.ends END
    RETURNING used, resets_at, warned INTO total, allowed.ends, last_warning;
    IF amount > 0 AND total > allowed.stop_at THEN
        PERFORM trueup.refuse(
            workspace_id, quota, allowed.stop_at, total,
            jsonb_build_object('resets_at', to_char(allowed.ends AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS"Z"')),
            CASE WHEN allowed.ends IS NULL THEN 'Upgrade the workspace.' ELSE 'Upgrade the workspace, or wait for the reset.' END
        );
    END IF;
    result := ROW(quota, 'quota'::text, total, allowed.included, allowed.stop_at, allowed.ends);
    reached := ARRAY(
        SELECT DISTINCT threshold FROM trueup.quotas, unnest(warn_at) AS threshold
        WHERE name = quota AND amount > 0 AND threshold > last_warning AND total * 100 >= allowed.included::numeric * threshold
        ORDER BY 1
    );
    IF reached <> '{}' THEN
        PERFORM trueup.warn(workspace_id, result, reached);
    END IF;
    RETURN result;
END $$;

CREATE OR REPLACE FUNCTION trueup.usage(workspace_id text) RETURNS SETOF trueup.usage_row
LANGUAGE plpgsql STABLE SECURITY DEFINER ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    workspace text COLLATE "default" := workspace_id;
BEGIN
    RETURN QUERY
    SELECT key, 'limit', trueup.as_count(trueup.counted_by_all(key, false, workspace, NULL)), value::bigint, value::bigint,
           NULL::timestamptz
    FROM jsonb_each_text((trueup.entitlement(workspace)).limits)
    UNION ALL
    SELECT q.name, 'quota', trueup.still_used(c.used, c.counted_from, a.starts), a.included, a.stop_at, a.ends
    FROM trueup.quotas AS q CROSS JOIN trueup.allowance(workspace, q.name) AS a
    LEFT JOIN trueup.counters AS c ON (c.workspace_id, c.quota) = (workspace, q.name)
    ORDER BY 2, 1;
END $$;

-- Deletes up to `cap` of each kind of expired row, and returns whether there may be more. It skips what is held.
CREATE OR REPLACE FUNCTION trueup.prune_usage(cap integer) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    keys integer;
    counters integer := 0;
    c trueup.counters;
    allowed record;
BEGIN
    DELETE FROM trueup.suspensions;
    DELETE FROM trueup.used_keys WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM trueup.used_keys WHERE expires_at <= now() LIMIT cap FOR UPDATE SKIP LOCKED
    ));
    GET DIAGNOSTICS keys = ROW_COUNT;
    -- Fewer, since each is resolved while it is held: a change of plan may have made its window longer.
    FOR c IN
        SELECT * FROM trueup.counters WHERE resets_at < now() - interval '35 days' LIMIT cap / 20 + 1 FOR UPDATE SKIP LOCKED
    LOOP
        counters := counters + 1;
        SELECT a.* INTO allowed FROM trueup.quotas, trueup.allowance(c.workspace_id, name) AS a WHERE name = c.quota;
        IF trueup.still_used(c.used, c.counted_from, allowed.starts) > 0 THEN
            UPDATE trueup.counters SET resets_at = allowed.ends WHERE (workspace_id, quota) = (c.workspace_id, c.quota);
        ELSE
            DELETE FROM trueup.counters WHERE (workspace_id, quota) = (c.workspace_id, c.quota);
        END IF;
    END LOOP;
    RETURN keys = cap OR counters > cap / 20;
END $$;
