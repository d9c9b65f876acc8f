-- Giving a role a profile, and taking it away.

CREATE OR REPLACE FUNCTION trueup.grant_access(role name, profile text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    r record;
BEGIN
    IF NOT EXISTS (SELECT FROM trueup.rights() AS known WHERE known.profile = grant_access.profile) THEN
        RAISE EXCEPTION 'there is no profile %', quote_nullable(profile) USING
            ERRCODE = 'invalid_parameter_value',
            HINT = (SELECT 'Use one of: ' || string_agg(DISTINCT known.profile, ', ') FROM trueup.rights() AS known);
    ELSIF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = role) THEN
        RAISE EXCEPTION 'there is no role %', quote_nullable(role)
            USING ERRCODE = 'undefined_object', HINT = 'Create it first, with CREATE ROLE.';
    END IF;
    -- Two grants at once on one object would fail.
    PERFORM pg_advisory_xact_lock(hashtextextended('trueup migrate', 0));
    INSERT INTO trueup.profiles VALUES (role, profile) ON CONFLICT DO NOTHING;
    FOR r IN SELECT * FROM trueup.rights() AS known WHERE known.profile = grant_access.profile LOOP
        EXECUTE format('GRANT %s ON %s %s TO %I', r.privilege, r.kind, r.object, role);
    END LOOP;
END $$;

-- Takes a profile away, and leaves the role what its other profiles give. Returns whether it had this one.
CREATE OR REPLACE FUNCTION trueup.revoke_access(role name, profile text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    r record;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended('trueup migrate', 0));
    DELETE FROM trueup.profiles AS p WHERE (p.role, p.profile) = (revoke_access.role, revoke_access.profile);
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    FOR r IN
        SELECT privilege, kind, object FROM trueup.rights() AS known, pg_roles
        -- trueup's own role keeps its rights, and one that was dropped has none.
        WHERE known.profile = revoke_access.profile AND rolname = role
            AND oid <> trueup.owner()
        EXCEPT
        SELECT privilege, kind, object FROM trueup.rights() JOIN trueup.profiles AS p USING (profile)
        WHERE p.role = revoke_access.role
    LOOP
        EXECUTE format('REVOKE %s ON %s %s FROM %I', r.privilege, r.kind, r.object, role);
    END LOOP;
    RETURN true;
END $$;
