-- The resolution with its workings, for `explain`, `stuck` and the runbook.

CREATE OR REPLACE FUNCTION trueup.standing_of(workspace text, moment timestamptz, OUT s trueup.standing_row)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    r trueup.resolved := trueup.with_details(trueup.resolve(workspace COLLATE "default", moment));
BEGIN
    s.r := r;
    SELECT coalesce(jsonb_object_agg(name, r.allowances -> name -> 'stop_at'), '{}'),
           coalesce(jsonb_object_agg(name, coalesce(r.allowances -> name ->> 'resets', resets)), '{}')
    INTO s.quota_stops, s.quota_resets FROM trueup.quotas;
    SELECT * INTO s.needs_sync, s.lapses_at FROM trueup.without_a_sync(r.workspace_id, moment);
END $$;

-- PUBLIC may execute these, as it may their namesake in public_reads.sql.
CREATE OR REPLACE FUNCTION trueup_limits.for_views(w trueup.workspaces) RETURNS timestamptz
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp RETURN (SELECT at FROM trueup.last_sync(w));
CREATE OR REPLACE FUNCTION trueup_limits.for_views(workspace text) RETURNS trueup.standing_row
LANGUAGE sql STABLE COST 10000 SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN trueup.standing_of(workspace, statement_timestamp());

-- The row with an empty id stands for every workspace that trueup has never heard of. The runbook shows this view, so
-- its columns stay as they are. It is sorted, so that a query for the oldest resolves only those.
CREATE OR REPLACE VIEW trueup.standing AS
SELECT
    true AS is_now, w.workspace_id, customer_id, effective_plan, limits, reason, synced_plan, subscription_id, status, w.synced_at,
    fresh_until, revision, synced_revision, features, quotas, addons, seats, price_id, period_start, period_end, trial_end,
    grace_until, cancel_at, changes_at, quota_stops, (sources[1]).kind AS source, (sources[1]).states,
    (sources[1]).adjusted, w.plan AS stored_plan, needs_sync, reason = 'stale' AS lapsed,
    needs_sync AND w.synced_at <= (SELECT unextended_line FROM trueup.freshness) AS needs_extension, lapses_at, at,
    dates -> subscription_id AS subscription_dates, quota_resets
FROM (
    SELECT workspace_id, plan, trueup_limits.for_views(w) FROM trueup.workspaces AS w UNION ALL SELECT '', NULL, NULL ORDER BY 3
) AS w (workspace_id, plan, synced_at),
    trueup_limits.for_views(w.workspace_id) AS s, LATERAL (SELECT (s.r).*) AS r;
