-- What a workspace may do now. Whatever ends with time is worked out here, on reading, so it holds with every
-- process dead. The views call no function of ours, because whoever reads an application's own view over them would
-- need the right to execute it.

-- A paid plan that was last synced at or before `lapse_line` is stale. `unextended_line` is where that line would be
-- without `trueup extend`. As lines, and not as an end for each row, they can be looked up in an index on synced_at.
CREATE OR REPLACE VIEW trueup.freshness AS
SELECT
    base_plan, freshness, extended_until, unextended_line,
    CASE WHEN extended_until > statement_timestamp() THEN '-infinity' ELSE unextended_line END AS lapse_line
FROM trueup.config, LATERAL (SELECT statement_timestamp() - freshness) AS line (unextended_line)
LIMIT 1;

-- The one resolution. Its row with an empty id stands for every workspace that trueup has never heard of.
CREATE OR REPLACE VIEW trueup.standing AS
SELECT
    w.workspace_id,
    w.customer_id,
    p.name AS effective_plan,
    CASE WHEN p.per_seat = '{}' THEN p.limits ELSE p.limits || (
        SELECT jsonb_object_agg(
            key,
            (p.limits ->> key)::bigint
                + value::bigint * coalesce(CASE WHEN is_now.overridden THEN w.override_seats ELSE derived.seats END, 1)
        )
        FROM jsonb_each_text(p.per_seat)
    ) END AS limits,
    CASE WHEN is_now.overridden THEN 'override' WHEN is_now.stale THEN 'stale' ELSE derived.reason END AS reason,
    coalesce(derived.plan, f.base_plan) AS synced_plan,
    derived.subscription_id,
    derived.status,
    w.synced_at,
    fresh.until AS fresh_until,
    w.revision,
    w.synced_revision,

    -- The plan in the row, which is NULL unless paid. Say `stored_plan IS NOT NULL` to read by the index of payers.
    w.plan AS stored_plan,
    w.seats AS stored_seats,
    w.override_plan,
    w.override_seats,
    is_now.overridden,
    is_now.stale AND NOT is_now.overridden AS lapsed,
    derived.plan IS NOT NULL AND w.synced_at <= f.unextended_line AND NOT is_now.overridden AS needs_extension,
    -- When it has free limits if nothing syncs; NULL for never.
    CASE
        WHEN derived.plan IS NULL THEN NULL
        WHEN NOT is_now.overridden THEN fresh.until
        WHEN w.override_until IS NOT NULL THEN greatest(fresh.until, w.override_until)
    END AS lapses_at
FROM (
    SELECT workspace_id, customer_id, plan, seats, subscription_id, status, reason, synced_at,
           override_plan, override_seats, override_until, revision, synced_revision
    FROM trueup.workspaces
    UNION ALL
    SELECT '', NULL, NULL, NULL, NULL, NULL, 'unlinked', NULL, NULL, NULL, NULL, 0::bigint, 0::bigint
) AS w
CROSS JOIN trueup.freshness AS f
LEFT JOIN trueup.moves AS m
    ON (m.workspace_id, m.customer_id, m.synced_revision) = (w.workspace_id, w.customer_id, w.synced_revision)
CROSS JOIN LATERAL (
    SELECT
        CASE WHEN m.workspace_id IS NULL THEN w.plan ELSE m.plan END AS plan,
        CASE WHEN m.workspace_id IS NULL THEN w.seats ELSE m.seats END AS seats,
        CASE WHEN m.workspace_id IS NULL THEN w.subscription_id ELSE m.subscription_id END AS subscription_id,
        CASE WHEN m.workspace_id IS NULL THEN w.status ELSE m.status END AS status,
        coalesce(m.reason, w.reason) AS reason
) AS derived
CROSS JOIN LATERAL (
    SELECT CASE WHEN w.synced_at IS NOT NULL THEN greatest(w.synced_at + f.freshness, f.extended_until) END AS until
) AS fresh
LEFT JOIN trueup.plans AS o ON o.name = w.override_plan AND coalesce(w.override_until, 'infinity') > statement_timestamp()
CROSS JOIN LATERAL (
    SELECT o.name IS NOT NULL AS overridden, derived.plan IS NOT NULL AND w.synced_at <= f.lapse_line AS stale
) AS is_now
LEFT JOIN trueup.plans AS p
    ON p.name = coalesce(o.name, CASE WHEN NOT is_now.stale THEN derived.plan END, f.base_plan);

-- Its columns never change: one more would break an application's prepared SELECT *.
CREATE OR REPLACE VIEW trueup.entitlements AS
SELECT workspace_id, customer_id, effective_plan, limits, reason, synced_plan, subscription_id, status, synced_at,
       fresh_until, revision, synced_revision
FROM trueup.standing
WHERE workspace_id <> '';

-- A function takes on the collation of its arguments, and under another one our indexes are of no use. So every
-- function that is given an id from outside first copies it into a variable with the default collation.
CREATE OR REPLACE FUNCTION trueup.entitlement(workspace_id text) RETURNS trueup.entitlements
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    workspace text COLLATE "default" := workspace_id;
    result trueup.entitlements;
BEGIN
    SELECT workspace, customer_id, effective_plan, limits, reason, synced_plan, subscription_id, status, synced_at,
           fresh_until, revision, synced_revision
    INTO result FROM trueup.standing AS s
    WHERE s.workspace_id = coalesce(
        (SELECT w.workspace_id FROM trueup.workspaces AS w WHERE w.workspace_id = workspace), ''
    );
    IF result.effective_plan IS NULL THEN
        RAISE EXCEPTION 'trueup has no plan catalogue'
            USING ERRCODE = 'object_not_in_prerequisite_state', HINT = 'Run `trueup plans apply FILE`.';
    END IF;
    RETURN result;
END $$;
