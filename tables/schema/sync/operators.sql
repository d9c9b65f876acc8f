-- Finding, linking and syncing a workspace by hand. These run with trueup's rights, since no profile may write its tables.

-- The workspace and the customer that an id stands for: as a workspace's first, then a customer's, then a
-- subscription's or a sale's. No row if it is unknown.
CREATE OR REPLACE FUNCTION trueup.identify(id text) RETURNS TABLE (workspace_id text, customer_id text)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    SELECT coalesce(w.workspace_id, found.workspace_id), found.customer_id
    FROM (SELECT $1 COLLATE "default") AS given (id), LATERAL (
        SELECT 1 AS preference, workspace_id, customer_id FROM trueup.workspaces WHERE workspace_id = given.id
        UNION ALL SELECT 2, NULL, customer_id FROM trueup.workspaces WHERE customer_id = given.id
        UNION ALL (SELECT 2, NULL, customer_id FROM trueup.events WHERE customer_id = given.id LIMIT 1)
        UNION ALL SELECT 3, NULL, customer_id FROM trueup.subscription_owners WHERE subscription_id = given.id
        UNION ALL SELECT 4, NULL, customer_id FROM trueup.unlinked_payers WHERE given.id IN (customer_id, subscription_id)
        UNION ALL SELECT 4, NULL, customer_id FROM trueup.sales_known_as(given.id) WHERE customer_id IS NOT NULL
        UNION ALL (SELECT 4, NULL, customer_id FROM trueup.sales WHERE customer_id = given.id LIMIT 1)
        -- A workspace that has only used quotas or been given credits.
        UNION ALL (SELECT 5, workspace_id, NULL FROM trueup.counters WHERE workspace_id = given.id LIMIT 1)
        UNION ALL (SELECT 5, workspace_id, NULL FROM trueup.lots WHERE workspace_id = given.id AND sign >= -1 LIMIT 1)
    ) AS found
    LEFT JOIN trueup.workspaces AS w ON w.workspace_id = found.workspace_id OR w.customer_id = found.customer_id
    ORDER BY preference LIMIT 1;
    IF NOT FOUND THEN -- One that has only rows in the application's guarded tables.
        RETURN QUERY SELECT $1, NULL FROM trueup.guard_counts WHERE trueup.limit_used(resource, $1 COLLATE "default") > 0 LIMIT 1;
    END IF;
END $$;

-- Returns the customer that it had, if any.
CREATE OR REPLACE FUNCTION trueup.unlink_by_hand(workspace text, reason text) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    customer text;
BEGIN
    PERFORM trueup.check_reason(reason);
    customer := trueup.remove_link(workspace COLLATE "default", trueup.signed(reason));
    PERFORM trueup.ask_about_payer(customer) WHERE customer IS NOT NULL;
    RETURN customer;
END $$;

-- With `may_replace`, the links that are in the way are removed first. The note names no customer, since erasing one
-- does not look into the notes of other workspaces.
CREATE OR REPLACE FUNCTION trueup.link_by_hand(workspace text, customer text, reason text, may_replace boolean) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    link record;
BEGIN
    PERFORM trueup.check_reason(reason), trueup.check_link(workspace, customer);
    SELECT * INTO link FROM trueup.link_conflict(workspace COLLATE "default", customer COLLATE "default");
    IF may_replace AND link.conflict IS NOT NULL THEN
        PERFORM trueup.unlink_by_hand(each, reason) FROM unnest(ARRAY[workspace, link.other_workspace]) AS each ORDER BY each;
    END IF;
    PERFORM trueup.link_customer(workspace, customer);
    PERFORM trueup.record_act(workspace, (trueup.entitlement(workspace)).effective_plan, 'link', reason, NULL)
    WHERE link.other_customer IS DISTINCT FROM customer;
END $$;

-- Puts a reason into the history, for an act whose own function takes none.
CREATE OR REPLACE FUNCTION trueup.add_note(workspace text, note text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM trueup.check_reason(note);
    PERFORM trueup.record_act(workspace, (trueup.entitlement(workspace)).effective_plan, 'note', note, NULL);
END $$;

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
    PERFORM trueup.look_for_sales(workspace_ids COLLATE "default", 'manual');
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
