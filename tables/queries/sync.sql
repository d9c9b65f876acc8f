-- name: accept_events
SELECT outcome, workspace_id, wakeup FROM trueup.accept_events($1, $2, $3) ORDER BY place;

-- name: tick
SELECT (SELECT coalesce(jsonb_agg(t), '[]') FROM trueup.tick($1, $2) AS t) AS wakeups, trueup.due_jobs($3) AS due_jobs;

-- name: claim
SELECT outcome, wait, coalesce(customer, '') AS customer_id, coalesce(token::text, '') AS token,
       expected, event AS event_id,
       CASE outcome WHEN 'claimed' THEN trueup.take_unread(($1::text[])[ordinality]) ELSE '[]' END AS unread
FROM trueup.claim_syncs($1, $2, $3, $4) WITH ORDINALITY;

-- name: claim_timer
SELECT name, token::text, started_at, state
FROM trueup.claim_timer($1, (SELECT trueup.period_now(t, $2) FROM trueup.timers AS t WHERE name = $1), $3);

-- name: heartbeat
SELECT trueup.heartbeat($1, $2, $3, $4::text[]::integer[]);

-- name: note_keys
SELECT trueup.note_keys($1, now());
