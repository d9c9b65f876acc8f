-- Rollover: what is left of a window's included amount becomes a lot of credits. The lot is worked out on reading, until the
-- first call in a later window stores it.

-- The end of the nth window after the one that ends at `ends`, on the schedule of `w`.
CREATE OR REPLACE FUNCTION trueup.windows_after(ends timestamptz, n integer, w trueup.counters) RETURNS timestamptz
LANGUAGE sql IMMUTABLE RETURN coalesce(CASE
    WHEN n = 0 THEN ends
    WHEN w.step IS NOT NULL THEN
        upper(trueup.window_at((ends AT TIME ZONE 'UTC' + w.step * (n - 0.5)) AT TIME ZONE 'UTC', w.anchor, w.step))
END, 'infinity');

-- When a window's included amount can no longer be used.
CREATE OR REPLACE FUNCTION trueup.included_expiry(w trueup.counters) RETURNS timestamptz LANGUAGE sql IMMUTABLE
RETURN CASE WHEN w.rollover = 0 THEN coalesce(w.resets_at, 'infinity') ELSE trueup.windows_after(w.resets_at, w.rollover, w) END;

-- The quotas that roll over on some plan, and those that do or did for this workspace.
CREATE OR REPLACE FUNCTION trueup.rolling_quotas(workspace text, on_some_plan text[]) RETURNS TABLE (quota text)
LANGUAGE sql STABLE AS $$
    SELECT unnest(on_some_plan)
    UNION SELECT name FROM trueup.adjustments WHERE workspace_id = workspace AND kind = 'quotas' AND value ? 'rollover'
    UNION SELECT quota FROM trueup.past_allowances WHERE workspace_id = workspace
    UNION SELECT quota FROM trueup.counters WHERE workspace_id = workspace AND rollover > 0
$$;

-- When an allowance changed, if that was among announcements from `first` to `last`. Of those, a renewal leaves no history.
CREATE OR REPLACE FUNCTION trueup.changed_at(workspace text, first timestamptz, last timestamptz) RETURNS timestamptz
LANGUAGE sql STABLE STRICT
RETURN coalesce((SELECT max(at) FILTER (WHERE at >= first) FROM trueup.history WHERE workspace_id = workspace), last);

-- A window rolls over by the allowance that it had at its end, when perhaps nobody was calling. So the feed's writer, which
-- learns of every change, notes the allowances of those quotas.
CREATE OR REPLACE FUNCTION trueup.note_allowances(workspace_ids text[], taken trueup.announcements[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    on_some_plan text[] := ARRAY(
        SELECT DISTINCT quota #>> '{}' FROM trueup.plans, jsonb_path_query(
            jsonb_path_query_array(states, '$.*.quotas') || quotas, '$[*].keyvalue() ? (@.value.rollover > 0).key'
        ) AS quota
    );
BEGIN
    INSERT INTO trueup.past_allowances
    SELECT workspace, rolling.quota,
           greatest(coalesce(trueup.changed_at(workspace, first_at, last_at), trueup.clock()), last.since + '1 microsecond'), has.*
    FROM (
        SELECT workspace, min(a.at) AS first_at, max(a.at) AS last_at FROM unnest(workspace_ids) AS workspace
        LEFT JOIN unnest(taken) AS a ON (a.workspace_id, a.kind) = (workspace, 'entitlement') GROUP BY workspace
    ) AS changed
    CROSS JOIN trueup.rolling_quotas(workspace, on_some_plan) AS rolling
    CROSS JOIN LATERAL (
        SELECT CASE WHEN rollover > 0 THEN included END, coalesce(rollover, 0)
        FROM jsonb_to_record((trueup.resolve(workspace, trueup.clock(), is_fresh => true)).allowances -> rolling.quota)
            AS allowance (included bigint, rollover integer)
        WHERE trueup.known_as(workspace) <> ''
    ) AS has (included, rollover)
    LEFT JOIN LATERAL (
        SELECT * FROM trueup.past_allowances WHERE (workspace_id, quota) = (workspace, rolling.quota) ORDER BY since DESC LIMIT 1
    ) AS last ON true
    WHERE (has.included, has.rollover) IS DISTINCT FROM (last.included, last.rollover);
END $$;

-- `old` with the allowance that was last seen before `moment`: by a call in `old`, or by the feed's writer. If there is a
-- change that the writer has yet to see, the present one, that of `w`, dates from then.
CREATE OR REPLACE FUNCTION trueup.as_allowed_before(INOUT old trueup.counters, moment timestamptz, w trueup.counters)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    -- Such a workspace has only ever had the first plan, and the writer does not look at it.
    IF trueup.known_as(w.workspace_id) = '' THEN
        old.included := w.included;
        old.rollover := CASE WHEN old.id > 0 OR old.used > 0 THEN w.rollover END;
        RETURN;
    END IF;
    WITH noted AS (
        SELECT since, included, rollover FROM trueup.past_allowances WHERE (workspace_id, quota) = (w.workspace_id, w.quota)
    ), last_change (since) AS (
        SELECT greatest(
            (SELECT trueup.changed_at(w.workspace_id, min(at), max(at)) FROM trueup.announcements
             WHERE workspace_id IN (w.workspace_id, '') AND kind = 'entitlement'),
            (SELECT max(until) FROM trueup.grants WHERE workspace_id = w.workspace_id AND until <= trueup.clock()),
            (SELECT max(until) FROM trueup.adjustments WHERE workspace_id = w.workspace_id AND until <= trueup.clock())
        )
    )
    SELECT included, rollover INTO old.included, old.rollover FROM (
        SELECT *, false AS is_own FROM noted
        UNION ALL
        SELECT least(coalesce(old.counted_at, '-infinity'), moment - interval '1 microsecond'), old.included, old.rollover, true
        UNION ALL
        SELECT since, w.included, w.rollover, false FROM last_change WHERE since > ALL (SELECT since FROM noted)
    ) AS seen
    WHERE since < moment ORDER BY since DESC, is_own LIMIT 1;
END $$;

-- The lot that the window `old`, which ended at `ended`, leaves to `w`: none or one. An empty one is made too, for what a
-- late `settle` may give back. A window that is taken up again and then rolls over again adds to its first lot.
CREATE OR REPLACE FUNCTION trueup.left_by(old trueup.counters, ended timestamptz, w trueup.counters) RETURNS trueup.lots[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    name text := coalesce(old.id::text, 'idle until ' || date_part('epoch', ended));
    lot trueup.lots;
BEGIN
    IF old.included IS NULL OR (old.rollover > 0) IS NOT TRUE THEN
        RETURN '{}';
    END IF;
    SELECT * INTO lot FROM trueup.lots WHERE (key, source, workspace_id, quota) = (name, 'rollover', w.workspace_id, w.quota);
    lot.workspace_id := w.workspace_id; lot.quota := w.quota; lot.source := 'rollover'; lot.key := name; lot.is_paid := false;
    lot.amount := old.rolled + trueup.included_left(old); lot.spent := coalesce(lot.spent, 0); lot.taken_back := 0;
    lot.reason := 'left over from an earlier window'; lot.at := ended;
    lot.expires_at := CASE
        WHEN ended >= w.counted_from AND w.step >= old.step THEN trueup.windows_after(w.resets_at, old.rollover - 1, w)
        ELSE trueup.windows_after(ended, old.rollover, old)
    END;
    RETURN CASE WHEN lot.expires_at > w.counted_at THEN ARRAY[lot] ELSE '{}' END;
END $$;

-- The lots that are new or changed because the window `w` is new, and follows `stored`.
CREATE OR REPLACE FUNCTION trueup.rolled_into(w trueup.counters, stored trueup.counters, s trueup.schedule)
RETURNS trueup.lots[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    lots trueup.lots[] := '{}';
    lot trueup.lots;
    old trueup.counters;
    ended timestamptz;
    -- A window that nobody called in ended after this. Less than half a window, after a moved anchor, is not one.
    idle_after timestamptz := greatest(
        stored.counted_at, least(s.began, nullif(stored.resets_at, '-infinity') + w.step / 2), '-infinity'
    );
    most integer := greatest(w.rollover, stored.rollover, (
        SELECT max(rollover) FROM trueup.past_allowances WHERE (workspace_id, quota) = (w.workspace_id, w.quota)
    ));
BEGIN
    -- Where Stripe is ahead of us, as on a test clock, rollover still ends with its window.
    FOR lot IN
        SELECT * FROM trueup.usable_lots(w.workspace_id, w.quota, trueup.clock())
        WHERE w.counted_from > trueup.clock() AND expires_at <= w.counted_from AND source = 'rollover'
    LOOP
        lot.expires_at := trueup.clock();
        lots := lots || lot;
    END LOOP;
    IF most = 0 THEN
        RETURN lots;
    END IF;

    -- The window that was last counted in, and the last of this series. One that still runs is over only if a subscription
    -- or a trial has begun in its place.
    FOR old IN
        SELECT stored.* WHERE stored.id > 0 OR stored.used > 0
        UNION ALL (
            SELECT * FROM trueup.kept_windows
            WHERE (workspace_id, quota, series) = (w.workspace_id, w.quota, w.series) AND stored.series IS DISTINCT FROM w.series
            ORDER BY id DESC LIMIT 1
        )
    LOOP
        IF old.series = w.series THEN
            ended := least(old.resets_at, w.counted_from);
            idle_after := greatest(idle_after, ended + w.step / 2);
        ELSE
            ended := least(old.resets_at, CASE WHEN s.began > old.counted_from THEN s.began END);
        END IF;
        IF ended <= w.counted_at AND old.id IS DISTINCT FROM w.carried_from THEN
            old := trueup.as_allowed_before(old, ended, w);
            old.overage := trueup.overage_of(old, old.included, NULL);
            lots := lots || trueup.left_by(old, ended, w);
        END IF;
    END LOOP;

    -- The windows since, latest first.
    ended := w.counted_from;
    FOR windows_ago IN 1..most LOOP
        EXIT WHEN ended <= idle_after OR w.is_trial;
        old := trueup.as_allowed_before(stored, ended, w);
        old.id := NULL; old.anchor := w.anchor; old.step := w.step;
        lots := lots || trueup.left_by(trueup.emptied(old), ended, w);
        ended := lower(trueup.window_at(ended - interval '1 microsecond', w.anchor, w.step));
    END LOOP;
    RETURN lots;
END $$;

CREATE OR REPLACE FUNCTION trueup.store_rollover(lots trueup.lots[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO trueup.lots (workspace_id, quota, source, key, amount, expires_at, reason, at)
    SELECT workspace_id, quota, source, key, amount, expires_at, reason, at FROM unnest(lots) ORDER BY at
    ON CONFLICT ON CONSTRAINT a_key_has_one_lot DO UPDATE SET amount = excluded.amount, expires_at = excluded.expires_at;
    UPDATE trueup.kept_windows AS w SET rolled = lot.amount FROM unnest(lots) AS lot
    WHERE (w.workspace_id, w.quota, w.id) = (lot.workspace_id, lot.quota, substring(lot.key FROM '^[0-9]+$')::bigint);
END $$;

-- Moves more of a window's included amount into its lot, if it has rolled over. A negative number brings back what is unspent.
CREATE OR REPLACE FUNCTION trueup.roll(INOUT w trueup.counters, units bigint) LANGUAGE plpgsql AS $$
DECLARE
    total bigint;
BEGIN
    UPDATE trueup.lots SET amount = greatest(amount + units, spent)
    WHERE (key, source, workspace_id, quota) = (w.id::text, 'rollover', w.workspace_id, w.quota) RETURNING amount INTO total;
    IF FOUND THEN
        -- The allowance may have been raised after the window's last call.
        w.included := greatest(w.included, trueup.included_part(w) + w.rolled);
        w.rolled := total;
    END IF;
END $$;
