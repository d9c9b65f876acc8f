-- When each workspace was last known to be true to Stripe, and for how long that counts.

-- A paid plan that was last synced at or before `lapse_line` is stale. `unextended_line` is where that line would be
-- without `trueup extend`. As lines, and not as an end for each row, they can be looked up in an index.
CREATE OR REPLACE VIEW trueup.freshness AS
SELECT
    base_plan, freshness, latest.extended_until, unextended_line,
    CASE WHEN latest.extended_until > statement_timestamp() THEN '-infinity' ELSE unextended_line END AS lapse_line
FROM trueup.config
LEFT JOIN (SELECT extended_until FROM trueup.extensions ORDER BY id DESC LIMIT 1) AS latest ON true,
LATERAL (SELECT statement_timestamp() - freshness) AS line (unextended_line)
LIMIT 1;

-- Workspaces with their true synced_at. The row has only that of its last write, here `own_synced_at`: a listing
-- confirms all at once, and names the exceptions. It never speaks for one that has not been read since its link, or a
-- mistyped import would stay paid for ever.
CREATE OR REPLACE VIEW trueup.synced_rows AS
SELECT
    workspace_id, customer_id, plan, seats, subscription_id, status, reason, addons, phases, subscriptions, dates,
    greatest(synced_at, CASE WHEN subscriptions IS NOT NULL THEN coalesce(
        (SELECT confirmed_at FROM trueup.unconfirmed AS u WHERE u.workspace_id = w.workspace_id),
        (SELECT listed_at FROM trueup.listing)
    ) END) AS synced_at,
    override_plan, override_seats, override_until, revision, synced_revision, synced_at AS own_synced_at
FROM trueup.workspaces AS w;

CREATE OR REPLACE FUNCTION trueup.listed_at() RETURNS timestamptz
LANGUAGE sql STABLE RETURN coalesce((SELECT listed_at FROM trueup.listing), '-infinity');

-- Whether a workspace that pays is past the line. Its own synced_at settles that for most.
CREATE OR REPLACE FUNCTION trueup.is_stale(w trueup.workspaces) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN w.plan IS NOT NULL AND EXISTS (
        SELECT FROM trueup.freshness WHERE w.synced_at <= lapse_line
            AND (SELECT synced_at FROM trueup.synced_rows WHERE workspace_id = w.workspace_id) <= lapse_line
    );
END $$;

-- Payers last synced in (after, until], oldest first. Those that are behind the last listing are exceptions or were
-- never read, and so are due. The others are in the order of their own synced_at, which has an index.
CREATE OR REPLACE FUNCTION trueup.payers_by_age(after timestamptz, until timestamptz)
RETURNS TABLE (workspace_id text, synced_at timestamptz) LANGUAGE sql STABLE AS $$
    (
        SELECT workspace_id, synced_at FROM (
            SELECT r.workspace_id, r.synced_at FROM trueup.unconfirmed AS u, LATERAL (
                SELECT * FROM trueup.synced_rows
                WHERE workspace_id = u.workspace_id AND plan IS NOT NULL AND subscriptions IS NOT NULL LIMIT 1
            ) AS r
            UNION ALL
            SELECT workspace_id, synced_at FROM (
                SELECT * FROM trueup.workspaces WHERE due_at IS NOT NULL AND subscriptions IS NULL OFFSET 0
            ) AS unread
            WHERE plan IS NOT NULL
        ) AS behind
        WHERE synced_at > after AND synced_at <= until AND synced_at < (SELECT trueup.listed_at())
        ORDER BY synced_at
    ) UNION ALL (
        SELECT workspace_id, synced_at FROM trueup.synced_rows
        WHERE plan IS NOT NULL AND (SELECT trueup.listed_at() <= until) AND synced_at >= (SELECT trueup.listed_at())
            AND own_synced_at > (SELECT CASE WHEN trueup.listed_at() > after THEN '-infinity' ELSE after END)
            AND own_synced_at <= until
        ORDER BY own_synced_at
    )
$$;
