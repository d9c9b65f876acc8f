-- Taking events in. Only their ids are stored.

-- One commit for a batch of events: [{id, type, livemode, customer_id, subscription_id}]. Gives one row for each, at
-- its `place` in the batch, with the wake-up that the caller is to send, if any.
CREATE OR REPLACE FUNCTION trueup.accept_events(batch jsonb, source text, head_start interval)
RETURNS TABLE (place bigint, outcome text, wakeup jsonb) LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s' SET jit = off SET enable_seqscan = off AS $$
DECLARE
    live boolean := (SELECT livemode FROM trueup.config);
    e jsonb;
    customer text;
    workspace text;
    q trueup.queue;
    unresolved jsonb := '{}';
BEGIN
    -- A gateway must not be able to put a sync off until the plan has lapsed.
    head_start := least(coalesce(head_start, '0'), '10 minutes');
    -- Event ids, then look-ups, each in sorted order: two gateways given the same events cannot deadlock.
    FOR e, place IN SELECT * FROM jsonb_array_elements(batch) WITH ORDINALITY ORDER BY value ->> 'id', ordinality LOOP
        wakeup := NULL;
        IF (e ->> 'livemode')::boolean <> live THEN
            outcome := 'other_mode';
            RETURN NEXT;
            CONTINUE;
        END IF;
        customer := e ->> 'customer_id';
        IF customer IS NULL THEN
            SELECT customer_id INTO customer FROM trueup.subscription_owners
            WHERE subscription_id = e ->> 'subscription_id';
        END IF;
        INSERT INTO trueup.events (event_id, type, source, customer_id)
        VALUES (e ->> 'id', e ->> 'type', accept_events.source, customer)
        ON CONFLICT DO NOTHING;
        IF NOT FOUND THEN
            outcome := 'duplicate';
        ELSIF customer IS NULL THEN
            unresolved := unresolved || jsonb_build_object(e ->> 'subscription_id', e ->> 'id');
            outcome := 'unresolved';
        ELSE
            SELECT workspace_id INTO workspace FROM trueup.workspaces WHERE customer_id = customer;
            outcome := CASE WHEN FOUND THEN 'accepted' ELSE 'unlinked' END;
            IF FOUND THEN
                q := trueup.mark_due(workspace, source, true, e ->> 'id', head_start);
                IF q.workspace_id IS NOT NULL THEN
                    wakeup := jsonb_build_object(
                        'workspace_id', workspace, 'cause', source, 'priority', q.priority,
                        'paid_synced_at', date_part('epoch', q.paid_synced_at)
                    );
                END IF;
            END IF;
        END IF;
        RETURN NEXT;
    END LOOP;
    IF unresolved <> '{}' THEN
        INSERT INTO trueup.lookups (subscription_id, event_id)
        SELECT key, value FROM jsonb_each_text(unresolved) ORDER BY key
        ON CONFLICT DO NOTHING;
    END IF;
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

-- A thin event names only its subscription, whose customer a worker must look up at Stripe. The new due time is both
-- the lease and the back-off.
CREATE OR REPLACE FUNCTION trueup.claim_lookups(cap integer)
RETURNS TABLE (subscription_id text, event_id text, last_try boolean) LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    UPDATE trueup.lookups
    SET attempts = attempts + 1, due_at = now() + make_interval(secs => 2 ^ least(attempts + 2, 8))
    WHERE subscription_id = ANY (ARRAY(
        SELECT subscription_id FROM trueup.lookups WHERE due_at <= now() ORDER BY due_at LIMIT cap FOR UPDATE SKIP LOCKED
    ))
    RETURNING subscription_id, event_id, attempts >= trueup.stuck_after();
END $$;

-- Ends a look-up, and marks the customer's workspace due. A NULL customer gives it up.
CREATE OR REPLACE FUNCTION trueup.resolve_lookup(subscription text, customer text) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
DECLARE
    event text;
BEGIN
    DELETE FROM trueup.lookups WHERE subscription_id = subscription RETURNING event_id INTO event;
    IF event IS NOT NULL AND customer IS NOT NULL THEN
        INSERT INTO trueup.subscription_owners VALUES (subscription, customer) ON CONFLICT DO NOTHING;
        UPDATE trueup.events SET customer_id = customer WHERE event_id = event;
        PERFORM trueup.mark_due(workspace_id, 'webhook', true, event) FROM trueup.workspaces WHERE customer_id = customer;
    END IF;
END $$;
