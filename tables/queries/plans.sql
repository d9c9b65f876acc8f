-- name: catalogue
SELECT c.freshness, c.ignored, jsonb_agg(p ORDER BY p.rank) AS plans
FROM trueup.plans AS p, trueup.config AS c GROUP BY 1, 2;

-- name: lapse_line
SELECT nullif(lapse_line, '-infinity') FROM trueup.freshness;

-- name: begin_catalogue
SELECT trueup.begin_catalogue();

-- name: clear_plans
DELETE FROM trueup.plans;

-- name: add_plan
INSERT INTO trueup.plans (name, rank, prices, products, statuses, limits, per_seat) VALUES ($1, $2, $3, $4, $5, $6, $7);

-- name: configure_catalogue
-- Stored as seconds, because an interval of days would gain or lose an hour when a reader's clocks change.
UPDATE trueup.config SET base_plan = $1, freshness = make_interval(secs => date_part('epoch', $2::interval)), ignored = $3;

-- name: prepare_moves
INSERT INTO trueup.moves SELECT * FROM trueup.needed_moves;
ANALYZE trueup.moves;

-- name: pretend_all_fresh
SAVEPOINT pretence;
UPDATE trueup.config SET extended_until = 'infinity';

-- name: stop_pretending
ROLLBACK TO pretence;

-- name: workspace_groups
SELECT ROW(stored_plan, stored_seats, override_plan, override_seats, overridden)::text AS stored, stored_plan AS paid_plan,
       CASE WHEN overridden THEN override_plan END AS override_plan, synced_plan, limits, count(*)
FROM trueup.standing WHERE workspace_id <> ''
GROUP BY stored_plan, stored_seats, standing.override_plan, override_seats, overridden, synced_plan, limits;

-- name: lapsed_since
-- Those that have lapsed, and would not have if the lapse line were $1.
SELECT count(*) FROM trueup.standing WHERE stored_plan IS NOT NULL AND lapsed AND synced_at > $1;

-- name: enforced_limits
SELECT relation::text, resource FROM trueup.enforced_limits ORDER BY 1, 2;

-- name: switch_catalogue
-- A missing synchronous standby must not keep the switch lock held. The next commit waits for it instead.
SET LOCAL synchronous_commit = local;
SELECT trueup.switch_catalogue();

-- name: make_next_moves
SELECT trueup.make_next_moves();
