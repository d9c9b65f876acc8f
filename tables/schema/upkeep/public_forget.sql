-- Erasing a workspace. A table that holds a workspace's, a customer's or a subscription's id must be covered here,
-- through an index: the cost is that of the workspace's own rows.

-- Returns whether trueup had anything of it. Its customers are the one linked and those in its history and
-- the feed, unless another workspace has them now.
CREATE OR REPLACE FUNCTION trueup.forget_workspace(workspace_id text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '10s'
SET jit = off SET enable_seqscan = off AS $$
#variable_conflict use_column
DECLARE
    workspace text COLLATE "default" := $1;
    home regclass;
    erased bigint;
    had_any boolean := false;
    customers text[];
    former_owners text[];
    subscriptions text[];
    sale_ids text[];
    nobody CONSTANT jsonb := '{"customer_id": null, "subscription_id": null}';
BEGIN
    PERFORM trueup.check_workspace_id(workspace), trueup.check_all_is_sent(workspace);
    -- Held from here on, so that no sync or link adds to what is about to be listed.
    customers := ARRAY(SELECT customer_id FROM trueup.workspaces WHERE workspace_id = workspace FOR UPDATE);
    customers := ARRAY(
        SELECT id FROM (
            SELECT unnest(customers) UNION SELECT customer_id FROM trueup.history WHERE workspace_id = workspace
            UNION SELECT new ->> 'customer_id' FROM trueup.feed WHERE workspace_id = workspace
        ) AS own (id)
        WHERE id IS NOT NULL
            AND coalesce((SELECT workspace_id FROM trueup.workspaces WHERE customer_id = id), workspace) = workspace
    );
    -- A sale's own id stays, so that its credits are not given a second time. First, so that no look-up adds to them.
    UPDATE trueup.sales SET credited_to = '' WHERE credited_to = workspace;
    UPDATE trueup.sales SET workspace_id = NULL WHERE workspace_id = workspace;
    WITH blanked AS (
        UPDATE trueup.sales SET customer_id = NULL, status = 'forgotten', paid_at = NULL, payment = NULL, aliases = '{}', returns = '{}'
        WHERE customer_id = ANY (customers) RETURNING id
    )
    SELECT array_agg(id) INTO sale_ids FROM blanked;
    DELETE FROM trueup.sale_lines WHERE sale_id = ANY (sale_ids);
    PERFORM set_config('trueup.pruning', 'on', true);
    FOREACH home IN ARRAY '{trueup.guards, trueup.counters, trueup.kept_windows, trueup.used_keys,
        trueup.draws, trueup.holds, trueup.member_caps, trueup.member_counts, trueup.past_allowances, trueup.reminders,
        trueup.grants, trueup.adjustments, trueup.history, trueup.inbox, trueup.queue, trueup.unconfirmed,
        trueup.lot_changes, trueup.unread, trueup.workspaces, trueup.told}'::regclass[]
    LOOP
        EXECUTE format('DELETE FROM %s WHERE workspace_id = $1', home) USING workspace;
        GET DIAGNOSTICS erased = ROW_COUNT;
        had_any := had_any OR erased > 0;
    END LOOP;

    DELETE FROM trueup.lots WHERE workspace_id = workspace AND sign >= -1; -- The condition is that of its index.
    had_any := had_any OR FOUND;

    -- An earlier `forgotten` stays, or a reader that has yet to get it would keep the workspace.
    DELETE FROM trueup.announcements WHERE workspace_id = workspace AND kind <> 'forgotten';
    DELETE FROM trueup.feed WHERE workspace_id = workspace AND kind <> 'forgotten';
    INSERT INTO trueup.announcements (workspace_id, kind) SELECT workspace, 'forgotten' WHERE had_any;

    IF customers <> '{}' THEN
        -- Other workspaces that once had these customers. The history has each unlink at once, and the feed may keep
        -- it for longer. The second condition on the feed is that of its index.
        former_owners := ARRAY(
            SELECT workspace_id FROM trueup.history WHERE customer_id = ANY (customers)
            UNION SELECT workspace_id FROM trueup.feed
            WHERE old ->> 'customer_id' = ANY (customers) AND old ->> 'customer_id' <> coalesce(new ->> 'customer_id', '')
        );
        UPDATE trueup.history SET customer_id = NULL, event_id = NULL, request_id = NULL,
            note = CASE WHEN num_nonnulls(request_id, event_id) = 0 THEN note END -- A sync's note names the subscription.
        WHERE customer_id = ANY (customers);
        -- A former owner's last word names the customer until the feed has taken in its unlink.
        UPDATE trueup.told SET entitlement = entitlement || nobody
        WHERE workspace_id = ANY (former_owners) AND entitlement ->> 'customer_id' = ANY (customers);
        UPDATE trueup.feed SET
            old = CASE WHEN old ->> 'customer_id' = ANY (customers) THEN old || nobody ELSE old END,
            new = CASE WHEN new ->> 'customer_id' = ANY (customers) THEN new || nobody ELSE new END
        WHERE workspace_id = ANY (former_owners) AND ARRAY[old ->> 'customer_id', new ->> 'customer_id'] && customers;
        WITH gone AS (DELETE FROM trueup.subscription_owners WHERE customer_id = ANY (customers) RETURNING subscription_id)
        SELECT array_agg(subscription_id) INTO subscriptions FROM gone;
        DELETE FROM trueup.arrears WHERE subscription_id = ANY (subscriptions);
        DELETE FROM trueup.bounces WHERE subscription_id = ANY (subscriptions);
        DELETE FROM trueup.latest_invoices WHERE subscription_id = ANY (subscriptions);
        DELETE FROM trueup.unread WHERE object_id = ANY (subscriptions || customers);
        DELETE FROM trueup.scan_rows WHERE customer_id = ANY (customers);
        DELETE FROM trueup.unlinked_payers WHERE customer_id = ANY (customers);
        -- An event's own id stays, or the catch-up would take the event for a new one and store its customer again.
        UPDATE trueup.events SET customer_id = NULL, twin = NULL, past_due = NULL WHERE customer_id = ANY (customers);
    END IF;
    PERFORM trueup.forget_overage(workspace, customers, former_owners);
    PERFORM set_config('trueup.pruning', '', true), trueup.notify(workspace);
    RETURN had_any;
END $$;
