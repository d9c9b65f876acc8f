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
    PERFORM trueup.moved(w) FROM (
        SELECT * FROM trueup.workspaces
        WHERE workspace_id = ANY (ARRAY(SELECT workspace_id FROM trueup.moves WHERE workspace_id = ANY (workspace_ids)))
        FOR NO KEY UPDATE
    ) AS w;
    WITH given AS (
        SELECT i.workspace_id, i.customer_id, i.plan, i.seats, w.plan AS was,
               CASE WHEN i.plan IS NOT NULL THEN coalesce(i.synced_at, w.synced_at, now()) END AS synced_at
        FROM unnest(workspace_ids, customer_ids, plans, seat_counts, sync_times)
            AS i (workspace_id, customer_id, plan, seats, synced_at)
        LEFT JOIN LATERAL (SELECT * FROM trueup.workspaces WHERE workspace_id = i.workspace_id LIMIT 1) AS w ON true
    ), written AS (
        INSERT INTO trueup.workspaces AS w
            (workspace_id, customer_id, plan, seats, synced_at, reason, revision, due_at, cause, pending_since, imported_at)
        SELECT workspace_id, customer_id, plan, seats, synced_at,
               CASE WHEN plan IS NULL THEN 'never_synced' ELSE 'subscribed' END,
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
            imported_at = excluded.imported_at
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
    PERFORM trueup.enqueue(places);
    PERFORM trueup.announce_in_bulk(ARRAY(SELECT workspace_id FROM unnest(places))) WHERE how = 'import';
    RETURN QUERY SELECT workspace_id FROM unnest(places);
END $$;

-- Always through the inbox, so that it holds no row of trueup's and voids no read in flight.
CREATE OR REPLACE FUNCTION trueup.request_sync(workspace_id text) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    workspace text COLLATE "default" := workspace_id;
    promised bigint;
BEGIN
    INSERT INTO trueup.inbox (workspace_id, revision, cause, urgent)
    SELECT w.workspace_id, nextval('trueup.revisions'), 'request', true
    FROM trueup.workspaces AS w
    WHERE w.workspace_id = workspace AND w.customer_id IS NOT NULL
    RETURNING revision INTO promised;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'workspace % is linked to no customer', quote_nullable(workspace)
            USING ERRCODE = 'no_data_found', HINT = 'Call trueup.link_customer first.';
    END IF;
    RETURN promised;
END $$;

CREATE OR REPLACE FUNCTION trueup.link_customer(workspace_id text, customer_id text) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    workspace text COLLATE "default" := workspace_id;
    customer text COLLATE "default" := customer_id;
    link record;
BEGIN
    PERFORM trueup.check_link(workspace, customer);
    INSERT INTO trueup.workspaces (workspace_id) VALUES (workspace) ON CONFLICT DO NOTHING;
    -- Locks only a row that has no customer, so that repeating a link holds nothing. With IS NULL, the planner might go
    -- through every such row by the customers' index.
    PERFORM FROM trueup.workspaces AS w WHERE w.workspace_id = workspace AND num_nulls(w.customer_id) = 1 FOR NO KEY UPDATE;
    SELECT * INTO link FROM trueup.link_conflict(workspace, customer);
    IF link.conflict = 'workspace_taken' THEN
        RAISE EXCEPTION 'workspace % is already linked to %', quote_literal(workspace), link.other_customer
            USING ERRCODE = 'unique_violation', HINT = 'Call trueup.unlink_customer first.';
    ELSIF link.conflict = 'customer_taken' THEN
        RAISE EXCEPTION 'customer % is already linked to workspace %', customer, quote_literal(link.other_workspace)
            USING ERRCODE = 'unique_violation', HINT = 'Call trueup.unlink_customer for that workspace first.';
    ELSIF link.other_customer = customer THEN
        RETURN trueup.request_sync(workspace);
    END IF;

    PERFORM trueup.write_links('link', ARRAY[workspace], ARRAY[customer]);
    IF NOT FOUND THEN
        RETURN trueup.link_customer(workspace, customer); -- It was unlinked and linked again between our statements.
    END IF;
    PERFORM trueup.announce(workspace);
    RETURN (SELECT w.revision FROM trueup.workspaces AS w WHERE w.workspace_id = workspace);
END $$;

CREATE OR REPLACE FUNCTION trueup.unlink_customer(workspace_id text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off SET enable_seqscan = off AS $$
#variable_conflict use_column
DECLARE
    workspace text COLLATE "default" := $1;
    w trueup.workspaces;
    last_revision bigint;
BEGIN
    SELECT * INTO w FROM trueup.workspaces WHERE workspace_id = workspace AND customer_id IS NOT NULL FOR UPDATE;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    w := trueup.moved(w);
    -- Clearing the fence refuses the read in flight. synced_revision moves too, so that nobody waits for it for ever.
    last_revision := nextval('trueup.revisions');
    UPDATE trueup.workspaces SET
        customer_id = NULL, subscriptions = NULL, dates = NULL, synced_at = NULL, request_id = NULL,
        plan = NULL, seats = NULL, subscription_id = NULL, status = NULL, reason = 'unlinked', addons = NULL, phases = NULL,
        revision = last_revision, synced_revision = last_revision,
        due_at = NULL, cause = NULL, event_id = NULL, pending_since = NULL, fence = NULL, lease_until = NULL,
        failures = 0, failed_at = NULL, error_kind = NULL, error = NULL, error_request_id = NULL
    WHERE workspace_id = workspace;
    DELETE FROM trueup.queue WHERE workspace_id = workspace;
    -- Also if the plan stays. It is how forget_workspace finds a former customer who never paid.
    PERFORM trueup.record_change(w, w.plan, NULL, 'unlink');
END $$;
