-- name: next_revision
SELECT nextval('trueup.revisions');

-- name: linked_after
-- A page of linked workspaces, or with $2 of stuck ones.
SELECT workspace_id FROM trueup.workspaces
WHERE workspace_id > $1 AND customer_id IS NOT NULL AND (failures >= trueup.stuck_after() OR NOT $2)
ORDER BY workspace_id LIMIT $3;

-- name: ask_for_syncs
SELECT count(trueup.ask(workspace, 'manual', $2)) FROM unnest($1::text[]) AS workspace;

-- name: unsynced_since
-- Those that have not synced since revision $2, each with its error if a try that began since $3 has failed.
SELECT workspace_id, CASE WHEN failures > 0 AND claimed_at >= $3 AND failed_at >= claimed_at THEN error END
FROM trueup.workspaces WHERE workspace_id = ANY ($1) AND synced_revision < $2;

-- name: why_work_waits
SELECT (SELECT outage_kind FROM trueup.budget) AS outage,
       EXISTS (SELECT FROM trueup.workers WHERE seen_at > now() - interval '20 seconds') AS has_worker;
