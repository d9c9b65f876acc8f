-- What applications read. The views' columns never change: one more would break a prepared SELECT *.
--
-- Postgres plans a view of more than eight relations apart from the query around it, so a join would resolve every
-- workspace to find a few. The LIMIT makes the resolution one relation, which is run for the rows that are wanted.

CREATE OR REPLACE VIEW trueup.entitlements AS
SELECT w.workspace_id, w.customer_id, effective_plan, limits, s.reason, synced_plan, s.subscription_id, s.status,
       s.synced_at, fresh_until, w.revision, w.synced_revision
FROM trueup.workspaces AS w, LATERAL (SELECT * FROM trueup.standing WHERE workspace_id = w.workspace_id LIMIT 1) AS s;

CREATE OR REPLACE VIEW trueup.entitlement_details AS
SELECT w.workspace_id, w.customer_id, effective_plan, limits, s.reason, synced_plan, s.subscription_id, s.status,
       s.synced_at, fresh_until, w.revision, w.synced_revision, features, quotas, s.addons, s.seats, price_id,
       period_start, period_end, trial_end, grace_until, cancel_at, changes_at
FROM trueup.workspaces AS w, LATERAL (SELECT * FROM trueup.standing WHERE workspace_id = w.workspace_id LIMIT 1) AS s;

-- A function takes on the collation of its arguments, and under another one our indexes are of no use. So every
-- function that is given an id from outside first copies it into a variable with the default collation.
CREATE OR REPLACE FUNCTION trueup.entitlement(workspace_id text) RETURNS trueup.entitlements
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    workspace text COLLATE "default" := workspace_id;
    result trueup.entitlements;
BEGIN
    SELECT workspace, customer_id, plan, limits, reason, plan, subscription_id, status, synced_at, fresh_until, revision,
           synced_revision
    INTO result FROM trueup.if_plain(workspace) WHERE per_seat = '{}';
    IF NOT FOUND THEN
        SELECT workspace, customer_id, effective_plan, limits, reason, synced_plan, subscription_id, status, synced_at,
               fresh_until, revision, synced_revision
        INTO result FROM trueup.standing AS s WHERE s.workspace_id = (SELECT trueup.known_as(workspace));
        PERFORM trueup.check_catalogue(result.effective_plan);
    END IF;
    RETURN result;
END $$;

CREATE OR REPLACE FUNCTION trueup.entitlement_details(workspace_id text) RETURNS trueup.entitlement_details
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    workspace text COLLATE "default" := workspace_id;
    known text COLLATE "default" := trueup.known_as(workspace);
    result trueup.entitlement_details;
BEGIN
    SELECT workspace, customer_id, effective_plan, limits, reason, synced_plan, subscription_id, status, synced_at,
           fresh_until, revision, synced_revision, features, quotas, addons, seats, price_id, period_start, period_end,
           trial_end, grace_until, cancel_at, changes_at
    INTO result FROM trueup.standing AS s WHERE s.workspace_id = known;
    PERFORM trueup.check_catalogue(result.effective_plan);
    RETURN result;
END $$;

CREATE OR REPLACE FUNCTION trueup.has_feature(workspace_id text, feature text) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    known text COLLATE "default" := trueup.known_as(workspace_id);
    plan text;
    has jsonb;
BEGIN
    SELECT effective_plan, features INTO plan, has FROM trueup.standing AS s WHERE s.workspace_id = known;
    IF jsonb_typeof(has -> feature) = 'boolean' THEN
        RETURN has -> feature;
    END IF;
    PERFORM trueup.check_catalogue(plan);
    IF has ? feature THEN
        RAISE EXCEPTION 'feature % is not a boolean', quote_literal(feature)
            USING ERRCODE = 'invalid_parameter_value', HINT = 'Read it from the features of trueup.entitlement_details.';
    END IF;
    RAISE EXCEPTION 'the plan catalogue has no feature %', quote_nullable(feature)
        USING ERRCODE = 'invalid_parameter_value', HINT = trueup.it_has(has);
END $$;

-- As entitlement() gives it, without working out the other columns.
CREATE OR REPLACE FUNCTION trueup.limit_of(workspace text, resource text) RETURNS bigint
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    id text COLLATE "default" := workspace;
    limits jsonb;
BEGIN
    SELECT c.limits INTO limits FROM trueup.if_plain(id) AS c WHERE per_seat = '{}';
    IF NOT FOUND THEN
        SELECT s.limits INTO limits FROM trueup.standing AS s WHERE workspace_id = (SELECT trueup.known_as(id));
        PERFORM trueup.check_catalogue(NULL) WHERE limits IS NULL;
    END IF;
    IF (limits ? resource) IS NOT TRUE THEN
        RAISE EXCEPTION 'the plan catalogue has no resource %', quote_nullable(resource)
            USING ERRCODE = 'invalid_parameter_value', HINT = trueup.it_has(limits);
    END IF;
    RETURN limits ->> resource;
END $$;
