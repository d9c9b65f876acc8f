"""Writes docs/tables.sql from a database that was just migrated. `make generate` runs it."""

import asyncio
import re

import asyncpg

from tests.docs.markdown import ROOT
from trueup.local.stack import install_example, local_servers

PATH = ROOT / "docs/tables.sql"
HEADING = """-- Today's tables, which the migrations add up to. Never run it. Only what docs/sql.md names is public.
-- `make generate` renews all but the comments and the order, which are written here.
"""
UNDESCRIBED = "Say here what it holds."
_UNLISTED = "SELECT tablename FROM pg_tables WHERE schemaname = 'trueup' AND tablename <> ALL ($1) ORDER BY 1"
_RELATION = "SELECT oid, relkind::text, relpersistence = 'u' FROM pg_class WHERE oid = to_regclass('trueup.' || $1)"
_PARTS = """
    SELECT concat_ws(
        ' ', attname, replace(format_type(atttypid, atttypmod), 'timestamp with time zone', 'timestamptz'),
        CASE WHEN attnotnull THEN 'NOT NULL' END, CASE WHEN attidentity <> '' THEN 'GENERATED ALWAYS AS IDENTITY' END,
        CASE attgenerated WHEN '' THEN 'DEFAULT ' || regexp_replace(pg_get_expr(adbin, adrelid), '::[a-z ]+([[]])?', '')
            ELSE format('GENERATED ALWAYS AS (%s) STORED', pg_get_expr(adbin, adrelid, true)) END
    ), attnum AS place
    FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT concat(CASE WHEN contype <> 'p' THEN format('CONSTRAINT %s ', conname) END, pg_get_constraintdef(oid, true)),
           999
    FROM pg_constraint WHERE conrelid = $1 AND contype <> 'n'
    ORDER BY place, 1
"""
_INDEXES = """
    SELECT replace(pg_get_indexdef(indexrelid, 0, true), ' USING btree', '') FROM pg_index
    WHERE indrelid = $1 AND indexrelid NOT IN (SELECT conindid FROM pg_constraint) ORDER BY 1
"""


async def render(sql):
    lines, listed = [HEADING], []
    pattern = r"^(-- .* ---+)$|^-- (.*)\nCREATE [A-Z ]+ trueup\.(\w+) (?s:(.*?))^\);"
    for title, comment, name, body in re.findall(pattern, PATH.read_text(), re.MULTILINE):
        listed.append(name)
        remarks = dict(re.findall(r"^    (\w+) .*? -- (.*)", body, re.MULTILINE))
        lines += ["", title, ""] if title else await _relation(sql, name, comment, remarks)
    for (name,) in await sql.fetch(_UNLISTED, listed):
        lines += await _relation(sql, name, UNDESCRIBED, {})
    return "\n".join(lines)


async def _relation(sql, name, comment, remarks):
    if not (found := await sql.fetchrow(_RELATION, name)):
        return []
    oid, kind, is_unlogged = found
    start = f"TYPE trueup.{name} AS" if kind == "c" else f"{'UNLOGGED ' * is_unlogged}TABLE trueup.{name}"
    lines = [f"-- {comment}", f"CREATE {start} ("]
    parts = await sql.fetch(_PARTS, oid)
    for number, (part, _) in enumerate(parts, 1):
        remark = remarks.get(part.split()[0])
        lines.append(f"    {part}{',' * (number < len(parts))}" + (f" -- {remark}" if remark else ""))
    return [*lines, ");", *(f"{index};" for (index,) in await sql.fetch(_INDEXES, oid)), ""]


async def _write(settings):
    await install_example(settings)
    PATH.write_text(await render(await asyncpg.connect(settings["DATABASE_URL"])))


if __name__ == "__main__":
    with local_servers(None, kafka=False) as servers:
        asyncio.run(_write(servers.settings()))
