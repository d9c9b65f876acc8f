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

-- Stores a page, [[customer id, subscription, dates]], with its range's new cursor; NULL ends the range. Given
-- `split_at`, the older part becomes a range of its own, which is returned.
CREATE OR REPLACE FUNCTION trueup.save_scan_page(
    token uuid, range_id bigint, page jsonb, next_cursor text, split_at bigint
) RETURNS SETOF trueup.scan_ranges LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
BEGIN
    PERFORM trueup.hold_timer('scan', token);
    INSERT INTO trueup.scan_rows
    SELECT listed ->> 0, listed -> 1 ->> 'id', listed -> 1, listed -> 2 FROM jsonb_array_elements(page) AS listed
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
    SELECT u.customer_id, d.subscription_id, coalesce(d.plan, (SELECT base_plan FROM trueup.config))
    FROM (
        SELECT customer_id, jsonb_agg(subscription) AS subscriptions FROM trueup.scan_rows AS r
        WHERE NOT EXISTS (SELECT FROM trueup.workspaces AS w WHERE w.customer_id = r.customer_id)
        GROUP BY customer_id
    ) AS u, trueup.derived(u.subscriptions, NULL, NULL) AS d
    WHERE d.plan IS NOT NULL OR d.reason = 'unknown_price';

    -- Subscriptions alike in status and items are judged once.
    DELETE FROM trueup.unknown_prices;
    INSERT INTO trueup.unknown_prices
    SELECT price_id, min(product_id), sum(alike.count)
    FROM (
        SELECT subscription -> 'status' AS status, subscription -> 'items' AS items, count(*)
        FROM trueup.scan_rows GROUP BY 1, 2
    ) AS alike,
        trueup.unknown_items(jsonb_build_array(jsonb_build_object('status', alike.status, 'items', alike.items)))
    GROUP BY 1;

    -- Another account's key lists none of our customers, and its silence must not confirm the free ones.
    UPDATE trueup.scan SET compared_to = '', own_account =
        EXISTS (SELECT FROM trueup.scan_rows JOIN trueup.workspaces USING (customer_id))
        OR NOT EXISTS (SELECT FROM trueup.workspaces WHERE plan IS NOT NULL);
END $$;

-- Confirms workspaces whose rows the caller holds, and which agree with a listing that began at `listed_at`. Returns
-- those that need a sync all the same, because a grace has ended or could only now be dated.
CREATE OR REPLACE FUNCTION trueup.confirm(workspace_ids text[], listed_at timestamptz) RETURNS text[]
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    changed text[];
    in_arrears text[];
BEGIN
    WITH confirmed AS (
        UPDATE trueup.workspaces AS w SET synced_at = listed_at, dates = coalesce(w.dates || listed.dates, listed.dates, w.dates)
        FROM trueup.workspaces AS was, LATERAL (
            SELECT jsonb_object_agg(subscription_id, dates) AS dates FROM trueup.scan_rows
            WHERE customer_id = was.customer_id AND dates IS NOT NULL
        ) AS listed
        WHERE was.workspace_id = ANY (workspace_ids) AND w.workspace_id = was.workspace_id
        RETURNING w.workspace_id, trueup.has_arrears(w.subscriptions) AS has_arrears, w.dates IS DISTINCT FROM was.dates
            OR (was.plan IS NOT NULL AND was.synced_at <= (SELECT lapse_line FROM trueup.freshness)) AS has_changed
    )
    SELECT array_agg(workspace_id) FILTER (WHERE has_changed), array_agg(workspace_id) FILTER (WHERE has_arrears)
    INTO changed, in_arrears FROM confirmed;
    PERFORM trueup.announce(unnest(changed));
    PERFORM trueup.stamp_arrears(subscriptions, subscriptions, dates) FROM trueup.workspaces
    WHERE workspace_id = ANY (in_arrears);
    RETURN ARRAY(SELECT workspace_id FROM trueup.needed_moves WHERE workspace_id = ANY (in_arrears));
END $$;

-- Compares the next `cap` workspaces with a complete listing. One that agrees is confirmed, which moves its synced_at
-- and brings its dates up to date; one that differs is marked due, since a scan never writes a plan. Returns the totals
-- after the last step, else NULL.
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

    PERFORM trueup.mark_due(other || trueup.confirm(same, s.started_at), 'scan', false);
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
