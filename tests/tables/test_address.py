"""The DATABASE_URL that an application already has."""

import os

import pytest
import trustme

from runtime.settings import Settings
from tables.address import read_address
from tables.database import Database
from tables.errors import DatabaseError, DatabaseUnavailableError
from tests.harness import until
from tests.servers.killable import Postgres
from trueup.local.ports import HOST


async def ask(url, query="SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"):
    async with Database(Settings(DATABASE_URL=url)) as db:
        return (await db.fetch(query, (), 5))[0][0]


async def refusal(url):
    with pytest.raises(DatabaseError) as caught:
        await ask(url)
    assert not isinstance(caught.value, DatabaseUnavailableError), "a service would wait for ever"
    return str(caught.value)


@pytest.fixture(autouse=True)
def _no_files_of_the_user(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.mark.parametrize(
    "query",
    [
        "schema=public&pgbouncer=true&connection_limit=1&pool_timeout=0",
        "connect_timeout=10&keepalives=1&keepalives_idle=30&gssencmode=disable&channel_binding=prefer",
        "sslmode=&",
    ],
)
async def test_another_clients_parameters_are_left_out_and_the_servers_are_kept(postgres, query):
    url = f"{postgres.url}?{query}&options=-c%20work_mem%3D7MB".replace("postgresql:", "postgresql+psycopg:")
    assert await ask(url, "SHOW work_mem") == "7MB"


def test_connect_timeout_is_used():
    assert [read_address(f"postgres://db/app?connect_timeout={n}").connect_seconds for n in (0, 30)] == [5, 30]


@pytest.mark.parametrize(
    ("query", "words"),
    [
        (
            "channel_binding=require",
            "channel_binding in DATABASE_URL. For the same protection, use sslmode=verify-full",
        ),
        ("gssencmode=require", "gssencmode in DATABASE_URL"),
        ("require_auth=scram-sha-256", "require_auth in DATABASE_URL"),
        ("sslaccept=strict", "sslaccept in DATABASE_URL"),
        ("ssl=true", "ssl in DATABASE_URL"),
        ("sslmode=verify-full", "Add sslrootcert=FILE"),
        ("sslmode=require&sslrootcert=system", "needs sslmode=verify-full"),
        ("sslmode=verify-full&sslrootcert=/no/such.pem", "Cannot read /no/such.pem, the sslrootcert"),
        ("sslmode=no-verify", "`sslmode` parameter must be one of"),
        ("connect_timeout=10s", "connect_timeout in DATABASE_URL"),
        ("flavour=mint", '"flavour". If DATABASE_URL has that parameter, leave it out'),
    ],
)
async def test_what_cannot_be_had_is_named(postgres, query, words):
    said = await refusal(f"{postgres.url}?{query}")
    assert (words in said, postgres.password in said) == (True, False), said


async def test_a_demand_in_libpqs_variable_is_not_dropped_either(postgres, monkeypatch):
    monkeypatch.setenv("PGCHANNELBINDING", "require")
    assert "PGCHANNELBINDING" in await refusal(postgres.url)
    assert await ask(f"{postgres.url}?channel_binding=disable") is False


@pytest.mark.parametrize("password", ["pri?vate", "pri/vate", "pri#vate", "pri[vate"])
async def test_a_password_that_breaks_the_address_is_not_shown(password):
    said = await refusal(f"postgresql://{HOST}:{password}@{HOST}:1/app")
    assert ("percent-encode" in said, "pri" in said, "vate" in said) == (True, False, False)


async def test_a_certificate_is_verified(tmp_path, monkeypatch):
    authority, ours, other = trustme.CA(), tmp_path / "our ca.pem", tmp_path / "other.pem"
    authority.cert_pem.write_to_path(ours)
    trustme.CA().cert_pem.write_to_path(other)
    with Postgres(tmp_path / "postgres") as server:
        owner, key = server._cluster.stat(), server._cluster / "server.key"
        authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(key)
        key.with_suffix(".crt").hardlink_to(key)
        key.chmod(0o600)
        os.chown(key, owner.st_uid, owner.st_gid)
        with pytest.raises(DatabaseError, match="rejected SSL"):
            await ask(f"{server.url}?sslmode=verify-full&sslrootcert={other}")
        server._sql("ALTER SYSTEM SET ssl = on", "SELECT pg_reload_conf()")
        await until(lambda: ask(server.url), "TLS")

        monkeypatch.setenv("SSL_CERT_FILE", str(other))
        assert "certificate is not trusted" in await refusal(f"{server.url}?sslrootcert=system")
        assert "What Prisma calls sslcert" in await refusal(f"{server.url}?sslcert={other}")
        monkeypatch.setenv("SSL_CERT_FILE", str(ours))
        assert await ask(f"{server.url}?sslrootcert=system")
        assert "Hostname mismatch" in await refusal(f"{server.url.replace(HOST, 'localhost')}?sslrootcert=system")
