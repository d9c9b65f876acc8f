-- What applications read. The views' columns never change: one more would break a prepared SELECT *.

-- A view may call only what its reader can execute, and an application's own view over ours can have any reader. So
-- PUBLIC may execute this. It stands in a schema that PUBLIC may not use, so it cannot be called by name.
CREATE OR REPLACE FUNCTION trueup_limits.for_views(workspace text, with_details boolean) RETURNS trueup.resolved
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    r trueup.resolved := trueup.resolve(workspace, trueup.clock());
BEGIN
    RETURN CASE WHEN with_details THEN trueup.with_details(r) ELSE r END;
END $$;
GRANT EXECUTE ON FUNCTION trueup_limits.for_views TO PUBLIC;

CREATE OR REPLACE VIEW trueup.entitlements AS
SELECT w.workspace_id, w.customer_id, effective_plan, limits, r.reason, synced_plan, r.subscription_id, r.status,
       r.synced_at, fresh_until, w.revision, w.synced_revision
FROM trueup.workspaces AS w, trueup_limits.for_views(w.workspace_id, false) AS r;

CREATE OR REPLACE VIEW trueup.entitlement_details AS
SELECT w.workspace_id, w.customer_id, effective_plan, limits, r.reason, synced_plan, r.subscription_id, r.status,
       r.synced_at, fresh_until, w.revision, w.synced_revision, features, quotas, r.addons, r.seats, price_id,
       period_start, period_end, trial_end, grace_until, cancel_at, changes_at
FROM trueup.workspaces AS w, trueup_limits.for_views(w.workspace_id, true) AS r;

-- What a workspace has now. Raises if there is no catalogue.
CREATE OR REPLACE FUNCTION trueup.resolved_now(workspace text, OUT r trueup.resolved) LANGUAGE plpgsql STABLE AS $$
BEGIN
    r := trueup.resolve(workspace, trueup.clock());
    IF r.effective_plan IS NULL THEN
        PERFORM trueup.check_catalogue(NULL);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION trueup.entitlement(workspace_id text) RETURNS trueup.entitlements
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    r trueup.resolved := trueup.resolved_now(workspace_id);
BEGIN
    RETURN ROW(
        r.workspace_id, r.customer_id, r.effective_plan, r.limits, r.reason, r.synced_plan, r.subscription_id, r.status,
        r.synced_at, r.fresh_until, r.revision, r.synced_revision
    );
END $$;

CREATE OR REPLACE FUNCTION trueup.entitlement_details(workspace_id text) RETURNS trueup.entitlement_details
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    r trueup.resolved := trueup.with_details(trueup.resolved_now(workspace_id COLLATE "default"));
BEGIN
    RETURN ROW(
        r.workspace_id, r.customer_id, r.effective_plan, r.limits, r.reason, r.synced_plan, r.subscription_id, r.status,
        r.synced_at, r.fresh_until, r.revision, r.synced_revision, r.features, r.quotas, r.addons, r.seats, r.price_id,
        r.period_start, r.period_end, r.trial_end, r.grace_until, r.cancel_at, r.changes_at
    );
END $$;

CREATE OR REPLACE FUNCTION trueup.has_feature(workspace_id text, feature text) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    has jsonb := (trueup.resolved_now(workspace_id)).features;
BEGIN
    IF jsonb_typeof(has -> feature) = 'boolean' THEN
        RETURN has -> feature;
    ELSIF has ? feature THEN
        RAISE EXCEPTION 'feature % is not a boolean', quote_literal(feature)
            USING ERRCODE = 'invalid_parameter_value', HINT = 'Read it from the features of trueup.entitlement_details.';
    END IF;
    RAISE EXCEPTION 'the plan catalogue has no feature %', quote_nullable(feature)
        USING ERRCODE = 'invalid_parameter_value', HINT = trueup.it_has(has);
END $$;

CREATE OR REPLACE FUNCTION trueup.limit_of(workspace text, resource text) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    limits jsonb := (trueup.resolved_now(workspace)).limits;
BEGIN
    IF (limits ? resource) IS NOT TRUE THEN
        RAISE EXCEPTION 'the plan catalogue has no resource %', quote_nullable(resource)
            USING ERRCODE = 'invalid_parameter_value', HINT = trueup.it_has(limits);
    END IF;
    RETURN limits ->> resource;
END $$;
