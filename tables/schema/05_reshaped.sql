-- Functions that are gone, or whose arguments or results have changed. CREATE OR REPLACE would fail, or leave the old
-- one beside the new.

DO $$
DECLARE
    name text;
BEGIN
    -- Schema versions 10 to 12.
    IF to_regprocedure('trueup.mark_due(text[], text, boolean, text[], interval)') IS NOT NULL THEN
        DROP FUNCTION IF EXISTS trueup.mark_due(text[], text, boolean, text[], interval), trueup.tick(integer, integer),
            trueup.confirm(text[], timestamptz), trueup.accept_events(jsonb, text, interval);
    END IF;
    -- Schema versions 10 to 15.
    IF EXISTS (
        SELECT FROM pg_proc WHERE oid = to_regproc('trueup.claim_syncs') AND 'expects_subscriptions' = ANY (proargnames)
    ) THEN
        DROP FUNCTION trueup.claim_syncs;
        DROP FUNCTION IF EXISTS trueup.guard_renewals, trueup.write_count;
    END IF;
    -- What only the processes of schema version 9 called.
    IF to_regproc('trueup.claim') IS NOT NULL THEN
        IF to_regproc('trueup.keep_new_keys') IS NOT NULL THEN
            DROP TRIGGER new_keys_are_kept ON trueup.plans;
        END IF;
        FOREACH name IN ARRAY '{keep_new_keys, record_events, overdue, take_read, claim, finish, rederived,
            follow_catalogue, budget_wait, wakeup_for, release, store, priority_of}'::text[]
        LOOP
            IF to_regproc('trueup.' || name) IS NOT NULL THEN
                EXECUTE format('DROP FUNCTION trueup.%I', name);
            END IF;
        END LOOP;
        DROP TYPE trueup.wakeup;
    END IF;
END $$;
