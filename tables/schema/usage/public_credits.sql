-- Adding credits, and taking them back. docs/sql.md describes each function.
--
-- A lot's row stays for ever, so that its key adds only once. One that was revoked before it was added has the amount 0.

CREATE OR REPLACE FUNCTION trueup.add_credits(
    workspace_id text, quota text, amount bigint, key text, reason text, expires_at timestamptz DEFAULT NULL,
    payment text DEFAULT NULL
) RETURNS trueup.receipt_row LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    is_valid boolean := trueup.is_amount(amount, 1, ', from 1. To take credits back, call trueup.revoke_credits.')
        AND trueup.is_key(key);
    w trueup.counters := trueup.open_counter(workspace_id COLLATE "default", quota COLLATE "default");
    lot trueup.lots := trueup.lot_with(w.workspace_id, w.quota, key COLLATE "default");
    ends timestamptz := coalesce(expires_at, 'infinity');
    differs text := CASE
        WHEN lot.amount <> amount THEN format('the amount %s', lot.amount)
        WHEN lot.expires_at <> ends THEN coalesce('the expiry ' || nullif(lot.expires_at, 'infinity'), 'no expiry')
        WHEN lot.reason <> reason COLLATE "default" THEN 'another reason'
        WHEN lot.payment IS DISTINCT FROM payment COLLATE "default" THEN coalesce('the payment ' || lot.payment, 'no payment')
    END;
BEGIN
    PERFORM trueup.check_reason(reason);
    IF lot.amount > 0 THEN
        PERFORM trueup.refuse_key(
            w.quota, 'has already added credits, with ' || differs, lot.amount, amount,
            'Give other credits a key of their own. A retry must pass the same arguments, so work an expiry out from a stored time.'
        ) WHERE differs IS NOT NULL;
        RETURN trueup.as_receipt(w, true);
    END IF;
    PERFORM trueup.check_end(expires_at), trueup.check_spelling(workspace_id);
    PERFORM trueup.refuse_argument('the workspace would have more than 2^53 - 1 credits', 'Give a smaller amount.')
    WHERE amount > {{MOST}} - w.credits;
    PERFORM trueup.ask_about_payment(w.workspace_id, payment COLLATE "default") WHERE payment IS NOT NULL;

    lot.source := 'added'; lot.key := key; lot.amount := amount; lot.taken_back := 0; lot.expires_at := ends;
    lot.payment := payment; lot.is_paid := payment IS NOT NULL; lot.is_waiting := payment IS NOT NULL;
    lot.reason := reason; lot.at := w.seen_at; lot.actor := trueup.actor();
    RETURN trueup.as_receipt(trueup.save_counter(trueup.add_lot(w, lot, NULL)), false);
END $$;

CREATE OR REPLACE FUNCTION trueup.revoke_credits(workspace_id text, quota text, key text, reason text)
RETURNS trueup.receipt_row LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    is_valid boolean := trueup.is_key(key);
    w trueup.counters := trueup.open_counter(workspace_id COLLATE "default", quota COLLATE "default");
    lot trueup.lots := trueup.lot_with(w.workspace_id, w.quota, key COLLATE "default");
BEGIN
    PERFORM trueup.check_reason(reason);
    IF lot.revoked_at IS NOT NULL THEN
        RETURN trueup.as_receipt(w, true);
    END IF;
    PERFORM trueup.check_spelling(workspace_id) WHERE lot.id IS NULL;
    INSERT INTO trueup.lots (workspace_id, quota, source, key, amount, expires_at, reason, at, revoked_at, revoked_by, revoked_for)
    VALUES (w.workspace_id, w.quota, coalesce(lot.source, 'added'), key, 0, 'infinity', '', w.seen_at, w.seen_at, trueup.actor(), reason)
    ON CONFLICT ON CONSTRAINT a_key_has_one_lot DO UPDATE SET
        revoked_at = excluded.revoked_at, revoked_by = excluded.revoked_by, revoked_for = excluded.revoked_for
    RETURNING * INTO lot;
    RETURN trueup.as_receipt(trueup.save_counter(trueup.take_back(w, lot, lot.amount, reason)), false);
END $$;
