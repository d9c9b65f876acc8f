-- Changing the catalogue without making anyone wait.
--
-- One transaction stores the new catalogue and a move for each workspace that it treats differently. That locks no
-- workspace, and syncs go on under the old catalogue. Its commit is the switch: readers see the catalogue and the
-- moves together. Afterwards the moves are made, which is to say written into the rows, a batch at a time.

-- Held alone while a catalogue is prepared, and shared by an import.
CREATE OR REPLACE FUNCTION trueup.catalogue_lock() RETURNS bigint
LANGUAGE sql IMMUTABLE RETURN hashtextextended('trueup catalogue', 0);

-- Held alone for the moment of the switch, and shared by whoever stores a plan or an override. So nothing that was
-- worked out under one catalogue is committed under the next.
CREATE OR REPLACE FUNCTION trueup.switch_lock() RETURNS bigint
LANGUAGE sql IMMUTABLE RETURN hashtextextended('trueup switch', 0);

-- Whoever shares the switch lock calls this with the workspaces that it wrote, in case a catalogue is being prepared.
CREATE OR REPLACE FUNCTION trueup.note_written(workspace_ids text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT pg_try_advisory_xact_lock_shared(trueup.catalogue_lock()) THEN
        INSERT INTO trueup.written_meanwhile SELECT unnest(workspace_ids);
    END IF;
END $$;

-- The move that each workspace needs under the catalogue that the reader sees, if it needs one.
CREATE OR REPLACE VIEW trueup.needed_moves AS
SELECT w.workspace_id, w.customer_id, w.synced_revision, d.plan, d.seats, d.subscription_id, d.status, d.reason,
       d.addons, d.phases
FROM trueup.workspaces AS w, trueup.derived(w.subscriptions, w.plan, w.seats) AS d
WHERE w.customer_id IS NOT NULL
    AND (w.plan, w.seats, w.subscription_id, w.status, w.reason, w.addons, w.phases) IS DISTINCT FROM ROW(d.*);

-- Takes the catalogue lock, and makes sure that the last catalogue's moves are all made. From here on nobody else
-- can see a move, so nobody waits for one that this transaction has written.
CREATE OR REPLACE FUNCTION trueup.begin_catalogue() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(trueup.catalogue_lock());
    -- Waits for the row, so that a refusal can name who holds it.
    PERFORM FROM trueup.moves JOIN trueup.workspaces AS w USING (workspace_id) LIMIT 1 FOR NO KEY UPDATE OF w;
    IF FOUND THEN
        RAISE EXCEPTION 'workspaces are still moving to the last catalogue' USING ERRCODE = 'lock_not_available';
    END IF;
    DELETE FROM trueup.moves;
END $$;

-- Works out again the moves of workspaces that were written meanwhile, and returns how many those were.
CREATE OR REPLACE FUNCTION trueup.revise_moves() RETURNS integer LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    written text[];
BEGIN
    WITH taken AS (DELETE FROM trueup.written_meanwhile RETURNING workspace_id)
    SELECT coalesce(array_agg(DISTINCT workspace_id), '{}') INTO written FROM taken;
    DELETE FROM trueup.moves WHERE workspace_id = ANY (written);
    INSERT INTO trueup.moves SELECT * FROM trueup.needed_moves WHERE workspace_id = ANY (written);
    RETURN cardinality(written);
END $$;

-- The last step before the commit. Writes wait from the switch lock on, so all that can be is done before it.
CREATE OR REPLACE FUNCTION trueup.switch_catalogue() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM trueup.unknown_prices WHERE ARRAY[price_id, product_id] && (SELECT ids FROM trueup.known_ids);
    -- Makes every session plan its reads again. One that took the table for empty would read all of it each time.
    ANALYZE trueup.moves, trueup.addons;
    FOR round IN 1..10 LOOP
        EXIT WHEN trueup.revise_moves() < 500;
    END LOOP;
    PERFORM pg_advisory_xact_lock(trueup.switch_lock());
    PERFORM trueup.revise_moves();
    PERFORM trueup.end_dropped_overrides();
    PERFORM trueup.announce('');
END $$;

-- Makes the moves of these workspaces, whose rows the caller holds. Whoever writes a plan does this first,
-- so that the history has both changes, in order. Each row is derived afresh, as a move may be out of date.
CREATE OR REPLACE FUNCTION trueup.make_moves(workspace_ids text[]) RETURNS void
LANGUAGE plpgsql SET jit = off SET enable_seqscan = off AS $$
DECLARE
    moving text[];
BEGIN
    WITH made AS (DELETE FROM trueup.moves WHERE workspace_id = ANY (workspace_ids) RETURNING workspace_id)
    SELECT array_agg(workspace_id) INTO moving FROM made;
    IF moving IS NULL THEN
        RETURN;
    END IF;

    WITH moved AS (
        UPDATE trueup.workspaces AS after
        SET (plan, seats, subscription_id, status, reason, addons, phases) =
            (SELECT * FROM trueup.derived(after.subscriptions, after.plan, after.seats))
        WHERE workspace_id = ANY (moving) AND customer_id IS NOT NULL
        -- The subquery sees the row as it was before this statement.
        RETURNING workspace_id, customer_id, plan,
            (SELECT plan FROM trueup.workspaces WHERE workspace_id = after.workspace_id) AS was
    )
    INSERT INTO trueup.history (workspace_id, customer_id, old_plan, new_plan, direction, cause)
    SELECT workspace_id, customer_id, c.old_plan, c.new_plan, c.direction, 'catalogue'
    FROM moved, trueup.change(was, plan) AS c
    WHERE c.new_plan <> c.old_plan;
END $$;

-- The caller holds this row. Returns it as it is once its move, if it has one, is made.
CREATE OR REPLACE FUNCTION trueup.moved(w trueup.workspaces) RETURNS trueup.workspaces LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM trueup.moves WHERE workspace_id = w.workspace_id) THEN
        PERFORM trueup.make_moves(ARRAY[w.workspace_id]);
        SELECT * INTO w FROM trueup.workspaces WHERE workspace_id = w.workspace_id;
    END IF;
    RETURN w;
END $$;

-- Makes a batch of moves whose rows nobody holds, and returns whether there were any. `trueup plans apply` repeats
-- this until there are none, and the timer makes those that it had to leave.
CREATE OR REPLACE FUNCTION trueup.make_next_moves() RETURNS boolean
LANGUAGE plpgsql SET jit = off SET enable_seqscan = off AS $$
DECLARE
    batch text[] := ARRAY(
        SELECT m.workspace_id FROM trueup.moves AS m, LATERAL (
            SELECT FROM trueup.workspaces WHERE workspace_id = m.workspace_id FOR NO KEY UPDATE SKIP LOCKED
        ) AS held
        ORDER BY m.workspace_id LIMIT 500
    );
BEGIN
    IF batch <> '{}' THEN
        PERFORM trueup.make_moves(batch);
    END IF;
    RETURN batch <> '{}';
END $$;
