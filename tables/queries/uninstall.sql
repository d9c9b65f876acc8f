-- name: installed
WITH own AS (SELECT oid, nspname FROM pg_namespace WHERE nspname IN ('trueup', 'trueup_limits'))
SELECT current_database() AS database, ARRAY(SELECT nspname::text FROM own ORDER BY 1) AS schemas, ARRAY(
    SELECT DISTINCT tgrelid::regclass::text FROM pg_trigger JOIN pg_proc AS p ON p.oid = tgfoid JOIN own ON own.oid = pronamespace
    WHERE nspname = 'trueup_limits' AND tgparentid = 0 ORDER BY 1
) AS guarded_tables;

-- name: dependents
-- The first part of an object's address is its schema, or its table's.
SELECT DISTINCT regexp_replace(pg_describe_object(classid, objid, objsubid), '^rule _RETURN on ', '')
FROM pg_depend, pg_identify_object(refclassid, refobjid, 0) AS needed,
    pg_identify_object_as_address(classid, objid, 0) AS needing
WHERE deptype = 'n' AND needed.schema IN ('trueup', 'trueup_limits')
    AND split_part(needing.object_names[1], '.', 1) NOT IN ('trueup', 'trueup_limits')
    AND NOT (needing.type = 'trigger' AND needing.object_names[3] ^@ 'trueup_')
ORDER BY 1;

-- name: uninstall
-- A missing synchronous standby must not keep the application's tables locked.
SELECT pg_advisory_xact_lock(hashtextextended('trueup migrate', 0));
SET LOCAL synchronous_commit = local;
-- The triggers first, so that the application's tables are locked before trueup's, as its own statements lock them.
DO $$
DECLARE
    guard regprocedure;
BEGIN
    FOR guard IN
        SELECT oid FROM pg_proc WHERE pronamespace = to_regnamespace('trueup_limits') AND prorettype = 'trigger'::regtype
    LOOP
        EXECUTE format('DROP FUNCTION %s CASCADE', guard);
    END LOOP;
END $$;
DROP SCHEMA IF EXISTS trueup_limits, trueup CASCADE;
