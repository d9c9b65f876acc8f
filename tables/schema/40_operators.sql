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

-- A NULL plan removes every override. A new one always applies at once: with no end it replaces all others, and
-- with one it lies over those that outlast it.
CREATE OR REPLACE FUNCTION trueup.set_override(
    workspace text, new_plan text, new_seats bigint, why text, until timestamptz
) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '10s'
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    id text COLLATE "default" := workspace;
    ends timestamptz := nullif(until, 'infinity');
    w trueup.workspaces;
    was text;
BEGIN
    PERFORM trueup.enrol(id);
    SELECT * INTO w FROM trueup.workspaces WHERE workspace_id = id FOR NO KEY UPDATE;
    PERFORM pg_advisory_xact_lock_shared(trueup.switch_lock());
    w := trueup.moved(w);
    was := (trueup.entitlement(id)).effective_plan;
    DELETE FROM trueup.grants AS g
    WHERE workspace_id = id AND is_override AND (new_plan IS NULL OR ends IS NULL OR trueup.is_outlasted(g.until, ends));
    IF new_plan IS NOT NULL THEN
        PERFORM trueup.check_plan(new_plan), trueup.check_seats(new_plan, new_seats), trueup.check_end(ends);
        INSERT INTO trueup.grants (workspace_id, plan, is_trial, is_override, layer, seats, until, reason)
        VALUES (id, new_plan, false, true, nextval('trueup.layers'), new_seats, ends, coalesce(why, ''));
    ELSIF NOT FOUND THEN
        RAISE EXCEPTION 'workspace % has no override', quote_literal(id)
            USING ERRCODE = 'no_data_found', HINT = 'Check the id with `trueup explain`.';
    END IF;
    PERFORM trueup.record_change(
        w, was, (trueup.entitlement(id)).effective_plan,
        CASE WHEN new_plan IS NULL THEN 'override_ended' ELSE 'override' END, note => concat(why, ' (until ' || ends || ')')
    );
END $$;

-- For a catalogue that is about to be committed. An override that stayed would come back with its plan's name.
CREATE OR REPLACE FUNCTION trueup.end_dropped_overrides() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    g trueup.grants;
BEGIN
    FOR g IN DELETE FROM trueup.grants WHERE is_override AND plan NOT IN (SELECT name FROM trueup.plans) RETURNING * LOOP
        PERFORM trueup.record_change(
            w, g.plan, (trueup.entitlement(g.workspace_id)).effective_plan, 'override_ended', note => 'the plan was dropped'
        ) FROM trueup.workspaces AS w WHERE workspace_id = g.workspace_id AND coalesce(g.until, 'infinity') > now();
    END LOOP;
END $$;

-- Keeps every paid plan fresh until then; NULL ends the extension. Returns how many workspaces have lapsed without it.
-- It only adds rows, and so waits for nobody.
CREATE OR REPLACE FUNCTION trueup.extend(until timestamptz, why text) RETURNS bigint
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO trueup.extensions (extended_until, reason) VALUES (until, why) RETURNING trueup.announce('');
    SELECT count(*) FROM trueup.lapses('-infinity', (SELECT unextended_line FROM trueup.freshness)) WHERE has_less;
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
