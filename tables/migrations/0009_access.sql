-- The public functions for other id types, and who may call what. `trueup migrate` revokes PUBLIC's right to execute.

DO $$
DECLARE
    id_type text;
BEGIN
    FOREACH id_type IN ARRAY ARRAY['uuid', 'bigint'] LOOP
        EXECUTE format($functions$
            CREATE FUNCTION trueup.entitlement(workspace_id %1$s) RETURNS trueup.entitlements
                LANGUAGE sql STABLE RETURN trueup.entitlement(workspace_id::text);
            CREATE FUNCTION trueup.link_customer(workspace_id %1$s, customer_id text) RETURNS bigint
                LANGUAGE sql RETURN trueup.link_customer(workspace_id::text, customer_id);
            CREATE FUNCTION trueup.unlink_customer(workspace_id %1$s) RETURNS void
                LANGUAGE sql RETURN trueup.unlink_customer(workspace_id::text);
            CREATE FUNCTION trueup.request_sync(workspace_id %1$s) RETURNS bigint
                LANGUAGE sql RETURN trueup.request_sync(workspace_id::text);
            CREATE FUNCTION trueup.lock_limit(workspace_id %1$s, resource text) RETURNS bigint
                LANGUAGE sql RETURN trueup.lock_limit(workspace_id::text, resource);
        $functions$, id_type);
    END LOOP;
END $$;

CREATE FUNCTION trueup.grant_access(role name, profile text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    application text[] := '{entitlement,link_customer,unlink_customer,request_sync,lock_limit}';
    functions text[] := CASE profile
        WHEN 'application' THEN application
        WHEN 'migrations' THEN application || '{enforce_limit,stop_enforcing_limit,check_enforceable,refuse_growth}'
        WHEN 'monitoring' THEN '{entitlement,current_figures,current_totals,stuck_after,derive}'
    END;
    signature regprocedure;
BEGIN
    IF functions IS NULL THEN
        RAISE EXCEPTION 'there is no profile %', quote_nullable(profile)
            USING ERRCODE = 'invalid_parameter_value', HINT = 'Use application, migrations or monitoring.';
    ELSIF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = role) THEN
        RAISE EXCEPTION 'there is no role %', quote_nullable(role)
            USING ERRCODE = 'undefined_object', HINT = 'Create it first, with CREATE ROLE.';
    END IF;
    EXECUTE format('GRANT USAGE ON SCHEMA trueup TO %1$I; GRANT SELECT ON trueup.entitlements TO %1$I', role);
    FOR signature IN SELECT oid FROM pg_proc WHERE pronamespace = 'trueup'::regnamespace AND proname = ANY (functions)
    LOOP
        EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO %I', signature, role);
    END LOOP;
    IF profile = 'migrations' THEN
        EXECUTE format(
            'GRANT USAGE, CREATE ON SCHEMA trueup_limits TO %1$I; GRANT SELECT ON trueup.enforced_limits TO %1$I', role
        );
    ELSIF profile = 'monitoring' THEN
        EXECUTE format('GRANT SELECT ON ALL TABLES IN SCHEMA trueup TO %I', role);
    END IF;
END $$;
