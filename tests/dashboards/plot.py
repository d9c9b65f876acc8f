"""Draws docs/images/incident.png from the overview's own queries. Needs matplotlib; see docs/contributing.md."""

import asyncio
import time

from matplotlib.figure import Figure

from tests.dashboards.boards import ROOT
from tests.dashboards.incident import HOUR, staged
from tests.harness import Stack
from trueup.local.stack import install_example, local_servers

PICTURE = ROOT / "docs/images/incident.png"
STEP_SECONDS = 0.25
REST_SECONDS = 3  # So that the states which the test passes through at once are wide enough to see.
# For each chart: its unit, what to divide by, and the panel, legend and colour of each line.
CHARTS = (
    (
        "hours",
        HOUR,
        [
            ("Sync lag against the lapse line", "lapse line", "tab:red"),
            ("Sync lag against the lapse line", "oldest paid sync", "tab:blue"),
            ("First paid plan lapses in", "First paid plan lapses in", "tab:green"),
        ],
    ),
    (
        "paid workspaces",
        1,
        [
            ("Paid workspaces by sync age", "past 1 h", "lightsteelblue"),
            ("Paid workspaces by sync age", "past 24 h", "khaki"),
            ("Paid workspaces by sync age", "past 48 h", "sandybrown"),
            ("Lapsed now", "Lapsed now", "tab:red"),
        ],
    ),
)


async def record(servers):
    async with Stack(servers.postgres.url, servers.folder) as stack:
        await install_example(servers.settings())
        async with staged(stack, servers.kafka) as incident:
            start = time.time()
            for step in (incident.key_rejected, incident.extended, incident.recovered):
                await asyncio.sleep(REST_SECONDS)
                await step()
            await asyncio.sleep(REST_SECONDS)
            span = {"start": start, "end": time.time(), "step": STEP_SECONDS}
            titles = {title for *_, lines in CHARTS for title, *_ in lines}
            shown = {title: await incident.prometheus.lines(title, **span) for title in titles}
            while stack.services:  # Or the stack would print their logs.
                stack.services.pop().kill()
            return start, shown, incident.marks


def draw(start, shown, marks):
    figure = Figure(figsize=(9, 4.6), layout="constrained")
    figure.suptitle("A staged incident: a plot of the overview's queries, not a Grafana screenshot", fontsize=11)
    charts = figure.subplots(len(CHARTS), sharex=True)
    for chart, (unit, scale, lines) in zip(charts, CHARTS, strict=True):
        for title, legend, colour in lines:
            times, values = zip(*shown[title][legend]["values"], strict=True)
            points = [moment - start for moment in times], [float(value) / scale for value in values]
            style = {"color": colour, "label": legend[0].lower() + legend[1:]}
            if unit == "hours":
                chart.step(*points, where="post", linestyle="--" if legend == "lapse line" else "-", **style)
            else:  # Each count is part of the one before it.
                chart.fill_between(*points, step="post", linewidth=0, **style)
        for moment in marks.values():
            chart.axvline(moment - start, color="grey", linestyle=":")
        chart.set_ylabel(unit)
        chart.margins(x=0)
        chart.spines[["top", "right"]].set_visible(False)
        chart.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=9)
    charts[0].set_yticks(range(0, 73, 24))
    top = charts[0].secondary_xaxis("top")
    top.set_xticks([moment - start for moment in marks.values()], list(marks), fontsize=9)
    top.spines["top"].set_visible(False)
    charts[-1].set_xlabel("seconds of the run; each step up is hours added to the sync ages in Postgres")
    figure.savefig(PICTURE, dpi=100)


if __name__ == "__main__":
    with local_servers(None, kafka=True) as servers:
        draw(*asyncio.run(record(servers)))
    print(f"Wrote {PICTURE}")
