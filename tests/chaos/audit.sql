-- Installed in the run's own database. Each entry commits with the change that it records, so no crash parts them.
CREATE SCHEMA chaos;

CREATE TABLE chaos.writes (
    id bigint GENERATED ALWAYS AS IDENTITY, -- drawn under the workspace's row lock
    kind text,
    workspace text,
    customer text,
    began float8,
    at float8,
    plan text,
    seats bigint,
    synced_at float8,
    synced_revision bigint,
    request_id text,
    cause text,
    subscriptions jsonb,
    dates jsonb,
    was_claimed boolean,
    listed_from float8,
    listing text,
    stays_due boolean,
    PRIMARY KEY (workspace, id)
);

-- A listing confirms rows without writing them. These are the rows as it vouched for them, under its date.
CREATE TABLE chaos.confirmations (LIKE chaos.writes INCLUDING IDENTITY);

CREATE FUNCTION chaos.note_confirmations(only_this text) RETURNS void LANGUAGE sql AS $$
    INSERT INTO chaos.confirmations (kind, workspace, customer, at, plan, seats, synced_at, subscriptions)
    SELECT 'confirmation', workspace_id, customer_id, date_part('epoch', clock_timestamp()), coalesce(plan, 'free'),
           seats, date_part('epoch', last.at), subscriptions
    FROM trueup.workspaces AS w, trueup.last_sync(w) AS last
    WHERE workspace_id = coalesce(only_this, workspace_id) AND last.at IS DISTINCT FROM w.synced_at
$$;

-- Each listing's pages are all read after this.
CREATE TABLE chaos.listings (name text, opened_at float8);

CREATE FUNCTION chaos.note_listing() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_TABLE_NAME = 'scan' THEN
        INSERT INTO chaos.listings VALUES (NEW.name, date_part('epoch', clock_timestamp()));
    ELSE
        PERFORM chaos.note_confirmations(NULL);
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER note_listing AFTER INSERT ON trueup.scan FOR EACH ROW EXECUTE FUNCTION chaos.note_listing();
CREATE TRIGGER note_listing AFTER INSERT OR UPDATE ON trueup.listing FOR EACH ROW EXECUTE FUNCTION chaos.note_listing();

CREATE FUNCTION chaos.note_write() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    kind text := CASE
        WHEN NEW.customer_id IS NULL THEN 'unlink'
        WHEN OLD.customer_id IS NULL THEN 'link'
        WHEN (NEW.request_id, NEW.subscriptions, NEW.dates, NEW.synced_revision)
            IS NOT DISTINCT FROM (OLD.request_id, OLD.subscriptions, OLD.dates, OLD.synced_revision) THEN 'confirmation'
        WHEN NEW.request_id IS NOT NULL THEN 'sync'
        WHEN NEW.subscriptions = OLD.subscriptions THEN 'stand_in'
        ELSE 'failure'
    END;
    listing text := (SELECT name FROM trueup.scan WHERE started_at = NEW.synced_at AND kind IN ('stand_in', 'failure'));
    -- A listing also answers the marks that had yet to reach the row.
    cause text := (
        SELECT min(i.cause) FROM trueup.inbox AS i
        WHERE workspace_id = NEW.workspace_id AND event_id IS NOT NULL AND listing IS NOT NULL
    );
BEGIN
    INSERT INTO chaos.writes VALUES (
        DEFAULT, kind,
        NEW.workspace_id, NEW.customer_id, date_part('epoch', now()), date_part('epoch', clock_timestamp()),
        coalesce(NEW.plan, 'free'), NEW.seats, date_part('epoch', NEW.synced_at), NEW.synced_revision,
        NEW.request_id, coalesce(cause, OLD.cause), NEW.subscriptions, NEW.dates, OLD.fence IS NOT NULL,
        (SELECT max(opened_at) FROM chaos.listings WHERE name = listing), listing, NEW.due_at IS NOT NULL
    );
    PERFORM chaos.note_confirmations(NEW.workspace_id);
    RETURN NULL;
END $$;
CREATE TRIGGER note_write AFTER UPDATE ON trueup.workspaces FOR EACH ROW
    WHEN (
        (NEW.customer_id, NEW.subscriptions, NEW.dates, NEW.plan, NEW.seats) IS DISTINCT FROM
            (OLD.customer_id, OLD.subscriptions, OLD.dates, OLD.plan, OLD.seats)
        OR (NEW.synced_at, NEW.synced_revision, NEW.request_id) IS DISTINCT FROM
            (OLD.synced_at, OLD.synced_revision, OLD.request_id)
    )
    EXECUTE FUNCTION chaos.note_write();

-- Who made each workspace's last claim, so that a fault can be aimed. A worker's DATABASE_URL sets its name.
CREATE TABLE chaos.claims (workspace text PRIMARY KEY, worker text);

CREATE FUNCTION chaos.note_claim() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO chaos.claims VALUES (NEW.workspace_id, current_setting('chaos.worker', true))
    ON CONFLICT (workspace) DO UPDATE SET worker = excluded.worker;
    RETURN NULL;
END $$;
CREATE TRIGGER note_claim AFTER UPDATE OF claimed_at ON trueup.workspaces
    FOR EACH ROW EXECUTE FUNCTION chaos.note_claim();

-- The same for each customer's last batch of overage.
CREATE FUNCTION chaos.note_batch() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO chaos.claims VALUES (NEW.customer_id, current_setting('chaos.worker', true))
    ON CONFLICT (workspace) DO UPDATE SET worker = excluded.worker;
    RETURN NULL;
END $$;
CREATE TRIGGER note_batch AFTER UPDATE ON trueup.meter_customers
    FOR EACH ROW WHEN (NEW.fence IS NOT NULL AND NEW.fence IS DISTINCT FROM OLD.fence) EXECUTE FUNCTION chaos.note_batch();

-- Thin events that came in before their customer was known.
CREATE TABLE chaos.ownerless (event_id text PRIMARY KEY);

CREATE FUNCTION chaos.note_ownerless() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO chaos.ownerless VALUES (NEW.event_id);
    RETURN NULL;
END $$;
CREATE TRIGGER note_ownerless AFTER INSERT ON trueup.events
    FOR EACH ROW WHEN (NEW.customer_id IS NULL) EXECUTE FUNCTION chaos.note_ownerless();

-- Stops the publisher of the changes topic with a chosen workspace's value in hand, while a fault holds that lock.
ALTER FUNCTION trueup.topic_value RENAME TO ungated_topic_value;
CREATE FUNCTION trueup.topic_value(id bigint, entitlement jsonb) RETURNS text LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    IF entitlement ->> 'workspace_id' LIKE 'watched%' THEN
        PERFORM set_config('application_name', current_setting('chaos.worker', true), true);
        PERFORM pg_advisory_xact_lock_shared(hashtext(entitlement ->> 'workspace_id'));
    END IF;
    RETURN trueup.ungated_topic_value(id, entitlement);
END $$;

-- Each lot that was bought, as it is at each commit that has changed what it is worth.
CREATE TABLE chaos.lot_writes (at float8, workspace text, key text, amount bigint, taken_back bigint);

CREATE FUNCTION chaos.note_lot() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO chaos.lot_writes SELECT date_part('epoch', clock_timestamp()), workspace_id, key, amount, taken_back
    FROM trueup.lots WHERE id = NEW.id AND NOT is_waiting;
    RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER note_lot AFTER INSERT OR UPDATE OF taken_back ON trueup.lots INITIALLY DEFERRED
    FOR EACH ROW WHEN (NEW.is_paid) EXECUTE FUNCTION chaos.note_lot();

-- The scan for sales would mend whatever events got wrong. So it passes over half of the buyers, who change nothing quietly.
CREATE FUNCTION chaos.pass_over() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
CREATE TRIGGER pass_over BEFORE INSERT ON trueup.unread FOR EACH ROW
    WHEN (NEW.workspace_id LIKE 'told_buyer%' AND NOT NEW.is_urgent AND NEW.event_id IS NULL AND NEW.attempts = 0)
    EXECUTE FUNCTION chaos.pass_over();

-- A batch in doubt waits this long for Stripe's summary, which ends at a whole minute. The run would not wait the usual five.
CREATE OR REPLACE FUNCTION trueup.summary_lag() RETURNS interval LANGUAGE sql IMMUTABLE RETURN interval '61 seconds';
