-- Deleting the keys and windows that have expired.

-- Deletes up to `cap` of each kind of expired row, and returns whether there may be more. It skips what is held.
CREATE OR REPLACE FUNCTION trueup.prune_usage(history_age interval, cap integer) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    -- A window says when the next one ends, so it outlasts that however short the history is.
    expired timestamptz := now() - greatest(history_age, '35 days');
    keys integer;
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
    DELETE FROM trueup.kept_windows WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM trueup.kept_windows WHERE resets_at < expired LIMIT cap FOR UPDATE SKIP LOCKED
    ));
    GET DIAGNOSTICS windows = ROW_COUNT;
    -- Fewer, since each is resolved while it is held: a change of plan may have brought it into a longer window.
    FOR stored IN SELECT * FROM trueup.counters WHERE resets_at < expired LIMIT cap / 20 + 1 FOR UPDATE SKIP LOCKED LOOP
        counters := counters + 1;
        SELECT running.* INTO w
        FROM trueup.quotas AS meter, trueup.running_window(trueup.resolved_now(stored.workspace_id), meter, stored) AS running
        WHERE meter.name = stored.quota;
        IF w.used > 0 AND (w.resets_at < expired) IS NOT TRUE THEN
            PERFORM trueup.save_window(w, stored);
        ELSE
            DELETE FROM trueup.counters WHERE (workspace_id, quota) = (stored.workspace_id, stored.quota);
        END IF;
    END LOOP;
    RETURN cap IN (keys, windows) OR counters > cap / 20;
END $$;
