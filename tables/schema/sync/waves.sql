-- When a listing is made in place of the reads that are waiting, and which. The timer `scan` lists the whole account, and
-- the timer `renewals` only what has lately renewed or been created. Either pays if it costs less than half of those reads.

-- The reads that a listing of the whole account costs, going by the last. NULL if there was none, or if it was of another account.
CREATE OR REPLACE FUNCTION trueup.listing_cost() RETURNS bigint LANGUAGE sql STABLE RETURN (
    SELECT (state -> 'pages')::bigint FROM trueup.timers WHERE name = 'scan' AND state -> 'own_account' = 'true'
);

-- How far Stripe's clock may be from ours.
CREATE OR REPLACE FUNCTION trueup.clock_slack() RETURNS interval LANGUAGE sql IMMUTABLE RETURN interval '5 minutes';

-- The line from which a listing of renewals starts. Stripe tries a renewal's payment an hour or so after it. And with all that was
-- created since the account's last listing, it shows whether a customer has a subscription that is not stored.
CREATE OR REPLACE FUNCTION trueup.renewals_since() RETURNS timestamptz
LANGUAGE sql STABLE RETURN least(now() - interval '2 hours', trueup.listed_at()) - trueup.clock_slack();

-- Whether more than `count` of the workspaces that a listing could cover, from this priority to that, were queued since then.
CREATE OR REPLACE FUNCTION trueup.more_wait_than(count bigint, first integer, last integer, since timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off AS $$
BEGIN
    RETURN count IS NOT NULL AND EXISTS (
        SELECT FROM trueup.queue WHERE coverable AND priority BETWEEN first AND last AND queued_at > since OFFSET count
    );
END $$;

-- The timer whose listing is to start now, ahead of its time, if any.
CREATE OR REPLACE FUNCTION trueup.listing_that_pays() RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    last trueup.timers;
    tried_at timestamptz;
    since timestamptz;
    cost bigint;
BEGIN
    IF NOT trueup.more_wait_than(0, {{LINK}}, {{UNPAID}}, '-infinity') THEN
        RETURN NULL;
    END IF;
    -- What the last listing of renewals has left waiting is not for the next.
    SELECT * INTO last FROM trueup.timers WHERE name = 'renewals';
    tried_at := coalesce(last.started_at, '-infinity');
    -- A listing covers only events that came before it. So while they come faster than they can be read, it waits, though
    -- for no more than two minutes.
    IF last.fence IS NOT NULL OR (
        trueup.more_wait_than((SELECT rate / 2 FROM trueup.budget)::bigint, {{EVENT}}, {{EVENT}}, now() - interval '0.5 seconds')
        AND (SELECT min(queued_at) FROM trueup.queue WHERE coverable AND priority = {{EVENT}} AND queued_at > tried_at)
            > now() - interval '2 minutes'
    ) THEN
        RETURN NULL;
    END IF;

    cost := trueup.listing_cost();
    since := trueup.renewals_since();
    RETURN CASE
        WHEN cost IS NULL THEN NULL
        -- Besides those that wait, it lists its share of a month's renewals, or what the last one did if that was lately.
        WHEN trueup.more_wait_than(2 * greatest(
            20, cost * date_part('epoch', now() - since) / (30 * 86400),
            CASE WHEN tried_at > since THEN (last.state -> 'pages')::bigint END
        )::bigint, {{EVENT}}, {{EVENT}}, tried_at) THEN 'renewals'
        WHEN trueup.more_wait_than(2 * cost, {{LINK}}, {{UNPAID}}, '-infinity') THEN 'scan'
    END;
END $$;

-- Whether an open listing goes before the events that are waiting. If not, it is background work. A listing of renewals is judged
-- by its pages so far, less those that have paid for themselves. One of the whole account gives way to it.
CREATE OR REPLACE FUNCTION trueup.goes_before_events(timer text) RETURNS boolean
LANGUAGE sql STABLE SET lock_timeout = '2s' AS $$
    SELECT trueup.more_wait_than(2 * CASE
        WHEN timer = 'renewals' THEN (SELECT greatest(pages - stood_in / 2, 0) FROM trueup.scan WHERE name = timer)
        WHEN NOT EXISTS (SELECT FROM trueup.scan WHERE name = 'renewals') THEN trueup.listing_cost()
    END, {{LINK}}, {{EVENT}}, '-infinity')
$$;
