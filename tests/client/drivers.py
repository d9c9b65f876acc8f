"""The generated clients on each driver, behind one face, so that every test runs on them all.

A job is a list of calls, each (name, arguments, named arguments), with Python's names. `insert` is the caller's own.
"""

import asyncio
import contextlib
import dataclasses
import json
import re
from datetime import datetime
from functools import partial
from urllib.parse import urlsplit

import asyncpg
import django
import psycopg
import sqlalchemy
import stripe
from django.conf import settings
from django.db import connection, connections, transaction
from django.db.utils import ConnectionHandler
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import scoped_session, sessionmaker

NODE = ["node-postgres", "postgres.js", "drizzle on node-postgres", "drizzle on postgres.js", "prisma"]
PYTHON = ["psycopg", "django", "sqlalchemy", "asyncpg", "async psycopg", "async sqlalchemy"]
INSERT = "INSERT INTO projects VALUES ('{}')"
stripe.enable_telemetry = False


class RefusedError(Exception):
    def __init__(self, kind, message, fields):
        super().__init__(message)
        self.kind, self.fields = kind, fields


class RollBackError(Exception):
    pass


def call(name, *args, **named):
    return name, args, named


class Client:
    """`await client.usage("w")` makes one call, as an application would outside a transaction of its own."""

    def __init__(self, driver, stack, url):
        self.driver, self.stack, self.url = driver, stack, url

    def __getattr__(self, name):
        async def one(*args, **named):
            return (await self.run(call(name, *args, **named)))[0]

        return one


class NodeClient(Client):
    async def run(self, *calls, transaction=None):
        job = {"driver": self.driver, "url": self.url, "calls": calls, "transaction": transaction}
        job |= {"base": self.stack.stripe.url, "key": self.stack.stripe.api_key}
        async with self.stack.http.post(self.bridge, data=json.dumps(job, default=datetime.isoformat)) as response:
            answer = json.loads(await response.text(), object_hook=_as_python)
        if "error" in answer:
            raise RefusedError(**answer["error"])
        return answer["results"]


def _as_python(value):
    if "$time" in value:
        return datetime.fromisoformat(value["$time"])
    return {re.sub("[A-Z]", lambda found: f"_{found[0].lower()}", name): each for name, each in value.items()}


class PythonClient(Client):
    async def run(self, *calls, transaction=None):
        results = []
        try:
            if self.driver.startswith("async"):
                await self._run_async(calls, transaction, results)
            else:
                await asyncio.to_thread(self._run, calls, transaction, results)
        except RollBackError:
            pass
        except (self.module.LimitReached, self.module.KeyConflict) as error:
            raise RefusedError(type(error).__name__, str(error), vars(error)) from error
        except Exception as error:
            raise RefusedError("22023" if self.module.cursor_is_lost(error) else "other", str(error), {}) from error
        return list(map(_plain, results))

    def _slow_work(self, script, hold):
        """Sets a cost or fails, as the script says. Returns what another connection sees held meanwhile."""
        with psycopg.connect(self.url) as other:
            held = self.module.Trueup(other).balance("w", "api_calls").held
        hold.cost = script.get("cost")
        if script.get("fails"):
            raise OSError("The model is down")
        return held

    def _stripe(self, http):
        sandbox = self.stack.stripe
        return stripe.StripeClient(sandbox.api_key, base_addresses={"api": sandbox.url}, http_client=http)

    def _run(self, calls, ending, results):
        with _BLOCKING[self.driver](self.url) as (db, begin, execute), begin() if ending else contextlib.nullcontext():
            client = self.module.Trueup(db, self._stripe(stripe.RequestsClient()))
            for name, args, named in calls:
                if name == "insert":
                    with self.module.typed_errors():
                        execute(INSERT.format(*args))
                elif name == "with_hold":
                    args = (*args[:3], partial(self._slow_work, args[3]))
                results.append(None if name == "insert" else getattr(client, name)(*args, **named))
            if ending == "rollback":
                raise RollBackError

    async def _run_async(self, calls, ending, results):
        async with contextlib.AsyncExitStack() as exits:
            db, begin, execute = await exits.enter_async_context(_WAITING[self.driver](self.url))
            exits.push_async_callback((http := stripe.AIOHTTPClient()).close_async)
            if ending:
                await exits.enter_async_context(begin())
            client = self.module.AsyncTrueup(db, self._stripe(http))
            for name, args, named in calls:
                if name == "insert":
                    with self.module.typed_errors():
                        await execute(INSERT.format(*args))
                elif name == "with_hold":
                    args = (*args[:3], partial(asyncio.to_thread, self._slow_work, args[3]))
                results.append(None if name == "insert" else await getattr(client, name)(*args, **named))
            if ending == "rollback":
                raise RollBackError


def _plain(value):
    if isinstance(value, list):
        return list(map(_plain, value))
    return dataclasses.asdict(value) if dataclasses.is_dataclass(value) else value


# Each gives the connection, how to begin a transaction and how to run SQL. All have their default settings, and none
# commits when it is closed: so what a call has not committed is lost, as when a request ends.


@contextlib.contextmanager
def _psycopg(url):
    with contextlib.closing(psycopg.connect(url)) as db:
        yield db, db.transaction, db.execute


@contextlib.contextmanager
def _django(url):
    parts = urlsplit(url)
    where = {"NAME": parts.path[1:], "HOST": parts.hostname, "PORT": parts.port}
    database = {"ENGINE": "django.db.backends.postgresql", "USER": parts.username, "PASSWORD": parts.password} | where
    connections["default"] = ConnectionHandler({"default": database}).create_connection("default")
    with contextlib.closing(connection):
        yield connection, transaction.atomic, lambda text: connection.cursor().execute(text)


@contextlib.contextmanager
def _sqlalchemy(url):
    engine = sqlalchemy.create_engine(url.replace(":", "+psycopg:", 1), poolclass=sqlalchemy.NullPool)
    with contextlib.closing(scoped_session(sessionmaker(engine))) as db:
        yield db, db.begin, lambda text: db.execute(sqlalchemy.text(text))


@contextlib.asynccontextmanager
async def _asyncpg(url):
    db = await asyncpg.connect(url)
    try:
        yield db, db.transaction, db.execute
    finally:
        await db.close()


@contextlib.asynccontextmanager
async def _async_psycopg(url):
    db = await psycopg.AsyncConnection.connect(url, row_factory=psycopg.rows.dict_row)
    try:
        yield db, db.transaction, db.execute
    finally:
        await db.close()


@contextlib.asynccontextmanager
async def _async_sqlalchemy(url):
    engine = create_async_engine(url.replace(":", "+asyncpg:", 1), poolclass=sqlalchemy.NullPool)
    async with AsyncSession(engine) as db:
        yield db, db.begin, lambda text: db.execute(sqlalchemy.text(text))


_BLOCKING = {"psycopg": _psycopg, "django": _django, "sqlalchemy": _sqlalchemy}
_WAITING = {"asyncpg": _asyncpg, "async psycopg": _async_psycopg, "async sqlalchemy": _async_sqlalchemy}
settings.configure()
django.setup()
