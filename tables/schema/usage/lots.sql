-- Lots of credits, and debt. For each lot:
--
--   amount = spent + taken_back + what is left
--
-- What is left is remaining until the lot expires, and expired afterwards. If it is negative, it is the lot's debt.
-- trueup.draws says who spent what of a lot: a window, by its id, or another lot whose debt it paid, by minus that one's id.

CREATE OR REPLACE FUNCTION trueup.left_in(lot trueup.lots) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN lot.amount - lot.spent - lot.taken_back;

CREATE OR REPLACE FUNCTION trueup.as_lot_row(lot trueup.lots, moment timestamptz) RETURNS trueup.lot_row
LANGUAGE sql IMMUTABLE RETURN ROW(
    lot.quota, CASE WHEN lot.source <> 'rollover' THEN lot.key END, lot.source, lot.amount, lot.spent, lot.taken_back,
    CASE WHEN lot.expires_at > moment THEN greatest(trueup.left_in(lot), 0) ELSE 0 END, nullif(lot.expires_at, 'infinity'),
    lot.payment, lot.reason, lot.at, lot.actor
)::trueup.lot_row;

-- The lots that had something left at `moment`, in the order of spending.
CREATE OR REPLACE FUNCTION trueup.usable_lots(workspace text, name text, moment timestamptz) RETURNS SETOF trueup.lots
LANGUAGE sql STABLE AS $$
    SELECT * FROM trueup.lots WHERE (workspace_id, quota, sign) = (workspace, name, 1) AND expires_at > moment
    ORDER BY expires_at, is_paid, id
$$;

-- All of a workspace's. Their index serves only a query that names `sign`.
CREATE OR REPLACE FUNCTION trueup.lots_of(workspace text) RETURNS SETOF trueup.lots LANGUAGE sql STABLE AS $$
    SELECT * FROM trueup.lots WHERE workspace_id = workspace AND sign >= -1
$$;

CREATE OR REPLACE FUNCTION trueup.lots_in_debt(workspace text, name text) RETURNS SETOF trueup.lots LANGUAGE sql STABLE AS $$
    SELECT * FROM trueup.lots WHERE (workspace_id, quota, sign) = (workspace, name, -1) ORDER BY expires_at, is_paid, id
$$;

-- A counter with the totals of its lots, of which `changed` replace their rows.
CREATE OR REPLACE FUNCTION trueup.with_credits(INOUT w trueup.counters, changed trueup.lots[]) LANGUAGE plpgsql STABLE AS $$
BEGIN
    SELECT coalesce(sum(units) FILTER (WHERE units > 0), 0), coalesce(-sum(units) FILTER (WHERE units < 0), 0),
           nullif(min(expires_at) FILTER (WHERE units > 0), 'infinity')
    INTO w.credits, w.owed, w.next_expiry
    FROM (
        SELECT trueup.left_in(lot), expires_at FROM (
            SELECT * FROM trueup.usable_lots(w.workspace_id, w.quota, w.seen_at)
            UNION ALL SELECT * FROM trueup.lots_in_debt(w.workspace_id, w.quota)
        ) AS lot
        WHERE changed = '{}' OR id NOT IN (SELECT id FROM unnest(changed) WHERE id IS NOT NULL)
        UNION ALL
        SELECT trueup.left_in(lot), expires_at FROM unnest(changed) AS lot WHERE expires_at > w.seen_at OR trueup.left_in(lot) < 0
    ) AS each (units, expires_at);
    w.valid_until := least(w.valid_until, w.next_expiry);
END $$;

CREATE OR REPLACE FUNCTION trueup.first_expiry(w trueup.counters) RETURNS timestamptz LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT nullif(expires_at, 'infinity') FROM trueup.usable_lots(w.workspace_id, w.quota, w.seen_at) LIMIT 1);
END $$;

-- Keeps a counter's totals in step with a lot that has changed, and had `was` left. A next_expiry of -infinity is looked up
-- when the counter is saved.
CREATE OR REPLACE FUNCTION trueup.tallied(INOUT w trueup.counters, lot trueup.lots, was bigint) LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    has bigint := trueup.left_in(lot);
BEGIN
    IF lot.expires_at > w.seen_at THEN
        w.credits := w.credits + greatest(has, 0) - greatest(was, 0);
    END IF;
    IF has <= 0 OR was <= 0 THEN
        w.owed := w.owed + least(was, 0) - least(has, 0);
        IF lot.expires_at > w.seen_at AND lot.expires_at < 'infinity' THEN
            w.next_expiry := '-infinity';
            w.valid_until := least(w.valid_until, lot.expires_at);
        END IF;
    END IF;
END $$;

-- Adds to what a lot has spent, or takes from it.
CREATE OR REPLACE FUNCTION trueup.spend(INOUT w trueup.counters, lot_id bigint, units bigint) LANGUAGE plpgsql AS $$
DECLARE
    lot trueup.lots;
BEGIN
    UPDATE trueup.lots SET spent = spent + units WHERE id = lot_id RETURNING * INTO lot;
    IF FOUND THEN -- Rollover that expired long ago has been pruned.
        w := trueup.tallied(w, lot, trueup.left_in(lot) + units);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION trueup.as_draw(lot trueup.lots, spender bigint, is_movable boolean, units bigint) RETURNS trueup.draws
LANGUAGE sql IMMUTABLE
RETURN ROW(lot.workspace_id, lot.quota, spender, is_movable, lot.expires_at, lot.is_paid, lot.id, units)::trueup.draws;

-- Adds to a draw, or takes from it, and returns by how much: it does not go below nothing.
CREATE OR REPLACE FUNCTION trueup.add_draw(d trueup.draws) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    row_id tid;
    total bigint;
BEGIN
    INSERT INTO trueup.draws AS had SELECT d.* ON CONFLICT ON CONSTRAINT draws_pkey DO UPDATE SET units = had.units + d.units
    RETURNING ctid, units INTO row_id, total;
    IF total > 0 THEN
        RETURN d.units;
    END IF;
    DELETE FROM trueup.draws WHERE ctid = row_id;
    RETURN d.units - total;
END $$;

-- Undoes some of a draw. If other lots have paid this one's debt, they get their credits back before it does.
CREATE OR REPLACE FUNCTION trueup.undraw(INOUT w trueup.counters, d trueup.draws, units bigint) LANGUAGE plpgsql AS $$
DECLARE
    debt bigint := (SELECT greatest(-trueup.left_in(lot), 0) FROM trueup.lots AS lot WHERE id = d.lot_id);
    payment trueup.draws;
    repaid bigint;
BEGIN
    d.units := -units;
    units := -trueup.add_draw(d);
    FOR payment IN SELECT * FROM trueup.draws WHERE (workspace_id, quota, spender) = (d.workspace_id, d.quota, -d.lot_id) LOOP
        repaid := least(payment.units, units - debt);
        EXIT WHEN repaid <= 0;
        w := trueup.undraw(w, payment, repaid);
        units := units - repaid;
    END LOOP;
    w := trueup.spend(w, d.lot_id, -units);
END $$;

-- Pays off the lots' debts, and then the window's overrun. Rollover pays none: it is the included amount.
CREATE OR REPLACE FUNCTION trueup.with_debts_paid(INOUT w trueup.counters) LANGUAGE plpgsql AS $$
DECLARE
    lot trueup.lots;
    debtor trueup.lots;
    paid bigint;
BEGIN
    IF w.credits = 0 OR w.owed + w.overrun = 0 THEN
        RETURN;
    END IF;
    FOR lot IN SELECT * FROM trueup.usable_lots(w.workspace_id, w.quota, w.seen_at) WHERE source <> 'rollover' LOOP
        WHILE trueup.left_in(lot) > 0 AND w.owed + w.overrun > 0 LOOP
            SELECT * INTO debtor FROM trueup.lots_in_debt(w.workspace_id, w.quota) LIMIT 1;
            paid := least(trueup.left_in(lot), coalesce(-trueup.left_in(debtor), w.overrun));
            EXIT WHEN paid = 0; -- Only if the counter's total is wrong. That must not hang the application's transaction.
            PERFORM trueup.add_draw(trueup.as_draw(lot, coalesce(-debtor.id, w.id), true, paid));
            w := trueup.spend(w, lot.id, paid);
            lot.spent := lot.spent + paid;
            IF debtor.id IS NOT NULL THEN
                w := trueup.spend(w, debtor.id, -paid);
            ELSE
                w.overrun := w.overrun - paid;
                w.from_credits := w.from_credits + paid;
            END IF;
        END LOOP;
        EXIT WHEN w.owed + w.overrun = 0;
    END LOOP;
END $$;

-- Gives other lots back what they paid of this one's debt, as far as it has something left again.
CREATE OR REPLACE FUNCTION trueup.with_payers_repaid(INOUT w trueup.counters, lot trueup.lots) LANGUAGE plpgsql AS $$
DECLARE
    payment trueup.draws;
    repaid bigint;
BEGIN
    FOR payment IN SELECT * FROM trueup.draws WHERE (workspace_id, quota, spender) = (w.workspace_id, w.quota, -lot.id) LOOP
        repaid := least(payment.units, trueup.left_in(lot));
        EXIT WHEN repaid <= 0;
        w := trueup.spend(trueup.undraw(w, payment, repaid), lot.id, repaid);
        lot.spent := lot.spent + repaid;
    END LOOP;
END $$;

-- Sets how much of a lot has been taken back, and tells the feed why. All of one that was revoked is.
CREATE OR REPLACE FUNCTION trueup.take_back(INOUT w trueup.counters, lot trueup.lots, total bigint, why text)
LANGUAGE plpgsql AS $$
DECLARE
    more bigint := CASE WHEN lot.revoked_at IS NULL THEN total ELSE lot.amount END - lot.taken_back;
BEGIN
    IF more = 0 THEN
        RETURN;
    END IF;
    UPDATE trueup.lots SET taken_back = taken_back + more WHERE id = lot.id RETURNING * INTO lot;
    w := trueup.tallied(w, lot, trueup.left_in(lot) + more);
    IF more > 0 THEN
        lot.reason := coalesce(lot.revoked_for, why);
    ELSE
        w := trueup.with_payers_repaid(w, lot);
        w.early_overage := w.overage;
    END IF;
    w := trueup.with_debts_paid(w);
    PERFORM trueup.announce_credits(w, lot, CASE WHEN more > 0 THEN 'taken_back' ELSE 'restored' END, abs(more));
END $$;

-- Stores a lot that is new, or that until now was only revoked or waiting for its payment. It may come with some of it
-- taken back. One that still waits has all of it taken back, and is no news.
CREATE OR REPLACE FUNCTION trueup.add_lot(INOUT w trueup.counters, lot trueup.lots, why text) LANGUAGE plpgsql AS $$
DECLARE
    taken bigint := lot.taken_back;
BEGIN
    INSERT INTO trueup.lots
        (workspace_id, quota, source, key, amount, taken_back, expires_at, is_paid, payment, is_waiting, reason, at, actor)
    VALUES (
        w.workspace_id, w.quota, lot.source, lot.key, lot.amount, CASE WHEN lot.is_waiting THEN lot.amount ELSE 0 END,
        lot.expires_at, lot.is_paid, lot.payment, lot.is_waiting, lot.reason, lot.at, lot.actor
    )
    ON CONFLICT ON CONSTRAINT a_key_has_one_lot DO UPDATE SET
        amount = excluded.amount, taken_back = excluded.taken_back, expires_at = excluded.expires_at, is_paid = excluded.is_paid,
        payment = excluded.payment, is_waiting = excluded.is_waiting, reason = excluded.reason, at = excluded.at,
        actor = excluded.actor
    RETURNING * INTO lot;
    IF lot.is_waiting THEN
        RETURN;
    END IF;
    w := trueup.tallied(w, lot, 0);
    w.early_overage := w.overage;
    IF taken = 0 AND lot.revoked_at IS NULL THEN
        w := trueup.with_debts_paid(w);
    END IF;
    PERFORM trueup.announce_credits(w, lot, 'added', lot.amount), trueup.remind(w, 'credits', lot.id, lot.expires_at);
    w := trueup.take_back(w, lot, taken, why);
END $$;

-- The lot that has this key, whether it was added or bought.
CREATE OR REPLACE FUNCTION trueup.lot_with(workspace text, name text, wanted text, OUT lot trueup.lots) LANGUAGE plpgsql STABLE AS $$
BEGIN
    SELECT * INTO lot FROM trueup.lots
    WHERE (key, workspace_id, quota) = (wanted, workspace, name) AND source = ANY ('{added,purchase}');
END $$;
