-- name: judge_links
-- What importing each row would do, or why it cannot be done. An unlink is never undone by an old file.
SELECT CASE
    WHEN w.customer_id <> i.customer_id THEN 'workspace_taken'
    WHEN holder.workspace_id <> i.workspace_id THEN 'customer_taken'
    WHEN w.customer_id IS NULL AND w.revision > 0 THEN 'was_unlinked'
    WHEN w.customer_id IS NULL THEN 'linked'
    WHEN w.subscriptions IS NOT NULL THEN 'already_synced'
    WHEN NOT $6 OR (w.plan, w.seats, w.synced_at) IS NOT DISTINCT FROM (
        i.plan, i.seats, CASE WHEN i.plan IS NOT NULL THEN coalesce(i.synced_at, w.synced_at) END
    ) THEN 'unchanged'
    ELSE 'updated'
END, w.customer_id, holder.workspace_id
FROM unnest($1::text[], $2::text[], $3::text[], $4::bigint[], $5::timestamptz[])
    WITH ORDINALITY AS i (workspace_id, customer_id, plan, seats, synced_at, place)
LEFT JOIN trueup.workspaces AS w ON w.workspace_id = i.workspace_id
LEFT JOIN trueup.workspaces AS holder ON holder.customer_id = i.customer_id
ORDER BY place;

-- name: write_links
-- Returns the workspaces written. The conflict clause repeats the judgement under the row's lock. Clearing the fence
-- refuses a read that was claimed before the row was known to be paid, and so would accept an empty list unproven.
WITH given AS (
    SELECT i.workspace_id, i.customer_id, i.plan, i.seats, w.plan AS old_plan,
           CASE WHEN i.plan IS NOT NULL THEN coalesce(i.synced_at, w.synced_at, now()) END AS synced_at
    FROM unnest($1::text[], $2::text[], $3::text[], $4::bigint[], $5::timestamptz[])
        AS i (workspace_id, customer_id, plan, seats, synced_at)
    LEFT JOIN trueup.workspaces AS w ON w.workspace_id = i.workspace_id
), written AS (
    INSERT INTO trueup.workspaces AS w
        (workspace_id, customer_id, plan, seats, synced_at, reason, revision, due_at, cause, pending_since, emit_at)
    SELECT workspace_id, customer_id, plan, seats, synced_at,
           CASE WHEN plan IS NULL THEN 'never_synced' ELSE 'subscribed' END,
           nextval('trueup.revisions'), now(), 'import', now(), trueup.background_turn('import', plan, synced_at)
    FROM given
    ON CONFLICT (workspace_id) DO UPDATE SET
        customer_id = excluded.customer_id, plan = excluded.plan, seats = excluded.seats,
        synced_at = excluded.synced_at, reason = excluded.reason, revision = nextval('trueup.revisions'),
        due_at = least(w.due_at, now()), cause = coalesce(w.cause, 'import'),
        pending_since = coalesce(w.pending_since, now()), emit_at = excluded.emit_at, emits = 0,
        fence = NULL, lease_until = NULL
    WHERE w.subscriptions IS NULL AND (w.customer_id = excluded.customer_id OR w.revision = 0)
    RETURNING workspace_id
), recorded AS (
    INSERT INTO trueup.history (workspace_id, customer_id, old_plan, new_plan, direction, cause)
    SELECT g.workspace_id, g.customer_id, before.name, after.name,
           CASE WHEN after.rank > before.rank THEN 'upgrade' ELSE 'downgrade' END, 'import'
    FROM written JOIN given AS g USING (workspace_id)
    JOIN trueup.plans AS before ON before.name = g.old_plan OR (g.old_plan IS NULL AND before.rank = 0)
    JOIN trueup.plans AS after ON after.name = g.plan OR (g.plan IS NULL AND after.rank = 0)
    WHERE after.rank <> before.rank
)
SELECT workspace_id FROM written;

-- name: close_import
-- Without new statistics the planner would take the table for as small as it was.
SELECT trueup.announce('');
ANALYZE trueup.workspaces;

-- name: compare_plans
-- Every workspace but those on which both sides agree with Stripe behind it. `theirs` is NULL for one not listed.
SELECT * FROM (
    SELECT workspace_id, i.plan AS theirs, coalesce(e.effective_plan, c.base_plan) AS ours,
           coalesce(e.reason, 'unlinked') AS reason,
           w.customer_id IS NOT NULL AND w.subscriptions IS NULL AND e.reason <> 'override' AS never_read, c.base_plan
    FROM unnest($1::text[], $2::text[]) AS i (workspace_id, plan)
    FULL JOIN (trueup.entitlements AS e JOIN trueup.workspaces AS w USING (workspace_id)) USING (workspace_id)
    CROSS JOIN (SELECT base_plan FROM trueup.config LIMIT 1) AS c
) AS sides
WHERE ours <> coalesce(theirs, base_plan) OR (never_read AND theirs IS NOT NULL)
ORDER BY workspace_id;
