-- Who may do what. trueup.profiles records which role was given which profile, and `trueup migrate` brings every
-- such role up to date, so a function added to a profile here reaches the roles that already have it.

-- Each right of each profile. `kind` and `object` are as GRANT spells them.
CREATE OR REPLACE FUNCTION trueup.rights() RETURNS TABLE (profile text, privilege text, kind text, object text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH parts (part, functions, relations) AS (
        VALUES
            ('reader', '{entitlement,entitlement_details,has_feature,catalogue,usage,balance,usage_windows,
                credits,member_usage,over_limits,changes,newest_change,what_happened}'::text[],
                '{entitlements,entitlement_details,latest_changes,migrations}'::text[]),
            ('application', '{link_customer,unlink_customer,request_sync,checkout_key,lock_limit,start_trial,
                consume,reserve,settle,cap_overage,cap_member}', '{}'),
            ('cashier', '{add_credits,revoke_credits,identify}', '{}'),
            -- The first line is public. Then come what those call, and what the guards that the role owns call.
            ('migrations', '{enforce_limit,stop_enforcing_limit,restore_limits,suspend_limits,
                replace_guard,restore_guard,drop_guards,forget_guards,remember_guard,follow_guards,guard_fault,or_give_up,
                lock_tables,try_locks,must_not_wait,holds_others_up,counting_lock,
                check_enforceable,cannot_enforce,row_security_advice,column_type,check_pool,owner,guard_form,stamp,columns_used,
                generate_guard,write_count,write_list,write_total,write_note,add_triggers,by_statement,by_row,
                take_limit,counted_by_all,totals_before,statement_is,judge_statement,as_count,refuse_growth,
                void_passes,pass,pass_setting,has_pass,judge_row,
                grown_without_orphans,total_without_orphans,as_orphaned,orphaning_keys,has_deleted_from,columns_set_by,
                key_texts,is_gone,guard_arguments}',
                '{enforced_limits,guard_counts,known_guards,remembered_guards,guard_fates,forgettable_guards,
                guards_to_remember,guards_to_restore}'),
            ('operator', '{set_override,extend,linked_after,sync_by_hand,unsynced,obstacles,link_by_hand,unlink_by_hand,
                add_note,remove_by_hand,extend_trial,grant_plan,revoke_plan,adjust,unadjust,forget_workspace,dismiss_overage}', '{}'),
            ('monitoring', '{identify,current_figures,current_totals,stuck_after,derive_at,ranked_items,items,
                ids_of,sales_needs,sells,follows_payments,unknown_items,has_ended,standing_of,accounts_of,unreported_overage,
                expected,sales_known_as,payers_by_age,last_sync,listed_at,time_of,over_limits_after,owner,rights,access_faults,respelled,
                broken_guards,failing_counts,guard_fault,guard_form,columns_used,row_security_advice,or_give_up}', '{*}'),
            ('gateway', '{accept_events,rehearse_event,settle_mode,cached_figures}', '{migrations}')
    ), profiles (profile, parts) AS (
        VALUES
            ('reader', '{reader}'::text[]),
            ('application', '{reader,application}'),
            ('cashier', '{reader,application,cashier}'),
            ('migrations', '{reader,application,migrations}'),
            ('operator', '{reader,application,cashier,monitoring,operator}'),
            ('monitoring', '{reader,monitoring}'),
            ('gateway', '{gateway}')
    )
    SELECT DISTINCT profile, r.*
    FROM profiles JOIN parts ON part = ANY (parts), LATERAL (
        SELECT 'USAGE', 'SCHEMA', 'trueup'
        UNION ALL
        SELECT unnest('{USAGE,CREATE}'::text[]), 'SCHEMA', 'trueup_limits' WHERE part = 'migrations'
        UNION ALL
        SELECT 'DELETE', 'TABLE', 'trueup.forgettable_guards' WHERE part = 'migrations'
        UNION ALL
        SELECT 'EXECUTE', 'FUNCTION', oid::regprocedure::text FROM pg_proc
        WHERE pronamespace = 'trueup'::regnamespace AND proname = ANY (functions)
        UNION ALL
        SELECT 'SELECT', 'TABLE', oid::regclass::text FROM pg_class
        WHERE relnamespace = 'trueup'::regnamespace AND relkind IN ('r', 'v') AND relations && ARRAY[relname::text, '*']
            AND relowner = trueup.owner()
    ) AS r
$$;

-- Where rights differ from what they should be, as after a restore without privileges: each fault with the statement
-- that mends it, and whether the caller may run that. `routine` ones also arise from every upgrade.
CREATE OR REPLACE FUNCTION trueup.access_faults()
RETURNS TABLE (problem text, remedy text, can_mend boolean, routine boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT
        CASE pronamespace
            WHEN 'trueup'::regnamespace THEN 'PUBLIC may execute trueup''s functions'
            ELSE format('PUBLIC may execute the functions of guards that belong to role %s', proowner::regrole)
        END,
        format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', oid::regprocedure) || CASE
            WHEN oid IN (SELECT function_id FROM trueup.guard_readers)
            THEN format('; GRANT EXECUTE ON FUNCTION %s TO %s', oid::regprocedure, trueup.owner()) ELSE ''
        END,
        pg_has_role(proowner, 'USAGE'),
        pronamespace = 'trueup'::regnamespace
    FROM pg_proc
    WHERE pronamespace IN ('trueup'::regnamespace, 'trueup_limits'::regnamespace)
        AND has_function_privilege('public', oid, 'EXECUTE')
        AND proname <> 'for_views' -- Open on purpose: see entitlements/public_reads.sql.
    UNION ALL
    SELECT
        'PUBLIC may not execute trueup_limits.for_views, so nobody can read trueup''s views',
        format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', oid::regprocedure),
        pg_has_role(trueup.owner(), 'USAGE'),
        true
    FROM pg_proc WHERE proname = 'for_views' AND pronamespace = 'trueup_limits'::regnamespace
        AND NOT has_function_privilege('public', oid, 'EXECUTE')
    UNION ALL
    SELECT
        format('trueup may not count for guards that belong to role %s, so `usage` and pools fail', proowner::regrole),
        format('GRANT EXECUTE ON FUNCTION %s TO %s', oid::regprocedure, trueup.owner()),
        pg_has_role(proowner, 'USAGE'),
        false
    FROM trueup.guard_readers JOIN pg_proc ON oid = function_id WHERE NOT has_function_privilege(trueup.owner(), oid, 'EXECUTE')
    UNION ALL
    SELECT
        format('Role %I lacks rights of the %s profile', role, profile),
        format('GRANT %s ON %s %s TO %I', privilege, kind, object, role),
        true,
        true
    FROM trueup.profiles JOIN pg_roles AS r ON r.rolname = role JOIN trueup.rights() USING (profile)
    WHERE NOT CASE kind
        WHEN 'SCHEMA' THEN has_schema_privilege(r.oid, object, privilege)
        WHEN 'TABLE' THEN has_table_privilege(r.oid, object, privilege)
        -- What a role has only through PUBLIC, it is about to lose.
        ELSE has_function_privilege(r.oid, object, privilege) AND NOT has_function_privilege('public', object, privilege)
    END
    UNION ALL
    -- Forgotten, or a later role of the same name would inherit the profile.
    SELECT
        format('The %s profile is recorded for role %I, which was dropped or renamed', profile, role),
        format('SELECT trueup.revoke_access(%L, %L)', role, profile),
        true,
        false
    FROM trueup.profiles WHERE role NOT IN (SELECT rolname FROM pg_roles)
    UNION ALL
    SELECT DISTINCT
        format('Role %s owns guards and may not check a limit, so guarded inserts fail', proowner::regrole),
        format('SELECT trueup.grant_access(%L, ''migrations'')', pg_get_userbyid(proowner)),
        false,
        false
    FROM pg_proc
    WHERE pronamespace = 'trueup_limits'::regnamespace
        AND NOT has_function_privilege(proowner, 'trueup.take_limit(text, text, boolean)', 'EXECUTE')
        AND pg_get_userbyid(proowner) NOT IN (SELECT role FROM trueup.profiles WHERE profile = 'migrations')
$$;

-- Mends what the caller may, and returns each problem that it mended.
CREATE OR REPLACE FUNCTION trueup.mend_access(only_routine boolean) RETURNS SETOF text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    fault record;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended('trueup migrate', 0));
    FOR fault IN
        SELECT problem, string_agg(remedy, '; ') AS remedy FROM trueup.access_faults()
        WHERE can_mend AND (routine OR NOT only_routine) GROUP BY 1 ORDER BY 1
    LOOP
        EXECUTE fault.remedy;
        RETURN NEXT fault.problem;
    END LOOP;
END $$;
