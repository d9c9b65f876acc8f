-- A guard's triggers. Each workspace that a statement adds to is checked once, after all of its rows are written.
--
-- In the texts, %1 is the guard, %2 its resource, %3 the first two arguments of trueup.overrun, and %4 the table.

-- For a plain table: the statement's rows are at hand together, and what an update takes away is set against what it
-- adds. Workspaces are taken in order, so that two such statements cannot deadlock.
CREATE OR REPLACE FUNCTION trueup.by_statement() RETURNS text LANGUAGE sql IMMUTABLE RETURN $function$
    CREATE FUNCTION trueup_limits.%1$I() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
    SET search_path = pg_catalog, pg_temp SET jit = off AS $guard$
    DECLARE
        grown refcursor;
        workspace text;
        parents text[];
        over record;
    BEGIN
        IF TG_OP = 'INSERT' THEN
            OPEN grown FOR SELECT r.workspace, array_agg(DISTINCT r.parent)
            FROM added, trueup_limits."%1$s_row"(added.*) AS r WHERE r.amount > 0 GROUP BY 1 ORDER BY 1;
        ELSE
            OPEN grown FOR SELECT sums.workspace, array_agg(sums.parent) FROM (
                SELECT change.workspace, change.parent FROM (
                    SELECT r.* FROM added, trueup_limits."%1$s_row"(added.*) AS r
                    UNION ALL
                    SELECT r.workspace, r.parent, -r.amount FROM removed, trueup_limits."%1$s_row"(removed.*) AS r
                ) AS change
                GROUP BY 1, 2 HAVING sum(change.amount) > 0
            ) AS sums GROUP BY 1 ORDER BY 1;
        END IF;
        LOOP
            FETCH grown INTO workspace, parents;
            EXIT WHEN NOT FOUND;
            over := trueup.overrun(%3$s, workspace, parents);
            IF over.total IS NOT NULL THEN
                PERFORM trueup.refuse_growth(workspace, %2$L, over.allowed, over.total);
            END IF;
        END LOOP;
        CLOSE grown;
        RETURN NULL;
    END $guard$;
    CREATE TRIGGER "trueup_limit_%2$s" AFTER INSERT ON %4$s REFERENCING NEW TABLE AS added FOR EACH STATEMENT %5$s;
    CREATE TRIGGER "trueup_edit_%2$s" AFTER UPDATE ON %4$s REFERENCING OLD TABLE AS removed NEW TABLE AS added
        FOR EACH STATEMENT %5$s
$function$;

-- For a table that can be written under another name, such as a partition's. Only row triggers fire for all of them.
--
-- The first row of a workspace is checked, and leaves a pass that spares the others. Passes are kept in a setting,
-- which any role can read and write, so each is a hash of:
--   - a secret that only the guard's owner can read, and that changes with each row written. So a pass cannot be
--     made up, and covers no row that came after its check;
--   - the row's subtransaction, so that it does not outlive a rollback of what made room;
--   - the row's command, unless a lock or a later change has made that unreliable.
--
-- A row that an UPDATE moves between partitions arrives as an INSERT. Over the limit, it is let through if the total
-- is no higher than before the statement, which is the snapshot that a STABLE trigger sees. That holds for one
-- command alone. A role that pretends to be updating gains nothing, since it still cannot raise the total.
CREATE OR REPLACE FUNCTION trueup.by_row() RETURNS text LANGUAGE sql IMMUTABLE RETURN $function$
    CREATE SEQUENCE trueup_limits."%1$s_writes" CACHE 1000;
    CREATE FUNCTION trueup_limits."%1$s_pass"(%4$s, xid, cid) RETURNS text LANGUAGE sql RETURN pg_catalog.encode(
        pg_catalog.substr(pg_catalog.sha256(pg_catalog.textsend(
            ROW(pg_catalog.currval('trueup_limits."%1$s_writes"'), $2, $3, %6$s)::text
        )), 1, 12), 'base64'
    );
    REVOKE ALL ON FUNCTION trueup_limits."%1$s_pass" FROM PUBLIC;
    CREATE FUNCTION trueup_limits.%1$I() RETURNS trigger LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path = pg_catalog, pg_temp AS $guard$
    DECLARE
        pass text;
        grown record;
        over record;
    BEGIN
        IF TG_WHEN = 'BEFORE' THEN
            IF nextval('trueup_limits."%1$s_writes"') < 1e12 THEN
                PERFORM setval('trueup_limits."%1$s_writes"', 1000000000000 + abs(uuid_hash_extended(gen_random_uuid(), 0) / 2));
            END IF;
            IF TG_OP = 'UPDATE' THEN
                pass := set_config('trueup.updating', statement_timestamp()::text, true);
            END IF;
            RETURN NEW;
        END IF;

        pass := trueup_limits."%1$s_pass"(NEW, NEW.xmin, CASE WHEN NEW.xmax = 0 THEN NEW.cmin END);
        IF strpos(current_setting('trueup.passes', true), pass) > 0 THEN
            RETURN NULL;
        END IF;
        SELECT * INTO grown FROM trueup_limits."%1$s_row"(NEW) AS r WHERE r.amount > coalesce((
            SELECT was.amount FROM trueup_limits."%1$s_row"(OLD) AS was
            WHERE was.workspace = r.workspace AND was.parent IS NOT DISTINCT FROM r.parent
        ), 0);
        IF NOT FOUND THEN
            RETURN NULL;
        END IF;
        over := trueup.overrun(%3$s, grown.workspace, ARRAY[grown.parent]);
        IF over.total IS NOT NULL AND (
            current_setting('trueup.updating', true) = statement_timestamp()::text
            AND over.total <= trueup.counted(%3$s, grown.workspace, ARRAY[grown.parent])
        ) IS NOT TRUE THEN
            PERFORM trueup.refuse_growth(grown.workspace, %2$L, over.allowed, over.total);
        ELSIF over.total IS NULL OR NEW.xmax = 0 THEN
            PERFORM set_config('trueup.passes', left(concat(pass, current_setting('trueup.passes', true)), 32000), true);
        END IF;
        RETURN NULL;
    END $guard$;
    CREATE TRIGGER "trueup_limit_%2$s" AFTER INSERT OR UPDATE ON %4$s FOR EACH ROW %5$s;
    CREATE TRIGGER "trueup_edit_%2$s" BEFORE INSERT OR UPDATE ON %4$s FOR EACH ROW %5$s
$function$;

CREATE OR REPLACE FUNCTION trueup.add_triggers(
    guard text, relation regclass, resource text, pooled boolean, workspace_column text, per text
) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    has_other_names boolean := (SELECT relkind = 'p' FROM pg_class WHERE oid = relation)
        OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = relation);
    stranger text;
BEGIN
    EXECUTE format(
        CASE WHEN has_other_names THEN trueup.by_row() ELSE trueup.by_statement() END,
        guard, resource, format('%L, %L', CASE WHEN pooled IS NOT TRUE THEN guard END, resource), relation,
        -- Always true. It makes the triggers go with the view or with trueup, where they would fail every write.
        format(
            'WHEN (%L::regclass <> ''trueup.guards''::regclass) EXECUTE FUNCTION trueup_limits.%I()',
            format('trueup_limits.%I', guard), guard
        ),
        concat_ws(', ', '($1).' || quote_ident(workspace_column), '($1).' || quote_ident(per))
    );
    EXECUTE format('REVOKE ALL ON FUNCTION trueup_limits.%I FROM PUBLIC', guard);
    -- Default privileges may have given the secret away.
    FOR stranger IN
        SELECT DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END FROM pg_class, aclexplode(relacl)
        WHERE oid = to_regclass(format('trueup_limits.%I', guard || '_writes')) AND grantee <> relowner
    LOOP
        EXECUTE format('REVOKE ALL ON SEQUENCE trueup_limits.%I FROM %s', guard || '_writes', stranger);
    END LOOP;
END $$;
