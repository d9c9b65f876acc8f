-- Guards that do not hold their limit, each with what to do.

CREATE OR REPLACE FUNCTION trueup.or_give_up(advice text, relation text, resource text) RETURNS text LANGUAGE sql STABLE
RETURN format('%s, or give it up: SELECT trueup.stop_enforcing_limit(%L, %L)', advice, relation, resource);

-- The first thing that is wrong with a guard, if any. It locks none of the application's tables.
CREATE OR REPLACE FUNCTION trueup.guard_fault(g trueup.known_guards) RETURNS TABLE (problem text, remedy text)
LANGUAGE sql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH triggers AS MATERIALIZED (
        SELECT t.tgrelid, t.tgname, t.tgenabled, t.tgtype & 1 = 1 AS for_each_row
        FROM pg_depend AS d JOIN pg_trigger AS t ON (d.classid, d.objid) = ('pg_trigger'::regclass, t.oid)
        WHERE (d.refclassid, d.refobjid) = ('pg_proc'::regclass, g.trigger_function)
    ), facts AS (
        SELECT
            EXISTS (SELECT FROM triggers WHERE NOT for_each_row) AS by_statement,
            trueup.or_give_up(format('Run SELECT trueup.restore_limits() as role %s', g.owner), g.relation::text, g.resource)
                AS restore
    )
    SELECT fault.problem, fault.remedy FROM facts, LATERAL (
        SELECT 1, 'was lost with a column that it used, and nothing is refused',
               trueup.or_give_up('Call trueup.enforce_limit for it again', g.relation::text, g.resource)
        WHERE g.view IS NULL
        UNION ALL
        SELECT 2, 'has lost a trigger', restore
        WHERE (SELECT count(*) FROM triggers WHERE tgrelid = g.relation)
            < CASE WHEN g.form = 1 THEN 2 WHEN by_statement THEN 4 ELSE 3 END
        UNION ALL
        SELECT 3, format('is disabled on %s', tgrelid::regclass), restore FROM triggers WHERE tgenabled NOT IN ('O', 'A')
        UNION ALL
        SELECT 4, format('is bypassed by writes to %s, which inherits from it', inhrelid::regclass),
               format('Use declarative partitioning, or run: ALTER TABLE %s NO INHERIT %s', inhrelid::regclass, g.relation)
        FROM pg_inherits JOIN pg_class AS c ON c.oid = inhrelid WHERE inhparent = g.relation AND NOT relispartition
        UNION ALL
        SELECT 5, format('is bypassed by writes to %s, which has become its parent', inhparent::regclass), CASE
            WHEN relispartition THEN format('Stop enforcing on it, and call trueup.enforce_limit for %s', pg_partition_root(c.oid))
            ELSE restore
        END
        FROM pg_inherits JOIN pg_class AS c ON c.oid = inhrelid WHERE inhrelid = g.relation AND (relispartition OR by_statement)
        UNION ALL
        SELECT 6, format('cannot count, because row-level security applies to role %s, so inserts fail', g.owner),
               trueup.row_security_advice(g.relation, r.rolname)
        FROM pg_class AS t, pg_roles AS r
        WHERE t.oid = g.relation AND r.oid = g.owner AND t.relrowsecurity AND NOT (r.rolsuper OR r.rolbypassrls)
            AND (t.relforcerowsecurity OR NOT pg_has_role(r.oid, t.relowner, 'USAGE'))
        UNION ALL
        SELECT 7, format('cannot count, because role %s may not read the table, so inserts fail', g.owner),
               format('Run: GRANT SELECT ON %s TO %s', g.relation, g.owner)
        FROM unnest(trueup.columns_used(g.view)) AS used
        WHERE NOT has_column_privilege(g.owner::oid, g.relation::oid, used::text, 'SELECT')
        ORDER BY 1, 2 LIMIT 1
    ) AS fault (place, problem, remedy)
$$;

-- It locks none of the application's tables either.
CREATE OR REPLACE FUNCTION trueup.broken_guards() RETURNS TABLE (relation text, resource text, problem text, remedy text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH lost AS (SELECT * FROM trueup.guard_fates WHERE fate = 'lost')
    SELECT named_table::text, resource,
           CASE
               WHEN guarded_table IS NULL THEN 'was lost when the table was replaced, and nothing is refused'
               ELSE format('stayed on %s when the table was replaced, and nothing is refused', guarded_table)
           END,
           trueup.or_give_up(format('Run SELECT trueup.restore_limits() as role %I', owner), named_table::text, resource)
    FROM lost
    UNION ALL
    SELECT g.relation::text, g.resource, fault.* FROM trueup.known_guards AS g, trueup.guard_fault(g) AS fault
    WHERE g.guard NOT IN (SELECT guard FROM lost)
    ORDER BY 1, 2
$$;

-- For `trueup doctor`: runs each guard's count, which finds what the catalogue does not show. It passes over a table
-- that is being altered.
CREATE OR REPLACE FUNCTION trueup.failing_counts() RETURNS TABLE (relation text, resource text, problem text, remedy text)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '200ms' AS $$
DECLARE
    g record;
BEGIN
    FOR g IN
        SELECT k.*, CASE atttypid WHEN 'uuid'::regtype THEN '00000000-0000-0000-0000-000000000000' ELSE '0' END AS nobody
        FROM trueup.known_guards AS k JOIN pg_attribute ON (attrelid, attnum) = (k.view, 1) ORDER BY k.relation::text, k.resource
    LOOP
        BEGIN
            PERFORM FROM trueup.totals_before(g.guard, g.resource, g.nobody, NULL);
            RAISE no_data_found; -- To let go of the table before waiting for the next.
        EXCEPTION
            WHEN no_data_found OR lock_not_available THEN
                CONTINUE;
            WHEN OTHERS THEN
                RETURN QUERY SELECT g.relation::text, g.resource, format('cannot count: %s', SQLERRM), trueup.or_give_up(
                    format('Mend that for role %s, as which it counts', g.owner), g.relation::text, g.resource
                );
        END;
    END LOOP;
END $$;
