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

-- name: pretend_all_fresh
SAVEPOINT pretence;
UPDATE trueup.config SET extended_until = 'infinity';

-- name: stop_pretending
ROLLBACK TO pretence;

-- name: workspace_groups
-- Workspaces that have the same things stored are resolved once. One with a grant, an adjustment or arrears is a
-- group by itself.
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
                w.plan, w.seats, w.reason, w.status, override_plan, override_seats, override_until > now(),
                ARRAY(SELECT s - '{id,created,cancels}'::text[] FROM jsonb_array_elements(subscriptions) AS s)
            )::text
        END COLLATE "C"
    ) AS alike (key)
    -- One that was written after the moves were worked out has none yet, and must not speak for those that have.
    GROUP BY key, m.reason IS NULL
)
SELECT md5(key) AS key, count, stored_plan IS NOT NULL AS pays, source, synced_plan, effective_plan, addons, quota_stops,
       limits || quotas || features AS values,
       ARRAY(
           SELECT plan FROM trueup.grants WHERE workspace_id = sample AND coalesce(until, 'infinity') > now()
           UNION ALL SELECT only_on FROM trueup.adjustments
           WHERE workspace_id = sample AND coalesce(until, 'infinity') > now() AND only_on IS NOT NULL
       ) AS named_plans
FROM groups, LATERAL (SELECT * FROM trueup.standing WHERE workspace_id = sample LIMIT 1) AS s
WHERE effective_plan IS NOT NULL; -- As it is for such a one whose plan is being dropped.

-- name: lapsed_since
-- Those that have lapsed, and would not have if the lapse line were $1.
SELECT count(*) FROM trueup.payers_by_age($1, (SELECT lapse_line FROM trueup.freshness)) AS p
WHERE (SELECT lapsed FROM trueup.standing WHERE workspace_id = p.workspace_id);

-- name: names_in_use
SELECT resource AS name, 'limits' AS kind, relation::text, 0 AS adjusted FROM trueup.enforced_limits
UNION ALL
SELECT name, kind, NULL, count(*) FROM trueup.adjustments WHERE coalesce(until, 'infinity') > now() GROUP BY 1, 2
ORDER BY 3, 1;

-- name: switch_catalogue
-- A missing synchronous standby must not keep the switch lock held. The next commit waits for it instead.
SET LOCAL synchronous_commit = local;
SELECT trueup.switch_catalogue();

-- name: make_next_moves
SELECT trueup.make_next_moves();
