-- Passes, with which a row trigger checks a workspace once for a whole statement.
--
-- They are kept in settings, which any role can read and write. So a pass is a hash of:
--   - a secret, which is the value of a sequence that only the guard's owner may read. It changes with each row
--     written, so a pass cannot be made up, and covers no row that came after its check;
--   - the row's workspace and parent;
--   - its subtransaction, so that the pass does not outlive a rollback of what made room;
--   - its command, unless a lock or a later change has set xmax, after which cmin may be something else.
--
-- The first four functions run for every row, and are written so that Postgres inlines them.

-- Returns whether this is the trigger before a row's write. The sequence starts at 1, also after a restore.
CREATE OR REPLACE FUNCTION trueup.void_passes(timing text, operation text, secret regclass) RETURNS boolean
LANGUAGE sql RETURN CASE
    WHEN timing <> 'BEFORE' THEN false
    WHEN operation = 'UPDATE' AND set_config('trueup.updating', (statement_timestamp() - now())::text, true) IS NULL THEN NULL
    WHEN nextval(secret) > 1000000000000 THEN true
    ELSE setval(secret, 1000000000000 + abs(uuid_hash_extended(gen_random_uuid(), 0) / 2)) > 0
END;

CREATE OR REPLACE FUNCTION trueup.pass(secret regclass, key bytea, writer xid, locker xid, command cid) RETURNS text
LANGUAGE sql RETURN encode(substr(sha256(
    int8send(currval(secret)) || key || xidsend(writer) || CASE WHEN locker = '0' THEN cidsend(command) ELSE '' END
), 1, 12), 'hex');

-- One of 256, so that each is quick to search.
CREATE OR REPLACE FUNCTION trueup.pass_setting(pass text) RETURNS text
LANGUAGE sql IMMUTABLE RETURN 'trueup.passes_' || left(pass, 2);

CREATE OR REPLACE FUNCTION trueup.has_pass(pass text) RETURNS boolean
LANGUAGE sql STABLE RETURN (strpos(current_setting(trueup.pass_setting(pass), true), pass) > 0) IS TRUE;

-- Refuses a row that has left its workspace at `total`, or leaves a pass. `guard` is NULL for a pool.
--
-- A row that an UPDATE moves between partitions arrives as an INSERT, and other rows may have made room. So over the
-- limit, a statement that updates or deletes is let through if the total is no higher than in the caller's snapshot.
-- Such a pass holds for one command alone.
CREATE OR REPLACE FUNCTION trueup.judge_row(
    guard text, resource text, workspace text, parents text[], allowed bigint, total numeric, pass text, locker xid
) RETURNS void LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    setting text := trueup.pass_setting(pass);
    passes text := current_setting(setting, true);
    -- Heads the setting, so that earlier statements' passes are thrown away, and none of this one's.
    heading text := (statement_timestamp() - now())::text || ' ';
    is_over boolean := (total > allowed) IS TRUE;
    before numeric;
BEGIN
    IF is_over AND (trueup.statement_is('trueup.updating') OR trueup.statement_is('trueup.deleting')) THEN
        before := (SELECT max(b.total) FROM trueup.totals_before(guard, resource, workspace, parents) AS b);
    END IF;
    IF is_over AND (total <= before) IS NOT TRUE THEN
        PERFORM trueup.refuse_growth(workspace, resource, allowed, trueup.as_count(total));
    ELSIF NOT is_over OR locker = '0' THEN
        passes := set_config(setting, CASE WHEN passes ^@ heading THEN passes ELSE heading END || pass, true);
    END IF;
END $$;
