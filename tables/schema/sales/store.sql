-- Storing what Stripe says of a sale. billing/sales.py has its shape, and works out which share of each line has gone back.

-- Whether a line is for a purchase, and was paid late enough. `since` is today's, so that it can be moved back.
CREATE OR REPLACE FUNCTION trueup.counts(s trueup.sales, line trueup.sale_lines) RETURNS boolean LANGUAGE sql STABLE RETURN (
    s.status = 'paid' AND s.paid_at >= coalesce(
        (SELECT counts_from FROM trueup.purchase_terms WHERE name = line.terms ->> 'name'), trueup.time_of(line.terms, 'since')
    )
) IS TRUE;

-- The line with the terms that the catalogue has for it now, unless it has had some before.
CREATE OR REPLACE FUNCTION trueup.with_terms(INOUT line trueup.sale_lines) LANGUAGE plpgsql STABLE AS $$
BEGIN
    line.terms := coalesce(line.terms, (
        SELECT jsonb_build_object(
            'name', name, 'credits', credits, 'plan', plan, 'seats', seats, 'lasts', lasts,
            'since', extract(epoch FROM counts_from)::bigint
        )
        FROM trueup.purchase_of(line.price_id, line.product_id)
    ));
END $$;

-- Why a line that was paid for has given nothing, if somebody should be told.
CREATE OR REPLACE FUNCTION trueup.problem_of(s trueup.sales, line trueup.sale_lines) RETURNS text LANGUAGE sql STABLE RETURN CASE
    WHEN line.is_given OR s.status <> 'paid' OR line.returned = line.out_of THEN NULL
    WHEN s.kind <> 'payment' AND line.terms IS NULL THEN CASE WHEN s.paid_at >= trueup.selling_since() THEN 'unlisted_price' END
    WHEN s.kind <> 'payment' AND NOT trueup.counts(s, line) THEN NULL
    WHEN s.customer_id IS NULL THEN 'no_customer'
    ELSE 'no_workspace'
END;

-- The lines that are reported. One stops being so once the catalogue ignores its price, or a top-up counts for its payment.
CREATE OR REPLACE VIEW trueup.stray_sales AS
SELECT line.problem, s.id AS sale_id, s.customer_id, line.price_id, line.product_id, s.paid_at
FROM trueup.sale_lines AS line, LATERAL (SELECT * FROM trueup.sales WHERE id = line.sale_id LIMIT 1) AS s
WHERE line.problem IS NOT NULL AND greatest(s.stored_at, s.paid_at) > now() - interval '30 days'
    AND NOT EXISTS (SELECT FROM trueup.lots WHERE payment = s.payment AND source = 'added' AND NOT is_waiting)
    AND NOT (line.problem = 'unlisted_price' AND EXISTS (
        SELECT FROM trueup.ids_of(line.price_id, line.product_id) WHERE ids && (SELECT ids FROM trueup.known_ids)
    ));

-- Stores a sale, unless a read that began later has. `workspace` is its customer's, and NULL unless that one's fence was passed.
CREATE OR REPLACE FUNCTION trueup.store_sale(said jsonb, began timestamptz, workspace text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    s trueup.sales := jsonb_populate_record(NULL::trueup.sales, said - 'paid_at');
    was trueup.sales;
    line trueup.sale_lines;
BEGIN
    IF NOT EXISTS (SELECT FROM trueup.sales WHERE id = s.id) THEN
        IF NOT (CASE s.kind WHEN 'payment' THEN EXISTS (SELECT FROM trueup.lots_paid_by(s.id)) ELSE trueup.sells() END) THEN
            RETURN;
        END IF;
        INSERT INTO trueup.sales (id, kind, status, aliases, returns, stored_at, read_at)
        VALUES (s.id, s.kind, 'new', '{}', '{}', began, began) ON CONFLICT DO NOTHING;
    END IF;
    SELECT * INTO was FROM trueup.sales WHERE id = s.id FOR NO KEY UPDATE;
    IF was.read_at > began THEN
        -- That was a look-up, which gave the workspace nothing.
        INSERT INTO trueup.unread (kind, object_id, workspace_id, is_urgent)
        SELECT s.kind, s.id, workspace, true WHERE workspace IS NOT NULL;
        RETURN;
    ELSIF was.status = 'forgotten' AND workspace IS NULL THEN
        RETURN;
    END IF;
    UPDATE trueup.sales SET
        customer_id = said ->> 'customer', workspace_id = coalesce(workspace, workspace_id),
        credited_to = coalesce(credited_to, CASE WHEN s.status = 'paid' THEN workspace END),
        status = s.status, payment = s.payment, aliases = s.aliases, returns = s.returns, read_at = began,
        -- A charge is dated by when its debit began. So one that was seen unpaid counts from now.
        paid_at = coalesce(paid_at, CASE
            WHEN s.status = 'paid' AND was.status IN ('unpaid', 'failed') AND s.kind <> 'invoice' THEN began
            ELSE trueup.time_of(said, 'paid_at')
        END)
    WHERE id = s.id RETURNING * INTO s;
    -- A Checkout Session's invoice may have been taken for a sale of its own while it was open.
    WITH gone AS (DELETE FROM trueup.sales WHERE id = ANY (s.aliases) AND kind = 'invoice' AND paid_at IS NULL RETURNING id)
    DELETE FROM trueup.sale_lines WHERE sale_id IN (SELECT id FROM gone);

    PERFORM trueup.note_keys(jsonb_build_array(said -> 'keys'), began);
    FOR line IN
        INSERT INTO trueup.sale_lines (sale_id, price_id, product_id, quantity, returned, out_of, cause)
        SELECT s.id, l.* FROM jsonb_to_recordset(said -> 'lines')
            AS l (price text, product text, quantity numeric, returned numeric, out_of numeric, cause text)
        ON CONFLICT (sale_id, price_id) DO UPDATE SET
            quantity = excluded.quantity, returned = excluded.returned, out_of = excluded.out_of, cause = excluded.cause
        RETURNING *
    LOOP
        IF s.kind = 'payment' THEN
            line.is_given := EXISTS (SELECT FROM trueup.lots_paid_by(s.id) WHERE workspace_id = s.credited_to);
            PERFORM trueup.give_top_ups(s, line);
        ELSE
            line := trueup.with_terms(line);
            line.is_given := line.is_given OR (workspace IS NOT NULL AND trueup.counts(s, line));
            PERFORM trueup.give(s, line, was.workspace_id) WHERE line.is_given;
        END IF;
        UPDATE trueup.sale_lines SET terms = line.terms, is_given = line.is_given, problem = trueup.problem_of(s, line)
        WHERE (sale_id, price_id) = (line.sale_id, line.price_id);
    END LOOP;
END $$;

-- Stores what a sync has read besides the subscriptions, once it has passed the fence: [{kind, id, rows, sale, has_bounced}],
-- or errors. A read that failed changes nothing.
--
-- Returns whether those who wait for this sync should wait for the next. They do for a few quick retries, so that a page does
-- not show a buyer the old balance; but a sale that cannot be read must not keep them waiting.
CREATE OR REPLACE FUNCTION trueup.store_reads(w trueup.workspaces, reads jsonb) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    read jsonb;
    has_succeeded boolean := false;
BEGIN
    FOR read IN SELECT jsonb_array_elements(reads) LOOP
        CONTINUE WHEN NOT trueup.end_read(read);
        has_succeeded := true;
        IF read ->> 'kind' = 'bounce' THEN
            PERFORM trueup.store_bounce(read ->> 'id', (read -> 'has_bounced')::boolean, w);
        ELSIF read -> 'sale' <> 'null' THEN
            PERFORM trueup.store_sale(
                read -> 'sale', w.claimed_at, CASE WHEN read #>> '{sale,customer}' = w.customer_id THEN w.workspace_id END
            );
        END IF;
    END LOOP;
    -- What this sync had no room for. Those that have failed before follow only while reads succeed, or they would never pause.
    UPDATE trueup.unread SET due_at = now() WHERE id = (
        SELECT id FROM trueup.unread WHERE workspace_id = w.workspace_id AND (attempts = 0 OR has_succeeded)
        ORDER BY attempts, id DESC LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED
    );
    RETURN EXISTS (
        SELECT FROM trueup.unread WHERE workspace_id = w.workspace_id AND attempts BETWEEN 1 AND 2 AND permission IS NULL
    );
END $$;
