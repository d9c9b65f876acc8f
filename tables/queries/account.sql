-- name: mode
SELECT livemode FROM trueup.config;

-- name: set_mode
UPDATE trueup.config SET livemode = $1;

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
