-- The catalogue as one JSON value, in the shape of billing/catalogue.py. Lengths of time are in seconds: an interval of
-- days would gain or lose an hour when a reader's clocks change.

-- NULL until there is one.
CREATE OR REPLACE FUNCTION trueup.catalogue() RETURNS jsonb
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT jsonb_build_object(
        'freshness', extract(epoch FROM freshness)::bigint,
        'ignored', ignored,
        'quotas', (SELECT coalesce(jsonb_object_agg(name, to_jsonb(q) - 'name'), '{}') FROM trueup.quotas AS q),
        'plans', (
            SELECT jsonb_agg(to_jsonb(p) - '{rank,states}'::text[] || jsonb_build_object(
                'when', states, 'trial', extract(epoch FROM trial)::bigint, 'grace', extract(epoch FROM grace)::bigint
            ) ORDER BY rank)
            FROM trueup.plans AS p
        ),
        'addons', (
            SELECT coalesce(jsonb_agg(to_jsonb(a) - 'rank' || '{"per_seat": {}}' ORDER BY rank), '[]') FROM trueup.addons AS a
        )
    )
    FROM trueup.config WHERE base_plan IS NOT NULL
$$;

-- Between trueup.begin_catalogue and trueup.switch_catalogue.
CREATE OR REPLACE FUNCTION trueup.store_catalogue(catalogue jsonb) RETURNS void LANGUAGE sql AS $$
    DELETE FROM trueup.plans;
    DELETE FROM trueup.addons;
    DELETE FROM trueup.quotas;
    INSERT INTO trueup.plans
    SELECT p.* FROM jsonb_array_elements(catalogue -> 'plans') WITH ORDINALITY AS listed (plan, place),
        jsonb_populate_record(
            NULL::trueup.plans, plan || jsonb_build_object('rank', place - 1, 'states', plan -> 'when')
        ) AS p;
    INSERT INTO trueup.addons
    SELECT a.* FROM jsonb_array_elements(catalogue -> 'addons') WITH ORDINALITY AS listed (addon, place),
        jsonb_populate_record(NULL::trueup.addons, addon || jsonb_build_object('rank', place - 1)) AS a;
    INSERT INTO trueup.quotas
    SELECT q.* FROM jsonb_each(catalogue -> 'quotas'),
        jsonb_populate_record(NULL::trueup.quotas, value || jsonb_build_object('name', key)) AS q;
    UPDATE trueup.config SET
        base_plan = catalogue #>> '{plans,0,name}',
        freshness = make_interval(secs => (catalogue -> 'freshness')::bigint),
        ignored = ARRAY(SELECT jsonb_array_elements_text(catalogue -> 'ignored'));
$$;
