-- When each workspace was last known to be true to Stripe, and for how long that counts.

-- A paid plan that was last synced at or before `lapse_line` is stale. `unextended_line` is where that line would be
-- without `trueup extend`. As lines, and not as an end for each row, they can be looked up in an index.
-- A freshness of NULL never ends.
CREATE OR REPLACE VIEW trueup.freshness AS
SELECT
    base_plan, freshness, latest.extended_until, unextended_line,
    CASE WHEN latest.extended_until > statement_timestamp() THEN '-infinity' ELSE unextended_line END AS lapse_line,
    catalogue_version
FROM trueup.config
LEFT JOIN (SELECT extended_until FROM trueup.extensions ORDER BY id DESC LIMIT 1) AS latest ON true,
LATERAL (SELECT coalesce(statement_timestamp() - freshness, '-infinity')) AS line (unextended_line)
LIMIT 1;

-- When a workspace was last known to be true to Stripe. Its row has only the time of its last write: a listing confirms
-- all workspaces at once, and names the exceptions. It never speaks for one that has not been read since its link, or a
-- mistyped import would stay paid for ever. One row, as a table so that Postgres inlines it.
CREATE OR REPLACE FUNCTION trueup.last_sync(w trueup.workspaces) RETURNS TABLE (at timestamptz)
LANGUAGE sql STABLE ROWS 1 AS $$
    SELECT greatest(w.synced_at, CASE WHEN w.subscriptions IS NOT NULL THEN coalesce(
        (SELECT confirmed_at FROM trueup.unconfirmed AS u WHERE u.workspace_id = w.workspace_id),
        (SELECT listed_at FROM trueup.listing)
    ) END)
$$;

CREATE OR REPLACE FUNCTION trueup.listed_at() RETURNS timestamptz
LANGUAGE sql STABLE RETURN coalesce((SELECT listed_at FROM trueup.listing), '-infinity');

-- Whether a workspace that pays is past the line. Its own synced_at settles that for most.
CREATE OR REPLACE FUNCTION trueup.is_stale(w trueup.workspaces) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN w.plan IS NOT NULL AND EXISTS (
        SELECT FROM trueup.freshness WHERE w.synced_at <= lapse_line
            AND (SELECT at FROM trueup.last_sync(w)) <= lapse_line
    );
END $$;

-- Payers last synced in (after, until], oldest first. Those that are behind the last listing are its exceptions, or were
-- never read. The others are in the order of their rows' own synced_at, which has an index.
CREATE OR REPLACE FUNCTION trueup.payers_by_age(after timestamptz, until timestamptz)
RETURNS TABLE (workspace_id text, synced_at timestamptz) LANGUAGE sql STABLE AS $$
    (
        SELECT workspace_id, at FROM (
            SELECT u.workspace_id, synced.at FROM trueup.unconfirmed AS u, LATERAL (
                SELECT at FROM trueup.workspaces AS w, trueup.last_sync(w)
                WHERE workspace_id = u.workspace_id AND plan IS NOT NULL AND subscriptions IS NOT NULL LIMIT 1
            ) AS synced
            UNION ALL
            SELECT * FROM (
                SELECT workspace_id, synced_at FROM trueup.workspaces WHERE plan IS NOT NULL AND subscriptions IS NULL OFFSET 0
            ) AS unread
        ) AS behind
        WHERE at > after AND at <= until AND at < (SELECT trueup.listed_at())
        ORDER BY at
    ) UNION ALL (
        SELECT workspace_id, at FROM trueup.workspaces AS w, trueup.last_sync(w)
        WHERE plan IS NOT NULL AND (SELECT trueup.listed_at() <= until) AND at >= (SELECT trueup.listed_at())
            AND w.synced_at > (SELECT CASE WHEN trueup.listed_at() > after THEN '-infinity' ELSE after END)
            AND w.synced_at <= until
        ORDER BY w.synced_at
    )
$$;
