"""A large seller on an ordinary day, written by SQL, and the bad days that can follow."""

import asyncpg

CATALOGUE = """
[quotas]
tokens = { resets = "billing_month", warn_at = [80] }

[plans.free]
limits = { members = 3, projects = 3 }
quotas = { tokens = 100 }
features = { sso = false }

[plans.team]
prices = ["price_team"]
trial = "14d"
grace = "7d"
limits = { members = 25, projects = 100 }
quotas = { tokens = 10_000 }
features = { sso = true }

[plans.business]
extends = "team"
prices = ["price_business"]
limits = { members = "seats" }

[purchases.token_pack]
prices = ["price_pack"]
credits = { tokens = 5_000 }
"""

# The table `seller` says what each workspace is meant to be, so the pages can be checked against it. Ids are hashes,
# so no table is stored in their order. `luck` is even over 0 to 999, within each kind too. No trial, grace or billing
# month ends within a day, which would change the lists during a run.
_SELLER = """
    CREATE TABLE seller AS
    WITH kinds (kind, share, status, reason, plan) AS (VALUES
        ('payer', 380, 'active', 'subscribed', 'team'),
        ('stuck', 3, 'active', 'subscribed', 'team'),
        ('grace', 8, 'past_due', 'grace', 'team'),
        ('grace_ended', 4, 'past_due', 'inactive', 'free'),
        ('stripe_trial', 20, 'trialing', 'subscribed', 'team'),
        ('stripe_trial_ended', 60, 'canceled', 'inactive', 'free'),
        ('former', 100, 'canceled', 'inactive', 'free'),
        ('unknown_price', 2, 'active', 'unknown_price', 'free'),
        ('customer', 80, NULL, 'no_subscription', 'free'),
        ('trial', 20, NULL, 'trial', 'team'),
        ('trial_ended', 120, NULL, 'unlinked', 'free'),
        ('granted', 5, NULL, 'granted', 'team'),
        ('never_linked', 198, NULL, 'unlinked', 'free')
    ), slots AS (
        SELECT kinds.*, row_number() OVER (ORDER BY md5(kind || i)) - 1 AS slot
        FROM kinds, generate_series(1, share) AS i
    )
    SELECT n, 'ws_' || hash AS id, kind, status, reason, luck,
        CASE WHEN kind = 'payer' AND luck % 5 = 0 THEN 'business' ELSE plan END AS plan,
        CASE WHEN status IS NOT NULL OR kind = 'customer' THEN 'cus_' || reverse(hash) END AS customer,
        CASE WHEN status IS NOT NULL THEN 'sub_' || reverse(hash) END AS subscription,
        date_trunc('second', CASE
            WHEN kind IN ('trial', 'stripe_trial') THEN now() - random() * interval '13 days'
            ELSE now() - (3 + luck % 31) * interval '1 month' - random() * interval '25 days'
        END) AS began,
        luck < 40 AS is_near, luck < 3 AND kind IN ('payer', 'never_linked') AS overran,
        luck BETWEEN 900 AND 909 AND kind = 'payer' AS was_refunded
    FROM generate_series(0, {size} - 1) AS n JOIN slots ON slot = n % 1000,
        left(md5(n::text), 20) AS hash, mod(abs(hashtext(hash)::bigint), 1000) AS luck
    ORDER BY n;
    ALTER TABLE seller ADD PRIMARY KEY (n);
    ANALYZE seller;
"""

# A row is written when something changes, as at a renewal. The last listing has confirmed all but those that are stuck.
_WORKSPACES = """
    INSERT INTO trueup.workspaces (
        workspace_id, customer_id, subscriptions, dates, synced_at, plan, seats, subscription_id, status, reason,
        revision, synced_revision
    )
    SELECT id, customer,
        CASE WHEN status IS NULL THEN '[]' ELSE jsonb_build_array(jsonb_build_object(
            'id', subscription, 'status', status, 'created', extract(epoch FROM began)::bigint,
            'items', jsonb_build_array(jsonb_build_object('price', price, 'product', 'prod_1', 'quantity', seats))
        )) END,
        CASE WHEN status IS NOT NULL THEN jsonb_build_object(subscription, jsonb_strip_nulls(jsonb_build_object(
            'anchor', extract(epoch FROM began)::bigint,
            'trial_end', CASE WHEN kind ^@ 'stripe_trial' THEN extract(epoch FROM began + '14 days')::bigint END,
            'periods', jsonb_build_object(price, jsonb_build_object(
                'start', extract(epoch FROM lower(period))::bigint, 'end', extract(epoch FROM upper(period))::bigint,
                'interval', 'month', 'count', 1
            ))
        ))) END,
        CASE kind WHEN 'stuck' THEN now() - (30 + random() * 30) * interval '1 hour' ELSE lower(period) END,
        nullif(plan, 'free'), CASE WHEN plan <> 'free' THEN seats END, subscription, status, reason, 1, 1
    FROM seller, trueup.window_at(CASE status WHEN 'canceled' THEN began ELSE now() END, began, '1 month') AS period,
    LATERAL (
        SELECT CASE WHEN kind = 'unknown_price' THEN 'price_old_' || luck % 20
            WHEN plan = 'business' THEN 'price_business' ELSE 'price_team' END,
            CASE plan WHEN 'business' THEN 2 + n / 1000 % 200 ELSE 1 END
    ) AS item (price, seats)
    WHERE customer IS NOT NULL;
    INSERT INTO trueup.workspaces (workspace_id)
    SELECT id FROM seller WHERE kind IN ('trial', 'trial_ended', 'granted');
    SELECT nextval('trueup.revisions');
    INSERT INTO trueup.subscription_owners SELECT subscription, customer FROM seller WHERE subscription IS NOT NULL;
    INSERT INTO trueup.arrears
    SELECT subscription, now() - (random() * 6 + CASE kind WHEN 'grace' THEN 0 ELSE 8 END) * interval '1 day'
    FROM seller WHERE status = 'past_due';
    INSERT INTO trueup.listing (listed_at) VALUES (now() - interval '20 minutes');
    INSERT INTO trueup.unconfirmed
    SELECT id, synced_at FROM seller JOIN trueup.workspaces ON workspace_id = id WHERE kind = 'stuck';
    INSERT INTO trueup.unknown_prices
    SELECT 'price_old_' || luck % 20, 'prod_1', count(*) FROM seller WHERE kind = 'unknown_price' GROUP BY 1;
    INSERT INTO trueup.unlinked_payers
    SELECT 'cus_' || left(md5(id), 20), 'sub_' || left(md5(id), 20), 'team', now() FROM seller WHERE n % 500 = 0;
"""

_ACTS = """
    INSERT INTO trueup.grants (workspace_id, plan, is_trial, until, reason, at)
    SELECT id, 'team', kind <> 'granted', CASE WHEN kind <> 'granted' THEN began + '14 days' END, 'a reason', began
    FROM seller WHERE kind IN ('trial', 'trial_ended', 'granted') OR (kind = 'payer' AND luck % 4 = 0);
    INSERT INTO trueup.adjustments (workspace_id, name, kind, value, per_seat, reason)
    SELECT id, 'projects', 'limits', '200', 0, 'a contract'
    FROM seller WHERE kind = 'payer' AND luck BETWEEN 500 AND 529;
"""

# Four in five have a counter, and a third of those are from a window that is over. Each has to be worked out afresh
# on reading. Some payers have a free window that is still running, as after an upgrade.
_USAGE = """
    CREATE TEMPORARY VIEW usage AS
    SELECT seller.*, included, series, anchor, is_trial,
        CASE WHEN is_trial THEN tstzrange(began, began + '14 days') ELSE trueup.window_at(
            now() - CASE WHEN is_past THEN 35 + luck % 30 ELSE 0 END * interval '1 day', anchor, '1 month'
        ) END AS bounds,
        included * CASE
            WHEN overran OR (is_past AND luck < 100) THEN 140 WHEN is_near THEN 80 + n / 1000 % 21 ELSE 1 + luck % 70
        END / 100 AS used
    FROM seller, LATERAL (
        SELECT CASE plan WHEN 'free' THEN 100 ELSE 10000 END, kind IN ('trial', 'stripe_trial'),
            CASE WHEN kind = 'trial' THEN 'trial team' WHEN plan = 'free' OR status IS NULL THEN 'free'
                ELSE trueup.series_of(subscription) END,
            CASE WHEN plan = 'free' OR status IS NULL THEN '2000-01-01 00:00+00' ELSE began END
    ) AS terms (included, is_trial, series, anchor),
    LATERAL (SELECT luck % 3 = 0 AND NOT is_near AND NOT is_trial) AS last_use (is_past)
    WHERE luck < 800;
    INSERT INTO trueup.counters (
        workspace_id, quota, id, series, anchor, step, is_trial, counted_from, resets_at, counted_at, included,
        stop_at, used, overage, overrun, inputs
    )
    SELECT id, 'tokens', 4 * n + 4, series, anchor, '1 month', is_trial, lower(bounds), upper(bounds), lower(bounds),
        included, included, used, 0, greatest(used - included, 0), 0
    FROM usage;
    INSERT INTO trueup.kept_windows (
        workspace_id, quota, id, series, anchor, step, is_trial, counted_from, resets_at, counted_at, included,
        stop_at, used, overage, overrun, warned
    )
    SELECT id, 'tokens', 4 * n + 4 - ago, series, anchor, interval '1 month', false, starts,
        least(starts + '1 month', lower(bounds)), starts, included, included, included * (luck % 101) / 100, 0, 0, 0
    FROM usage, generate_series(1, CASE plan WHEN 'free' THEN 1 ELSE 2 END) AS ago,
        LATERAL (SELECT lower(bounds) - ago * interval '1 month') AS past (starts)
    WHERE NOT is_trial
    UNION ALL
    SELECT id, 'tokens', 4 * n + 1, 'free', '2000-01-01 00:00+00', '1 month', false, lower(month), upper(month),
        lower(month), 100, 100, 100, 0, 0, 80
    FROM seller, trueup.window_at(now(), '2000-01-01 00:00+00', '1 month') AS month
    WHERE kind = 'payer' AND luck BETWEEN 300 AND 329;
    INSERT INTO trueup.lots (
        workspace_id, quota, source, key, amount, spent, taken_back, expires_at, is_paid, reason, at
    )
    SELECT id, 'tokens', 'added', 'pack_' || n || '_' || i, 5000,
        CASE WHEN i = 1 AND NOT was_refunded THEN luck ELSE 5000 END,
        CASE WHEN i = 1 AND was_refunded THEN 5000 ELSE 0 END, 'infinity', true, 'a pack', began
    FROM seller, generate_series(1, 3) AS i WHERE kind = 'payer' AND luck >= 700;
    INSERT INTO trueup.sales (
        id, kind, customer_id, workspace_id, credited_to, status, paid_at, payment, aliases, returns, stored_at, read_at
    )
    SELECT 'cs_' || n, 'session', customer, id, id, 'paid', began, 'pi_' || n, ARRAY['pi_' || n], '{}', began, began
    FROM seller WHERE kind = 'payer' AND luck >= 700;
    INSERT INTO trueup.sale_lines (sale_id, price_id, quantity, returned, out_of, terms, is_given)
    SELECT id, 'price_pack', 1, 0, 1, '{"name": "token_pack", "credits": {"tokens": 5000}}', true FROM trueup.sales;

    CREATE TABLE projects (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, workspace_id text NOT NULL, name text);
    INSERT INTO projects (workspace_id, name)
    SELECT id, 'Project ' || i FROM generate_series(1, 12) AS i, seller
    WHERE i <= CASE WHEN plan <> 'free' THEN 1 + luck % 12 WHEN is_near THEN 3 ELSE luck % 3 END ORDER BY i, n;
    CREATE INDEX ON projects (workspace_id);
    SELECT trueup.enforce_limit('projects', 'workspace_id', 'projects');
"""

# The first payer has thousands of everything.
_PAST = """
    CREATE TABLE veteran AS SELECT * FROM seller WHERE kind = 'payer' AND luck BETWEEN 100 AND 699 ORDER BY n LIMIT 1;
    CREATE TEMPORARY VIEW happenings AS
    SELECT n, id, customer, subscription, i, now() - random() * interval '30 days' AS at FROM (
        SELECT *, 1 + (status IS NOT NULL)::integer AS times FROM seller WHERE kind NOT IN ('never_linked', 'customer')
        UNION ALL SELECT *, 5000 FROM veteran
    ) AS each, generate_series(1, times) AS i;
    INSERT INTO trueup.history (at, workspace_id, customer_id, old_plan, new_plan, direction, cause, request_id, note)
    SELECT at, id, customer, 'free', 'team', 'upgrade', 'event', 'req_' || n, subscription || ' is active'
    FROM happenings ORDER BY at;
    INSERT INTO trueup.events (event_id, received_at, type, source, customer_id)
    SELECT 'evt_' || row_number() OVER (ORDER BY at), at, 'customer.subscription.updated', 'webhook', customer
    FROM happenings WHERE customer IS NOT NULL AND i <> 2 ORDER BY at;
    INSERT INTO trueup.feed (id, at, workspace_id, kind, direction, old, new)
    SELECT row_number() OVER (ORDER BY at), at, id, 'entitlement', 'same',
        told || '{"period_start": "2025-01-01T00:00:00+00:00", "period_end": "2025-02-01T00:00:00+00:00"}',
        told || '{"period_start": "2025-02-01T00:00:00+00:00", "period_end": "2025-03-01T00:00:00+00:00"}'
    FROM (SELECT * FROM happenings WHERE customer IS NOT NULL AND i <> 2 ORDER BY at) AS renewals, LATERAL (
        SELECT jsonb_build_object('workspace_id', id, 'customer_id', customer, 'subscription_id', subscription) || '{
            "effective_plan": "team", "synced_plan": "team", "reason": "subscribed", "status": "active", "seats": 1,
            "price_id": "price_team", "limits": {"members": 25, "projects": 100}, "quotas": {"tokens": 10000},
            "features": {"sso": true}, "addons": {}
        }'
    ) AS entitlement (told);
    UPDATE trueup.feed_head SET newest_id = (SELECT max(id) FROM trueup.feed);
    INSERT INTO trueup.lots (workspace_id, quota, source, key, amount, spent, expires_at, reason, at)
    SELECT id, 'tokens', 'added', 'bonus_' || i, 10, 10, 'infinity', 'a bonus', now() - i * interval '12 hours'
    FROM veteran, generate_series(1, 1000) AS i;
"""

_STICK = """
    WITH failing AS (
        UPDATE trueup.workspaces SET
            due_at = now() + interval '1 hour', cause = 'sweep', pending_since = now() - interval '1 day', failures = 9,
            failed_at = now(), error_kind = 'not_found', error = 'No such customer'
        WHERE workspace_id IN (SELECT id FROM seller WHERE kind = $1) RETURNING *
    )
    INSERT INTO trueup.queue (workspace_id, priority, paid_synced_at, queued_at, wake_at, wakeups)
    SELECT workspace_id, (SELECT max(last) FROM trueup.lanes), synced_at, pending_since, due_at, 0 FROM failing
"""


async def fill(sql: asyncpg.Connection, size: int) -> None:
    await sql.execute("SET work_mem = '256MB'; SET jit = off")
    for script in (_SELLER.format(size=size), _WORKSPACES, _ACTS, _USAGE, _PAST):
        await sql.execute(script)
    await sql.execute("RESET work_mem; RESET jit")
    await stick(sql, "stuck")


async def settle(sql: asyncpg.Connection) -> None:
    """As autovacuum would, which would otherwise run during a measurement."""
    await sql.execute("VACUUM ANALYZE")
    await sql.execute("CHECKPOINT")


async def stick(sql: asyncpg.Connection, kind: str) -> None:
    await sql.execute(_STICK, kind)
    await settle(sql)


async def calm_down(sql: asyncpg.Connection) -> None:
    """Leaves only ten workspaces near a limit."""
    await sql.execute("""
        CREATE TEMPORARY TABLE calmed AS
        SELECT n, id, plan FROM seller WHERE is_near ORDER BY plan = 'free', n OFFSET 10;
        UPDATE seller SET is_near = false, overran = false WHERE n IN (SELECT n FROM calmed);
        UPDATE trueup.counters SET used = 1, overrun = 0 WHERE workspace_id IN (SELECT id FROM calmed);
        DELETE FROM projects WHERE name = 'Project 3' AND workspace_id IN (SELECT id FROM calmed WHERE plan = 'free');
    """)
    await settle(sql)


async def fall_behind(sql: asyncpg.Connection, hours: int) -> None:
    """Nothing has been read from Stripe for so long."""
    await sql.execute(f"""
        UPDATE trueup.listing SET listed_at = now() - interval '{hours} hours';
        UPDATE trueup.unconfirmed SET confirmed_at = least(confirmed_at, trueup.listed_at() - interval '1 hour');
        UPDATE trueup.workspaces SET synced_at = trueup.listed_at() - random() * interval '1 hour'
        WHERE synced_at > trueup.listed_at();
        UPDATE trueup.budget SET outage_since = trueup.listed_at(), outage_kind = 'key_rejected';
    """)
    await settle(sql)
