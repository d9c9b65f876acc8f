-- What a workspace may do, in its one place. It follows "What a workspace gets" in docs/catalogue.md.
--
-- Whatever ends with time is worked out here, on reading, so it holds with every process dead.

-- `is_fresh` pretends that the last sync still counts, or that it does not. The dates are left to trueup.with_details.
-- With no catalogue, effective_plan is NULL.
--
-- A function takes on the collation of its arguments, and under another one our indexes are of no use. So every
-- function that is given an id from outside first copies it into a variable with the default collation. Sequential
-- scans are off, because a plan that was made while a table was small must survive its growth.
CREATE OR REPLACE FUNCTION trueup.resolve(
    workspace text, moment timestamptz, is_fresh boolean DEFAULT NULL, OUT r trueup.resolved
) LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$
DECLARE
    id text COLLATE "default" := workspace;
    w record;
    has_several boolean;
    lapse timestamptz;
    sources trueup.source[] := '{}';
    s trueup.source;
    p trueup.plans;
    paid_seats bigint;
BEGIN
    -- 1. What is stored. A workspace that trueup has never heard of has no row.
    SELECT stored.*, base_plan,
           CASE WHEN synced_at IS NOT NULL THEN greatest(synced_at + freshness, extended_until) END AS fresh_until,
           (SELECT plans FROM trueup.plans WHERE name = coalesce(stored.plan, base_plan)) AS usual_plan,
           EXISTS (SELECT FROM trueup.moves WHERE workspace_id = id) AS is_behind_catalogue,
           EXISTS (SELECT FROM trueup.grants WHERE workspace_id = id AND coalesce(until, 'infinity') > moment) AS has_grants,
           EXISTS (SELECT FROM trueup.adjustments WHERE workspace_id = id) AS has_adjustments
    INTO w FROM trueup.freshness LEFT JOIN trueup.synced_rows AS stored ON workspace_id = id;
    r.workspace_id := id; r.at := moment; r.customer_id := w.customer_id; r.stored_plan := w.plan;
    r.subscriptions := w.subscriptions; r.dates := w.dates; r.synced_at := w.synced_at; r.fresh_until := w.fresh_until;
    r.revision := coalesce(w.revision, 0); r.synced_revision := coalesce(w.synced_revision, 0);
    IF is_fresh IS NULL THEN
        lapse := w.fresh_until;
        is_fresh := (lapse <= moment) IS NOT TRUE;
    END IF;

    -- 2. Stripe's word. The row has it, unless the catalogue has changed, a grace is running or there is more to say.
    IF w.is_behind_catalogue AND w.customer_id IS NOT NULL THEN
        SELECT * INTO w.plan, w.seats, w.subscription_id, w.status, w.reason, w.addons
        FROM trueup.derived(w.subscriptions, w.plan, w.seats);
    END IF;
    has_several := NOT trueup.has_ended(w.subscriptions #>> '{1,status}'); -- Those that have ended are stored last.
    IF has_several OR w.reason = 'grace' THEN
        SELECT * INTO w.plan, w.seats, w.subscription_id, w.status, w.reason, r.grace_until, r.changes_at
        FROM trueup.derive_at(w.subscriptions, moment);
    END IF;
    r.synced_plan := coalesce(w.plan, w.base_plan); r.subscription_id := w.subscription_id; r.status := w.status;

    -- 3. The sources: subscriptions while they are fresh, grants and trials, or else an override alone.
    IF r.synced_plan <> w.base_plan THEN
        sources := CASE
            WHEN has_several THEN trueup.all_subscribed(w.subscriptions, moment)
            ELSE trueup.subscribed(trueup.subscription(w.subscriptions, w.subscription_id), w.plan, w.seats, r.grace_until)
        END;
        FOREACH s IN ARRAY sources LOOP
            CONTINUE WHEN s.is_trial;
            r.payer := coalesce(r.payer, s);
            paid_seats := greatest(paid_seats, s.seats);
        END LOOP;
        IF NOT is_fresh THEN
            sources := '{}';
            paid_seats := NULL;
        END IF;
    END IF;
    IF w.has_grants THEN
        sources := trueup.with_grants(sources, id, moment);
    END IF;
    -- What is paid for takes the place of the first plan. What is given only adds to it.
    IF paid_seats IS NULL AND (sources[1]).kind IS DISTINCT FROM 'override' THEN
        sources := sources || trueup.source('none', w.base_plan, NULL, false, '{}');
    END IF;

    -- 4. What each source comes to: its plan's values, `when`, seats, add-ons and adjustments, in that order.
    FOREACH s IN ARRAY sources LOOP
        p := w.usual_plan;
        IF s.plan IS DISTINCT FROM p.name THEN
            SELECT * INTO p FROM trueup.plans WHERE name = s.plan;
        END IF;
        IF s.kind = 'none' AND p.states <> '{}' THEN
            s.states := ARRAY[trueup.unpaid_status(w.subscriptions, p.states, moment)];
        ELSIF s.kind = 'granted' OR s.is_trial THEN
            s.seats := greatest(s.seats, paid_seats);
        END IF;
        IF s.kind = 'stripe' THEN
            s.ends := least(s.ends, lapse);
        END IF;
        s := trueup.with_plan(s, p);
        IF w.addons IS NOT NULL AND is_fresh THEN
            s := trueup.with_addons(s, p, w.addons, moment, lapse);
        END IF;
        IF w.has_adjustments THEN
            s := trueup.with_adjustments(s, id, moment);
        END IF;
        r.sources := r.sources || s;
        r.changes_at := least(r.changes_at, s.changes_at);
    END LOOP;

    -- 5. The plan is the first source's, and each value the best of all.
    s := r.sources[1];
    r.effective_plan := s.plan; r.seats := s.seats;
    r.limits := s.limits; r.allowances := s.allowances; r.features := s.features; r.addons := s.addons;
    r.reason := CASE WHEN s.kind IN ('stripe', 'none') THEN coalesce(w.reason, 'unlinked') ELSE s.kind END;
    IF cardinality(sources) > 1 THEN
        r := trueup.with_the_best(r);
    END IF;

    -- 6. It has lapsed if a fresh sync would give it something else.
    IF NOT is_fresh AND (w.plan IS NOT NULL OR w.addons IS NOT NULL) THEN
        r := trueup.beside_a_fresh_sync(r, trueup.resolve(id, moment, is_fresh => true));
    END IF;
END $$;

CREATE OR REPLACE FUNCTION trueup.has_the_same(a trueup.resolved, b trueup.resolved) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN (a.effective_plan, a.limits, a.allowances, a.features, a.addons)
    IS NOT DISTINCT FROM (b.effective_plan, b.limits, b.allowances, b.features, b.addons);

CREATE OR REPLACE FUNCTION trueup.beside_a_fresh_sync(INOUT r trueup.resolved, fresh trueup.resolved)
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    r.changes_at := least(r.changes_at, fresh.changes_at);
    IF NOT trueup.has_the_same(r, fresh) THEN
        r.reason := 'stale';
    END IF;
END $$;

-- The next moment at which time alone changes something. The end of what another source hides is no change.
CREATE OR REPLACE FUNCTION trueup.next_change(r trueup.resolved) RETURNS timestamptz LANGUAGE plpgsql STABLE AS $$
DECLARE
    moment timestamptz := r.changes_at;
    later trueup.resolved;
BEGIN
    WHILE moment IS DISTINCT FROM (r.sources[1]).changes_at AND moment IS NOT NULL LOOP
        later := trueup.resolve(r.workspace_id, moment);
        EXIT WHEN NOT trueup.has_the_same(r, later)
            OR (r.reason, r.synced_plan, r.subscription_id, r.seats, r.grace_until)
                IS DISTINCT FROM (later.reason, later.synced_plan, later.subscription_id, later.seats, later.grace_until);
        moment := later.changes_at;
    END LOOP;
    RETURN moment;
END $$;

-- The columns that only trueup.entitlement_details has a use for.
CREATE OR REPLACE FUNCTION trueup.with_details(INOUT r trueup.resolved)
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    subscription jsonb := trueup.subscription(r.subscriptions, r.subscription_id);
    dates jsonb := r.dates -> r.subscription_id;
BEGIN
    SELECT (SELECT coalesce(jsonb_object_agg(key, value -> 'included'), '{}') FROM jsonb_each(r.allowances)), (
        SELECT jsonb_path_query_first(
            subscription, '$.items[*] ? (@.price == $ids[*] || @.product == $ids[*]).price',
            jsonb_build_object('ids', prices || products)
        ) #>> '{}'
        FROM trueup.plans WHERE name = r.synced_plan
    ) INTO r.quotas, r.price_id;
    r.period_start := trueup.time_of(dates -> 'periods' -> r.price_id, 'start');
    r.period_end := trueup.time_of(dates -> 'periods' -> r.price_id, 'end');
    r.trial_end := CASE
        WHEN (r.sources[1]).kind = 'trial' THEN (r.sources[1]).ends
        WHEN r.price_id IS NOT NULL AND r.status = 'trialing' THEN trueup.time_of(dates, 'trial_end')
    END;
    IF trueup.has_ended(r.status) THEN
        NULL;
    ELSIF subscription ->> 'cancels' = 'period_end' THEN
        -- Items may differ in their periods, and then the first to end is the subscription's.
        r.cancel_at := (SELECT min(trueup.time_of(value, 'end')) FROM jsonb_each(dates -> 'periods'));
    ELSE
        r.cancel_at := trueup.time_of(subscription, 'cancels');
    END IF;
    r.changes_at := trueup.next_change(r);
END $$;
