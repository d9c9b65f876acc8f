-- Quotas, features, add-ons, grace, grants, adjustments and billing dates. No row is read or rewritten.
-- Limits, quotas and features are stored as billing/catalogue.py describes them.

ALTER TABLE trueup.workspaces
    ADD COLUMN dates jsonb, -- by subscription: its anchor, its trial's end and its periods. They never decide a plan
    ADD COLUMN addons jsonb, -- the next two are derived with the plan, and NULL for most workspaces
    ADD COLUMN phases jsonb;
ALTER TABLE trueup.moves ADD COLUMN addons jsonb, ADD COLUMN phases jsonb;
ALTER TABLE trueup.scan_rows ADD COLUMN dates jsonb;

ALTER TABLE trueup.plans
    ADD COLUMN quotas jsonb NOT NULL DEFAULT '{}',
    ADD COLUMN features jsonb NOT NULL DEFAULT '{}',
    ADD COLUMN states jsonb NOT NULL DEFAULT '{}', -- the catalogue's `when`
    ADD COLUMN trial interval,
    ADD COLUMN grace interval;

CREATE TABLE trueup.addons (
    name text PRIMARY KEY,
    rank integer NOT NULL,
    prices text[] NOT NULL,
    products text[] NOT NULL,
    plans text[] NOT NULL,
    limits jsonb NOT NULL,
    quotas jsonb NOT NULL,
    features jsonb NOT NULL
) WITH (vacuum_truncate = off);

CREATE TABLE trueup.quotas (
    name text PRIMARY KEY,
    resets text NOT NULL,
    warn_at integer[] NOT NULL
) WITH (vacuum_truncate = off);

-- When each subscription went past due. By subscription, so that unlinking does not start a grace again.
CREATE TABLE trueup.arrears (
    subscription_id text PRIMARY KEY,
    since timestamptz NOT NULL
) WITH (vacuum_truncate = off);

-- An operator's grants and the application's trials. A trial stays after its end, so that it is had only once.
CREATE TABLE trueup.grants (
    workspace_id text,
    plan text,
    is_trial boolean,
    seats bigint,
    until timestamptz,
    reason text NOT NULL,
    role name NOT NULL DEFAULT session_user,
    at timestamptz NOT NULL DEFAULT statement_timestamp(),
    PRIMARY KEY (workspace_id, plan, is_trial),
    CONSTRAINT a_trial_ends CHECK (until IS NOT NULL OR NOT is_trial)
) WITH (vacuum_truncate = off);

CREATE TABLE trueup.adjustments (
    workspace_id text,
    name text,
    kind text NOT NULL CONSTRAINT an_adjustment_has_a_kind CHECK (kind IN ('limits', 'quotas', 'features')),
    value jsonb NOT NULL,
    per_seat bigint NOT NULL,
    only_on text,
    until timestamptz,
    reason text NOT NULL,
    role name NOT NULL DEFAULT session_user,
    at timestamptz NOT NULL DEFAULT statement_timestamp(),
    PRIMARY KEY (workspace_id, name)
) WITH (vacuum_truncate = off);
