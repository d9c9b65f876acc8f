-- The figures behind `trueup status` and the gauges.

-- Reads only rows that need attention, through partial indexes.
CREATE OR REPLACE FUNCTION trueup.current_figures() RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET jit = off SET enable_seqscan = off AS $$
DECLARE
    c trueup.config := (SELECT config FROM trueup.config);
    b trueup.budget := (SELECT budget FROM trueup.budget);
    lapse_line timestamptz := (SELECT f.lapse_line FROM trueup.freshness AS f);
    next_payer record;
BEGIN
    SELECT synced_at, lapses_at INTO next_payer FROM trueup.standing
    WHERE stored_plan IS NOT NULL AND synced_at > lapse_line AND needs_sync
    ORDER BY synced_at LIMIT 1;
    RETURN jsonb_build_object(
        'freshness_seconds', date_part('epoch', c.freshness),
        'freshness_extension_seconds', greatest(date_part('epoch', c.extended_until - now()), 0),
        'oldest_paid_sync_age_seconds', (
            SELECT coalesce(date_part('epoch', now() - min(synced_at)), 0) FROM trueup.workspaces WHERE plan IS NOT NULL
        ),
        'next_lapse_seconds', date_part('epoch', least(
            greatest(now() + c.freshness, c.extended_until),
            next_payer.lapses_at,
            -- An override or a grant puts a lapse off, so the next may be that of such a payer with an older sync.
            (
                SELECT min(lapses_at) FROM trueup.standing
                WHERE stored_plan IS NOT NULL AND NOT needs_sync AND synced_at < coalesce(next_payer.synced_at, 'infinity')
            )
        ) - now()),
        'lapsed_workspaces', (
            SELECT count(*) FROM trueup.standing WHERE stored_plan IS NOT NULL AND synced_at <= lapse_line AND lapsed
        ),
        'paid_workspaces_older_than', (
            SELECT jsonb_object_agg(hours, (
                SELECT count(*) FROM trueup.workspaces
                WHERE plan IS NOT NULL AND synced_at <= now() - make_interval(hours => hours)
            ))
            FROM unnest(ARRAY[1, 6, 24, 48, 66, 72]) AS hours
        ),
        'stuck_workspaces', (SELECT count(*) FROM trueup.workspaces WHERE failures >= trueup.stuck_after()),
        'failing_workspaces', (
            SELECT coalesce(jsonb_object_agg(error_kind, count), '{}')
            FROM (SELECT error_kind, count(*) FROM trueup.workspaces WHERE failures > 0 GROUP BY 1) AS kinds
        ),
        'unknown_price_workspaces', (SELECT count(*) FROM trueup.workspaces WHERE reason = 'unknown_price'),
        'unknown_prices', (SELECT count(*) FROM trueup.unknown_prices),
        'unlinked_payers', (
            SELECT count(*) FROM trueup.unlinked_payers AS u
            WHERE NOT EXISTS (SELECT FROM trueup.workspaces AS w WHERE w.customer_id = u.customer_id)
        ),
        'downgrades_last_hour', (
            SELECT count(*) FROM trueup.history
            WHERE at > now() - interval '1 hour' AND direction = 'downgrade' AND (note ^@ trueup.trial_note()) IS NOT TRUE
        ),
        'stripe_outage', CASE WHEN b.outage_since IS NULL THEN '{}' ELSE jsonb_build_object(b.outage_kind, 1) END,
        'stripe_budget', jsonb_build_object('configured', b.rate, 'current', b.rate * trueup.current_share(b)),
        'timer_age_seconds', (
            SELECT jsonb_object_agg(name, date_part('epoch', now() - coalesce(succeeded_at, c.installed_at)))
            FROM trueup.timers
        ),
        'broken_guards', (SELECT count(*) FROM trueup.broken_guards()),
        'workers_alive', trueup.workers_alive()
    ) || (
        SELECT jsonb_build_object(
            'unfinished_workspaces', coalesce(jsonb_object_agg(priority, count), '{}'),
            'oldest_unfinished_seconds', coalesce(jsonb_object_agg(priority, age), '{}')
        )
        FROM (
            SELECT CASE WHEN urgent THEN 'urgent' ELSE 'background' END AS priority,
                   count(DISTINCT workspace_id), greatest(date_part('epoch', now() - min(since)), 0) AS age
            FROM (
                SELECT workspace_id, trueup.is_urgent(q.priority) IS TRUE AS urgent, pending_since AS since
                FROM trueup.workspaces LEFT JOIN trueup.queue AS q USING (workspace_id)
                WHERE due_at IS NOT NULL AND failures < trueup.stuck_after()
                UNION ALL
                SELECT workspace_id, urgent, at FROM trueup.inbox
            ) AS work
            GROUP BY 1
        ) AS priorities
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
        'grace_workspaces', count(*) FILTER (WHERE source = 'stripe' AND reason_if_fresh = 'grace'),
        'trial_workspaces', jsonb_build_object(
            'stripe', count(*) FILTER (WHERE source = 'stripe' AND status = 'trialing'),
            'application', count(*) FILTER (WHERE source = 'trial')
        )
    )
    FROM candidates, LATERAL (SELECT * FROM trueup.choices WHERE is_now AND workspace_id = id LIMIT 1) AS c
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
