-- What belongs to the Stripe account as a whole: its mode, its request budget and its circuit breaker.
-- The budget is one token bucket for all workers, with a token for each request.

-- Returns whether the database belongs to live mode. The first process to start with a key decides that.
CREATE OR REPLACE FUNCTION trueup.settle_mode(offered boolean) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s' AS $$
BEGIN
    UPDATE trueup.config SET livemode = offered WHERE livemode IS NULL;
    RETURN (SELECT livemode FROM trueup.config);
END $$;

-- The share of the configured rate that may be used now. A 429 halves it, and 14 s without one make it whole again.
CREATE OR REPLACE FUNCTION trueup.current_share(b trueup.budget) RETURNS float8 LANGUAGE sql RETURN
    least(1, b.share * exp(least(greatest(date_part('epoch', clock_timestamp() - b.refilled_at), 0), 600) / 20));

-- Locks the bucket until commit and returns it refilled. It holds one token and a fifth of a second's worth, which
-- keeps any two seconds within a quarter over the rate, with room for the time between a grant and its request.
CREATE OR REPLACE FUNCTION trueup.open_budget(rate float8) RETURNS trueup.budget LANGUAGE plpgsql AS $$
DECLARE
    b trueup.budget;
    moment timestamptz;
BEGIN
    SELECT * INTO b FROM trueup.budget FOR NO KEY UPDATE;
    moment := clock_timestamp();
    b.rate := rate;
    b.share := trueup.current_share(b);
    b.tokens := least(
        1 + 0.2 * rate * b.share,
        b.tokens + greatest(date_part('epoch', moment - b.refilled_at), 0) * rate * b.share
    );
    b.refilled_at := moment;
    RETURN b;
END $$;

CREATE OR REPLACE FUNCTION trueup.save_budget(b trueup.budget) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE trueup.budget
    SET rate = b.rate, share = b.share, tokens = b.tokens, refilled_at = b.refilled_at, slowed_at = b.slowed_at,
        background_at = b.background_at;
END $$;

-- Seconds until a read may start; 0 is now. Each priority leaves more of the bucket than the one before, so while a
-- higher one keeps it low, on any worker, a lower one gets nothing. Background work may also take a token on credit.
CREATE OR REPLACE FUNCTION trueup.wait_for_token(b trueup.budget, priority smallint) RETURNS float8
LANGUAGE sql IMMUTABLE RETURN CASE
    WHEN b.outage_since IS NOT NULL THEN 0.25
    ELSE greatest(0, least(
        (1 - b.tokens) / (b.rate * b.share) + CASE priority
            WHEN {{URGENT}} THEN 0 WHEN {{LINK}} THEN 0.025 WHEN {{WAVE}} THEN 0.05 WHEN {{EVENT}} THEN 0.075 ELSE 0.1
        END,
        CASE WHEN priority = {{WAVE}} OR priority >= {{PAID}} THEN
            greatest(-b.tokens / (b.rate * b.share), date_part('epoch', b.background_at - b.refilled_at))
        END
    ))
END;

-- Background work's credit comes round with every tenth token, which is the share that it always keeps. A listing
-- for a wave has that share too, but what it takes beyond it does not put the credit off.
CREATE OR REPLACE FUNCTION trueup.spend_token(INOUT b trueup.budget, priority smallint) LANGUAGE plpgsql STABLE AS $$
BEGIN
    b.tokens := b.tokens - 1;
    IF priority >= {{PAID}} OR (priority = {{WAVE}} AND b.background_at <= b.refilled_at) THEN
        b.background_at := b.refilled_at + make_interval(secs => 10 / (b.rate * b.share));
    END IF;
END $$;

-- Takes a token and returns 0, or returns how long to wait before asking again.
CREATE OR REPLACE FUNCTION trueup.take_token(rate float8, priority smallint) RETURNS float8
LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
DECLARE
    b trueup.budget := trueup.open_budget(rate);
    wait float8 := trueup.wait_for_token(b, priority);
BEGIN
    IF wait = 0 THEN
        PERFORM trueup.save_budget(trueup.spend_token(b, priority));
    END IF;
    RETURN wait;
END $$;

-- Books the next free token and returns how long until it may be used. For the later pages of a sync, which must
-- not lose their lease to new claims, and for probes.
CREATE OR REPLACE FUNCTION trueup.book_read(rate float8) RETURNS float8 LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
DECLARE
    b trueup.budget := trueup.open_budget(rate);
BEGIN
    b.tokens := b.tokens - 1;
    PERFORM trueup.save_budget(b);
    RETURN greatest(0, -b.tokens / (b.rate * b.share));
END $$;

-- After a 429: everyone pauses for a second and goes on at half the rate. The requests that were in flight together
-- count as one.
CREATE OR REPLACE FUNCTION trueup.slow_down(rate float8) RETURNS void LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
DECLARE
    b trueup.budget := trueup.open_budget(rate);
BEGIN
    IF b.slowed_at IS NULL OR b.slowed_at < b.refilled_at - interval '1 second' THEN
        b.share := greatest(b.share / 2, least(0.125, 2.5 / rate));
        b.tokens := least(b.tokens, 0) - rate * b.share;
        b.slowed_at := b.refilled_at;
        PERFORM trueup.save_budget(b);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION trueup.in_outage() RETURNS boolean LANGUAGE sql STABLE SET lock_timeout = '2s' AS $$
    SELECT outage_since IS NOT NULL FROM trueup.budget
$$;

-- Stops all reads but probes. Returns whether this call began the outage.
CREATE OR REPLACE FUNCTION trueup.begin_outage(kind text) RETURNS boolean LANGUAGE sql SET lock_timeout = '2s' AS $$
    UPDATE trueup.budget
    SET outage_since = coalesce(outage_since, now()), outage_kind = kind,
        probe_at = coalesce(probe_at, now() + interval '0.5 seconds')
    RETURNING outage_since = now()
$$;

-- Whether the caller is to probe Stripe now. In an outage one worker probes at a time, after a pause as long as the
-- outage is old, and at least every five seconds.
CREATE OR REPLACE FUNCTION trueup.claim_probe() RETURNS boolean LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
BEGIN
    UPDATE trueup.budget SET probe_at = now() + least(now() - outage_since, '5 seconds') WHERE probe_at <= now();
    RETURN FOUND;
END $$;

CREATE OR REPLACE FUNCTION trueup.end_outage() RETURNS void LANGUAGE sql SET lock_timeout = '2s' AS $$
    UPDATE trueup.budget SET outage_since = NULL, outage_kind = NULL, probe_at = NULL, outage_ended_at = now()
    WHERE outage_since IS NOT NULL
$$;
