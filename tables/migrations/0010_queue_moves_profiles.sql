-- The queue, a catalogue's moves, recorded profiles, and the legal states of a workspace.
-- Nothing here reads or rewrites trueup.workspaces, so it is as quick for a million rows as for none.

-- One row for each workspace that is due. It says when, and in what order, to send a wake-up.
-- Truncation is off for these tables, because vacuum would lock the application out to do it.
CREATE TABLE trueup.queue (
    workspace_id text PRIMARY KEY,
    priority smallint NOT NULL, -- lower goes first
    paid_synced_at timestamptz, -- within a priority, whoever lapses soonest goes first
    queued_at timestamptz NOT NULL, -- and then whoever has waited longest
    wake_at timestamptz, -- when the timer next acts, unless a claim comes first; NULL while it waits its turn
    wakeups integer NOT NULL, -- sent by the timer since the last claim
    retry_at timestamptz -- the end of the back-off after a failure
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = off);
CREATE INDEX queue_by_time ON trueup.queue (priority, wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX queue_by_turn ON trueup.queue (priority, paid_synced_at, queued_at) WHERE wake_at IS NULL;
CREATE INDEX queue_woken ON trueup.queue (priority) WHERE wakeups > 0;
DROP INDEX trueup.workspaces_emitted;

-- Workspaces whose rows are behind the catalogue in force, with what it makes of them. Readers take these values
-- until the row is rewritten, as long as its customer and synced_revision are still those given here.
CREATE TABLE trueup.moves (
    workspace_id text PRIMARY KEY,
    customer_id text,
    synced_revision bigint NOT NULL,
    plan text,
    seats bigint,
    subscription_id text,
    status text,
    reason text NOT NULL
) WITH (vacuum_truncate = off);

-- Workspaces that were written while a catalogue was being prepared, and whose moves must be worked out again.
CREATE TABLE trueup.written_meanwhile (workspace_id text NOT NULL) WITH (vacuum_truncate = off);

-- Which text of tables/schema/ is installed.
CREATE TABLE trueup.definitions (
    only_row boolean PRIMARY KEY DEFAULT true CONSTRAINT definitions_has_one_row CHECK (only_row),
    checksum text NOT NULL
);

-- By name, so that a dump can be restored where the role does not exist.
CREATE TABLE trueup.profiles (
    role name,
    profile text,
    PRIMARY KEY (role, profile)
);

-- Profiles that were granted before they were recorded: a role has one if it holds all of its functions.
INSERT INTO trueup.profiles
SELECT held.role, profile
FROM (
    SELECT r.rolname AS role, array_agg(p.proname::text) AS functions
    FROM pg_proc AS p, aclexplode(p.proacl) AS acl JOIN pg_roles AS r ON r.oid = acl.grantee
    WHERE p.pronamespace = 'trueup'::regnamespace AND acl.grantee <> p.proowner
    GROUP BY 1
) AS held, unnest(ARRAY[
    CASE WHEN functions @> '{entitlement,link_customer,unlink_customer,request_sync,lock_limit}' THEN CASE
        WHEN functions @> '{enforce_limit,stop_enforcing_limit,check_enforceable,refuse_growth}' THEN 'migrations'
        ELSE 'application'
    END END,
    CASE WHEN functions @> '{entitlement,current_figures,current_totals,stuck_after,derive}'
        AND has_table_privilege(held.role, 'trueup.workspaces', 'SELECT') THEN 'monitoring'
    END
]) AS profile
WHERE profile IS NOT NULL;

-- docs/architecture.md draws these states. `trueup migrate` checks the existing rows afterwards, blocking nobody.
ALTER TABLE trueup.workspaces
    ADD CONSTRAINT only_a_linked_workspace_is_synced
        CHECK (customer_id IS NOT NULL OR num_nonnulls(subscriptions, synced_at, due_at) = 0) NOT VALID,
    ADD CONSTRAINT a_paid_plan_can_lapse CHECK (plan IS NULL OR synced_at IS NOT NULL) NOT VALID,
    ADD CONSTRAINT due_work_has_a_cause CHECK ((due_at IS NULL) = (cause IS NULL)) NOT VALID,
    ADD CONSTRAINT only_due_work_is_claimed_or_failing
        CHECK (due_at IS NOT NULL OR (fence IS NULL AND failures = 0)) NOT VALID,
    ADD CONSTRAINT a_claim_has_a_lease CHECK ((fence IS NULL) = (lease_until IS NULL)) NOT VALID,
    ADD CONSTRAINT an_override_has_a_plan
        CHECK (override_plan IS NOT NULL OR (override_seats IS NULL AND override_until IS NULL)) NOT VALID;
