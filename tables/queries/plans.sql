-- name: catalogue
SELECT trueup.catalogue();

-- name: lapse_line
SELECT nullif(lapse_line, '-infinity') FROM trueup.freshness;

-- name: begin_catalogue
SELECT trueup.begin_catalogue();

-- name: store_catalogue
SELECT trueup.store_catalogue($1::text::jsonb);

-- name: prepare_moves
INSERT INTO trueup.moves SELECT * FROM trueup.needed_moves;
ANALYZE trueup.moves;

-- name: workspace_groups
-- Workspaces that have the same things stored are resolved once. One with a grant, an adjustment or arrears is a
-- group by itself. A payer who has lapsed is judged by what the next sync will give back.
WITH groups AS MATERIALIZED (
    SELECT key, count(*), min(workspace_id COLLATE "C") COLLATE "default" AS sample
    FROM trueup.workspaces AS w
    LEFT JOIN trueup.moves AS m USING (workspace_id, customer_id, synced_revision),
    LATERAL (
        SELECT CASE
            WHEN trueup.has_arrears(subscriptions) OR workspace_id IN (
                SELECT workspace_id FROM trueup.grants WHERE coalesce(until, 'infinity') > now()
                UNION ALL SELECT workspace_id FROM trueup.adjustments
            ) THEN ROW(workspace_id)::text
            ELSE ROW(
                w.plan, w.seats, w.reason, w.status,
                ARRAY(SELECT s - '{id,created,cancels}'::text[] FROM jsonb_array_elements(subscriptions) AS s)
            )::text
        END COLLATE "C"
    ) AS alike (key)
    -- One that was written after the moves were worked out has none yet, and must not speak for those that have.
    GROUP BY key, m.reason IS NULL
)
SELECT md5(key) AS key, count, stored_plan IS NOT NULL AS pays, (sources[1]).kind AS source, synced_plan, effective_plan,
       addons, limits || features AS values,
       (
           SELECT coalesce(jsonb_object_agg(name, allowances -> name || jsonb_build_object('days', trueup.days_in(
               coalesce(allowances -> name ->> 'resets', resets),
               trueup.length_of(trueup.billing_period(subscriptions, dates, (payer).subscription_id))
           ))), '{}') FROM trueup.quotas
       ) AS quotas,
       ARRAY(
           SELECT plan FROM trueup.grants WHERE workspace_id = sample AND coalesce(until, 'infinity') > now()
           UNION ALL SELECT only_on FROM trueup.adjustments
           WHERE workspace_id = sample AND coalesce(until, 'infinity') > now() AND only_on IS NOT NULL
       ) AS named_plans
FROM groups, trueup.resolve(sample, trueup.clock(), is_fresh => true)
WHERE synced_plan IN (SELECT name FROM trueup.plans); -- It is not for such a one whose plan is being dropped.

-- name: running_counts
-- What is used of these quotas in the running windows.
SELECT c.workspace_id, meter.name AS quota, w.used
FROM trueup.counters AS c JOIN trueup.quotas AS meter ON meter.name = c.quota,
    trueup.running_window(trueup.resolve(c.workspace_id, trueup.clock(), is_fresh => true), meter, c) AS w
WHERE c.quota = ANY ($1) AND w.used > 0;

-- name: lapsed_since
-- Those that have lapsed, and would not have if the lapse line were $1.
SELECT count(*) FROM trueup.lapses($1, (SELECT lapse_line FROM trueup.freshness)) WHERE has_less;

-- name: names_in_use
SELECT resource AS name, 'limits' AS kind, relation::text, 0 AS adjusted FROM trueup.enforced_limits
UNION ALL
SELECT name, kind, NULL, count(DISTINCT workspace_id) FROM trueup.adjustments
WHERE coalesce(until, 'infinity') > now() GROUP BY 1, 2
ORDER BY 3, 1;

-- name: switch_catalogue
-- A missing synchronous standby must not keep the switch lock held. The next commit waits for it instead.
SET LOCAL synchronous_commit = local;
SELECT trueup.switch_catalogue();

-- name: make_next_moves
SELECT trueup.make_next_moves();
