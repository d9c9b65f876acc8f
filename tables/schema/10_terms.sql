-- Small terms that the other files share.
--
-- This folder holds today's functions and views. Edit them in place: `trueup migrate` installs the files in order, in
-- one transaction. It fills each name in double braces from the Python code, where that value has its home.
--
-- A function that a gateway or worker calls sets lock_timeout, so that it ends even if its caller has died. Those that
-- read the queue also turn sequential scans off, because a plan made while it was empty must survive a backlog.

CREATE OR REPLACE FUNCTION trueup.has_ended(status text) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN status = ANY ({{ENDED}});

CREATE OR REPLACE FUNCTION trueup.is_customer_id(id text) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN coalesce(id ~ ('^' || {{CUSTOMER_ID}} || '$'), false);

CREATE OR REPLACE FUNCTION trueup.check_workspace_id(workspace_id text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF workspace_id IS NULL OR length(workspace_id) NOT BETWEEN 1 AND 255 THEN
        RAISE EXCEPTION 'a workspace id must have 1 to 255 characters' USING ERRCODE = 'invalid_parameter_value';
    END IF;
END $$;

-- After this many failures in a row, a workspace is stuck.
CREATE OR REPLACE FUNCTION trueup.stuck_after() RETURNS integer LANGUAGE sql IMMUTABLE RETURN 8;

-- Tells listening applications that an entitlement has changed. An empty id means every workspace.
CREATE OR REPLACE FUNCTION trueup.announce(workspace_id text) RETURNS void
LANGUAGE sql RETURN pg_notify('trueup_entitlements', workspace_id);
