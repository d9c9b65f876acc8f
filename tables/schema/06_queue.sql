-- Which workspaces are due, in what order, and when they are woken. Nothing here waits for a workspace's row, because
-- an application's open transaction may hold it.

CREATE OR REPLACE FUNCTION trueup.is_urgent(priority smallint) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN priority <= {{URGENT}};

-- A due workspace's row in the queue: the one place that sets a priority and a time to wake. The priority does not
-- depend on claims, so work that is interrupted keeps its place.
--
-- `head_start` is for a caller who will wake the workspace itself: the timer steps in only after that long.
CREATE OR REPLACE FUNCTION trueup.place(
    w trueup.workspaces, urgent boolean, head_start interval DEFAULT '0', retry_at timestamptz DEFAULT NULL
) RETURNS SETOF trueup.queue LANGUAGE sql STABLE ROWS 1 AS $$
    SELECT
        w.workspace_id,
        CASE
            WHEN urgent THEN {{URGENT}}
            WHEN w.cause = 'link' AND w.failures < trueup.stuck_after() THEN {{LINK}}
            WHEN w.plan IS NOT NULL THEN {{PAID}}
            ELSE {{UNPAID}}
        END::smallint,
        CASE WHEN w.plan IS NOT NULL THEN w.synced_at END,
        coalesce(w.pending_since, w.due_at),
        CASE
            WHEN w.lease_until > statement_timestamp() THEN w.lease_until
            WHEN urgent OR head_start > '0' OR w.due_at > statement_timestamp()
                THEN greatest(w.due_at, statement_timestamp()) + head_start
        END,
        0,
        retry_at
$$;

-- The caller holds the workspace's row, and gives it as it now is.
CREATE OR REPLACE FUNCTION trueup.enqueue(
    w trueup.workspaces, urgent boolean, head_start interval, retry_at timestamptz
) RETURNS trueup.queue LANGUAGE plpgsql AS $$
DECLARE
    q trueup.queue;
BEGIN
    INSERT INTO trueup.queue SELECT * FROM trueup.place(w, urgent, head_start, enqueue.retry_at)
    ON CONFLICT (workspace_id) DO UPDATE SET
        priority = excluded.priority, paid_synced_at = excluded.paid_synced_at, queued_at = excluded.queued_at,
        wake_at = excluded.wake_at, wakeups = excluded.wakeups, retry_at = excluded.retry_at
    RETURNING * INTO q;
    RETURN q;
END $$;

-- Writes a mark into a workspace's row, which the caller holds. Returns its row in the queue, or NULL if a worker has
-- the workspace in hand and needs no wake-up.
CREATE OR REPLACE FUNCTION trueup.write_mark(w trueup.workspaces, mark trueup.inbox, head_start interval)
RETURNS trueup.queue LANGUAGE plpgsql AS $$
DECLARE
    q trueup.queue;
    was_urgent boolean := false;
    due timestamptz := greatest(statement_timestamp(), w.paced_until);
    takes_over boolean := true;
BEGIN
    IF w.due_at IS NOT NULL THEN
        SELECT * INTO q FROM trueup.queue WHERE workspace_id = w.workspace_id;
        was_urgent := trueup.is_urgent(q.priority) IS TRUE;
        takes_over := mark.urgent AND NOT was_urgent;
        -- An event is news, and an operator has mended something, so each gets a try at once. A request may come from
        -- a page that polls: it waits out the back-off, though not the hour of a stuck workspace.
        IF mark.cause = 'request' AND q.retry_at IS NOT NULL THEN
            due := greatest(due, least(q.retry_at, w.failed_at + interval '2 minutes'));
        END IF;
        due := least(due, w.due_at);

        -- In a burst of events, a worker has the work already or is about to. Should it fail, wake_at still stands.
        IF mark.event_id IS NOT NULL AND was_urgent AND due = w.due_at
            AND q.wakeups = 0 AND q.wake_at > clock_timestamp() THEN
            UPDATE trueup.workspaces
            SET revision = greatest(revision, mark.revision), cause = mark.cause, event_id = mark.event_id
            WHERE workspace_id = w.workspace_id;
            RETURN NULL;
        END IF;
    END IF;
    UPDATE trueup.workspaces SET
        revision = greatest(revision, mark.revision),
        due_at = due,
        cause = CASE WHEN takes_over OR mark.event_id IS NOT NULL THEN mark.cause ELSE cause END,
        event_id = coalesce(mark.event_id, event_id),
        pending_since = CASE WHEN takes_over THEN mark.at ELSE pending_since END
    WHERE workspace_id = w.workspace_id
    RETURNING * INTO w;
    RETURN trueup.enqueue(w, was_urgent OR mark.urgent, head_start, q.retry_at);
END $$;

-- Says that a linked workspace needs a sync. Returns its row in the queue, or NULL if there is nobody to wake.
-- The mark goes to the inbox if the row is held, or if it is no event's and would void a read in flight.
CREATE OR REPLACE FUNCTION trueup.mark_due(
    workspace text, cause text, urgent boolean, event_id text DEFAULT NULL, head_start interval DEFAULT '0'
) RETURNS trueup.queue LANGUAGE plpgsql AS $$
DECLARE
    w trueup.workspaces;
    mark trueup.inbox;
BEGIN
    SELECT * INTO w FROM trueup.workspaces
    WHERE workspace_id = workspace AND customer_id IS NOT NULL
    FOR NO KEY UPDATE SKIP LOCKED;
    -- The revision is drawn under the row's lock, so that it is above any that a claim has noted.
    mark := ROW(workspace, nextval('trueup.revisions'), cause, urgent, event_id, clock_timestamp());
    IF w.workspace_id IS NULL OR (event_id IS NULL AND w.lease_until > mark.at) THEN
        INSERT INTO trueup.inbox SELECT mark.*;
        RETURN NULL;
    END IF;
    RETURN trueup.write_mark(w, mark, head_start);
END $$;

-- Moves marks from the inbox to their rows. One that is no event's stays behind while a read is in flight: raising
-- the revision would void that read, and a page that polls would starve its own sync.
CREATE OR REPLACE FUNCTION trueup.drain_inbox(cap integer) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    workspace text;
    w trueup.workspaces;
    mark trueup.inbox;
BEGIN
    FOR workspace IN SELECT DISTINCT workspace_id FROM trueup.inbox ORDER BY workspace_id LIMIT cap LOOP
        SELECT * INTO w FROM trueup.workspaces WHERE workspace_id = workspace FOR NO KEY UPDATE SKIP LOCKED;
        CONTINUE WHEN NOT FOUND;
        -- Several marks become one, with the cause of the one that asks for most.
        WITH taken AS (
            DELETE FROM trueup.inbox
            WHERE workspace_id = workspace AND (event_id IS NOT NULL OR (w.lease_until > clock_timestamp()) IS NOT TRUE)
            RETURNING *
        )
        SELECT workspace_id, max(revision) OVER (), cause, bool_or(urgent) OVER (), event_id, min(at) OVER () INTO mark
        FROM taken ORDER BY event_id IS NULL, cause <> 'manual', urgent DESC, taken.revision DESC LIMIT 1;
        IF FOUND AND w.customer_id IS NOT NULL THEN
            PERFORM trueup.write_mark(w, mark, '0');
        END IF;
    END LOOP;
END $$;

-- One tick of the timer: the wake-ups to send now. At most `background_window` background ones are out and unclaimed
-- at a time, so a backlog of any size waits here, in order, and never in front of a webhook on the topic.
CREATE OR REPLACE FUNCTION trueup.tick(cap integer, background_window integer)
RETURNS TABLE (workspace_id text, cause text, priority smallint, paid_synced_at float8, repeats integer)
LANGUAGE plpgsql SET lock_timeout = '2s' SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off AS $$
#variable_conflict use_column
DECLARE
    moment timestamptz;
    chosen text[];
BEGIN
    IF NOT pg_try_advisory_xact_lock(hashtextextended('trueup overdue', 0)) THEN
        RETURN;
    END IF;
    PERFORM trueup.queue_last_releases_work(), trueup.drain_inbox(cap * 5), trueup.make_next_moves();
    IF EXISTS (SELECT FROM trueup.budget WHERE outage_since IS NOT NULL) THEN
        RETURN;
    END IF;
    moment := clock_timestamp();
    chosen := ARRAY(
        SELECT workspace_id FROM trueup.queue WHERE priority = {{URGENT}} AND wake_at <= moment
        ORDER BY wake_at LIMIT cap FOR NO KEY UPDATE SKIP LOCKED
    ) || ARRAY(
        SELECT workspace_id FROM trueup.queue WHERE priority IN ({{LINK}}, {{PAID}}, {{UNPAID}}) AND wake_at <= moment
        ORDER BY priority, wake_at LIMIT cap FOR NO KEY UPDATE SKIP LOCKED
    );
    -- Background work whose lease or pause has ended goes back to its place among those that wait their turn.
    IF chosen <> '{}' THEN
        UPDATE trueup.queue SET wake_at = NULL
        WHERE workspace_id = ANY (chosen) AND wakeups = 0 AND NOT trueup.is_urgent(priority);
        chosen := ARRAY(SELECT workspace_id FROM trueup.queue WHERE workspace_id = ANY (chosen) AND wake_at IS NOT NULL);
    END IF;
    chosen := chosen || ARRAY(
        SELECT workspace_id FROM trueup.queue WHERE wake_at IS NULL
        ORDER BY priority, paid_synced_at, queued_at
        LIMIT greatest(0, background_window - (
            SELECT count(*) FROM trueup.queue WHERE wakeups > 0 AND NOT trueup.is_urgent(priority)
        ))
        FOR NO KEY UPDATE SKIP LOCKED
    );
    IF chosen = '{}' THEN
        RETURN;
    END IF;
    -- The workspace's row is the truth. One that was deleted or settled by hand would otherwise be woken for ever.
    DELETE FROM trueup.queue AS q WHERE workspace_id = ANY (chosen)
        AND (SELECT due_at FROM trueup.workspaces AS w WHERE w.workspace_id = q.workspace_id) IS NULL;
    RETURN QUERY
    WITH woken AS (
        UPDATE trueup.queue
        SET wakeups = wakeups + 1, wake_at = moment + make_interval(secs => least(30, 2 ^ least(wakeups + 1, 5)))
        WHERE workspace_id = ANY (chosen)
        RETURNING *
    )
    SELECT workspace_id, (SELECT cause FROM trueup.workspaces AS w WHERE w.workspace_id = woken.workspace_id),
           priority, date_part('epoch', paid_synced_at), wakeups - 1
    FROM woken ORDER BY priority, woken.paid_synced_at, queued_at;
END $$;
