-- name: accept_events
SELECT outcome, workspace_id, wakeup FROM trueup.accept_events($1, $2, $3) ORDER BY place;

-- name: pair_events
SELECT trueup.pair_events($1);

-- name: claim_lookups
SELECT subscription_id, event_id, last_try FROM trueup.claim_lookups($1);

-- name: resolve_lookup
SELECT trueup.resolve_lookup($1, $2);

-- name: tick
SELECT (SELECT coalesce(jsonb_agg(t), '[]') FROM trueup.tick($1, $2) AS t) AS wakeups, trueup.due_jobs($3) AS due_jobs;

-- name: claim
SELECT outcome, wait, coalesce(customer, '') AS customer_id, coalesce(token::text, '') AS token,
       expected, event AS event_id
FROM trueup.claim_syncs($1, $2, $3, $4);

-- name: finish_claims
SELECT outcome, wait, priority, direction, drift_found_by, event_age FROM trueup.finish_claims($1, $2);
