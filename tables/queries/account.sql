-- name: mode
SELECT livemode FROM trueup.config;

-- name: settle_mode
SELECT trueup.settle_mode($1);

-- name: set_mode
UPDATE trueup.config SET livemode = $1;

-- name: take_token
SELECT trueup.take_token($1, $2);

-- name: book_read
SELECT trueup.book_read($1);

-- name: book_read_by_hand
SELECT trueup.book_read((SELECT rate FROM trueup.budget));

-- name: slow_down
SELECT trueup.slow_down($1);

-- name: in_outage
SELECT trueup.in_outage();

-- name: begin_outage
SELECT trueup.begin_outage($1);

-- name: claim_probe
SELECT trueup.claim_probe();

-- name: end_outage
SELECT trueup.end_outage();

-- name: some_payers
-- Those that were last seen paying. Imports that have yet to be read have no subscription, and come last.
SELECT customer_id, subscription_id FROM (
    (
        SELECT customer_id, subscription_id FROM trueup.workspaces
        WHERE plan IS NOT NULL AND subscription_id IS NOT NULL ORDER BY synced_at DESC LIMIT $1
    ) UNION ALL (
        SELECT customer_id, NULL FROM trueup.workspaces
        WHERE plan IS NOT NULL AND subscription_id IS NULL ORDER BY synced_at DESC LIMIT $1
    )
) AS payers ORDER BY subscription_id IS NULL LIMIT $1;

-- name: expected
SELECT trueup.expected(w) FROM trueup.workspaces AS w WHERE customer_id = $1;
