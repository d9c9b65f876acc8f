-- Which customer pays for which workspace. link_customer and `trueup import` share the first two functions.

-- What stands in the way of a link: one row, whose `conflict` is workspace_taken, customer_taken or NULL.
CREATE OR REPLACE FUNCTION trueup.link_conflict(workspace text, customer text)
RETURNS TABLE (conflict text, other_customer text, other_workspace text) LANGUAGE sql STABLE ROWS 1 AS $$
    SELECT
        CASE
            WHEN w.customer_id <> customer THEN 'workspace_taken'
            WHEN holder.workspace_id <> workspace THEN 'customer_taken'
        END,
        w.customer_id,
        holder.workspace_id
    FROM (SELECT) AS one_row
    LEFT JOIN trueup.workspaces AS w ON w.workspace_id = workspace
    LEFT JOIN trueup.workspaces AS holder ON holder.customer_id = customer
$$;

-- Links workspaces and makes them due. An import may give a plan, which holds until the first sync, and may give a
-- new one until then; it never undoes an unlink. Returns the workspaces written, and leaves the others alone.
CREATE OR REPLACE FUNCTION trueup.write_links(
    how text, workspace_ids text[], customer_ids text[],
    plans text[] DEFAULT NULL, seat_counts bigint[] DEFAULT NULL, sync_times timestamptz[] DEFAULT NULL
) RETURNS SETOF text
LANGUAGE plpgsql SET jit = off SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
DECLARE
    places trueup.queue[];
BEGIN
    WITH given AS (
        SELECT i.workspace_id, i.customer_id, d.plan, d.seats, d.reason, w.plan AS was,
               CASE WHEN d.plan IS NOT NULL THEN coalesce(i.synced_at, w.synced_at, now()) END AS synced_at
        FROM unnest(workspace_ids, customer_ids, plans, seat_counts, sync_times)
            AS i (workspace_id, customer_id, plan, seats, synced_at)
        CROSS JOIN trueup.derived_at(NULL, i.plan, i.seats, now()) AS d
        LEFT JOIN LATERAL (SELECT * FROM trueup.workspaces WHERE workspace_id = i.workspace_id LIMIT 1) AS w ON true
    ), written AS (
        INSERT INTO trueup.workspaces AS w
            (workspace_id, customer_id, plan, seats, reason, synced_at, revision, due_at, cause, pending_since, imported_at)
        SELECT workspace_id, customer_id, plan, seats, reason, synced_at,
               nextval('trueup.revisions'), statement_timestamp(), how, statement_timestamp(),
               CASE WHEN how = 'import' THEN statement_timestamp() END
        FROM given
        -- Clearing the fence refuses a read that was claimed before the workspace was known to be paid, and so would
        -- accept an empty list of subscriptions unproven.
        ON CONFLICT (workspace_id) DO UPDATE SET
            customer_id = excluded.customer_id, plan = excluded.plan, seats = excluded.seats,
            synced_at = excluded.synced_at, reason = excluded.reason, revision = nextval('trueup.revisions'),
            due_at = least(w.due_at, excluded.due_at), cause = coalesce(w.cause, how),
            pending_since = coalesce(w.pending_since, excluded.pending_since), fence = NULL, lease_until = NULL,
            imported_at = excluded.imported_at, catalogue_version = excluded.catalogue_version
        WHERE CASE how
            WHEN 'link' THEN w.customer_id IS NULL
            ELSE w.subscriptions IS NULL AND (w.customer_id = excluded.customer_id OR w.revision = 0)
        END
        RETURNING workspace_id, w
    ), recorded AS (
        INSERT INTO trueup.history (workspace_id, customer_id, old_plan, new_plan, direction, cause)
        SELECT workspace_id, customer_id, c.old_plan, c.new_plan, c.direction, how
        FROM given, trueup.change(was, plan) AS c
        WHERE plan IS DISTINCT FROM was AND (workspace_id IN (SELECT workspace_id FROM written)) IS TRUE
    )
    SELECT array_agg(ROW(p.*)::trueup.queue) INTO places
    FROM written
    LEFT JOIN LATERAL (SELECT * FROM trueup.queue WHERE workspace_id = written.workspace_id LIMIT 1) AS q ON true,
        trueup.place(written.w, trueup.is_urgent(q.priority) IS TRUE) AS p;
    PERFORM trueup.enqueue(places), trueup.look_for_sales(ARRAY(SELECT workspace_id FROM unnest(places)), how);
    PERFORM trueup.announce_in_bulk(ARRAY(SELECT workspace_id FROM unnest(places))) WHERE how = 'import';
    RETURN QUERY SELECT workspace_id FROM unnest(places);
END $$;

-- Returns the customer that it had, if any. `note` is for the history.
CREATE OR REPLACE FUNCTION trueup.remove_link(workspace text, note text) RETURNS text
LANGUAGE plpgsql SET jit = off SET enable_seqscan = off AS $$
DECLARE
    was trueup.workspaces;
    w trueup.workspaces;
BEGIN
    -- Locks only a row that has a customer, so that repeating an unlink holds nothing.
    PERFORM FROM trueup.workspaces WHERE workspace_id = workspace AND customer_id IS NOT NULL FOR UPDATE;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    was := trueup.lock_row(workspace, may_wait => true);
    -- An empty row has no fence, which refuses the read in flight. Its revision ends the wait of whoever asked for a sync.
    w.workspace_id := workspace;
    w.reason := 'unlinked';
    PERFORM trueup.save_rows(ARRAY[trueup.settled(w, nextval('trueup.revisions'))]);
    -- Also if the plan stays. It is how forget_workspace finds a former customer who never paid.
    PERFORM trueup.record_change(was, was.plan, NULL, 'unlink', note => note), trueup.keep_former_customer(was);
    RETURN was.customer_id;
END $$;
