-- name: server_facts
SELECT current_setting('server_version') AS version, pg_is_in_recovery() AS standby,
       current_setting('synchronous_commit') <> 'off' AND current_setting('fsync') = 'on' AS durable;

-- name: now
SELECT clock_timestamp();

-- name: has_catalogue
SELECT base_plan IS NOT NULL FROM trueup.config;

-- name: isolation
SELECT current_setting('default_transaction_isolation');

-- name: grant_access
SELECT trueup.grant_access($1::text::name, $2);

-- name: revoke_access
SELECT trueup.revoke_access($1::text::name, $2);

-- name: access_faults
SELECT problem, string_agg(remedy, '; ') AS remedy, can_mend FROM trueup.access_faults() GROUP BY 1, 3 ORDER BY 1;

-- name: mend_access
SELECT trueup.mend_access(only_routine => false);

-- name: blockers
-- Who holds a lock that process $1 waits for, each with the id of its transaction.
SELECT a.pid, l.virtualxid AS transaction, a.usename AS role, a.application_name AS application,
       date_part('epoch', clock_timestamp() - a.xact_start) AS seconds
FROM unnest(pg_blocking_pids($1)) AS blocking (pid)
JOIN pg_stat_activity AS a USING (pid)
JOIN pg_locks AS l ON l.pid = a.pid AND l.locktype = 'virtualxid' AND l.mode = 'ExclusiveLock'
ORDER BY a.pid;

-- name: any_still_open
SELECT EXISTS (SELECT FROM pg_locks WHERE virtualxid = ANY ($1) AND mode = 'ExclusiveLock');

-- name: take_role
-- No row unless it is another role than the one that signed in, and that one may become it.
SELECT set_config('role', rolname, true) FROM pg_roles
WHERE rolname::text = $1 AND rolname <> session_user AND pg_has_role(session_user, oid, 'MEMBER');

-- name: rights
SELECT current_user::text AS role, ARRAY(
    SELECT DISTINCT proname::text FROM pg_proc
    WHERE proname = ANY ($1::text[]::name[]) AND pronamespace = to_regnamespace('trueup') AND has_function_privilege(oid, 'EXECUTE')
) AS functions;
