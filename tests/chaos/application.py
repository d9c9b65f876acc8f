"""An application on top of trueup: it races for a limit and a quota, asks for syncs, and changes links."""

import asyncio
import contextlib
import time
from functools import partial
from uuid import uuid4

import asyncpg

from tests.chaos.cluster import AWAY, insist
from tests.chaos.history import Promise, Race, Spree
from tests.chaos.traffic import BUSY, CALM

_RACERS = 4
_ISOLATIONS = ("READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE")
# Few, so that races, requests and relinks meet in the same workspace.
_IN_USE = BUSY[:12] + CALM[:12]

_SCHEMA = """
    CREATE TABLE projects (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, workspace_id text NOT NULL);
    CREATE INDEX ON projects (workspace_id);
    SELECT trueup.enforce_limit('projects', 'workspace_id', 'projects');
    CREATE TABLE receipts (workspace_id text, key text, amount bigint, PRIMARY KEY (workspace_id, key));
"""
_MAKE_ROOM = """
    DELETE FROM projects WHERE id IN (
        SELECT id FROM projects WHERE workspace_id = $1
        OFFSET ((trueup.entitlement($1)).limits ->> 'projects')::integer - $2
    )
"""
_LOOK = """
    SELECT (SELECT count(*) FROM projects WHERE workspace_id = $1),
           (SELECT coalesce(max(id), 0) FROM chaos.writes WHERE workspace = $1)
"""
_SPEND = """
    INSERT INTO receipts SELECT $1, $2, $3 FROM trueup.consume($1::text, 'credits', $3, $2) ON CONFLICT DO NOTHING
"""
_LOOK_AT_CREDITS = """
    SELECT used, (SELECT coalesce(max(id), 0) FROM chaos.writes WHERE workspace = $1),
           (SELECT coalesce(sum(amount), 0)::bigint FROM receipts WHERE workspace_id = $1), stop_at
    FROM trueup.usage($1::text) WHERE name = 'credits'
"""


class Application:
    def __init__(self, cluster):
        self.links = {}
        self.promises = []
        self.races = []
        self.sprees = []
        self._cluster = cluster
        self._sql = cluster.sql

    async def install(self, workspaces):
        await self._sql.execute(_SCHEMA)
        self.links = {workspace: f"cus_{workspace}" for workspace in workspaces}
        await self._sql.execute("SELECT trueup.link_customer(w, 'cus_' || w) FROM unnest($1::text[]) AS w", workspaces)

    async def race(self, chance):
        workspace = chance.choice(_IN_USE)
        # Without room made, a workspace that was downgraded stays over its limit and must not grow.
        if room := chance.choice((0, 1, 1, 2)):
            await self._cluster.value(_MAKE_ROOM, workspace, room)
        look = partial(self._sql.fetchrow, _LOOK, workspace)
        before = await insist(look)
        insert = ("COMMIT", "INSERT INTO projects (workspace_id) VALUES ($1)", workspace)
        refused = await self.together(chance, [insert] * _RACERS)
        self.races.append(Race(workspace, *before, *await insist(look), refused))

    async def spend(self, chance):
        """Some racers share a key, and some roll back. Giving back is repeated through a crash, under one key."""
        workspace = chance.choice(_IN_USE)
        look = partial(self._sql.fetchrow, _LOOK_AT_CREDITS, workspace)
        used, _, _, stop_at = await insist(look)
        if (surplus := used - stop_at + chance.choice((0, 1, 1, 2))) > 0:
            await self._cluster.value(_SPEND, workspace, uuid4().hex, -surplus)
        before = await insist(look)
        keys, ends = [uuid4().hex for _ in range(_RACERS - 1)], ("COMMIT", "COMMIT", "COMMIT", "ROLLBACK")
        calls = [(chance.choice(ends), _SPEND, workspace, chance.choice(keys), 1) for _ in range(_RACERS)]
        refused = await self.together(chance, calls)
        used, write, receipts, _ = await insist(look)
        self.sprees.append(Spree(workspace, *before[:2], used, write, refused, receipts))

    async def request_sync(self, chance):
        # A relink may have the workspace unlinked just now.
        with contextlib.suppress(asyncpg.NoDataFoundError):
            await self._ask("SELECT trueup.request_sync($1)", chance.choice(_IN_USE))

    async def relink(self, chance):
        """Unlink two workspaces, then give each its customer back, or the other's."""
        workspaces = chance.sample(_IN_USE, 2)
        for workspace in workspaces:
            await self._cluster.value("SELECT trueup.unlink_customer($1)", workspace)
        await asyncio.sleep(chance.choice((0, 0, 0.3)))
        for workspace, customer in zip(workspaces, chance.sample([self.links[w] for w in workspaces], 2), strict=True):
            await self._ask("SELECT trueup.link_customer($1, $2)", workspace, customer)
            self.links[workspace] = customer

    async def _ask(self, query, workspace, *args):
        asked_at = time.time()
        self.promises.append(Promise(workspace, asked_at, await self._cluster.value(query, workspace, *args)))

    async def together(self, chance, calls):
        start = asyncio.Barrier(len(calls))
        return sum(await asyncio.gather(*(self._try(chance.choice(_ISOLATIONS), start, *call) for call in calls)))

    async def _try(self, isolation, start, end, *statement):
        """Returns whether the limit refused it. Whether it landed is left to the count: a crash can hide that."""
        try:
            async with self._sql.acquire() as connection:
                # Every racer has its snapshot before any writes.
                await connection.execute(f"BEGIN ISOLATION LEVEL {isolation}; SELECT 1")
                try:
                    await start.wait()
                    await connection.execute(*statement)
                finally:
                    await connection.execute(end)  # After an error this rolls back.
        except (*AWAY, asyncio.BrokenBarrierError, asyncpg.SerializationError):
            await start.abort()
        except asyncpg.PostgresError as error:
            # TU002 is for a job that is reserved after it was settled at another cost.
            if error.sqlstate != "TU001" and (error.sqlstate != "TU002" or "reserve" not in statement[0]):
                raise
            return error.sqlstate == "TU001"
        return False
