import socket

import asyncpg
import pytest

from tests.servers.killable import Postgres
from trueup.local import server
from trueup.local.process import LocalServerError


async def fetch(url, query):
    connection = await asyncpg.connect(url)
    try:
        return await connection.fetchval(query)
    finally:
        await connection.close()


async def test_data_survives_a_crash_and_reopening(tmp_path):
    with Postgres(tmp_path) as postgres:
        await fetch(postgres.url, "CREATE TABLE kept AS SELECT 'é' AS letter")
        postgres.crash()
        postgres.start()
        assert "automatic recovery" in postgres.log.read_text()
    with Postgres(tmp_path) as reopened:
        assert reopened.url == postgres.url
        assert await fetch(reopened.url, "SELECT letter FROM kept") == "é"


async def test_the_owner_is_no_superuser_and_needs_its_password(tmp_path):
    rights = "SELECT (rolsuper, rolcreatedb, rolcreaterole) FROM pg_roles WHERE rolname = current_user"
    with Postgres(tmp_path) as postgres:
        assert await fetch(postgres.url, rights) == (False, True, True)
        assert await fetch(postgres.superuser_url, rights) == (True, True, True)
        with pytest.raises(asyncpg.InvalidPasswordError):
            await fetch(postgres.url.replace(postgres.password, "wrong"), rights)


def test_a_data_directory_serves_one_server_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "_LOCK_WAIT_SECONDS", 0)
    with Postgres(tmp_path), pytest.raises(LocalServerError, match="Another Postgres is using"):
        Postgres(tmp_path).start()


def test_a_port_in_use_is_reported(tmp_path):
    postgres = Postgres(tmp_path)
    with socket.create_server(("127.0.0.1", postgres.port)), pytest.raises(LocalServerError, match="cannot listen"):
        postgres.start()
