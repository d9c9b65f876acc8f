-- Who loses what they pay for if nothing syncs, and when.

-- Whether a workspace would have less without a fresh sync, and from when. A grant or an override puts that off.
CREATE OR REPLACE FUNCTION trueup.without_a_sync(
    workspace text, moment timestamptz, OUT has_less boolean, OUT lapses_at timestamptz
) LANGUAGE plpgsql STABLE AS $$
DECLARE
    r trueup.resolved := trueup.resolve(workspace, moment, is_fresh => false);
BEGIN
    has_less := r.reason = 'stale';
    IF has_less THEN
        lapses_at := r.fresh_until;
    ELSIF r.stored_plan IS NOT NULL AND r.changes_at IS NOT NULL THEN
        lapses_at := (trueup.without_a_sync(workspace, r.changes_at)).lapses_at;
        lapses_at := CASE WHEN lapses_at < r.changes_at THEN r.changes_at ELSE lapses_at END;
    END IF;
END $$;

-- That, for the payers last synced in (after, until], oldest first. In an outage they are all of them, so one who has a
-- subscription and nothing else is not resolved: it has less as soon as it is stale.
CREATE OR REPLACE FUNCTION trueup.lapses(after timestamptz, until timestamptz)
RETURNS TABLE (synced_at timestamptz, lapses_at timestamptz, has_less boolean) LANGUAGE sql STABLE AS $$
    SELECT p.synced_at, s.lapses_at, s.has_less FROM trueup.payers_by_age(after, until) AS p, LATERAL (
        SELECT (
                SELECT reason = 'subscribed' AND catalogue_version = (SELECT catalogue_version FROM trueup.config)
                FROM trueup.workspaces WHERE workspace_id = p.workspace_id
            ) IS TRUE
            AND NOT EXISTS (SELECT FROM trueup.grants AS g WHERE workspace_id = p.workspace_id AND coalesce(g.until, 'infinity') > now())
        OFFSET 0
    ) AS only_pays (is_so), LATERAL (
        SELECT true, (SELECT greatest(p.synced_at + freshness, extended_until) FROM trueup.freshness WHERE freshness IS NOT NULL)
        WHERE is_so
        UNION ALL
        SELECT * FROM trueup.without_a_sync(p.workspace_id, trueup.clock()) WHERE NOT is_so
    ) AS s (has_less, lapses_at)
$$;

-- Keeps every paid plan fresh until then; NULL ends the extension. Returns how many workspaces have lapsed without it.
-- It only adds rows, and so waits for nobody.
CREATE OR REPLACE FUNCTION trueup.extend(until timestamptz, why text) RETURNS bigint
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO trueup.extensions (extended_until, reason) VALUES (until, why) RETURNING trueup.announce('');
    SELECT count(*) FROM trueup.lapses('-infinity', (SELECT unextended_line FROM trueup.freshness)) WHERE has_less;
$$;
