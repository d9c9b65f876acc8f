-- Trials, grants and adjustments. docs/sql.md describes each function.
--
-- Sequential scans are off, because one statement may fill the tables that its first calls found empty.

CREATE OR REPLACE FUNCTION trueup.start_trial(workspace_id text, plan text) RETURNS timestamptz
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    workspace text COLLATE "default" := workspace_id;
    wanted text COLLATE "default" := plan;
    was text := trueup.enrol(workspace);
    ends timestamptz;
BEGIN
    INSERT INTO trueup.grants (workspace_id, plan, is_trial, at, until, reason, role)
    SELECT workspace, name, true, trueup.clock(), trueup.clock() + trial, 'a trial', trueup.actor() FROM trueup.plans
    WHERE name = wanted AND trial IS NOT NULL
    ON CONFLICT DO NOTHING
    RETURNING until INTO ends;
    IF FOUND THEN
        PERFORM trueup.record_act(workspace, was, 'trial', wanted, ends);
        RETURN ends;
    END IF;
    SELECT until INTO ends FROM trueup.grants AS g WHERE (g.workspace_id, g.plan) = (workspace, wanted) AND is_trial;
    IF NOT FOUND THEN
        PERFORM trueup.check_plan(wanted);
        RAISE EXCEPTION 'plan % offers no trial', quote_literal(wanted)
            USING ERRCODE = 'invalid_parameter_value', HINT = 'Give it one in the catalogue, such as trial = "14d".';
    END IF;
    RETURN ends;
END $$;

-- Of several trials, it moves the running one with the highest plan, or else the last to end. Time that is added to one
-- that is over counts from now, or "seven more days" could give none. Time that has passed is never taken away.
CREATE OR REPLACE FUNCTION trueup.extend_trial(workspace_id text, by interval, reason text) RETURNS timestamptz
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET timezone = 'UTC'
SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_column
DECLARE
    workspace text COLLATE "default" := $1;
    more interval := $2;
    was trueup.entitlements := trueup.entitlement(workspace);
    g trueup.grants;
BEGIN
    PERFORM trueup.check_reason($3);
    PERFORM trueup.refuse_argument('a trial must be moved by a length of time', 'Give one, such as ''7 days''.')
    WHERE (isfinite(more) AND more <> '0') IS NOT TRUE;
    SELECT t.* INTO g FROM trueup.grants AS t JOIN trueup.plans AS p ON p.name = t.plan WHERE workspace_id = workspace AND is_trial
    ORDER BY least(until, trueup.clock()) DESC, rank DESC LIMIT 1 FOR NO KEY UPDATE OF t;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'workspace % has had no trial of the application''s', quote_nullable(workspace) USING
            ERRCODE = 'no_data_found', HINT = CASE
                WHEN was.status = 'trialing' THEN format('Its trial is Stripe''s. Change that of %s there.', was.subscription_id)
                ELSE 'Check the id, or grant it the plan for a time.'
            END;
    END IF;
    UPDATE trueup.grants SET until = CASE
        WHEN more > '0' THEN greatest(until, trueup.clock()) + more ELSE greatest(until + more, least(until, trueup.clock()))
    END
    WHERE (workspace_id, plan, is_trial) = (workspace, g.plan, true) RETURNING * INTO g;
    PERFORM trueup.record_act(workspace, was.effective_plan, 'extend_trial', g.plan || ': ' || $3, g.until);
    RETURN g.until;
END $$;

-- Returns the workspace's plan now, which may be a higher one. It replaces a grant of that plan with the same end, and
-- any that it makes needless.
CREATE OR REPLACE FUNCTION trueup.grant_plan(
    workspace_id text, plan text, reason text, until timestamptz DEFAULT NULL, seats bigint DEFAULT NULL
) RETURNS text LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    workspace text COLLATE "default" := workspace_id;
    was text := trueup.enrol(workspace);
    ends timestamptz := nullif(until, 'infinity');
BEGIN
    PERFORM trueup.check_plan(plan), trueup.check_seats(plan, seats), trueup.check_reason(reason), trueup.check_end(until);
    DELETE FROM trueup.grants AS g
    WHERE (g.workspace_id, g.plan) = (workspace, grant_plan.plan) AND trueup.is_gift(g)
        AND (g.until IS NOT DISTINCT FROM ends OR g.until <= trueup.clock()
            OR (g.until < coalesce(ends, 'infinity') AND (g.seats > grant_plan.seats) IS NOT TRUE));
    INSERT INTO trueup.grants (workspace_id, plan, is_trial, layer, seats, until, reason, role)
    VALUES (workspace, plan, false, nextval('trueup.layers'), seats, ends, reason, trueup.actor());
    RETURN trueup.record_act(workspace_id, was, 'grant', plan || ': ' || reason, until);
END $$;

-- Returns whether there was such a grant. A trial is the application's and a purchase Stripe's, so they stay.
CREATE OR REPLACE FUNCTION trueup.revoke_plan(workspace_id text, plan text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    workspace text COLLATE "default" := workspace_id;
    granted text COLLATE "default" := plan;
    was text := (trueup.entitlement(workspace)).effective_plan;
BEGIN
    DELETE FROM trueup.grants AS g WHERE (g.workspace_id, g.plan) = (workspace, granted) AND trueup.is_gift(g);
    IF NOT FOUND THEN
        PERFORM trueup.check_plan(granted);
        RETURN false;
    END IF;
    PERFORM trueup.record_act(workspace, was, 'revoke', granted, NULL);
    RETURN true;
END $$;

-- Returns how many values it replaced. Each takes the place of the adjustments of its name that it would hide to their end.
CREATE OR REPLACE FUNCTION trueup.adjust(
    workspace_id text, replacements jsonb, reason text, until timestamptz DEFAULT NULL, only_on text DEFAULT NULL
) RETURNS integer LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    workspace text COLLATE "default" := workspace_id;
    was text := trueup.enrol(workspace);
    ends timestamptz := nullif(until, 'infinity');
    replaced integer;
BEGIN
    IF jsonb_typeof(replacements) IS DISTINCT FROM 'object' OR replacements = '{}' OR length(replacements::text) > 65536 THEN
        RAISE EXCEPTION 'the replacements must be a JSON object with some names, of up to 65,536 characters'
            USING ERRCODE = 'invalid_parameter_value', HINT = 'Write them like {"members": 400, "sso": true}.';
    END IF;
    PERFORM trueup.check_reason(reason), trueup.check_end(until);
    PERFORM trueup.check_plan(only_on) WHERE only_on IS NOT NULL;
    DELETE FROM trueup.adjustments AS a
    WHERE a.workspace_id = workspace AND replacements ? a.name AND trueup.is_outlasted(a.until, ends)
        AND (adjust.only_on IS NULL OR a.only_on = adjust.only_on);
    INSERT INTO trueup.adjustments (workspace_id, name, layer, kind, value, per_seat, only_on, until, reason, role)
    SELECT workspace, given.key, nextval('trueup.layers'), v.kind, v.value, v.per_seat, only_on, ends, reason, trueup.actor()
    FROM jsonb_each(replacements) AS given, trueup.read_value(given.key, given.value) AS v;
    GET DIAGNOSTICS replaced = ROW_COUNT;
    PERFORM trueup.record_act(workspace_id, was, 'adjust', concat(replacements, ' on ' || only_on, ': ', reason), until);
    RETURN replaced;
END $$;

-- Removes the adjustments of one name, or all of the workspace's, and returns how many names there were.
CREATE OR REPLACE FUNCTION trueup.unadjust(workspace_id text, name text DEFAULT NULL) RETURNS integer
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    workspace text COLLATE "default" := workspace_id;
    removed text[];
BEGIN
    WITH gone AS (
        DELETE FROM trueup.adjustments AS a
        WHERE a.workspace_id = workspace AND coalesce(a.name = unadjust.name, true) RETURNING a.name
    )
    SELECT array_agg(DISTINCT gone.name ORDER BY gone.name) INTO removed FROM gone;
    IF removed IS NULL THEN
        RETURN 0;
    END IF;
    PERFORM trueup.record_act(
        workspace, (trueup.entitlement(workspace)).effective_plan, 'unadjust', array_to_string(removed, ', '), NULL
    );
    RETURN cardinality(removed);
END $$;
