-- Trials, grants and adjustments: what a workspace has apart from Stripe. They live in tables of their own and hold no
-- workspace's row, so neither a sync nor a new catalogue waits for the transaction that makes one.
--
-- Sequential scans are off, because one statement may fill the tables that its first calls found empty.

-- Whether something that lasts `until` is over, or would lie under a newer one until it is. What has an end lies over
-- what has none, so neither of those replaces the other.
CREATE OR REPLACE FUNCTION trueup.is_outlasted(until timestamptz, newer_until timestamptz) RETURNS boolean LANGUAGE sql STABLE
RETURN until IS NOT DISTINCT FROM newer_until OR (until <= greatest(newer_until, trueup.clock())) IS TRUE;

-- Records what was just done to a workspace, whose plan before it was `was`. Returns its plan now.
CREATE OR REPLACE FUNCTION trueup.record_act(workspace text, was text, cause text, what text, until timestamptz)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    has text := (trueup.entitlement(workspace)).effective_plan;
BEGIN
    PERFORM trueup.record_change(
        w, was, has, record_act.cause, note => concat(what, ' (by ', session_user, ', until ' || until, ')')
    ) FROM trueup.workspaces AS w WHERE workspace_id = workspace COLLATE "default";
    RETURN has;
END $$;

-- Gives the workspace a row if it has none, and returns its plan.
CREATE OR REPLACE FUNCTION trueup.enrol(workspace text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    PERFORM trueup.check_workspace_id(workspace), trueup.check_spelling(workspace);
    -- ON CONFLICT alone would fail a REPEATABLE READ transaction whenever a sync had written the row meanwhile.
    IF trueup.known_as(workspace) = '' THEN
        INSERT INTO trueup.workspaces (workspace_id) VALUES (workspace) ON CONFLICT DO NOTHING;
    END IF;
    RETURN (trueup.entitlement(workspace)).effective_plan;
END $$;

CREATE OR REPLACE FUNCTION trueup.check_reason(reason text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF (length(reason) <= 500 AND reason ~ '\S') IS NOT TRUE THEN
        RAISE EXCEPTION 'a reason must have 1 to 500 characters'
            USING ERRCODE = 'invalid_parameter_value', HINT = 'Say why, for whoever reads `trueup explain` later.';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION trueup.start_trial(workspace_id text, plan text) RETURNS timestamptz
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    workspace text COLLATE "default" := workspace_id;
    wanted text COLLATE "default" := plan;
    was text := trueup.enrol(workspace);
    ends timestamptz;
BEGIN
    INSERT INTO trueup.grants (workspace_id, plan, is_trial, at, until, reason)
    SELECT workspace, name, true, trueup.clock(), trueup.clock() + trial, 'a trial' FROM trueup.plans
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
    WHERE (g.workspace_id, g.plan) = (workspace, grant_plan.plan) AND NOT is_trial AND NOT is_override
        AND (g.until IS NOT DISTINCT FROM ends OR g.until <= trueup.clock()
            OR (g.until < coalesce(ends, 'infinity') AND (g.seats > grant_plan.seats) IS NOT TRUE));
    INSERT INTO trueup.grants (workspace_id, plan, is_trial, layer, seats, until, reason)
    VALUES (workspace, plan, false, nextval('trueup.layers'), seats, ends, reason);
    RETURN trueup.record_act(workspace_id, was, 'grant', plan || ': ' || reason, until);
END $$;

-- Returns whether there was such a grant. A trial is the application's, and stays.
CREATE OR REPLACE FUNCTION trueup.revoke_plan(workspace_id text, plan text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    workspace text COLLATE "default" := workspace_id;
    granted text COLLATE "default" := plan;
    was text := (trueup.entitlement(workspace)).effective_plan;
BEGIN
    DELETE FROM trueup.grants AS g WHERE (g.workspace_id, g.plan) = (workspace, granted) AND NOT is_trial AND NOT is_override;
    IF NOT FOUND THEN
        PERFORM trueup.check_plan(granted);
        RETURN false;
    END IF;
    PERFORM trueup.record_act(workspace, was, 'revoke', granted, NULL);
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION trueup.is_count(written jsonb) RETURNS boolean LANGUAGE sql IMMUTABLE RETURN
    CASE WHEN written::text ~ '^[0-9]{1,16}$' THEN written::numeric <= {{MOST}} ELSE false END;

-- From a value as the catalogue's file has it to the value as it is stored, by the rules of billing/catalogue_file.py.
CREATE OR REPLACE FUNCTION trueup.read_value(name text, written jsonb, OUT kind text, OUT value jsonb, OUT per_seat bigint)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    first trueup.plans := (SELECT p FROM trueup.plans AS p WHERE rank = 0);
    parts jsonb := CASE WHEN jsonb_typeof(written) = 'object' THEN written END;
    advice text;
BEGIN
    per_seat := 0;
    IF first.limits ? name THEN
        kind := 'limits';
        advice := 'Give a whole number, "unlimited", "seats" or {"base": N, "per_seat": N}.';
        IF written = '"seats"' THEN
            parts := '{"per_seat": 1}';
        END IF;
        IF trueup.is_count(written) OR written = '"unlimited"' THEN
            value := coalesce(nullif(written, '"unlimited"'), 'null');
        ELSIF parts - '{base,per_seat}'::text[] = '{}' AND trueup.is_count(coalesce(parts -> 'base', '0'))
            AND trueup.is_count(parts -> 'per_seat') AND parts -> 'per_seat' > '0' THEN
            value := coalesce(parts -> 'base', '0');
            per_seat := parts -> 'per_seat';
        END IF;
    ELSIF first.quotas ? name THEN
        kind := 'quotas';
        advice := 'Give a whole number, "unlimited" or {"included": N, "stop_at": N}, with stop_at no lower.';
        parts := '{"stop_at": "unlimited"}' || coalesce(parts, jsonb_build_object('included', written, 'stop_at', written));
        IF parts - '{included,stop_at,resets}'::text[] = '{}'
            AND (trueup.is_count(parts -> 'included') OR parts -> 'included' = '"unlimited"')
            AND (parts -> 'stop_at' = '"unlimited"' OR (
                trueup.is_count(parts -> 'included') AND trueup.is_count(parts -> 'stop_at')
                AND parts -> 'stop_at' >= parts -> 'included'
            ))
            AND coalesce(parts ->> 'resets' = ANY ({{RESETS}}), true) THEN
            value := jsonb_build_object(
                'included', nullif(parts -> 'included', '"unlimited"'),
                'stop_at', nullif(parts -> 'stop_at', '"unlimited"'), 'resets', parts -> 'resets'
            );
        END IF;
    ELSIF first.features ? name THEN
        kind := 'features';
        advice := format('Give a JSON %s, as every plan has.', trueup.feature_type(first.features -> name));
        IF written = '"unlimited"' AND trueup.feature_type(first.features -> name) = 'number' THEN
            value := 'null';
        ELSIF jsonb_typeof(written) = trueup.feature_type(first.features -> name) THEN
            value := written;
        END IF;
    ELSE
        RAISE EXCEPTION 'the plan catalogue has no limit, quota or feature %', quote_literal(name) USING
            ERRCODE = 'invalid_parameter_value', HINT = trueup.it_has(first.limits || first.quotas || first.features);
    END IF;
    IF value IS NULL THEN
        RAISE EXCEPTION '% is not allowed for %', left(written::text, 100), name
            USING ERRCODE = 'invalid_parameter_value', HINT = advice;
    END IF;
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
    INSERT INTO trueup.adjustments (workspace_id, name, layer, kind, value, per_seat, only_on, until, reason)
    SELECT workspace, given.key, nextval('trueup.layers'), v.kind, v.value, v.per_seat, only_on, ends, reason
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
