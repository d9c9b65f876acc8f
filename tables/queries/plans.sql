-- name: lock_catalogue
SELECT pg_advisory_xact_lock(trueup.catalogue_lock());

-- name: share_catalogue
SELECT pg_advisory_xact_lock_shared(trueup.catalogue_lock());

-- name: catalogue
SELECT c.freshness, c.ignored, p.name, p.prices, p.products, p.statuses, p.limits, p.per_seat
FROM trueup.plans AS p, trueup.config AS c
ORDER BY p.rank;

-- name: clear_plans
DELETE FROM trueup.plans;

-- name: add_plan
INSERT INTO trueup.plans (name, rank, prices, products, statuses, limits, per_seat) VALUES ($1, $2, $3, $4, $5, $6, $7);

-- name: configure_catalogue
-- Stored as seconds, because an interval of days would gain or lose an hour when a reader's clocks change.
UPDATE trueup.config SET base_plan = $1, freshness = make_interval(secs => date_part('epoch', $2::interval)), ignored = $3;

-- name: workspace_counts
-- For a catalogue that matches subscriptions as the last did, in the shape of the next query.
SELECT plan, seats, plan, seats, count(*), NULL::text[] FROM trueup.workspaces GROUP BY plan, seats;

-- name: workspace_moves
-- Plan and seats before and after, how many workspaces, and those whose rows must be rewritten.
SELECT w.plan, w.seats, d.plan, d.seats, count(*), array_agg(w.workspace_id) FILTER (
    WHERE w.customer_id IS NOT NULL
        AND (w.plan, w.seats, w.subscription_id, w.reason) IS DISTINCT FROM (d.plan, d.seats, d.subscription_id, d.reason)
)
FROM trueup.workspaces AS w, trueup.rederived(w.subscriptions, w.plan, w.seats) AS d
GROUP BY 1, 2, 3, 4;

-- name: override_counts
SELECT override_plan, override_seats, count(*) FROM trueup.workspaces
WHERE override_plan IS NOT NULL AND coalesce(override_until, 'infinity') > now()
GROUP BY 1, 2;

-- name: lapsing_with_freshness
-- Paid workspaces that are fresh under $1 and stale under $2.
SELECT count(*) FROM trueup.workspaces
WHERE plan IS NOT NULL AND synced_at > now() - $1::interval AND synced_at <= now() - $2::interval;

-- name: enforced_limits
SELECT relation::text, resource FROM trueup.enforced_limits ORDER BY 1, 2;

-- name: follow_catalogue
SELECT trueup.follow_catalogue($1);

-- name: set_override
SELECT trueup.set_override($1, $2, $3, $4, $5);

-- name: extend
-- A NULL time ends the extension.
WITH noted AS (INSERT INTO trueup.extensions (extended_until, reason) VALUES ($1, $2))
UPDATE trueup.config SET extended_until = $1 RETURNING trueup.announce('');

-- name: now
SELECT clock_timestamp();

-- name: past_freshness
SELECT count(*) FROM trueup.workspaces
WHERE plan IS NOT NULL AND synced_at <= now() - (SELECT freshness FROM trueup.config);
