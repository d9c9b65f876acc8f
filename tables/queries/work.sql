-- name: record_events
SELECT outcome, wakeup FROM trueup.record_events($1, $2, $3) ORDER BY place;

-- name: claim
SELECT outcome, wait, customer, token::text, expects_subscriptions, event FROM trueup.claim($1, $2, $3, $4);

-- name: finish
SELECT * FROM trueup.finish($1, $2);

-- name: overdue
SELECT * FROM trueup.overdue($1, $2);

-- name: sweep
SELECT trueup.sweep($1, $2);

-- name: prune
SELECT trueup.prune($1, $2);

-- name: claim_lookups
-- The new due time is both the lease and the back-off.
UPDATE trueup.lookups
SET attempts = attempts + 1, due_at = now() + make_interval(secs => 2 ^ least(attempts + 2, 8))
WHERE subscription_id = ANY (ARRAY(
    SELECT subscription_id FROM trueup.lookups WHERE due_at <= now() ORDER BY due_at LIMIT $1 FOR UPDATE SKIP LOCKED
))
RETURNING subscription_id, event_id, attempts >= trueup.stuck_after() AS last_try;

-- name: resolve_lookup
SELECT trueup.resolve_lookup($1, $2);

-- name: heartbeat
INSERT INTO trueup.workers (worker_id, version, transport, partitions) VALUES ($1, $2, $3, $4)
ON CONFLICT (worker_id) DO UPDATE SET seen_at = now(), transport = excluded.transport, partitions = excluded.partitions;

-- name: sign_off
DELETE FROM trueup.workers WHERE worker_id = $1;
