-- The history of plan changes. In these functions a NULL plan is the plan without payment.

CREATE OR REPLACE FUNCTION trueup.keep_history() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP <> 'TRUNCATE' AND current_setting('trueup.pruning', true) = 'on' THEN
        RETURN NULL;
    END IF;
    RAISE EXCEPTION 'trueup.history is append-only'
        USING ERRCODE = 'insufficient_privilege', HINT = 'Old rows are removed after TRUEUP_HISTORY_DAYS.';
END $$;

-- How the history words a change. One row, as a table so that a statement about many workspaces can inline it.
CREATE OR REPLACE FUNCTION trueup.change(old text, new text)
RETURNS TABLE (old_plan text, new_plan text, direction text) LANGUAGE sql STABLE ROWS 1 AS $$
    SELECT
        coalesce(old, c.base_plan),
        coalesce(new, c.base_plan),
        -- A plan that has left the catalogue has no rank, and losing it counts as a downgrade.
        CASE WHEN after.rank > before.rank THEN 'upgrade' WHEN after.rank = before.rank THEN 'same' ELSE 'downgrade' END
    FROM (SELECT base_plan FROM trueup.config LIMIT 1) AS c
    LEFT JOIN trueup.plans AS before ON before.name = coalesce(old, c.base_plan)
    LEFT JOIN trueup.plans AS after ON after.name = coalesce(new, c.base_plan)
$$;

-- Appends one workspace's change to the history, announces it, and returns its direction.
CREATE OR REPLACE FUNCTION trueup.record_change(
    w trueup.workspaces, old_plan text, new_plan text, cause text,
    event_id text DEFAULT NULL, request_id text DEFAULT NULL, note text DEFAULT NULL
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    recorded text;
BEGIN
    INSERT INTO trueup.history
        (workspace_id, customer_id, old_plan, new_plan, direction, cause, event_id, request_id, note)
    SELECT w.workspace_id, w.customer_id, c.old_plan, c.new_plan, c.direction, cause, event_id, request_id, note
    FROM trueup.change(record_change.old_plan, record_change.new_plan) AS c
    RETURNING direction INTO recorded;
    PERFORM trueup.announce(w.workspace_id);
    RETURN recorded;
END $$;

-- Starts the note of a change that comes of a trial's end, so that the figures can tell it from a payer's loss.
CREATE OR REPLACE FUNCTION trueup.trial_note() RETURNS text LANGUAGE sql IMMUTABLE RETURN 'after a trial, ';

-- Records what a sync has changed, if that is the plan or seats that count, and returns its direction.
CREATE OR REPLACE FUNCTION trueup.record_sync(was trueup.workspaces, w trueup.workspaces, request text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    dates jsonb := was.dates -> was.subscription_id;
    -- Arrears in the period that follows a trial mean that it was never paid for.
    never_paid boolean := was.status = 'trialing'
        OR (was.status = 'past_due' AND to_timestamp((dates -> 'trial_end')::bigint) >= trueup.period_start(dates));
BEGIN
    IF w.plan IS DISTINCT FROM was.plan AND trueup.paid_plan(w.plan) IS DISTINCT FROM trueup.paid_plan(was.plan) THEN
        RETURN trueup.record_change(w, was.plan, w.plan, w.cause, w.event_id, request, (
            CASE WHEN never_paid AND NOT w.subscriptions @> jsonb_build_array(
                jsonb_build_object('id', was.subscription_id, 'status', 'trialing')
            ) THEN trueup.trial_note() ELSE '' END || w.subscription_id || ' is ' || w.status
        ));
    ELSIF trueup.follows_seats(w.plan) THEN
        RETURN trueup.record_change(w, was.plan, w.plan, w.cause, w.event_id, request, 'seats: ' || w.seats);
    END IF;
    RETURN NULL;
END $$;
