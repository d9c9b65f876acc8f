-- Which guards there are. All is read from Postgres's own catalogue, so that it cannot disagree with the guards after
-- a DROP, a rename or a restore, even one with no data. 53_enforce.sql says what a guard is made of.

CREATE OR REPLACE VIEW trueup.enforced_limits AS
SELECT t.tgrelid::regclass AS relation, substr(t.tgname, length('trueup_limit_') + 1) AS resource, p.proname AS guard
FROM pg_catalog.pg_trigger AS t
JOIN pg_catalog.pg_proc AS p ON p.oid = t.tgfoid AND p.pronamespace = 'trueup_limits'::regnamespace
WHERE t.tgparentid = 0 AND starts_with(t.tgname, 'trueup_limit_');

-- Each guard's counting function, which outlives a dropped column. The last release's guards have none.
CREATE OR REPLACE VIEW trueup.guard_counts AS
SELECT
    (SELECT typrelid FROM pg_catalog.pg_type WHERE oid = p.proargtypes[2])::regclass AS relation,
    left(p.proname, -length('_123456789012_count'))::text COLLATE "default" AS resource,
    named.guard,
    p.proname AS function,
    p.oid AS function_id,
    p.proargnames[3] = 'pooled' AS pooled,
    (SELECT oid FROM pg_catalog.pg_class WHERE (relname, relnamespace) = (named.guard, p.pronamespace)) AS view
FROM pg_catalog.pg_proc AS p, LATERAL (SELECT left(p.proname, -length('_count'))::name) AS named (guard)
WHERE p.pronamespace = 'trueup_limits'::regnamespace AND p.pronargs = 3 AND p.prosecdef;

-- Guards that do not hold their limit, each with what to do. It locks none of the application's tables.
CREATE OR REPLACE FUNCTION trueup.broken_guards() RETURNS TABLE (relation text, resource text, problem text, remedy text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH triggers AS MATERIALIZED (
        SELECT proname AS guard, tgrelid, tgparentid, tgenabled, tgtype & 1 = 1 AS for_each_row
        FROM pg_trigger JOIN pg_proc AS p ON p.oid = tgfoid WHERE pronamespace = 'trueup_limits'::regnamespace
    ), guards AS (
        SELECT relation, resource, guard, c.function IS NULL AS is_old,
               EXISTS (SELECT FROM pg_class WHERE (relname, relnamespace) = (guard, 'trueup_limits'::regnamespace)) AS has_view,
               format('Call trueup.enforce_limit for it again, or give it up: SELECT trueup.stop_enforcing_limit(%L, %L)',
                      relation, resource) AS renewal
        FROM trueup.guard_counts AS c FULL JOIN trueup.enforced_limits USING (relation, resource, guard)
    )
    SELECT g.relation::text, g.resource, fault.problem, fault.remedy
    FROM guards AS g, LATERAL (
        SELECT 1, 'was lost with a column that it used, and ' || CASE
            WHEN is_old THEN 'every insert fails' ELSE 'nothing is refused'
        END, renewal
        WHERE NOT has_view
        UNION ALL
        SELECT 2, 'has lost a trigger', renewal
        WHERE NOT is_old AND (SELECT count(*) FROM triggers WHERE guard = g.guard AND tgparentid = 0) < 2
        UNION ALL
        SELECT 3, format('is disabled on %s', tgrelid::regclass), renewal
        FROM triggers WHERE guard = g.guard AND tgenabled NOT IN ('O', 'A')
        UNION ALL
        SELECT 4, format('is bypassed by writes to %s, which inherits from it', inhrelid::regclass),
               format('Use declarative partitioning, or run: ALTER TABLE %s NO INHERIT %s', inhrelid::regclass, g.relation)
        FROM pg_inherits JOIN pg_class AS c ON c.oid = inhrelid WHERE inhparent = g.relation AND NOT relispartition
        UNION ALL
        SELECT 5, format('is bypassed by writes to %s, which has become its parent', inhparent::regclass), CASE
            WHEN relispartition THEN format('Stop enforcing on it, and call trueup.enforce_limit for %s', pg_partition_root(c.oid))
            ELSE renewal
        END
        FROM pg_inherits JOIN pg_class AS c ON c.oid = inhrelid
        WHERE inhrelid = g.relation AND (relispartition OR EXISTS (SELECT FROM triggers WHERE guard = g.guard AND NOT for_each_row))
        ORDER BY 1, 2 LIMIT 1
    ) AS fault (place, problem, remedy)
    ORDER BY 1, 2
$$;

-- The call that replaces each guard of the last release's with today's, from the text of its view.
CREATE OR REPLACE FUNCTION trueup.guard_renewals() RETURNS SETOF text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format(
        'SELECT trueup.enforce_limit(%L, %L, %L%s);', relation,
        (parse_ident(substring(definition FROM '^ SELECT \(*(?:(?:"(?:[^"]|"")*"|\w+)\.)?("(?:[^"]|"")*"|\w+)')))[1],
        resource, ', ' || CASE
            -- On one line, so that it can be copied from a terminal.
            WHEN condition ~ '[[:cntrl:]]' THEN 'E' || replace(ltrim(quote_literal(condition), 'E'), E'\n', '\n')
            ELSE quote_literal(condition)
        END
    )
    FROM trueup.enforced_limits
    JOIN pg_class AS v ON (relname, relnamespace) = (guard, 'trueup_limits'::regnamespace),
        pg_get_viewdef(v.oid) AS definition, nullif(substring(definition FROM '\n  WHERE (.*);$'), 'true') AS condition
    WHERE guard NOT IN (SELECT guard FROM trueup.guard_counts)
    ORDER BY 1
$$;
