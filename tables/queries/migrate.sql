-- name: prepare_migrations
-- CREATE SCHEMA IF NOT EXISTS would need a right on the database even when the schema is there.
SELECT pg_advisory_xact_lock(hashtextextended('trueup migrate', 0));
SET LOCAL search_path = pg_catalog;
SET LOCAL client_min_messages = warning;
DO $$
BEGIN
    IF current_setting('server_version_num')::integer < 150000 THEN
        RAISE EXCEPTION 'trueup needs PostgreSQL 15 or newer' USING HINT = 'Upgrade the server.';
    ELSIF to_regnamespace('trueup') IS NULL AND to_regnamespace('trueup_limits') IS NOT NULL THEN
        RAISE EXCEPTION 'the schema trueup was dropped without trueup_limits' USING HINT = 'Run `trueup uninstall` first.';
    ELSIF to_regnamespace('trueup') IS NULL THEN
        CREATE SCHEMA trueup;
    END IF;
EXCEPTION WHEN insufficient_privilege THEN
    RAISE EXCEPTION 'role % may not create schemas', current_user USING
        HINT = format('As the database''s owner, run: GRANT CREATE ON DATABASE %I TO %I', current_database(), current_user);
END $$;
CREATE TABLE IF NOT EXISTS trueup.migrations (
    version integer PRIMARY KEY,
    name text NOT NULL,
    applied_at timestamptz NOT NULL DEFAULT now()
);

-- name: has_migrations
SELECT to_regclass('trueup.migrations') IS NOT NULL;

-- name: schema_version
SELECT coalesce(max(version), 0) FROM trueup.migrations;

-- name: definitions_checksum
SELECT checksum FROM trueup.definitions;

-- name: migration_is_finished
SELECT is_finished FROM trueup.definitions;

-- name: has_tables
SELECT to_regclass('trueup.config') IS NOT NULL;

-- name: has_structure_version
SELECT to_regprocedure('trueup.structure_version()') IS NOT NULL;

-- name: first_rows
-- The rows that migrations insert, for tables that were restored empty. A migration that adds one adds it here too.
INSERT INTO trueup.config DEFAULT VALUES ON CONFLICT DO NOTHING;
INSERT INTO trueup.budget DEFAULT VALUES ON CONFLICT DO NOTHING;
INSERT INTO trueup.timers (name) SELECT unnest('{sweep,scan,catch_up,prune,topic,sales_scan,overage,renewals}'::text[]) ON CONFLICT DO NOTHING;
INSERT INTO trueup.figures_cache (name) VALUES ('figures'), ('totals') ON CONFLICT DO NOTHING;
DO $$ BEGIN
    IF to_regclass('trueup.feed_head') IS NOT NULL THEN
        INSERT INTO trueup.feed_head DEFAULT VALUES ON CONFLICT DO NOTHING;
    END IF;
END $$;

-- name: record_migration
INSERT INTO trueup.migrations (version, name) VALUES (%d, '%s');

-- name: install_at_once
DO $install$
DECLARE
    callers_path text := current_setting('search_path');
    callers_messages text := current_setting('client_min_messages');
BEGIN
    IF to_regclass('trueup.config') IS NOT NULL THEN
        RAISE EXCEPTION 'trueup is already installed here' USING HINT = 'To upgrade it, run `trueup migrate`.';
    END IF;
    EXECUTE $script$
%s
$script$;
    PERFORM set_config('search_path', callers_path, true), set_config('client_min_messages', callers_messages, true);
END $install$;

-- name: first_catalogue
SELECT trueup.store_catalogue($catalogue$%s$catalogue$, false);

-- name: lock_for_migration
-- First a lock that nobody queues behind, waited for long enough that autovacuum gives way.
SET LOCAL lock_timeout = '3s';
DO $$
BEGIN
    IF to_regclass('trueup.workspaces') IS NOT NULL THEN
        LOCK trueup.workspaces IN SHARE UPDATE EXCLUSIVE MODE;
    END IF;
END $$;
-- Then the budget, which a claim locks before all else, and what the application reads, in the order in which its
-- statements lock it; all within a quarter of a second.
-- ALTER locks a view alone, where LOCK would take the tables under it too.
SET LOCAL statement_timeout = '250ms';
DO $$
DECLARE
    relation record;
BEGIN
    FOR relation IN
        SELECT oid::regclass AS name, relowner::regrole AS owner
        FROM unnest('{budget,entitlements,entitlement_details,standing,resolution,choices,synced_rows,workspaces,plans}'::text[])
            WITH ORDINALITY AS wanted (name, place)
        JOIN pg_class ON oid = to_regclass('trueup.' || name)
        ORDER BY place
    LOOP
        EXECUTE format('ALTER TABLE %s OWNER TO %s', relation.name, relation.owner);
    END LOOP;
EXCEPTION WHEN query_canceled THEN
    RAISE lock_not_available;
END $$;
SET LOCAL statement_timeout = 0;
SET LOCAL lock_timeout = '100ms';
-- A missing synchronous standby must not keep these locks held.
SET LOCAL synchronous_commit = local;

-- name: close_migration
UPDATE trueup.definitions SET checksum = '%s';
SELECT trueup.mend_access(only_routine => true);

-- name: unvalidated_constraints
SELECT conname AS name,
       format('ALTER TABLE %s VALIDATE CONSTRAINT %I', conrelid::regclass, conname) AS validation,
       format('SELECT * FROM %s WHERE NOT %s', conrelid::regclass, pg_get_expr(conbin, conrelid)) AS breaches
FROM pg_constraint WHERE connamespace = 'trueup'::regnamespace AND contype = 'c' AND NOT convalidated
ORDER BY 1;
