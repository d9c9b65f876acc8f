-- Reading what belongs to no known workspace: the object of a thin event, a dispute of a payment that is not stored, or a sale
-- whose customer is not linked. A look-up finds the customer, and leaves the rest to that one's workspace. If there is none,
-- it stores the sale, which then gives nothing new, and is reported.

-- The new due time is the lease. `began` dates the reads.
CREATE OR REPLACE FUNCTION trueup.take_lookups(urgent boolean, cap integer, lease interval, OUT began timestamptz, OUT reads jsonb)
LANGUAGE plpgsql SET lock_timeout = '2s' SET jit = off SET enable_seqscan = off AS $$
DECLARE
    row_ids bigint[] := ARRAY(
        SELECT id FROM trueup.unread WHERE (workspace_id IS NULL) = true AND is_urgent = urgent AND due_at <= now()
        ORDER BY due_at LIMIT cap FOR UPDATE SKIP LOCKED
    );
BEGIN
    began := clock_timestamp();
    -- A thin invoice.paid looks the same for a sale as for a renewal, and must not cost each renewal a read. The catch-up
    -- finds a one-off item on a subscription's invoice. A customer with no workspace has nothing else to be read for.
    DELETE FROM trueup.unread AS u WHERE id = ANY (row_ids) AND (kind IN ('bounce', 'recent', 'history') OR (
        NOT urgent AND event_id IS NOT NULL AND EXISTS (SELECT FROM trueup.latest_invoices WHERE invoice_id = u.object_id)
    ) OR (kind = 'payer' AND EXISTS (SELECT FROM trueup.workspaces WHERE customer_id = u.object_id)));
    -- One read serves all the rows that there are about a subject.
    row_ids := ARRAY(
        SELECT id FROM trueup.unread
        WHERE object_id = ANY (ARRAY(SELECT object_id FROM trueup.unread WHERE id = ANY (row_ids))) AND num_nulls(workspace_id) = 1
        FOR UPDATE SKIP LOCKED
    );
    UPDATE trueup.unread SET due_at = now() + lease WHERE id = ANY (row_ids);
    reads := trueup.as_reads(row_ids, NULL);
END $$;

-- Remembers each subscription's latest invoice, {subscription: invoice}. In order, so that two writers cannot deadlock.
CREATE OR REPLACE FUNCTION trueup.note_invoices(shown jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO trueup.latest_invoices
    SELECT DISTINCT ON (key) key, value FROM jsonb_array_elements(shown) AS read (invoices), jsonb_each_text(invoices)
    WHERE value IS DISTINCT FROM (SELECT invoice_id FROM trueup.latest_invoices WHERE subscription_id = key) ORDER BY key
    ON CONFLICT (subscription_id) DO UPDATE SET invoice_id = excluded.invoice_id;
END $$;

-- A subscription never changes customer, so its later thin events need no look-up.
CREATE OR REPLACE FUNCTION trueup.note_owner(subscription text, customer text, since timestamptz) RETURNS void LANGUAGE sql AS $$
    INSERT INTO trueup.subscription_owners VALUES (subscription, customer) ON CONFLICT DO NOTHING;
    UPDATE trueup.events SET customer_id = customer
    WHERE customer_id IS NULL AND starts_with(twin, subscription || ' ') AND received_at >= since;
$$;

-- Takes what take_lookups gave for one subject, with what was found: {customer, sale, leads, subscriptions}, or an error.
CREATE OR REPLACE FUNCTION trueup.finish_lookup(read jsonb, began timestamptz) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '2s' SET jit = off SET enable_seqscan = off AS $$
DECLARE
    u trueup.unread := (SELECT unread FROM trueup.unread WHERE id = (read #> '{rows,0}')::bigint);
    sale jsonb := nullif(read -> 'sale', 'null');
    leads jsonb := coalesce(trueup.needed(read -> 'leads'), '[]');
    customer text := coalesce(read ->> 'customer', trueup.stored_buyer(leads));
    workspace text := (SELECT workspace_id FROM trueup.workspaces WHERE customer_id = customer);
BEGIN
    IF NOT trueup.end_read(read) OR u.id IS NULL THEN
        RETURN;
    END IF;
    UPDATE trueup.events SET customer_id = customer WHERE event_id = u.event_id;
    IF u.kind = 'payer' THEN
        PERFORM trueup.note_keys(jsonb_build_array(read -> 'keys'), began);
        PERFORM trueup.note_payer(u.object_id, read -> 'subscriptions', began);
    ELSIF u.kind = 'subscription' THEN
        PERFORM trueup.note_owner(u.object_id, customer, u.at);
        PERFORM trueup.ask_about_payer(customer) WHERE workspace IS NULL;
    ELSIF workspace IS NULL THEN
        PERFORM trueup.store_sale(sale, began, NULL) WHERE sale IS NOT NULL;
    ELSIF sale IS NOT NULL THEN
        leads := leads || jsonb_build_array(jsonb_build_object('kind', sale -> 'kind', 'id', sale -> 'id'));
    END IF;
    IF leads <> '[]' OR u.kind = 'subscription' THEN
        PERFORM trueup.ask_to_read(leads, customer, workspace, u.event_id, u.is_urgent OR u.event_id IS NOT NULL);
        PERFORM trueup.mark_due(
            ARRAY[workspace], CASE WHEN u.event_id IS NULL THEN 'sale' ELSE 'webhook' END,
            u.is_urgent OR u.event_id IS NOT NULL, ARRAY[u.event_id]
        ) WHERE workspace IS NOT NULL;
    END IF;
END $$;
