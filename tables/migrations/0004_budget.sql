-- One token bucket and one circuit breaker for all workers.

CREATE TABLE trueup.budget (
    only_row boolean PRIMARY KEY DEFAULT true CONSTRAINT budget_has_one_row CHECK (only_row),
    rate float8 NOT NULL DEFAULT 20, -- as last given by a worker
    share float8 NOT NULL DEFAULT 1, -- of that rate; a 429 halves it
    tokens float8 NOT NULL DEFAULT 0, -- negative while reads already under way have booked ahead
    refilled_at timestamptz NOT NULL DEFAULT now(),
    slowed_at timestamptz,
    outage_since timestamptz,
    outage_kind text,
    outage_ended_at timestamptz,
    probe_at timestamptz
) WITH (fillfactor = 10);
INSERT INTO trueup.budget DEFAULT VALUES;

-- A halved share is whole again after 14 s without a 429.
CREATE FUNCTION trueup.current_share(b trueup.budget) RETURNS float8 LANGUAGE sql RETURN
    least(1, b.share * exp(least(greatest(date_part('epoch', clock_timestamp() - b.refilled_at), 0), 600) / 20));

-- Locks the bucket until commit and returns it refilled. It holds one token and a fifth of a second's worth, which
-- keeps any two seconds within a quarter over the rate, with room for the time between a grant and its request.
CREATE FUNCTION trueup.open_budget(rate float8) RETURNS trueup.budget LANGUAGE plpgsql AS $$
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

CREATE FUNCTION trueup.save_budget(b trueup.budget) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE trueup.budget
    SET rate = b.rate, share = b.share, tokens = b.tokens, refilled_at = b.refilled_at, slowed_at = b.slowed_at;
END $$;

-- Seconds until a read may start; 0 is now. Background reads leave half of the bucket, so while urgent reads keep
-- it low, on any worker, background ones get nothing.
CREATE FUNCTION trueup.budget_wait(b trueup.budget, urgent boolean) RETURNS float8 LANGUAGE sql IMMUTABLE RETURN CASE
    WHEN b.outage_since IS NOT NULL THEN 0.25
    ELSE greatest(0, (1 - b.tokens) / (b.rate * b.share) + CASE WHEN urgent THEN 0 ELSE 0.1 END)
END;

-- Takes a token and returns 0, or returns how long to wait before asking again.
CREATE FUNCTION trueup.take_read(rate float8, urgent boolean) RETURNS float8 LANGUAGE plpgsql AS $$
DECLARE
    b trueup.budget := trueup.open_budget(rate);
    wait float8 := trueup.budget_wait(b, urgent);
BEGIN
    IF wait = 0 THEN
        b.tokens := b.tokens - 1;
        PERFORM trueup.save_budget(b);
    END IF;
    RETURN wait;
END $$;

-- Books the next free token and returns how long until it may be used. For the later pages of a sync, which must
-- not lose their lease to new claims, and for probes.
CREATE FUNCTION trueup.book_read(rate float8) RETURNS float8 LANGUAGE plpgsql AS $$
DECLARE
    b trueup.budget := trueup.open_budget(rate);
BEGIN
    b.tokens := b.tokens - 1;
    PERFORM trueup.save_budget(b);
    RETURN greatest(0, -b.tokens / (b.rate * b.share));
END $$;

-- After a 429: everyone pauses for a second and goes on at half the rate. The requests that were in flight together
-- count as one.
CREATE FUNCTION trueup.slow_down(rate float8) RETURNS void LANGUAGE plpgsql AS $$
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
