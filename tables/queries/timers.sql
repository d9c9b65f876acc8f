-- name: claim_timer
SELECT name, token::text, started_at, state
FROM trueup.claim_timer($1, trueup.period_now($1, $2), $3);

-- name: lease_timer
SELECT trueup.lease_timer($1, $2, $3);

-- name: save_timer
SELECT trueup.save_timer($1, $2, $3);

-- name: finish_timer
SELECT trueup.finish_timer($1, $2, $3);

-- name: installed_at
SELECT trueup.installed_at();

-- name: sweep
SELECT trueup.sweep($1, $2);

-- name: prune
SELECT trueup.prune($1, $2);

-- name: heartbeat
SELECT trueup.heartbeat($1, $2, $3, $4::text[]::integer[]);

-- name: sign_off
SELECT trueup.sign_off($1);

-- name: listing_pays
SELECT trueup.listing_pays($1);

-- name: open_scan
SELECT id, since, before, cursor FROM trueup.open_scan($1);

-- name: save_scan_page
SELECT id, since, before, cursor FROM trueup.save_scan_page($1, $2, $3, $4, $5);

-- name: compare_scan
SELECT trueup.compare_scan($1, $2);

-- name: discard_scan
SELECT trueup.discard_scan($1);
