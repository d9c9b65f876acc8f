-- From what Stripe said to a plan.

-- The plan policy, in its one place. Gives one row; `plan` is NULL when nothing is granted.
CREATE OR REPLACE FUNCTION trueup.derive(subscriptions jsonb)
RETURNS TABLE (plan text, seats bigint, subscription_id text, status text, reason text)
LANGUAGE sql STABLE ROWS 1 AS $$
    SELECT
        granted,
        CASE WHEN granted IS NOT NULL THEN coalesce(sum(quantity) OVER (PARTITION BY granted), 1)::bigint END,
        id,
        status,
        CASE
            WHEN granted IS NOT NULL THEN 'subscribed'
            WHEN unknown THEN 'unknown_price'
            WHEN id IS NOT NULL THEN 'inactive'
            ELSE 'no_subscription'
        END
    FROM (
        SELECT
            s ->> 'id' AS id,
            s ->> 'status' AS status,
            (s ->> 'created')::bigint AS created,
            (i ->> 'quantity')::bigint AS quantity,
            CASE WHEN s ->> 'status' = ANY (p.statuses) THEN p.name END AS granted,
            CASE WHEN s ->> 'status' = ANY (p.statuses) THEN p.rank END AS rank,
            s ->> 'status' IN ('active', 'trialing')
                AND count(p.name) OVER subscription = 0
                AND NOT bool_and(ARRAY[i ->> 'price', i ->> 'product'] && c.ignored) OVER subscription AS unknown
        FROM (SELECT ignored FROM trueup.config LIMIT 1) AS c
        LEFT JOIN jsonb_array_elements(subscriptions) AS s ON true
        LEFT JOIN jsonb_array_elements(s -> 'items') AS i ON true
        LEFT JOIN trueup.plans AS p ON i ->> 'price' = ANY (p.prices) OR i ->> 'product' = ANY (p.products)
        WINDOW subscription AS (PARTITION BY s ->> 'id')
    ) AS items
    ORDER BY rank DESC NULLS LAST, unknown DESC, trueup.has_ended(status), created DESC, id
    LIMIT 1
$$;

-- What the catalogue makes of a row. An imported plan has nothing from Stripe behind it, and lasts while it is listed.
CREATE OR REPLACE FUNCTION trueup.rederived(subscriptions jsonb, imported_plan text, imported_seats bigint)
RETURNS TABLE (plan text, seats bigint, subscription_id text, status text, reason text)
LANGUAGE sql STABLE ROWS 1 AS $$
    SELECT * FROM trueup.derive(subscriptions) WHERE subscriptions IS NOT NULL
    UNION ALL
    SELECT kept, CASE WHEN kept IS NOT NULL THEN imported_seats END, NULL, NULL,
           CASE WHEN kept IS NULL THEN 'never_synced' ELSE 'subscribed' END
    FROM (SELECT (SELECT name FROM trueup.plans WHERE name = imported_plan AND rank > 0) AS kept) AS listed
    WHERE subscriptions IS NULL
$$;
