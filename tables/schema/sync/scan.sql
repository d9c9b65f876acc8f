-- The account scan's listing. Its pages and its place are kept in Postgres, so it survives a worker's restart and needs
-- no memory. `token` is the caller's hold on the scan timer.

-- The reads that a listing costs, going by the last one. NULL if there was none, or if it was of another account.
CREATE OR REPLACE FUNCTION trueup.listing_cost() RETURNS bigint LANGUAGE sql STABLE RETURN (
    SELECT (state -> 'pages')::bigint FROM trueup.timers WHERE name = 'scan' AND state -> 'own_account' = 'true'
);

-- Whether a listing would cost less than half of the reads that it could spare, of those waiting at up to this priority.
CREATE OR REPLACE FUNCTION trueup.listing_pays(up_to smallint) RETURNS boolean
LANGUAGE plpgsql STABLE SET lock_timeout = '2s' SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    cost bigint := trueup.listing_cost();
BEGIN
    RETURN cost IS NOT NULL AND EXISTS (SELECT FROM trueup.queue WHERE coverable AND priority <= up_to OFFSET 2 * cost);
END $$;

-- The period by which a timer is to be claimed now. A scan does not wait for its own when it pays.
CREATE OR REPLACE FUNCTION trueup.period_now(timer text, period interval) RETURNS interval
LANGUAGE plpgsql STABLE SET lock_timeout = '2s' AS $$
BEGIN
    RETURN CASE
        WHEN timer NOT IN ('scan', 'sales_scan', 'overage') OR (SELECT fence FROM trueup.timers WHERE name = timer) IS NOT NULL THEN period
        WHEN timer = 'sales_scan' THEN trueup.sales_scan_period(period)
        WHEN timer = 'overage' THEN trueup.overage_period(period)
        WHEN trueup.listing_pays({{UNPAID}}::smallint) THEN '0'
        ELSE period
    END;
END $$;

-- Starts a scan unless one is open, and returns the ranges still to list. A range's pages come one after another, so
-- there are up to 20, cut where they hold equally many of the stored subscriptions and at least ten pages.
CREATE OR REPLACE FUNCTION trueup.open_scan(token uuid) RETURNS SETOF trueup.scan_ranges
LANGUAGE plpgsql SET lock_timeout = '2s' SET jit = off AS $$
DECLARE
    parts integer;
    cuts bigint[];
BEGIN
    PERFORM trueup.hold_timer('scan', token);
    IF NOT EXISTS (SELECT FROM trueup.scan) THEN
        SELECT count(*) / 1000 INTO parts FROM (
            SELECT FROM trueup.workspaces WHERE NOT trueup.has_ended(subscriptions #>> '{0,status}') LIMIT 20000
        ) AS living;
        SELECT percentile_disc(ARRAY(SELECT n::float8 / parts FROM generate_series(1, parts - 1) AS n))
            WITHIN GROUP (ORDER BY (subscriptions #> '{0,created}')::bigint)
        INTO cuts FROM trueup.workspaces WHERE parts > 1 AND NOT trueup.has_ended(subscriptions #>> '{0,status}');
        INSERT INTO trueup.scan_ranges (since, before)
        SELECT lag(cut) OVER (ORDER BY cut), cut FROM (SELECT unnest(cuts) UNION SELECT NULL) AS ends (cut);
        -- A claim that began before this has committed by the first page, because both lock the budget. So the
        -- comparison sees every one.
        INSERT INTO trueup.scan DEFAULT VALUES;
    END IF;
    RETURN QUERY SELECT * FROM trueup.scan_ranges ORDER BY id;
END $$;

-- Stores a page, [[customer id, subscription, dates, keys, invoices, meters]], with its range's new cursor; NULL ends the range.
-- Given `split_at`, the older part becomes a range of its own, which is returned.
CREATE OR REPLACE FUNCTION trueup.save_scan_page(
    token uuid, range_id bigint, page jsonb, next_cursor text, split_at bigint
) RETURNS SETOF trueup.scan_ranges LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
BEGIN
    PERFORM trueup.hold_timer('scan', token);
    UPDATE trueup.scan SET pages = pages + 1 WHERE EXISTS (SELECT FROM trueup.scan_ranges WHERE id = range_id);
    IF NOT FOUND THEN
        RAISE EXCEPTION 'the scan''s pages were lost, as in a crash of Postgres, so it begins again'
            USING ERRCODE = 'object_not_in_prerequisite_state';
    END IF;
    INSERT INTO trueup.scan_rows
    SELECT listed ->> 0, listed -> 1 ->> 'id', listed -> 1, listed -> 2 FROM jsonb_array_elements(page) AS listed
    ON CONFLICT DO NOTHING;
    PERFORM trueup.note_keys(jsonb_path_query_array(page, '$[*][3]'), started_at) FROM trueup.scan WHERE page @? '$[*][3].*';
    PERFORM trueup.note_invoices(jsonb_path_query_array(page, '$[*][4]')) WHERE trueup.sells();
    PERFORM trueup.note_metered_prices(jsonb_path_query_array(page, '$[*][5]')) WHERE page @? '$[*][5].*';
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
    ANALYZE trueup.scan_rows (customer_id);
    UPDATE trueup.scan_rows AS r SET subscription = trueup.as_bounced(subscription)
    FROM trueup.bounces AS b WHERE (r.customer_id, r.subscription_id) = (b.customer_id, b.subscription_id);
    PERFORM trueup.note_listed_payers(started_at) FROM trueup.scan;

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

    -- Another account's key lists none of our payers' subscriptions, and its silence must not confirm the free ones.
    -- It may well list our customers, if an organization shares them.
    UPDATE trueup.scan SET compared_to = '', own_account =
        EXISTS (
            SELECT FROM trueup.scan_rows AS r JOIN trueup.workspaces AS w USING (customer_id)
            WHERE w.plan IS NOT NULL AND w.subscriptions @> jsonb_build_array(jsonb_build_object('id', r.subscription_id))
        )
        OR NOT EXISTS (SELECT FROM trueup.workspaces WHERE plan IS NOT NULL);
END $$;

CREATE OR REPLACE FUNCTION trueup.discard_scan(token uuid) RETURNS void LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
BEGIN
    PERFORM trueup.hold_timer('scan', token);
    DELETE FROM trueup.scan_ranges;
    DELETE FROM trueup.scan_rows;
    DELETE FROM trueup.scan;
END $$;
