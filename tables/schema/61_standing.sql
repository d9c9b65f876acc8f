-- The resolution with its workings, for `explain`, `status`, the preview of a catalogue and the runbook.

DO $$
BEGIN
    -- Up to schema version 15 these had other shapes.
    IF to_regclass('trueup.resolution') IS NOT NULL THEN
        DROP FUNCTION trueup.standing_at;
        DROP VIEW trueup.standing, trueup.resolution, trueup.choices;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION trueup.standing_at(workspace text, moment timestamptz) RETURNS TABLE (
    resolved trueup.resolved,
    source text, -- the kind of the one that gives the plan
    quota_stops jsonb,
    quota_resets jsonb,
    needs_sync boolean, -- whether it would have less without a fresh sync
    needs_extension boolean, -- whether it would have lapsed without `trueup extend`
    lapses_at timestamptz -- when it has less than it pays for if nothing syncs; NULL for never
) LANGUAGE plpgsql STABLE ROWS 1 COST 10000 SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    r trueup.resolved := trueup.resolve(workspace COLLATE "default", moment);
BEGIN
    resolved := trueup.with_details(r);
    source := (r.sources[1]).kind;
    SELECT coalesce(jsonb_object_agg(name, r.allowances -> name -> 'stop_at'), '{}'),
           coalesce(jsonb_object_agg(name, coalesce(r.allowances -> name ->> 'resets', resets)), '{}')
    INTO quota_stops, quota_resets FROM trueup.quotas;
    SELECT * INTO needs_sync, lapses_at FROM trueup.without_a_sync(r.workspace_id, moment);
    needs_extension := needs_sync AND r.synced_at <= (SELECT unextended_line FROM trueup.freshness);
    RETURN NEXT;
END $$;

-- The row with an empty id stands for every workspace that trueup has never heard of.
CREATE OR REPLACE VIEW trueup.standing AS
SELECT
    w.workspace_id, customer_id, effective_plan, limits, reason, synced_plan, subscription_id, status, w.synced_at,
    fresh_until, revision, synced_revision, features, quotas, addons, seats, price_id, period_start, period_end, trial_end,
    grace_until, cancel_at, changes_at, at, source, w.plan AS stored_plan, quota_stops, quota_resets,
    dates -> subscription_id AS subscription_dates, needs_sync, reason = 'stale' AS lapsed, needs_extension, lapses_at
FROM (SELECT workspace_id, plan, synced_at FROM trueup.synced_rows UNION ALL SELECT '', NULL, NULL) AS w,
    trueup.standing_at(w.workspace_id, statement_timestamp()) AS s, LATERAL (SELECT (s.resolved).*) AS r;
