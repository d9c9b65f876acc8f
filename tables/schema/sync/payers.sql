-- Customers who pay, and have no workspace. A scan finds them all, and a subscription's event finds one sooner.

-- The subscription and the plan by which a customer counts as a payer. No row if it does not.
CREATE OR REPLACE FUNCTION trueup.pays_by(subscriptions jsonb) RETURNS TABLE (subscription_id text, plan text)
LANGUAGE sql STABLE ROWS 1 AS $$
    SELECT subscription_id, coalesce(plan, (SELECT base_plan FROM trueup.config))
    FROM trueup.derived_at(subscriptions, NULL, NULL, now()) WHERE plan IS NOT NULL OR reason = 'unknown_price'
$$;

-- Has a look-up read the customer, once the application has had time to link it. If it has by then, nothing is read.
CREATE OR REPLACE FUNCTION trueup.ask_about_payer(customer text) RETURNS void LANGUAGE sql AS $$
    INSERT INTO trueup.unread (kind, object_id, is_urgent, due_at) VALUES ('payer', customer, false, now() + interval '3 minutes')
$$;

-- For a subscription's event whose customer has no workspace. One that agrees with what is reported, as a renewal does,
-- costs no read; unless a read may be under way, which could then be out of date.
CREATE OR REPLACE FUNCTION trueup.doubt_payer(customer text, hint jsonb, is_news boolean) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    is_reported boolean := EXISTS (SELECT FROM trueup.unlinked_payers WHERE customer_id = customer);
BEGIN
    PERFORM trueup.ask_about_payer(customer) WHERE CASE
        WHEN EXISTS (SELECT FROM trueup.unread WHERE object_id = customer AND kind = 'payer') THEN true
        WHEN hint IS NULL THEN is_news IS NOT FALSE OR NOT is_reported
        ELSE is_reported <> EXISTS (SELECT FROM trueup.pays_by(jsonb_build_array(hint)))
    END;
END $$;

-- Stores what a look-up found, unless a read that began later has.
CREATE OR REPLACE FUNCTION trueup.note_payer(customer text, subscriptions jsonb, began timestamptz) RETURNS void LANGUAGE sql AS $$
    DELETE FROM trueup.unlinked_payers WHERE customer_id = customer AND seen_at < began;
    INSERT INTO trueup.unlinked_payers SELECT customer, subscription_id, plan, began FROM trueup.pays_by(trueup.with_bounces(subscriptions))
    ON CONFLICT DO NOTHING;
$$;

-- The same for a complete listing.
CREATE OR REPLACE FUNCTION trueup.note_listed_payers(began timestamptz) RETURNS void LANGUAGE sql AS $$
    DELETE FROM trueup.unlinked_payers WHERE seen_at < began;
    INSERT INTO trueup.unlinked_payers
    SELECT u.customer_id, d.subscription_id, d.plan, began
    FROM (
        SELECT customer_id, jsonb_agg(subscription) AS subscriptions FROM trueup.scan_rows AS r
        WHERE name = 'scan' AND NOT EXISTS (SELECT FROM trueup.workspaces AS w WHERE w.customer_id = r.customer_id)
        GROUP BY customer_id
    ) AS u, trueup.pays_by(u.subscriptions) AS d
    ON CONFLICT DO NOTHING;
$$;

CREATE OR REPLACE VIEW trueup.payers_with_no_workspace AS
SELECT customer_id, subscription_id, plan FROM trueup.unlinked_payers AS u
WHERE NOT EXISTS (SELECT FROM trueup.workspaces AS w WHERE w.customer_id = u.customer_id);
