-- Adding credits, and taking them back. docs/sql.md describes each function.
--
-- A lot's row stays for ever, so that its key adds only once. One that was revoked before it was added has the amount 0.

CREATE OR REPLACE FUNCTION trueup.add_credits(
    workspace_id text, quota text, amount bigint, key text, reason text, expires_at timestamptz DEFAULT NULL
) RETURNS trueup.receipt_row LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    is_valid boolean := trueup.is_amount(amount, 1, ', from 1. To take credits back, call trueup.revoke_credits.')
        AND trueup.is_key(key);
    w trueup.counters := trueup.open_counter(workspace_id COLLATE "default", quota COLLATE "default");
    lot trueup.lots := trueup.added_lot(w, key COLLATE "default");
    ends timestamptz := coalesce(expires_at, 'infinity');
    differs text := CASE
        WHEN lot.amount <> amount THEN format('the amount %s', lot.amount)
        WHEN lot.expires_at <> ends THEN coalesce('the expiry ' || nullif(lot.expires_at, 'infinity'), 'no expiry')
        WHEN lot.reason <> reason COLLATE "default" THEN 'another reason'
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

    INSERT INTO trueup.lots (workspace_id, quota, source, key, amount, expires_at, reason, at, actor)
    VALUES (w.workspace_id, w.quota, 'added', key, amount, ends, reason, w.seen_at, session_user)
    ON CONFLICT ON CONSTRAINT a_key_has_one_lot DO UPDATE SET
        amount = excluded.amount, expires_at = excluded.expires_at, reason = excluded.reason, at = excluded.at, actor = excluded.actor
    RETURNING * INTO lot;
    w := trueup.tallied(w, lot, 0);
    w.early_overage := w.overage;
    IF lot.revoked_at IS NULL THEN
        w := trueup.with_debts_paid(w);
    END IF;
    PERFORM trueup.announce_credits(w, lot, 'added', amount), trueup.remind(w, 'credits', lot.id, ends);
    IF lot.revoked_at IS NOT NULL THEN
        w := trueup.take_back(w, lot, amount);
    END IF;
    RETURN trueup.as_receipt(trueup.save_counter(w), false);
END $$;

CREATE OR REPLACE FUNCTION trueup.revoke_credits(workspace_id text, quota text, key text, reason text)
RETURNS trueup.receipt_row LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    is_valid boolean := trueup.is_key(key);
    w trueup.counters := trueup.open_counter(workspace_id COLLATE "default", quota COLLATE "default");
    lot trueup.lots := trueup.added_lot(w, key COLLATE "default");
BEGIN
    PERFORM trueup.check_reason(reason);
    IF lot.revoked_at IS NOT NULL THEN
        RETURN trueup.as_receipt(w, true);
    END IF;
    PERFORM trueup.check_spelling(workspace_id) WHERE lot.id IS NULL;
    INSERT INTO trueup.lots (workspace_id, quota, source, key, amount, expires_at, reason, at, revoked_at, revoked_by, revoked_for)
    VALUES (w.workspace_id, w.quota, 'added', key, 0, 'infinity', '', w.seen_at, w.seen_at, session_user, reason)
    ON CONFLICT ON CONSTRAINT a_key_has_one_lot DO UPDATE SET
        revoked_at = excluded.revoked_at, revoked_by = excluded.revoked_by, revoked_for = excluded.revoked_for
    RETURNING * INTO lot;
    RETURN trueup.as_receipt(trueup.save_counter(trueup.take_back(w, lot, lot.amount)), false);
END $$;
