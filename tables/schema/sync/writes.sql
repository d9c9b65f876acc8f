-- The fenced write, which ends a claim. It is one statement for its caller, so a frozen process can hold no lock, and it
-- skips a workspace that it cannot lock at once.

-- Notes since when each subscription is past due: now if it was stored with another status, and else its period's
-- start. Further invoices leave that as it is, and only `active` clears it.
-- Also notes the plan of one that goes from active to trialing, for as long as it stays so.
CREATE OR REPLACE FUNCTION trueup.stamp_arrears(was jsonb, said jsonb, dates jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM trueup.arrears WHERE subscription_id = ANY (ARRAY(
        SELECT s ->> 'id' FROM jsonb_array_elements(said) AS s WHERE s ->> 'status' = 'active'
    ));
    IF said @> '[{"status": "trialing"}]' THEN
        UPDATE trueup.subscription_owners AS o
        SET paid_plan = (SELECT plan FROM trueup.derive_at(jsonb_build_array(before)) WHERE status = 'active')
        FROM jsonb_array_elements(was) AS before
        WHERE o.subscription_id = before ->> 'id' AND before ->> 'status' <> 'trialing'
            AND trueup.subscription(said, before ->> 'id') ->> 'status' = 'trialing';
    END IF;
    IF trueup.has_arrears(said) THEN
        INSERT INTO trueup.arrears
        SELECT id, least(CASE WHEN before.status <> 'past_due' THEN now() ELSE trueup.period_start(dates -> id) END, now())
        FROM jsonb_to_recordset(said) AS s (id text, status text)
        LEFT JOIN jsonb_to_recordset(was) AS before (id text, status text) USING (id)
        WHERE s.status = 'past_due'
        ON CONFLICT DO NOTHING;
    END IF;
END $$;

-- The claim is given back and the workspace stays due. `overtaken` says that an event came during the read, and
-- `counts` that the read failed through the workspace's own fault. The worker tries again itself, and the timer
-- steps in two seconds later.
CREATE OR REPLACE FUNCTION trueup.given_back(
    INOUT w trueup.workspaces, overtaken boolean, counts boolean, stuck_retry interval, urgent boolean, OUT q trueup.queue
) LANGUAGE plpgsql AS $$
DECLARE
    due timestamptz := clock_timestamp();
BEGIN
    SELECT * INTO q FROM trueup.queue WHERE workspace_id = w.workspace_id;
    urgent := urgent OR trueup.is_urgent(q.priority) IS TRUE;
    q.retry_at := CASE WHEN w.failures > 0 THEN q.retry_at END;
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
    w.fence := NULL;
    w.lease_until := NULL;
    SELECT * INTO q FROM trueup.place(w, urgent, '2 seconds', q.retry_at);
END $$;

-- A read has passed the fence. Any change goes into the history here; `direction` is NULL if the plan stays.
CREATE OR REPLACE FUNCTION trueup.synced(
    INOUT w trueup.workspaces, said jsonb, dates jsonb, request text, OUT direction text
) LANGUAGE plpgsql AS $$
DECLARE
    was trueup.workspaces := w;
BEGIN
    w.subscriptions := said;
    w.dates := dates;
    -- With arrears the same answer can give another plan than it did, because a grace has ended.
    IF said IS DISTINCT FROM was.subscriptions OR trueup.has_arrears(said) THEN
        PERFORM trueup.stamp_arrears(was.subscriptions, said, dates);
        w := trueup.with_derived_plan(w);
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
    w.failures := 0;
END $$;

-- The fenced write, for a batch: [{workspace_id, customer_id, token, subscriptions, dates, keys, meters, invoices, reads,
-- request_id, error_kind, error, own_fault}]. A result with no subscriptions and no error just gives the claim back. One row
-- for each, in order; `wait` and `priority` are set if the workspace is still due and the caller is to try again.
CREATE OR REPLACE FUNCTION trueup.finish_claims(batch jsonb, stuck_retry interval)
RETURNS TABLE (outcome text, wait float8, priority smallint, direction text, drift_found_by text, event_age float8)
LANGUAGE plpgsql SET lock_timeout = '2s' SET jit = off SET enable_seqscan = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    result jsonb;
    w trueup.workspaces;
    said jsonb;
    answered bigint; -- Set if synced_revision is to stay as it is.
    overtaken boolean;
    is_refused boolean;
    is_news boolean;
    counts boolean;
    ending record;
    ended trueup.workspaces[] := '{}';
    ended_ids text[] := '{}';
    places trueup.queue[] := '{}';
BEGIN
    IF batch @? '$[*].keys.*' THEN
        PERFORM trueup.note_keys(jsonb_path_query_array(batch, '$[*].keys ? (@.type() == "object")'), coalesce(min(claimed_at), now()))
        FROM trueup.workspaces WHERE workspace_id = ANY (ARRAY(SELECT jsonb_array_elements(batch) ->> 'workspace_id'));
    END IF;
    IF batch @? '$[*].meters.*' THEN
        PERFORM trueup.note_metered_prices(jsonb_path_query_array(batch, '$[*].meters ? (@.type() == "object")'));
    END IF;
    IF batch @? '$[*].invoices.*' AND trueup.sells() THEN
        PERFORM trueup.note_invoices(jsonb_path_query_array(batch, '$[*].invoices ? (@.type() == "object")'));
    END IF;
    FOR result IN SELECT jsonb_array_elements(batch) LOOP
        wait := NULL; priority := NULL; direction := NULL; drift_found_by := NULL; event_age := NULL;
        w := trueup.lock_row(result ->> 'workspace_id', may_wait => false);
        outcome := CASE
            WHEN w.workspace_id IS NULL AND trueup.known_as(result ->> 'workspace_id') = '' THEN 'refused_customer'
            WHEN w.workspace_id IS NULL OR w.workspace_id = ANY (ended_ids) THEN 'busy'
            WHEN w.customer_id IS DISTINCT FROM result ->> 'customer_id' THEN 'refused_customer'
            WHEN w.fence IS DISTINCT FROM (result ->> 'token')::uuid THEN 'refused_token'
        END;
        IF outcome IS NOT NULL THEN
            RETURN NEXT;
            CONTINUE;
        END IF;

        overtaken := w.revision <> w.claimed_revision
            OR EXISTS (SELECT FROM trueup.inbox WHERE workspace_id = w.workspace_id AND event_id IS NOT NULL);
        -- What an overtaken read says may be a passing state, so it is made again. But a workspace whose events never pause
        -- must not wait for ever, and the read is still newer than what is stored.
        is_refused := overtaken AND w.overtaken < 2;
        counts := false;
        said := nullif(result -> 'subscriptions', 'null');
        answered := NULL;
        IF said IS NOT NULL AND NOT is_refused AND result -> 'reads' <> '[]' THEN
            answered := CASE WHEN trueup.store_reads(w, result -> 'reads') THEN w.synced_revision END;
        END IF;
        IF EXISTS (SELECT FROM trueup.bounces) THEN
            said := trueup.with_bounces(said);
        END IF;
        IF said IS NULL THEN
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
        ELSIF is_refused THEN
            outcome := 'refused_revision';
            w.overtaken := w.overtaken + 1;
        END IF;

        is_news := false;
        IF outcome IS NULL THEN
            ending := trueup.synced(w, said, result -> 'dates', result ->> 'request_id');
            direction := ending.direction;
            outcome := CASE WHEN direction IS NULL THEN 'unchanged' ELSE 'changed' END;
            is_news := w.subscriptions <> said;
            IF direction IS NOT NULL AND is_news AND w.cause IN ('sweep', 'scan', 'catch_up') THEN
                drift_found_by := w.cause;
            END IF;
            IF w.cause = 'webhook' THEN
                event_age := date_part('epoch', clock_timestamp() - w.pending_since);
            END IF;
            w := ending.w;
            w.synced_revision := coalesce(answered, w.synced_revision);
            w.pending_since := w.claimed_at;
            IF NOT overtaken THEN
                w := trueup.settled(w, w.synced_revision);
            END IF;
        END IF;
        IF w.due_at IS NOT NULL THEN
            -- The events that came meanwhile were compared with what was stored then, so after a change they may be urgent.
            ending := trueup.given_back(w, overtaken, counts, stuck_retry, is_news IS TRUE);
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
        PERFORM trueup.save_rows(ended), trueup.enqueue(places);
    END IF;
END $$;
