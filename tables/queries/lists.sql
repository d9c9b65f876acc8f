-- The console's lists. Each gives up to $2 rows after the place $1, which is empty at the start, and each row has its own place.
-- What is stored picks the candidates and their order. Only those on the page are then resolved, to be sure of them.
-- So whoever can be dropped in great numbers is no candidate: one who has lapsed is neither in grace nor on Stripe's trial.

-- name: list_grace
SELECT ARRAY[ends::text, id] AS place, workspace_id, customer_id, effective_plan AS plan, subscription_id, grace_until
FROM (
    SELECT * FROM (
        SELECT w.workspace_id, a.since + p.grace FROM trueup.workspaces AS w
        JOIN trueup.arrears AS a USING (subscription_id) JOIN trueup.plans AS p ON p.name = w.plan, trueup.last_sync(w)
        WHERE w.reason = 'grace' AND at > (SELECT lapse_line FROM trueup.freshness)
    ) AS stored (id, ends)
    WHERE ends > now() AND ((ends, id) > (($1::text[])[1]::timestamptz, $1[2])) IS NOT FALSE ORDER BY ends, id OFFSET 0
) AS candidates, trueup.entitlement_details(id)
WHERE reason = 'grace' ORDER BY ends, id LIMIT $2;

-- name: list_trials
SELECT ARRAY[ends::text, id] AS place, workspace_id, customer_id, effective_plan AS plan, run_by, trial_end
FROM (
    SELECT * FROM (
        SELECT workspace_id, until, 'application' FROM trueup.grants WHERE is_trial AND until > now()
        UNION
        SELECT workspace_id, coalesce(trueup.time_of(dates -> subscription_id, 'trial_end'), 'infinity'), 'Stripe'
        FROM trueup.workspaces AS w, trueup.last_sync(w)
        WHERE status = 'trialing' AND plan IS NOT NULL AND at > (SELECT lapse_line FROM trueup.freshness)
    ) AS stored (id, ends, run_by)
    WHERE ((ends, id) > (($1::text[])[1]::timestamptz, $1[2])) IS NOT FALSE ORDER BY ends, id OFFSET 0
) AS candidates, trueup.entitlement_details(id)
WHERE CASE run_by WHEN 'Stripe' THEN reason = 'subscribed' ELSE reason = 'trial' AND trial_end = ends END
ORDER BY ends, id LIMIT $2;

-- name: list_lapsing
-- Payers with under two thirds of their freshness left, as in `trueup status`, by their last sync. First come those who are
-- behind the last listing, who are few. If that listing is old too, there follow all whom it confirmed, and then those synced
-- since, each in the order of an index. The parts are in order already. An ORDER BY of the whole would resolve everybody.
-- A LIMIT that the planner cannot see to be none has it plan for the first rows, where it would otherwise sort them all.
WITH bounds AS MATERIALIZED (
    SELECT now() - freshness / 3 AS line, now() + freshness * 2 / 3 AS soon, trueup.listed_at() FROM trueup.freshness
    WHERE freshness IS NOT NULL AND (extended_until > now() + freshness * 2 / 3) IS NOT TRUE
)
SELECT ARRAY[since::text, id] AS place, (r).workspace_id, (r).customer_id, (r).synced_plan AS plan, (r).synced_at, lapses_at
FROM (
    (
        SELECT * FROM trueup.payers_by_age('-infinity', (SELECT least(line, listed_at - interval '1 microsecond') FROM bounds))
        WHERE ((synced_at, workspace_id) > (($1::text[])[1]::timestamptz, $1[2])) IS NOT FALSE ORDER BY 2, 1
    ) UNION ALL (
        SELECT workspace_id, at FROM trueup.workspaces AS w, trueup.last_sync(w)
        WHERE (SELECT listed_at <= line AND isfinite(listed_at) AND (listed_at >= $1[1]::timestamptz) IS NOT FALSE FROM bounds)
            AND workspace_id > CASE WHEN $1[1]::timestamptz = trueup.listed_at() THEN $1[2] ELSE '' END
            AND plan IS NOT NULL AND (at = (SELECT listed_at FROM bounds)) IS TRUE
        ORDER BY 1 LIMIT (SELECT NULL::integer)
    ) UNION ALL (
        SELECT workspace_id, synced_at FROM trueup.workspaces
        WHERE plan IS NOT NULL AND synced_at > (SELECT listed_at FROM bounds) AND synced_at <= (SELECT line FROM bounds)
            AND synced_at >= coalesce($1[1]::timestamptz, '-infinity')
            AND ((synced_at, workspace_id) > ($1[1]::timestamptz, $1[2])) IS NOT FALSE
        ORDER BY 2, 1 LIMIT (SELECT NULL::integer)
    ) OFFSET 0
) AS candidates (id, since), trueup.standing_of(id, now())
WHERE lapses_at <= (SELECT soon FROM bounds) LIMIT $2;

-- name: list_stuck
SELECT ARRAY[workspace_id] AS place, workspace_id, customer_id, error_kind, error, due_at AS next_try,
       (trueup.standing_of(workspace_id, now())).lapses_at
FROM (
    SELECT * FROM trueup.workspaces WHERE failures >= trueup.stuck_after() AND workspace_id > coalesce(($1::text[])[1], '')
    ORDER BY workspace_id LIMIT $2
) AS stuck
ORDER BY workspace_id;

-- name: list_limits
-- It may end with a row that has only a place, and then with fewer than $2 although there are more.
SELECT place, workspace_id, (usage).name, (usage).kind, (usage).used, (usage).included, (usage).resets_at,
       -- With credits and overage, so it tells who is being refused. NULL is unlimited.
       CASE WHEN (usage).stop_at IS NOT NULL THEN greatest((usage).stop_at - (usage).used, 0) END AS remaining,
       CASE WHEN workspace_id IS NOT NULL THEN (trueup.entitlement(workspace_id)).effective_plan END AS plan
FROM trueup.over_limits_after($3::text::numeric, $1, $2);

-- name: list_debt
-- An overrun ends with its window, but stays in a counter that is not used again. As in trueup.counters_after, a window may
-- outlast its stored end on a trial or a test clock, or if its series is unknown.
SELECT ARRAY[workspace_id, quota] AS place, workspace_id, quota, debt, (trueup.entitlement(workspace_id)).effective_plan AS plan
FROM (
    SELECT workspace_id, quota, bool_and(has_ended) AS has_ended FROM (
        SELECT workspace_id, quota, false FROM trueup.lots WHERE sign = -1
        UNION ALL SELECT workspace_id, quota, false FROM trueup.lot_changes WHERE taken_back > 0
        UNION ALL SELECT workspace_id, quota, (resets_at <= now() AND series <> 'unknown') IS TRUE
        FROM trueup.counters WHERE overrun > 0
        UNION ALL SELECT workspace_id, quota, false FROM trueup.kept_windows
        WHERE overrun > 0 AND (resets_at > now() OR resets_at IS NULL)
    ) AS stored (workspace_id, quota, has_ended)
    WHERE quota IN (SELECT name FROM trueup.quotas) AND ((workspace_id, quota) > (($1::text[])[1], $1[2])) IS NOT FALSE
    GROUP BY 1, 2 ORDER BY 1, 2 OFFSET 0
) AS c, trueup.balance(workspace_id, quota)
WHERE debt > 0 AND (
    NOT has_ended
    OR (SELECT true FROM trueup.grants WHERE workspace_id = c.workspace_id AND is_trial AND until > now() LIMIT 1)
    OR (
        SELECT subscriptions @> '[{"status": "trialing"}]' OR dates @? '$.*.test_clock' FROM trueup.workspaces
        WHERE workspace_id = c.workspace_id
    )
)
ORDER BY workspace_id, quota LIMIT $2;

-- name: list_payers
SELECT ARRAY[customer_id, stripe_id] AS place, * FROM (
    SELECT customer_id, subscription_id AS stripe_id, plan AS pays_for FROM trueup.payers_with_no_workspace
    UNION ALL
    SELECT customer_id, sale_id, string_agg(price_id, ', ' ORDER BY price_id) FROM trueup.stray_sales AS s
    WHERE problem = 'no_workspace' AND NOT EXISTS (SELECT FROM trueup.workspaces AS w WHERE w.customer_id = s.customer_id)
    GROUP BY 1, 2
) AS payers
WHERE ((customer_id, stripe_id) > (($1::text[])[1], $1[2])) IS NOT FALSE ORDER BY customer_id, stripe_id LIMIT $2;

-- name: list_prices
-- First each price that the last scan found, and then each workspace that has no plan because of one.
(
    SELECT ARRAY['', price_id] AS place, NULL AS workspace_id, NULL AS customer_id, price_id AS prices, subscriptions
    FROM trueup.unknown_prices WHERE (('', price_id) > (($1::text[])[1], $1[2])) IS NOT FALSE ORDER BY price_id
) UNION ALL (
    SELECT ARRAY[workspace_id, ''], workspace_id, customer_id,
           (SELECT string_agg(DISTINCT price_id, ', ') FROM trueup.unknown_items(subscriptions)), NULL
    FROM trueup.workspaces WHERE reason = 'unknown_price' AND workspace_id > coalesce($1[1], '') ORDER BY workspace_id LIMIT $2
) LIMIT $2;
