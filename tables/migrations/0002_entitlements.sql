-- From what Stripe said to what a workspace may do.

-- The plan policy, in its one place. Gives one row; `plan` is NULL when nothing is granted.
CREATE FUNCTION trueup.derive(subscriptions jsonb)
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
    ORDER BY rank DESC NULLS LAST, unknown DESC, status IN ('canceled', 'incomplete_expired'), created DESC, id
    LIMIT 1
$$;

-- Whoever stores a plan holds this lock shared, and `plans apply` holds it alone, so neither sees half of the other.
CREATE FUNCTION trueup.catalogue_lock() RETURNS bigint
LANGUAGE sql IMMUTABLE RETURN hashtextextended('trueup catalogue', 0);

-- Freshness is worked out here, on reading, so it holds with every process dead. The view calls no function of
-- ours, because a reader would need the right to execute it.
CREATE VIEW trueup.entitlements AS
SELECT
    w.workspace_id,
    w.customer_id,
    p.name AS effective_plan,
    CASE WHEN p.per_seat = '{}' THEN p.limits ELSE p.limits || (
        SELECT jsonb_object_agg(
            key,
            (p.limits ->> key)::bigint
                + value::bigint * coalesce(CASE WHEN is_now.overridden THEN w.override_seats ELSE w.seats END, 1)
        )
        FROM jsonb_each_text(p.per_seat)
    ) END AS limits,
    CASE WHEN is_now.overridden THEN 'override' WHEN is_now.stale THEN 'stale' ELSE w.reason END AS reason,
    coalesce(w.plan, c.base_plan) AS synced_plan,
    w.subscription_id,
    w.status,
    w.synced_at,
    fresh.until AS fresh_until,
    w.revision,
    w.synced_revision
FROM trueup.workspaces AS w
CROSS JOIN (SELECT * FROM trueup.config LIMIT 1) AS c
CROSS JOIN LATERAL (
    SELECT CASE WHEN w.synced_at IS NOT NULL THEN greatest(w.synced_at + c.freshness, c.extended_until) END AS until
) AS fresh
CROSS JOIN LATERAL (
    SELECT
        w.override_plan IS NOT NULL AND coalesce(w.override_until, 'infinity') > statement_timestamp() AS overridden,
        w.plan IS NOT NULL AND fresh.until <= statement_timestamp() AS stale
) AS is_now
LEFT JOIN trueup.plans AS p ON p.name = CASE
    WHEN is_now.overridden THEN w.override_plan
    WHEN is_now.stale THEN c.base_plan
    ELSE coalesce(w.plan, c.base_plan)
END;

CREATE FUNCTION trueup.entitlement(workspace_id text) RETURNS trueup.entitlements
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    result trueup.entitlements;
BEGIN
    SELECT * INTO result FROM trueup.entitlements AS e WHERE e.workspace_id = entitlement.workspace_id;
    IF NOT FOUND THEN
        SELECT entitlement.workspace_id, NULL, p.name, p.limits, 'unlinked', p.name, NULL, NULL, NULL, NULL, 0, 0
        INTO result
        FROM trueup.config AS c JOIN trueup.plans AS p ON p.name = c.base_plan;
    END IF;
    IF result.effective_plan IS NULL THEN
        RAISE EXCEPTION 'trueup has no plan catalogue'
            USING ERRCODE = 'object_not_in_prerequisite_state', HINT = 'Run `trueup plans apply FILE`.';
    END IF;
    RETURN result;
END $$;

-- An empty id means every workspace.
CREATE FUNCTION trueup.announce(workspace_id text) RETURNS void
LANGUAGE sql RETURN pg_notify('trueup_entitlements', workspace_id);

-- Appends to the history and returns the direction. NULL plans are the base plan.
CREATE FUNCTION trueup.record_change(
    w trueup.workspaces, old_plan text, new_plan text, cause text,
    event_id text DEFAULT NULL, request_id text DEFAULT NULL, note text DEFAULT NULL
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    base text := (SELECT base_plan FROM trueup.config);
    climb integer := (SELECT rank FROM trueup.plans WHERE name = coalesce(new_plan, base))
        - (SELECT rank FROM trueup.plans WHERE name = coalesce(old_plan, base));
    -- A plan that has left the catalogue has no rank, and losing it counts as a downgrade.
    direction text := CASE WHEN climb > 0 THEN 'upgrade' WHEN climb = 0 THEN 'same' ELSE 'downgrade' END;
BEGIN
    INSERT INTO trueup.history
        (workspace_id, customer_id, old_plan, new_plan, direction, cause, event_id, request_id, note)
    VALUES (w.workspace_id, w.customer_id, coalesce(old_plan, base), coalesce(new_plan, base), direction, cause,
            event_id, request_id, note);
    PERFORM trueup.announce(w.workspace_id);
    RETURN direction;
END $$;

-- What the catalogue makes of a row. An imported plan has nothing from Stripe behind it, and lasts while it is listed.
CREATE FUNCTION trueup.rederived(subscriptions jsonb, imported_plan text, imported_seats bigint)
RETURNS TABLE (plan text, seats bigint, subscription_id text, status text, reason text)
LANGUAGE sql STABLE ROWS 1 AS $$
    SELECT * FROM trueup.derive(subscriptions) WHERE subscriptions IS NOT NULL
    UNION ALL
    SELECT kept, CASE WHEN kept IS NOT NULL THEN imported_seats END, NULL, NULL,
           CASE WHEN kept IS NULL THEN 'never_synced' ELSE 'subscribed' END
    FROM (SELECT (SELECT name FROM trueup.plans WHERE name = imported_plan AND rank > 0) AS kept) AS listed
    WHERE subscriptions IS NULL
$$;

-- Brings these workspaces, and every override, into line with a new catalogue. The caller holds its lock.
CREATE FUNCTION trueup.follow_catalogue(workspace_ids text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    w trueup.workspaces;
    new_plan text;
BEGIN
    FOR w IN
        SELECT * FROM trueup.workspaces WHERE workspace_id = ANY (workspace_ids) AND customer_id IS NOT NULL
        FOR NO KEY UPDATE
    LOOP
        UPDATE trueup.workspaces
        SET (plan, seats, subscription_id, status, reason) =
            (SELECT * FROM trueup.rederived(w.subscriptions, w.plan, w.seats))
        WHERE workspace_id = w.workspace_id
        RETURNING plan INTO new_plan;
        IF new_plan IS DISTINCT FROM w.plan THEN
            PERFORM trueup.record_change(w, w.plan, new_plan, 'catalogue');
        END IF;
    END LOOP;
    FOR w IN SELECT * FROM trueup.workspaces WHERE override_plan <> ALL (ARRAY(SELECT name FROM trueup.plans)) LOOP
        UPDATE trueup.workspaces
        SET override_plan = NULL, override_seats = NULL, override_reason = NULL, override_until = NULL
        WHERE workspace_id = w.workspace_id;
        IF coalesce(w.override_until, 'infinity') > now() THEN
            PERFORM trueup.record_change(w, w.override_plan, w.plan, 'override_ended', note => 'the plan was dropped');
        END IF;
    END LOOP;
    DELETE FROM trueup.unknown_prices WHERE EXISTS (
        SELECT FROM trueup.plans, trueup.config WHERE ARRAY[price_id, product_id] && (prices || products || ignored)
    );
    PERFORM trueup.announce('');
END $$;

CREATE FUNCTION trueup.check_workspace_id(workspace_id text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF workspace_id IS NULL OR length(workspace_id) NOT BETWEEN 1 AND 255 THEN
        RAISE EXCEPTION 'a workspace id must have 1 to 255 characters' USING ERRCODE = 'invalid_parameter_value';
    END IF;
END $$;

-- A NULL plan removes the override.
CREATE FUNCTION trueup.set_override(workspace text, new_plan text, new_seats bigint, why text, until timestamptz)
RETURNS void LANGUAGE plpgsql SET lock_timeout = '10s' AS $$
DECLARE
    w trueup.workspaces;
    was text;
BEGIN
    PERFORM trueup.check_workspace_id(workspace);
    PERFORM pg_advisory_xact_lock_shared(trueup.catalogue_lock());
    IF new_plan IS NOT NULL AND NOT EXISTS (SELECT FROM trueup.plans WHERE name = new_plan) THEN
        RAISE EXCEPTION 'the catalogue has no plan %', quote_literal(new_plan) USING
            ERRCODE = 'invalid_parameter_value',
            HINT = (SELECT 'Use one of: ' || coalesce(string_agg(name, ', ' ORDER BY rank), '') FROM trueup.plans);
    ELSIF new_seats IS NULL AND EXISTS (SELECT FROM trueup.plans WHERE name = new_plan AND per_seat <> '{}') THEN
        RAISE EXCEPTION 'the limits of plan % follow a number of seats', quote_literal(new_plan)
            USING ERRCODE = 'invalid_parameter_value', HINT = 'Add --seats N.';
    ELSIF until <= now() THEN
        RAISE EXCEPTION 'the end, %, is in the past', until
            USING ERRCODE = 'invalid_parameter_value', HINT = 'Give a later time, or --clear to end an override now.';
    END IF;

    INSERT INTO trueup.workspaces (workspace_id) VALUES (workspace) ON CONFLICT DO NOTHING;
    SELECT * INTO w FROM trueup.workspaces WHERE workspace_id = workspace FOR NO KEY UPDATE;
    IF new_plan IS NULL AND w.override_plan IS NULL THEN
        RAISE EXCEPTION 'workspace % has no override', quote_literal(workspace)
            USING ERRCODE = 'no_data_found', HINT = 'Check the id with `trueup explain`.';
    END IF;
    was := (trueup.entitlement(workspace)).effective_plan;
    UPDATE trueup.workspaces
    SET override_plan = new_plan, override_seats = new_seats, override_until = until,
        override_reason = CASE WHEN new_plan IS NOT NULL THEN why END
    WHERE workspace_id = workspace;
    PERFORM trueup.record_change(
        w, was, (trueup.entitlement(workspace)).effective_plan,
        CASE WHEN new_plan IS NULL THEN 'override_ended' ELSE 'override' END,
        note => concat(why, ' (until ' || until || ')')
    );
END $$;
