-- Claim, fenced write, and the timer's share of the work. Each function is one statement for its caller, so a
-- frozen process can hold no lock, and each skips a workspace that it cannot lock at once.

CREATE FUNCTION trueup.stuck_after() RETURNS integer LANGUAGE sql IMMUTABLE RETURN 8;

-- The row, under the workspace's advisory lock and its row lock, or NULL if either is taken.
CREATE FUNCTION trueup.try_lock(workspace text) RETURNS trueup.workspaces LANGUAGE plpgsql AS $$
DECLARE
    w trueup.workspaces;
BEGIN
    IF pg_try_advisory_xact_lock(hashtextextended('trueup workspace ' || workspace, 0)) THEN
        SELECT * INTO w FROM trueup.workspaces WHERE workspace_id = workspace FOR NO KEY UPDATE SKIP LOCKED;
    END IF;
    RETURN w;
END $$;

-- Claims workspaces in the order given, each with the token for its first read, until the budget runs out.
-- Outcomes: claimed; later (try again in `wait` seconds); nothing (no work, or another's); and, for the first
-- workspace that the budget cannot pay for, budget. Those after it get no row.
CREATE FUNCTION trueup.claim(workspace_ids text[], as_urgent boolean, rate float8, lease interval)
RETURNS TABLE (outcome text, wait float8, customer text, token uuid, expects_subscriptions boolean, event text)
LANGUAGE plpgsql AS $$
DECLARE
    b trueup.budget := trueup.open_budget(rate);
    before float8 := b.tokens;
    moment timestamptz := b.refilled_at;
    pace CONSTANT interval := '0.6 seconds';
    crowd integer := CASE WHEN as_urgent THEN least(greatest(cardinality(workspace_ids) - 4, 0), 8) ELSE 0 END;
    workspace text;
    w trueup.workspaces;
BEGIN
    FOREACH workspace IN ARRAY workspace_ids LOOP
        wait := trueup.budget_wait(b, as_urgent);
        IF wait > 0 THEN
            outcome := 'budget';
            RETURN NEXT;
            EXIT;
        END IF;
        w := trueup.try_lock(workspace);
        IF w.workspace_id IS NULL THEN
            outcome := CASE
                WHEN EXISTS (SELECT FROM trueup.workspaces WHERE workspace_id = workspace AND due_at IS NOT NULL)
                THEN 'later' ELSE 'nothing'
            END;
            wait := 0.05;
        ELSIF w.due_at IS NULL OR w.lease_until > moment THEN
            outcome := 'nothing';
        ELSIF w.due_at > moment THEN
            outcome := 'later';
            wait := date_part('epoch', w.due_at - moment);
        ELSE
            outcome := 'claimed';
            customer := w.customer_id;
            token := gen_random_uuid();
            event := w.event_id;
            expects_subscriptions := w.plan IS NOT NULL OR coalesce(w.subscriptions <> '[]', false);
            b.tokens := b.tokens - 1;
            UPDATE trueup.workspaces SET
                fence = token, lease_until = moment + lease, claimed_at = moment, claimed_revision = revision,
                emit_at = moment + lease, emits = 0,
                -- After a rest, a second read may follow at once; further ones keep the pace. When many workspaces
                -- are waiting, the second waits up to 0.8 s, and so serves more of its workspace's events.
                paced_until = CASE
                    WHEN paced_until + pace > moment THEN paced_until + pace
                    ELSE moment + crowd * interval '0.1 seconds'
                END
            WHERE workspace_id = workspace;
        END IF;
        RETURN NEXT;
    END LOOP;
    IF b.tokens < before THEN
        PERFORM trueup.save_budget(b);
    END IF;
END $$;

-- Ends a claim and leaves the work due. The worker tries again itself; the timer steps in a little later.
CREATE FUNCTION trueup.release(w trueup.workspaces, pause interval) RETURNS float8 LANGUAGE plpgsql AS $$
DECLARE
    due timestamptz := greatest(clock_timestamp() + pause, w.paced_until);
BEGIN
    UPDATE trueup.workspaces SET
        fence = NULL, lease_until = NULL, due_at = due, emit_at = due + interval '2 seconds', emits = 0,
        urgent = w.urgent, failures = w.failures,
        failed_at = w.failed_at, error_kind = w.error_kind, error = w.error, error_request_id = w.error_request_id
    WHERE workspace_id = w.workspace_id;
    RETURN greatest(date_part('epoch', due - clock_timestamp()), 0);
END $$;

-- Stores a read that has passed the fence. Returns the direction of the change, or NULL if the plan stays.
CREATE FUNCTION trueup.store(w trueup.workspaces, said jsonb, request text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    was trueup.workspaces := w;
BEGIN
    IF said IS DISTINCT FROM was.subscriptions THEN
        SELECT * INTO w.plan, w.seats, w.subscription_id, w.status, w.reason FROM trueup.derive(said);
        INSERT INTO trueup.subscription_owners
        SELECT s ->> 'id', w.customer_id FROM jsonb_array_elements(said) AS s
        ON CONFLICT DO NOTHING;
    END IF;
    UPDATE trueup.workspaces SET
        subscriptions = said, synced_at = claimed_at, synced_revision = claimed_revision, request_id = request,
        plan = w.plan, seats = w.seats, subscription_id = w.subscription_id, status = w.status, reason = w.reason,
        due_at = NULL, urgent = false, cause = NULL, event_id = NULL, pending_since = NULL, emit_at = NULL, emits = 0,
        fence = NULL, lease_until = NULL, failures = 0
    WHERE workspace_id = w.workspace_id;

    IF (w.plan, w.seats) IS DISTINCT FROM (was.plan, was.seats) AND (
        w.plan IS DISTINCT FROM was.plan OR EXISTS (SELECT FROM trueup.plans WHERE name = w.plan AND per_seat <> '{}')
    ) THEN
        RETURN trueup.record_change(
            w, was.plan, w.plan, w.cause, w.event_id, request,
            CASE WHEN w.plan = was.plan THEN 'seats: ' || w.seats ELSE w.subscription_id || ' is ' || w.status END
        );
    ELSIF (w.subscription_id, w.status, w.reason) IS DISTINCT FROM (was.subscription_id, was.status, was.reason)
        OR (w.plan IS NOT NULL AND was.synced_at + (SELECT freshness FROM trueup.config) <= clock_timestamp()) THEN
        PERFORM trueup.announce(w.workspace_id);
    END IF;
    RETURN NULL;
END $$;

-- The fenced write, for a batch: [{workspace_id, customer_id, token, subscriptions, request_id, error_kind, error,
-- own_fault}]. A result with no subscriptions and no error just gives the claim back. One row for each, in order.
CREATE FUNCTION trueup.finish(batch jsonb, stuck_retry interval)
RETURNS TABLE (outcome text, wait float8, direction text, drift_found_by text, event_age float8)
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    catalogue_is_steady boolean := pg_try_advisory_xact_lock_shared(trueup.catalogue_lock());
    result jsonb;
    w trueup.workspaces;
    overtaken boolean;
    pause interval;
BEGIN
    FOR result IN SELECT jsonb_array_elements(batch) LOOP
        wait := NULL; direction := NULL; drift_found_by := NULL; event_age := NULL;
        w := trueup.try_lock(result ->> 'workspace_id');
        overtaken := w.revision <> w.claimed_revision
            OR EXISTS (SELECT FROM trueup.inbox WHERE workspace_id = w.workspace_id AND event_id IS NOT NULL);

        IF w.workspace_id IS NULL OR NOT catalogue_is_steady THEN
            outcome := 'busy';
        ELSIF w.customer_id IS DISTINCT FROM result ->> 'customer_id' THEN
            outcome := 'refused_customer';
        ELSIF w.fence IS DISTINCT FROM (result ->> 'token')::uuid THEN
            outcome := 'refused_token';
        ELSIF result ->> 'subscriptions' IS NULL THEN
            outcome := 'deferred';
            pause := '0';
            IF result ->> 'error' IS NOT NULL THEN
                w.failed_at := clock_timestamp();
                w.error_kind := result ->> 'error_kind';
                w.error := result ->> 'error';
                w.error_request_id := result ->> 'request_id';
            END IF;
            -- A read that began during an outage may report after it, when the probe passes again.
            IF (result ->> 'own_fault')::boolean
                AND NOT EXISTS (SELECT FROM trueup.budget WHERE outage_ended_at > w.claimed_at) THEN
                outcome := 'failed';
                w.failures := w.failures + 1;
                IF overtaken THEN
                    NULL; -- every new event gets a try
                ELSIF w.failures >= trueup.stuck_after() THEN
                    pause := stuck_retry * (0.9 + random() / 10);
                    w.urgent := false;
                ELSE
                    pause := make_interval(secs => 2 ^ (w.failures - 1) * (0.5 + random()));
                END IF;
            END IF;
            wait := trueup.release(w, pause);
        ELSIF overtaken THEN
            outcome := 'refused_revision';
            wait := trueup.release(w, '0.05 seconds');
        ELSE
            direction := trueup.store(w, result -> 'subscriptions', result ->> 'request_id');
            outcome := CASE WHEN direction IS NULL THEN 'unchanged' ELSE 'changed' END;
            IF direction IS NOT NULL AND w.subscriptions IS NOT NULL AND w.cause IN ('sweep', 'scan', 'catch_up') THEN
                drift_found_by := w.cause;
            END IF;
            IF w.cause = 'webhook' THEN
                event_age := date_part('epoch', clock_timestamp() - w.pending_since);
            END IF;
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;

-- Moves wishes from the inbox to their rows. A request stays behind while a read is in flight: raising the revision
-- would void that read, and a polling page would starve its own sync.
CREATE FUNCTION trueup.drain_inbox(cap integer) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    workspace text;
    w trueup.workspaces;
    wish trueup.inbox;
BEGIN
    FOR workspace IN SELECT DISTINCT workspace_id FROM trueup.inbox ORDER BY workspace_id LIMIT cap LOOP
        SELECT * INTO w FROM trueup.workspaces WHERE workspace_id = workspace FOR NO KEY UPDATE SKIP LOCKED;
        CONTINUE WHEN NOT FOUND;
        WITH taken AS (
            DELETE FROM trueup.inbox
            WHERE workspace_id = workspace AND (event_id IS NOT NULL OR (w.lease_until > clock_timestamp()) IS NOT TRUE)
            RETURNING *
        )
        SELECT workspace_id, max(revision) OVER (), cause, urgent, event_id, min(at) OVER () INTO wish
        FROM taken ORDER BY event_id IS NULL, urgent DESC, taken.revision DESC LIMIT 1;
        IF FOUND AND w.customer_id IS NOT NULL THEN
            PERFORM trueup.mark_due(w, wish, '0');
        END IF;
    END LOOP;
END $$;

-- One tick of the timer: the wake-ups to send now. At most `background_window` background ones are out and unclaimed
-- at a time, so a backlog of any size waits here, in order, and never in front of a webhook on the topic.
CREATE FUNCTION trueup.overdue(cap integer, background_window integer) RETURNS SETOF trueup.wakeup
LANGUAGE plpgsql SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    moment timestamptz;
    chosen text[];
BEGIN
    IF NOT pg_try_advisory_xact_lock(hashtextextended('trueup overdue', 0)) THEN
        RETURN;
    END IF;
    PERFORM trueup.drain_inbox(cap * 5);
    IF EXISTS (SELECT FROM trueup.budget WHERE outage_since IS NOT NULL) THEN
        RETURN;
    END IF;
    moment := clock_timestamp();
    chosen := ARRAY(
        SELECT workspace_id FROM trueup.workspaces WHERE due_at IS NOT NULL AND urgent AND emit_at <= moment
        ORDER BY emit_at LIMIT cap FOR NO KEY UPDATE SKIP LOCKED
    ) || ARRAY(
        SELECT workspace_id FROM trueup.workspaces WHERE emits > 0 AND NOT urgent AND emit_at <= moment
        ORDER BY emit_at LIMIT cap FOR NO KEY UPDATE SKIP LOCKED
    ) || ARRAY(
        SELECT workspace_id FROM trueup.workspaces
        WHERE due_at IS NOT NULL AND NOT urgent AND emit_at <= moment AND emits = 0
        ORDER BY emit_at
        LIMIT greatest(0, background_window - (SELECT count(*) FROM trueup.workspaces WHERE emits > 0 AND NOT urgent))
        FOR NO KEY UPDATE SKIP LOCKED
    );
    IF chosen <> '{}' THEN
        RETURN QUERY
        UPDATE trueup.workspaces AS w
        SET emits = w.emits + 1, emit_at = moment + make_interval(secs => least(30, 2 ^ least(w.emits + 1, 5)))
        WHERE w.workspace_id = ANY (chosen)
        RETURNING (trueup.wakeup_for(w)).*;
    END IF;
END $$;

-- Asks for a sync of stale workspaces that have no unfinished work, paid ones first. It tops the backlog of sweeps up
-- to `cap` and no further: the rest stay idle, where an account scan can confirm them at a hundredth of the cost.
CREATE FUNCTION trueup.sweep(stale interval, cap integer) RETURNS integer
LANGUAGE plpgsql SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    unpaid boolean;
    waiting integer;
    asked integer := 0;
    workspace text;
BEGIN
    FOREACH unpaid IN ARRAY ARRAY[false, true] LOOP
        -- Only what would be emitted before them holds new sweeps back.
        SELECT count(*) INTO waiting FROM (
            SELECT FROM trueup.workspaces
            WHERE due_at IS NOT NULL AND NOT urgent AND emit_at <= trueup.background_turn(
                'sweep', CASE WHEN NOT unpaid THEN 'paid' END, now() - stale
            ) AND emit_at > now() - interval '199 years'
            LIMIT cap
        ) AS backlog;
        FOR workspace IN
            SELECT workspace_id FROM trueup.workspaces
            WHERE due_at IS NULL AND customer_id IS NOT NULL AND (plan IS NULL) = unpaid AND synced_at <= now() - stale
            ORDER BY synced_at LIMIT cap - waiting FOR NO KEY UPDATE SKIP LOCKED
        LOOP
            PERFORM trueup.ask(workspace, 'sweep', false);
            asked := asked + 1;
        END LOOP;
    END LOOP;
    RETURN asked;
END $$;

-- Deletes up to `cap` of each kind of expired row and returns whether there may be more.
CREATE FUNCTION trueup.prune(history_age interval, cap integer) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    events integer;
    changes integer;
BEGIN
    -- Stripe can resend an event for 30 days.
    DELETE FROM trueup.events WHERE event_id = ANY (ARRAY(
        SELECT event_id FROM trueup.events WHERE received_at < now() - interval '35 days' LIMIT cap
    ));
    GET DIAGNOSTICS events = ROW_COUNT;
    PERFORM set_config('trueup.pruning', 'on', true);
    DELETE FROM trueup.history WHERE id = ANY (ARRAY(
        SELECT id FROM trueup.history WHERE at < now() - history_age LIMIT cap
    ));
    GET DIAGNOSTICS changes = ROW_COUNT;
    DELETE FROM trueup.workers WHERE seen_at < now() - interval '1 day';
    RETURN cap IN (events, changes);
END $$;
