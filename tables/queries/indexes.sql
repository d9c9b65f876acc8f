-- name: missing_indexes
-- Indexes that were added to tables which may be large by now. A migration cannot build one without stopping the
-- table's writers, so they are listed here. A build that was interrupted leaves its index invalid.
SELECT
    name,
    format('%I ON trueup.%I %s', name, on_table, definition) AS definition,
    i.indexrelid IS NOT NULL AS is_invalid,
    i.indexrelid IS NULL AND coalesce(pg_relation_size(to_regclass('trueup.' || on_table)), 0) <= 256 * 1024 AS is_quick
FROM (
    VALUES
        -- For forget_workspace.
        ('announcements_by_workspace', 'announcements', '(workspace_id)'),
        ('feed_by_former_customer', 'feed',
            $i$((old ->> 'customer_id')) WHERE old ->> 'customer_id' <> coalesce(new ->> 'customer_id', '')$i$),
        ('history_by_customer', 'history', '(customer_id)'),
        ('subscription_owners_by_customer', 'subscription_owners', '(customer_id)'),
        -- For more_wait_than.
        ('queue_coverable_by_age', 'queue', '(priority, queued_at) WHERE coverable'),
        -- For rederive_some.
        ('workspaces_by_catalogue', 'workspaces', '(catalogue_version) WHERE catalogue_version IS NOT NULL'),
        -- For the lists of those in grace and on trial.
        ('workspaces_in_grace_or_trial', 'workspaces', $i$(reason) WHERE reason = 'grace' OR status = 'trialing'$i$),
        -- For payers_by_age.
        ('workspaces_imported', 'workspaces', '(synced_at) WHERE plan IS NOT NULL AND subscriptions IS NULL')
) AS wanted (name, on_table, definition)
LEFT JOIN pg_index AS i ON i.indexrelid = to_regclass('trueup.' || name)
WHERE i.indisvalid IS NOT TRUE
ORDER BY name

-- name: build_quick_indexes
-- Within a migration, given missing_indexes. Each takes a few milliseconds.
DO $indexes$
DECLARE
    missing record;
BEGIN
    FOR missing IN SELECT * FROM (%s) AS missing_indexes WHERE is_quick LOOP
        EXECUTE 'CREATE INDEX ' || missing.definition;
    END LOOP;
END $indexes$;

-- name: drop_invalid_index
DROP INDEX CONCURRENTLY IF EXISTS trueup.%s;

-- name: build_index
CREATE INDEX CONCURRENTLY %s;

-- name: try_lock_indexes
SELECT pg_try_advisory_xact_lock(hashtextextended('trueup indexes', 0));

-- name: drop_snapshot
-- A statement's snapshot lasts until the next one, unless it was sent as a script, as this is.
SELECT;
