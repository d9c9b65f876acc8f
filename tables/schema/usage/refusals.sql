-- What the calls that count refuse, and with which words.

CREATE OR REPLACE FUNCTION trueup.refuse_argument(problem text, advice text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION '%', problem USING ERRCODE = 'invalid_parameter_value', HINT = advice;
END $$;

-- Each of these is true, or raises.
CREATE OR REPLACE FUNCTION trueup.is_amount(amount bigint, least_amount bigint, advice text) RETURNS boolean LANGUAGE sql RETURN CASE
    WHEN amount BETWEEN least_amount AND {{MOST}} THEN true
    ELSE trueup.refuse_argument('the amount is ' || coalesce(amount::text, 'NULL'), 'Give a whole number up to 2^53 - 1' || advice)
END;

CREATE OR REPLACE FUNCTION trueup.is_key(key text) RETURNS boolean LANGUAGE sql RETURN CASE
    WHEN length(key) BETWEEN 1 AND 255 THEN true
    ELSE trueup.refuse_argument('a key must have 1 to 255 characters', 'Give the id of the job or request, or a hash of a longer one.')
END;

CREATE OR REPLACE FUNCTION trueup.is_member(member text) RETURNS boolean LANGUAGE sql RETURN CASE
    WHEN length(member) BETWEEN 1 AND 255 THEN true
    ELSE trueup.refuse_argument('a member must have 1 to 255 characters', 'Give the id of the user or of the API key.')
END;

CREATE OR REPLACE FUNCTION trueup.refuse_key(quota text, problem text, counted bigint, attempted bigint, advice text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'this key %', problem USING
        ERRCODE = 'TU002', HINT = advice,
        DETAIL = jsonb_build_object('resource', quota, 'counted', counted, 'attempted', attempted);
END $$;

-- A known key may be given again only for the same work. One that is older than `settle` did not note what that was.
CREATE OR REPLACE FUNCTION trueup.check_repeat(k trueup.used_keys, amount bigint, member text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF amount NOT IN (k.asked, CASE WHEN k.is_settled THEN k.counted ELSE k.asked END) THEN
        PERFORM trueup.refuse_key(
            k.quota, format('was used for %s %s, and is now given with %s', k.asked, k.quota, amount), k.counted, amount,
            'Give other work a key of its own. To change what a key counts, call trueup.settle.'
        );
    ELSIF k.asked IS NOT NULL THEN
        PERFORM trueup.check_same_member(k, amount, member);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION trueup.check_same_member(k trueup.used_keys, amount bigint, member text) RETURNS void
LANGUAGE sql AS $$
    SELECT trueup.refuse_key(
        k.quota, format('was used for %s, and is now given for %s', coalesce('member ' || quote_literal(k.member), 'no member'),
            coalesce(quote_literal(member), 'none')),
        k.counted, amount, 'Give the same member, or give other work a key of its own.'
    ) WHERE member COLLATE "default" IS DISTINCT FROM k.member
$$;

-- Raises TU001 unless the workspace, and the member if there is one, may take this much. It names the tightest bound.
CREATE OR REPLACE FUNCTION trueup.admit(w trueup.counters, amount bigint, name text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    available bigint := trueup.available(w);
    m trueup.member_row;
    uncapped trueup.counters := w;
    detail jsonb;
    wait text;
BEGIN
    IF EXISTS (SELECT FROM trueup.member_caps WHERE (workspace_id, quota, member) = (w.workspace_id, w.quota, name)) THEN
        m := trueup.as_member(w, name);
        available := least(available, greatest(m.cap - m.used - m.held, 0));
    END IF;
    IF (amount > available) IS NOT TRUE THEN
        RETURN;
    END IF;

    detail := jsonb_build_object(
        'resets_at', to_char(w.resets_at AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS"Z"'), 'available', available
    );
    wait := CASE WHEN w.resets_at IS NULL THEN '.' ELSE ', or wait for the reset.' END;
    uncapped.overage_cap := NULL;
    IF available IS DISTINCT FROM trueup.available(w) THEN
        PERFORM trueup.refuse(
            w.workspace_id, w.quota, m.cap, m.used + m.held + amount,
            detail || jsonb_build_object('bound', 'member_cap', 'member', name), 'Raise this member''s cap' || wait,
            format('this member is capped at %s %s', m.cap, w.quota)
        );
    ELSIF available IS DISTINCT FROM trueup.available(uncapped) THEN
        PERFORM trueup.refuse(
            w.workspace_id, w.quota, (trueup.as_usage(w)).stop_at, w.used + trueup.withheld(w) + amount,
            detail || '{"bound": "overage_cap"}', 'Raise the cap on overage' || wait,
            format('the workspace has capped its overage at %s %s', w.overage_cap, w.quota)
        );
    END IF;
    PERFORM trueup.refuse(
        w.workspace_id, w.quota, (trueup.as_usage(w)).stop_at, w.used + trueup.withheld(w) + amount, detail || '{"bound": "plan"}',
        CASE WHEN amount <= trueup.remaining(w) THEN 'Wait for its holds to be settled, or upgrade the workspace.'
            ELSE 'Upgrade the workspace' || wait END,
        CASE WHEN w.credits + w.from_credits + w.held > 0 THEN format('the workspace has %s %s available', available, w.quota) END
    );
END $$;
