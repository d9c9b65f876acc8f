-- The public functions again, for workspace ids that are not text.

DO $$
DECLARE
    id_type text;
BEGIN
    FOREACH id_type IN ARRAY ARRAY['uuid', 'bigint'] LOOP
        EXECUTE format($functions$
            CREATE OR REPLACE FUNCTION trueup.entitlement(workspace_id %1$s) RETURNS trueup.entitlements
                LANGUAGE sql STABLE RETURN trueup.entitlement(workspace_id::text);
            CREATE OR REPLACE FUNCTION trueup.link_customer(workspace_id %1$s, customer_id text) RETURNS bigint
                LANGUAGE sql RETURN trueup.link_customer(workspace_id::text, customer_id);
            CREATE OR REPLACE FUNCTION trueup.unlink_customer(workspace_id %1$s) RETURNS void
                LANGUAGE sql RETURN trueup.unlink_customer(workspace_id::text);
            CREATE OR REPLACE FUNCTION trueup.request_sync(workspace_id %1$s) RETURNS bigint
                LANGUAGE sql RETURN trueup.request_sync(workspace_id::text);
            CREATE OR REPLACE FUNCTION trueup.lock_limit(workspace_id %1$s, resource text) RETURNS bigint
                LANGUAGE sql RETURN trueup.lock_limit(workspace_id::text, resource);
        $functions$, id_type);
    END LOOP;
END $$;
