-- Trials, grants and adjustments: what a workspace has apart from Stripe. They live in tables of their own and hold no
-- workspace's row, so neither a sync nor a new catalogue waits for the transaction that makes one.

-- Whether something that lasts `until` is over, or would lie under a newer one until it is. What has an end lies over
-- what has none, so neither of those replaces the other.
CREATE OR REPLACE FUNCTION trueup.is_outlasted(until timestamptz, newer_until timestamptz) RETURNS boolean LANGUAGE sql STABLE
RETURN until IS NOT DISTINCT FROM newer_until OR (until <= greatest(newer_until, trueup.clock())) IS TRUE;

-- Whether it is one that grant_plan made.
CREATE OR REPLACE FUNCTION trueup.is_gift(g trueup.grants) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN NOT g.is_trial AND NOT g.is_override AND g.sale IS NULL;

-- The history's note of an act. trueup/diagnosis/timeline.py reads the actor back out of it.
CREATE OR REPLACE FUNCTION trueup.signed(what text, until timestamptz DEFAULT NULL) RETURNS text LANGUAGE sql STABLE
RETURN concat(what, ' (by ', trueup.actor(), ', until ' || until, ')');

-- Records what was just done to a workspace, whose plan before it was `was`. Returns its plan now.
CREATE OR REPLACE FUNCTION trueup.record_act(workspace text, was text, cause text, what text, until timestamptz)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    has text := (trueup.entitlement(workspace)).effective_plan;
BEGIN
    PERFORM trueup.record_change(w, was, has, record_act.cause, note => trueup.signed(what, until))
    FROM trueup.workspaces AS w WHERE workspace_id = workspace COLLATE "default";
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
        advice := 'Give a whole number, "unlimited" or {"included": N, "stop_at": N}, with stop_at no lower. '
            || 'That may also have per_seat, resets, one of the catalogue''s meters, and a rollover of up to {{MOST_ROLLOVER}}.';
        parts := '{"stop_at": "unlimited"}' || coalesce(parts, jsonb_build_object('included', written, 'stop_at', written));
        IF parts - '{included,stop_at,resets,per_seat,rollover,meter}'::text[] = '{}'
            AND (NOT parts ? 'meter' OR parts -> 'meter' IN (SELECT to_jsonb(m.name) FROM trueup.meters AS m WHERE is_listed))
            AND trueup.is_count(coalesce(parts -> 'per_seat', '1')) AND coalesce(parts -> 'per_seat', '1') > '0'
            AND trueup.is_count(coalesce(parts -> 'rollover', '0')) AND coalesce(parts -> 'rollover', '0') <= '{{MOST_ROLLOVER}}'
            AND (trueup.is_count(parts -> 'included') OR parts -> 'included' = '"unlimited"')
            AND (parts -> 'stop_at' = '"unlimited"' OR (
                trueup.is_count(parts -> 'included') AND trueup.is_count(parts -> 'stop_at')
                AND parts -> 'stop_at' >= parts -> 'included'
            ))
            AND coalesce(parts ->> 'resets' = ANY ({{RESETS}}), true) THEN
            value := parts || jsonb_build_object(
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

-- A NULL plan removes every override. A new one always applies at once: with no end it replaces all others, and
-- with one it lies over those that outlast it.
CREATE OR REPLACE FUNCTION trueup.set_override(
    workspace text, new_plan text, new_seats bigint, why text, until timestamptz
) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '10s'
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    id text COLLATE "default" := workspace;
    ends timestamptz := nullif(until, 'infinity');
    was text;
BEGIN
    PERFORM trueup.enrol(id);
    PERFORM trueup.lock_row(id, may_wait => true);
    was := (trueup.entitlement(id)).effective_plan;
    DELETE FROM trueup.grants AS g
    WHERE workspace_id = id AND is_override AND (new_plan IS NULL OR ends IS NULL OR trueup.is_outlasted(g.until, ends));
    IF new_plan IS NOT NULL THEN
        PERFORM trueup.check_plan(new_plan), trueup.check_seats(new_plan, new_seats), trueup.check_end(ends);
        INSERT INTO trueup.grants (workspace_id, plan, is_trial, is_override, layer, seats, until, reason, role)
        VALUES (id, new_plan, false, true, nextval('trueup.layers'), new_seats, ends, coalesce(why, ''), trueup.actor());
    ELSIF NOT FOUND THEN
        RAISE EXCEPTION 'workspace % has no override', quote_literal(id)
            USING ERRCODE = 'no_data_found', HINT = 'Check the id with `trueup explain`.';
    END IF;
    PERFORM trueup.record_act(id, was, CASE WHEN new_plan IS NULL THEN 'override_ended' ELSE 'override' END, why, ends);
END $$;

-- Removes one grant of a plan, or one adjustment of a name, and leaves those that lie over or under it. Returns whether it
-- was there.
CREATE OR REPLACE FUNCTION trueup.remove_by_hand(workspace text, is_grant boolean, named text, at_layer bigint, why text)
RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    id text COLLATE "default" := workspace;
    was text := (trueup.entitlement(id)).effective_plan;
BEGIN
    PERFORM trueup.check_reason(why);
    IF is_grant THEN
        DELETE FROM trueup.grants AS g WHERE (workspace_id, plan, layer) = (id, named, at_layer) AND trueup.is_gift(g);
    ELSE
        DELETE FROM trueup.adjustments WHERE (workspace_id, name, layer) = (id, named, at_layer);
    END IF;
    PERFORM trueup.record_act(id, was, CASE WHEN is_grant THEN 'revoke' ELSE 'unadjust' END, named || ': ' || why, NULL) WHERE FOUND;
    RETURN FOUND;
END $$;
