-- What trueup stores. Applications use the view and functions of the next migrations, never these tables.

CREATE TABLE trueup.config (
    only_row boolean PRIMARY KEY DEFAULT true CONSTRAINT config_has_one_row CHECK (only_row),
    installed_at timestamptz NOT NULL DEFAULT now(),
    livemode boolean, -- NULL until a process has started with a key
    base_plan text, -- NULL until a catalogue is applied
    freshness interval NOT NULL DEFAULT '72 hours',
    ignored text[] NOT NULL DEFAULT '{}', -- prices and products that are in no plan on purpose
    extended_until timestamptz
);
INSERT INTO trueup.config DEFAULT VALUES;

CREATE TABLE trueup.plans (
    name text PRIMARY KEY,
    rank integer NOT NULL,
    prices text[] NOT NULL,
    products text[] NOT NULL,
    statuses text[] NOT NULL,
    limits jsonb NOT NULL, -- resource -> count, or null for unlimited
    per_seat jsonb NOT NULL -- resource -> what each seat adds to that count
);

CREATE TABLE trueup.extensions (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at timestamptz NOT NULL DEFAULT now(),
    extended_until timestamptz, -- NULL ends an extension
    reason text NOT NULL,
    role name NOT NULL DEFAULT session_user
);

-- CACHE 1 keeps revisions in the order in which they were drawn, across connections.
CREATE SEQUENCE trueup.revisions CACHE 1;

CREATE TABLE trueup.workspaces (
    workspace_id text PRIMARY KEY,
    customer_id text CONSTRAINT a_customer_has_one_workspace UNIQUE,

    -- What Stripe last said. NULL until the first read, also when an import has set plan and synced_at.
    subscriptions jsonb,
    synced_at timestamptz,
    request_id text,

    -- trueup.derive(subscriptions), kept current under the catalogue lock. The base plan is stored as NULL.
    plan text,
    seats bigint,
    subscription_id text,
    status text,
    reason text NOT NULL DEFAULT 'unlinked',

    override_plan text,
    override_seats bigint,
    override_reason text,
    override_until timestamptz,

    revision bigint NOT NULL DEFAULT 0, -- 0 only for a workspace that was never linked
    synced_revision bigint NOT NULL DEFAULT 0,

    -- Unfinished work. due_at is set from the moment a sync is wanted until one lands, through claims and retries.
    due_at timestamptz,
    urgent boolean NOT NULL DEFAULT false,
    cause text,
    event_id text,
    pending_since timestamptz,
    emit_at timestamptz, -- when the timer sends a wake-up, unless a claim comes first
    emits integer NOT NULL DEFAULT 0, -- wake-ups that the timer has sent since the last claim
    paced_until timestamptz, -- spaces out the reads of one busy workspace

    -- The open claim, if any.
    fence uuid,
    lease_until timestamptz,
    claimed_at timestamptz,
    claimed_revision bigint,

    failures integer NOT NULL DEFAULT 0, -- in a row; the last error outlives them, for `trueup explain`
    failed_at timestamptz,
    error_kind text,
    error text,
    error_request_id text
) WITH (fillfactor = 85, autovacuum_vacuum_scale_factor = 0.02);

-- Every recurring query reads one of these partial indexes, so none grows with the table.
CREATE INDEX workspaces_paid ON trueup.workspaces (synced_at) WHERE plan IS NOT NULL;
CREATE INDEX workspaces_idle ON trueup.workspaces ((plan IS NULL), synced_at)
    WHERE due_at IS NULL AND customer_id IS NOT NULL;
CREATE INDEX workspaces_due ON trueup.workspaces (urgent, emit_at) WHERE due_at IS NOT NULL;
CREATE INDEX workspaces_emitted ON trueup.workspaces (emit_at) WHERE emits > 0 AND NOT urgent;
CREATE INDEX workspaces_failing ON trueup.workspaces (failures) WHERE failures > 0;

-- Wishes for a sync that could not, or must not, touch the workspace's row. The timer moves them there.
CREATE TABLE trueup.inbox (
    workspace_id text NOT NULL,
    revision bigint NOT NULL,
    cause text NOT NULL,
    urgent boolean NOT NULL,
    event_id text, -- set when Stripe reported a change; only that voids a read in flight
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (workspace_id, revision)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);

-- Ids only: no payload is ever stored.
CREATE TABLE trueup.events (
    event_id text PRIMARY KEY,
    received_at timestamptz NOT NULL DEFAULT now(),
    type text NOT NULL,
    source text NOT NULL,
    customer_id text
);
CREATE INDEX events_by_age ON trueup.events (received_at);
CREATE INDEX events_by_customer ON trueup.events (customer_id, received_at);

-- A subscription never changes customer, so a thin event needs at most one look-up.
CREATE TABLE trueup.subscription_owners (
    subscription_id text PRIMARY KEY,
    customer_id text NOT NULL
);

-- Thin events whose subscription has no known owner yet.
CREATE TABLE trueup.lookups (
    subscription_id text PRIMARY KEY,
    event_id text NOT NULL,
    due_at timestamptz NOT NULL DEFAULT now(),
    attempts integer NOT NULL DEFAULT 0
);
CREATE INDEX lookups_due ON trueup.lookups (due_at);

CREATE TABLE trueup.history (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    workspace_id text NOT NULL,
    customer_id text,
    old_plan text,
    new_plan text,
    direction text NOT NULL,
    cause text NOT NULL,
    event_id text,
    request_id text,
    note text
);
CREATE INDEX history_by_workspace ON trueup.history (workspace_id, id);
CREATE INDEX history_by_age ON trueup.history (at);

CREATE FUNCTION trueup.keep_history() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'DELETE' AND current_setting('trueup.pruning', true) = 'on' THEN
        RETURN NULL;
    END IF;
    RAISE EXCEPTION 'trueup.history is append-only'
        USING ERRCODE = 'insufficient_privilege', HINT = 'Old rows are removed after TRUEUP_HISTORY_DAYS.';
END $$;
CREATE TRIGGER history_is_append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON trueup.history
    FOR EACH STATEMENT EXECUTE FUNCTION trueup.keep_history();

-- Periodic jobs. A job whose fence is set was started and not finished, so it is resumed once its lease ends.
CREATE TABLE trueup.timers (
    name text PRIMARY KEY,
    started_at timestamptz,
    succeeded_at timestamptz,
    fence uuid,
    lease_until timestamptz,
    state jsonb NOT NULL DEFAULT '{}'
);
INSERT INTO trueup.timers (name) VALUES ('sweep'), ('scan'), ('catch_up'), ('prune');

CREATE TABLE trueup.workers (
    worker_id text PRIMARY KEY,
    started_at timestamptz NOT NULL DEFAULT now(),
    seen_at timestamptz NOT NULL DEFAULT now(),
    version text NOT NULL,
    transport text NOT NULL,
    partitions integer[] NOT NULL
);
