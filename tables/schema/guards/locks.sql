-- Locking tables to make or drop their guards, so that no transaction of the application's fails for it.
--
-- Postgres looks for a deadlock once, when a session has waited for deadlock_timeout, and ends that session's
-- statement. So the locks are taken all together or not at all, in attempts that are over before anybody looks.

-- Whether locks that this transaction already has are keeping anybody waiting.
CREATE OR REPLACE FUNCTION trueup.holds_others_up() RETURNS boolean LANGUAGE sql
RETURN EXISTS (SELECT FROM pg_catalog.pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid)));

-- Whether waiting for these tables now could make somebody else the victim of a deadlock: one who is about to look, or
-- a reader who goes on to write to a table whose writers we are already keeping out, which Postgres sees at once.
CREATE OR REPLACE FUNCTION trueup.must_not_wait(tables regclass[]) RETURNS boolean LANGUAGE sql RETURN (
    trueup.holds_others_up() AND EXISTS (
        SELECT FROM pg_catalog.pg_locks, CAST(current_setting('deadlock_timeout') AS interval) AS looks_after
        WHERE clock_timestamp() - waitstart BETWEEN looks_after * 0.4 AND looks_after * 2
    )
) OR EXISTS (
    SELECT FROM pg_catalog.pg_locks WHERE pid = pg_backend_pid() AND relation = ANY (tables::oid[])
    GROUP BY relation
    HAVING bool_or(mode IN ('ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock')) AND NOT bool_or(mode = 'AccessExclusiveLock')
);

-- One attempt. Returns NULL if it has every lock, and otherwise has none and returns the table that it failed at.
-- Only the first lock is worth a long wait: whoever holds a later one may well be waiting for the first.
CREATE OR REPLACE FUNCTION trueup.try_locks(tables regclass[], resources text[], mode text) RETURNS regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = 0 AS $$
DECLARE
    looks_after numeric := 1000 * extract(epoch FROM least(current_setting('deadlock_timeout')::interval, '1 s'));
    may_wait boolean := NOT trueup.must_not_wait(tables);
    relation regclass;
    resource text;
BEGIN
    PERFORM set_config('lock_timeout', ceil(looks_after * 0.3)::text, true);
    FOREACH relation IN ARRAY tables LOOP
        EXECUTE format('LOCK TABLE %s IN %s MODE %s', relation, mode, CASE WHEN NOT may_wait THEN 'NOWAIT' END);
        PERFORM set_config('lock_timeout', ceil(looks_after * 0.1 / (cardinality(tables) + cardinality(resources)))::text, true);
    END LOOP;
    FOREACH resource IN ARRAY resources LOOP
        IF may_wait THEN
            PERFORM pg_advisory_xact_lock(trueup.counting_lock(resource));
        ELSIF NOT pg_try_advisory_xact_lock(trueup.counting_lock(resource)) THEN
            RAISE lock_not_available;
        END IF;
    END LOOP;
    RETURN NULL;
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    RETURN relation;
END $$;

-- To add triggers, keeps writers out of the tables. To drop guards of `resources`, keeps out readers too, and whoever
-- would count. It tries for as long as the caller's lock_timeout, or five minutes, but only briefly while others wait
-- for what the transaction has locked before.
CREATE OR REPLACE FUNCTION trueup.lock_tables(tables regclass[], resources text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    mode text := CASE WHEN resources = '{}' THEN 'SHARE ROW EXCLUSIVE' ELSE 'ACCESS EXCLUSIVE' END;
    patience interval := coalesce(nullif(current_setting('lock_timeout')::interval, '0'), '5 min');
    began timestamptz := clock_timestamp();
    -- A pool's guards are often replaced in one transaction, and the second table could not be had while its writers
    -- wait to count the first. They are not needed for this call, so they are left out in the end.
    pool regclass[] := ARRAY(
        SELECT DISTINCT relation FROM trueup.guard_counts JOIN pg_class AS t ON t.oid = relation
        WHERE pooled AND resource = ANY (resources) AND relation <> ALL (tables) AND pg_has_role(t.relowner, 'USAGE')
    );
    tried_at timestamptz;
    busy regclass;
BEGIN
    LOOP
        tried_at := clock_timestamp();
        busy := trueup.try_locks(ARRAY(
            SELECT relation FROM unnest(tables || CASE WHEN tried_at < began + least(patience / 2, '10 s') THEN pool END) AS relation
            GROUP BY relation ORDER BY relation = busy DESC, relation
        ), resources, mode);
        EXIT WHEN busy IS NULL;
        IF clock_timestamp() > began + (CASE WHEN trueup.holds_others_up() THEN least(patience, '3 s') ELSE patience END) THEN
            RAISE EXCEPTION 'cannot change the guards of %: other transactions are using it', busy USING
                ERRCODE = 'lock_not_available',
                HINT = 'Try again, in a transaction that locks nothing else first. pg_stat_activity shows those that stay open.';
        END IF;
        -- The application gets at least as long as it was kept waiting.
        PERFORM pg_sleep_for((clock_timestamp() - tried_at + '5 ms') * (1 + random()));
    END LOOP;
END $$;
