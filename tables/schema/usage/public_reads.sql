-- Reading what has been used, and what is left. docs/sql.md describes each function.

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
    SELECT u.* FROM trueup.quotas AS line, trueup.window_now(workspace, line.name) AS w, trueup.as_usage(w) AS u
    ORDER BY 2, 1;
END $$;

CREATE OR REPLACE FUNCTION trueup.over_limits(share numeric DEFAULT 1) RETURNS TABLE (
    workspace_id text, name text, kind text, used bigint, included bigint, stop_at bigint, resets_at timestamptz
) LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    each record;
    after text[];
    onward text[] := '{}';
BEGIN
    WHILE onward IS NOT NULL LOOP
        after := onward;
        onward := NULL;
        FOR each IN SELECT s.place, s.workspace_id, (s.usage).* FROM trueup.over_limits_after(share, after, NULL) AS s LOOP
            IF each.workspace_id IS NULL THEN
                onward := each.place;
            ELSE
                workspace_id := each.workspace_id; name := each.name; kind := each.kind; used := each.used;
                included := each.included; stop_at := each.stop_at; resets_at := each.resets_at;
                RETURN NEXT;
            END IF;
        END LOOP;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION trueup.balance(workspace_id text, quota text) RETURNS trueup.balance_row
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN trueup.as_balance(trueup.window_now(workspace_id COLLATE "default", quota COLLATE "default"));
END $$;

CREATE OR REPLACE FUNCTION trueup.usage_windows(workspace_id text) RETURNS SETOF trueup.window_row
LANGUAGE plpgsql STABLE SECURITY DEFINER ROWS 10 SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    workspace text COLLATE "default" := workspace_id;
    w trueup.counters;
    running trueup.counters;
BEGIN
    FOR w IN
        SELECT * FROM trueup.windows AS each WHERE each.workspace_id = workspace AND (id > 0 OR used > 0) AND NOT is_idle
        ORDER BY quota, counted_from, id
    LOOP
        IF w.quota IS DISTINCT FROM running.quota THEN
            running := trueup.running_beside(w);
        END IF;
        RETURN NEXT trueup.as_window(w, running);
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION trueup.credits(workspace_id text) RETURNS SETOF trueup.lot_row
LANGUAGE plpgsql STABLE SECURITY DEFINER ROWS 10 SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    workspace text COLLATE "default" := workspace_id;
    changed trueup.lots[] := ARRAY(
        SELECT lot FROM trueup.quotas, trueup.stored_counter(workspace, name) AS stored,
            unnest(CASE WHEN NOT trueup.is_current(stored) THEN
                (trueup.worked_out(stored)).changed || trueup.lots_to_be(workspace, name)
            END) AS lot
    );
BEGIN
    RETURN QUERY
    SELECT shown.* FROM (
        SELECT lot FROM trueup.lots_of(workspace) AS lot
        WHERE id NOT IN (SELECT id FROM unnest(changed) WHERE id IS NOT NULL)
        UNION ALL
        SELECT lot FROM unnest(changed) AS lot
    ) AS lots, trueup.as_lot_row(lot, trueup.clock()) AS shown
    WHERE shown.amount > 0 ORDER BY shown.quota, shown.at, (lot).id;
END $$;

CREATE OR REPLACE FUNCTION trueup.member_usage(workspace_id text, quota text) RETURNS SETOF trueup.member_row
LANGUAGE plpgsql STABLE SECURITY DEFINER ROWS 10 SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_column
DECLARE
    w trueup.counters := trueup.window_now($1 COLLATE "default", $2 COLLATE "default");
BEGIN
    RETURN QUERY
    SELECT m.* FROM (
        SELECT member FROM trueup.member_counts
        WHERE (workspace_id, quota) = (w.workspace_id, w.quota) AND window_id = ANY (ARRAY[w.id, w.carried_from])
        UNION SELECT member FROM trueup.holds WHERE (workspace_id, quota) = (w.workspace_id, w.quota) AND member <> ''
        UNION SELECT member FROM trueup.member_caps WHERE (workspace_id, quota) = (w.workspace_id, w.quota)
    ) AS named, trueup.as_member(w, named.member) AS m
    WHERE m.used > 0 OR m.held > 0 OR m.cap IS NOT NULL ORDER BY m.member;
END $$;
