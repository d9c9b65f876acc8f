"""A customer on the sandbox's pages, without a browser."""

from dataclasses import dataclass

import aiohttp
from bs4 import BeautifulSoup

PAYS, IS_DECLINED, FAILS_LATER = "4242 4242 4242 4242", "4000000000000002", "4000000000000341"


@dataclass
class Page:
    status: int
    html: BeautifulSoup
    leads_to: str | None

    @property
    def text(self):
        return " ".join(self.html.get_text(" ").split())

    @property
    def buttons(self):
        return [button.get_text() for button in self.html.select("button")]


async def _request(method, url, **options):
    async with aiohttp.request(method, url, allow_redirects=False, **options) as response:
        return Page(
            response.status, BeautifulSoup(await response.text(), "html.parser"), response.headers.get("Location")
        )


async def look(url):
    return await _request("GET", url)


async def press(url, label, **typed):
    """Sends the form of the first button with that label, with what the page had filled in and what is typed."""
    page = await look(url)
    assert label in page.buttons, page.text
    button = page.html.find("button", string=label)
    form = button.find_parent("form")
    fields = {each["name"]: each["value"] for each in (*form.select("input"), button) if each.get("name")}
    for select in form.select("select"):
        fields[select["name"]] = (select.select_one("[selected]") or select.option)["value"]
    assert typed.keys() <= fields.keys(), fields
    return await send(url, **fields | typed)


async def send(url, **fields):
    return await _request("POST", url, data={name: str(value) for name, value in fields.items()})


async def pay(url):
    done = await press(url, "Subscribe")
    assert done.status == 303, done.text
    return done.leads_to
