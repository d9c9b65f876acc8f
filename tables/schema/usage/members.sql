-- What each member, or API key, of a workspace has used.

CREATE OR REPLACE FUNCTION trueup.count_for_member(k trueup.used_keys, units bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO trueup.member_counts AS had VALUES (k.workspace_id, k.quota, k.window_id, k.member, greatest(units, 0))
    ON CONFLICT ON CONSTRAINT member_counts_pkey DO UPDATE SET used = greatest(had.used + units, 0);
END $$;

-- In the running window, `w`.
CREATE OR REPLACE FUNCTION trueup.as_member(w trueup.counters, name text) RETURNS trueup.member_row LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ROW(
        name,
        (SELECT coalesce(sum(used), 0) FROM trueup.member_counts
         WHERE (workspace_id, quota, member) = (w.workspace_id, w.quota, name) AND window_id = ANY (ARRAY[w.id, w.carried_from])),
        (SELECT coalesce(sum(units) FILTER (WHERE ends_at > trueup.clock() AND window_id IN (w.id, w.carried_from)), 0)
         FROM trueup.holds WHERE (workspace_id, quota, member) = (w.workspace_id, w.quota, name)),
        (SELECT cap FROM trueup.member_caps WHERE (workspace_id, quota, member) = (w.workspace_id, w.quota, name))
    )::trueup.member_row;
END $$;
