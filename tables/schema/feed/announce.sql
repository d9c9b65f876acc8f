-- Saying that an entitlement may have changed. Whatever stores such a change says so in the same transaction.
-- An empty id means every workspace.

-- To the applications that are listening.
CREATE OR REPLACE FUNCTION trueup.notify(workspace_id text) RETURNS void
LANGUAGE sql RETURN pg_notify('trueup_entitlements', workspace_id);

-- To them, and to the feed.
CREATE OR REPLACE FUNCTION trueup.announce(workspace_id text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO trueup.announcements (workspace_id, at) VALUES (announce.workspace_id, trueup.clock());
    PERFORM trueup.notify(announce.workspace_id);
END $$;

-- To the feed alone, behind changes that someone may be waiting for.
CREATE OR REPLACE FUNCTION trueup.announce_in_bulk(workspace_ids text[]) RETURNS void LANGUAGE sql AS $$
    INSERT INTO trueup.announcements (workspace_id, at, in_bulk) SELECT unnest(workspace_ids), trueup.clock(), true
$$;
