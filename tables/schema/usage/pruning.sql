-- Deleting the keys, holds, windows and rollover that have expired. Other lots stay, so that their keys add only once.

-- What belongs to a window that is gone.
CREATE OR REPLACE FUNCTION trueup.forget_window(workspace text, name text, id bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM trueup.draws WHERE (workspace_id, quota, spender) = (workspace, name, id);
    DELETE FROM trueup.member_counts WHERE (workspace_id, quota, window_id) = (workspace, name, id);
END $$;

-- Deletes up to `cap` of each kind of expired row, and returns whether there may be more. It skips what is held.
CREATE OR REPLACE FUNCTION trueup.prune_usage(history_age interval, cap integer) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    -- A window says when the next one ends, so it outlasts that however short the history is.
    expired timestamptz := now() - greatest(history_age, '35 days');
    keys integer;
    holds integer;
    lots integer;
    windows integer;
    counters integer := 0;
    stored trueup.counters;
    w trueup.counters;
BEGIN
    DELETE FROM trueup.suspensions;
    DELETE FROM trueup.used_keys WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM trueup.used_keys WHERE expires_at <= now() LIMIT cap FOR UPDATE SKIP LOCKED
    ));
    GET DIAGNOSTICS keys = ROW_COUNT;
    -- No sooner than its key, or a `settle` under REPEATABLE READ could fail over it.
    DELETE FROM trueup.holds WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM trueup.holds WHERE ends_at <= now() - interval '24 hours' LIMIT cap FOR UPDATE SKIP LOCKED
    ));
    GET DIAGNOSTICS holds = ROW_COUNT;
    DELETE FROM trueup.lots WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM trueup.lots WHERE source = 'rollover' AND expires_at < expired LIMIT cap FOR UPDATE SKIP LOCKED
    ));
    GET DIAGNOSTICS lots = ROW_COUNT;
    WITH gone AS (
        DELETE FROM trueup.kept_windows WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM trueup.kept_windows WHERE resets_at < expired LIMIT cap FOR UPDATE SKIP LOCKED
        ))
        RETURNING workspace_id, quota, id
    )
    SELECT count(trueup.forget_window(workspace_id, quota, id)) INTO windows FROM gone;

    -- Fewer, since each is resolved while it is held. A change of plan may have brought it into a longer window, and a cap or
    -- rollover lasts for as long as its counter does.
    FOR stored IN SELECT * FROM trueup.counters WHERE resets_at < expired LIMIT cap / 20 + 1 FOR UPDATE SKIP LOCKED LOOP
        counters := counters + 1;
        w := trueup.running_beside(stored);
        IF (w.used > 0 OR w.overage_cap IS NOT NULL OR w.rollover > 0 OR w.credits > 0) AND (w.resets_at < expired) IS NOT TRUE THEN
            PERFORM trueup.write_counter(trueup.renewed(stored));
        ELSE
            DELETE FROM trueup.counters WHERE (workspace_id, quota) = (stored.workspace_id, stored.quota);
            PERFORM trueup.forget_window(stored.workspace_id, stored.quota, stored.id);
        END IF;
    END LOOP;
    RETURN cap IN (keys, holds, lots, windows) OR counters > cap / 20;
END $$;
