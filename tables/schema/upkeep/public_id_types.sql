-- Each public function that takes a workspace's id, again for ids that are not text.

DO $$
DECLARE
    f record;
BEGIN
    FOR f IN
        SELECT p.*, id_type FROM pg_catalog.pg_proc AS p, unnest('{uuid,bigint}'::text[]) AS id_type
        WHERE pg_get_function_arguments(oid) ^@ 'workspace_id text'
            AND oid::regprocedure::text IN (SELECT object FROM trueup.rights() WHERE profile = 'operator')
    LOOP
        EXECUTE format(
            'CREATE OR REPLACE FUNCTION trueup.%I(%s) RETURNS %s LANGUAGE sql %s ' || CASE
                WHEN f.proretset THEN 'ROWS 10 BEGIN ATOMIC SELECT * FROM trueup.%1$I(%5$s); END'
                ELSE 'RETURN trueup.%1$I(%5$s)'
            END,
            f.proname, regexp_replace(pg_get_function_arguments(f.oid), 'text', f.id_type), pg_get_function_result(f.oid),
            CASE f.provolatile WHEN 's' THEN 'STABLE' END,
            array_to_string('workspace_id::text'::text || f.proargnames[2:f.pronargs], ', ')
        );
    END LOOP;
END $$;
