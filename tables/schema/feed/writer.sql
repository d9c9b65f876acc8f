-- Writing the feed. One writer at a time turns announcements that are already committed into numbered rows, so ids
-- appear in order however the transactions behind them committed. It is one statement, so a frozen worker holds
-- nothing, and it waits for no row of anyone else's.

-- Gives the feed a row for each of these workspaces whose entitlement is not what it last told, and returns the new
-- newest id.
CREATE OR REPLACE FUNCTION trueup.look_at(workspace_ids text[], head trueup.feed_head) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    newest bigint;
    held text[];
BEGIN
    WITH seen AS MATERIALIZED (
        SELECT
            e.workspace_id, t.id, t.entitlement AS old, t.look_at AS old_look_at,
            to_jsonb(e) - '{synced_at,fresh_until,changes_at,revision,synced_revision}'::text[] AS new,
            -- A sync that began just before a lapse announces nothing, and may commit after this look. So a lapsed
            -- workspace is looked at again, whenever the lapse has become twice as old.
            least(changes_at, CASE WHEN reason = 'stale' THEN
                statement_timestamp() + greatest(statement_timestamp() - fresh_until, '1 second')
            END) AS look_at
        FROM (SELECT DISTINCT unnest(workspace_ids)) AS wanted (workspace_id)
        CROSS JOIN LATERAL (SELECT * FROM trueup.entitlement_details WHERE workspace_id = wanted.workspace_id LIMIT 1) AS e
        LEFT JOIN LATERAL (SELECT * FROM trueup.told WHERE workspace_id = wanted.workspace_id LIMIT 1) AS t ON true
    ), outdated AS MATERIALIZED (
        -- A look that is planned too early is harmless, and leaving it spares a write.
        SELECT *, old IS DISTINCT FROM new AS has_changed, id IS NULL OR EXISTS (
            SELECT FROM trueup.told WHERE workspace_id = seen.workspace_id FOR UPDATE SKIP LOCKED
        ) AS is_free
        FROM seen
        WHERE old IS DISTINCT FROM new OR old_look_at <= statement_timestamp() OR look_at < coalesce(old_look_at, 'infinity')
    ), numbered AS MATERIALIZED (
        SELECT workspace_id, old, new, look_at, has_changed, CASE
            WHEN has_changed THEN head.newest_id + row_number() OVER (PARTITION BY has_changed ORDER BY workspace_id)
            ELSE id
        END AS id
        FROM outdated WHERE is_free
    ), kept AS (
        INSERT INTO trueup.told SELECT workspace_id, id, new, look_at FROM numbered
        ON CONFLICT (workspace_id) DO UPDATE SET id = excluded.id, entitlement = excluded.entitlement, look_at = excluded.look_at
    ), written AS (
        INSERT INTO trueup.feed
        SELECT id, statement_timestamp(), workspace_id, 'entitlement', CASE
            -- Until Stripe's status has been told, the plan that a workspace had before its import is no upgrade.
            WHEN c.direction = 'upgrade' AND old ->> 'status' IS NULL AND (
                SELECT imported_at IS NOT NULL AND plan = new ->> 'effective_plan'
                FROM trueup.workspaces WHERE workspace_id = numbered.workspace_id
            ) THEN 'same'
            ELSE c.direction
        END, old, new
        FROM numbered, trueup.change(
            -- A workspace that is older than the feed has not just been upgraded.
            coalesce(old ->> 'effective_plan', CASE WHEN head.is_first_recheck THEN new ->> 'effective_plan' END),
            new ->> 'effective_plan'
        ) AS c
        WHERE has_changed
        RETURNING id
    )
    SELECT (SELECT max(id) FROM written), ARRAY(SELECT workspace_id FROM outdated WHERE NOT is_free) INTO newest, held;
    -- These are being forgotten, by a transaction that may yet roll back.
    PERFORM trueup.announce_in_bulk(held) WHERE held <> '{}';
    RETURN coalesce(newest, head.newest_id);
END $$;

-- Gives the feed a row for each of these announcements that is of one of these kinds, and returns the new newest id.
CREATE OR REPLACE FUNCTION trueup.copy_to_feed(taken trueup.announcements[], kinds text[], newest_id bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    written bigint;
BEGIN
    INSERT INTO trueup.feed (id, at, workspace_id, kind, new)
    SELECT newest_id + row_number() OVER (ORDER BY id), statement_timestamp(), workspace_id, kind, warning
    FROM unnest(taken) WHERE kind = ANY (kinds);
    GET DIAGNOSTICS written = ROW_COUNT;
    RETURN newest_id + written;
END $$;

-- One batch, of up to `cap` from each of: announcements, the ends of what runs on time, reminders, and a recheck
-- of all workspaces. So no mass of one kind holds up another. Returns whether there is more.
CREATE OR REPLACE FUNCTION trueup.write_feed(cap integer) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = '2s' SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off
SET plan_cache_mode = force_generic_plan SET timezone = 'UTC' AS $$
DECLARE
    head trueup.feed_head;
    before bigint;
    taken trueup.announcements[];
    forgotten text[];
    timed text[];
    rechecked text[] := '{}';
    changed text[];
    reminded record;
BEGIN
    SELECT * INTO head FROM trueup.feed_head FOR UPDATE SKIP LOCKED;
    -- The resolution goes by the statement's start. A writer that began before the last one would turn the clock back.
    IF NOT FOUND OR head.written_at BETWEEN statement_timestamp() AND clock_timestamp() THEN
        RETURN false;
    END IF;
    before := head.newest_id;

    -- Each is taken before its workspace is looked at, so the look sees at least what it announced.
    WITH gone AS (
        DELETE FROM trueup.announcements WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM trueup.announcements ORDER BY in_bulk, id LIMIT cap FOR UPDATE SKIP LOCKED
        ))
        RETURNING announcements AS each
    )
    SELECT coalesce(array_agg(each), '{}') INTO taken FROM gone;
    -- The latest first: one trial's end must not wait for a crowd whose freshness all dates from one listing.
    timed := ARRAY(SELECT workspace_id FROM trueup.told WHERE look_at <= statement_timestamp() ORDER BY look_at DESC LIMIT cap);
    IF EXISTS (SELECT FROM unnest(taken) WHERE workspace_id = '') THEN
        head.recheck_after := '';
        head.recheck_began := coalesce(head.recheck_began, statement_timestamp());
    END IF;
    IF head.recheck_after IS NOT NULL THEN
        rechecked := ARRAY(SELECT workspace_id FROM trueup.workspaces WHERE workspace_id > head.recheck_after ORDER BY 1 LIMIT cap);
    END IF;

    -- forget_workspace could not see what a writer was adding at that moment.
    forgotten := ARRAY(SELECT workspace_id FROM unnest(taken) WHERE kind = 'forgotten');
    IF forgotten <> '{}' THEN
        DELETE FROM trueup.told WHERE workspace_id = ANY (forgotten);
        DELETE FROM trueup.feed WHERE workspace_id = ANY (forgotten);
        DELETE FROM trueup.past_allowances WHERE workspace_id = ANY (forgotten);
        DELETE FROM trueup.reminders AS r WHERE workspace_id = ANY (forgotten)
            AND NOT EXISTS (SELECT FROM trueup.counters WHERE (workspace_id, quota) = (r.workspace_id, r.quota));
        head.newest_id := trueup.copy_to_feed(taken, '{forgotten}', head.newest_id);
    END IF;
    changed := ARRAY(SELECT workspace_id FROM unnest(taken) WHERE kind IN ('entitlement', 'forgotten')) || timed || rechecked;
    head.newest_id := trueup.look_at(changed, head);
    PERFORM trueup.note_allowances(changed, taken);
    head.newest_id := trueup.copy_to_feed(taken, '{quota,credits}', head.newest_id);
    reminded := trueup.take_reminders(head.newest_id, changed, cap);
    head.newest_id := reminded.newest_id;
    PERFORM trueup.notify(workspace_id) FROM trueup.feed WHERE id > before;

    UPDATE trueup.feed_head SET
        newest_id = head.newest_id, written_at = statement_timestamp(), recheck_after = rechecked[cap],
        recheck_began = CASE WHEN rechecked[cap] IS NOT NULL THEN head.recheck_began END,
        is_first_recheck = is_first_recheck AND rechecked[cap] IS NOT NULL
    WHERE only_row;
    RETURN cap IN (cardinality(taken), cardinality(timed), cardinality(rechecked)) OR reminded.has_more;
END $$;

-- Since when each stage has had something to do; NULL if it has nothing. `live` is single changes. `bulk` is mass
-- changes, and time's, which may come in a mass.
CREATE OR REPLACE VIEW trueup.feed_backlog (stage, since) AS
SELECT 'live', (SELECT at FROM trueup.announcements WHERE NOT in_bulk ORDER BY in_bulk, id LIMIT 1)
UNION ALL
SELECT 'bulk', least(
    (SELECT at FROM trueup.announcements WHERE in_bulk ORDER BY in_bulk, id LIMIT 1),
    (SELECT min(look_at) FROM trueup.told WHERE look_at <= now()),
    (SELECT min(at) FROM trueup.reminders WHERE at <= now()),
    (SELECT recheck_began FROM trueup.feed_head)
)
UNION ALL
-- Workers that have the topic in their settings keep taking its timer, whether or not they reach Kafka.
SELECT 'topic', (
    SELECT (SELECT at FROM trueup.feed WHERE id > coalesce((state -> 'sent_id')::bigint, 0) ORDER BY id LIMIT 1)
    FROM trueup.timers WHERE name = 'topic' AND lease_until > now() - interval '5 minutes'
);

-- Deletes up to `cap` expired rows, and returns whether there may be more. Only ever the first rows go.
CREATE OR REPLACE FUNCTION trueup.prune_feed(cap integer) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    expired timestamptz := now() - interval '35 days';
    last bigint := (
        SELECT max(id) FROM (SELECT id, at FROM trueup.feed ORDER BY id LIMIT cap) AS oldest
        WHERE at < expired AND (SELECT at FROM trueup.feed ORDER BY id LIMIT 1) < expired
    );
BEGIN
    IF last IS NOT NULL THEN
        DELETE FROM trueup.feed WHERE id <= last;
        UPDATE trueup.feed_head SET pruned_id = last WHERE only_row;
    END IF;
    RETURN last IS NOT NULL;
END $$;
