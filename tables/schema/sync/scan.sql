-- A scan's listing. Its pages and its place are kept in Postgres, so it survives a worker's restart and needs no memory.
-- `timer` says which of the two scans in waves.sql it is, and `token` is the caller's hold on that timer.

-- Starts a scan unless one is open, and returns the ranges still to list. A range's pages come one after another, so
-- there are up to 20, cut where they hold equally many of the subscriptions that are expected, and at least ten pages.
CREATE OR REPLACE FUNCTION trueup.open_scan(timer text, token uuid) RETURNS SETOF trueup.scan_ranges
LANGUAGE plpgsql SET lock_timeout = '2s' SET jit = off AS $$
DECLARE
    line bigint := CASE timer WHEN 'renewals' THEN floor(date_part('epoch', trueup.renewals_since())) END;
    times bigint[];
    parts integer;
BEGIN
    PERFORM trueup.hold_timer(timer, token);
    IF NOT EXISTS (SELECT FROM trueup.scan WHERE name = timer) THEN
        times := ARRAY(
            SELECT (subscriptions #> '{0,created}')::bigint FROM (
                SELECT subscriptions FROM trueup.workspaces WHERE line IS NULL
                UNION ALL
                SELECT (SELECT subscriptions FROM trueup.workspaces WHERE workspace_id = q.workspace_id)
                FROM trueup.queue AS q WHERE line IS NOT NULL AND coverable AND priority = {{EVENT}}
            ) AS expected
            WHERE NOT trueup.has_ended(subscriptions #>> '{0,status}') ORDER BY 1
        );
        parts := least(cardinality(times) / 1000, 20);
        -- What was created since the line is listed whatever its period, which may have been backdated.
        INSERT INTO trueup.scan_ranges (name, since, before, renewed_since)
        SELECT timer, lag(cut) OVER (ORDER BY cut), cut, CASE WHEN cut <= line THEN line END FROM (
            SELECT times[cardinality(times) * n / parts] FROM generate_series(1, parts - 1) AS n UNION VALUES (line), (NULL)
        ) AS ends (cut);
        -- A claim that began before this has committed by the first page, because both lock the budget. So the
        -- comparison sees every one.
        -- A listing of renewals judges only those whose stored subscriptions it shows, which no other account's could.
        INSERT INTO trueup.scan (name, renewed_since, own_account) VALUES (timer, line, line IS NOT NULL);
    END IF;
    RETURN QUERY SELECT * FROM trueup.scan_ranges WHERE name = timer ORDER BY renewed_since NULLS FIRST, id;
END $$;

-- Stores a page, [[customer id, subscription, dates, keys, invoices, meters]], with its range's new cursor; NULL ends the range.
-- Given `split_at`, the older part becomes a range of its own, which is returned.
CREATE OR REPLACE FUNCTION trueup.save_scan_page(
    timer text, token uuid, range_id bigint, page jsonb, next_cursor text, split_at bigint
) RETURNS SETOF trueup.scan_ranges LANGUAGE plpgsql SET lock_timeout = '2s' SET jit = off AS $$
DECLARE
    s trueup.scan;
BEGIN
    PERFORM trueup.hold_timer(timer, token);
    UPDATE trueup.scan SET pages = pages + 1 WHERE name = timer AND EXISTS (SELECT FROM trueup.scan_ranges WHERE id = range_id)
    RETURNING * INTO s;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'the scan''s pages were lost, as in a crash of Postgres, so it begins again'
            USING ERRCODE = 'object_not_in_prerequisite_state';
    END IF;
    INSERT INTO trueup.scan_rows (name, customer_id, subscription_id, subscription, dates)
    SELECT timer, listed ->> 0, listed -> 1 ->> 'id', CASE
        WHEN EXISTS (SELECT FROM trueup.bounces WHERE subscription_id = listed -> 1 ->> 'id') THEN trueup.as_bounced(listed -> 1)
        ELSE listed -> 1
    END, listed -> 2
    FROM jsonb_array_elements(page) AS listed
    ON CONFLICT DO NOTHING;
    PERFORM trueup.note_keys(jsonb_path_query_array(page, '$[*][3]'), s.started_at) WHERE page @? '$[*][3].*';
    PERFORM trueup.note_invoices(jsonb_path_query_array(page, '$[*][4]')) WHERE trueup.sells();
    PERFORM trueup.note_metered_prices(jsonb_path_query_array(page, '$[*][5]')) WHERE page @? '$[*][5].*';
    -- Once all that is new has been listed, a customer's renewals need not wait for the other pages.
    IF timer = 'renewals' AND NOT EXISTS (SELECT FROM trueup.scan_ranges WHERE name = timer AND renewed_since IS NULL) THEN
        PERFORM trueup.compare_step(s, ARRAY(SELECT jsonb_array_elements(page) ->> 0));
    END IF;
    IF next_cursor IS NULL THEN
        DELETE FROM trueup.scan_ranges WHERE id = range_id;
        RETURN;
    END IF;
    RETURN QUERY
    INSERT INTO trueup.scan_ranges (name, since, before, renewed_since)
    SELECT name, since, split_at, renewed_since FROM trueup.scan_ranges WHERE id = range_id AND split_at IS NOT NULL
    RETURNING *;
    UPDATE trueup.scan_ranges SET cursor = next_cursor, since = coalesce(split_at, since) WHERE id = range_id;
END $$;

-- Stores what a complete listing of the account shows: payers with no workspace, and prices in no plan. Returns whether the
-- account is our own.
CREATE OR REPLACE FUNCTION trueup.report_scan(began timestamptz) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    ANALYZE trueup.scan_rows (customer_id, name);
    PERFORM trueup.note_listed_payers(began);

    -- Subscriptions alike in status and items are judged once.
    DELETE FROM trueup.unknown_prices;
    INSERT INTO trueup.unknown_prices
    SELECT price_id, min(product_id), sum(alike.count)
    FROM (
        SELECT subscription -> 'status' AS status, subscription -> 'items' AS items, count(*)
        FROM trueup.scan_rows WHERE name = 'scan' GROUP BY 1, 2
    ) AS alike,
        trueup.unknown_items(jsonb_build_array(jsonb_build_object('status', alike.status, 'items', alike.items)))
    GROUP BY 1;

    -- Another account's key lists none of our payers' subscriptions, and its silence must not confirm the free ones.
    -- It may well list our customers, if an organization shares them.
    RETURN EXISTS (
        SELECT FROM trueup.scan_rows AS r JOIN trueup.workspaces AS w USING (customer_id)
        WHERE name = 'scan' AND w.plan IS NOT NULL
            AND w.subscriptions @> jsonb_build_array(jsonb_build_object('id', r.subscription_id))
    ) OR NOT EXISTS (SELECT FROM trueup.workspaces WHERE plan IS NOT NULL);
END $$;

CREATE OR REPLACE FUNCTION trueup.discard_scan(timer text, token uuid) RETURNS void LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
BEGIN
    PERFORM trueup.hold_timer(timer, token);
    DELETE FROM trueup.scan_ranges WHERE name = timer;
    DELETE FROM trueup.scan_rows WHERE name = timer;
    DELETE FROM trueup.scan WHERE name = timer;
END $$;
