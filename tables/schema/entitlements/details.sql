-- What only trueup.entitlement_details has a use for: billing dates, and when time next changes something.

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
CREATE OR REPLACE FUNCTION trueup.with_details(INOUT r trueup.resolved) LANGUAGE plpgsql STABLE AS $$
DECLARE
    subscription jsonb := trueup.subscription(r.subscriptions, r.subscription_id);
    dates jsonb := r.dates -> r.subscription_id;
    quota text;
BEGIN
    r.quotas := '{}';
    FOREACH quota IN ARRAY trueup.names_in(r.allowances) LOOP
        r.quotas[quota] := r.allowances -> quota -> 'included';
    END LOOP;
    r.price_id := jsonb_path_query_first(
        subscription, '$.items[*] ? (@.price == $ids[*] || @.product == $ids[*]).price', jsonb_build_object('ids', r.synced_ids)
    ) #>> '{}';
    IF r.price_id IS NULL AND r.synced_ids <> '{}' THEN
        SELECT ids[1] INTO r.price_id FROM jsonb_array_elements(subscription -> 'items') AS item,
            trueup.ids_of(item ->> 'price', NULL) WHERE ids && r.synced_ids;
    END IF;
    r.period_start := trueup.time_of(dates -> 'periods' -> r.price_id, 'start');
    r.period_end := trueup.time_of(dates -> 'periods' -> r.price_id, 'end');
    r.trial_end := CASE
        WHEN (r.sources[1]).kind = 'trial' THEN (r.sources[1]).ends
        WHEN r.price_id IS NOT NULL AND r.status = 'trialing' THEN trueup.time_of(dates, 'trial_end')
    END;
    IF subscription ->> 'cancels' = 'period_end' AND NOT trueup.has_ended(r.status) THEN
        -- Items may differ in their periods, and then the first to end is the subscription's.
        r.cancel_at := (SELECT min(trueup.time_of(value, 'end')) FROM jsonb_each(dates -> 'periods'));
    ELSIF NOT trueup.has_ended(r.status) THEN
        r.cancel_at := trueup.time_of(subscription, 'cancels');
    END IF;
    r.changes_at := trueup.next_change(r);
END $$;
