-- name: guard_count
SELECT count(*) FROM trueup.enforced_limits;

-- name: failing_counts
-- Those for which broken_guards has no better explanation.
SELECT * FROM trueup.failing_counts() WHERE (relation, resource) NOT IN (SELECT relation, resource FROM trueup.broken_guards());

-- name: outdated_guards
SELECT format('%I.%I', schema_name, table_name) AS relation, resource, owner::text
FROM trueup.known_guards WHERE form < trueup.guard_form() ORDER BY 1, 2;

-- name: guards_of_dropped_tables
SELECT relation, resource, 'has no table any more' AS problem,
       format('If its rows are in another table, call trueup.enforce_limit for that one. To forget it, run: '
              'SELECT trueup.stop_enforcing_limit(%L, %L)', relation, resource) AS remedy
FROM trueup.guard_fates, format('%I.%I', schema_name, table_name) AS relation WHERE fate = 'table dropped' ORDER BY 1, 2;

-- name: misspelled_workspaces
-- The first $1 that have a customer, or limits of their own, under an id that the guards never look up.
WITH misspelled AS MATERIALIZED (
    SELECT workspace_id, spelling FROM trueup.workspaces, trueup.respelled(workspace_id) AS spelling
    WHERE spelling IS NOT NULL AND EXISTS (SELECT FROM trueup.remembered_guards WHERE id_type NOT IN ('text', 'character varying'))
)
SELECT quote_literal(m.workspace_id) AS stored, quote_literal(spelling) AS spelling, quote_literal(e.customer_id) AS customer,
       count(*) OVER () AS among
FROM misspelled AS m, trueup.entitlement(m.workspace_id) AS e
WHERE e.customer_id IS NOT NULL OR e.limits <> (SELECT limits FROM trueup.entitlement(''))
ORDER BY m.workspace_id LIMIT $1;
