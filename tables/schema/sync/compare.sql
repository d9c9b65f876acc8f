-- What a complete listing does to the workspaces: it confirms one, stands in for its sync, or has it read. The only change
-- that it stores, besides a new period, is a failed payment that an event has told of. It locks and writes no row that it
-- merely confirms. A listing of renewals confirms none.

-- A workspace's subscriptions, with those past due that an event since its last sync has said are so. A listing
-- must agree with this. Its pages are no snapshot, so by itself it could show a state that the customer never had.
CREATE OR REPLACE FUNCTION trueup.with_failures(w trueup.workspaces) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce((
        SELECT jsonb_agg(CASE WHEN NOT trueup.has_ended(each ->> 'status') AND EXISTS (
            SELECT FROM trueup.events WHERE customer_id = w.customer_id AND received_at > w.synced_at AND past_due = each ->> 'id'
        ) THEN each || '{"status": "past_due"}' ELSE each END ORDER BY place)
        FROM jsonb_array_elements(w.subscriptions) WITH ORDINALITY AS stored (each, place)
    ), w.subscriptions);
END $$;

-- The listing becomes the sync of these workspaces, whose rows the caller holds. `failed` has the new subscriptions of some,
-- by workspace. Returns how many it has downgraded.
CREATE OR REPLACE FUNCTION trueup.stand_in(workspace_ids text[], failed jsonb, s trueup.scan) RETURNS integer
LANGUAGE plpgsql SET jit = off SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    w trueup.workspaces;
    listed record;
    ending record;
    changed trueup.workspaces[] := '{}';
    downgrades integer := 0;
BEGIN
    FOR listed IN
        SELECT stored, coalesce(dates, '{}') || (
            SELECT jsonb_object_agg(subscription_id, r.dates) FROM trueup.scan_rows AS r
            WHERE name = s.name AND customer_id = stored.customer_id
        ) AS dates
        FROM trueup.workspaces AS stored WHERE workspace_id = ANY (workspace_ids)
    LOOP
        w := listed.stored;
        IF failed ? w.workspace_id THEN
            w := trueup.lock_row(w.workspace_id, may_wait => true);
            w.claimed_at := s.started_at;
            w.claimed_revision := s.revision;
            ending := trueup.synced(w, failed -> w.workspace_id, listed.dates, NULL);
            w := ending.w;
            downgrades := downgrades + ((ending.direction = 'downgrade') IS TRUE)::integer;
        ELSE
            w.dates := listed.dates;
            w.synced_at := s.started_at;
            w.request_id := NULL;
            PERFORM trueup.stamp_arrears(w.subscriptions, w.subscriptions, w.dates) WHERE trueup.has_arrears(w.subscriptions);
        END IF;
        changed := changed || trueup.settled(w, s.revision);
    END LOOP;
    PERFORM trueup.save_rows(changed);
    DELETE FROM trueup.inbox WHERE workspace_id = ANY (workspace_ids) AND revision < s.revision;
    -- A listing of renewals ends by comparing the rows that it has left.
    DELETE FROM trueup.scan_rows
    WHERE s.name = 'renewals' AND name = s.name AND customer_id = ANY (ARRAY(SELECT customer_id FROM unnest(changed)));
    PERFORM trueup.announce_in_bulk(workspace_ids);
    PERFORM trueup.notify(unnest(workspace_ids));
    RETURN downgrades;
END $$;

-- Judges the workspaces of these customers, and adds to the scan's totals.
CREATE OR REPLACE FUNCTION trueup.compare_step(s trueup.scan, customers text[]) RETURNS void
LANGUAGE plpgsql SET jit = off SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    confirms boolean := s.name = 'scan' AND s.own_account;
    -- Otherwise a later listing of the account may confirm that a failed payment has been made since.
    is_newest boolean := s.started_at >= greatest(trueup.listed_at(), (SELECT started_at FROM trueup.scan WHERE name = 'scan'));
    agreeing integer;
    to_stand_in text[];
    failed jsonb;
    to_overtake text[];
    to_read text[];
    to_except text[];
    to_unexcept text[];
    in_arrears text[];
BEGIN
    WITH compared AS MATERIALIZED (
        SELECT
            w.workspace_id, w.revision, w.synced_at, w.fence, u.workspace_id IS NOT NULL AS is_exception,
            w.subscriptions IS NOT NULL AND w.synced_at < s.started_at AS is_older,
            -- Canceled subscriptions are not listed, and ended ones never grant, so only the others are compared.
            listed.subscriptions IS NOT DISTINCT FROM stored.subscriptions AND listed.dates_agree IS NOT FALSE AS agrees,
            w.fence IS NOT NULL AND w.claimed_at < s.started_at AS has_older_claim,
            w.due_at IS NOT NULL OR waiting.revision IS NOT NULL AS is_due,
            -- A customer with nothing listed may have a subscription that no listing shows, as on a test clock.
            -- Nor does a listing show sales.
            listed.subscriptions IS NOT NULL AND w.fence IS NULL AND greatest(w.revision, waiting.revision) < s.revision
                AND (SELECT true FROM trueup.unread WHERE workspace_id = w.workspace_id LIMIT 1) IS NULL AS is_covered,
            listed.has_new_dates, trueup.has_arrears(w.subscriptions) AS has_arrears,
            nullif(told.subscriptions, w.subscriptions) AS with_failures
        FROM trueup.workspaces AS w
        LEFT JOIN LATERAL (SELECT * FROM trueup.unconfirmed WHERE workspace_id = w.workspace_id LIMIT 1) AS u ON true,
        LATERAL (SELECT max(revision) FROM trueup.inbox WHERE workspace_id = w.workspace_id) AS waiting (revision),
        LATERAL (
            SELECT jsonb_object_agg(r.subscription_id, r.subscription) AS subscriptions,
                   bool_and(trueup.dates_agree(w.dates -> r.subscription_id, r.dates)) AS dates_agree,
                   bool_or(w.dates -> r.subscription_id IS DISTINCT FROM r.dates) AS has_new_dates,
                   bool_or(r.subscription ->> 'status' = 'past_due') AS has_arrears
            FROM trueup.scan_rows AS r WHERE r.name = s.name AND r.customer_id = w.customer_id
        ) AS listed,
        LATERAL (
            SELECT CASE WHEN listed.has_arrears AND w.event_id IS NOT NULL THEN trueup.with_failures(w) ELSE w.subscriptions END OFFSET 0
        ) AS told (subscriptions),
        LATERAL (
            SELECT jsonb_object_agg(each ->> 'id', each) AS subscriptions, bool_and(listed.subscriptions ? (each ->> 'id')) AS are_listed
            FROM jsonb_array_elements(told.subscriptions) AS each WHERE NOT trueup.has_ended(each ->> 'status')
        ) AS stored
        -- A listing of renewals knows a customer only if it shows all that is stored, and all that was created since.
        WHERE w.customer_id = ANY (customers) AND (s.name = 'scan' OR (
            stored.are_listed AND (SELECT at FROM trueup.last_sync(w)) >= to_timestamp(s.renewed_since) + trueup.clock_slack()
        ))
    ), held AS MATERIALIZED (
        -- A row is written only if it is free, and still as it was compared.
        SELECT c.*, CASE
            WHEN is_older AND agrees AND s.own_account AND CASE
                WHEN with_failures IS NOT NULL THEN is_covered AND is_newest
                ELSE has_older_claim OR (is_covered AND (is_due OR has_new_dates))
            END
            THEN (
                SELECT true FROM trueup.workspaces AS w
                WHERE w.workspace_id = c.workspace_id
                    AND (w.revision, w.synced_at, w.fence) IS NOT DISTINCT FROM (c.revision, c.synced_at, c.fence)
                FOR NO KEY UPDATE SKIP LOCKED
            )
        END IS TRUE AS is_held
        FROM compared AS c
    ), judged AS (
        -- A failure that could not be written is not confirmed away.
        -- A read that began before the listing must not land under its date: it is overtaken, or else an exception.
        SELECT *, is_older AND NOT differs AND s.own_account AS matches, differs OR (has_older_claim AND NOT is_held) AS is_left_out
        FROM held, LATERAL (SELECT is_older AND NOT (agrees AND (with_failures IS NULL OR is_held))) AS verdict (differs)
    )
    SELECT
        count(*) FILTER (WHERE confirms AND matches AND NOT is_left_out),
        array_agg(workspace_id) FILTER (WHERE is_held AND NOT has_older_claim),
        jsonb_object_agg(workspace_id, with_failures) FILTER (WHERE is_held AND with_failures IS NOT NULL),
        array_agg(workspace_id) FILTER (WHERE is_held AND has_older_claim),
        array_agg(workspace_id) FILTER (WHERE is_older AND NOT agrees AND (s.own_account OR NOT is_due)),
        array_agg(workspace_id) FILTER (WHERE confirms AND is_left_out AND NOT is_exception),
        array_agg(workspace_id) FILTER (WHERE confirms AND is_exception AND NOT is_left_out),
        array_agg(workspace_id) FILTER (WHERE matches AND has_arrears AND (is_held OR NOT is_due))
    INTO agreeing, to_stand_in, failed, to_overtake, to_read, to_except, to_unexcept, in_arrears FROM judged;

    INSERT INTO trueup.unconfirmed SELECT unnest(to_except), trueup.listed_at();
    PERFORM trueup.announce(workspace_id) FROM trueup.workspaces AS w
    WHERE workspace_id = ANY (to_unexcept) AND trueup.is_stale(w);
    DELETE FROM trueup.unconfirmed WHERE workspace_id = ANY (ARRAY(
        SELECT workspace_id FROM trueup.unconfirmed WHERE workspace_id = ANY (to_unexcept) FOR UPDATE SKIP LOCKED
    ));
    UPDATE trueup.workspaces SET revision = nextval('trueup.revisions'), overtaken = 0 WHERE workspace_id = ANY (to_overtake);
    IF to_stand_in IS NOT NULL THEN
        s.downgrades := s.downgrades + trueup.stand_in(to_stand_in, failed, s);
    END IF;
    -- With another account's key every payer differs, and those reads must not crowd out the rest.
    PERFORM trueup.mark_due(to_read, 'scan', s.own_account);
    -- These agree and need a sync all the same, because a grace has ended or could only now be dated.
    PERFORM trueup.mark_due(ARRAY(
        SELECT workspace_id FROM trueup.workspaces AS w WHERE workspace_id = ANY (in_arrears) AND w <> trueup.with_derived_plan(w)
    ), 'scan', false);

    UPDATE trueup.scan SET
        confirmed = s.confirmed + agreeing, stood_in = s.stood_in + coalesce(cardinality(to_stand_in), 0),
        different = s.different + coalesce(cardinality(to_read), 0), downgrades = s.downgrades
    WHERE name = s.name;
END $$;

-- Confirms every workspace but the exceptions, which are all in place by now.
CREATE OR REPLACE FUNCTION trueup.confirm_all(started_at timestamptz) RETURNS void
LANGUAGE plpgsql SET jit = off SET enable_seqscan = off SET enable_sort = off AS $$
DECLARE
    line timestamptz := (SELECT lapse_line FROM trueup.freshness);
BEGIN
    IF trueup.listed_at() <= line AND EXISTS (SELECT FROM trueup.payers_by_age('-infinity', line)) THEN
        PERFORM trueup.announce('');
    END IF;
    INSERT INTO trueup.listing (listed_at) VALUES (started_at)
    ON CONFLICT (only_row) DO UPDATE SET listed_at = excluded.listed_at;
    DELETE FROM trueup.unconfirmed AS u
    WHERE (SELECT customer_id FROM trueup.workspaces WHERE workspace_id = u.workspace_id) IS NULL;
END $$;

-- Those to compare next, in order: of all that are linked, or of those that a listing of renewals shows.
CREATE OR REPLACE FUNCTION trueup.next_customers(s trueup.scan, cap integer) RETURNS text[]
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off AS $$
BEGIN
    RETURN CASE s.name
        WHEN 'scan' THEN ARRAY(SELECT customer_id FROM trueup.workspaces WHERE customer_id > s.compared_to ORDER BY 1 LIMIT cap)
        ELSE ARRAY(SELECT customer_id FROM trueup.scan_rows WHERE name = s.name AND customer_id > s.compared_to ORDER BY 1 LIMIT cap)
    END;
END $$;

-- One step of comparing a complete listing, for up to `cap` workspaces. Returns the totals after the last, else NULL.
CREATE OR REPLACE FUNCTION trueup.compare_scan(timer text, token uuid, cap integer) RETURNS jsonb
LANGUAGE plpgsql SET lock_timeout = '2s' SET jit = off AS $$
DECLARE
    s trueup.scan;
    customers text[];
BEGIN
    PERFORM trueup.hold_timer(timer, token);
    SELECT * INTO STRICT s FROM trueup.scan WHERE name = timer AND NOT EXISTS (SELECT FROM trueup.scan_ranges WHERE name = timer);
    IF s.compared_to IS NULL THEN
        IF timer = 'scan' THEN
            s.own_account := trueup.report_scan(s.started_at);
        END IF;
        UPDATE trueup.scan SET compared_to = '', own_account = s.own_account WHERE name = timer;
        RETURN NULL;
    END IF;

    customers := trueup.next_customers(s, cap);
    IF customers <> '{}' THEN
        PERFORM trueup.compare_step(s, customers);
        UPDATE trueup.scan SET compared_to = customers[cardinality(customers)] WHERE name = timer;
        RETURN NULL;
    END IF;

    PERFORM trueup.discard_scan(timer, token);
    IF timer = 'scan' AND s.own_account THEN
        PERFORM trueup.confirm_all(s.started_at);
    END IF;
    RETURN to_jsonb(s) - '{name,compared_to,revision,renewed_since}'::text[];
END $$;
