-- A payer with no workspace is also found by its event, and a scan that began earlier must leave that row alone.

ALTER TABLE trueup.unlinked_payers ADD COLUMN seen_at timestamptz NOT NULL DEFAULT '-infinity';
