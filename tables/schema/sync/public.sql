-- Linking a workspace to its Stripe customer, and asking for a sync. docs/sql.md describes each function.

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
    PERFORM trueup.look_for_sales(ARRAY[workspace], 'request');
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
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM trueup.remove_link(workspace_id COLLATE "default", NULL);
END $$;

-- An idempotency key for a request to Stripe that creates this workspace's customer or Checkout Session, so that a double
-- click makes one. It differs between installations, which may share a Stripe account and workspace ids, and with the link.
CREATE OR REPLACE FUNCTION trueup.checkout_key(workspace_id text, request text) RETURNS text
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp RETURN (
    SELECT 'trueup-' || left(encode(sha256(convert_to(
        ROW(extract(epoch FROM installed_at), e.workspace_id, coalesce(customer_id, revision::text), request)::text, 'UTF8'
    )), 'hex'), 40)
    FROM trueup.config, trueup.entitlement(checkout_key.workspace_id) AS e
);
