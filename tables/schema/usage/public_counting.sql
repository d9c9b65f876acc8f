-- Counting a quota, in the application's own transaction. docs/sql.md describes each function.

CREATE OR REPLACE FUNCTION trueup.consume(
    workspace_id text, quota text, amount bigint DEFAULT 1, key text DEFAULT NULL, member text DEFAULT NULL
) RETURNS trueup.usage_row LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    is_valid boolean := trueup.is_amount(amount, -{{MOST}}, ', negative to give back.')
        AND (key IS NULL OR trueup.is_key(key)) AND (member IS NULL OR trueup.is_member(member));
    w trueup.counters := trueup.open_counter(workspace_id COLLATE "default", quota COLLATE "default");
    k trueup.used_keys := trueup.recall(w, key COLLATE "default");
    counted record;
BEGIN
    IF k.expires_at IS NOT NULL THEN
        PERFORM trueup.check_repeat(k, amount, member);
        PERFORM trueup.refuse_key(
            k.quota, 'was given to reserve, and has not been settled', k.counted, amount, 'Call trueup.settle to count its work.'
        ) WHERE k.is_reserved AND NOT k.is_settled;
        PERFORM trueup.remember(k, w.seen_at);
        RETURN trueup.as_usage(w);
    END IF;
    IF amount > trueup.available(w) OR member IS NOT NULL THEN
        PERFORM trueup.admit(w, amount, member COLLATE "default");
    END IF;
    IF amount > 0 THEN
        counted := trueup.take(w, k, amount);
        w := CASE WHEN w.warn_at = '{}' THEN counted.w ELSE trueup.warned(counted.w) END;
    ELSE
        counted := trueup.give_back(w, k, -amount);
        w := trueup.with_debts_paid(counted.w);
    END IF;
    IF key IS NOT NULL OR member IS NOT NULL THEN
        k := counted.k; k.asked := amount; k.member := member;
        PERFORM CASE WHEN key IS NOT NULL THEN trueup.remember(k, w.seen_at) END,
                CASE WHEN member IS NOT NULL THEN trueup.count_for_member(k, k.counted) END;
    END IF;
    w := trueup.save_counter(w);
    RETURN trueup.as_usage(w);
END $$;

CREATE OR REPLACE FUNCTION trueup.reserve(
    workspace_id text, quota text, amount bigint, key text, lasts interval DEFAULT '15 minutes', member text DEFAULT NULL
) RETURNS trueup.receipt_row LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    is_valid boolean := trueup.is_amount(amount, 0, ': the most that the work may cost.')
        AND trueup.is_key(key) AND (member IS NULL OR trueup.is_member(member));
    w trueup.counters;
    k trueup.used_keys;
    ends timestamptz;
BEGIN
    IF (lasts > '0' AND lasts <= '24 hours' AND date_trunc('month', lasts) = '0') IS NOT TRUE THEN
        PERFORM trueup.refuse_argument(
            'a hold cannot last ' || coalesce(lasts::text, 'NULL'), 'Give more than nothing, and up to 24 hours.'
        );
    END IF;
    w := trueup.open_counter(workspace_id COLLATE "default", quota COLLATE "default");
    k := trueup.recall(w, key COLLATE "default");
    IF k.expires_at IS NOT NULL THEN
        PERFORM trueup.check_repeat(k, amount, member), trueup.remember(k, w.seen_at);
        RETURN trueup.as_receipt(w, true);
    END IF;
    IF amount > trueup.available(w) OR member IS NOT NULL THEN
        PERFORM trueup.admit(w, amount, member COLLATE "default");
    END IF;
    k.asked := amount; k.member := member; k.is_reserved := true;
    ends := (w.seen_at AT TIME ZONE 'UTC' + lasts) AT TIME ZONE 'UTC'; -- A day has 24 hours only in UTC.
    PERFORM trueup.remember(k, ends);
    w := trueup.save_counter(trueup.hold(w, k, ends));
    RETURN trueup.as_receipt(w, false);
END $$;

-- It never refuses for lack, since the work is done.
CREATE OR REPLACE FUNCTION trueup.settle(workspace_id text, quota text, key text, amount bigint, member text DEFAULT NULL)
RETURNS trueup.receipt_row LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    is_valid boolean := trueup.is_amount(amount, 0, ': all that the key is to count, and 0 for nothing.')
        AND trueup.is_key(key) AND (member IS NULL OR trueup.is_member(member));
    w trueup.counters := trueup.open_counter(workspace_id COLLATE "default", quota COLLATE "default");
    k trueup.used_keys := trueup.recall(w, key COLLATE "default");
    -- A key that is older than `settle` did not note its amount, and is taken to have counted this one.
    units bigint := coalesce(amount - k.counted, 0);
    repeated boolean := units = 0 AND (k.expires_at IS NULL OR k.is_settled IS TRUE);
    members_had bigint := CASE WHEN k.member IS NULL THEN 0 ELSE k.counted END;
    counted record;
BEGIN
    IF member COLLATE "default" <> k.member THEN
        PERFORM trueup.check_same_member(k, amount, member);
    END IF;
    IF k.is_reserved AND NOT k.is_settled THEN
        w := trueup.end_hold(w, k);
        k.expires_at := NULL;
    END IF;
    k.is_settled := true;
    IF units <> 0 THEN
        IF k.window_id = w.id THEN
            counted := trueup.recount(w, k, units);
        ELSE
            counted := trueup.recount_earlier(w, k, units);
        END IF;
        w := trueup.with_debts_paid(counted.w); k := counted.k;
        IF units > 0 AND w.warn_at <> '{}' THEN
            w := trueup.warned(w);
        END IF;
    END IF;

    k.asked := coalesce(k.asked, amount); k.counted := coalesce(k.counted, amount); k.member := coalesce(k.member, member);
    IF k.member IS NOT NULL AND k.window_id IS NOT NULL AND k.counted <> members_had THEN
        PERFORM trueup.count_for_member(k, k.counted - members_had);
    END IF;
    IF amount = 0 THEN
        DELETE FROM trueup.used_keys AS u WHERE (u.workspace_id, u.quota, u.key) = (k.workspace_id, k.quota, k.key);
    ELSE
        PERFORM trueup.remember(k, w.seen_at);
    END IF;
    w := trueup.save_counter(w);
    RETURN trueup.as_receipt(w, repeated);
END $$;

CREATE OR REPLACE FUNCTION trueup.cap_overage(workspace_id text, quota text, units bigint) RETURNS trueup.balance_row
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    is_valid boolean := units IS NULL OR trueup.is_amount(units, 0, ', or NULL for no cap.');
    w trueup.counters := trueup.open_counter(workspace_id COLLATE "default", quota COLLATE "default");
BEGIN
    PERFORM trueup.check_spelling(workspace_id);
    w.overage_cap := units;
    RETURN trueup.as_balance(trueup.save_counter(w));
END $$;

CREATE OR REPLACE FUNCTION trueup.cap_member(workspace_id text, quota text, member text, units bigint) RETURNS trueup.member_row
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    name text COLLATE "default" := member;
    is_valid boolean := trueup.is_member(name) AND (units IS NULL OR trueup.is_amount(units, 0, ', or NULL for no cap.'));
    w trueup.counters := trueup.save_counter(trueup.open_counter(workspace_id COLLATE "default", quota COLLATE "default"));
BEGIN
    PERFORM trueup.check_spelling(workspace_id);
    DELETE FROM trueup.member_caps AS c WHERE (c.workspace_id, c.quota, c.member) = (w.workspace_id, w.quota, name);
    INSERT INTO trueup.member_caps SELECT w.workspace_id, w.quota, name, units WHERE units IS NOT NULL;
    RETURN trueup.as_member(w, name);
END $$;
