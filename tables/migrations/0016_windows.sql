-- Kept windows, keys that know what they counted, and grants that lie over one another.
-- It reads trueup.workspaces once, and indexes the grants and adjustments again. No counter or key is rewritten.

-- A counter is now the window that was last counted in. Those from before have the id 0 and the series 'unknown'.
CREATE SEQUENCE trueup.window_ids;
ALTER TABLE trueup.counters
    ADD COLUMN id bigint NOT NULL DEFAULT 0,
    ADD COLUMN series text NOT NULL DEFAULT 'unknown', -- with the next three, the schedule that it belongs to
    ADD COLUMN anchor timestamptz,
    ADD COLUMN step interval,
    ADD COLUMN is_trial boolean NOT NULL DEFAULT false,
    ADD COLUMN counted_at timestamptz NOT NULL DEFAULT now(), -- nothing was counted later than this
    ADD COLUMN included bigint, -- the allowance at that moment
    ADD COLUMN stop_at bigint,
    ADD COLUMN overage bigint, -- the part of `used` to bill; NULL in a counter from before
    ADD COLUMN overrun bigint NOT NULL DEFAULT 0, -- the part that `settle` recorded beyond all that was available
    ADD COLUMN carried_from bigint; -- the shorter window whose use it began with

-- Windows whose place in trueup.counters another has taken: because they were over, or at a change of plan.
CREATE TABLE trueup.kept_windows (
    LIKE trueup.counters,
    PRIMARY KEY (workspace_id, quota, id)
) WITH (vacuum_truncate = off);
CREATE INDEX kept_windows_by_series ON trueup.kept_windows (workspace_id, quota, series, id);
CREATE INDEX kept_windows_running ON trueup.kept_windows (workspace_id, quota, resets_at);
CREATE INDEX kept_windows_by_end ON trueup.kept_windows (resets_at);

-- All NULL in a key from before, which did not note its amount.
ALTER TABLE trueup.used_keys
    ADD COLUMN asked bigint, -- by the first call
    ADD COLUMN counted bigint, -- now
    ADD COLUMN is_settled boolean,
    ADD COLUMN window_id bigint,
    ADD COLUMN included bigint, -- the allowance at the first call
    ADD COLUMN stop_at bigint;

-- Layers are in the order in which they were made. A trial's is always 0, so that it is had only once.
CREATE SEQUENCE trueup.layers;
ALTER TABLE trueup.adjustments
    ADD COLUMN layer bigint NOT NULL DEFAULT 0,
    DROP CONSTRAINT adjustments_pkey,
    ADD PRIMARY KEY (workspace_id, name, layer);
ALTER TABLE trueup.grants
    ADD COLUMN is_override boolean NOT NULL DEFAULT false,
    ADD COLUMN layer bigint NOT NULL DEFAULT 0,
    DROP CONSTRAINT grants_pkey,
    ADD PRIMARY KEY (workspace_id, plan, is_trial, layer);
CREATE INDEX grants_that_override ON trueup.grants (workspace_id) WHERE is_override;

-- Overrides join the grants. Who made one was not recorded, and when is in the history, if that still has it.
INSERT INTO trueup.grants (workspace_id, plan, is_trial, is_override, layer, seats, until, reason, role, at)
SELECT workspace_id, override_plan, false, true, nextval('trueup.layers'), override_seats,
       nullif(override_until, 'infinity'), coalesce(override_reason, ''), 'an operator',
       coalesce((SELECT max(at) FROM trueup.history WHERE workspace_id = w.workspace_id AND cause = 'override'), now())
FROM trueup.workspaces AS w WHERE override_plan IS NOT NULL;
UPDATE trueup.workspaces SET override_plan = NULL, override_seats = NULL, override_reason = NULL, override_until = NULL
WHERE workspace_id = ANY (ARRAY(SELECT workspace_id FROM trueup.grants WHERE is_override));

-- Set while a subscription that was being paid for is trialing: the plan that it gave then.
ALTER TABLE trueup.subscription_owners ADD COLUMN paid_plan text;

-- Something that gives a workspace a plan, and what that comes to.
CREATE TYPE trueup.source AS (
    kind text, -- override, stripe, granted, trial, or none for the first plan
    plan text,
    seats bigint,
    is_trial boolean, -- Stripe's or the application's
    states text[], -- the plan's `when` tables that apply
    subscription_id text,
    began timestamptz,
    ends timestamptz,

    limits jsonb,
    allowances jsonb, -- each quota's included, stop_at and resets
    features jsonb,
    features_by_state jsonb, -- those that a `when` has set
    addons jsonb,
    adjusted jsonb, -- the layer of the adjustment in force, by name
    changes_at timestamptz
);

-- A row of trueup.entitlement_details, and what it was worked out from.
CREATE TYPE trueup.resolved AS (
    workspace_id text, customer_id text, effective_plan text, limits jsonb, reason text, synced_plan text,
    subscription_id text, status text, synced_at timestamptz, fresh_until timestamptz, revision bigint,
    synced_revision bigint, features jsonb, quotas jsonb, addons jsonb, seats bigint, price_id text,
    period_start timestamptz, period_end timestamptz, trial_end timestamptz, grace_until timestamptz,
    cancel_at timestamptz, changes_at timestamptz,

    at timestamptz,
    allowances jsonb,
    sources trueup.source[], -- the one that gives effective_plan is first
    payer trueup.source, -- the best subscription that is no trial, even if it is stale or overridden
    stored_plan text,
    subscriptions jsonb,
    dates jsonb
);

-- How a quota's windows follow one another at present.
CREATE TYPE trueup.schedule AS (
    series text,
    at timestamptz, -- the time, by a test clock if there is one
    anchor timestamptz,
    step interval, -- NULL for one endless window
    began timestamptz, -- no window starts before this
    trial_end timestamptz, -- set during a trial
    is_paid boolean
);

CREATE TYPE trueup.balance_row AS (
    name text, available bigint, used bigint, included bigint, included_left bigint, credits bigint, held bigint,
    overage bigint, debt bigint, resets_at timestamptz, next_expiry timestamptz
);
CREATE TYPE trueup.receipt_row AS (
    name text, available bigint, used bigint, included bigint, included_left bigint, credits bigint, held bigint,
    overage bigint, debt bigint, resets_at timestamptz, next_expiry timestamptz, repeated boolean
);
CREATE TYPE trueup.window_row AS (
    quota text, starts_at timestamptz, ends_at timestamptz, included bigint, used bigint, from_credits bigint,
    overage bigint, reported bigint, closed boolean
);
