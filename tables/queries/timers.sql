-- name: claim_timer
-- A new run once $2 has passed since the last began, or an unfinished run whose lease has ended.
UPDATE trueup.timers
SET fence = gen_random_uuid(), lease_until = now() + $3::interval,
    started_at = CASE WHEN fence IS NULL THEN now() ELSE started_at END
WHERE name = $1
    AND CASE WHEN fence IS NULL THEN coalesce(started_at + $2::interval <= now(), true) ELSE lease_until <= now() END
RETURNING fence::text, date_part('epoch', started_at) AS started_at, state;

-- name: lease_timer
UPDATE trueup.timers SET lease_until = now() + $3::interval WHERE name = $1 AND fence = $2::text::uuid RETURNING true;

-- name: save_timer
UPDATE trueup.timers SET state = $3 WHERE name = $1 AND fence = $2::text::uuid;

-- name: finish_timer
UPDATE trueup.timers SET fence = NULL, lease_until = NULL, succeeded_at = now(), state = $3
WHERE name = $1 AND fence = $2::text::uuid;

-- name: installed_at
SELECT date_part('epoch', installed_at) FROM trueup.config;

-- name: open_scan
SELECT id, since, before, cursor FROM trueup.open_scan($1::text::uuid);

-- name: save_scan_page
SELECT id, since, before, cursor FROM trueup.save_scan_page($1::text::uuid, $2, $3, $4, $5);

-- name: compare_scan
SELECT trueup.compare_scan($1::text::uuid, $2);

-- name: discard_scan
SELECT trueup.discard_scan($1::text::uuid);
