"""The support console's pages, over HTTP, at a large seller."""

import asyncio
import contextlib
import csv
import html
import os
import re
import secrets
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from urllib.parse import urlencode

import aiohttp
import asyncpg
import click
from yarl import URL

from benchmarks import machine, seller
from benchmarks.report import number, spread, table, verdict
from benchmarks.scale import check
from billing.catalogue_file import parse_catalogue
from runtime.settings import Settings
from trueup.console.lists import PAGE
from trueup.local.ports import HOST, free_port
from trueup.local.postgres import Postgres
from trueup.local.process import Child
from trueup.local.service import Service
from trueup.local.stack import install_example

WORKSPACES = 1_000_000
_WORKSPACE_MS, _LIST_MS = 200, 1000
_POOL_SIZE = Settings.model_fields["pool_size"].default
_ROLES = [f"support_{n}" for n in range(30)]
_REPEATS = 5
_STALE_HOURS, _LAPSED_HOURS = 60, 80  # Of the 72 for which a sync counts.

_OF_KINDS = "SELECT id FROM seller WHERE kind IN ({})"
_PAYING = _OF_KINDS.format("'payer', 'stuck', 'grace', 'stripe_trial'")
_AMONG_THE_CONFIRMED = "SELECT ARRAY[trueup.listed_at()::text, 'ws_8']"
# Each list's first column, going by what the fill meant and not by trueup's tables. In a row it is the first id.
_LISTED = {
    "grace": _OF_KINDS.format("'grace'"),
    "trials": _OF_KINDS.format("'trial', 'stripe_trial'"),
    "lapsing": _OF_KINDS.format("'stuck'"),
    "stuck": _OF_KINDS.format("'stuck'"),
    "limits": "SELECT id FROM seller WHERE is_near UNION ALL SELECT id FROM seller WHERE is_near AND plan = 'free'",
    "debt": "SELECT id FROM seller WHERE overran OR was_refunded",
    "payers": "SELECT customer_id FROM trueup.unlinked_payers",
    "prices": "SELECT price_id FROM trueup.unknown_prices UNION ALL "
    "SELECT 'price_old_' || luck % 20 FROM seller WHERE kind = 'unknown_price'",
}


@dataclass(frozen=True)
class Timing:
    name: str
    milliseconds: list[float]
    under: int | None = None  # The target, for the worst of them.
    note: str = ""


@dataclass
class Figures:
    timings: list[Timing] = field(default_factory=list)
    loads: list[float] = field(default_factory=list)  # The machine's, after each timing.
    most_connections: int = 0
    megabytes: tuple[float, float] = (0, 0)  # The console's peak, before the large CSV and after it.


@dataclass(frozen=True)
class _Page:
    text: str
    ms: float  # With any redirect.

    def find(self, pattern: str) -> str | None:
        found = re.search(pattern, self.text)
        return html.unescape(found[1]) if found else None

    @property
    def listed(self) -> list[str]:
        return re.findall(r"<tr>\s*<td.*?\b((?:ws|cus|price)_\w+)", self.text, re.DOTALL)

    @property
    def rest(self) -> str | None:
        """What the page's script loads next, if the page was cut short."""
        return self.find(r'rel="next" href="(.*?)"') if "data-unfinished" in self.text else None


class _Browser:
    def __init__(self, http: aiohttp.ClientSession, url: str, role: str) -> None:
        self._http, self._url, self.role = http, url, role
        self._csrf = ""

    async def sign_in(self, password: str) -> None:
        await self.load("/sign-in?next=/lists/stuck", "Sign out", role=self.role, password=password)

    async def load(self, path: str, expected: str, **form: str) -> _Page:
        url, data = URL(self._url + path, encoded=True), form | {"csrf": self._csrf} if form else None
        began = time.perf_counter()
        async with self._http.request("POST" if form else "GET", url, data=data) as response:
            page = _Page(await response.text("utf-8-sig"), (time.perf_counter() - began) * 1000)
        check(response.status == 200 and expected in page.text, f"{path} gave {response.status}, or lacks {expected!r}")
        self._csrf = self._csrf or page.find(r'name="csrf" value="(.*?)"') or ""
        return page

    async def workspace(self, who: asyncpg.Record, more: str = "") -> _Page:
        return await self.load(f"/workspace?id={who['id']}{more}", _heading(who))


def _heading(who: asyncpg.Record) -> str:
    return f">{who['plan']} · {who['reason'].replace('_', ' ')}</span></h1>"


class _Run:
    def __init__(self, folder: Path, sql: asyncpg.Connection, server: str, size: int) -> None:
        self.figures = Figures()
        self._folder, self._sql, self._server, self._size = folder, sql, server, size
        self._password = secrets.token_hex()
        self._samples = min(size // 50, 500)

    def _note(self, name: str, milliseconds: list[float], under: int | None = None, note: str = "") -> None:
        self.figures.timings.append(Timing(name, milliseconds, under, note))
        self.figures.loads.append(load := os.getloadavg()[0])
        click.echo(f"{name}: at most {number(max(milliseconds))} ms, at a load of {load:.1f}", err=True)

    async def add_roles(self) -> None:
        for role in _ROLES:
            await self._sql.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{self._password}'")
            await self._sql.execute("SELECT trueup.grant_access($1, 'operator')", role)

    @contextlib.asynccontextmanager
    async def _console(self, people: int = 1) -> AsyncIterator[tuple[Child, list[_Browser]]]:
        """A new process, which has kept no overview."""
        port = free_port()
        settings = {"DATABASE_URL": self._server, "TRUEUP_CONSOLE_PORT": port}
        async with contextlib.AsyncExitStack() as stack:
            process = stack.enter_context(Service("console", settings, self._folder / "console.log"))
            await asyncio.to_thread(process.wait_until, lambda: "ready" in process.output())
            browsers = []
            for role in _ROLES[:people]:
                http = aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True), timeout=aiohttp.ClientTimeout())
                await stack.enter_async_context(http)
                browsers.append(_Browser(http, f"http://{HOST}:{port}", role))
                await browsers[-1].sign_in(self._password)
            yield process, browsers

    async def _pick(self, count: int, condition: str = "true") -> list[asyncpg.Record]:
        return await self._sql.fetch(f"SELECT * FROM seller WHERE {condition} ORDER BY random() LIMIT $1", count)

    async def _ids(self, query: str) -> list[str]:
        return [row[0] for row in await self._sql.fetch(query)]

    async def ordinary_day(self) -> None:
        async with self._console(len(_ROLES)) as (_, browsers):
            await self._workspaces(browsers)
            for name, query in _LISTED.items():
                await self._first_page(browsers[0], f"List `{name}`", name, query)
                await self._export(browsers[0], name, query)
            await self._overview(browsers[0], "Overview")
            await self._crowd(browsers)
            await self._search_and_act(browsers[0])
        await self._over_limits("`over_limits(0.8)`, whole")

    async def few_near_a_limit(self) -> None:
        await seller.calm_down(self._sql)
        async with self._console() as (_, [browser]):
            name = "Almost nobody near a limit"
            await self._first_page(browser, f"{name}: the list", "limits", _LISTED["limits"])
            pages = [await browser.load("/lists/limits", 'id="list"')]
            while rest := pages[-1].rest:
                pages.append(await browser.load(rest, 'id="list"'))
            found = [each for page in pages for each in page.listed]
            check(sorted(found) == sorted(await self._ids(_LISTED["limits"])), "The whole look found the wrong rows")
            slowest = number(max(page.ms for page in pages))
            note = f"{len(found)} rows in {len(pages)} requests, the slowest of {slowest} ms"
            self._note(f"{name}: the whole look", [sum(page.ms for page in pages)], note=note)
        await self._over_limits(f"{name}: `over_limits(0.8)`")

    async def about_to_lapse(self) -> None:
        await seller.fall_behind(self._sql, _STALE_HOURS)
        async with self._console() as (process, [browser]):
            name = "Every payer about to lapse"
            await self._first_page(browser, f"{name}: `lapsing`", "lapsing", _PAYING)
            middle = urlencode({"after": await self._sql.fetchval(_AMONG_THE_CONFIRMED)}, doseq=True)
            await self._first_page(browser, f"{name}: a page from the middle", f"lapsing?{middle}", _PAYING)
            before = machine.peak_megabytes(process.pid)
            page, rows = await self._export(browser, "lapsing", _PAYING)
            self.figures.megabytes = before, machine.peak_megabytes(process.pid)
            self._note(f"{name}: its CSV", [page.ms], note=f"{rows:,} rows, {number(len(page.text) / 1e6)} MB")
            await self._overview(browser, f"{name}: overview")

    async def lapsed(self) -> None:
        await seller.fall_behind(self._sql, _LAPSED_HOURS)
        async with self._console() as (_, [browser]):
            name = "Every payer lapsed"
            await self._first_page(browser, f"{name}: `lapsing`", "lapsing", _PAYING)
            await self._first_page(browser, f"{name}: `grace`", "grace", "SELECT id FROM seller LIMIT 0")
            await self._first_page(browser, f"{name}: `trials`", "trials", _OF_KINDS.format("'trial'"))
            await self._overview(browser, f"{name}: overview")

    async def many_stuck(self) -> None:
        await seller.stick(self._sql, "payer")
        async with self._console() as (_, [browser]):
            query = _OF_KINDS.format("'stuck', 'payer'")
            await self._first_page(browser, "Nearly every payer stuck: `stuck`", "stuck", query)
            await self._overview(browser, "Nearly every payer stuck: overview")

    async def _workspaces(self, browsers: list[_Browser]) -> None:
        browser, [veteran] = browsers[0], await self._sql.fetch("SELECT * FROM veteran")
        first, *times = [(await browser.workspace(who)).ms for who in await self._pick(1 + self._samples)]
        self._note("The first workspace's page after a start", [first], _WORKSPACE_MS)
        self._note("A workspace's page", times, _WORKSPACE_MS, f"{len(times)} workspaces")
        pages = [await browser.workspace(veteran) for _ in range(_REPEATS)]
        check(all("Show more" in page.text for page in pages), "The long history is not on its page")
        self._note("The same, with a long history", [page.ms for page in pages], _WORKSPACE_MS)
        times = [(await browser.workspace(veteran, "&all=1")).ms for _ in range(_REPEATS)]
        self._note('The same, after "Show more"', times)

        # More people take turns than there are connections, so each finds that theirs has been closed.
        times = []
        for other, who in zip(browsers[1:], await self._pick(len(browsers) - 1), strict=True):
            if not await self._sql.fetchval("SELECT count(*) FROM pg_stat_activity WHERE usename = $1", other.role):
                times.append((await other.workspace(who)).ms)
        self._note("A workspace's page, on a new connection", times, _WORKSPACE_MS, f"{len(times)} workspaces")

    async def _first_page(self, browser: _Browser, title: str, name: str, query: str) -> None:
        expected = await self._ids(query)
        pages = [await browser.load(f"/lists/{name}", 'id="list"') for _ in range(_REPEATS)]
        for page in pages:
            is_whole = page.rest or len(page.listed) == min(len(expected), PAGE)
            check(is_whole and set(page.listed) <= set(expected), f"The list {name} has the wrong rows")
        shown = min(len(page.listed) for page in pages)
        state = "cut short" if any(page.rest for page in pages) else "full" if shown == PAGE else "whole"
        self._note(title, [page.ms for page in pages], _LIST_MS, f"{shown} of {len(expected):,} rows, {state}")

    async def _export(self, browser: _Browser, name: str, query: str) -> tuple[_Page, int]:
        page = await browser.load(f"/lists/{name}.csv", '"')
        found = [row[0] for row in csv.reader(page.text.splitlines()[1:])]
        check(sorted(found) == sorted(await self._ids(query)), f"The CSV of {name} has the wrong rows")
        return page, len(found)

    async def _overview(self, browser: _Browser, name: str) -> None:
        paying = f"<span>Paid workspaces</span><b>{len(await self._ids(_PAYING)):,}</b>"
        began = time.perf_counter()
        while paying not in (page := await browser.load("/", "<h1")).text:
            check("Counting the workspaces" in page.text, "The overview has a wrong count of payers")
        self._note(f"{name}, first", [(time.perf_counter() - began) * 1000])
        later = [(await browser.load("/", paying)).ms for _ in range(_REPEATS)]
        self._note(f"{name}, repeated", later)

    async def _crowd(self, browsers: list[_Browser]) -> None:
        each = max(self._samples // 50, 1)
        picked = await self._pick(each * len(browsers))

        async def browse(browser: _Browser) -> list[float]:
            return [(await browser.workspace(picked.pop())).ms for _ in range(each)]

        browsing = asyncio.gather(*map(browse, browsers))
        while not browsing.done():
            held = await self._sql.fetchval("SELECT count(*) FROM pg_stat_activity WHERE usename = ANY ($1)", _ROLES)
            self.figures.most_connections = max(self.figures.most_connections, held)
            await asyncio.sleep(0.005)
        times = [ms for own in await browsing for ms in own]
        self._note(f"A workspace's page, {len(browsers)} roles at once", times, note="None pauses between pages")

    async def _search_and_act(self, browser: _Browser) -> None:
        searches, previews, confirms = [], [], []
        for who in await self._pick(self._samples // 10, "kind = 'payer' AND NOT is_near AND NOT was_refunded"):
            for column in ("id", "customer", "subscription"):
                searches.append((await browser.load("/search", f"<h1><bdi>{who['id']}<", q=who[column])).ms)
            path = f"/act/add-credits?workspace={who['id']}"
            preview = await browser.load(path, "Afterwards", quota="tokens", amount="500", reason="A ticket")
            action = str(preview.find(r'action="(/confirm.*?)"'))
            previews.append(preview.ms)
            confirms.append((await browser.load(action, "500 credits added", csrf="")).ms)
        self._note("A search by id, and the page it finds", searches)
        self._note("A preview of adding credits", previews)
        self._note("Its confirmation, and the page after it", confirms)

    async def _over_limits(self, name: str) -> None:
        began = time.perf_counter()
        count = await self._sql.fetchval("SELECT count(*) FROM trueup.over_limits(0.8)")
        took = (time.perf_counter() - began) * 1000
        check(count == len(await self._ids(_LISTED["limits"])), f"over_limits gave {count} rows")
        self._note(name, [took], note=f"{count:,} rows")


async def measure(folder: Path, size: int) -> Figures:
    """No worker runs, since it would undo the fill. Each day builds on the one before."""
    with Postgres(folder / "console") as postgres:
        await install_example({"DATABASE_URL": postgres.url}, parse_catalogue(seller.CATALOGUE))
        sql = await asyncpg.connect(postgres.superuser_url)
        try:
            click.echo(f"{size:,} workspaces: filling...", err=True)
            await seller.fill(sql, size)
            run = _Run(folder, sql, f"postgresql://{HOST}:{postgres.port}/trueup", size)
            await run.add_roles()
            await run.ordinary_day()
            await run.few_near_a_limit()
            await run.about_to_lapse()
            await run.lapsed()
            await run.many_stuck()
        finally:
            sql.terminate()
    return run.figures


def section(figures: Figures, size: int) -> str:
    rows = [
        [
            each.name,
            number(median(each.milliseconds)),
            number(max(each.milliseconds)) if each.milliseconds[1:] else "",
            each.note,
            f"under {each.under:,}" if each.under else "",
            verdict(max(each.milliseconds) < each.under) if each.under else "",
        ]
        for each in figures.timings
    ]
    most, (before, after) = figures.most_connections, figures.megabytes
    others: list[list[object]] = [
        [
            f"Most connections, with {len(_ROLES)} roles at once",
            most,
            f"at most {_POOL_SIZE}",
            verdict(most <= _POOL_SIZE),
        ],
        ["The console's peak memory before / after the large CSV, MB", f"{number(before)} / {number(after)}", "", ""],
    ]
    return "\n".join(
        [
            f"### The console\n\n{size:,} workspaces. The load average was {spread(figures.loads)}.\n",
            table(["Measure", "Median, ms", "Worst, ms", "Of", "Target", "Verdict"], rows),
            table(["Measure", "Result", "Target", "Verdict"], others),
        ]
    )
