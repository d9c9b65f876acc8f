-- Reading the feed. docs/feed.md describes its rows.

CREATE OR REPLACE FUNCTION trueup.newest_change() RETURNS bigint
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp RETURN (SELECT newest_id FROM trueup.feed_head);

-- STABLE, so that the check and the rows share one snapshot, and pruning cannot come between them.
CREATE OR REPLACE FUNCTION trueup.changes(after_id bigint, max_rows integer DEFAULT 1000)
RETURNS TABLE (id bigint, at timestamptz, workspace_id text, kind text, direction text, old jsonb, new jsonb)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    head trueup.feed_head := (SELECT feed_head FROM trueup.feed_head);
    advice CONSTANT text := 'Start again: take trueup.newest_change() as the cursor, and then copy trueup.latest_changes.';
BEGIN
    IF (max_rows > 0) IS NOT TRUE THEN
        RAISE EXCEPTION 'max_rows is %', coalesce(max_rows::text, 'NULL')
            USING ERRCODE = 'invalid_parameter_value', HINT = 'Give 1 or more.';
    ELSIF after_id < head.pruned_id THEN
        RAISE EXCEPTION 'the cursor % is too old: rows are kept for 35 days, and begin after %', after_id, head.pruned_id
            USING ERRCODE = 'invalid_parameter_value', HINT = advice;
    ELSIF after_id > head.newest_id THEN
        RAISE EXCEPTION 'the cursor % is past the newest change, %, as after a restore or in another database',
            after_id, head.newest_id USING ERRCODE = 'invalid_parameter_value', HINT = advice;
    END IF;
    RETURN QUERY SELECT * FROM trueup.feed AS f WHERE f.id > coalesce(after_id, 0) ORDER BY f.id LIMIT max_rows;
END $$;

-- Where a copy starts. The view entitlement_details will not do: it may show a state that passes before the feed has
-- seen it, and no row would then correct the copy.
CREATE OR REPLACE VIEW trueup.latest_changes AS SELECT id, workspace_id, entitlement AS new FROM trueup.told;
