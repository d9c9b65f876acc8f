-- No row is read or rewritten. The indexes of this version are in tables/queries/indexes.sql, because a table that is
-- large gets them after the commit.

-- It has no key. Under a publication of all tables, as change capture makes, Postgres would refuse to delete from it.
ALTER TABLE trueup.written_meanwhile REPLICA IDENTITY FULL;

-- Set while the workspace's plan is one that it had before it was imported, which the feed must not call an upgrade.
ALTER TABLE trueup.workspaces ADD COLUMN imported_at timestamptz;
