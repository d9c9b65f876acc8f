-- Functions that are gone, or whose arguments or results have changed. CREATE OR REPLACE would fail, or leave the old
-- one beside the new.

DO $$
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
    END IF;
    -- What only the processes of schema version 9 called.
    IF to_regproc('trueup.claim') IS NOT NULL THEN
        DROP FUNCTION IF EXISTS trueup.keep_new_keys CASCADE;
        DROP FUNCTION IF EXISTS trueup.record_events, trueup.overdue, trueup.priority_of, trueup.take_read, trueup.claim,
            trueup.finish, trueup.rederived, trueup.follow_catalogue, trueup.budget_wait, trueup.wakeup_for,
            trueup.release, trueup.store;
        DROP TYPE trueup.wakeup;
    END IF;
END $$;
