-- What lets a listing confirm workspaces without writing their rows, and stand in for their syncs.

-- The start of the last complete listing. It has no row before the first.
CREATE TABLE trueup.listing (
    only_row boolean PRIMARY KEY DEFAULT true CONSTRAINT listing_has_one_row CHECK (only_row),
    listed_at timestamptz NOT NULL
) WITH (vacuum_truncate = off);

-- Workspaces that it did not confirm, each with the start of the last listing that did. A table of its own, because
-- the application may be holding the workspace's row.
CREATE TABLE trueup.unconfirmed (
    workspace_id text PRIMARY KEY,
    confirmed_at timestamptz NOT NULL
) WITH (vacuum_truncate = off);

-- A listing's pages were most of what a scan wrote to the WAL. A crash or a failover empties all three tables
-- together, so lost rows never read as absent subscriptions. A scan that is open now has drawn no revision, and begins
-- again.
TRUNCATE trueup.scan, trueup.scan_ranges, trueup.scan_rows;
ALTER TABLE trueup.scan SET UNLOGGED,
    ADD COLUMN revision bigint NOT NULL DEFAULT nextval('trueup.revisions'),
    ADD COLUMN pages bigint NOT NULL DEFAULT 0,
    ADD COLUMN stood_in bigint NOT NULL DEFAULT 0;
ALTER TABLE trueup.scan_ranges SET UNLOGGED;
ALTER TABLE trueup.scan_rows SET UNLOGGED;

-- From when background work may go ahead of the rest, for its share.
ALTER TABLE trueup.budget ADD COLUMN background_at timestamptz NOT NULL DEFAULT now();

-- Whether a listing is likely to spare the workspace its read.
ALTER TABLE trueup.queue ADD COLUMN coverable boolean NOT NULL DEFAULT false;
CREATE INDEX queue_coverable ON trueup.queue (priority) WHERE coverable;
DROP INDEX trueup.queue_by_turn;
CREATE INDEX queue_by_turn ON trueup.queue (priority, paid_synced_at NULLS FIRST, queued_at) WHERE wake_at IS NULL;
