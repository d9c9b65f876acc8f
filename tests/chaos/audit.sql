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
    PRIMARY KEY (workspace, id)
);

CREATE FUNCTION chaos.note_write() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO chaos.writes VALUES (
        DEFAULT,
        CASE
            WHEN NEW.customer_id IS NULL THEN 'unlink'
            WHEN OLD.customer_id IS NULL THEN 'link'
            WHEN (NEW.request_id, NEW.subscriptions) = (OLD.request_id, OLD.subscriptions) THEN 'confirmation'
            ELSE 'sync'
        END,
        NEW.workspace_id, NEW.customer_id, date_part('epoch', now()), date_part('epoch', clock_timestamp()),
        coalesce(NEW.plan, 'free'), NEW.seats, date_part('epoch', NEW.synced_at), NEW.synced_revision,
        NEW.request_id, OLD.cause
    );
    RETURN NULL;
END $$;
CREATE TRIGGER note_write AFTER UPDATE ON trueup.workspaces FOR EACH ROW
    WHEN (
        (NEW.customer_id, NEW.subscriptions, NEW.plan, NEW.seats, NEW.synced_at, NEW.synced_revision, NEW.request_id)
        IS DISTINCT FROM
        (OLD.customer_id, OLD.subscriptions, OLD.plan, OLD.seats, OLD.synced_at, OLD.synced_revision, OLD.request_id)
    )
    EXECUTE FUNCTION chaos.note_write();

-- Who made each workspace's last claim, so that a fault can be aimed. A worker's DATABASE_URL sets its name.
CREATE TABLE chaos.claims (workspace text PRIMARY KEY, worker text);

CREATE FUNCTION chaos.note_claim() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO chaos.claims VALUES (NEW.workspace_id, current_setting('chaos.worker'))
    ON CONFLICT (workspace) DO UPDATE SET worker = excluded.worker;
    RETURN NULL;
END $$;
CREATE TRIGGER note_claim AFTER UPDATE OF claimed_at ON trueup.workspaces
    FOR EACH ROW EXECUTE FUNCTION chaos.note_claim();

-- Thin events that came in before their customer was known.
CREATE TABLE chaos.ownerless (event_id text PRIMARY KEY);

CREATE FUNCTION chaos.note_ownerless() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO chaos.ownerless VALUES (NEW.event_id);
    RETURN NULL;
END $$;
CREATE TRIGGER note_ownerless AFTER INSERT ON trueup.events
    FOR EACH ROW WHEN (NEW.customer_id IS NULL) EXECUTE FUNCTION chaos.note_ownerless();
