-- Small terms that the other files share.

CREATE OR REPLACE FUNCTION trueup.has_ended(status text) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN status = ANY ({{ENDED}});

CREATE OR REPLACE FUNCTION trueup.is_customer_id(id text) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN coalesce(id ~ ('^' || {{CUSTOMER_ID}} || '$'), false);

-- The time that plans and quotas go by.
CREATE OR REPLACE FUNCTION trueup.clock() RETURNS timestamptz LANGUAGE sql STABLE RETURN statement_timestamp();

-- A workspace's id, or the empty one if trueup has never heard of it.
CREATE OR REPLACE FUNCTION trueup.known_as(workspace text) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce((SELECT workspace_id FROM trueup.workspaces WHERE workspace_id = workspace COLLATE "default"), '');
END $$;

-- A stored plan, or NULL if the workspace pays for add-ons alone.
CREATE OR REPLACE FUNCTION trueup.paid_plan(plan text) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN nullif(plan, (SELECT base_plan FROM trueup.config));
END $$;

-- Whether any of a plan's values depends on the number of seats.
CREATE OR REPLACE FUNCTION trueup.follows_seats(plan text) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM trueup.plans WHERE name = plan AND (per_seat <> '{}' OR quotas @? '$.*.per_seat'));
END $$;

CREATE OR REPLACE FUNCTION trueup.has_arrears(subscriptions jsonb) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN subscriptions @> '[{"status": "past_due"}]';

CREATE OR REPLACE FUNCTION trueup.subscription(subscriptions jsonb, id text) RETURNS jsonb LANGUAGE sql STABLE
RETURN jsonb_path_query_first(subscriptions, '$[*] ? (@.id == $id)', jsonb_build_object('id', id));

-- Stripe's times are stored in seconds.
CREATE OR REPLACE FUNCTION trueup.time_of(dates jsonb, name text) RETURNS timestamptz
LANGUAGE sql IMMUTABLE RETURN to_timestamp((dates ->> name)::bigint);

-- From one subscription's dates: when it was last renewed.
CREATE OR REPLACE FUNCTION trueup.period_start(dates jsonb) RETURNS timestamptz LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN (SELECT to_timestamp(max((value -> 'start')::bigint)) FROM jsonb_each(dates -> 'periods'));
END $$;

-- Whether dates differ at most in their periods' starts and ends, which is all that a renewal changes. A row that
-- has no dates yet agrees with any.
CREATE OR REPLACE FUNCTION trueup.dates_agree(stored jsonb, said jsonb) RETURNS boolean LANGUAGE sql IMMUTABLE RETURN (
    stored = said
    OR regexp_replace(stored::text, '"(start|end)": [0-9]+', '', 'g') = regexp_replace(said::text, '"(start|end)": [0-9]+', '', 'g')
) IS NOT FALSE;

-- The keys of an object of the catalogue's, which have no quotes or commas; none if it equals `unless`. A query for them
-- would cost five times as much.
CREATE OR REPLACE FUNCTION trueup.names_in(object jsonb, unless jsonb DEFAULT '{}') RETURNS text[] LANGUAGE sql IMMUTABLE RETURN CASE
    WHEN object <> unless THEN string_to_array(btrim(jsonb_path_query_array(object, '$.keyvalue().key')::text, '[]"'), '", "')
    ELSE '{}'
END;

-- An unlimited number is stored as null.
CREATE OR REPLACE FUNCTION trueup.feature_type(value jsonb) RETURNS text
LANGUAGE sql IMMUTABLE RETURN replace(jsonb_typeof(value), 'null', 'number');

-- A sum of bigints, as the nearest bigint.
CREATE OR REPLACE FUNCTION trueup.as_count(total numeric) RETURNS bigint
LANGUAGE sql IMMUTABLE RETURN CASE WHEN total > 9223372036854775807 THEN 9223372036854775807 ELSE total END;

-- trueup's own role.
CREATE OR REPLACE FUNCTION trueup.owner() RETURNS regrole
LANGUAGE sql STABLE RETURN (SELECT relowner FROM pg_catalog.pg_class WHERE oid = 'trueup.workspaces'::regclass);

-- Who is acting. A role that was taken with SET ROLE is named beside the one that signed in, so neither hides the other.
CREATE OR REPLACE FUNCTION trueup.actor() RETURNS text LANGUAGE sql STABLE
RETURN concat(nullif(nullif(current_setting('role'), 'none'), session_user) || ' via ', session_user);

-- Lets `migrate` tell what a restore of the structure alone has left it.
CREATE OR REPLACE FUNCTION trueup.structure_version() RETURNS integer LANGUAGE sql IMMUTABLE RETURN {{LATEST}};

-- After this many failures in a row, a workspace is stuck.
CREATE OR REPLACE FUNCTION trueup.stuck_after() RETURNS integer LANGUAGE sql IMMUTABLE RETURN 8;
