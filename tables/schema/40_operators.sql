-- What `trueup override`, `extend` and `sync` do. These run with trueup's rights, so that the operator profile needs
-- none on its tables.

-- The workspace and the customer that an id stands for: as a workspace's first, then a customer's, then a
-- subscription's. No row if it is unknown.
CREATE OR REPLACE FUNCTION trueup.identify(id text) RETURNS TABLE (workspace_id text, customer_id text)
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT w.workspace_id, found.customer_id
    FROM (SELECT id COLLATE "default") AS given (id), LATERAL (
        SELECT 1 AS preference, workspace_id, customer_id FROM trueup.workspaces WHERE workspace_id = given.id
        UNION ALL SELECT 2, NULL, customer_id FROM trueup.workspaces WHERE customer_id = given.id
        UNION ALL (SELECT 2, NULL, customer_id FROM trueup.events WHERE customer_id = given.id LIMIT 1)
        UNION ALL SELECT 3, NULL, customer_id FROM trueup.subscription_owners WHERE subscription_id = given.id
        UNION ALL SELECT 4, NULL, customer_id FROM trueup.unlinked_payers WHERE given.id IN (customer_id, subscription_id)
    ) AS found
    LEFT JOIN trueup.workspaces AS w ON w.workspace_id = found.workspace_id OR w.customer_id = found.customer_id
    ORDER BY preference LIMIT 1
$$;

-- A NULL plan removes the override.
CREATE OR REPLACE FUNCTION trueup.set_override(
    workspace text, new_plan text, new_seats bigint, why text, until timestamptz
) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '10s' AS $$
DECLARE
    id text COLLATE "default" := workspace;
    w trueup.workspaces;
    was text;
BEGIN
    PERFORM trueup.check_workspace_id(id);
    INSERT INTO trueup.workspaces (workspace_id) VALUES (id) ON CONFLICT DO NOTHING;
    SELECT * INTO w FROM trueup.workspaces WHERE workspace_id = id FOR NO KEY UPDATE;
    PERFORM pg_advisory_xact_lock_shared(trueup.switch_lock());
    w := trueup.moved(w);

    IF new_plan IS NULL AND w.override_plan IS NULL THEN
        RAISE EXCEPTION 'workspace % has no override', quote_literal(id)
            USING ERRCODE = 'no_data_found', HINT = 'Check the id with `trueup explain`.';
    ELSIF new_plan IS NOT NULL THEN
        PERFORM trueup.check_plan(new_plan), trueup.check_seats(new_plan, new_seats), trueup.check_end(until);
    END IF;

    was := (trueup.entitlement(id)).effective_plan;
    UPDATE trueup.workspaces
    SET override_plan = new_plan, override_seats = new_seats, override_until = until,
        override_reason = CASE WHEN new_plan IS NOT NULL THEN why END
    WHERE workspace_id = id;
    PERFORM trueup.record_change(
        w, was, (trueup.entitlement(id)).effective_plan,
        CASE WHEN new_plan IS NULL THEN 'override_ended' ELSE 'override' END,
        note => concat(why, ' (until ' || until || ')')
    );
    PERFORM trueup.note_written(ARRAY[id]);
END $$;

-- Keeps every paid plan fresh until then; NULL ends the extension. Returns how many workspaces have lapsed without it.
CREATE OR REPLACE FUNCTION trueup.extend(until timestamptz, why text) RETURNS bigint
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO trueup.extensions (extended_until, reason) VALUES (until, why);
    UPDATE trueup.config SET extended_until = until RETURNING trueup.announce('');
    SELECT count(*) FROM trueup.payers_by_age('-infinity', (SELECT unextended_line FROM trueup.freshness)) AS p
    WHERE (SELECT needs_extension FROM trueup.standing WHERE workspace_id = p.workspace_id);
$$;

-- A page of linked workspaces, or of stuck ones.
CREATE OR REPLACE FUNCTION trueup.linked_after(last text, only_stuck boolean, cap integer) RETURNS SETOF text
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT workspace_id FROM trueup.workspaces
    WHERE workspace_id > last COLLATE "default" AND customer_id IS NOT NULL
        AND (failures >= trueup.stuck_after() OR NOT only_stuck)
    ORDER BY workspace_id LIMIT cap
$$;

-- Returns a revision that each workspace's synced_revision will pass once it has been read again.
CREATE OR REPLACE FUNCTION trueup.sync_by_hand(workspace_ids text[], urgent boolean) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    promised bigint := nextval('trueup.revisions');
BEGIN
    PERFORM trueup.mark_due(workspace_ids COLLATE "default", 'manual', urgent);
    RETURN promised;
END $$;

-- Those that have not reached the promised revision, each with its error if a try that began since then has failed.
CREATE OR REPLACE FUNCTION trueup.unsynced(workspace_ids text[], promised bigint, since timestamptz)
RETURNS TABLE (workspace_id text, error text)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_custom_plan AS $$
BEGIN
    RETURN QUERY
    SELECT w.workspace_id, CASE WHEN failures > 0 AND claimed_at >= since AND failed_at >= claimed_at THEN w.error END
    FROM trueup.workspaces AS w
    WHERE w.workspace_id = ANY (workspace_ids COLLATE "default") AND synced_revision < promised;
END $$;

CREATE OR REPLACE FUNCTION trueup.obstacles() RETURNS TABLE (outage text, has_worker boolean)
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outage_kind, trueup.workers_alive() > 0 FROM trueup.budget
$$;
