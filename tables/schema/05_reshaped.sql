-- Functions whose arguments or results have changed. CREATE OR REPLACE would fail, or leave the old one beside the new.

DO $$
BEGIN
    -- Schema versions 10 to 12.
    IF to_regprocedure('trueup.mark_due(text[], text, boolean, text[], interval)') IS NOT NULL THEN
        DROP FUNCTION IF EXISTS trueup.mark_due(text[], text, boolean, text[], interval), trueup.tick(integer, integer),
            trueup.confirm(text[], timestamptz), trueup.accept_events(jsonb, text, interval);
    END IF;
END $$;
