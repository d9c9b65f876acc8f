-- What an upgrade from schema version 9 needs: the work that it left due, and the application's calls in flight.

-- That version left work due with an emit_at and no row in the queue. Each tick queues some of that, in the order
-- that it had, which spares the migration from rewriting a backlog under its lock.
CREATE OR REPLACE FUNCTION trueup.queue_last_releases_work() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    urgency boolean;
    w trueup.workspaces;
    q trueup.queue;
BEGIN
    FOREACH urgency IN ARRAY ARRAY[true, false] LOOP
        FOR w IN
            SELECT * FROM trueup.workspaces WHERE due_at IS NOT NULL AND urgent = urgency AND emit_at IS NOT NULL
            ORDER BY emit_at LIMIT 500 FOR NO KEY UPDATE SKIP LOCKED
        LOOP
            UPDATE trueup.workspaces SET urgent = false, emit_at = NULL, emits = 0 WHERE workspace_id = w.workspace_id;
            SELECT * INTO q FROM trueup.queue WHERE workspace_id = w.workspace_id;
            SELECT * INTO q FROM trueup.place(
                w, urgency OR trueup.is_urgent(q.priority) IS TRUE, '0', CASE WHEN w.failures > 0 THEN w.due_at END
            );
            PERFORM trueup.enqueue(ARRAY[q]);
        END LOOP;
    END LOOP;
END $$;

-- For a link_customer that is under way when the migration commits. It goes on with its old text, which calls these.

CREATE OR REPLACE FUNCTION trueup.ask(
    workspace text, cause text, urgent boolean, event_id text DEFAULT NULL, grace interval DEFAULT '0'
) RETURNS trueup.workspaces LANGUAGE sql AS $$
    SELECT trueup.mark_due(ARRAY[workspace], cause, urgent, ARRAY[event_id], grace);
    SELECT * FROM trueup.workspaces WHERE workspace_id = workspace AND due_at IS NOT NULL;
$$;

CREATE OR REPLACE FUNCTION trueup.background_turn(cause text, plan text, synced_at timestamptz) RETURNS timestamptz
LANGUAGE sql STABLE RETURN coalesce(synced_at, now());

CREATE OR REPLACE FUNCTION trueup.mark_due(w trueup.workspaces, wish trueup.inbox, grace interval)
RETURNS trueup.workspaces LANGUAGE sql AS $$
    SELECT trueup.write_marks(ARRAY[wish], grace);
    SELECT w;
$$;
