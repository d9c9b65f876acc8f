-- The claim and the fenced write. Each is one statement for its caller, so a frozen process can hold no lock, and each
-- skips a workspace that it cannot lock at once.

-- The row, under the workspace's advisory lock and its row lock, or NULL if either is taken.
CREATE OR REPLACE FUNCTION trueup.try_lock(workspace text) RETURNS trueup.workspaces LANGUAGE plpgsql AS $$
DECLARE
    w trueup.workspaces;
BEGIN
    IF pg_try_advisory_xact_lock(hashtextextended('trueup workspace ' || workspace, 0)) THEN
        SELECT * INTO w FROM trueup.workspaces WHERE workspace_id = workspace FOR NO KEY UPDATE SKIP LOCKED;
    END IF;
    RETURN w;
END $$;

-- What a read must find at Stripe before it may take anything away, as billing/expected.py describes it; NULL if the
-- workspace has nothing to lose. A subscription with none of the catalogue's prices is left out. It may have been
-- stored under another account's key, and the right key would then never find it.
CREATE OR REPLACE FUNCTION trueup.expected(w trueup.workspaces) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF w.subscriptions <> '[]' THEN
        RETURN (
            SELECT jsonb_build_object(
                'living', coalesce(jsonb_agg(s -> 'id') FILTER (WHERE NOT trueup.has_ended(s ->> 'status')), '[]'),
                'ended', coalesce(jsonb_agg(s -> 'id') FILTER (WHERE trueup.has_ended(s ->> 'status')), '[]')
            )
            FROM jsonb_array_elements(w.subscriptions) AS s
            WHERE EXISTS (
                SELECT FROM jsonb_array_elements(s -> 'items') AS item
                WHERE ARRAY[item ->> 'price', item ->> 'product'] && (SELECT ids FROM trueup.known_ids)
            )
        );
    ELSIF w.plan IS NOT NULL THEN
        RETURN coalesce(
            (SELECT jsonb_build_object('prices', prices, 'products', products) FROM trueup.plans WHERE name = w.plan), '{}'
        );
    END IF;
    RETURN NULL;
END $$;

-- Claims workspaces in the order given, and pays for each one's first request, until the budget runs out.
-- Outcomes: claimed; later (try again in `wait` seconds); nothing (no work, or another's); and, for the first
-- workspace that the budget cannot pay for, budget. Those after it get no row.
CREATE OR REPLACE FUNCTION trueup.claim_syncs(workspace_ids text[], as_priority smallint, rate float8, lease interval)
RETURNS TABLE (outcome text, wait float8, customer text, token uuid, expected jsonb, event text)
LANGUAGE plpgsql SET lock_timeout = '2s' SET jit = off SET enable_seqscan = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    b trueup.budget := trueup.open_budget(rate);
    moment timestamptz := b.refilled_at;
    pace CONSTANT interval := '0.6 seconds';
    is_crowded boolean := trueup.is_asked_for(as_priority) AND cardinality(workspace_ids) > 4;
    workspace text;
    w trueup.workspaces;
    claimed text[] := '{}';
    tokens uuid[] := '{}';
BEGIN
    FOREACH workspace IN ARRAY workspace_ids LOOP
        wait := trueup.wait_for_token(b, as_priority);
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
        ELSIF w.due_at IS NULL OR w.lease_until > moment OR workspace = ANY (claimed) THEN
            outcome := 'nothing';
        ELSIF w.due_at > moment THEN
            outcome := 'later';
            wait := date_part('epoch', w.due_at - moment);
        ELSE
            outcome := 'claimed';
            customer := w.customer_id;
            token := gen_random_uuid();
            event := w.event_id;
            expected := trueup.expected(w);
            b := trueup.spend_token(b, as_priority);
            claimed := claimed || workspace;
            tokens := tokens || token;
        END IF;
        RETURN NEXT;
    END LOOP;
    IF claimed = '{}' THEN
        RETURN;
    END IF;

    PERFORM trueup.save_budget(b);
    UPDATE trueup.workspaces SET
        fence = tokens[array_position(claimed, workspace_id)],
        lease_until = moment + lease, claimed_at = moment, claimed_revision = revision,
        -- After a rest, a workspace's second read may follow at once; further ones keep the pace. When many
        -- workspaces are waiting, the second waits until a second after the first was asked for, and so serves more
        -- of that workspace's events.
        paced_until = CASE
            WHEN paced_until + pace > moment THEN paced_until + pace
            WHEN is_crowded THEN greatest(moment, pending_since + interval '1 second')
            ELSE moment
        END
    WHERE workspace_id = ANY (claimed);
    UPDATE trueup.queue SET wake_at = moment + lease, wakeups = 0, coverable = false WHERE workspace_id = ANY (claimed);
END $$;

-- The next two functions work out what a claim's end makes of a row, and save_claims writes many rows at once.

-- The claim is given back and the workspace stays due. `overtaken` says that an event came during the read, and
-- `counts` that the read failed through the workspace's own fault. The worker tries again itself, and the timer
-- steps in two seconds later.
CREATE OR REPLACE FUNCTION trueup.given_back(
    INOUT w trueup.workspaces, overtaken boolean, counts boolean, stuck_retry interval, OUT q trueup.queue
) LANGUAGE plpgsql AS $$
DECLARE
    urgent boolean;
    due timestamptz := clock_timestamp();
BEGIN
    SELECT * INTO q FROM trueup.queue WHERE workspace_id = w.workspace_id;
    urgent := trueup.is_urgent(q.priority) IS TRUE;
    IF counts THEN
        -- A try that was brought forward into the back-off adds nothing to it. Otherwise a burst of events would
        -- make a workspace stuck in seconds.
        IF w.failures >= trueup.stuck_after() OR (w.claimed_at < q.retry_at) IS NOT TRUE THEN
            w.failures := w.failures + 1;
            q.retry_at := due + CASE
                WHEN w.failures >= trueup.stuck_after() THEN stuck_retry * (0.9 + random() / 10)
                ELSE make_interval(secs => 2 ^ (w.failures - 1) * (0.5 + random()))
            END;
        END IF;
        -- An event that came during the read still gets its own try.
        IF NOT overtaken THEN
            due := q.retry_at;
            urgent := urgent AND w.failures < trueup.stuck_after();
        END IF;
    ELSIF overtaken THEN
        due := due + interval '0.05 seconds';
    END IF;
    w.due_at := greatest(due, w.paced_until);
    w.lease_until := NULL;
    SELECT * INTO q FROM trueup.place(w, urgent, '2 seconds', q.retry_at);
END $$;

-- A read has passed the fence. Any change goes into the history here; `direction` is NULL if the plan stays.
-- Without dates, the stored ones stay.
CREATE OR REPLACE FUNCTION trueup.synced(
    INOUT w trueup.workspaces, said jsonb, dates jsonb, request text, OUT direction text
) LANGUAGE plpgsql AS $$
DECLARE
    was trueup.workspaces := w;
BEGIN
    w.subscriptions := said;
    w.dates := coalesce(dates, was.dates);
    -- With arrears the same answer can give another plan than it did, because a grace has ended.
    IF said IS DISTINCT FROM was.subscriptions OR trueup.has_arrears(said) THEN
        PERFORM trueup.stamp_arrears(was.subscriptions, said, dates);
        SELECT * INTO w.plan, w.seats, w.subscription_id, w.status, w.reason, w.addons, w.phases
        FROM trueup.derived(said, NULL, NULL);
        INSERT INTO trueup.subscription_owners
        SELECT s ->> 'id', w.customer_id FROM jsonb_array_elements(said) AS s
        ON CONFLICT DO NOTHING;
    END IF;
    -- The plan is no news only while reads confirm the imported one. If the import gave none, the first read may find
    -- one that was bought before it.
    IF w.imported_at IS NOT NULL AND (w.plan = was.plan OR (
        was.plan IS NULL AND w.plan IS NOT NULL AND EXISTS (
            SELECT FROM jsonb_array_elements(said) AS s
            WHERE s ->> 'id' = w.subscription_id AND to_timestamp((s -> 'created')::bigint) <= w.imported_at
        )
    )) IS NOT TRUE THEN
        w.imported_at := NULL;
    END IF;
    IF (w.plan, w.seats) IS DISTINCT FROM (was.plan, was.seats) THEN
        direction := trueup.record_sync(was, w, request);
    END IF;
    IF w IS DISTINCT FROM was OR trueup.is_stale(was) THEN
        PERFORM trueup.announce(w.workspace_id);
    END IF;
    w.request_id := request;
    w.synced_at := w.claimed_at;
    w.synced_revision := w.claimed_revision;
    w.due_at := NULL; w.cause := NULL; w.event_id := NULL; w.pending_since := NULL; w.failures := 0;
END $$;

-- Writes rows that the caller holds, and ends their claims. `places` are for those that are still due.
CREATE OR REPLACE FUNCTION trueup.save_claims(ended trueup.workspaces[], places trueup.queue[]) RETURNS void
LANGUAGE plpgsql SET jit = off SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    settled text[] := ARRAY(SELECT workspace_id FROM unnest(ended) WHERE due_at IS NULL);
BEGIN
    UPDATE trueup.workspaces AS w SET
        subscriptions = e.subscriptions, dates = e.dates, request_id = e.request_id,
        synced_at = e.synced_at, synced_revision = e.synced_revision,
        plan = e.plan, seats = e.seats, subscription_id = e.subscription_id, status = e.status, reason = e.reason,
        addons = e.addons, phases = e.phases, imported_at = e.imported_at,
        due_at = e.due_at, cause = e.cause, event_id = e.event_id, pending_since = e.pending_since,
        fence = NULL, lease_until = NULL,
        failures = e.failures, failed_at = e.failed_at,
        error_kind = e.error_kind, error = e.error, error_request_id = e.error_request_id
    FROM unnest(ended) AS e WHERE w.workspace_id = e.workspace_id;
    PERFORM trueup.enqueue(places);
    IF settled <> '{}' THEN
        DELETE FROM trueup.queue WHERE workspace_id = ANY (settled);
        PERFORM trueup.note_written(settled);
    END IF;
END $$;

-- The fenced write, for a batch: [{workspace_id, customer_id, token, subscriptions, dates, request_id, error_kind,
-- error, own_fault}]. A result with no subscriptions and no error just gives the claim back. One row for each, in
-- order; `wait` and `priority` are set if the workspace is still due and the caller is to try again.
CREATE OR REPLACE FUNCTION trueup.finish_claims(batch jsonb, stuck_retry interval)
RETURNS TABLE (outcome text, wait float8, priority smallint, direction text, drift_found_by text, event_age float8)
LANGUAGE plpgsql SET lock_timeout = '2s' SET jit = off SET enable_seqscan = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    catalogue_is_steady boolean := pg_try_advisory_xact_lock_shared(trueup.switch_lock());
    some_are_moving boolean := (SELECT true FROM trueup.moves ORDER BY workspace_id LIMIT 1);
    result jsonb;
    w trueup.workspaces;
    overtaken boolean;
    counts boolean;
    ending record;
    ended trueup.workspaces[] := '{}';
    ended_ids text[] := '{}';
    places trueup.queue[] := '{}';
BEGIN
    FOR result IN SELECT jsonb_array_elements(batch) LOOP
        wait := NULL; priority := NULL; direction := NULL; drift_found_by := NULL; event_age := NULL;
        w := trueup.try_lock(result ->> 'workspace_id');
        outcome := CASE
            WHEN w.workspace_id IS NULL AND trueup.known_as(result ->> 'workspace_id') = '' THEN 'refused_customer'
            WHEN w.workspace_id IS NULL OR NOT catalogue_is_steady OR w.workspace_id = ANY (ended_ids) THEN 'busy'
            WHEN w.customer_id IS DISTINCT FROM result ->> 'customer_id' THEN 'refused_customer'
            WHEN w.fence IS DISTINCT FROM (result ->> 'token')::uuid THEN 'refused_token'
        END;
        IF outcome IS NOT NULL THEN
            RETURN NEXT;
            CONTINUE;
        END IF;

        overtaken := w.revision <> w.claimed_revision
            OR EXISTS (SELECT FROM trueup.inbox WHERE workspace_id = w.workspace_id AND event_id IS NOT NULL);
        counts := false;
        IF result ->> 'subscriptions' IS NULL THEN
            IF result ->> 'error' IS NOT NULL THEN
                w.failed_at := clock_timestamp();
                w.error_kind := result ->> 'error_kind';
                w.error := result ->> 'error';
                w.error_request_id := result ->> 'request_id';
            END IF;
            -- A read that began during an outage of Stripe may report after it, when the probe passes again.
            counts := (result ->> 'own_fault')::boolean IS TRUE
                AND NOT EXISTS (SELECT FROM trueup.budget WHERE outage_ended_at > w.claimed_at);
            outcome := CASE WHEN counts THEN 'failed' ELSE 'deferred' END;
        ELSIF overtaken THEN
            outcome := 'refused_revision';
            -- It is not written. If it agrees it still confirms, or a workspace with no gap in its events would lapse.
            IF w.subscriptions = result -> 'subscriptions' AND trueup.dates_agree(w.dates, nullif(result -> 'dates', 'null')) THEN
                PERFORM trueup.announce(w.workspace_id) WHERE trueup.is_stale(w);
                w.synced_at := greatest(w.synced_at, w.claimed_at);
            END IF;
        END IF;

        IF outcome IS NULL THEN
            IF some_are_moving THEN
                w := trueup.moved(w);
            END IF;
            ending := trueup.synced(w, result -> 'subscriptions', nullif(result -> 'dates', 'null'), result ->> 'request_id');
            direction := ending.direction;
            outcome := CASE WHEN direction IS NULL THEN 'unchanged' ELSE 'changed' END;
            IF direction IS NOT NULL AND w.subscriptions <> result -> 'subscriptions'
                AND w.cause IN ('sweep', 'scan', 'catch_up') THEN
                drift_found_by := w.cause;
            END IF;
            IF w.cause = 'webhook' THEN
                event_age := date_part('epoch', clock_timestamp() - w.pending_since);
            END IF;
            w := ending.w;
        ELSE
            ending := trueup.given_back(w, overtaken, counts, stuck_retry);
            w := ending.w;
            places := places || ending.q;
            priority := (ending.q).priority;
            wait := greatest(date_part('epoch', w.due_at - clock_timestamp()), 0);
        END IF;
        ended := ended || w;
        ended_ids := ended_ids || w.workspace_id;
        RETURN NEXT;
    END LOOP;
    IF ended_ids <> '{}' THEN
        PERFORM trueup.save_claims(ended, places);
    END IF;
END $$;
