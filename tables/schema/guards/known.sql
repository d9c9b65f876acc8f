-- Which guards there are. All is read from Postgres's own catalogue, so that it cannot disagree with the guards after
-- a DROP, a rename or a restore, even one with no data. generate.sql says what a guard is made of.

CREATE OR REPLACE VIEW trueup.enforced_limits AS
SELECT t.tgrelid::regclass AS relation, substr(t.tgname, length('trueup_limit_') + 1) AS resource, p.proname AS guard
FROM pg_catalog.pg_trigger AS t
JOIN pg_catalog.pg_proc AS p ON p.oid = t.tgfoid AND p.pronamespace = 'trueup_limits'::regnamespace
WHERE t.tgparentid = 0 AND starts_with(t.tgname, 'trueup_limit_');

-- Each guard's counting function, which outlives a dropped column.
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

-- The functions of guards that trueup itself calls.
CREATE OR REPLACE VIEW trueup.guard_readers AS
SELECT p.oid AS function_id FROM trueup.guard_counts AS c
JOIN pg_catalog.pg_proc AS p ON p.proname IN (c.function, (c.guard || '_list')::name) AND p.pronamespace = 'trueup_limits'::regnamespace;

-- The form in which guards are generated today. Raise it with each change to their texts, and restore_limits renews them.
CREATE OR REPLACE FUNCTION trueup.guard_form() RETURNS integer LANGUAGE sql IMMUTABLE RETURN 3;

-- The names that a guard's columns have now, in the table's order.
CREATE OR REPLACE FUNCTION trueup.columns_used(view oid) RETURNS name[] LANGUAGE sql STABLE RETURN ARRAY(
    SELECT a.attname FROM pg_catalog.pg_rewrite AS r
    JOIN pg_catalog.pg_depend AS d ON (d.classid, d.objid, d.refclassid) = ('pg_rewrite'::regclass, r.oid, 'pg_class'::regclass)
    JOIN pg_catalog.pg_attribute AS a ON (a.attrelid, a.attnum) = (d.refobjid, d.refobjsubid)
    WHERE r.ev_class = view AND d.refobjid <> view
    GROUP BY a.attnum, a.attname ORDER BY a.attnum
);

-- Each guard that is still tied to a table, whole or not. `view` is NULL once a column of it has been dropped.
-- It is on the table that it counts, even if a tool has copied its triggers to another.
CREATE OR REPLACE VIEW trueup.known_guards AS
SELECT g.guard, g.relation, g.resource, n.nspname AS schema_name, t.relname AS table_name,
       coalesce(v.relowner, counter.proowner)::regrole AS owner, g.view, checker.oid AS trigger_function, g.pooled,
       coalesce(substring(counter.prosrc FROM '-- form (\d+),')::integer, 1) AS form,
       substring(counter.prosrc FROM '-- form \d+, stamp (\w+)') AS stamp
FROM trueup.guard_counts AS g
JOIN pg_catalog.pg_class AS t ON t.oid = g.relation
JOIN pg_catalog.pg_namespace AS n ON n.oid = t.relnamespace
JOIN pg_catalog.pg_proc AS counter ON counter.oid = g.function_id
LEFT JOIN pg_catalog.pg_class AS v ON v.oid = g.view
LEFT JOIN pg_catalog.pg_proc AS checker
    ON (checker.proname, checker.pronamespace, checker.pronargs) = (g.guard, 'trueup_limits'::regnamespace, 0);

-- The arguments that would make a guard as it is now, from the text of its view. Printing a view takes the
-- weakest lock on its table. The settings are those under which constants are printed so that any session reads them back.
CREATE OR REPLACE FUNCTION trueup.guard_arguments(
    view oid, OUT workspace_column text, OUT id_type text, OUT counted_when text, OUT amount text, OUT per text
) LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off
SET DateStyle = ISO SET IntervalStyle = postgres SET extra_float_digits = 3 AS $$
DECLARE
    identifier text := '(?:"(?:[^"]|"")*"|[^\s".(),:]+)';
    -- A line of the select list: a column, perhaps after its table's name and within a cast.
    column_line text := format('\(*(?:%1$s\.)?(%1$s)(?:[ ),][^\n]*)?\n', identifier);
    definition text := pg_get_viewdef(view);
    names text[] := regexp_match(
        definition, format('^ SELECT %1$s    (?:1 AS amount,?\n|GREATEST\(%1$s)(?:    %1$s)?   FROM ', column_line)
    );
BEGIN
    workspace_column := (parse_ident(names[1]))[1];
    amount := (parse_ident(names[2]))[1];
    per := (parse_ident(names[3]))[1];
    counted_when := nullif(substring(definition FROM '\n  WHERE (.*);$'), 'true');
    id_type := (SELECT atttypid::regtype FROM pg_attribute WHERE (attrelid, attnum) = (view, 1));
END $$;
