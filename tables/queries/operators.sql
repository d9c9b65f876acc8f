-- name: identify
SELECT workspace_id, customer_id FROM trueup.identify($1);

-- name: set_override
SELECT trueup.set_override($1, $2, $3, $4, $5);

-- name: grant_plan
SELECT trueup.grant_plan($1::text, $2, $3, $4, $5);

-- name: revoke_plan
SELECT trueup.revoke_plan($1::text, $2);

-- name: adjust
SELECT trueup.adjust($1::text, $2, $3, $4, $5);

-- name: unadjust
SELECT trueup.unadjust($1::text, $2);

-- name: extend
SELECT trueup.extend($1, $2);

-- name: linked_after
SELECT trueup.linked_after($1, $2, $3);

-- name: sync_by_hand
SELECT trueup.sync_by_hand($1, $2);

-- name: unsynced
SELECT workspace_id, error FROM trueup.unsynced($1, $2, $3);

-- name: obstacles
SELECT outage, has_worker FROM trueup.obstacles();

-- name: forget_workspace
SELECT trueup.forget_workspace($1::text);
