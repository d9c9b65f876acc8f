-- What has to be read at Stripe besides a workspace's subscriptions: a sale that an event named, say. Each such *subject*
-- is a row of trueup.unread, until a read that began after the row was made has been stored. Those who ask only add rows,
-- so they wait for nobody.
--
-- A row with a workspace is read by that workspace's next sync, and stored behind its fence. lookups.sql has the others.
-- billing/sales.py lists the kinds.

-- The stored sales that an id stands for. A payment may have paid several invoices.
CREATE OR REPLACE FUNCTION trueup.sales_known_as(object text) RETURNS SETOF trueup.sales
LANGUAGE sql STABLE ROWS 1 SET enable_seqscan = off SET enable_bitmapscan = on AS $$
    SELECT * FROM trueup.sales WHERE id = object UNION ALL SELECT * FROM trueup.sales WHERE aliases @> ARRAY[object]
$$;

-- Whether it is stored, or about to be.
CREATE OR REPLACE FUNCTION trueup.is_followed(object text) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM trueup.unread WHERE object_id = object AND kind <> 'subscription')
        OR EXISTS (SELECT FROM trueup.bounces WHERE subscription_id = object)
        OR EXISTS (SELECT FROM trueup.sales_known_as(object));
END $$;

-- Those of some subjects, [{kind, id, need}], that matter to this installation. NULL for none.
CREATE OR REPLACE FUNCTION trueup.needed(subjects jsonb) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT jsonb_agg(subject) FROM jsonb_array_elements(subjects) AS subject
        WHERE CASE subject ->> 'need'
            WHEN 'always' THEN true WHEN 'selling' THEN trueup.sells() WHEN 'following' THEN trueup.follows_payments()
        END OR trueup.is_followed(subject ->> 'id')
    );
END $$;

-- For subjects whose event names no customer.
CREATE OR REPLACE FUNCTION trueup.stored_buyer(subjects jsonb) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT min(customer_id) FROM jsonb_array_elements(subjects) AS subject, trueup.sales_known_as(subject ->> 'id'));
END $$;

-- When the timer steps in for a row whose workspace is due anyway. A sync's write sets the time of those that it leaves.
CREATE OR REPLACE FUNCTION trueup.in_hand_until() RETURNS timestamptz LANGUAGE sql STABLE RETURN now() + interval '1 hour';

-- Asks for subjects to be read, for a workspace that the caller makes due, or else by a look-up.
CREATE OR REPLACE FUNCTION trueup.ask_to_read(subjects jsonb, customer text, workspace text, event text, urgent boolean)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO trueup.unread (kind, object_id, workspace_id, event_id, is_urgent, due_at)
    SELECT s.kind, s.id, workspace, event, urgent, CASE
        WHEN workspace IS NOT NULL THEN trueup.in_hand_until()
        WHEN urgent THEN now()
        ELSE now() + interval '2 seconds' -- A sync may show that it is a subscription's invoice.
    END
    FROM jsonb_to_recordset(subjects) AS s (kind text, id text)
    -- Of a customer who has no workspace, only sales are read.
    WHERE workspace IS NOT NULL OR customer IS NULL OR s.kind IN ('session', 'invoice')
        OR EXISTS (SELECT FROM trueup.sales_known_as(s.id));
END $$;

-- Has the next sync of these workspaces look for sales that no event brought. `how` is the cause of that sync. An import
-- relies on the scan for sales, and a request is for what was just bought.
CREATE OR REPLACE FUNCTION trueup.look_for_sales(workspace_ids text[], how text) RETURNS void
LANGUAGE plpgsql SET jit = off SET enable_seqscan = off AS $$
BEGIN
    IF NOT trueup.follows_payments() AND NOT EXISTS (SELECT FROM trueup.bounces) THEN
        RETURN;
    END IF;
    INSERT INTO trueup.unread (kind, object_id, workspace_id, is_urgent, due_at)
    SELECT subject.*, w.workspace_id, how = 'request', trueup.in_hand_until()
    FROM trueup.workspaces AS w, LATERAL (
        SELECT kind, id FROM trueup.sales WHERE customer_id = w.customer_id AND (how <> 'request' OR status = 'unpaid')
        UNION ALL
        SELECT 'bounce', s ->> 'id' FROM jsonb_array_elements(w.subscriptions) AS s WHERE s ? 'bounced'
        UNION ALL
        SELECT CASE how WHEN 'request' THEN 'recent' ELSE 'history' END, w.customer_id WHERE how <> 'import' AND trueup.sells()
    ) AS subject
    WHERE w.workspace_id = ANY (workspace_ids) AND w.customer_id IS NOT NULL
        -- A page that keeps asking while Stripe is away adds nothing.
        AND (w.fence IS NOT NULL OR (
            SELECT true FROM trueup.unread WHERE object_id = subject.id AND kind = subject.kind AND workspace_id || '' = w.workspace_id
            LIMIT 1
        ) IS NULL);
END $$;

-- For add_credits.
CREATE OR REPLACE FUNCTION trueup.ask_about_payment(workspace text, payment text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM trueup.refuse_argument(
        'the payment is not a PaymentIntent''s id',
        'Give one that starts with pi_, such as a Checkout Session''s payment_intent, and not its client secret.'
    ) WHERE payment !~ '^pi_[A-Za-z0-9_]{1,250}$' OR payment ~ '_secret_';
    INSERT INTO trueup.unread (kind, object_id, workspace_id, is_urgent) VALUES ('payment', payment, workspace, true);
END $$;

-- A row about a payment, or about a Checkout Session's invoice, becomes one about each stored sale that it belongs to. That
-- is done only now, since the sale may have been stored after the event came. A payment that nothing follows needs no read,
-- unless it is to find its customer: if it is for a sale, that will be read later, refunds and all.
CREATE OR REPLACE FUNCTION trueup.follow_aliases(row_ids bigint[]) RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    u trueup.unread;
    sales bigint[];
BEGIN
    FOR u IN SELECT * FROM trueup.unread WHERE id = ANY (row_ids) AND kind IN ('payment', 'charge', 'invoice') LOOP
        WITH added AS (
            INSERT INTO trueup.unread (kind, object_id, workspace_id, event_id, is_urgent, at, due_at, attempts)
            SELECT kind, id, u.workspace_id, u.event_id, u.is_urgent, u.at, u.due_at, u.attempts
            FROM trueup.sales_known_as(u.object_id) WHERE id <> u.object_id
            RETURNING id
        )
        SELECT array_agg(id) INTO sales FROM added;
        row_ids := row_ids || sales;
        DELETE FROM trueup.unread WHERE id = u.id AND NOT EXISTS (SELECT FROM trueup.lots_paid_by(u.object_id))
            AND (sales IS NOT NULL OR (u.workspace_id IS NOT NULL AND u.kind <> 'invoice'));
    END LOOP;
    RETURN row_ids;
END $$;

-- Rows as a worker takes them: [{kind, id, rows, is_urgent}], each subject once.
CREATE OR REPLACE FUNCTION trueup.as_reads(row_ids bigint[], cap integer) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    row_ids := trueup.follow_aliases(row_ids);
    RETURN (
        SELECT coalesce(jsonb_agg(each), '[]') FROM (
            SELECT kind, object_id AS id, array_agg(id ORDER BY id) AS rows, bool_or(is_urgent) AS is_urgent
            FROM trueup.unread WHERE id = ANY (row_ids)
            GROUP BY 1, 2 ORDER BY min(attempts), bool_or(is_urgent) DESC, max(id) DESC LIMIT cap
        ) AS each
    );
END $$;

-- What a workspace's sync is to read. It is only so much, so that it fits into the lease; further syncs take the rest.
CREATE OR REPLACE FUNCTION trueup.take_unread(workspace text) RETURNS jsonb
LANGUAGE plpgsql SET lock_timeout = '2s' SET jit = off SET enable_seqscan = off AS $$
DECLARE
    row_ids bigint[];
    reads jsonb := '[]';
BEGIN
    WHILE reads = '[]' LOOP -- All of a batch may turn out to need no read.
        row_ids := ARRAY(SELECT id FROM trueup.unread WHERE workspace_id = workspace ORDER BY attempts, id DESC LIMIT 200);
        EXIT WHEN row_ids = '{}';
        reads := trueup.as_reads(row_ids, 8);
    END LOOP;
    RETURN reads;
END $$;

-- Ends a read, {rows, error, error_kind, permission}, and returns whether it succeeded. One that failed is tried again,
-- ever less often. Only what Stripe has not known for a day is given up: until then, the key may be the wrong one.
CREATE OR REPLACE FUNCTION trueup.end_read(read jsonb) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    row_ids bigint[] := ARRAY(SELECT jsonb_array_elements(read -> 'rows')::bigint);
    is_unknown boolean := read ->> 'error_kind' = 'not_found';
    granted text[];
BEGIN
    IF read ->> 'error' IS NULL THEN
        WITH gone AS (DELETE FROM trueup.unread WHERE id = ANY (row_ids) RETURNING permission)
        SELECT array_agg(permission) FILTER (WHERE permission IS NOT NULL) INTO granted FROM gone;
        -- The key has a permission that it lacked, so the others that wait for it need not wait any longer.
        UPDATE trueup.unread SET due_at = now() WHERE granted IS NOT NULL AND id = ANY (ARRAY(
            SELECT id FROM trueup.unread WHERE permission = ANY (granted) AND error IS NOT NULL AND due_at > now()
            LIMIT 100 FOR NO KEY UPDATE SKIP LOCKED
        ));
        RETURN true;
    END IF;
    DELETE FROM trueup.unread WHERE id = ANY (row_ids) AND (
        (is_unknown AND (kind IN ('subscription', 'payer') OR at < now() - interval '1 day'))
        OR (kind IN ('subscription', 'payer') AND attempts >= trueup.stuck_after()) -- The account scan finds that change.
        OR id > (SELECT min(each) FROM unnest(row_ids) AS each)
    );
    UPDATE trueup.unread SET
        attempts = attempts + 1, error = read ->> 'error', permission = read ->> 'permission',
        due_at = now() + CASE
            WHEN is_unknown THEN make_interval(secs => 4 ^ least(attempts, 8))
            ELSE least(make_interval(secs => 2 ^ least(attempts, 20)), interval '10 minutes' + (now() - at) / 20)
        END
    WHERE id = ANY (row_ids);
    RETURN false;
END $$;

CREATE OR REPLACE FUNCTION trueup.unread_is_due(by_lookup boolean, urgent boolean) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM trueup.unread WHERE (workspace_id IS NULL) = by_lookup AND is_urgent = urgent AND due_at <= now());
END $$;

-- Makes workspaces due for the rows whose time has come, and returns whether there may be more. The rows of one that has
-- no customer go to a look-up.
CREATE OR REPLACE FUNCTION trueup.wake_for_unread() RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = '2s' SET jit = off SET enable_seqscan = off AS $$
DECLARE
    cap CONSTANT integer := 200;
    urgent boolean;
    woken text[];
    has_more boolean := false;
BEGIN
    FOREACH urgent IN ARRAY ARRAY[true, false] LOOP
        WITH taken AS (
            SELECT id, (SELECT customer_id FROM trueup.workspaces WHERE workspace_id = u.workspace_id) IS NOT NULL AS is_linked
            FROM trueup.unread AS u WHERE (workspace_id IS NULL) = false AND is_urgent = urgent AND due_at <= now()
            ORDER BY due_at LIMIT cap FOR NO KEY UPDATE SKIP LOCKED
        ), moved AS (
            UPDATE trueup.unread AS u SET
                workspace_id = CASE WHEN is_linked THEN workspace_id END,
                due_at = CASE WHEN is_linked THEN trueup.in_hand_until() ELSE due_at END,
                is_urgent = is_urgent AND attempts < trueup.stuck_after()
            FROM taken WHERE u.id = taken.id RETURNING workspace_id
        )
        SELECT array_agg(workspace_id) INTO woken FROM moved;
        PERFORM trueup.mark_due(woken, 'sale', urgent) WHERE woken IS NOT NULL;
        has_more := has_more OR (cardinality(woken) = cap) IS TRUE;
    END LOOP;
    RETURN has_more;
END $$;
