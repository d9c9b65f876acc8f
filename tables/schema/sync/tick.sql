-- What a worker asks several times a second. It is one transaction, and all that an idle worker costs.

-- The wake-ups to send now. At most `lane_window` of each lane are out and unclaimed at a time, so a backlog of
-- any size waits here, in order and unwritten, and never in front of a webhook on the topic.
CREATE OR REPLACE FUNCTION trueup.tick(cap integer, lane_window integer)
RETURNS TABLE (workspace_id text, cause text, priority smallint, paid_synced_at float8, repeats integer)
LANGUAGE plpgsql SET lock_timeout = '2s' SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off
SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
DECLARE
    priorities CONSTANT smallint[] := ARRAY[{{URGENT}}, {{LINK}}, {{EVENT}}, {{PAID}}, {{UNPAID}}];
    moment timestamptz;
    chosen text[];
BEGIN
    -- On an ordinary day, all that is queued has been woken by its event, and is being read.
    IF NOT EXISTS (SELECT FROM trueup.inbox) AND NOT EXISTS (SELECT FROM trueup.queue WHERE wake_at IS NULL) AND NOT EXISTS (
        SELECT FROM trueup.queue WHERE priority = ANY (priorities) AND wake_at <= statement_timestamp()
    ) THEN
        RETURN;
    END IF;
    IF NOT pg_try_advisory_xact_lock(hashtextextended('trueup tick', 0)) THEN
        RETURN;
    END IF;
    PERFORM trueup.drain_inbox(cap * 5);
    IF EXISTS (SELECT FROM trueup.budget WHERE outage_since IS NOT NULL) THEN
        RETURN;
    END IF;
    moment := clock_timestamp();
    chosen := ARRAY(
        SELECT q.workspace_id FROM unnest(priorities) AS each (priority),
        LATERAL (
            SELECT workspace_id FROM trueup.queue WHERE priority = each.priority AND wake_at <= moment
            ORDER BY wake_at LIMIT cap FOR NO KEY UPDATE SKIP LOCKED
        ) AS q
    );
    -- Work whose head start, lease or pause has ended goes to its place among those that wait their turn.
    IF chosen <> '{}' THEN
        UPDATE trueup.queue SET wake_at = NULL WHERE workspace_id = ANY (chosen) AND wakeups = 0;
        chosen := ARRAY(SELECT workspace_id FROM trueup.queue WHERE workspace_id = ANY (chosen) AND wake_at IS NOT NULL);
    END IF;
    chosen := chosen || ARRAY(
        SELECT q.workspace_id FROM trueup.lanes, LATERAL (
            SELECT workspace_id FROM trueup.queue WHERE wake_at IS NULL AND priority BETWEEN first AND last
            ORDER BY priority, paid_synced_at NULLS FIRST, queued_at
            LIMIT greatest(0, lane_window - (
                -- Nothing goes before urgent work, so what has stayed unclaimed through a repeat is held by someone.
                SELECT count(*) FROM trueup.queue
                WHERE wakeups > 0 AND priority BETWEEN first AND last AND (wakeups <= 2 OR NOT trueup.is_urgent(priority))
            ))
            FOR NO KEY UPDATE SKIP LOCKED
        ) AS q
    );
    IF chosen = '{}' THEN
        RETURN;
    END IF;
    -- The workspace's row is the truth. One that was deleted or settled by hand would otherwise be woken for ever.
    DELETE FROM trueup.queue AS q WHERE workspace_id = ANY (chosen)
        AND (SELECT due_at FROM trueup.workspaces AS w WHERE w.workspace_id = q.workspace_id) IS NULL;
    RETURN QUERY
    WITH woken AS (
        UPDATE trueup.queue
        SET wakeups = wakeups + 1, wake_at = moment + make_interval(secs => least(30, 2 ^ least(wakeups + 1, 5)))
        WHERE workspace_id = ANY (chosen)
        RETURNING *
    )
    SELECT workspace_id, (SELECT cause FROM trueup.workspaces AS w WHERE w.workspace_id = woken.workspace_id),
           priority, date_part('epoch', paid_synced_at), wakeups - 1
    FROM woken ORDER BY priority, woken.paid_synced_at NULLS FIRST, queued_at;
END $$;

-- The period by which a timer is to be claimed now; NULL if it has nothing to do.
CREATE OR REPLACE FUNCTION trueup.period_now(t trueup.timers, period interval) RETURNS interval
LANGUAGE plpgsql STABLE SET lock_timeout = '2s' AS $$
BEGIN
    RETURN CASE
        WHEN t.fence IS NOT NULL THEN period
        WHEN t.name = 'sales_scan' THEN trueup.sales_scan_period(period)
        WHEN t.name = 'overage' THEN trueup.overage_period(period)
        WHEN t.name IN ('scan', 'renewals') AND t.name = trueup.listing_that_pays() THEN '0'
        WHEN t.name <> 'renewals' THEN period
    END;
END $$;

-- The jobs that have work: of the timers in `periods`, {name: seconds}, and those named here. `news` is for the topic.
-- Postgres sets up every part of a query, needed or not. So what few installations use is asked apart.
CREATE OR REPLACE FUNCTION trueup.due_jobs(periods jsonb) RETURNS text[]
LANGUAGE plpgsql STABLE SET lock_timeout = '2s' SET jit = off SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    jobs text[] := ARRAY(
        SELECT name FROM trueup.timers AS t
        WHERE periods ? name AND trueup.timer_is_due(t, trueup.period_now(t, (periods -> name)::float8 * interval '1 second'))
        UNION ALL SELECT 'lots' WHERE EXISTS (SELECT FROM trueup.counters_to_change)
        UNION ALL SELECT 'probe' FROM trueup.budget WHERE probe_at <= now()
        UNION ALL SELECT 'rederive' FROM trueup.config WHERE catalogue_version > (SELECT min(catalogue_version) FROM trueup.workspaces)
            OR trueup.has_new_prices()
        UNION ALL SELECT CASE stage WHEN 'topic' THEN 'news' ELSE 'feed' END FROM trueup.feed_backlog WHERE since IS NOT NULL
    );
BEGIN
    IF EXISTS (SELECT FROM trueup.unread) THEN
        jobs := jobs || ARRAY(
            SELECT job FROM (
                VALUES ('lookups', true, true), ('background_lookups', true, false), ('unread', false, true), ('unread', false, false)
            ) AS kinds (job, by_lookup, urgent)
            WHERE trueup.unread_is_due(by_lookup, urgent)
        );
    END IF;
    IF EXISTS (SELECT FROM trueup.meters) THEN
        jobs := jobs || ARRAY(SELECT CASE WHEN is_doubt THEN 'doubts' ELSE 'comparisons' END FROM trueup.due_summaries);
    END IF;
    RETURN jobs;
END $$;
