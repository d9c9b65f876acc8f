-- What only the last release needs, so that it runs on this schema beside this one. The next release drops all of it,
-- with the type trueup.wakeup and the columns urgent, emit_at and emits of trueup.workspaces.
--
-- That release unpacks rows by position. It also calls these, which live in their own files while their shapes hold:
-- sweep, prune, resolve_lookup, claim_timer, book_read, slow_down, cached_figures, the scan's functions,
-- set_override, derive and catalogue_lock. To change one's shape, give it a new name and keep the old here.

-- It left work due with an emit_at and no row in the queue, and its `import` still does. Each tick queues some of
-- that, in the order that it had, which spares the migration from rewriting a backlog under its lock.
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

-- For its gateway and worker.

CREATE OR REPLACE FUNCTION trueup.record_events(batch jsonb, source text, grace interval)
RETURNS TABLE (place bigint, outcome text, wakeup jsonb) LANGUAGE sql AS $$
    SELECT place, outcome, wakeup - 'priority' FROM trueup.accept_events(batch, source, grace)
$$;

CREATE OR REPLACE FUNCTION trueup.overdue(cap integer, background_window integer) RETURNS SETOF trueup.wakeup
LANGUAGE sql AS $$
    SELECT workspace_id, cause, trueup.is_asked_for(priority), paid_synced_at, repeats + 1
    FROM trueup.tick(cap, background_window)
$$;

CREATE OR REPLACE FUNCTION trueup.priority_of(urgent boolean) RETURNS smallint
LANGUAGE sql IMMUTABLE RETURN CASE WHEN urgent THEN {{URGENT}} ELSE {{PAID}} END;

CREATE OR REPLACE FUNCTION trueup.take_read(rate float8, urgent boolean) RETURNS float8
LANGUAGE sql RETURN trueup.take_token(rate, trueup.priority_of(urgent));

CREATE OR REPLACE FUNCTION trueup.claim(workspace_ids text[], as_urgent boolean, rate float8, lease interval)
RETURNS TABLE (outcome text, wait float8, customer text, token uuid, expects_subscriptions boolean, event text)
LANGUAGE sql AS $$
    SELECT * FROM trueup.claim_syncs(workspace_ids, trueup.priority_of(as_urgent), rate, lease)
$$;

CREATE OR REPLACE FUNCTION trueup.finish(batch jsonb, stuck_retry interval)
RETURNS TABLE (outcome text, wait float8, direction text, drift_found_by text, event_age float8) LANGUAGE sql AS $$
    SELECT outcome, wait, direction, drift_found_by, event_age FROM trueup.finish_claims(batch, stuck_retry)
$$;

-- For its `sync`, `import` and `plans apply`.

CREATE OR REPLACE FUNCTION trueup.ask(
    workspace text, cause text, urgent boolean, event_id text DEFAULT NULL, grace interval DEFAULT '0'
) RETURNS trueup.workspaces LANGUAGE sql AS $$
    SELECT trueup.mark_due(ARRAY[workspace], cause, urgent, ARRAY[event_id], grace);
    SELECT * FROM trueup.workspaces WHERE workspace_id = workspace AND due_at IS NOT NULL;
$$;

CREATE OR REPLACE FUNCTION trueup.background_turn(cause text, plan text, synced_at timestamptz) RETURNS timestamptz
LANGUAGE sql STABLE RETURN coalesce(synced_at, now());

CREATE OR REPLACE FUNCTION trueup.rederived(subscriptions jsonb, imported_plan text, imported_seats bigint)
RETURNS TABLE (plan text, seats bigint, subscription_id text, status text, reason text) LANGUAGE sql STABLE ROWS 1 AS $$
    SELECT plan, seats, subscription_id, status, reason FROM trueup.derived(subscriptions, imported_plan, imported_seats)
$$;

-- Its `plans apply` begins by deleting the plans, and would store them again without the keys that it does not know.
CREATE OR REPLACE FUNCTION trueup.keep_new_keys() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('trueup.knows_every_key', true) IS DISTINCT FROM 'on' AND EXISTS (
        SELECT FROM trueup.plans WHERE quotas || features || states <> '{}' OR num_nonnulls(trial, grace) > 0
        UNION ALL SELECT FROM trueup.addons
    ) THEN
        RAISE EXCEPTION 'the catalogue has keys that this release of trueup does not know, and would erase'
            USING ERRCODE = 'feature_not_supported', HINT = 'Run `trueup plans apply` with the newer release.';
    END IF;
    RETURN NULL;
END $$;
CREATE OR REPLACE TRIGGER new_keys_are_kept BEFORE DELETE ON trueup.plans
    FOR EACH STATEMENT EXECUTE FUNCTION trueup.keep_new_keys();

CREATE OR REPLACE FUNCTION trueup.follow_catalogue(workspace_ids text[]) RETURNS void LANGUAGE sql AS $$
    SELECT trueup.begin_catalogue();
    INSERT INTO trueup.moves SELECT * FROM trueup.needed_moves;
    SELECT trueup.switch_catalogue();
$$;

-- For a call that is under way when the migration commits. It goes on with its old text, which calls these.

CREATE OR REPLACE FUNCTION trueup.budget_wait(b trueup.budget, urgent boolean) RETURNS float8
LANGUAGE sql IMMUTABLE RETURN trueup.wait_for_token(b, trueup.priority_of(urgent));

CREATE OR REPLACE FUNCTION trueup.wakeup_for(w trueup.workspaces) RETURNS trueup.wakeup LANGUAGE sql STABLE AS $$
    SELECT w.workspace_id, w.cause, trueup.is_urgent(priority), date_part('epoch', paid_synced_at), w.emits
    FROM trueup.place(w, w.urgent OR w.event_id IS NOT NULL)
$$;

CREATE OR REPLACE FUNCTION trueup.mark_due(w trueup.workspaces, wish trueup.inbox, grace interval)
RETURNS trueup.workspaces LANGUAGE sql AS $$
    SELECT trueup.write_marks(ARRAY[wish], grace);
    SELECT w;
$$;

CREATE OR REPLACE FUNCTION trueup.release(w trueup.workspaces, pause interval) RETURNS float8 LANGUAGE sql AS $$
    SELECT trueup.save_claims(ARRAY[back.w], ARRAY[back.q]) FROM trueup.given_back(w, false, false, pause) AS back;
    SELECT date_part('epoch', pause);
$$;

CREATE OR REPLACE FUNCTION trueup.store(w trueup.workspaces, said jsonb, request text) RETURNS text LANGUAGE sql AS $$
    SELECT direction FROM trueup.synced(w, said, NULL, request) AS stored, trueup.save_claims(ARRAY[stored.w], '{}')
$$;
