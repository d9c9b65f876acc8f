-- Which schedule a quota follows. "Windows" in docs/catalogue.md has the rules.
--
-- Windows come in series, and a series that is left and taken up again goes on where it was. So a quota refills only
-- when its window is over, or when a series is new. The series are:
--
--   day, month, never   the calendar's
--   subscription HASH   a subscription's, its trial included. By hash, so that erasing a customer need not look here
--   trial PLAN          an application's trial
--   free                calendar months, for a billing window with nothing to bill
--   unknown             of an imported payer who is not yet read, or a counter that is older than series

CREATE OR REPLACE FUNCTION trueup.is_calendar(series text) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN series IN ('day', 'month', 'never');

CREATE OR REPLACE FUNCTION trueup.series_of(subscription_id text) RETURNS text LANGUAGE sql STABLE
RETURN 'subscription ' || encode(substr(sha256(convert_to(subscription_id, 'UTF8')), 1, 10), 'hex');

CREATE OR REPLACE FUNCTION trueup.by_calendar(series text, moment timestamptz) RETURNS trueup.schedule LANGUAGE sql IMMUTABLE
RETURN ROW(
    series, moment, timestamptz '2000-01-01 00:00+00',
    CASE series WHEN 'never' THEN NULL WHEN 'day' THEN interval '1 day' ELSE interval '1 month' END, NULL, NULL, false
)::trueup.schedule;

CREATE OR REPLACE FUNCTION trueup.by_subscription(r trueup.resolved, id text, resets text, on_trial boolean DEFAULT false)
RETURNS trueup.schedule LANGUAGE plpgsql STABLE AS $$
DECLARE
    s trueup.schedule := trueup.by_calendar(trueup.series_of(id), r.at);
    subscription jsonb := trueup.subscription(r.subscriptions, id);
    dates jsonb := r.dates -> id;
    period jsonb := trueup.billing_period(r.subscriptions, r.dates, id);
BEGIN
    -- Stripe's period says what time it is, if Stripe is ahead of us, or a test clock is behind.
    IF dates ? 'test_clock' THEN
        s.at := least(s.at, trueup.time_of(period, 'end') - interval '1 second');
    END IF;
    s.at := greatest(s.at, trueup.time_of(period, 'start'));
    s.anchor := coalesce(trueup.time_of(dates, 'anchor'), s.anchor);
    s.step := CASE resets WHEN 'billing_period' THEN trueup.length_of(period) ELSE s.step END;
    s.began := trueup.time_of(subscription, 'created');
    IF on_trial THEN
        -- It lasts until Stripe says that it has ended.
        s.trial_end := greatest(coalesce(trueup.time_of(dates, 'trial_end'), trueup.time_of(period, 'end')), s.at);
    ELSIF trueup.time_of(dates, 'trial_end') <= s.at THEN
        s.began := greatest(s.began, trueup.time_of(dates, 'trial_end'));
    END IF;
    RETURN s;
END $$;

-- When neither a subscription nor a trial gives a plan. Losing one refills nothing, so the running window that has
-- had most use goes on. After that, a former payer's months follow on from the last that was paid for.
CREATE OR REPLACE FUNCTION trueup.by_what_is_left(r trueup.resolved, stored trueup.counters, resets text)
RETURNS trueup.schedule LANGUAGE plpgsql STABLE AS $$
DECLARE
    s trueup.schedule := trueup.by_calendar('free', r.at);
    w trueup.counters;
    living text;
BEGIN
    IF stored.series = 'free' AND stored.resets_at > r.at THEN
        RETURN s; -- It had had most use when it was last counted in.
    END IF;
    SELECT * INTO w FROM trueup.windows
    WHERE (workspace_id, quota) = (stored.workspace_id, stored.quota) AND resets_at > r.at AND NOT trueup.is_calendar(series)
    ORDER BY used DESC, id DESC LIMIT 1;
    IF NOT FOUND AND stored.series ^@ 'subscription' AND NOT stored.is_trial THEN
        w := stored;
    END IF;
    SELECT id INTO living FROM jsonb_to_recordset(r.subscriptions) AS each (id text, status text)
    WHERE trueup.series_of(id) = w.series AND NOT trueup.has_ended(status);
    IF FOUND THEN
        RETURN trueup.by_subscription(r, living, resets);
    END IF;
    s.series := coalesce(w.series, s.series);
    s.anchor := coalesce(w.anchor, s.anchor);
    RETURN s;
END $$;

-- A payer keeps the subscription's schedule under a trial, a grant, an override and a lapse.
CREATE OR REPLACE FUNCTION trueup.schedule_of(r trueup.resolved, stored trueup.counters, resets text) RETURNS trueup.schedule
LANGUAGE plpgsql STABLE AS $$
DECLARE
    payer trueup.source := r.payer;
    top trueup.source := r.sources[1];
    s trueup.schedule;
BEGIN
    IF trueup.is_calendar(resets) THEN
        s := trueup.by_calendar(resets, r.at);
    ELSIF payer.subscription_id IS NOT NULL THEN
        s := trueup.by_subscription(r, payer.subscription_id, resets);
        s.is_paid := 'active' = ANY (payer.states);
    ELSIF payer.plan IS NOT NULL THEN
        s := trueup.by_calendar('unknown', r.at);
    ELSIF top.kind = 'trial' THEN
        s := trueup.by_calendar('trial ' || top.plan, r.at);
        s.began := top.began;
        s.trial_end := top.ends;
    ELSIF top.is_trial THEN
        s := trueup.by_subscription(r, top.subscription_id, resets, on_trial => true);
    ELSE
        s := trueup.by_what_is_left(r, stored, resets);
    END IF;
    RETURN s;
END $$;
