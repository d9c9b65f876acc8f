-- Credits, holds, caps and rollover. No row is read or rewritten. docs/tables.sql says what each column is for.

ALTER TABLE trueup.config ADD COLUMN catalogues_stored integer NOT NULL DEFAULT 0;
ALTER TABLE trueup.quotas ADD COLUMN warn_below bigint;

DO $$
DECLARE
    windows regclass;
BEGIN
    FOREACH windows IN ARRAY '{trueup.counters, trueup.kept_windows}'::regclass[] LOOP
        EXECUTE format('ALTER TABLE %s
            ADD COLUMN from_credits bigint NOT NULL DEFAULT 0,
            ADD COLUMN rollover integer NOT NULL DEFAULT 0,
            ADD COLUMN rolled bigint NOT NULL DEFAULT 0,
            ADD COLUMN movable bigint NOT NULL DEFAULT 0,
            ADD COLUMN early_overage bigint NOT NULL DEFAULT 0,
            ADD COLUMN is_idle boolean NOT NULL DEFAULT false,
            ADD COLUMN warned_of_hold boolean NOT NULL DEFAULT false,
            ADD COLUMN overage_cap bigint,
            ADD COLUMN above_at timestamptz,
            ADD COLUMN warn_at integer[],
            ADD COLUMN warn_below bigint,
            ADD COLUMN credits bigint,
            ADD COLUMN owed bigint,
            ADD COLUMN next_expiry timestamptz,
            ADD COLUMN held bigint,
            ADD COLUMN held_credits bigint,
            ADD COLUMN seen_at timestamptz,
            ADD COLUMN valid_until timestamptz,
            ADD COLUMN inputs bigint', windows);
    END LOOP;
END $$;

CREATE TYPE trueup.part AS (lot_id bigint, starts bigint, ends bigint);
ALTER TABLE trueup.used_keys
    ADD COLUMN overage_cap bigint,
    ADD COLUMN first_used_at timestamptz,
    ADD COLUMN member text,
    ADD COLUMN is_reserved boolean,
    ADD COLUMN fixed bigint,
    ADD COLUMN parts trueup.part[];

CREATE TABLE trueup.lots (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    workspace_id text NOT NULL,
    quota text NOT NULL,
    source text NOT NULL,
    key text NOT NULL,
    amount bigint NOT NULL,
    spent bigint NOT NULL DEFAULT 0,
    taken_back bigint NOT NULL DEFAULT 0,
    sign smallint NOT NULL GENERATED ALWAYS AS (sign((amount - spent - taken_back)::numeric)) STORED,
    expires_at timestamptz NOT NULL,
    is_paid boolean NOT NULL DEFAULT false,
    reason text NOT NULL,
    at timestamptz NOT NULL,
    actor text,
    revoked_at timestamptz,
    revoked_by text,
    revoked_for text,
    CONSTRAINT a_key_has_one_lot UNIQUE (key, source, workspace_id, quota)
) WITH (fillfactor = 80, vacuum_truncate = off);
-- The condition is always true. It keeps a query that does not name `sign` from using this index, as one for a key or an id
-- would if it were planned while the table was small.
CREATE INDEX lots_in_order ON trueup.lots (workspace_id, quota, sign, expires_at, is_paid, id) WHERE sign >= -1;
CREATE INDEX rollover_by_end ON trueup.lots (expires_at) WHERE source = 'rollover';

CREATE TABLE trueup.draws (
    workspace_id text,
    quota text,
    spender bigint,
    is_movable boolean,
    expires_at timestamptz,
    is_paid boolean,
    lot_id bigint,
    units bigint NOT NULL,
    PRIMARY KEY (workspace_id, quota, spender, is_movable, expires_at, is_paid, lot_id)
) WITH (fillfactor = 80, vacuum_truncate = off);

CREATE TABLE trueup.holds (
    workspace_id text,
    quota text,
    member text,
    key text,
    window_id bigint NOT NULL,
    units bigint NOT NULL,
    ends_at timestamptz NOT NULL,
    PRIMARY KEY (workspace_id, quota, member, key)
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = off);
CREATE INDEX holds_by_end ON trueup.holds (ends_at);

CREATE TABLE trueup.member_caps (
    workspace_id text,
    quota text,
    member text,
    cap bigint NOT NULL,
    PRIMARY KEY (workspace_id, quota, member)
) WITH (vacuum_truncate = off);

CREATE TABLE trueup.member_counts (
    workspace_id text,
    quota text,
    window_id bigint,
    member text,
    used bigint NOT NULL,
    PRIMARY KEY (workspace_id, quota, window_id, member)
) WITH (fillfactor = 80, vacuum_truncate = off);

CREATE TABLE trueup.past_allowances (
    workspace_id text,
    quota text,
    since timestamptz,
    included bigint,
    rollover integer NOT NULL,
    PRIMARY KEY (workspace_id, quota, since)
) WITH (vacuum_truncate = off);

CREATE TABLE trueup.reminders (
    at timestamptz,
    id bigint GENERATED ALWAYS AS IDENTITY,
    workspace_id text NOT NULL,
    quota text NOT NULL,
    kind text NOT NULL,
    subject bigint NOT NULL,
    PRIMARY KEY (at, id)
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = off);
CREATE INDEX reminders_by_workspace ON trueup.reminders (workspace_id, kind);

ALTER TABLE trueup.feed
    DROP CONSTRAINT a_change_has_a_kind,
    ADD CONSTRAINT a_change_has_a_kind CHECK (kind IN ('entitlement', 'quota', 'forgotten', 'credits', 'window')) NOT VALID;

CREATE TYPE trueup.lot_row AS (
    quota text, key text, source text, amount bigint, spent bigint, taken_back bigint, remaining bigint,
    expires_at timestamptz, payment text, reason text, at timestamptz, actor text
);
CREATE TYPE trueup.member_row AS (member text, used bigint, held bigint, cap bigint);

-- Both gain a last argument that has a default. Beside them, the old ones would make every call ambiguous, and they cannot be
-- dropped until the calls that are under way have ended.
DO $$
DECLARE
    old record;
BEGIN
    FOR old IN
        SELECT oid::regprocedure AS signature, proname || '_without_member' AS name FROM pg_proc
        WHERE pronamespace = 'trueup'::regnamespace AND proname IN ('consume', 'settle')
    LOOP
        EXECUTE format('ALTER FUNCTION %s RENAME TO %I', old.signature, old.name);
    END LOOP;
END $$;
UPDATE trueup.definitions SET names = names || '{consume_without_member,settle_without_member}';
