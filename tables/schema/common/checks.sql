-- Refusals that the public functions share. Each names its cause and the next step.

CREATE OR REPLACE FUNCTION trueup.it_has(names jsonb) RETURNS text LANGUAGE sql IMMUTABLE
RETURN (SELECT 'It has: ' || coalesce(string_agg(key, ', ' ORDER BY key), 'none') FROM jsonb_object_keys(names) AS key);

CREATE OR REPLACE FUNCTION trueup.check_workspace_id(workspace_id text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF workspace_id IS NULL OR length(workspace_id) NOT BETWEEN 1 AND 255 THEN
        RAISE EXCEPTION 'a workspace id must have 1 to 255 characters' USING ERRCODE = 'invalid_parameter_value';
    END IF;
END $$;

-- How a guarded uuid or integer column would print this id, if that is another text: guards look a workspace up by
-- that one. NULL otherwise. Ids that no such column could respell are told by their look, with no query.
CREATE OR REPLACE FUNCTION trueup.respelled(workspace text) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    id text COLLATE "C" := workspace;
    column_type text;
BEGIN
    IF id !~ '^[\s{+-]*[0-9a-fA-F][0-9a-fA-FoOxX_-]*[\s}]*$'
        OR id ~ '^(0|-?[1-9][0-9]{0,18}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})$'
    THEN
        RETURN NULL;
    END IF;
    FOR column_type IN
        SELECT DISTINCT id_type FROM trueup.remembered_guards WHERE id_type IN ('uuid', 'smallint', 'integer', 'bigint')
        ORDER BY 1 DESC
    LOOP
        BEGIN
            RETURN CASE column_type
                WHEN 'uuid' THEN id::uuid::text
                WHEN 'smallint' THEN id::smallint::text
                WHEN 'integer' THEN id::integer::text
                ELSE id::bigint::text
            END;
        EXCEPTION WHEN data_exception THEN
            CONTINUE;
        END;
    END LOOP;
    RETURN NULL;
END $$;

-- For whatever gives a workspace something, which under another spelling its rows would never get.
CREATE OR REPLACE FUNCTION trueup.check_spelling(workspace text) RETURNS void LANGUAGE plpgsql STABLE AS $$
DECLARE
    spelling text := trueup.respelled(workspace);
BEGIN
    IF spelling IS NOT NULL THEN
        RAISE EXCEPTION 'workspace % is spelled otherwise in the tables that have limits', quote_literal(workspace)
            USING ERRCODE = 'invalid_parameter_value', HINT = format('Use %L.', spelling);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION trueup.check_plan(plan text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM trueup.plans WHERE name = plan) THEN
        RAISE EXCEPTION 'the catalogue has no plan %', quote_nullable(plan) USING
            ERRCODE = 'invalid_parameter_value',
            HINT = (SELECT 'Use one of: ' || coalesce(string_agg(name, ', ' ORDER BY rank), '') FROM trueup.plans);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION trueup.check_seats(plan text, seats bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF seats < 0 OR (seats IS NULL AND trueup.follows_seats(plan)) THEN
        RAISE EXCEPTION 'the limits or quotas of plan % follow a number of seats, from 0 up', quote_literal(plan)
            USING ERRCODE = 'invalid_parameter_value', HINT = 'Add --seats N, or in SQL seats => N.';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION trueup.check_end(until timestamptz) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF until <= now() THEN
        RAISE EXCEPTION 'the end, %, is in the past', until
            USING ERRCODE = 'invalid_parameter_value', HINT = 'Give a later time, or none.';
    END IF;
END $$;

-- The id is not quoted, since it may be a key that was pasted in the wrong place.
CREATE OR REPLACE FUNCTION trueup.check_link(workspace text, customer text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM trueup.check_workspace_id(workspace);
    IF NOT trueup.is_customer_id(customer) OR (workspace ^@ 'cus_' AND NOT customer ^@ 'cus_') THEN
        RAISE EXCEPTION 'the second argument is not a Stripe customer id' USING
            ERRCODE = 'invalid_parameter_value',
            HINT = CASE
                WHEN customer ^@ 'acct_' THEN 'Use the cus_ id, which is the `customer` of that account''s subscription.'
                ELSE 'Customer ids look like cus_NffrFeUfNV2Hib.'
            END;
    END IF;
    PERFORM trueup.check_spelling(workspace);
END $$;
