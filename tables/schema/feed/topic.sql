-- The records for the changes topic.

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

    SELECT jsonb_agg(jsonb_build_array(workspace_id, trueup.topic_value(id, new)) ORDER BY id)
               FILTER (WHERE kind IN ('entitlement', 'forgotten')),
           coalesce(max(id), from_id)
    INTO part, sent_id FROM (SELECT * FROM trueup.feed WHERE id > from_id ORDER BY id LIMIT cap) AS f;
    records := records || coalesce(part, '[]');
END $$;
