-- How a sync comes to be wanted: links, requests and events. Nothing here that trueup calls waits for a
-- workspace's row, because an application's open transaction may hold it.

-- What goes on the topic.
CREATE TYPE trueup.wakeup AS (workspace_id text, cause text, urgent boolean, paid_synced_at float8, emits integer);

CREATE FUNCTION trueup.wakeup_for(w trueup.workspaces) RETURNS trueup.wakeup LANGUAGE sql STABLE RETURN ROW(
    w.workspace_id, w.cause, w.urgent, CASE WHEN w.plan IS NOT NULL THEN date_part('epoch', w.synced_at) END, w.emits
)::trueup.wakeup;

-- Background work is emitted in the order of emit_at. Dating it back puts new links first, then paid workspaces by
-- how soon they lapse, then the rest, and lets one index serve both this order and retries that are not yet due.
CREATE FUNCTION trueup.background_turn(cause text, plan text, synced_at timestamptz) RETURNS timestamptz
LANGUAGE sql STABLE RETURN CASE
    WHEN cause = 'link' THEN now() - interval '200 years'
    WHEN plan IS NOT NULL THEN synced_at - interval '876000 hours'
    ELSE now()
END;

-- The caller holds the row. `grace` is how long its own wake-up has before the timer sends another.
-- Returns the row, or NULL if it needs no wake-up.
CREATE FUNCTION trueup.mark_due(w trueup.workspaces, wish trueup.inbox, grace interval) RETURNS trueup.workspaces
LANGUAGE plpgsql AS $$
DECLARE
    due timestamptz := least(w.due_at, greatest(clock_timestamp(), w.paced_until));
    takes_over boolean := w.due_at IS NULL OR (wish.urgent AND NOT w.urgent);
BEGIN
    -- In a burst, a worker has the work already or is about to. Should it fail, emit_at stands, and the timer steps in.
    IF wish.event_id IS NOT NULL AND w.urgent AND w.due_at = due AND w.emits = 0 AND w.emit_at > clock_timestamp() THEN
        UPDATE trueup.workspaces
        SET revision = greatest(revision, wish.revision), cause = wish.cause, event_id = wish.event_id
        WHERE workspace_id = w.workspace_id;
        RETURN NULL;
    END IF;
    UPDATE trueup.workspaces SET
        revision = greatest(revision, wish.revision),
        due_at = due,
        urgent = urgent OR wish.urgent,
        cause = CASE WHEN takes_over OR wish.event_id IS NOT NULL THEN wish.cause ELSE cause END,
        event_id = coalesce(wish.event_id, event_id),
        pending_since = CASE WHEN takes_over THEN wish.at ELSE pending_since END,
        emits = 0,
        emit_at = CASE
            WHEN lease_until > clock_timestamp() THEN lease_until
            WHEN urgent OR wish.urgent THEN greatest(due, clock_timestamp()) + grace
            ELSE trueup.background_turn(wish.cause, plan, synced_at)
        END
    WHERE workspace_id = w.workspace_id
    RETURNING * INTO w;
    RETURN w;
END $$;

-- Asks for a sync of a linked workspace. Returns its row, or NULL if there is nobody to wake.
CREATE FUNCTION trueup.ask(
    workspace text, cause text, urgent boolean, event_id text DEFAULT NULL, grace interval DEFAULT '0'
) RETURNS trueup.workspaces LANGUAGE plpgsql AS $$
DECLARE
    w trueup.workspaces;
    wish trueup.inbox;
BEGIN
    SELECT * INTO w FROM trueup.workspaces
    WHERE workspace_id = workspace AND customer_id IS NOT NULL
    FOR NO KEY UPDATE SKIP LOCKED;
    -- Drawn under the lock, so that it is above any revision that a claim has noted.
    wish := ROW(workspace, nextval('trueup.revisions'), cause, urgent, event_id, clock_timestamp());
    IF w.workspace_id IS NULL OR (event_id IS NULL AND w.lease_until > wish.at) THEN
        INSERT INTO trueup.inbox SELECT wish.*;
        RETURN NULL;
    END IF;
    RETURN trueup.mark_due(w, wish, grace);
END $$;

-- One commit for a batch of events: [{id, type, livemode, customer_id, subscription_id}].
CREATE FUNCTION trueup.record_events(batch jsonb, source text, grace interval)
RETURNS TABLE (place bigint, outcome text, wakeup jsonb) LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
DECLARE
    live boolean := (SELECT livemode FROM trueup.config);
    e jsonb;
    customer text;
    workspace text;
    w trueup.workspaces;
    unresolved jsonb := '{}';
BEGIN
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
        VALUES (e ->> 'id', e ->> 'type', record_events.source, customer)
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
                w := trueup.ask(workspace, source, true, e ->> 'id', grace);
                IF w.workspace_id IS NOT NULL THEN
                    wakeup := to_jsonb(trueup.wakeup_for(w));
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

-- Ends a look-up. A NULL customer gives it up.
CREATE FUNCTION trueup.resolve_lookup(subscription text, customer text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    event text;
BEGIN
    DELETE FROM trueup.lookups WHERE subscription_id = subscription RETURNING event_id INTO event;
    IF event IS NOT NULL AND customer IS NOT NULL THEN
        INSERT INTO trueup.subscription_owners VALUES (subscription, customer) ON CONFLICT DO NOTHING;
        UPDATE trueup.events SET customer_id = customer WHERE event_id = event;
        PERFORM trueup.ask(workspace_id, 'webhook', true, event) FROM trueup.workspaces WHERE customer_id = customer;
    END IF;
END $$;

CREATE FUNCTION trueup.request_sync(workspace_id text) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    promised bigint;
BEGIN
    INSERT INTO trueup.inbox (workspace_id, revision, cause, urgent)
    SELECT w.workspace_id, nextval('trueup.revisions'), 'request', true
    FROM trueup.workspaces AS w
    WHERE w.workspace_id = request_sync.workspace_id AND w.customer_id IS NOT NULL
    RETURNING revision INTO promised;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'workspace % is linked to no customer', quote_nullable(workspace_id)
            USING ERRCODE = 'no_data_found', HINT = 'Call trueup.link_customer first.';
    END IF;
    RETURN promised;
END $$;

CREATE FUNCTION trueup.link_customer(workspace_id text, customer_id text) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_column
DECLARE
    workspace ALIAS FOR $1;
    customer ALIAS FOR $2;
    w trueup.workspaces;
    holder text;
BEGIN
    PERFORM trueup.check_workspace_id(workspace);
    IF customer IS NULL OR customer !~ '^cus_[A-Za-z0-9_-]{1,251}$' THEN
        RAISE EXCEPTION 'the second argument is not a Stripe customer id'
            USING ERRCODE = 'invalid_parameter_value', HINT = 'Customer ids look like cus_NffrFeUfNV2Hib.';
    END IF;

    INSERT INTO trueup.workspaces (workspace_id) VALUES (workspace) ON CONFLICT DO NOTHING;
    -- Locks only a row that has no customer, so that repeating a link holds nothing.
    PERFORM FROM trueup.workspaces WHERE workspace_id = workspace AND customer_id IS NULL FOR NO KEY UPDATE;
    SELECT * INTO w FROM trueup.workspaces WHERE workspace_id = workspace;
    IF w.customer_id = customer THEN
        RETURN trueup.request_sync(workspace);
    ELSIF w.customer_id IS NOT NULL THEN
        RAISE EXCEPTION 'workspace % is already linked to %', quote_literal(workspace), w.customer_id
            USING ERRCODE = 'unique_violation', HINT = 'Call trueup.unlink_customer first.';
    END IF;
    SELECT workspace_id INTO holder FROM trueup.workspaces WHERE customer_id = customer;
    IF FOUND THEN
        RAISE EXCEPTION 'customer % is already linked to workspace %', customer, quote_literal(holder)
            USING ERRCODE = 'unique_violation', HINT = 'Call trueup.unlink_customer for that workspace first.';
    END IF;

    UPDATE trueup.workspaces SET customer_id = customer, reason = 'never_synced' WHERE workspace_id = workspace;
    PERFORM trueup.announce(workspace);
    w := trueup.ask(workspace, 'link', false);
    RETURN w.revision;
END $$;

CREATE FUNCTION trueup.unlink_customer(workspace_id text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_column
DECLARE
    workspace ALIAS FOR $1;
    w trueup.workspaces;
    last_revision bigint;
BEGIN
    SELECT * INTO w FROM trueup.workspaces WHERE workspace_id = workspace AND customer_id IS NOT NULL FOR UPDATE;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    -- Clearing the fence refuses the read in flight. synced_revision moves too, so that nobody waits for it for ever.
    last_revision := nextval('trueup.revisions');
    UPDATE trueup.workspaces SET
        customer_id = NULL, subscriptions = NULL, synced_at = NULL, request_id = NULL,
        plan = NULL, seats = NULL, subscription_id = NULL, status = NULL, reason = 'unlinked',
        revision = last_revision, synced_revision = last_revision,
        due_at = NULL, urgent = false, cause = NULL, event_id = NULL, pending_since = NULL, emit_at = NULL, emits = 0,
        fence = NULL, lease_until = NULL,
        failures = 0, failed_at = NULL, error_kind = NULL, error = NULL, error_request_id = NULL
    WHERE workspace_id = workspace;
    IF w.plan IS NOT NULL THEN
        PERFORM trueup.record_change(w, w.plan, NULL, 'unlink');
    END IF;
    PERFORM trueup.announce(workspace);
END $$;
