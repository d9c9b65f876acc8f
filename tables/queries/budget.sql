-- name: take_read
SELECT trueup.take_read($1, $2);

-- name: book_read
SELECT trueup.book_read($1);

-- name: book_read_by_hand
-- For a command, which must not change the rate that the workers have set.
SELECT trueup.book_read((SELECT rate FROM trueup.budget));

-- name: slow_down
SELECT trueup.slow_down($1);

-- name: in_outage
SELECT outage_since IS NOT NULL FROM trueup.budget;

-- name: begin_outage
-- Returns whether this call began it.
UPDATE trueup.budget
SET outage_since = coalesce(outage_since, now()), outage_kind = $1,
    probe_at = coalesce(probe_at, now() + interval '0.5 seconds')
RETURNING outage_since = now();

-- name: claim_probe
-- One worker probes at a time, as often as the outage is old, and at least every five seconds.
UPDATE trueup.budget SET probe_at = now() + least(now() - outage_since, '5 seconds')
WHERE probe_at <= now()
RETURNING true;

-- name: end_outage
UPDATE trueup.budget SET outage_since = NULL, outage_kind = NULL, probe_at = NULL, outage_ended_at = now()
WHERE outage_since IS NOT NULL;
