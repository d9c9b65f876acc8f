-- What a workspace may do, in its one place: `choices` picks the plan, and `resolution` works out the values.
--
-- Whatever ends with time is worked out here, on reading, so it holds with every process dead. The views call no
-- function of ours, because whoever reads an application's own view over them would need the right to execute it.
-- OFFSET 0 makes Postgres work a step out once, where it would copy the step's text to each place that uses it.

-- Now, and the moment that trueup.standing_at asks about. Any role can write that setting, so all else says `is_now`.
CREATE OR REPLACE VIEW trueup.moments AS
SELECT true AS is_now, statement_timestamp() AS at
UNION ALL
SELECT false, nullif(current_setting('trueup.moment', true), '')::timestamptz;

-- The plan is the override. Otherwise it is the highest of Stripe's, while fresh, and the running grants and trials,
-- or else the first plan. The row with an empty id stands for every workspace that trueup has never heard of.
CREATE OR REPLACE VIEW trueup.choices AS
SELECT
    moment.is_now,
    moment.at,
    w.workspace_id,
    w.customer_id,
    p.name AS effective_plan,
    source.name AS source,
    CASE
        WHEN source.name IN ('override', 'trial', 'granted') THEN source.name
        ELSE said.reason
    END AS reason_if_fresh,
    coalesce(said.plan, f.base_plan) AS synced_plan,
    said.subscription_id,
    said.status,
    w.synced_at,
    sync.fresh_until,
    w.revision,
    w.synced_revision,
    sync.is_stale,
    -- Whether the choice would give less without a fresh sync.
    offer.wins AND (
        NOT offer.ties OR (p.per_seat <> '{}' AND said.seats > coalesce(g.seats, 1))
        OR (g.is_trial AND p.states ? 'trialing' AND said.status IS DISTINCT FROM 'trialing')
    ) IS TRUE AS plan_needs_sync,
    CASE source.name
        WHEN 'override' THEN w.override_seats
        WHEN 'stripe' THEN greatest(said.seats, CASE WHEN offer.ties THEN g.seats END)
        ELSE g.seats
    END AS seats,
    -- The `when` that applies. A tied grant removes it.
    CASE
        WHEN source.name = 'trial' THEN 'trialing'
        WHEN source.name = 'stripe' AND (NOT offer.ties OR g.is_trial) THEN said.status
        WHEN source.name = 'none' AND said.reason = 'inactive' THEN said.status
    END AS state,
    p.limits, p.per_seat, p.quotas, p.features, p.states, p.statuses, p.grace,
    offer.ties, g.seats AS granted_seats, g.until AS granted_until, g.is_trial,
    said.seats AS paid_seats, said.addons, said.phase, said.plan IS NOT NULL AS has_paid_plan,
    w.subscriptions, w.dates, w.override_plan, w.override_until, f.unextended_line,
    -- As in the row, and so NULL unless it pays.
    w.plan AS stored_plan
FROM (
    SELECT workspace_id, customer_id, plan, seats, subscription_id, status, reason, addons, phases, subscriptions, dates,
           synced_at, override_plan, override_seats, override_until, revision, synced_revision
    FROM trueup.synced_rows
    UNION ALL
    SELECT '', NULL, NULL, NULL, NULL, NULL, 'unlinked', NULL, NULL, NULL, NULL,
           NULL, NULL, NULL, NULL, 0::bigint, 0::bigint
) AS w
CROSS JOIN trueup.freshness AS f
CROSS JOIN trueup.moments AS moment
LEFT JOIN trueup.moves AS m
    ON (m.workspace_id, m.customer_id, m.synced_revision) = (w.workspace_id, w.customer_id, w.synced_revision)
-- What Stripe's word gives: by the row, by its move if it has one, and by the moment's phase if it has several.
CROSS JOIN LATERAL (
    SELECT
        nullif(
            CASE WHEN phase IS NOT NULL THEN phase ->> 'plan' WHEN m.reason IS NULL THEN w.plan ELSE m.plan END,
            f.base_plan
        ) AS plan,
        CASE WHEN phase IS NOT NULL THEN (phase ->> 'seats')::bigint WHEN m.reason IS NULL THEN w.seats ELSE m.seats END
            AS seats,
        coalesce(phase ->> 'subscription_id', m.subscription_id, w.subscription_id) AS subscription_id,
        coalesce(phase ->> 'status', m.status, w.status) AS status,
        coalesce(phase ->> 'reason', m.reason, w.reason) AS reason,
        CASE WHEN m.reason IS NULL THEN w.addons ELSE m.addons END AS addons,
        phase
    FROM (
        SELECT jsonb_path_query_first(
            CASE WHEN m.reason IS NULL THEN w.phases ELSE m.phases END,
            '$[*] ? (@.until == null || @.until > $at)', jsonb_build_object('at', extract(epoch FROM moment.at))
        ) OFFSET 0
    ) AS running (phase)
    OFFSET 0
) AS said
CROSS JOIN LATERAL (
    SELECT until, until <= moment.at FROM (
        SELECT CASE WHEN w.synced_at IS NOT NULL THEN greatest(w.synced_at + f.freshness, f.extended_until) END
    ) AS fresh (until)
) AS sync (fresh_until, is_stale)
LEFT JOIN LATERAL (
    SELECT plan, is_trial, seats, until, rank FROM trueup.grants JOIN trueup.plans ON name = plan
    WHERE workspace_id = w.workspace_id AND coalesce(until, 'infinity') > moment.at
    ORDER BY rank DESC, is_trial LIMIT 1
) AS g ON true
CROSS JOIN LATERAL (
    SELECT overridden, NOT overridden AND (said.plan = g.plan) IS TRUE AS ties, NOT overridden AND CASE
        WHEN g.plan IS NULL OR said.plan IS NULL THEN said.plan IS NOT NULL
        ELSE (SELECT rank FROM trueup.plans WHERE name = said.plan) >= g.rank
    END AS wins
    FROM (
        SELECT CASE
            WHEN w.override_plan IS NULL OR w.override_until <= moment.at THEN false
            ELSE (SELECT true FROM trueup.plans WHERE name = w.override_plan) IS TRUE
        END OFFSET 0
    ) AS override (overridden)
    OFFSET 0
) AS offer
CROSS JOIN LATERAL (
    SELECT CASE
        WHEN offer.overridden THEN 'override'
        WHEN offer.wins AND NOT sync.is_stale THEN 'stripe'
        WHEN g.is_trial THEN 'trial'
        WHEN g.plan IS NOT NULL THEN 'granted'
        ELSE 'none'
    END OFFSET 0
) AS source (name)
LEFT JOIN trueup.plans AS p ON p.name = CASE source.name
    WHEN 'override' THEN w.override_plan WHEN 'stripe' THEN said.plan ELSE coalesce(g.plan, f.base_plan)
END;

-- No row unless the workspace's stored row is the whole answer, with nothing to choose or work out, seats apart.
-- Postgres sets up each step of a query even if it never runs, so the hot reads try this first; it is inlined.
-- Whatever the resolution comes to read must be ruled out here.
CREATE OR REPLACE FUNCTION trueup.if_plain(workspace text) RETURNS TABLE (
    at timestamptz, customer_id text, plan text, limits jsonb, per_seat jsonb, quotas jsonb, reason text, subscription_id text,
    status text, dates jsonb, synced_at timestamptz, fresh_until timestamptz, revision bigint, synced_revision bigint
) LANGUAGE sql STABLE ROWS 1 AS $$
    SELECT at, customer_id, p.name, limits, per_seat, quotas, coalesce(reason, 'unlinked'), subscription_id, status,
           dates, synced_at, fresh.until, coalesce(revision, 0), coalesce(synced_revision, 0)
    FROM trueup.synced_rows AS w RIGHT JOIN trueup.freshness AS f ON workspace_id = workspace
    JOIN trueup.plans AS p ON p.name = coalesce(w.plan, f.base_plan)
    JOIN trueup.moments ON is_now,
    LATERAL (SELECT CASE WHEN synced_at IS NOT NULL THEN greatest(synced_at + freshness, extended_until) END) AS fresh (until)
    WHERE (w.plan IS NULL OR fresh.until > at)
        AND override_plan IS NULL AND phases IS NULL AND addons IS NULL AND NOT states ?| ARRAY[status, 'collection_paused']
        AND NOT EXISTS (SELECT FROM trueup.moves WHERE workspace_id = workspace)
        AND NOT EXISTS (SELECT FROM trueup.adjustments WHERE workspace_id = workspace)
        AND NOT EXISTS (SELECT FROM trueup.grants WHERE workspace_id = workspace AND coalesce(until, 'infinity') > at OFFSET 0)
$$;

-- The plan's values, then `when`, seats, add-ons and adjustments. In sums, unlimited is infinity.
CREATE OR REPLACE VIEW trueup.resolution AS
SELECT
    c.is_now,
    c.workspace_id,
    c.customer_id,
    c.effective_plan,
    CASE WHEN counted.addons = '{}' AND listed.per_seat || adjusted.per_seat = '{}' THEN listed.limits || adjusted.limits
    ELSE (
        SELECT coalesce(jsonb_object_agg(key, CASE WHEN total < 'Infinity' THEN least(total, {{MOST}}) END), '{}')
        FROM (
            SELECT key, sum(coalesce(value::numeric, 'Infinity') * units + per_seat * coalesce(c.seats, 1)) AS total
            FROM (
                SELECT key, value, 1, coalesce((listed.per_seat || adjusted.per_seat ->> key)::numeric, 0)
                FROM jsonb_each_text(listed.limits || adjusted.limits)
                UNION ALL
                SELECT key, value, (counted.addons -> name)::numeric, 0 FROM trueup.addons, jsonb_each_text(limits)
                WHERE counted.addons ? name AND NOT adjusted.limits ? key
            ) AS parts (key, value, units, per_seat)
            GROUP BY key
        ) AS totals
    ) END AS limits,
    CASE WHEN c.is_stale AND sync.is_needed THEN 'stale' ELSE c.reason_if_fresh END AS reason,
    c.synced_plan,
    c.subscription_id,
    c.status,
    c.synced_at,
    c.fresh_until,
    c.revision,
    c.synced_revision,

    listed.features || CASE WHEN counted.addons = '{}' THEN '{}' ELSE (
        SELECT coalesce(jsonb_object_agg(key, value ORDER BY rank), '{}') FROM trueup.addons, jsonb_each(features)
        WHERE counted.addons ? name
    ) END || adjusted.features AS features,
    quota.included AS quotas,
    counted.addons,
    c.seats,
    item.price_id,
    to_timestamp((c.dates #> ARRAY[c.subscription_id, 'periods', item.price_id, 'start'])::bigint) AS period_start,
    to_timestamp((c.dates #> ARRAY[c.subscription_id, 'periods', item.price_id, 'end'])::bigint) AS period_end,
    CASE
        WHEN c.source = 'trial' THEN c.granted_until
        WHEN c.has_paid_plan AND c.status = 'trialing'
            THEN to_timestamp((c.dates #> ARRAY[c.subscription_id, 'trial_end'])::bigint)
    END AS trial_end,
    to_timestamp((c.phase ->> 'grace_until')::float8) AS grace_until,
    CASE WHEN c.status <> ALL ({{ENDED}}) THEN to_timestamp(CASE item.subscription ->> 'cancels'
        -- Items may differ in their periods, and then the first to end is the subscription's.
        WHEN 'period_end' THEN (
            SELECT min((value -> 'end')::bigint) FROM jsonb_each(c.dates #> ARRAY[c.subscription_id, 'periods'])
        )
        ELSE (item.subscription -> 'cancels')::bigint
    END) END AS cancel_at,
    least(
        CASE WHEN c.source = 'override' THEN c.override_until END,
        CASE WHEN c.source IN ('trial', 'granted') OR (c.ties AND NOT c.is_trial AND (
            c.granted_seats > c.paid_seats OR c.states ? c.status OR (item.is_paused AND c.states ? 'collection_paused')
        )) THEN c.granted_until END,
        CASE WHEN c.source = 'stripe' OR counted.addons <> '{}' THEN c.fresh_until END,
        to_timestamp((c.phase ->> 'until')::float8),
        bought.until,
        adjusted.until
    ) AS changes_at,

    -- The rest is trueup's own.
    quota.stop_at AS quota_stops,
    c.source,
    ARRAY(SELECT name FROM unnest(ARRAY[c.state, layer.paused_state]) AS name WHERE c.states ? name) AS states,
    adjusted.limits || adjusted.quotas || adjusted.features AS adjusted,
    c.stored_plan,
    sync.is_needed AS needs_sync,
    c.is_stale AND sync.is_needed AS lapsed,
    sync.is_needed AND c.synced_at <= c.unextended_line AS needs_extension,
    -- When it has less than it pays for if nothing syncs; NULL for never. An override or a grant puts that off.
    CASE
        WHEN sync.is_needed THEN c.fresh_until
        WHEN c.has_paid_plan THEN nullif(greatest(c.fresh_until, coalesce(
            CASE WHEN c.source = 'override' THEN c.override_until ELSE c.granted_until END, 'infinity'
        )), 'infinity')
    END AS lapses_at,
    c.at,
    c.dates -> c.subscription_id AS subscription_dates,
    -- A window is the plan's until a later step names another.
    (
        SELECT jsonb_object_agg(key, value ->> 'resets' ORDER BY step) FROM unnest(ARRAY[
            c.quotas, layer.first -> 'quotas', layer.last -> 'quotas', adjusted.quotas
        ]) WITH ORDINALITY AS steps (quotas, step), jsonb_each(steps.quotas)
        WHERE value ->> 'resets' IS NOT NULL
    ) AS quota_resets
FROM trueup.choices AS c
-- The subscription that the row names, and its item that gives Stripe's plan.
CROSS JOIN LATERAL (
    SELECT subscription, subscription ? 'collection_paused' AS is_paused, (
        SELECT jsonb_path_query_first(
            subscription, '$.items[*] ? (@.price == $ids[*] || @.product == $ids[*]).price',
            jsonb_build_object('ids', prices || products)
        ) #>> '{}'
        FROM trueup.plans WHERE name = c.synced_plan
    ) AS price_id
    FROM (
        SELECT jsonb_path_query_first(c.subscriptions, '$[*] ? (@.id == $id)', jsonb_build_object('id', c.subscription_id))
        OFFSET 0
    ) AS named (subscription)
    OFFSET 0
) AS item
CROSS JOIN LATERAL (
    SELECT paused_state, coalesce(c.states -> c.state, '{}') AS first, coalesce(c.states -> paused_state, '{}') AS last
    FROM (
        SELECT CASE WHEN c.source = 'stripe' AND c.state IS NOT NULL AND item.is_paused THEN 'collection_paused' END
    ) AS paused (paused_state)
    OFFSET 0
) AS layer
CROSS JOIN LATERAL (
    SELECT
        c.limits || coalesce(first -> 'limits', '{}') || coalesce(last -> 'limits', '{}') AS limits,
        c.per_seat || coalesce(first -> 'per_seat', '{}') || coalesce(last -> 'per_seat', '{}') AS per_seat,
        c.quotas || coalesce(first -> 'quotas', '{}') || coalesce(last -> 'quotas', '{}') AS quotas,
        c.features || coalesce(first -> 'features', '{}') || coalesce(last -> 'features', '{}') AS features
    OFFSET 0
) AS listed
-- The add-ons that go with this plan, on subscriptions that it accepts. They count while the row is fresh.
CROSS JOIN LATERAL (
    SELECT jsonb_object_agg(name, units) AS addons, min(until) AS until FROM (
        SELECT name, sum(units) AS units, min(grace.until) AS until
        FROM jsonb_to_recordset(c.addons) AS held (name text, units bigint, status text, past_due_since float8)
        JOIN trueup.addons USING (name),
        LATERAL (SELECT to_timestamp(past_due_since) + c.grace) AS grace (until)
        WHERE c.addons IS NOT NULL AND c.effective_plan = ANY (plans) AND (status = ANY (c.statuses) OR until > c.at)
        GROUP BY name
    ) AS each_addon
) AS bought
CROSS JOIN LATERAL (SELECT CASE WHEN c.is_stale THEN '{}' ELSE coalesce(bought.addons, '{}') END) AS counted (addons)
CROSS JOIN LATERAL (SELECT c.plan_needs_sync OR bought.addons IS NOT NULL) AS sync (is_needed)
CROSS JOIN LATERAL (
    SELECT
        coalesce(jsonb_object_agg(name, value) FILTER (WHERE kind = 'limits'), '{}') AS limits,
        coalesce(jsonb_object_agg(name, per_seat) FILTER (WHERE per_seat > 0 OR listed.per_seat ? name), '{}') AS per_seat,
        coalesce(jsonb_object_agg(name, value) FILTER (WHERE kind = 'quotas'), '{}') AS quotas,
        coalesce(jsonb_object_agg(name, value) FILTER (WHERE kind = 'features'), '{}') AS features,
        min(until) AS until
    FROM trueup.adjustments
    WHERE workspace_id = c.workspace_id AND coalesce(until, 'infinity') > c.at
        AND coalesce(only_on = c.effective_plan, true)
        AND CASE kind WHEN 'limits' THEN c.limits WHEN 'quotas' THEN c.quotas ELSE c.features END ? name
) AS adjusted
LEFT JOIN LATERAL (
    SELECT
        coalesce(jsonb_object_agg(key, CASE WHEN included < 'Infinity' THEN least(included, {{MOST}}) END), '{}') AS included,
        coalesce(jsonb_object_agg(key, CASE WHEN stop_at < 'Infinity' THEN least(stop_at, {{MOST}}) END), '{}') AS stop_at
    FROM (
        SELECT key,
               sum(coalesce((value ->> 'included')::numeric, 'Infinity') * units) AS included,
               sum(coalesce((value ->> 'stop_at')::numeric, 'Infinity') * units) AS stop_at
        FROM (
            SELECT key, value, 1 FROM jsonb_each(listed.quotas || adjusted.quotas)
            UNION ALL
            SELECT key, value, (counted.addons -> name)::numeric FROM trueup.addons, jsonb_each(quotas)
            WHERE counted.addons <> '{}' AND counted.addons ? name AND NOT adjusted.quotas ? key
        ) AS parts (key, value, units)
        GROUP BY key
    ) AS totals
) AS quota ON true;

CREATE OR REPLACE VIEW trueup.standing AS SELECT * FROM trueup.resolution WHERE is_now;

-- What time alone will have made of a workspace by then.
CREATE OR REPLACE FUNCTION trueup.standing_at(workspace text, moment timestamptz) RETURNS SETOF trueup.resolution
LANGUAGE plpgsql SET jit = off AS $$
BEGIN
    PERFORM set_config('trueup.moment', moment::text, true);
    RETURN QUERY SELECT * FROM trueup.resolution WHERE NOT is_now AND workspace_id = workspace COLLATE "default";
END $$;
