-- A guard's triggers. Each workspace that a statement adds to is checked once, after all of its rows are written.
--
-- In the texts, %1 is the guard, %2 its resource, %3 the statements that wait their turn and then count, %4 the table,
-- %5 the end of a CREATE TRIGGER, %6 a row's workspace and parent, %7 the guard again, or NULL if it is pooled, and
-- %8 the parents of a workspace's rows.
--
-- G() is STABLE, and so sees the rows as they were before the statement, while G_total sees them as they are.

-- For a plain table: the statement's rows are at hand together, and what an update takes away is set against what it
-- adds. Workspaces are taken in order, so that two such statements cannot deadlock.
CREATE OR REPLACE FUNCTION trueup.by_statement() RETURNS text LANGUAGE sql IMMUTABLE RETURN $function$
    CREATE FUNCTION trueup_limits.%1$I() RETURNS trigger LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off AS $guard$
    DECLARE
        despite_deletes text := CASE TG_OP WHEN 'UPDATE' THEN trueup.grown_without_orphans(%1$L, TG_RELID) END;
        grown refcursor;
        workspace text;
        parents text[];
        allowed bigint;
        total numeric;
    BEGIN
        IF TG_OP = 'INSERT' THEN
            OPEN grown FOR SELECT r.workspace, %8$s
            FROM added, trueup_limits."%1$s_row"(added.*) AS r WHERE r.amount > 0 GROUP BY 1 ORDER BY 1;
        ELSIF despite_deletes IS NOT NULL THEN
            OPEN grown FOR EXECUTE despite_deletes;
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
            %3$s
            IF total > allowed THEN
                PERFORM trueup.judge_statement(%7$L, %2$L, workspace, parents, allowed, total, TG_OP);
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
-- The first row of a workspace is checked, and leaves a pass that spares the others: see passes.sql.
--
-- Setting the search path would double what each row costs. So the trigger has no operator and no bare name, and
-- whatever may run the application's code is in G_check.
CREATE OR REPLACE FUNCTION trueup.by_row() RETURNS text LANGUAGE sql IMMUTABLE RETURN $function$
    CREATE SEQUENCE trueup_limits."%1$s_writes" CACHE 1000;
    CREATE FUNCTION trueup_limits."%1$s_key"(%4$s) RETURNS bytea LANGUAGE sql STABLE RETURN record_send(ROW(%6$s));
    CREATE FUNCTION trueup_limits."%1$s_check"(was %4$s, has %4$s)
    RETURNS TABLE (workspace text, parents text[], allowed bigint, total numeric)
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off AS $guard$
    BEGIN
        SELECT r.workspace, ARRAY[r.parent] INTO workspace, parents
        FROM trueup_limits."%1$s_row"(has) AS r WHERE r.amount > coalesce((
            SELECT o.amount FROM trueup_limits."%1$s_row"(was) AS o
            WHERE o.workspace = r.workspace AND o.parent IS NOT DISTINCT FROM r.parent
        ), 0);
        IF FOUND THEN
            %3$s
            RETURN NEXT;
        END IF;
    END $guard$;
    REVOKE ALL ON FUNCTION trueup_limits."%1$s_key", trueup_limits."%1$s_check" FROM PUBLIC;
    CREATE FUNCTION trueup_limits.%1$I() RETURNS trigger LANGUAGE plpgsql STABLE SECURITY DEFINER AS $guard$
    DECLARE
        pass pg_catalog.text;
    BEGIN
        IF trueup.void_passes(TG_WHEN, TG_OP, 'trueup_limits."%1$s_writes"') THEN
            RETURN NEW;
        END IF;
        pass := trueup.pass('trueup_limits."%1$s_writes"', trueup_limits."%1$s_key"(NEW), NEW.xmin, NEW.xmax, NEW.cmin);
        IF NOT trueup.has_pass(pass) THEN
            PERFORM trueup.judge_row(%7$L, %2$L, c.workspace, c.parents, c.allowed, CASE
                WHEN c.total OPERATOR(pg_catalog.>) c.allowed::pg_catalog.numeric
                THEN trueup.total_without_orphans(%1$L, TG_RELID, OLD, c.workspace, c.parents[1], c.total)
                ELSE c.total
            END, pass, NEW.xmax)
            FROM trueup_limits."%1$s_check"(OLD, NEW) AS c;
        END IF;
        RETURN NULL;
    END $guard$;
    CREATE TRIGGER "trueup_limit_%2$s" AFTER INSERT OR UPDATE ON %4$s FOR EACH ROW %5$s;
    CREATE TRIGGER "trueup_edit_%2$s" BEFORE INSERT OR UPDATE ON %4$s FOR EACH ROW %5$s
$function$;

-- G_total. Sequential scans are off as in G_count, and only here, so that trueup's own plans are not affected.
CREATE OR REPLACE FUNCTION trueup.write_total(guard text, resource text, pooled boolean, id_type regtype, has_per boolean)
RETURNS text LANGUAGE sql STABLE RETURN format($function$
    CREATE FUNCTION trueup_limits."%1$s_total"(workspace text, parents text[]) RETURNS numeric
    LANGUAGE plpgsql VOLATILE SET enable_seqscan = off AS $guard$
    BEGIN
        RETURN %2$s;
    END $guard$;
    REVOKE ALL ON FUNCTION trueup_limits."%1$s_total" FROM PUBLIC
$function$, guard, CASE
    WHEN pooled THEN format('trueup.counted_by_all(%L, true, workspace, parents)', resource)
    WHEN has_per THEN format('(SELECT max(c.total) FROM trueup_limits.%I(workspace, parents) AS c)', guard || '_count')
    -- The usual guard is spared a call.
    ELSE format('(SELECT sum(g.amount) FROM trueup_limits.%I AS g WHERE g.workspace_id = workspace::%s)', guard, id_type)
END);

-- A trigger that never fires. Its condition notes, for trueup.statement_is, that a row has been updated or deleted, and
-- Postgres evaluates that as the row is written, and so before any trigger that checks the limit.
CREATE OR REPLACE FUNCTION trueup.write_note(name text, event text, setting text, guard text, relation regclass, tie text)
RETURNS text LANGUAGE sql STABLE RETURN format($trigger$
    CREATE TRIGGER %I AFTER %s ON %s FOR EACH ROW WHEN (%s AND pg_catalog.set_config(
        %L, (pg_catalog.statement_timestamp() - pg_catalog.now())::text, true
    ) IS NULL) EXECUTE FUNCTION trueup_limits.%I()
$trigger$, name, event, relation, tie, setting, guard);

CREATE OR REPLACE FUNCTION trueup.add_triggers(
    guard text, relation regclass, resource text, pooled boolean, workspace_column text, id_type regtype, per text
) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    has_other_names boolean := (SELECT relkind = 'p' FROM pg_class WHERE oid = relation)
        OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = relation);
    -- Always true. It makes the triggers go with the view or with trueup, where they would fail every write.
    tie text := format('%L::regclass <> ''trueup.guards''::regclass', format('trueup_limits.%I', guard));
    stranger text;
BEGIN
    EXECUTE trueup.write_total(guard, resource, pooled, id_type, per IS NOT NULL);
    EXECUTE format(
        CASE WHEN has_other_names THEN trueup.by_row() ELSE trueup.by_statement() END,
        guard, resource,
        format($count$allowed := trueup.take_limit(workspace, %L, false);
            IF allowed IS NOT NULL THEN
                total := trueup_limits.%I(workspace, parents);
            END IF;$count$, resource, guard || '_total'),
        relation,
        format('WHEN (%s) EXECUTE FUNCTION trueup_limits.%I()', tie, guard),
        concat_ws(', ', '($1).' || quote_ident(workspace_column), '($1).' || quote_ident(per)),
        CASE WHEN pooled IS NOT TRUE THEN guard END,
        CASE WHEN per IS NULL THEN 'NULL::text[]' ELSE 'array_agg(DISTINCT r.parent)' END
    );
    EXECUTE trueup.write_note('trueup_drop_' || resource, 'DELETE', 'trueup.deleting', guard, relation, tie);
    IF NOT has_other_names THEN -- There, void_passes makes this note.
        EXECUTE trueup.write_note('trueup_note_' || resource, 'UPDATE', 'trueup.updating', guard, relation, tie);
    END IF;
    EXECUTE format('REVOKE ALL ON FUNCTION trueup_limits.%I FROM PUBLIC', guard);
    -- Default privileges may have given the secret away.
    FOR stranger IN
        SELECT DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END FROM pg_class, aclexplode(relacl)
        WHERE oid = to_regclass(format('trueup_limits.%I', guard || '_writes')) AND grantee <> relowner
    LOOP
        EXECUTE format('REVOKE ALL ON SEQUENCE trueup_limits.%I FROM %s', guard || '_writes', stranger);
    END LOOP;
END $$;
