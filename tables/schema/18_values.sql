-- What one source comes to, and the best of several. In limits and allowances, null is unlimited.

-- `had`, with each number of `more` added so many times.
CREATE OR REPLACE FUNCTION trueup.plus(had jsonb, more jsonb, times numeric) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    name text;
    total numeric;
BEGIN
    FOR name, total IN SELECT key, (had ->> key)::numeric + value::numeric * times FROM jsonb_each_text(more) LOOP
        had := had || jsonb_build_object(name, CASE WHEN total > {{MOST}} THEN {{MOST}} ELSE total END);
    END LOOP;
    RETURN had;
END $$;

-- An allowance that replaces another keeps that one's window, unless it names its own.
CREATE OR REPLACE FUNCTION trueup.in_place_of(had jsonb, allowance jsonb) RETURNS jsonb LANGUAGE sql STABLE
RETURN allowance || jsonb_build_object('resets', coalesce(allowance ->> 'resets', had ->> 'resets'));

-- The plan's values, then `when`, then seats.
CREATE OR REPLACE FUNCTION trueup.with_plan(INOUT s trueup.source, p trueup.plans) LANGUAGE plpgsql STABLE AS $$
DECLARE
    states text[] := s.states;
    state text;
    name text;
    allowance jsonb;
BEGIN
    s.states := '{}';
    s.features_by_state := '{}';
    FOREACH state IN ARRAY states LOOP
        CONTINUE WHEN (p.states ? state) IS NOT TRUE;
        s.states := s.states || state;
        s.features_by_state := s.features_by_state || (p.states -> state -> 'features');
        p.limits := p.limits || (p.states -> state -> 'limits');
        p.per_seat := p.per_seat || (p.states -> state -> 'per_seat');
        FOR name, allowance IN SELECT * FROM jsonb_each(p.states -> state -> 'quotas') LOOP
            p.quotas := jsonb_set(p.quotas, ARRAY[name], trueup.in_place_of(p.quotas -> name, allowance));
        END LOOP;
    END LOOP;
    s.limits := CASE WHEN p.per_seat = '{}' THEN p.limits ELSE trueup.plus(p.limits, p.per_seat, coalesce(s.seats, 1)) END;
    s.allowances := p.quotas;
    s.features := p.features || s.features_by_state;
    s.addons := '{}';
    s.changes_at := s.ends;
END $$;

-- The add-ons that go with this plan, on subscriptions whose status it accepts. They end with the sync's freshness.
CREATE OR REPLACE FUNCTION trueup.with_addons(
    INOUT s trueup.source, p trueup.plans, bought jsonb, moment timestamptz, lapse timestamptz
) LANGUAGE plpgsql STABLE AS $$
DECLARE
    addon record;
    name text;
    allowance jsonb;
BEGIN
    FOR addon IN
        SELECT a.name, a.limits, a.quotas, a.features, sum(units) AS units, min(grace.until) AS until
        FROM jsonb_to_recordset(bought) AS held (name text, units bigint, status text, past_due_since float8)
        JOIN trueup.addons AS a ON a.name = held.name,
        LATERAL (SELECT to_timestamp(past_due_since) + p.grace) AS grace (until)
        WHERE p.name = ANY (a.plans) AND (held.status = ANY (p.statuses) OR grace.until > moment)
        GROUP BY a.name ORDER BY a.rank
    LOOP
        s.addons := s.addons || jsonb_build_object(addon.name, addon.units);
        s.limits := trueup.plus(s.limits, addon.limits, addon.units);
        s.features := s.features || addon.features;
        FOR name, allowance IN SELECT * FROM jsonb_each(addon.quotas) LOOP
            allowance := trueup.plus(s.allowances -> name, allowance - 'resets', addon.units);
            s.allowances := jsonb_set(s.allowances, ARRAY[name], allowance);
        END LOOP;
        s.changes_at := least(s.changes_at, addon.until, lapse);
    END LOOP;
END $$;

-- Of several adjustments of one name, one with an end lies over one with none, and else the newer over the older.
CREATE OR REPLACE FUNCTION trueup.with_adjustments(INOUT s trueup.source, workspace text, moment timestamptz)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    a trueup.adjustments;
BEGIN
    FOR a IN
        SELECT DISTINCT ON (name) * FROM trueup.adjustments
        WHERE workspace_id = workspace AND coalesce(until, 'infinity') > moment AND coalesce(only_on = s.plan, true)
        ORDER BY name, until IS NULL, layer DESC
    LOOP
        IF a.kind = 'limits' AND s.limits ? a.name THEN
            s.limits := jsonb_set(s.limits, ARRAY[a.name], a.value);
            IF a.per_seat > 0 THEN
                s.limits := trueup.plus(s.limits, jsonb_build_object(a.name, a.per_seat), coalesce(s.seats, 1));
            END IF;
        ELSIF a.kind = 'quotas' AND s.allowances ? a.name THEN
            s.allowances := jsonb_set(s.allowances, ARRAY[a.name], trueup.in_place_of(s.allowances -> a.name, a.value));
        ELSIF a.kind = 'features' AND s.features ? a.name THEN
            s.features := jsonb_set(s.features, ARRAY[a.name], a.value);
        ELSE
            CONTINUE;
        END IF;
        s.adjusted := coalesce(s.adjusted, '{}') || jsonb_build_object(a.name, a.layer);
        s.changes_at := least(s.changes_at, a.until);
    END LOOP;
END $$;

-- The larger of two amounts, where NULL is unlimited.
CREATE OR REPLACE FUNCTION trueup.larger(a bigint, b bigint) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN CASE WHEN a >= b THEN a WHEN b > a THEN b END;

-- For comparing allowances whose windows differ.
CREATE OR REPLACE FUNCTION trueup.days_in(resets text, billing_period interval) RETURNS numeric LANGUAGE sql IMMUTABLE
RETURN CASE resets
    WHEN 'day' THEN 1
    WHEN 'billing_period' THEN extract(epoch FROM billing_period) / 86400
    WHEN 'never' THEN 1000000
    ELSE 30
END;

-- Allowances of one length are compared number by number. One of another length takes the place of `had` only if it
-- is as large, both in all and by the day.
CREATE OR REPLACE FUNCTION trueup.better_allowance(quota text, had jsonb, other jsonb, r trueup.resolved) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    usual text;
    period interval;
    longer_by numeric := 1;
    amount text;
BEGIN
    IF had -> 'resets' <> other -> 'resets' THEN
        usual := (SELECT resets FROM trueup.quotas WHERE name = quota);
        period := trueup.length_of(trueup.billing_period(r.subscriptions, r.dates, (r.payer).subscription_id));
        longer_by := trueup.days_in(coalesce(other ->> 'resets', usual), period)
            / trueup.days_in(coalesce(had ->> 'resets', usual), period);
    END IF;
    FOREACH amount IN ARRAY '{included,stop_at}'::text[] LOOP
        IF longer_by = 1 THEN
            had := had || jsonb_build_object(amount, trueup.larger((had ->> amount)::bigint, (other ->> amount)::bigint));
        ELSIF (other ->> amount)::numeric < coalesce((had ->> amount)::numeric, 'Infinity') * greatest(longer_by, 1) THEN
            RETURN had;
        END IF;
    END LOOP;
    RETURN CASE WHEN longer_by = 1 THEN had ELSE other END;
END $$;

-- Getting more never gives less: each limit, quota and boolean feature is the best that any source gives.
CREATE OR REPLACE FUNCTION trueup.with_the_best(INOUT r trueup.resolved) LANGUAGE plpgsql STABLE AS $$
DECLARE
    top trueup.source := r.sources[1];
    s trueup.source;
    name text;
    value jsonb;
BEGIN
    -- The window that is being paid for is the one to beat.
    FOREACH s IN ARRAY r.sources LOOP
        IF s.kind = 'stripe' AND NOT s.is_trial THEN
            r.allowances := s.allowances;
            EXIT;
        END IF;
    END LOOP;
    FOREACH s IN ARRAY r.sources LOOP
        FOR name, value IN SELECT * FROM jsonb_each(s.limits) AS l WHERE l.value <> r.limits -> key LOOP
            r.limits := r.limits || jsonb_build_object(name, trueup.larger((r.limits ->> name)::bigint, (s.limits ->> name)::bigint));
        END LOOP;
        FOR name, value IN SELECT * FROM jsonb_each(s.allowances) AS a WHERE a.value <> r.allowances -> key LOOP
            r.allowances := jsonb_set(r.allowances, ARRAY[name], trueup.better_allowance(name, r.allowances -> name, value, r));
        END LOOP;
        -- Nothing says which of two other features is the better. They are the top plan's, but its `when` does not
        -- take away what was paid for or granted.
        FOR name, value IN SELECT * FROM jsonb_each(s.features) LOOP
            IF value = 'true' OR (
                value <> 'false' AND top.features_by_state ? name AND NOT s.features_by_state ? name
                AND NOT s.is_trial AND s.kind <> 'none'
            ) THEN
                r.features := jsonb_set(r.features, ARRAY[name], value);
                top.features_by_state := top.features_by_state - name;
            END IF;
        END LOOP;
        r.addons := s.addons || r.addons;
        r.seats := greatest(r.seats, CASE WHEN s.plan = top.plan THEN s.seats END);
    END LOOP;
END $$;
