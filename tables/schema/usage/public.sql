-- Counting quotas, and reading what has been used. docs/sql.md describes each function.

CREATE OR REPLACE FUNCTION trueup.consume(workspace_id text, quota text, amount bigint DEFAULT 1, key text DEFAULT NULL)
RETURNS trueup.usage_row LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    workspace text COLLATE "default" := workspace_id;
    meter trueup.quotas := trueup.meter(quota);
    stored trueup.counters;
    w trueup.counters;
    k trueup.used_keys;
    had_used bigint;
BEGIN
    IF (amount BETWEEN -{{MOST}} AND {{MOST}}) IS NOT TRUE OR length(key) NOT BETWEEN 1 AND 255 THEN
        PERFORM trueup.refuse_arguments(amount, -{{MOST}});
    END IF;
    stored := trueup.lock_counter(workspace, meter);
    w := trueup.running_window(trueup.resolve(workspace, trueup.clock()), meter, stored);
    IF key IS NOT NULL THEN
        k := trueup.recall(w, key);
        IF amount NOT IN (k.asked, k.counted) THEN
            RAISE EXCEPTION 'this key was used for % %, and is now given with %', k.asked, meter.name, amount USING
                ERRCODE = 'TU002', DETAIL = jsonb_build_object('resource', meter.name, 'counted', k.counted, 'attempted', amount),
                HINT = 'Give other work a key of its own. To change what a key counts, call trueup.settle.';
        ELSIF k.key IS NOT NULL THEN
            RETURN trueup.as_usage(w);
        END IF;
    END IF;
    IF amount > trueup.available(w) THEN
        PERFORM trueup.refuse(
            workspace, meter.name, (trueup.as_usage(w)).stop_at, w.used + amount,
            jsonb_build_object(
                'resets_at', to_char(w.resets_at AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS"Z"'),
                'available', trueup.available(w), 'bound', 'plan'
            ),
            CASE WHEN w.resets_at IS NULL THEN 'Upgrade the workspace.' ELSE 'Upgrade the workspace, or wait for the reset.' END
        );
    END IF;
    had_used := w.used;
    w := trueup.counted(w, amount, w.included, w.stop_at);
    IF amount > 0 AND meter.warn_at <> '{}' THEN
        w := trueup.warned(w, meter.warn_at);
    END IF;
    w := trueup.save_window(w, stored);
    IF key IS NOT NULL THEN
        PERFORM trueup.remember(w, key, amount, w.used - had_used, false);
    END IF;
    RETURN trueup.as_usage(w);
END $$;

-- It never refuses for lack, since the work is done.
CREATE OR REPLACE FUNCTION trueup.settle(workspace_id text, quota text, key text, amount bigint)
RETURNS trueup.receipt_row LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    workspace text COLLATE "default" := workspace_id;
    meter trueup.quotas := trueup.meter(quota);
    r trueup.resolved;
    stored trueup.counters;
    w trueup.counters;
    k trueup.used_keys;
    units bigint;
    receipt trueup.receipt_row;
BEGIN
    IF (amount BETWEEN 0 AND {{MOST}} AND length(key) BETWEEN 1 AND 255) IS NOT TRUE THEN
        PERFORM trueup.refuse_arguments(amount, 0);
    END IF;
    stored := trueup.lock_counter(workspace, meter);
    r := trueup.resolve(workspace, trueup.clock());
    w := trueup.running_window(r, meter, stored);
    k := trueup.recall(w, key);
    -- A key that is older than `settle` did not note its amount, and is taken to have counted this one.
    units := CASE WHEN k.key IS NULL THEN amount ELSE coalesce(amount - k.counted, 0) END;

    IF units = 0 THEN
        NULL;
    ELSIF k.key IS NULL THEN
        w := trueup.save_window(trueup.warned(trueup.counted(w, units, w.included, w.stop_at), meter.warn_at), stored);
        PERFORM trueup.remember(w, key, amount, amount, true);
    ELSIF k.window_id = w.id THEN
        w := trueup.counted(w, units, k.included, k.stop_at);
        w := trueup.save_window(CASE WHEN units > 0 THEN trueup.warned(w, meter.warn_at) ELSE w END, stored);
        PERFORM trueup.recount(k, units, spared => w.id);
    ELSE
        PERFORM trueup.recount(k, units, spared => NULL);
        w := trueup.running_window(r, meter, trueup.lock_counter(workspace, meter));
    END IF;

    IF amount = 0 THEN
        DELETE FROM trueup.used_keys AS u WHERE (u.workspace_id, u.quota, u.key) = (k.workspace_id, k.quota, k.key);
    ELSE
        UPDATE trueup.used_keys AS u SET counted = amount, is_settled = true
        WHERE (u.workspace_id, u.quota, u.key) = (k.workspace_id, k.quota, k.key);
    END IF;
    SELECT *, units = 0 AND (k.key IS NULL OR k.is_settled IS TRUE) INTO receipt FROM trueup.as_balance(w);
    RETURN receipt;
END $$;

CREATE OR REPLACE FUNCTION trueup.usage(workspace_id text) RETURNS SETOF trueup.usage_row
LANGUAGE plpgsql STABLE SECURITY DEFINER ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    workspace text COLLATE "default" := workspace_id;
    r trueup.resolved := trueup.resolved_now(workspace);
BEGIN
    RETURN QUERY
    SELECT key, 'limit', trueup.limit_used(key, workspace), value::bigint, value::bigint, NULL::timestamptz
    FROM jsonb_each_text(r.limits)
    UNION ALL
    SELECT u.* FROM trueup.quotas AS meter, trueup.window_now(r, meter) AS w, trueup.as_usage(w) AS u
    ORDER BY 2, 1;
END $$;

CREATE OR REPLACE FUNCTION trueup.balance(workspace_id text, quota text) RETURNS trueup.balance_row
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    w trueup.counters := trueup.window_now(trueup.resolved_now(workspace_id COLLATE "default"), trueup.meter(quota));
BEGIN
    RETURN trueup.as_balance(w);
END $$;

-- A stored window is shown as the running one has it: with today's end if it is that one, and closed if that one
-- has followed it.
CREATE OR REPLACE FUNCTION trueup.usage_windows(workspace_id text) RETURNS SETOF trueup.window_row
LANGUAGE plpgsql STABLE SECURITY DEFINER ROWS 10 SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    workspace text COLLATE "default" := workspace_id;
    r trueup.resolved := trueup.resolved_now(workspace);
    w trueup.counters;
    running trueup.counters;
    closed boolean;
BEGIN
    FOR w IN
        SELECT * FROM trueup.windows AS each WHERE each.workspace_id = workspace AND (id > 0 OR used > 0)
        ORDER BY quota, counted_from, id
    LOOP
        IF w.quota IS DISTINCT FROM running.quota THEN
            SELECT now.* INTO running FROM trueup.quotas AS meter, trueup.window_now(r, meter) AS now WHERE meter.name = w.quota;
        END IF;
        closed := (w.resets_at <= r.at) IS TRUE;
        IF w.id = running.id THEN
            w := running;
            closed := false;
        ELSIF w.series = running.series THEN
            w.resets_at := least(w.resets_at, running.counted_from);
            closed := true;
        END IF;
        RETURN NEXT ROW(
            w.quota, nullif(w.counted_from, '-infinity'), w.resets_at,
            CASE WHEN w.overage IS NULL THEN running.included ELSE w.included END, w.used, 0,
            trueup.overage_of(w, running.included, running.stop_at), 0, closed
        )::trueup.window_row;
    END LOOP;
END $$;
