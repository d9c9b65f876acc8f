-- Refusals that the public functions share. Each names its cause and the next step.

CREATE OR REPLACE FUNCTION trueup.it_has(names jsonb) RETURNS text LANGUAGE sql IMMUTABLE
RETURN (SELECT 'It has: ' || coalesce(string_agg(key, ', ' ORDER BY key), 'none') FROM jsonb_object_keys(names) AS key);

CREATE OR REPLACE FUNCTION trueup.check_workspace_id(workspace_id text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF workspace_id IS NULL OR length(workspace_id) NOT BETWEEN 1 AND 255 THEN
        RAISE EXCEPTION 'a workspace id must have 1 to 255 characters' USING ERRCODE = 'invalid_parameter_value';
    END IF;
END $$;

-- Every workspace has a plan once there is a catalogue.
CREATE OR REPLACE FUNCTION trueup.check_catalogue(effective_plan text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF effective_plan IS NULL THEN
        RAISE EXCEPTION 'trueup has no plan catalogue' USING ERRCODE = 'object_not_in_prerequisite_state', HINT = CASE
            WHEN EXISTS (SELECT FROM trueup.config) THEN 'Run `trueup plans apply FILE`.'
            ELSE 'Its tables were restored without rows. Run `trueup migrate`, and then `trueup plans apply FILE`.'
        END;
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
    IF seats < 0 OR (seats IS NULL AND EXISTS (SELECT FROM trueup.plans WHERE name = plan AND per_seat <> '{}')) THEN
        RAISE EXCEPTION 'the limits of plan % follow a number of seats, from 0 up', quote_literal(plan)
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
END $$;
