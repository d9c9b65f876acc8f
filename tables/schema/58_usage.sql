-- Reading what has been used, and pruning it.

-- The running window, for a reader.
CREATE OR REPLACE FUNCTION trueup.window_now(r trueup.resolved, meter trueup.quotas) RETURNS trueup.counters
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
DECLARE
    stored trueup.counters;
BEGIN
    SELECT * INTO stored FROM trueup.counters WHERE (workspace_id, quota) = (r.workspace_id, meter.name);
    stored.workspace_id := r.workspace_id;
    stored.quota := meter.name;
    RETURN trueup.running_window(r, meter, stored);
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

-- Deletes up to `cap` of each kind of expired row, and returns whether there may be more. It skips what is held.
CREATE OR REPLACE FUNCTION trueup.prune_usage(history_age interval, cap integer) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    -- A window says when the next one ends, so it outlasts that however short the history is.
    expired timestamptz := now() - greatest(history_age, '35 days');
    keys integer;
    windows integer;
    counters integer := 0;
    stored trueup.counters;
    w trueup.counters;
BEGIN
    DELETE FROM trueup.suspensions;
    DELETE FROM trueup.used_keys WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM trueup.used_keys WHERE expires_at <= now() LIMIT cap FOR UPDATE SKIP LOCKED
    ));
    GET DIAGNOSTICS keys = ROW_COUNT;
    DELETE FROM trueup.kept_windows WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM trueup.kept_windows WHERE resets_at < expired LIMIT cap FOR UPDATE SKIP LOCKED
    ));
    GET DIAGNOSTICS windows = ROW_COUNT;
    -- Fewer, since each is resolved while it is held: a change of plan may have brought it into a longer window.
    FOR stored IN SELECT * FROM trueup.counters WHERE resets_at < expired LIMIT cap / 20 + 1 FOR UPDATE SKIP LOCKED LOOP
        counters := counters + 1;
        SELECT running.* INTO w
        FROM trueup.quotas AS meter, trueup.running_window(trueup.resolved_now(stored.workspace_id), meter, stored) AS running
        WHERE meter.name = stored.quota;
        IF w.used > 0 AND (w.resets_at < expired) IS NOT TRUE THEN
            PERFORM trueup.save_window(w, stored);
        ELSE
            DELETE FROM trueup.counters WHERE (workspace_id, quota) = (stored.workspace_id, stored.quota);
        END IF;
    END LOOP;
    RETURN cap IN (keys, windows) OR counters > cap / 20;
END $$;
