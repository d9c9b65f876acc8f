-- Checking a limit, in the application's own transaction.
--
-- A guard belongs to whoever called for it, so trueup cannot replace one. What guards call must keep its shape:
-- lock_limit, take_limit, counted_by_all, as_count, refuse_growth and the functions of 52_passes.sql.

-- The row is what suspends. The setting only spares other transactions the look for one.
CREATE OR REPLACE FUNCTION trueup.suspend_limits() RETURNS boolean
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO trueup.suspensions VALUES (pg_current_xact_id(), now()) ON CONFLICT DO NOTHING;
    SELECT set_config('trueup.may_be_suspended', 'on', true) = 'on';
$$;

-- Takes the workspace's row in trueup.guards until commit, and returns the limit. Writing that row, unlike locking it,
-- also stops a REPEATABLE READ transaction whose snapshot is older than a rival's commit.
CREATE OR REPLACE FUNCTION trueup.take_limit(workspace text, resource text, even_unlimited boolean) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    allowed bigint;
    read_at timestamptz;
BEGIN
    PERFORM trueup.check_workspace_id(workspace);
    IF current_setting('trueup.may_be_suspended', true) = 'on' THEN
        IF EXISTS (SELECT FROM trueup.suspensions WHERE (transaction_id, began_at) = (pg_current_xact_id(), now())) THEN
            RETURN NULL;
        END IF;
    END IF;
    allowed := trueup.limit_of(workspace, resource);
    IF allowed IS NULL AND NOT even_unlimited THEN
        RETURN NULL;
    END IF;
    read_at := clock_timestamp();
    -- One write a transaction is enough, and many statements would otherwise each leave a version of the row.
    INSERT INTO trueup.guards AS g VALUES (workspace, take_limit.resource, pg_current_xact_id(), now())
    ON CONFLICT ON CONSTRAINT guards_pkey DO UPDATE SET written_by = excluded.written_by, written_at = now()
    WHERE (g.written_by, g.written_at) <> (excluded.written_by, now());
    -- After a wait, READ COMMITTED is to see a plan that changed meanwhile.
    RETURN CASE WHEN clock_timestamp() > read_at + '1 ms' THEN trueup.limit_of(workspace, resource) ELSE allowed END;
END $$;

CREATE OR REPLACE FUNCTION trueup.lock_limit(workspace_id text, resource text) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN trueup.take_limit(workspace_id, resource, true);
END $$;

-- The most that a resource's guards count for a workspace, or NULL if it has none. Pooled ones are added up. With
-- `per`, only these parents are looked at, or all if that is NULL.
CREATE OR REPLACE FUNCTION trueup.counted_by_all(resource text, only_pooled boolean, workspace text, parents text[])
RETURNS numeric LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    counts text;
    most numeric;
BEGIN
    SELECT string_agg(
        format('SELECT %L::text AS pool, * FROM trueup_limits.%I($1, $2)', CASE WHEN NOT pooled THEN guard END, function),
        ' UNION ALL '
    ) INTO counts FROM trueup.guard_counts AS c
    WHERE function >= ($1 || '_0')::name COLLATE "C" AND function < ($1 || '_g')::name COLLATE "C" -- For the index.
        AND c.resource = $1 AND view IS NOT NULL AND (pooled OR NOT only_pooled);
    IF counts IS NOT NULL THEN
        EXECUTE format(
            'SELECT coalesce(max(sum), 0) FROM (SELECT sum(total) FROM (%s) AS c GROUP BY pool, parent) AS sums', counts
        ) INTO most USING workspace, parents;
    END IF;
    RETURN most;
END $$;

-- TU001, for limits and quotas. A payer whose plan has lapsed is not told to upgrade: the fault is not theirs.
CREATE OR REPLACE FUNCTION trueup.refuse(
    workspace text, resource text, allowed bigint, attempted bigint, more jsonb, advice text
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    e trueup.entitlements := trueup.entitlement(workspace);
BEGIN
    RAISE EXCEPTION 'the % plan allows % %', e.effective_plan, allowed, resource USING
        ERRCODE = 'TU001',
        DETAIL = more || jsonb_build_object(
            'resource', resource, 'limit', allowed, 'plan', e.effective_plan, 'attempted', attempted, 'reason', e.reason
        ),
        HINT = CASE e.reason
            WHEN 'stale' THEN 'Its paid plan could not be confirmed with Stripe in time. Run `trueup status`.'
            ELSE advice
        END;
END $$;

CREATE OR REPLACE FUNCTION trueup.refuse_growth(workspace_id text, resource text, allowed bigint, attempted bigint)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM trueup.refuse(workspace_id, resource, allowed, attempted, '{}', 'Upgrade the workspace, or remove some first.');
END $$;
