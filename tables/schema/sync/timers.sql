-- Periodic jobs, and the workers' signs of life. A worker holds a timer by its token, for as long as its lease.

-- A run starts once `period`, if any, has passed since the last began. An unfinished one is taken over when its lease has ended.
CREATE OR REPLACE FUNCTION trueup.timer_is_due(t trueup.timers, period interval) RETURNS boolean LANGUAGE sql STABLE
RETURN CASE WHEN t.fence IS NULL THEN coalesce(t.started_at, '-infinity') + period <= now() ELSE t.lease_until <= now() END;

CREATE OR REPLACE FUNCTION trueup.claim_timer(timer text, period interval, lease interval)
RETURNS TABLE (name text, token uuid, started_at float8, state jsonb) LANGUAGE sql SET lock_timeout = '2s' AS $$
    UPDATE trueup.timers
    SET fence = gen_random_uuid(), lease_until = now() + lease,
        started_at = CASE WHEN fence IS NULL THEN now() ELSE started_at END
    WHERE name = (
        SELECT name FROM trueup.timers AS t WHERE name = timer AND trueup.timer_is_due(t, period) FOR NO KEY UPDATE SKIP LOCKED
    )
    RETURNING name, fence, date_part('epoch', started_at), state
$$;

-- Sets the lease, and returns whether the token still holds the timer. If a long statement of the job itself has the
-- row, the lease is left as it is: nobody can take the timer over until that statement ends.
CREATE OR REPLACE FUNCTION trueup.lease_timer(timer text, token uuid, lease interval) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = '500ms' AS $$
BEGIN
    UPDATE trueup.timers SET lease_until = now() + lease WHERE name = timer AND fence = token;
    RETURN FOUND;
EXCEPTION WHEN lock_not_available THEN
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION trueup.save_timer(timer text, token uuid, new_state jsonb) RETURNS void
LANGUAGE sql SET lock_timeout = '2s' AS $$
    UPDATE trueup.timers SET state = new_state WHERE name = timer AND fence = token
$$;

CREATE OR REPLACE FUNCTION trueup.finish_timer(timer text, token uuid, new_state jsonb) RETURNS void
LANGUAGE sql SET lock_timeout = '2s' AS $$
    UPDATE trueup.timers SET fence = NULL, lease_until = NULL, succeeded_at = now(), state = new_state
    WHERE name = timer AND fence = token
$$;

-- Keeps the timer from being taken over until commit, or raises if it has been.
CREATE OR REPLACE FUNCTION trueup.hold_timer(timer text, token uuid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM trueup.timers WHERE name = timer AND fence = token FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'another worker has taken over the % timer', timer USING ERRCODE = 'object_in_use';
    END IF;
END $$;

-- Where the first catch-up begins.
CREATE OR REPLACE FUNCTION trueup.installed_at() RETURNS float8 LANGUAGE sql STABLE SET lock_timeout = '2s' AS $$
    SELECT date_part('epoch', installed_at) FROM trueup.config
$$;

CREATE OR REPLACE FUNCTION trueup.heartbeat(worker text, version text, transport text, partitions integer[])
RETURNS void LANGUAGE sql SET lock_timeout = '2s' AS $$
    INSERT INTO trueup.workers (worker_id, version, transport, partitions) VALUES (worker, version, transport, partitions)
    ON CONFLICT (worker_id) DO UPDATE
    SET seen_at = now(), transport = excluded.transport, partitions = excluded.partitions
$$;

CREATE OR REPLACE FUNCTION trueup.sign_off(worker text) RETURNS void LANGUAGE sql SET lock_timeout = '2s' AS $$
    DELETE FROM trueup.workers WHERE worker_id = worker
$$;

CREATE OR REPLACE FUNCTION trueup.workers_alive() RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT count(*) FROM trueup.workers WHERE seen_at > now() - interval '20 seconds'
$$;
