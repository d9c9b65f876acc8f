-- Changing a workspace's row: lock it, change the copy, and save that.

-- The row, locked until commit, and with the plan that the catalogue in force gives it. NULL if there is none, or if
-- somebody holds it and the caller may not wait.
CREATE OR REPLACE FUNCTION trueup.lock_row(workspace text, may_wait boolean) RETURNS trueup.workspaces LANGUAGE plpgsql AS $$
DECLARE
    w trueup.workspaces;
BEGIN
    IF may_wait THEN
        SELECT * INTO w FROM trueup.workspaces WHERE workspace_id = workspace FOR NO KEY UPDATE;
    ELSIF pg_try_advisory_xact_lock(hashtextextended('trueup workspace ' || workspace, 0)) THEN
        SELECT * INTO w FROM trueup.workspaces WHERE workspace_id = workspace FOR NO KEY UPDATE SKIP LOCKED;
    END IF;
    IF w.catalogue_version < (SELECT catalogue_version FROM trueup.config) THEN
        w := (trueup.rederive(ARRAY[w]))[1];
    END IF;
    RETURN w;
END $$;

-- The row with no sync left to do. The last error stays, for `trueup explain`.
CREATE OR REPLACE FUNCTION trueup.settled(INOUT w trueup.workspaces, revision bigint) LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    w.synced_revision := revision;
    w.revision := greatest(w.revision, revision);
    w.due_at := NULL; w.cause := NULL; w.event_id := NULL; w.pending_since := NULL;
    w.fence := NULL; w.lease_until := NULL; w.failures := 0; w.overtaken := 0;
END $$;

-- Writes rows that the caller holds. Those that are no longer due leave the queue.
CREATE OR REPLACE FUNCTION trueup.save_rows(changed trueup.workspaces[]) RETURNS void
LANGUAGE plpgsql SET jit = off SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    UPDATE trueup.workspaces AS w SET
        customer_id = c.customer_id, imported_at = c.imported_at,
        subscriptions = c.subscriptions, dates = c.dates, request_id = c.request_id, synced_at = c.synced_at,
        plan = c.plan, seats = c.seats, subscription_id = c.subscription_id, status = c.status, reason = c.reason,
        addons = c.addons, catalogue_version = c.catalogue_version,
        revision = c.revision, synced_revision = c.synced_revision,
        due_at = c.due_at, cause = c.cause, event_id = c.event_id, pending_since = c.pending_since,
        fence = c.fence, lease_until = c.lease_until, overtaken = c.overtaken, failures = c.failures, failed_at = c.failed_at,
        error_kind = c.error_kind, error = c.error, error_request_id = c.error_request_id
    FROM unnest(changed) AS c WHERE w.workspace_id = c.workspace_id;
    DELETE FROM trueup.queue WHERE workspace_id = ANY (ARRAY(SELECT workspace_id FROM unnest(changed) WHERE due_at IS NULL));
END $$;
