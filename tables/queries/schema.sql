-- name: prepare_migrations
-- CREATE SCHEMA IF NOT EXISTS would need a right on the database even when the schema is there.
SET LOCAL lock_timeout = 0;
SELECT pg_advisory_xact_lock(hashtextextended('trueup migrate', 0));
SET LOCAL lock_timeout = '10s';
SET LOCAL search_path = pg_catalog;
DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'trueup') THEN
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

-- name: record_migration
INSERT INTO trueup.migrations (version, name) VALUES ($1, $2);

-- name: revoke_public
REVOKE ALL ON ALL FUNCTIONS IN SCHEMA trueup FROM PUBLIC;

-- name: has_migrations
SELECT to_regclass('trueup.migrations') IS NOT NULL;

-- name: schema_version
SELECT coalesce(max(version), 0) FROM trueup.migrations;

-- name: has_catalogue
SELECT base_plan IS NOT NULL FROM trueup.config;

-- name: isolation
SELECT current_setting('transaction_isolation');

-- name: mode
SELECT livemode FROM trueup.config;

-- name: remember_mode
UPDATE trueup.config SET livemode = $1 WHERE livemode IS NULL;

-- name: set_mode
UPDATE trueup.config SET livemode = $1;

-- name: grant_access
SELECT trueup.grant_access($1::text::name, $2);
