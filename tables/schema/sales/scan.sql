-- The scan for sales: what no event brought, and what a new catalogue makes count. Its listings change nothing. They only
-- say which sales are to be read.

CREATE OR REPLACE FUNCTION trueup.ask_in_background(subjects jsonb) RETURNS void LANGUAGE sql AS $$
    INSERT INTO trueup.unread (kind, object_id, workspace_id, is_urgent)
    SELECT DISTINCT s.kind, s.id, (SELECT workspace_id FROM trueup.workspaces WHERE customer_id = s.customer), false
    FROM jsonb_to_recordset(subjects) AS s (kind text, id text, customer text)
    WHERE NOT EXISTS (SELECT FROM trueup.unread WHERE object_id = s.id AND kind = s.kind AND error IS NOT NULL)
$$;

-- Whether a sale that is not stored is worth a read: it may yet be paid, or was paid late enough to count or be reported.
CREATE OR REPLACE FUNCTION trueup.may_count(listed jsonb) RETURNS boolean LANGUAGE sql STABLE
RETURN listed -> 'is_paid' = 'false' OR trueup.time_of(listed, 'paid_by') >= least(trueup.selling_since(), (
    SELECT min(counts_from) FROM jsonb_each_text(listed -> 'prices') AS each (price, product), trueup.purchase_of(price, product)
));

-- Takes a page of sales, [{kind, id, customer, is_paid, paid_by, prices, keys}].
CREATE OR REPLACE FUNCTION trueup.note_listed_sales(page jsonb) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '2s' SET jit = off SET enable_seqscan = off AS $$
BEGIN
    PERFORM trueup.note_keys(jsonb_path_query_array(page, '$[*].keys'), now());
    PERFORM trueup.ask_in_background(jsonb_agg(listed))
    FROM jsonb_array_elements(page) AS listed
    LEFT JOIN LATERAL (SELECT * FROM trueup.sales_known_as(listed ->> 'id') LIMIT 1) AS s ON true
    WHERE CASE
        WHEN s.id IS NULL THEN trueup.may_count(listed)
        WHEN s.status = 'forgotten' THEN EXISTS (SELECT FROM trueup.workspaces WHERE customer_id = listed ->> 'customer')
        ELSE (s.status = 'paid') <> (listed -> 'is_paid')::boolean
    END;
END $$;

-- Takes a page of refunds, disputes or credit notes, [{id, of, takes}]: of which payment or invoice, and whether it takes anything.
CREATE OR REPLACE FUNCTION trueup.note_listed_returns(page jsonb) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '2s' SET jit = off SET enable_seqscan = off AS $$
BEGIN
    PERFORM trueup.ask_in_background(jsonb_agg(jsonb_build_object('kind', s.kind, 'id', s.id, 'customer', s.customer_id)))
    FROM jsonb_to_recordset(page) AS listed (id text, of text, takes boolean), trueup.sales_known_as(listed.of) AS s
    WHERE takes <> (listed.id = ANY (s.returns)) AND s.status <> 'forgotten';
END $$;

-- Something that waits for its payment is read again whenever it has waited half as long again.
CREATE OR REPLACE FUNCTION trueup.is_to_recheck(stored_at timestamptz, read_at timestamptz) RETURNS boolean LANGUAGE sql STABLE
RETURN now() - read_at > (read_at - stored_at) / 2;

-- Goes through what is stored and has given nothing yet.
CREATE OR REPLACE FUNCTION trueup.reconsider_sales() RETURNS void LANGUAGE plpgsql SET lock_timeout = '2s' SET jit = off AS $$
BEGIN
    PERFORM trueup.ask_in_background(jsonb_agg(subject)) FROM (
        SELECT kind, id, customer_id FROM trueup.sales AS s
        WHERE (status = 'unpaid' AND trueup.is_to_recheck(stored_at, read_at)) OR (status = 'paid' AND EXISTS (
            SELECT FROM trueup.workspaces AS w WHERE w.customer_id = s.customer_id AND w.workspace_id IS DISTINCT FROM s.workspace_id
        ))
        UNION
        SELECT kind, id, customer_id FROM trueup.sale_lines AS line JOIN trueup.sales AS s ON id = sale_id
        WHERE CASE WHEN NOT is_given AND kind <> 'payment' AND coalesce(problem, 'unlisted_price') = 'unlisted_price'
            THEN (returned < out_of OR workspace_id IS NOT NULL) AND trueup.counts(s, trueup.with_terms(line))
        END
        UNION
        SELECT 'bounce', subscription_id, customer_id FROM trueup.bounces WHERE trueup.is_to_recheck(stored_at, read_at)
    ) AS subject (kind, id, customer);
    -- So that the figures need not go through them any more.
    UPDATE trueup.sale_lines AS line SET problem = NULL WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM trueup.sale_lines AS l
        WHERE problem = 'unlisted_price' AND (sale_id, price_id) NOT IN (SELECT sale_id, price_id FROM trueup.stray_sales)
        FOR NO KEY UPDATE SKIP LOCKED
    ));
END $$;

-- The purchases' stamps, and how far back a list has to go for those that it has not been through.
CREATE OR REPLACE FUNCTION trueup.purchases_to_scan(scanned text[]) RETURNS TABLE (stamps text[], since float8)
LANGUAGE sql STABLE SET lock_timeout = '2s' AS $$
    SELECT coalesce(array_agg(stamp), '{}'), date_part('epoch', min(counts_from) FILTER (WHERE stamp <> ALL (scanned)))
    FROM trueup.purchase_terms
$$;

-- A few objects that the account has, by their endpoints. Another account's key would list nothing, and move every cursor on.
CREATE OR REPLACE FUNCTION trueup.proofs_of_account() RETURNS TABLE (endpoint text, id text)
LANGUAGE sql STABLE SET lock_timeout = '2s' AS $$
    (
        SELECT 'subscriptions', subscription_id FROM trueup.workspaces
        WHERE plan IS NOT NULL AND subscription_id IS NOT NULL ORDER BY synced_at DESC LIMIT 2
    ) UNION ALL (
        SELECT CASE kind WHEN 'session' THEN 'checkout/sessions' WHEN 'invoice' THEN 'invoices' ELSE 'payment_intents' END, id
        FROM trueup.sales JOIN trueup.workspaces AS w USING (customer_id) WHERE sales.status = 'paid' ORDER BY read_at DESC LIMIT 2
    )
$$;

-- It runs at once for a new purchase, and hourly while the key lacks a permission.
CREATE OR REPLACE FUNCTION trueup.sales_scan_period(period interval) RETURNS interval LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT CASE
            WHEN EXISTS (SELECT FROM trueup.purchase_terms WHERE (state -> 'stamps' ? stamp) IS NOT TRUE) THEN '0'
            WHEN state -> 'missing' <> '[]' THEN least(period, '1 hour')
            ELSE period
        END
        FROM trueup.timers WHERE name = 'sales_scan'
    );
END $$;

-- For `trueup status` and the gauges.
CREATE OR REPLACE FUNCTION trueup.sales_figures() RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT jsonb_build_object('unread_sales', count(*), 'oldest_unread_sale_age_seconds', coalesce(
            greatest(date_part('epoch', now() - min(at) FILTER (WHERE is_urgent OR error IS NOT NULL)), 0), 0
        ))
        -- One that Stripe does not know is another account's as a rule, and is given up.
        FROM trueup.unread WHERE kind NOT IN ('subscription', 'payer') AND (error LIKE '%resource_missing') IS NOT TRUE
    ) || jsonb_build_object(
        'missing_permissions', (
            SELECT coalesce(jsonb_object_agg(permission, 1), '{}') FROM (
                SELECT permission FROM trueup.unread WHERE error IS NOT NULL AND permission IS NOT NULL
                UNION SELECT jsonb_array_elements_text(state -> 'missing') FROM trueup.timers
                WHERE name = 'sales_scan' AND started_at > now() - interval '2 hours' -- Unless it has been turned off since.
            ) AS missing
        ),
        'stray_sales', (
            SELECT coalesce(jsonb_object_agg(problem, count), '{}')
            FROM (SELECT problem, count(DISTINCT sale_id) FROM trueup.stray_sales GROUP BY 1) AS problems
        )
    );
END $$;
