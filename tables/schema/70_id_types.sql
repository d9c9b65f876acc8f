-- The public functions again, for workspace ids that are not text.

DO $$
DECLARE
    id_type text;
BEGIN
    FOREACH id_type IN ARRAY ARRAY['uuid', 'bigint'] LOOP
        EXECUTE format($functions$
            CREATE OR REPLACE FUNCTION trueup.entitlement(workspace_id %1$s) RETURNS trueup.entitlements
                LANGUAGE sql STABLE RETURN trueup.entitlement(workspace_id::text);
            CREATE OR REPLACE FUNCTION trueup.entitlement_details(workspace_id %1$s) RETURNS trueup.entitlement_details
                LANGUAGE sql STABLE RETURN trueup.entitlement_details(workspace_id::text);
            CREATE OR REPLACE FUNCTION trueup.has_feature(workspace_id %1$s, feature text) RETURNS boolean
                LANGUAGE sql STABLE RETURN trueup.has_feature(workspace_id::text, feature);
            CREATE OR REPLACE FUNCTION trueup.link_customer(workspace_id %1$s, customer_id text) RETURNS bigint
                LANGUAGE sql RETURN trueup.link_customer(workspace_id::text, customer_id);
            CREATE OR REPLACE FUNCTION trueup.unlink_customer(workspace_id %1$s) RETURNS void
                LANGUAGE sql RETURN trueup.unlink_customer(workspace_id::text);
            CREATE OR REPLACE FUNCTION trueup.request_sync(workspace_id %1$s) RETURNS bigint
                LANGUAGE sql RETURN trueup.request_sync(workspace_id::text);
            CREATE OR REPLACE FUNCTION trueup.lock_limit(workspace_id %1$s, resource text) RETURNS bigint
                LANGUAGE sql RETURN trueup.lock_limit(workspace_id::text, resource);
            CREATE OR REPLACE FUNCTION trueup.start_trial(workspace_id %1$s, plan text) RETURNS timestamptz
                LANGUAGE sql RETURN trueup.start_trial(workspace_id::text, plan);
            CREATE OR REPLACE FUNCTION trueup.grant_plan(
                workspace_id %1$s, plan text, reason text, until timestamptz DEFAULT NULL, seats bigint DEFAULT NULL
            ) RETURNS text LANGUAGE sql RETURN trueup.grant_plan(workspace_id::text, plan, reason, until, seats);
            CREATE OR REPLACE FUNCTION trueup.revoke_plan(workspace_id %1$s, plan text) RETURNS boolean
                LANGUAGE sql RETURN trueup.revoke_plan(workspace_id::text, plan);
            CREATE OR REPLACE FUNCTION trueup.adjust(
                workspace_id %1$s, replacements jsonb, reason text, until timestamptz DEFAULT NULL, only_on text DEFAULT NULL
            ) RETURNS integer LANGUAGE sql RETURN trueup.adjust(workspace_id::text, replacements, reason, until, only_on);
            CREATE OR REPLACE FUNCTION trueup.unadjust(workspace_id %1$s, name text DEFAULT NULL) RETURNS integer
                LANGUAGE sql RETURN trueup.unadjust(workspace_id::text, name);
            CREATE OR REPLACE FUNCTION trueup.forget_workspace(workspace_id %1$s) RETURNS boolean
                LANGUAGE sql RETURN trueup.forget_workspace(workspace_id::text);
            CREATE OR REPLACE FUNCTION trueup.usage(workspace_id %1$s) RETURNS SETOF trueup.usage_row
                LANGUAGE sql STABLE ROWS 10 BEGIN ATOMIC SELECT * FROM trueup.usage(workspace_id::text); END;
            CREATE OR REPLACE FUNCTION trueup.consume(
                workspace_id %1$s, quota text, amount bigint DEFAULT 1, key text DEFAULT NULL
            ) RETURNS trueup.usage_row LANGUAGE sql RETURN trueup.consume(workspace_id::text, quota, amount, key);
            CREATE OR REPLACE FUNCTION trueup.settle(workspace_id %1$s, quota text, key text, amount bigint)
                RETURNS trueup.receipt_row LANGUAGE sql RETURN trueup.settle(workspace_id::text, quota, key, amount);
            CREATE OR REPLACE FUNCTION trueup.balance(workspace_id %1$s, quota text) RETURNS trueup.balance_row
                LANGUAGE sql STABLE RETURN trueup.balance(workspace_id::text, quota);
            CREATE OR REPLACE FUNCTION trueup.usage_windows(workspace_id %1$s) RETURNS SETOF trueup.window_row
                LANGUAGE sql STABLE ROWS 10 BEGIN ATOMIC SELECT * FROM trueup.usage_windows(workspace_id::text); END;
        $functions$, id_type);
    END LOOP;
END $$;
