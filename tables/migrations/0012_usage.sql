-- Quotas' counters and keys, and suspensions of the guards. No row is read or rewritten.

-- One row for each workspace and quota, which each new window takes over. Only applications write these rows.
CREATE TABLE trueup.counters (
    workspace_id text,
    quota text,
    used bigint NOT NULL,
    counted_from timestamptz NOT NULL, -- the start of the window that `used` belongs to
    resets_at timestamptz, -- its end as last worked out, which only tells pruning when to look
    PRIMARY KEY (workspace_id, quota)
) WITH (fillfactor = 70, vacuum_truncate = off);
CREATE INDEX counters_by_end ON trueup.counters (resets_at);

CREATE TABLE trueup.used_keys (
    workspace_id text,
    quota text,
    key text,
    expires_at timestamptz NOT NULL,
    PRIMARY KEY (workspace_id, quota, key)
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = off);
CREATE INDEX used_keys_by_end ON trueup.used_keys (expires_at);

-- Transactions that called suspend_limits. With its start, an id names one even after a restore into another cluster.
CREATE TABLE trueup.suspensions (
    transaction_id xid8,
    began_at timestamptz,
    PRIMARY KEY (transaction_id, began_at)
) WITH (vacuum_truncate = off);

CREATE TYPE trueup.usage_row AS (
    name text, kind text, used bigint, included bigint, stop_at bigint, resets_at timestamptz
);
