-- The figures behind `trueup status` and the gauges.

-- How near the payers are to lapsing. The loop mostly ends at the first, so they must come in their index's order.
CREATE OR REPLACE FUNCTION trueup.lapse_figures() RETURNS jsonb LANGUAGE plpgsql STABLE SET enable_sort = off AS $$
DECLARE
    f trueup.freshness := (SELECT each FROM trueup.freshness AS each);
    next_lapse timestamptz := CASE WHEN f.freshness IS NOT NULL THEN greatest(now() + f.freshness, f.extended_until) END;
    oldest timestamptz;
    lapsed_count bigint := 0;
    payer record;
BEGIN
    -- An override or a grant puts a lapse off, so the next is that of the oldest fresh payer, or of such a one before it.
    FOR payer IN SELECT * FROM trueup.lapses('-infinity', 'infinity') LOOP
        oldest := least(oldest, payer.synced_at);
        IF payer.lapses_at <= trueup.clock() THEN
            lapsed_count := lapsed_count + 1;
        ELSE
            next_lapse := least(next_lapse, payer.lapses_at);
            EXIT WHEN payer.has_less;
        END IF;
    END LOOP;
    RETURN jsonb_build_object(
        'freshness_seconds', date_part('epoch', f.freshness),
        'freshness_extension_seconds', greatest(date_part('epoch', f.extended_until - now()), 0),
        'oldest_paid_sync_age_seconds', coalesce(date_part('epoch', now() - oldest), 0),
        'next_lapse_seconds', date_part('epoch', next_lapse - now()),
        'lapsed_workspaces', lapsed_count,
        'paid_workspaces_older_than', (
            WITH old AS MATERIALIZED (SELECT synced_at FROM trueup.payers_by_age('-infinity', now() - interval '1 hour'))
            SELECT jsonb_object_agg(hours, (SELECT count(*) FROM old WHERE synced_at <= now() - make_interval(hours => hours)))
            FROM unnest(ARRAY[1, 6, 24, 48, 66, 72]) AS hours
        )
    );
END $$;

-- Who is waiting, stuck workspaces apart, and when each lane will be clear if the budget sets the pace. Work that a
-- listing can cover costs at most two: the one under way, which began too early for it, and the next.
CREATE OR REPLACE FUNCTION trueup.backlog_figures(rate float8) RETURNS jsonb LANGUAGE sql STABLE AS $$
    WITH work AS (
        SELECT priority, count(*), min(since) AS since, count(*) FILTER (WHERE coverable) AS coverable FROM (
            -- NOT IN would compare each with each, once its list no longer fits in memory.
            SELECT priority, queued_at, coverable FROM trueup.queue AS q
            WHERE NOT EXISTS (SELECT FROM trueup.workspaces WHERE workspace_id = q.workspace_id AND failures >= trueup.stuck_after())
                AND NOT EXISTS (SELECT FROM trueup.inbox WHERE workspace_id = q.workspace_id AND urgent)
            UNION ALL
            SELECT min(CASE WHEN urgent THEN {{URGENT}} WHEN event_id IS NOT NULL THEN {{EVENT}} ELSE {{PAID}} END),
                   least(min(at), min(q.queued_at) FILTER (WHERE trueup.is_urgent(q.priority))), false
            FROM trueup.inbox LEFT JOIN trueup.queue AS q USING (workspace_id) WHERE urgent OR q.priority IS NULL
            GROUP BY workspace_id
        ) AS waiting (priority, since, coverable)
        GROUP BY 1
    ), by_lane AS (
        SELECT lane, first, coalesce(sum(count), 0) AS count, coalesce(sum(coverable), 0) AS coverable,
               greatest(date_part('epoch', now() - min(since)), 0) AS age
        FROM trueup.lanes LEFT JOIN work ON priority BETWEEN first AND last GROUP BY 1, 2
    ), timed AS (
        SELECT *, CASE WHEN count = 0 THEN 0 ELSE (
            sum(count - coverable) OVER ahead + least(sum(coverable) OVER ahead, 2 * trueup.listing_cost())
        ) / rate END AS clears_in
        FROM by_lane WINDOW ahead AS (ORDER BY first)
    )
    SELECT jsonb_build_object(
        'backlog_workspaces', jsonb_object_agg(lane, count),
        'backlog_age_seconds', jsonb_object_agg(lane, age),
        'backlog_clears_in_seconds', jsonb_object_agg(lane, clears_in)
    ) FROM timed
$$;

-- Reads only rows that need attention, through partial indexes.
CREATE OR REPLACE FUNCTION trueup.current_figures() RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET jit = off SET enable_seqscan = off AS $$
DECLARE
    c trueup.config := (SELECT config FROM trueup.config);
    b trueup.budget := (SELECT budget FROM trueup.budget);
BEGIN
    RETURN trueup.lapse_figures() || trueup.backlog_figures(b.rate * trueup.current_share(b)) || trueup.sales_figures()
        || trueup.overage_figures() || jsonb_build_object(
        'stuck_workspaces', (SELECT count(*) FROM trueup.workspaces WHERE failures >= trueup.stuck_after()),
        'failing_workspaces', (
            SELECT coalesce(jsonb_object_agg(error_kind, count), '{}')
            FROM (SELECT error_kind, count(*) FROM trueup.workspaces WHERE failures > 0 GROUP BY 1) AS kinds
        ),
        'unknown_price_workspaces', (SELECT count(*) FROM trueup.workspaces WHERE reason = 'unknown_price'),
        'unknown_prices', (SELECT count(*) FROM trueup.unknown_prices),
        'unlinked_payers', (SELECT count(*) FROM trueup.payers_with_no_workspace),
        'downgrades_last_hour', (
            SELECT count(*) FROM trueup.history
            WHERE at > now() - interval '1 hour' AND direction = 'downgrade' AND (note ^@ trueup.trial_note()) IS NOT TRUE
        ),
        'stripe_outage', CASE WHEN b.outage_since IS NULL THEN '{}' ELSE jsonb_build_object(b.outage_kind, 1) END,
        'stripe_budget', jsonb_build_object('configured', b.rate, 'current', b.rate * trueup.current_share(b)),
        'timer_age_seconds', (
            SELECT jsonb_object_agg(name, date_part('epoch', now() - coalesce(succeeded_at, c.installed_at)))
            FROM trueup.timers WHERE name NOT IN ('topic', 'overage', 'renewals')
        ),
        'feed_delay_seconds', (
            SELECT jsonb_object_agg(stage, greatest(date_part('epoch', now() - since), 0)) FROM trueup.feed_backlog
        ),
        'feed_newest_id', trueup.newest_change(),
        'broken_guards', (SELECT count(*) FROM trueup.broken_guards()),
        'workers_alive', trueup.workers_alive()
    );
END $$;

-- Reads the whole table.
CREATE OR REPLACE FUNCTION trueup.current_totals() RETURNS jsonb
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off RETURN (
    WITH counts AS (
        SELECT count(*) AS linked, count(plan) AS paid,
               array_agg(workspace_id) FILTER (WHERE reason = 'grace' OR (plan IS NOT NULL AND status = 'trialing')) AS some
        FROM trueup.workspaces WHERE customer_id IS NOT NULL
    ), candidates AS (
        SELECT unnest(counts.some) AS id FROM counts
        UNION SELECT workspace_id FROM trueup.grants WHERE is_trial AND until > now()
    )
    SELECT jsonb_build_object(
        'linked_workspaces', (SELECT linked FROM counts),
        'paid_workspaces', (SELECT paid FROM counts),
        'grace_workspaces', count(*) FILTER (WHERE reason = 'grace'),
        'trial_workspaces', jsonb_build_object(
            'stripe', count(*) FILTER (WHERE reason = 'subscribed' AND status = 'trialing'),
            'application', count(*) FILTER (WHERE reason = 'trial')
        )
    )
    FROM candidates, trueup.resolve(id, trueup.clock())
);

-- For scrapes. Whichever process finds an entry expired renews it, so all replicas show the same figures and no
-- separate collector can die. An entry is kept for longer when it was slow to compute.
CREATE OR REPLACE FUNCTION trueup.cached_figures() RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s' AS $$
DECLARE
    entry text;
    began timestamptz;
    fresh jsonb;
BEGIN
    FOR entry IN SELECT name FROM trueup.figures_cache WHERE expires_at <= now() FOR NO KEY UPDATE SKIP LOCKED LOOP
        began := clock_timestamp();
        fresh := CASE entry WHEN 'totals' THEN trueup.current_totals() ELSE trueup.current_figures() END;
        UPDATE trueup.figures_cache SET figures = fresh, computed_at = began, expires_at = began + CASE entry
            WHEN 'totals' THEN least(greatest('60 seconds', (clock_timestamp() - began) * 1000), '15 minutes')
            ELSE least(greatest('1 second', (clock_timestamp() - began) * 20), '30 seconds')
        END
        WHERE name = entry;
    END LOOP;
    RETURN (
        SELECT t.figures || f.figures || jsonb_build_object(
            'figures_age_seconds',
            CASE WHEN isfinite(f.computed_at) THEN greatest(date_part('epoch', now() - f.computed_at), 0) END
        )
        FROM trueup.figures_cache AS f, trueup.figures_cache AS t WHERE f.name = 'figures' AND t.name = 'totals'
    );
END $$;
