-- name: lock_acts
SELECT pg_advisory_xact_lock(hashtextextended('trueup acts ' || id, 0)) FROM (SELECT unnest($1::text[]) ORDER BY 1) AS ids (id);

-- name: mark_of_acts
SELECT string_agg(concat_ws(
    ' ', (SELECT max(id) FROM (SELECT id FROM trueup.history WHERE workspace_id = w OFFSET 0) AS own),
    (SELECT customer_id FROM trueup.workspaces WHERE workspace_id = w),
    (SELECT count(*) || ' ' || count(revoked_at) FROM trueup.lots WHERE workspace_id = w AND sign >= -1 AND source <> 'rollover')
), ', ') FROM unnest($1::text[]) AS w;

-- name: link_of
SELECT workspace_id, customer_id FROM trueup.workspaces WHERE workspace_id = $1 OR customer_id = $2;

-- name: is_waiting
SELECT EXISTS (SELECT FROM trueup.workspaces WHERE workspace_id = $1 AND due_at IS NOT NULL AND failures = 0)
    OR EXISTS (SELECT FROM trueup.inbox WHERE workspace_id = $1);
