-- The account scan. Its pages and its place are kept in Postgres, so it survives a restart and needs no memory.
-- `token` is the caller's hold on the scan timer.

-- Starts a scan unless one is open, and returns the ranges still to list.
CREATE OR REPLACE FUNCTION trueup.open_scan(token uuid) RETURNS SETOF trueup.scan_ranges
LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
BEGIN
    PERFORM trueup.hold_timer('scan', token);
    INSERT INTO trueup.scan DEFAULT VALUES ON CONFLICT DO NOTHING;
    IF FOUND THEN
        INSERT INTO trueup.scan_ranges DEFAULT VALUES;
    END IF;
    RETURN QUERY SELECT * FROM trueup.scan_ranges ORDER BY id;
END $$;

-- Stores a page, [[customer id, subscription]], with its range's new cursor; NULL ends the range. Given `split_at`,
-- the older part becomes a range of its own, which is returned.
CREATE OR REPLACE FUNCTION trueup.save_scan_page(
    token uuid, range_id bigint, page jsonb, next_cursor text, split_at bigint
) RETURNS SETOF trueup.scan_ranges LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
BEGIN
    PERFORM trueup.hold_timer('scan', token);
    INSERT INTO trueup.scan_rows
    SELECT pair ->> 0, pair -> 1 ->> 'id', pair -> 1 FROM jsonb_array_elements(page) AS pair
    ON CONFLICT DO NOTHING;
    IF next_cursor IS NULL THEN
        DELETE FROM trueup.scan_ranges WHERE id = range_id;
        RETURN;
    END IF;
    RETURN QUERY
    INSERT INTO trueup.scan_ranges (since, before)
    SELECT since, split_at FROM trueup.scan_ranges WHERE id = range_id AND split_at IS NOT NULL
    RETURNING *;
    UPDATE trueup.scan_ranges SET cursor = next_cursor, since = coalesce(split_at, since) WHERE id = range_id;
END $$;

-- Stores what a complete listing shows about the account: payers with no workspace, and prices in no plan.
CREATE OR REPLACE FUNCTION trueup.report_scan() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    ANALYZE trueup.scan_rows;
    DELETE FROM trueup.unlinked_payers;
    INSERT INTO trueup.unlinked_payers
    SELECT u.customer_id, d.subscription_id, d.plan
    FROM (
        SELECT customer_id, jsonb_agg(subscription) AS subscriptions FROM trueup.scan_rows AS r
        WHERE NOT EXISTS (SELECT FROM trueup.workspaces AS w WHERE w.customer_id = r.customer_id)
        GROUP BY customer_id
    ) AS u, trueup.derive(u.subscriptions) AS d
    WHERE d.plan IS NOT NULL;

    -- Subscriptions alike in status and items are judged once. An add-on beside a known price is not reported.
    DELETE FROM trueup.unknown_prices;
    INSERT INTO trueup.unknown_prices
    SELECT i ->> 'price', min(i ->> 'product'), sum(alike.count)
    FROM (
        SELECT subscription -> 'status' AS status, subscription -> 'items' AS items, count(*)
        FROM trueup.scan_rows GROUP BY 1, 2
    ) AS alike,
        trueup.derive(jsonb_build_array(jsonb_build_object('status', alike.status, 'items', alike.items))) AS d,
        jsonb_array_elements(alike.items) AS i
    WHERE d.reason = 'unknown_price'
    GROUP BY 1;

    -- Another account's key lists none of our customers, and its silence must not confirm the free ones.
    UPDATE trueup.scan SET compared_to = '', own_account =
        EXISTS (SELECT FROM trueup.scan_rows JOIN trueup.workspaces USING (customer_id))
        OR NOT EXISTS (SELECT FROM trueup.workspaces WHERE plan IS NOT NULL);
END $$;

-- Compares the next `cap` workspaces with a complete listing. One that agrees is confirmed, which moves its synced_at;
-- one that differs is marked due, since a scan never writes a plan. Returns the totals after the last step, else NULL.
CREATE OR REPLACE FUNCTION trueup.compare_scan(token uuid, cap integer) RETURNS jsonb
LANGUAGE plpgsql SET lock_timeout = '2s' SET jit = off AS $$
DECLARE
    s trueup.scan;
    last_customer text;
    same text[];
    other text[];
BEGIN
    PERFORM trueup.hold_timer('scan', token);
    SELECT * INTO STRICT s FROM trueup.scan WHERE NOT EXISTS (SELECT FROM trueup.scan_ranges);
    IF s.compared_to IS NULL THEN
        PERFORM trueup.report_scan();
        RETURN NULL;
    END IF;

    SELECT max(customer_id) INTO last_customer FROM (
        SELECT customer_id FROM trueup.workspaces WHERE customer_id > s.compared_to ORDER BY customer_id LIMIT cap
    ) AS step;
    IF last_customer IS NULL THEN
        DELETE FROM trueup.scan_rows;
        DELETE FROM trueup.scan;
        RETURN to_jsonb(s) - '{only_row,compared_to}'::text[];
    END IF;

    -- due_at is set throughout a claim, so this leaves out open claims as well as unfinished work. The scan lists no
    -- canceled subscriptions, and ended ones never grant, so only the others are compared.
    WITH idle AS MATERIALIZED (
        SELECT workspace_id, customer_id, subscriptions FROM trueup.workspaces AS w
        WHERE customer_id > s.compared_to AND customer_id <= last_customer
            AND due_at IS NULL AND synced_at < s.started_at
            AND NOT EXISTS (SELECT FROM trueup.inbox WHERE inbox.workspace_id = w.workspace_id)
        FOR NO KEY UPDATE SKIP LOCKED
    ), judged AS MATERIALIZED (
        SELECT workspace_id, (
            SELECT jsonb_object_agg(stored ->> 'id', stored) FROM jsonb_array_elements(subscriptions) AS stored
            WHERE NOT trueup.has_ended(stored ->> 'status')
        ) IS NOT DISTINCT FROM (
            SELECT jsonb_object_agg(subscription_id, subscription) FROM trueup.scan_rows AS r
            WHERE r.customer_id = idle.customer_id
        ) AS matches
        FROM idle
    )
    SELECT array_agg(workspace_id) FILTER (WHERE matches AND s.own_account),
           array_agg(workspace_id) FILTER (WHERE NOT matches)
    INTO same, other FROM judged;

    PERFORM trueup.announce(workspace_id) FROM trueup.workspaces
    WHERE workspace_id = ANY (same) AND plan IS NOT NULL AND synced_at <= (SELECT lapse_line FROM trueup.freshness);
    UPDATE trueup.workspaces SET synced_at = s.started_at WHERE workspace_id = ANY (same);
    PERFORM trueup.mark_due(other, 'scan', false);
    DELETE FROM trueup.scan_rows WHERE customer_id > s.compared_to AND customer_id <= last_customer;
    UPDATE trueup.scan SET
        compared_to = last_customer,
        confirmed = confirmed + coalesce(cardinality(same), 0),
        different = different + coalesce(cardinality(other), 0);
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION trueup.discard_scan(token uuid) RETURNS void LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
BEGIN
    PERFORM trueup.hold_timer('scan', token);
    DELETE FROM trueup.scan_ranges;
    DELETE FROM trueup.scan_rows;
    DELETE FROM trueup.scan;
END $$;
