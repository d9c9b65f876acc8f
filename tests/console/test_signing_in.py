"""Nobody gets in unasked."""

import asyncio
import contextlib
import re

import asyncpg
import pytest

from runtime.errors import TrueupError
from runtime.settings import load_settings
from tables import access, visitors
from tests.harness import until
from trueup.console import server, sessions
from trueup.console.gate import PROXY_SECRET

SECRET = "s" * 32
BY_PROXY = {"TRUEUP_CONSOLE_USER_HEADER": "X-Email", "TRUEUP_CONSOLE_PROXY_SECRET": SECRET}


@pytest.fixture
def clock(monkeypatch):
    now = [sessions.clock()]
    monkeypatch.setattr(sessions, "clock", lambda: now[0])
    return now


async def is_in(person, **options):
    page = await person.get("/lists/stuck", **options)
    return (page.status, page.path) == (200, "/lists/stuck")


async def test_every_page_sends_a_stranger_to_sign_in_and_then_back(desk):
    person = await desk.visitor((await desk.stack.role("monitoring"))[0])
    for method, path, _ in server._PAGES:
        page = await person.ask(method, re.sub(r"\{.*?\}", "debt", path))
        assert page.words("h1") == "Sign in to the billing console", path
        assert page.headers["Content-Security-Policy"].startswith("default-src 'none'; script-src 'self';")
        assert page.headers["Cache-Control"] == "no-store"
    page = await (await person.workspace("a/b c")).press("Sign in", role=person.role, password=person.role)
    assert page.words("h1").startswith("a/b c")
    for elsewhere in ("//example.com", "/%5Cexample.com", "https://example.com", "/%09/example.com"):
        fields = {"role": person.role, "password": person.role}
        answer = await person.post(f"/sign-in?next={elsewhere}", fields, allow_redirects=False)
        assert answer.headers["Location"] == "/"
    assert re.search("HttpOnly.*SameSite=Lax", answer.headers["Set-Cookie"])


async def test_the_profile_decides_what_one_may_see_and_do(desk):
    await desk.stack.store("w", ("active", "price_team_monthly"))
    for profile in (None, "reader", "application", "cashier", "gateway"):
        person = await desk.visitor((await desk.stack.role(profile))[0])
        assert "has no profile for the console" in (await person.sign_in()).words()
        assert not await is_in(person)

    watcher = await desk.staff("monitoring")
    page = await watcher.workspace("w")
    assert (page.status, page.html.select("a[href^='/act']")) == (200, [])
    csrf = page.html.select_one("[name=csrf]")["value"]
    assert (await watcher.post("/act/grant?workspace=w", {"plan": "team", "reason": "r", "csrf": csrf})).status == 403
    await access.grant(desk.stack.db, watcher.role, access.Profile.CASHIER)
    assert (await watcher.workspace("w")).words("a[href^='/act']") == "Add credits"

    preview = await watcher.preview("w", "Add credits", amount="5")
    await access.revoke(desk.stack.db, watcher.role, access.Profile.CASHIER)
    assert "permission denied" in (await preview.press("Confirm")).words()
    await access.revoke(desk.stack.db, watcher.role, access.Profile.MONITORING)
    assert (await watcher.get("/")).status == 403
    assert not await desk.sql.fetch("SELECT FROM trueup.lots")


async def test_no_password_of_the_consoles_own_lets_anybody_in(closed_desk, monkeypatch):
    url = closed_desk.stack.url
    monkeypatch.setenv("PGPASSWORD", re.search(":([^:]*)@", url)[1])
    desk = await closed_desk.open(DATABASE_URL=url)
    for role, password in (("trueup", ""), ("", ""), ("trueup", "wrong"), ("trueup\x00", "x"), ("x" * 64, "x")):
        person = await desk.visitor()
        assert (await person.post("/sign-in", {"role": role, "password": password})).status == 401
        assert (await person.get("/sign-in?key=")).status == 403
        assert not await is_in(person)


async def test_a_role_whose_password_postgres_does_not_check_is_refused(desk, postgres):
    person, rules = await desk.visitor((await desk.stack.role("operator"))[0]), postgres._cluster / "pg_hba.conf"
    before = rules.read_text()
    try:
        rules.write_text(f"host all {person.role} 127.0.0.1/32 trust\n{before}")
        postgres._sql("SELECT pg_reload_conf()")
        await until(lambda: _connects(desk, person.role))
        assert "does not ask this role for its password" in (await person.sign_in("anything")).words()
        assert not await is_in(person)
    finally:
        rules.write_text(before)
        postgres._sql("SELECT pg_reload_conf()")


async def _connects(desk, role):
    with contextlib.suppress(asyncpg.InvalidPasswordError):
        return await desk.stack.connect(f"postgresql://{role}:x@{desk.stack.url.rpartition('@')[2]}")


async def test_guesses_are_limited_also_when_they_come_at_once(desk, clock):
    person, other = await desk.visitor((await desk.stack.role("operator"))[0]), await desk.staff()
    answers = await asyncio.gather(*(person.sign_in(f"guess {n}") for n in range(12)))
    assert sorted(page.status for page in answers) == [401] * 5 + [429] * 7
    assert (await person.sign_in()).status == 429
    assert (await other.sign_in()).status == 200
    clock[0] += sessions.PAUSE_SECONDS
    assert (await person.sign_in()).status == 200

    sprayed = [await person.post("/sign-in", {"role": f"r{n}"}, headers={"X-Forwarded-For": str(n)}) for n in range(31)]
    assert [page.status for page in sprayed] == [401] * 30 + [429]
    assert await is_in(other)


async def test_a_session_ends(desk, clock, monkeypatch):
    person = await desk.staff()
    clock[0] += sessions.IDLE_SECONDS - 1
    assert await is_in(person, headers={"X-Background": "1"})
    clock[0] += 1
    assert not await is_in(person), "an open overview is no sign of life"

    await person.sign_in()
    for _ in range(23):
        clock[0] += 1800
        assert await is_in(person)
    clock[0] += 1800
    assert not await is_in(person)

    page = await person.sign_in()
    copy = await desk.visitor(cookies={cookie.key: cookie.value for cookie in person.http.cookie_jar})
    assert await is_in(copy)
    await page.press("Sign out")
    assert not await is_in(copy)

    monkeypatch.setattr(visitors, "_REUSE_SECONDS", 0)
    person = await desk.staff()
    await desk.sql.execute(f"ALTER ROLE {person.role} PASSWORD 'another'")
    assert not await is_in(person)


async def test_a_form_from_elsewhere_does_nothing(desk, ana):
    path, fields = (await ana.preview("w", "Grant")).form("Confirm")
    others = (await (await desk.staff()).get("/")).html.select_one("[name=csrf]")["value"]
    for csrf in ("", others, "é"):
        assert (await ana.post(path, fields | {"csrf": csrf})).status == 403
    for headers in ({"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}):
        assert (await ana.post(path, fields, headers=headers)).status == 403
        assert (await ana.sign_in(headers=headers)).status == 403
    assert (await ana.get("/", headers={"Host": "rebound.example"})).status == 421
    assert await desk.stack.plan("w") == ("free", "unlinked")
    await ana.post(path, fields, headers={"Origin": desk.url})
    assert await desk.stack.plan("w") == ("team", "granted")


async def test_behind_https_the_cookie_is_secure(closed_desk):
    desk = await closed_desk.open(TRUEUP_CONSOLE_URL="https://billing.example")
    person = await desk.visitor((await desk.stack.role("operator"))[0])
    headers = {"Host": "billing.example", "Origin": "https://billing.example"}
    answer = await person.sign_in(headers=headers, allow_redirects=False)
    assert re.match("__Host-trueup=.*Secure", answer.headers["Set-Cookie"])


async def test_single_sign_on_needs_the_secret_and_a_role_that_the_console_may_take(closed_desk):
    stack = closed_desk.stack
    (own, url), (stranger, _) = await stack.role(), await stack.role("operator")
    name = f"{own}@example.com"
    await stack.sql.execute(f"""
        ALTER ROLE {own} NOINHERIT; CREATE ROLE "{name}"; GRANT "{name}" TO {own};
        SELECT trueup.grant_access('{name}', 'operator'), trueup.grant_access('{own}', 'operator');
    """)
    desk = await closed_desk.open(DATABASE_URL=url, **BY_PROXY)
    for headers in (
        {"X-Email": name},
        {"X-Email": name, PROXY_SECRET: "t" * 32},
        {PROXY_SECRET: SECRET},
        [("X-Email", name), ("X-Email", stranger), (PROXY_SECRET, SECRET)],
        *({"X-Email": role, PROXY_SECRET: SECRET} for role in (stranger, own, "none", "trueup")),
    ):
        assert (await (await desk.visitor()).get("/", headers=headers)).status == 403, headers
    assert (await (await desk.visitor(stranger)).sign_in()).status == 403

    person = await desk.visitor(headers={"X-Email": name, PROXY_SECRET: SECRET})
    await person.act("w", "Add credits", amount="5")
    page = await person.act("w", "Grant")
    assert page.words(".timeline").count(f"by {name} via {own}") == 2


async def test_without_the_setting_no_header_is_trusted(desk):
    role, _ = await desk.stack.role("operator")
    assert not await is_in(await desk.visitor(headers={"X-Email": role, PROXY_SECRET: ""}))
    with pytest.raises(TrueupError, match="go together"):
        load_settings(TRUEUP_CONSOLE_USER_HEADER="X-Email")
    with pytest.raises(TrueupError, match="at least 32"):
        load_settings(**BY_PROXY | {"TRUEUP_CONSOLE_PROXY_SECRET": "short"})


async def test_however_many_people_wait_it_has_no_more_connections_than_its_pool(closed_desk):
    desk = await closed_desk.open(TRUEUP_POOL_SIZE=2)
    people = [await desk.staff() for _ in range(5)]
    theirs = "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'trueup.grants'::regclass"
    connected = "SELECT count(*) FROM pg_stat_activity WHERE usename = ANY ($1)", [each.role for each in people]
    holder = await desk.stack.connect()
    async with holder.transaction():
        await holder.execute("LOCK trueup.grants")
        pages = asyncio.gather(*(person.workspace("w") for person in people * 2))
        await until(lambda: len(desk.console.connections._places._waiters or ()) == 8)
        await desk.stack.until(f"SELECT ({theirs}) = 2")
        assert await desk.sql.fetchval(*connected) == 2
    assert [page.words(".me bdi") for page in await pages] == [person.role for person in people * 2]
    assert await desk.sql.fetchval(*connected) <= 2
