-- Taking events in. Only their ids are stored.

-- Whether, with these, no more than five vague events have come in the last second. More are a wave.
CREATE OR REPLACE FUNCTION trueup.are_few(more bigint) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN more <= 5 AND NOT EXISTS (
        SELECT FROM trueup.events WHERE received_at > now() - interval '1 second' AND is_vague OFFSET greatest(5 - more, 0)
    );
END $$;

-- One commit for a batch of events: [{id, type, livemode, customer_id, subscription_id, hint, is_news, past_due,
-- twin, subjects, needs_subject}].
-- Gives one row for each, at its `place` in the batch, with the wake-up that the caller is to send, if any.
--
-- `hint` is the subscription as the payload has it, and `is_news` what to assume without one. They decide whether the
-- event is urgent, and nothing else. `past_due` is the subscription that it says is so, for trueup.with_failures.
-- `subjects` are what else it may be a reason to read: see sales/unread.sql.
CREATE OR REPLACE FUNCTION trueup.accept_events(batch jsonb, source text, head_start interval)
RETURNS TABLE (place bigint, outcome text, workspace_id text, wakeup jsonb) LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s' SET jit = off SET enable_seqscan = off
SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
DECLARE
    -- By place in the batch.
    outcomes text[];
    workspace_ids text[];
    event_ids text[];
    are_news boolean[];
    asking jsonb;
    unlinked jsonb;
    to_wake trueup.queue[];
BEGIN
    WITH given AS MATERIALIZED (
        SELECT e.place, e.id, e.type, e.subscription_id, e.hint, e.is_news, e.past_due, e.twin, needed.subjects, known.*, w.*,
               (SELECT workspace_id FROM trueup.workspaces WHERE customer_id = known.customer_id) AS workspace_id,
               -- A thin update says nothing of the change. If its stored period is over, it is taken for the renewal.
               e.subscription_id IS NOT NULL AND e.is_news IS FALSE AND jsonb_path_exists(
                   w.dates -> e.subscription_id, '$.periods.*.end ? (@ <= $now)',
                   jsonb_build_object('now', extract(epoch FROM now() + trueup.clock_slack()))
               ) IS NOT TRUE AS is_vague
        FROM ROWS FROM (
            jsonb_to_recordset(batch) AS (
                id text, type text, livemode boolean, customer_id text, subscription_id text, hint jsonb, is_news boolean,
                past_due text, twin text, subjects jsonb, needs_subject boolean
            )
        ) WITH ORDINALITY
            AS e (id, type, livemode, customer_id, subscription_id, hint, is_news, past_due, twin, subjects, needs_subject, place)
        CROSS JOIN LATERAL (SELECT CASE WHEN e.subjects <> '[]' THEN trueup.needed(e.subjects) END OFFSET 0) AS needed (subjects)
        CROSS JOIN LATERAL (
            SELECT (needs_subject AND needed.subjects IS NULL) IS TRUE AS is_irrelevant,
                   (e.livemode <> (SELECT livemode FROM trueup.config)) IS TRUE AS is_other_mode,
                   coalesce(e.customer_id, (
                       SELECT customer_id FROM trueup.subscription_owners WHERE subscription_id = e.subscription_id
                   ), CASE WHEN needed.subjects IS NOT NULL THEN trueup.stored_buyer(needed.subjects) END) AS customer_id
            OFFSET 0
        ) AS known
        -- Locked, or a listing could store a failed payment just as the event of its recovery was found to be no news.
        LEFT JOIN LATERAL (
            SELECT subscriptions, dates, failures FROM trueup.workspaces WHERE customer_id = known.customer_id AND NOT is_irrelevant
            FOR NO KEY UPDATE SKIP LOCKED
        ) AS w ON true
    ), inserted AS (
        -- In sorted order, so that two gateways given the same events cannot deadlock.
        INSERT INTO trueup.events (event_id, type, source, customer_id, twin, past_due, is_vague)
        SELECT id, type, accept_events.source, customer_id, twin, past_due, is_vague FROM given
        WHERE NOT is_other_mode AND NOT is_irrelevant ORDER BY id, place
        ON CONFLICT DO NOTHING
        RETURNING event_id
    ), judged AS (
        SELECT place, id, type, customer_id, subscription_id, workspace_id, hint, is_news, subjects, CASE
            WHEN is_irrelevant THEN 'irrelevant'
            WHEN is_other_mode THEN 'other_mode'
            WHEN id NOT IN (SELECT event_id FROM inserted) OR place > min(place) OVER (PARTITION BY id, is_other_mode)
                THEN 'duplicate'
            WHEN customer_id IS NULL THEN 'unresolved'
            WHEN workspace_id IS NULL THEN 'unlinked'
            ELSE 'accepted'
        END AS outcome, CASE
            WHEN subscriptions IS NULL OR failures >= trueup.stuck_after() OR subjects IS NOT NULL THEN true
            WHEN is_vague THEN (SELECT trueup.are_few((SELECT count(*) FROM given WHERE is_vague)))
            WHEN hint IS NULL THEN is_news IS NOT FALSE AND past_due IS NULL
            -- Nobody waits for a payment to fail.
            ELSE NOT EXISTS (
                SELECT FROM jsonb_array_elements(subscriptions) AS stored
                WHERE hint IN (stored, stored || '{"status": "past_due"}')
            )
        END AS differs
        FROM given ORDER BY place
    )
    SELECT array_agg(outcome), array_agg(CASE WHEN outcome = 'accepted' THEN workspace_id END), array_agg(id),
           array_agg(differs), jsonb_agg(judged) FILTER (
               WHERE outcome = 'unresolved' OR (subjects IS NOT NULL AND outcome IN ('accepted', 'unlinked'))
           ), jsonb_agg(judged) FILTER (WHERE outcome = 'unlinked' AND type ^@ 'customer.')
    INTO outcomes, workspace_ids, event_ids, are_news, asking, unlinked FROM judged;
    IF unlinked IS NOT NULL THEN
        PERFORM trueup.doubt_payer(customer_id, hint, is_news)
        FROM jsonb_to_recordset(unlinked) AS e (customer_id text, hint jsonb, is_news boolean);
    END IF;
    IF asking IS NOT NULL THEN
        PERFORM trueup.ask_to_read(
            coalesce(subjects, jsonb_build_array(jsonb_build_object('kind', 'subscription', 'id', subscription_id))),
            customer_id, workspace_id, id, is_news IS NOT FALSE OR subjects IS NULL OR customer_id IS NOT NULL
        )
        FROM jsonb_to_recordset(asking)
            AS e (id text, subscription_id text, customer_id text, workspace_id text, is_news boolean, subjects jsonb);
    END IF;

    -- The limit keeps a gateway from putting a sync off until the plan has lapsed.
    to_wake := trueup.mark_due(
        workspace_ids, source, false, event_ids, least(coalesce(head_start, '0'), '10 minutes'), are_news
    );
    RETURN QUERY
    SELECT listed.place, listed.outcome, listed.workspace_id, CASE WHEN q.workspace_id IS NOT NULL THEN jsonb_build_object(
        'workspace_id', q.workspace_id, 'cause', source, 'priority', q.priority,
        'paid_synced_at', date_part('epoch', q.paid_synced_at)
    ) END
    FROM unnest(outcomes, workspace_ids) WITH ORDINALITY AS listed (outcome, workspace_id, place)
    LEFT JOIN unnest(to_wake) AS q USING (workspace_id);
END $$;

-- Notes as seen each of these snapshot events, [{id, type, customer_id, twin}], whose thin twin has been taken in.
-- Several events can share a twin, so a thin one answers for one snapshot only, and a lost one is still caught up.
CREATE OR REPLACE FUNCTION trueup.pair_events(listed jsonb) RETURNS void LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
DECLARE
    snapshot record;
BEGIN
    FOR snapshot IN
        SELECT *, EXISTS (SELECT FROM trueup.events WHERE event_id = e.id) AS is_seen
        FROM jsonb_to_recordset(listed) AS e (id text, type text, customer_id text, twin text) ORDER BY is_seen DESC, id
    LOOP
        UPDATE trueup.events SET twin = NULL WHERE event_id = (
            SELECT event_id FROM trueup.events
            WHERE customer_id = snapshot.customer_id AND type = snapshot.type AND twin = snapshot.twin LIMIT 1
        );
        IF FOUND THEN
            INSERT INTO trueup.events (event_id, type, source) VALUES (snapshot.id, snapshot.type, 'webhook')
            ON CONFLICT DO NOTHING;
        END IF;
    END LOOP;
END $$;

-- For /readyz. Takes a made-up event in and undoes that, so it fails where a webhook would: on a read-only server, a
-- full disk or a locked table. Its commit waits for a synchronous standby as a webhook's does.
CREATE OR REPLACE FUNCTION trueup.rehearse_event() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM trueup.accept_events(jsonb_build_array(jsonb_build_object(
        'id', 'evt_' || gen_random_uuid(), 'type', 'customer.subscription.updated', 'customer_id', 'not a customer id'
    )), 'webhook', '0');
    RAISE SQLSTATE 'TU999';
EXCEPTION WHEN SQLSTATE 'TU999' THEN
    NULL;
END $$;
