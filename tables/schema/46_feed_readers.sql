-- Reading the feed: for applications, and for the worker that keeps the changes topic.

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

CREATE OR REPLACE FUNCTION trueup.topic_value(id bigint, entitlement jsonb) RETURNS text
LANGUAGE sql STABLE STRICT RETURN (entitlement || jsonb_build_object('id', id))::text;

-- The next records for the topic, [[key, value]], and how far they take it. They are: the feed after `from_id`, the
-- workspaces after `from_key` while the topic is being filled, and a correction for each key that was `seen` on the
-- topic, {key: id}, with other than its last value. The last two leave out a workspace whose last row is in this batch
-- or a later one, so no value is sent ahead of an older one.
CREATE OR REPLACE FUNCTION trueup.topic_batch(
    from_id bigint, from_key text, seen jsonb, cap integer,
    OUT records jsonb, OUT corrections integer, OUT sent_id bigint, OUT fill_after text
) LANGUAGE plpgsql STABLE SET lock_timeout = '2s' SET jit = off SET enable_seqscan = off AS $$
DECLARE
    part jsonb;
BEGIN
    SELECT coalesce(jsonb_agg(jsonb_build_array(key, trueup.topic_value(id, entitlement))), '[]'), count(*)
    INTO records, corrections
    FROM jsonb_each_text(seen) LEFT JOIN LATERAL (SELECT * FROM trueup.told WHERE workspace_id = key LIMIT 1) AS t ON true
    WHERE id IS DISTINCT FROM value::bigint AND coalesce(id, 0) <= from_id;

    SELECT jsonb_agg(jsonb_build_array(workspace_id, trueup.topic_value(id, entitlement))) FILTER (WHERE id <= from_id),
           max(workspace_id)
    INTO part, fill_after FROM (SELECT * FROM trueup.told WHERE workspace_id > from_key ORDER BY workspace_id LIMIT cap) AS t;
    records := records || coalesce(part, '[]');

    SELECT jsonb_agg(jsonb_build_array(workspace_id, trueup.topic_value(id, new)) ORDER BY id) FILTER (WHERE kind <> 'quota'),
           coalesce(max(id), from_id)
    INTO part, sent_id FROM (SELECT * FROM trueup.feed WHERE id > from_id ORDER BY id LIMIT cap) AS f;
    records := records || coalesce(part, '[]');
END $$;
