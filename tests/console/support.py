"""A seller's console, and people who use it as a browser with no scripts would."""

import contextlib
import csv
import io
from urllib.parse import urlencode

import aiohttp
from bs4 import BeautifulSoup

from runtime.settings import Settings
from trueup.console.server import running_console
from trueup.local.ports import HOST, free_port
from trueup.sandbox.records import Profile

CATALOGUE = """
[quotas]
tokens = { resets = "billing_month", warn_at = [80] }

[plans.free]
limits = { members = 3, projects = 3 }
quotas = { tokens = 100 }
features = { sso = false }

[plans.team]
prices = ["price_team_monthly"]
trial = "14d"
grace = "7d"
limits = { members = 25, projects = 100 }
quotas = { tokens = 10_000 }
features = { sso = true }

[plans.business]
extends = "team"
lookup_keys = ["business"]
limits = { members = "seats" }

[purchases.token_pack]
prices = ["price_pack"]
credits = { tokens = 5_000 }
"""
PROJECTS = """
    CREATE TABLE projects (workspace_id text NOT NULL);
    CREATE INDEX ON projects (workspace_id);
    SELECT trueup.enforce_limit('projects', 'workspace_id', 'projects');
"""


class Page:
    def __init__(self, person, response, body):
        self.person, self.status, self.headers, self.body = person, response.status, response.headers, body
        self.path = response.url.raw_path_qs
        self.html = BeautifulSoup(body, "html.parser")

    def words(self, selector="main"):
        return " ".join(" ".join(each.get_text(" ") for each in self.html.select(selector)).split())

    def rows(self, within="main"):
        rows = self.html.select(f"{within} tbody tr")
        return [[" ".join(cell.get_text().split()) for cell in row.select("th, td")] for row in rows]

    def links(self):
        return {" ".join(a.get_text().split()): a["href"] for a in self.html.select("main a")}

    async def follow(self, label):
        return await self.person.get(self.links()[label])

    def form(self, label, **typed):
        """Where that button sends its form, and with what."""
        button = next(each for each in self.html.select("button") if each.get_text().strip() == label)
        form = button.find_parent("form")
        fields = {each["name"]: each.get("value", "") for each in form.select("input")}
        for select in form.select("select"):
            fields[select["name"]] = (select.select_one("[selected]") or select.option)["value"]
        assert typed.keys() <= fields.keys()
        return form["action"], fields | typed | ({button["name"]: button["value"]} if button.get("name") else {})

    async def press(self, label, **typed):
        return await self.person.post(*self.form(label, **typed))


class Person:
    def __init__(self, desk, http, role):
        self.desk, self.http, self.role = desk, http, role

    async def ask(self, method, path, **options):
        async with self.http.request(method, aiohttp.client.URL(self.desk.url + path, encoded=True), **options) as got:
            return Page(self, got, await got.text("utf-8-sig"))

    async def get(self, path, **options):
        return await self.ask("GET", path, **options)

    async def post(self, path, fields, **options):
        return await self.ask("POST", path, data=fields, **options)

    async def sign_in(self, password=None, **options):
        return await self.post("/sign-in", {"role": self.role, "password": password or self.role}, **options)

    async def search(self, text):
        csrf = (await self.get("/lists/stuck")).html.select_one("[name=csrf]")["value"]
        return await self.post("/search", {"q": text, "csrf": csrf})

    async def workspace(self, workspace):
        return await self.get("/workspace?" + urlencode({"id": workspace}))

    async def preview(self, workspace, label, reason="Ticket 1", **typed):
        form = await (await self.workspace(workspace)).follow(label)
        return await form.press("Preview", reason=reason, **typed)

    async def act(self, workspace, label, **typed):
        return await (await self.preview(workspace, label, **typed)).press("Confirm")

    async def listed(self, name):
        """The first column of every page, which must be what the CSV has."""
        pages = [await self.get(f"/lists/{name}")]
        while onward := pages[-1].html.select_one("[rel=next]"):
            pages.append(await self.get(onward["href"]))
        assert {page.status for page in pages} == {200}, pages[-1].words()
        shown = [row[0] for page in pages for row in page.rows()]
        assert [row[0] for row in await self.exported(pages[0])][1:] == shown
        return shown

    async def exported(self, page):
        return list(csv.reader(io.StringIO((await page.follow("Download CSV")).body, newline="")))


class Desk:
    def __init__(self, stack):
        self.stack, self.sql, self.account = stack, stack.sql, stack.account
        self._exits = contextlib.AsyncExitStack()

    async def open(self, key=None, **settings):
        """It has the server's address, and no password of its own."""
        port, anonymous = free_port(), "postgresql://" + self.stack.settings["DATABASE_URL"].rpartition("@")[2]
        given = self.stack.settings | {"DATABASE_URL": anonymous, "TRUEUP_CONSOLE_PORT": port} | settings
        self.console = await self._exits.enter_async_context(running_console(Settings(**given), key))
        self.url = f"http://{HOST}:{port}"
        return self

    async def close(self):
        await self._exits.aclose()

    async def visitor(self, role=None, **options):
        http = aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True), **options)
        return Person(self, await self._exits.enter_async_context(http), role)

    async def staff(self, profile="operator"):
        person = await self.visitor((await self.stack.role(profile))[0])
        page = await person.sign_in()
        assert (page.status, page.path) == (200, "/"), page.words()
        return person

    def customer(self, customer, email=None, name=None, **subscription):
        """At Stripe alone."""
        self.account.create_customer(customer, profile=Profile(email=email, name=name))
        if subscription:
            self.account.create_subscription(customer, id=customer.replace("cus_", "sub_"), **subscription)

    async def run(self, statement, *args):
        return await self.sql.fetchval(f"SELECT trueup.{statement}", *args)
