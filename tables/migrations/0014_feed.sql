-- The feed. No row is read or rewritten: the first worker of this release passes over the workspaces that exist.

-- What the feed has yet to look at or take in, written in the transaction that made the change. Rows are only added
-- and deleted, so two transactions never wait for each other here.
CREATE TABLE trueup.announcements (
    in_bulk boolean NOT NULL DEFAULT false, -- these go behind the others
    id bigint GENERATED ALWAYS AS IDENTITY,
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    workspace_id text NOT NULL, -- empty for every workspace
    kind text NOT NULL DEFAULT 'entitlement',
    warning jsonb, -- a quota's
    PRIMARY KEY (in_bulk, id)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = off);

CREATE TABLE trueup.feed (
    id bigint PRIMARY KEY,
    at timestamptz NOT NULL,
    workspace_id text NOT NULL,
    kind text NOT NULL CONSTRAINT a_change_has_a_kind CHECK (kind IN ('entitlement', 'quota', 'forgotten')),
    direction text,
    old jsonb,
    new jsonb
) WITH (vacuum_truncate = off);
CREATE INDEX feed_by_workspace ON trueup.feed (workspace_id);

-- Each workspace's last entitlement in the feed, which outlives the pruning of that row.
CREATE TABLE trueup.told (
    workspace_id text PRIMARY KEY,
    id bigint NOT NULL,
    entitlement jsonb NOT NULL,
    look_at timestamptz -- when time alone may have changed it
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = off);
CREATE INDEX told_by_time ON trueup.told (look_at) WHERE look_at IS NOT NULL;

-- Whoever holds this row is the feed's one writer.
CREATE TABLE trueup.feed_head (
    only_row boolean PRIMARY KEY DEFAULT true CONSTRAINT feed_head_has_one_row CHECK (only_row),
    newest_id bigint NOT NULL DEFAULT 0,
    pruned_id bigint NOT NULL DEFAULT 0, -- the last that age has removed
    written_at timestamptz NOT NULL DEFAULT '-infinity',
    pass_after text, -- how far a pass over all workspaces has come
    pass_began timestamptz,
    is_first_pass boolean NOT NULL DEFAULT false,
    CONSTRAINT a_pass_has_a_start CHECK ((pass_after IS NULL) = (pass_began IS NULL))
) WITH (vacuum_truncate = off);
INSERT INTO trueup.feed_head DEFAULT VALUES;
UPDATE trueup.feed_head SET pass_after = '', pass_began = now(), is_first_pass = true
WHERE EXISTS (SELECT FROM trueup.workspaces);

INSERT INTO trueup.timers (name) VALUES ('topic') ON CONFLICT DO NOTHING;

-- The highest of the quota's `warn_at` that this window has reached.
ALTER TABLE trueup.counters ADD COLUMN warned integer NOT NULL DEFAULT 0;
