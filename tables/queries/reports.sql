-- name: current_figures
SELECT trueup.current_figures();

-- name: current_totals
SELECT trueup.current_totals();

-- name: payers_by_lag
-- How many were last synced so many steps of $1 ago, from one up to $2.
SELECT least(floor(date_part('epoch', now() - synced_at) / date_part('epoch', $1::interval)), $2::integer)::integer AS steps, count(*)
FROM trueup.payers_by_age('-infinity', now() - $1::interval) GROUP BY 1;

-- name: overview
SELECT now() AS now, c.livemode, b.outage_since,
       ARRAY(SELECT name FROM trueup.timers WHERE succeeded_at IS NOT NULL) AS timers_run,
       (SELECT CASE WHEN extended_until > now() THEN reason END FROM trueup.extensions ORDER BY id DESC LIMIT 1) AS extension_reason
FROM trueup.config AS c, trueup.budget AS b;

-- name: workers
SELECT worker_id, version, transport, to_jsonb(partitions) AS partitions, started_at, seen_at
FROM trueup.workers ORDER BY seen_at DESC;

-- name: unknown_prices
-- From the last scan, and from workspaces synced since.
SELECT price_id FROM trueup.unknown_prices
UNION
SELECT price_id FROM (
    SELECT DISTINCT s -> 'status' AS status, s -> 'items' AS items
    FROM trueup.workspaces, jsonb_array_elements(subscriptions) AS s
) AS alike, trueup.unknown_items(jsonb_build_array(to_jsonb(alike)))
ORDER BY 1;

-- name: hidden_purchases
SELECT workspace_id, effective_plan AS override_plan, synced_plan
FROM (SELECT DISTINCT workspace_id FROM trueup.grants WHERE is_override) AS overridden, trueup.entitlement(workspace_id) AS e (id)
WHERE reason = 'override'
    AND (SELECT rank FROM trueup.plans WHERE name = synced_plan) > (SELECT rank FROM trueup.plans WHERE name = effective_plan)
ORDER BY 1;

-- name: double_payers
-- Of one workspace, or of all. Subscriptions that have ended are stored last.
SELECT workspace_id, customer_id, jsonb_object_agg(d.subscription_id, d.plan) AS subscriptions
FROM trueup.workspaces AS w, jsonb_array_elements(subscriptions) AS s, trueup.derive_at(jsonb_build_array(s)) AS d
WHERE (workspace_id = $1 OR $1 IS NULL) AND w.plan IS NOT NULL AND NOT trueup.has_ended(subscriptions #>> '{1,status}')
    AND d.plan IS NOT NULL
GROUP BY 1, 2 HAVING count(*) > 1
ORDER BY 1;

-- name: unlinked_payers
SELECT * FROM trueup.payers_with_no_workspace ORDER BY 1;

-- name: stuck
SELECT w.workspace_id, w.customer_id, s.effective_plan, s.lapses_at,
       w.failures, w.error_kind AS kind, w.error, w.error_request_id AS request_id, w.failed_at, w.due_at AS next_try
FROM trueup.workspaces AS w, LATERAL (SELECT * FROM trueup.standing WHERE workspace_id = w.workspace_id LIMIT 1) AS s
WHERE w.failures >= trueup.stuck_after()
ORDER BY lapses_at, workspace_id;

-- name: standing_at
SELECT e.*, (r).sources[1].kind AS source, to_jsonb((r).sources) AS sources, (r).raised_by, quota_stops
FROM trueup.standing_of($1, $2), jsonb_populate_record(NULL::trueup.entitlement_details, to_jsonb(r)) AS e;

-- name: grants
SELECT * FROM trueup.grants WHERE workspace_id = $1 ORDER BY at, plan, layer;

-- name: adjustments
SELECT * FROM trueup.adjustments WHERE workspace_id = $1 ORDER BY name, layer;

-- name: workspace_details
SELECT subscriptions, request_id, plan, seats, due_at, cause, lease_until, coalesce(failures, 0) AS failures,
       (failures >= trueup.stuck_after()) IS TRUE AS stuck, failed_at, error_kind, error, error_request_id
FROM (SELECT) AS always LEFT JOIN trueup.workspaces ON workspace_id = $1;

-- name: recent_events
SELECT event_id, received_at, type, source FROM trueup.events WHERE customer_id = $1
ORDER BY received_at DESC, event_id LIMIT $2;

-- name: recent_changes
SELECT at, old_plan, new_plan, cause, event_id, request_id, note, customer_id FROM trueup.history WHERE workspace_id = $1
ORDER BY id DESC LIMIT $2;

-- name: recent_news
SELECT at, coalesce(trueup.what_happened(old, new), kind) AS what, new FROM (
    SELECT * FROM (SELECT * FROM trueup.feed WHERE workspace_id = $1 AND kind IN ('entitlement', 'quota', 'credits') OFFSET 0) AS own
    ORDER BY id DESC LIMIT $2
) AS recent;

-- name: derive
SELECT coalesce(plan, (SELECT base_plan FROM trueup.config)) AS plan, seats, subscription_id, status, reason
FROM trueup.derive_at($1);

-- name: stray_sales
SELECT * FROM trueup.stray_sales ORDER BY paid_at DESC, sale_id, price_id;

-- name: sales
-- Of a workspace and of a customer, the newest first.
SELECT s.id, s.payment, s.customer_id, s.workspace_id, s.credited_to, s.status, s.paid_at,
       nullif(price_id, '') AS price_id, quantity::float8, terms ->> 'name' AS purchase, terms ->> 'plan' AS plan,
       coalesce(terms -> 'credits', '{}') AS credits, is_given, (returned / out_of)::float8 AS returned, cause, s.returns, problem
FROM trueup.sales AS s JOIN trueup.sale_lines ON sale_id = s.id
WHERE s.workspace_id = $1 OR s.credited_to = $1 OR s.customer_id = $2
    OR s.id = ANY (ARRAY(SELECT payment FROM trueup.lots WHERE workspace_id = $1 AND sign >= -1 AND is_waiting))
ORDER BY coalesce(paid_at, stored_at) DESC, s.id, price_id;

-- name: unstored_purchases
SELECT DISTINCT p.name
FROM jsonb_to_recordset($1) AS s (id text, is_paid boolean, paid_by bigint, prices jsonb, keys jsonb),
    jsonb_each_text(s.prices) AS line (price, product), trueup.ids_of(price, product), trueup.purchase_terms AS p
WHERE is_paid AND (ids || (keys ->> price)) && (p.prices || p.products || p.lookup_keys) AND to_timestamp(paid_by) >= counts_from
    AND NOT EXISTS (SELECT FROM trueup.sales_known_as(s.id) WHERE status <> 'unpaid')
ORDER BY 1;

-- name: unread
SELECT kind, object_id AS id, min(at) AS since, max(error) AS error FROM trueup.unread WHERE workspace_id = $1
GROUP BY 1, 2 ORDER BY 3;
