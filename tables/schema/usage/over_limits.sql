-- Who has used a share of a limit or a quota. Working out a million workspaces would take minutes, so each step first bounds
-- what they may have used and what they have at least, for many at once. Only those whom that leaves in doubt are worked out.
-- A bound that is too loose costs time. One that is too tight would hide a workspace.

-- The least that a plan gives of each limit and quota, in any state. NULL is unlimited.
CREATE OR REPLACE FUNCTION trueup.least_of(plan text, seats bigint) RETURNS jsonb LANGUAGE sql STABLE RETURN (
    SELECT jsonb_object_agg(name, amount) FROM (
        SELECT v.name, min(v.amount::bigint)
        FROM trueup.plans AS p, unnest(''::text || trueup.names_in(p.states)) AS state,
            trueup.with_plan(trueup.source('stripe', p.name, seats, false, ARRAY[state]), p) AS s, LATERAL (
                SELECT * FROM jsonb_each_text(s.limits) UNION ALL SELECT key, value ->> 'included' FROM jsonb_each(s.allowances)
            ) AS v (name, amount)
        WHERE p.name = least_of.plan GROUP BY 1
    ) AS each (name, amount)
);

-- The places of those totals that may have reached the share. Trials, grants and add-ons lower nothing, so a workspace has
-- at least its stored plan, unless an operator has said otherwise or that plan may be out of date.
CREATE OR REPLACE FUNCTION trueup.in_doubt(share numeric, ids text[], names text[], totals numeric[]) RETURNS SETOF bigint
LANGUAGE sql STABLE AS $$
    WITH given AS MATERIALIZED (
        SELECT g.*, coalesce(w.plan, (SELECT base_plan FROM trueup.config)) AS plan, coalesce(w.seats, 1) AS seats, (
            w.is_outdated OR g.id IN (SELECT workspace_id FROM trueup.grants WHERE is_override)
            OR (SELECT true FROM trueup.adjustments WHERE (workspace_id, name) = (g.id, g.name) LIMIT 1)
        ) IS TRUE AS may_have_less
        FROM unnest(ids, names, totals) WITH ORDINALITY AS g (id, name, total, place)
        LEFT JOIN LATERAL (
            SELECT plan, seats, catalogue_version < (SELECT catalogue_version FROM trueup.config) OR (plan IS NOT NULL AND (
                trueup.has_arrears(subscriptions) OR synced.at <= (SELECT lapse_line FROM trueup.freshness)
            )) AS is_outdated
            FROM trueup.workspaces AS w, trueup.last_sync(w) AS synced WHERE workspace_id = g.id LIMIT 1
        ) AS w ON true
        WHERE total > 0
    ), floors AS MATERIALIZED (
        SELECT jsonb_object_agg(plan || ' ' || seats, trueup.least_of(plan, seats)) AS by_plan
        FROM (SELECT DISTINCT plan, seats FROM given) AS alike
    )
    SELECT place FROM given
    WHERE may_have_less OR total >= share * ((SELECT by_plan FROM floors) #>> ARRAY[plan || ' ' || seats, name])::numeric
    ORDER BY place
$$;

-- The next counters, each with the most that its running window can have used. That is a window whose end is still to come,
-- but for a trial, a test clock, and a quota whose kind of window may have changed: there it may follow from any.
CREATE OR REPLACE FUNCTION trueup.counters_after(workspace text, name text, cap integer)
RETURNS TABLE (id text, quota text, total numeric) LANGUAGE sql STABLE AS $$
    WITH lines AS MATERIALIZED (
        SELECT q.name, q.resets, EXISTS (
            SELECT FROM trueup.plans, jsonb_path_query(jsonb_build_array(quotas, states), 'strict $.**') AS part
            WHERE part -> q.name ->> 'resets' <> q.resets
        ) AS varies
        FROM trueup.quotas AS q
    )
    SELECT c.workspace_id, c.quota, CASE
        WHEN line.name IS NULL THEN 0
        WHEN line.varies OR c.series = 'unknown'
            OR (c.series <> line.resets AND (trueup.is_calendar(c.series) OR trueup.is_calendar(line.resets)))
            OR (SELECT true FROM trueup.adjustments AS a WHERE (a.workspace_id, a.name) = (c.workspace_id, c.quota) LIMIT 1)
            OR (SELECT true FROM trueup.grants WHERE workspace_id = c.workspace_id AND is_trial AND until > trueup.clock() LIMIT 1)
            OR (
                SELECT subscriptions @> '[{"status": "trialing"}]' OR dates @? '$.*.test_clock' FROM trueup.workspaces
                WHERE workspace_id = c.workspace_id AND NOT trueup.is_calendar(line.resets)
            )
        THEN (SELECT max(used) FROM trueup.windows AS w WHERE (w.workspace_id, w.quota) = (c.workspace_id, c.quota))
        ELSE greatest(CASE WHEN c.resets_at <= trueup.clock() THEN 0 ELSE c.used END, (
            SELECT max(used) FROM trueup.kept_windows AS w
            WHERE (w.workspace_id, w.quota) = (c.workspace_id, c.quota)
                AND (w.quota, resets_at) > (c.quota, trueup.clock()) -- So written, it cannot read everybody's by their end.
        ))
    END
    FROM (
        SELECT workspace_id, quota, series, used, resets_at FROM trueup.counters
        WHERE (workspace_id, quota) > (workspace, counters_after.name) ORDER BY 1, 2 LIMIT cap
    ) AS c
    LEFT JOIN lines AS line ON line.name = c.quota
    ORDER BY 1, 2
$$;

-- The same for a guard. One that cannot count has nothing to say, as in `usage`.
CREATE OR REPLACE FUNCTION trueup.guarded_after(g trueup.guard_counts, workspace text, cap integer)
RETURNS TABLE (id text, total numeric) LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF trueup.totals_query(g.resource, false, g.guard) IS NULL THEN -- From here on, it cannot be dropped.
        RETURN;
    ELSIF to_regproc(format('trueup_limits.%I', g.guard || '_list')) IS NULL THEN
        RAISE EXCEPTION 'the guard for % on % is too old to list its workspaces', g.resource, g.relation
            USING ERRCODE = 'object_not_in_prerequisite_state', HINT = 'As its owner, run SELECT trueup.restore_limits().';
    END IF;
    BEGIN
        RETURN QUERY EXECUTE format('SELECT * FROM trueup_limits.%I($1, $2)', g.guard || '_list') USING workspace, cap;
    EXCEPTION WHEN syntax_error_or_access_rule_violation THEN
        RAISE WARNING 'the guard for % on % cannot count', g.resource, g.relation USING HINT = 'Run `trueup doctor`.';
    END;
END $$;

-- Of a resource's guards, the one that counts most for a workspace. Only that one lists it.
CREATE OR REPLACE FUNCTION trueup.chief_guard(resource text, workspace text, OUT chief name) LANGUAGE plpgsql STABLE AS $$
DECLARE
    g record;
    total numeric;
    most numeric := 0;
BEGIN
    FOR g IN SELECT * FROM trueup.guard_counts AS c WHERE c.resource = $1 AND view IS NOT NULL ORDER BY guard LOOP
        EXECUTE format('SELECT max(total) FROM trueup_limits.%I($1, NULL)', g.function) INTO total USING workspace;
        IF total > most THEN
            most := total;
            chief := g.guard;
        END IF;
    END LOOP;
END $$;

-- One step, which gives at most `cap` rows. It goes through the counters, and then through each guard. A place is {guard, last
-- workspace, last quota}, with an empty guard for the counters; NULL is the start. If there may be more, the last row has
-- only the place to go on from.
CREATE OR REPLACE FUNCTION trueup.over_limits_after(share numeric, after text[], cap integer)
RETURNS TABLE (place text[], workspace_id text, usage trueup.usage_row)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off SET enable_seqscan = off
SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    step CONSTANT integer := 2000;
    source name := coalesce(after[1], '');
    -- Under an argument's own collation, as that of a guard's name, our indexes would be of no use.
    last text[] COLLATE "default" := after;
    g trueup.guard_counts := (SELECT c FROM trueup.guard_counts AS c WHERE guard = source);
    guards integer := (SELECT count(*) FROM trueup.guard_counts WHERE resource = g.resource);
    ids text[] COLLATE "default";
    names text[] COLLATE "default";
    totals numeric[];
    n integer;
BEGIN
    PERFORM trueup.refuse_argument('the share must be a number from 0 up', 'Give 0.8 for 80%.') WHERE (share >= 0) IS NOT TRUE;
    IF source = '' THEN
        SELECT array_agg(id), array_agg(quota), array_agg(total) INTO ids, names, totals
        FROM trueup.counters_after(coalesce(last[2], ''), coalesce(last[3], ''), step);
    ELSIF g.guard IS NOT NULL THEN
        -- A pool's total is at most so many times its greatest part.
        SELECT array_agg(id), array_agg(g.resource), array_agg(total * guards) INTO ids, names, totals
        FROM trueup.guarded_after(g, last[2], step);
    END IF;

    FOR n IN SELECT trueup.in_doubt(share, ids, names, totals) LOOP
        workspace_id := ids[n];
        place := ARRAY[source::text, ids[n], names[n]];
        IF source = '' THEN
            usage := (SELECT u FROM trueup.window_now(ids[n], names[n]) AS w, trueup.as_usage(w) AS u);
        ELSE
            usage := ROW(g.resource, 'limit', trueup.as_count(totals[n]), NULL, NULL, NULL);
            usage.included := (trueup.resolved_now(ids[n])).limits ->> g.resource;
            usage.stop_at := usage.included;
            IF guards > 1 THEN
                usage.used := trueup.limit_used(g.resource, ids[n]);
                CONTINUE WHEN usage.used IS NULL OR trueup.chief_guard(g.resource, ids[n]) <> g.guard;
            END IF;
        END IF;
        CONTINUE WHEN (usage.used > 0 AND usage.used >= share * usage.included) IS NOT TRUE;
        RETURN NEXT;
        cap := cap - 1;
        EXIT WHEN cap = 0;
    END LOOP;

    workspace_id := NULL;
    usage := NULL;
    place := CASE
        WHEN cap = 0 THEN place
        WHEN cardinality(ids) = step THEN ARRAY[source::text, ids[step], names[step]]
        ELSE (SELECT ARRAY[guard::text] FROM trueup.guard_counts WHERE guard > source ORDER BY guard LIMIT 1)
    END;
    IF place IS NOT NULL THEN
        RETURN NEXT;
    END IF;
END $$;
