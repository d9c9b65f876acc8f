-- Which workspaces are due, in what order, and when they are woken. Nothing here waits for a workspace's row, because
-- an application's open transaction may hold it.

CREATE OR REPLACE FUNCTION trueup.is_urgent(priority smallint) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN priority <= {{URGENT}};

-- Whether an event or a request may be behind the work.
CREATE OR REPLACE FUNCTION trueup.is_asked_for(priority smallint) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN priority IN ({{URGENT}}, {{EVENT}});

-- The priorities that are served, and reported, as one.
CREATE OR REPLACE VIEW trueup.lanes (lane, first, last) AS VALUES
    ('urgent', {{URGENT}}::smallint, {{URGENT}}::smallint), ('link', {{LINK}}, {{LINK}}), ('event', {{EVENT}}, {{EVENT}}),
    ('background', {{PAID}}, {{UNPAID}});

-- A due workspace's row in the queue: the one place that sets a priority and a time to wake. The priority does not
-- depend on claims, so work that is interrupted keeps its place.
--
-- `head_start` is for a caller who will wake the workspace itself: the timer steps in only after that long.
-- `unanswered` is the row of an event or a request that is still waiting, whose time and count a further mark must not reset.
CREATE OR REPLACE FUNCTION trueup.place(
    w trueup.workspaces, urgent boolean, head_start interval DEFAULT '0', retry_at timestamptz DEFAULT NULL,
    unanswered trueup.queue DEFAULT NULL
) RETURNS SETOF trueup.queue LANGUAGE sql STABLE ROWS 1 AS $$
    SELECT
        w.workspace_id,
        CASE
            WHEN urgent THEN {{URGENT}}
            WHEN w.cause = 'link' AND w.failures < trueup.stuck_after() THEN {{LINK}}
            WHEN w.event_id IS NOT NULL AND w.failures < trueup.stuck_after() THEN {{EVENT}}
            WHEN w.plan IS NOT NULL THEN {{PAID}}
            ELSE {{UNPAID}}
        END::smallint,
        -- NULL goes first, for it may just have paid. But pages that poll could then keep every payer waiting for ever.
        CASE
            WHEN w.plan IS NOT NULL THEN (SELECT at FROM trueup.last_sync(w))
            WHEN urgent AND w.event_id IS NULL AND w.synced_at > statement_timestamp() - interval '1 minute' THEN w.synced_at
        END,
        coalesce(w.pending_since, w.due_at),
        least(unanswered.wake_at, CASE
            WHEN w.lease_until > statement_timestamp() THEN w.lease_until
            WHEN head_start > '0' OR w.due_at > statement_timestamp()
                THEN greatest(w.due_at, statement_timestamp()) + head_start
        END),
        coalesce(unanswered.wakeups, 0),
        retry_at,
        -- Subscriptions that have ended are stored last.
        (urgent OR trueup.has_ended(w.subscriptions #>> '{0,status}')) IS FALSE
$$;

-- Stores what trueup.place gave, for workspaces whose rows the caller holds.
CREATE OR REPLACE FUNCTION trueup.enqueue(places trueup.queue[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF places <> '{}' THEN
        INSERT INTO trueup.queue SELECT * FROM unnest(places)
        ON CONFLICT (workspace_id) DO UPDATE SET
            priority = excluded.priority, paid_synced_at = excluded.paid_synced_at, queued_at = excluded.queued_at,
            wake_at = excluded.wake_at, wakeups = excluded.wakeups, retry_at = excluded.retry_at,
            coverable = excluded.coverable;
    END IF;
END $$;

-- Whether events wait their turn here, or are about to. Further ones then join them, and stay off the topic.
CREATE OR REPLACE FUNCTION trueup.events_wait() RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT true FROM trueup.queue WHERE wake_at IS NULL AND priority = {{EVENT}} ORDER BY priority, paid_synced_at NULLS FIRST LIMIT 1
    ) IS TRUE OR trueup.more_wait_than((SELECT least(2 * rate, 1000) FROM trueup.budget)::bigint, {{EVENT}}, {{EVENT}}, '-infinity');
END $$;

-- Writes marks, one for each workspace, into rows that the caller holds. Returns the places of those that the
-- caller is to wake, if it asked for a head start.
CREATE OR REPLACE FUNCTION trueup.write_marks(marks trueup.inbox[], head_start interval) RETURNS trueup.queue[]
LANGUAGE plpgsql SET jit = off SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    places trueup.queue[];
BEGIN
    WITH judged AS MATERIALIZED (
        SELECT
            mark.*, due.at AS due_at, q.retry_at, was.urgent AS was_urgent,
            CASE WHEN was.as_high AND due.at = w.due_at THEN ROW(q.*)::trueup.queue END AS unanswered,
            w.due_at IS NULL OR ((mark.urgent OR mark.event_id IS NOT NULL) AND NOT was.asked_for) AS takes_over,
            -- In a burst of events, a worker has the work already or is about to. Should it fail, wake_at stands.
            mark.event_id IS NOT NULL AND was.as_high AND due.at = w.due_at
                AND q.wakeups = 0 AND q.wake_at > clock_timestamp() AS is_in_hand
        FROM unnest(marks) AS mark
        JOIN trueup.workspaces AS w USING (workspace_id)
        -- A plain join, if planned while the queue is empty, would read all of it for each batch of a wave.
        LEFT JOIN LATERAL (SELECT * FROM trueup.queue WHERE workspace_id = mark.workspace_id LIMIT 1) AS q ON true,
        LATERAL (
            SELECT trueup.is_urgent(q.priority) IS TRUE, trueup.is_asked_for(q.priority) IS TRUE,
                   trueup.is_urgent(q.priority) OR (trueup.is_asked_for(q.priority) AND NOT mark.urgent)
        ) AS was (urgent, asked_for, as_high),
        -- An event is news, and an operator has mended something, so each gets a try at once. A request may come from
        -- a page that polls: it waits out the back-off, though not the hour of a stuck workspace.
        LATERAL (
            SELECT least(w.due_at, greatest(statement_timestamp(), w.paced_until, CASE
                WHEN mark.cause = 'request' AND q.retry_at IS NOT NULL
                THEN least(q.retry_at, w.failed_at + interval '2 minutes')
            END))
        ) AS due (at)
    ), marked AS (
        UPDATE trueup.workspaces AS w SET
            revision = greatest(w.revision, j.revision),
            due_at = j.due_at,
            cause = CASE WHEN takes_over OR j.event_id IS NOT NULL THEN j.cause ELSE w.cause END,
            event_id = coalesce(j.event_id, w.event_id),
            pending_since = CASE WHEN takes_over THEN j.at ELSE w.pending_since END
        FROM judged AS j WHERE w.workspace_id = j.workspace_id
        RETURNING w, was_urgent OR j.urgent AS urgent, retry_at, unanswered, is_in_hand
    )
    SELECT array_agg(ROW(p.*)::trueup.queue) INTO places
    FROM marked, LATERAL (
        SELECT CASE WHEN urgent OR NOT (SELECT trueup.events_wait()) THEN head_start ELSE '0' END OFFSET 0
    ) AS given (start), trueup.place(marked.w, urgent, given.start, marked.retry_at, unanswered) AS p
    WHERE is_in_hand IS NOT TRUE;
    PERFORM trueup.enqueue(places);
    RETURN ARRAY(SELECT p FROM unnest(places) AS p WHERE wake_at IS NOT NULL);
END $$;

-- Says that these linked workspaces need a sync, each for the event at its place in `event_ids`, if any, which
-- `are_news` may make urgent. Returns what write_marks does. A mark goes to the inbox if its row is held, or if it is no
-- event's and would void a read in flight.
CREATE OR REPLACE FUNCTION trueup.mark_due(
    workspace_ids text[], cause text, urgent boolean, event_ids text[] DEFAULT NULL, head_start interval DEFAULT '0',
    are_news boolean[] DEFAULT NULL
) RETURNS trueup.queue[]
LANGUAGE plpgsql SET jit = off SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    marks trueup.inbox[];
    for_later trueup.inbox[];
BEGIN
    WITH held AS MATERIALIZED (
        SELECT given.*, w.can_take IS TRUE AS can_take
        FROM (
            SELECT DISTINCT ON (workspace_id) * FROM unnest(workspace_ids, event_ids, are_news) WITH ORDINALITY
                AS listed (workspace_id, event_id, is_news, place)
            WHERE workspace_id IS NOT NULL ORDER BY workspace_id, is_news DESC, place DESC
        ) AS given
        LEFT JOIN LATERAL (
            SELECT given.event_id IS NOT NULL OR (lease_until > clock_timestamp()) IS NOT TRUE AS can_take
            FROM trueup.workspaces WHERE workspace_id = given.workspace_id AND customer_id IS NOT NULL
            FOR NO KEY UPDATE SKIP LOCKED
        ) AS w ON true
    ), drawn AS MATERIALIZED (
        -- Each revision is drawn once its row is locked, so that it is above any that a claim has noted.
        SELECT can_take, ROW(
            workspace_id, nextval('trueup.revisions'), cause, urgent OR is_news IS TRUE, event_id, clock_timestamp()
        )::trueup.inbox AS mark
        FROM held
    )
    SELECT array_agg(mark) FILTER (WHERE can_take), array_agg(mark) FILTER (WHERE NOT can_take)
    INTO marks, for_later FROM drawn;
    IF for_later <> '{}' THEN
        INSERT INTO trueup.inbox SELECT * FROM unnest(for_later);
    END IF;
    RETURN CASE WHEN marks <> '{}' THEN trueup.write_marks(marks, head_start) END;
END $$;

-- Moves marks from the inbox to their rows. One that is no event's stays behind while a read is in flight: raising
-- the revision would void that read, and a page that polls would starve its own sync.
CREATE OR REPLACE FUNCTION trueup.drain_inbox(cap integer) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    workspace text;
    w trueup.workspaces;
    mark trueup.inbox;
    marks trueup.inbox[] := '{}';
BEGIN
    FOR workspace IN SELECT DISTINCT workspace_id FROM trueup.inbox ORDER BY workspace_id LIMIT cap LOOP
        SELECT * INTO w FROM trueup.workspaces WHERE workspace_id = workspace FOR NO KEY UPDATE SKIP LOCKED;
        IF NOT FOUND THEN
            -- Its row is held, or else it was forgotten while the mark was being made.
            DELETE FROM trueup.inbox WHERE workspace_id = workspace AND trueup.known_as(workspace) = '';
            CONTINUE;
        END IF;
        -- A workspace's marks become one, with the cause of the one that asks for most.
        WITH taken AS (
            DELETE FROM trueup.inbox
            WHERE workspace_id = workspace AND (event_id IS NOT NULL OR (w.lease_until > clock_timestamp()) IS NOT TRUE)
            RETURNING *
        )
        SELECT workspace_id, max(revision) OVER (), cause, bool_or(urgent) OVER (), event_id, min(at) OVER () INTO mark
        FROM taken ORDER BY event_id IS NULL, cause <> 'manual', urgent DESC, taken.revision DESC LIMIT 1;
        IF FOUND AND w.customer_id IS NOT NULL THEN
            marks := marks || mark;
        END IF;
    END LOOP;
    IF marks <> '{}' THEN
        PERFORM trueup.write_marks(marks, '0');
    END IF;
END $$;
