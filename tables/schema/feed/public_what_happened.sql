-- What a row of the feed means, in one word. docs/feed.md lists the words, and meanings.sql has the steps.
--
-- A row may hold several changes, and the first that is found wins. What the customer did at Stripe goes first, so it is
-- named also while a trial or an override hides it from the effective plan.

CREATE OR REPLACE FUNCTION trueup.what_happened(old jsonb, new jsonb) RETURNS text
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    first_plan text := (SELECT base_plan FROM trueup.config);
    was trueup.entitlement_details;
    has trueup.entitlement_details;
BEGIN
    IF (new ? 'effective_plan') IS NOT TRUE THEN
        RETURN NULL; -- A row of another kind.
    END IF;
    has := jsonb_populate_record(has, new);
    was.effective_plan := first_plan; was.synced_plan := first_plan; was.reason := 'unlinked'; was.addons := '{}';
    was := jsonb_populate_record(was, coalesce(nullif(old, 'null'), '{}'));

    -- A plan that it had before trueup knew it is no news. The writer knew that, and gave the row no direction.
    IF was.status IS NULL AND was.effective_plan <> has.effective_plan AND EXISTS (
        SELECT FROM trueup.feed AS f
        WHERE f.workspace_id = has.workspace_id AND f.new = what_happened.new AND direction = 'same'
            AND coalesce(f.old, 'null') = coalesce(what_happened.old, 'null')
    ) OR (has.status IS NULL AND trueup.is_paying(has) AND was.synced_plan <> has.synced_plan) THEN
        RETURN 'imported';
    END IF;

    RETURN coalesce(trueup.change_at_stripe(was, has), trueup.change_of_source(was, has), CASE
        WHEN was.customer_id IS NULL AND has.customer_id IS NOT NULL THEN 'linked'
        WHEN was.limits IS NULL THEN 'details_changed'
        WHEN was.status IS NOT NULL AND has.cancel_at IS NOT NULL AND was.cancel_at IS DISTINCT FROM has.cancel_at
            THEN 'cancellation_scheduled'
        WHEN was.cancel_at IS NOT NULL AND has.cancel_at IS NULL THEN 'cancellation_withdrawn'
        WHEN was.status IS NOT NULL AND was.addons <> has.addons THEN 'addons_changed'
        WHEN was.seats <> has.seats THEN 'seats_changed'
        WHEN was.price_id <> has.price_id THEN 'price_changed'
        WHEN was.trial_end <> has.trial_end THEN 'trial_changed'
        WHEN has.status = 'active' AND was.subscription_id = has.subscription_id AND has.period_start >= was.period_end
            THEN 'renewed'
        WHEN (was.limits, was.quotas, was.features) <> (has.limits, has.quotas, has.features) THEN 'values_changed'
        ELSE 'details_changed'
    END);
END $$;
