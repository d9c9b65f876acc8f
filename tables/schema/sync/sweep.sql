-- Finding workspaces that nothing has synced for too long.

-- Marks idle workspaces due once their sync is `stale` old, paid ones first. It tops the backlog up to `cap` and no
-- further: the rest stay idle, where an account scan can confirm them at a hundredth of the cost.
CREATE OR REPLACE FUNCTION trueup.sweep(stale interval, cap integer) RETURNS integer
LANGUAGE plpgsql SET lock_timeout = '2s' SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    line timestamptz := now() - stale;
    unpaid boolean;
    waiting integer;
    marked integer := 0;
    chosen text[];
BEGIN
    FOREACH unpaid IN ARRAY ARRAY[false, true] LOOP
        -- The backlog is what would be woken before these workspaces, new links apart.
        SELECT count(*) INTO waiting FROM (
            SELECT FROM trueup.queue
            WHERE wake_at IS NULL AND priority = {{PAID}} AND paid_synced_at <= line AND NOT unpaid
            UNION ALL
            SELECT FROM trueup.queue WHERE wake_at IS NULL AND priority >= {{PAID}} AND unpaid
            LIMIT cap
        ) AS backlog;
        IF trueup.listed_at() <= line THEN
            chosen := ARRAY(
                SELECT workspace_id FROM trueup.workspaces
                WHERE due_at IS NULL AND customer_id IS NOT NULL AND (plan IS NULL) = unpaid AND synced_at <= line
                ORDER BY synced_at LIMIT cap - waiting FOR NO KEY UPDATE SKIP LOCKED
            );
        ELSE
            chosen := ARRAY(
                SELECT u.workspace_id FROM trueup.unconfirmed AS u, LATERAL (
                    SELECT FROM trueup.workspaces
                    WHERE workspace_id = u.workspace_id AND due_at IS NULL AND (plan IS NULL) = unpaid AND synced_at <= line
                    FOR NO KEY UPDATE SKIP LOCKED
                ) AS w
                WHERE confirmed_at <= line LIMIT cap - waiting
            );
        END IF;
        IF chosen <> '{}' THEN
            PERFORM trueup.mark_due(chosen, 'sweep', false);
            marked := marked + cardinality(chosen);
        END IF;
    END LOOP;
    RETURN marked;
END $$;
