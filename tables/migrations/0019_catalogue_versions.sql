-- Each row notes the catalogue that its plan was derived under. No row is read or rewritten.
-- What this version no longer uses is dropped afterwards, by `drop_retired` in tables/queries/upgrade.sql.

ALTER TABLE trueup.config ADD COLUMN catalogue_version integer NOT NULL DEFAULT 0;
ALTER TABLE trueup.workspaces ADD COLUMN catalogue_version integer DEFAULT 0;
-- If some rows have yet to follow the last catalogue, all count as behind it.
UPDATE trueup.config SET catalogue_version = 1 WHERE EXISTS (SELECT FROM trueup.moves);

ALTER TABLE trueup.definitions ADD COLUMN is_finished boolean NOT NULL DEFAULT false, ADD COLUMN names text[];
INSERT INTO trueup.definitions (checksum, names) VALUES ('', '{
    allowance, ask, background_turn, beside_a_fresh_sync, budget_wait, catalogue_lock, check_catalogue, choices, days_in,
    derive, derived, guard_renewals, if_plain, make_moves, make_next_moves, moments, moved, needed_moves, note_written,
    overdue, pass_on, phases, priority_of, queue_last_releases_work, rederived, release, resolution, revise_moves,
    save_claims, standing_at, still_used, store, switch_catalogue, switch_lock, synced_rows, take_read, try_lock,
    wakeup_for, warn
}') ON CONFLICT (only_row) DO UPDATE SET names = excluded.names;

ALTER TYPE trueup.source ADD ATTRIBUTE rank integer;
ALTER TYPE trueup.resolved ADD ATTRIBUTE raised_by jsonb, ADD ATTRIBUTE synced_ids text[];
CREATE TYPE trueup.standing_row AS (
    r trueup.resolved, quota_stops jsonb, quota_resets jsonb, needs_sync boolean, lapses_at timestamptz
);

ALTER TABLE trueup.feed_head RENAME pass_after TO recheck_after;
ALTER TABLE trueup.feed_head RENAME pass_began TO recheck_began;
ALTER TABLE trueup.feed_head RENAME is_first_pass TO is_first_recheck;
ALTER TABLE trueup.feed_head RENAME CONSTRAINT a_pass_has_a_start TO a_recheck_has_a_start;

-- These cannot wait. The first is a trigger's, which refuses a new catalogue. A call could take the second for today's
-- function of that name. Without the others, an older process that is still running fails, and changes nothing.
DROP FUNCTION IF EXISTS trueup.keep_new_keys CASCADE;
DROP FUNCTION IF EXISTS trueup.enforce_limit(regclass, text, text, text), trueup.record_events, trueup.claim, trueup.finish,
    trueup.claim_syncs, trueup.follow_catalogue, trueup.begin_catalogue;
