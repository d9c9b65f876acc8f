"""Real webhooks get through while strangers fill a port, and while the log takes nothing."""

import asyncio
import contextlib
import json
import os
import resource
import sys
import tracemalloc
from urllib.parse import urlsplit

import pytest

from benchmarks.machine import peak_megabytes
from streams.gateway import Gateway
from tests.harness import reaches, until
from trueup.listener import WEBHOOKS, listen
from trueup.local.ports import HOST, free_port
from trueup.local.process import Child
from trueup.local.service import environment

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and /dev/full")

HEAD = b"POST /webhooks/stripe HTTP/1.1\r\nHost: trueup\r\nContent-Length: 1000001\r\n"
FILLING = b"".join(b"X-%03d: %b\r\n" % (number, b"x" * 7991) for number in range(125))
UNFINISHED = {
    "body": HEAD + b"\r\n" + FILLING,
    "headers": HEAD + FILLING,
    "body after long headers": HEAD + FILLING + b"\r\n",
}
DROPPED = "trueup_connections_dropped_total"


@pytest.fixture
def strangers():
    files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(files[0], 4096), files[1]))
    writers = []

    async def connect(url, data=b""):
        reader, writer = await asyncio.open_connection(HOST, urlsplit(url).port)
        writers.append(writer)
        writer.write(data)
        with contextlib.suppress(ConnectionError):
            await writer.drain()
        return reader, writer

    yield connect
    for writer in writers:
        writer.transport.abort()
    resource.setrlimit(resource.RLIMIT_NOFILE, files)


async def gateway_in_shell(stack, prepare, **options):
    """Started by a shell, which sets its limits or its standard error. It is a Service but for its process."""
    await stack.add("w")
    service = await stack.start("gateway")
    service.kill()
    ports = {"TRUEUP_PORT": urlsplit(service.webhook_url).port, "TRUEUP_ADMIN_PORT": urlsplit(service.admin_url).port}
    command = ["/bin/bash", "-c", f'{prepare}; exec "$0" -P -m trueup gateway', sys.executable]
    Child.__init__(service, service.name, command, log=service.log, env=environment(stack.settings | ports), **options)
    await service.ready()
    return service


async def webhooks_get_through(stack, count=3):
    stack.webhooks.hold()
    events = [stack.account.emit("customer.subscription.updated", "sub_w") for _ in range(count)]
    for at in range(0, count, 50):
        assert set(await asyncio.gather(*map(stack.webhooks.deliver, events[at : at + 50]))) == {200}


@pytest.mark.parametrize("part", UNFINISHED)
@pytest.mark.parametrize(("at_once", "hang_up"), [(500, False), (10, True)])
async def test_unfinished_requests_hold_a_bounded_amount(stack, strangers, part, at_once, hang_up):
    await stack.add("w")
    gateway = await stack.start("gateway")
    await webhooks_get_through(stack)
    before = peak_megabytes(gateway.pid)
    data = UNFINISHED[part]
    for _ in range(500 // at_once):
        for _, writer in await asyncio.gather(*(strangers(gateway.webhook_url, data) for _ in range(at_once))):
            if hang_up:
                writer.close()
        await webhooks_get_through(stack)
    if not hang_up:
        await reaches(gateway, DROPPED, 480)
        assert await gateway.metric(DROPPED, limit="bytes") > 0
    assert peak_megabytes(gateway.pid) - before < 64


async def test_a_flood_that_fills_the_limit_at_every_turn_of_the_loop_is_bounded_too(strangers):
    """The worst pace, which another process hits only by chance. So the port is in this loop."""
    port, data = free_port(), HEAD + FILLING[:56_000] + b"\r\n"
    each_turn = WEBHOOKS.bytes_held // len(data)
    async with listen(Gateway(None, None).application(), HOST, port, "TRUEUP_PORT", WEBHOOKS):
        turns = [[await strangers(f"http://{HOST}:{port}") for _ in range(each_turn)] for _ in range(6)]
        readers = [reader for turn in turns for reader, _ in turn]
        tracemalloc.start()
        try:
            for turn in turns:
                for _, writer in turn:
                    writer.write(data)
                await asyncio.sleep(0)
            await until(lambda: sum(not (each.at_eof() or each.exception()) for each in readers) <= each_turn)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert WEBHOOKS.bytes_held < peak < 64_000_000


async def test_silent_connections_shut_nobody_out_and_are_ended(stack, strangers):
    gateway = await gateway_in_shell(stack, "ulimit -n 1024")
    for url in (gateway.admin_url, gateway.webhook_url):
        for _ in range(12):
            await asyncio.gather(*(strangers(url) for _ in range(100)))
    await webhooks_get_through(stack)
    assert await gateway.get("/readyz") == await gateway.get("/healthz") == (200, "ok\n")
    assert await gateway.metric(DROPPED, limit="connections") > 0

    # A proxy's connection may stay idle. One that dribbles its headers may not.
    idle, proxy = await strangers(gateway.admin_url, b"GET /healthz HTTP/1.1\r\nHost: trueup\r\n\r\n")
    await idle.readuntil(b"ok\n")
    slow, _ = await strangers(gateway.admin_url, b"GET /healthz HTTP/1.1\r\n")
    assert await slow.read() == b""
    proxy.write(b"GET /healthz HTTP/1.1\r\nHost: trueup\r\n\r\n")
    await idle.readuntil(b"ok\n")


async def test_a_full_log_disk_costs_lines(stack):
    gateway = await gateway_in_shell(stack, "exec 2>/dev/full")
    await webhooks_get_through(stack)
    await reaches(gateway, "trueup_log_lines_lost_total", 4)
    assert await asyncio.to_thread(gateway.stop) == 0


async def test_a_log_pipe_that_nobody_reads_holds_up_nothing(stack):
    reading, writing = os.pipe()
    with os.fdopen(reading) as log, os.fdopen(writing):
        gateway = await gateway_in_shell(stack, f"exec 2>&{writing}", pass_fds=[writing])
        await webhooks_get_through(stack, 1000)
        assert await asyncio.to_thread(gateway.stop) == 0
        assert json.loads(log.readline())["event"] == "ready"


async def test_lines_past_the_buffer_are_counted_and_the_rest_are_whole():
    script = """
import logging, structlog
from runtime import metrics
from runtime.settings import Settings
from runtime.logs import configure_logs
configure_logs(Settings())
for number in range(50_000):
    structlog.get_logger().info("line", number=number, text="\\udcff" * (number == 0))
print(int(metrics.registry.get_sample_value("trueup_log_lines_lost_total")), flush=True)
input()
"""
    reading, writing = os.pipe()
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE, "stderr": writing}
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", script, **pipes)
    os.close(writing)
    lost = int(await process.stdout.readline())
    with os.fdopen(reading) as log:
        kept = await asyncio.to_thread(lambda: [json.loads(log.readline())["number"] for _ in range(50_000 - lost)])
        await process.communicate(b"\n")
        assert (lost > 0, kept == sorted(set(kept)), log.read()) == (True, True, "")
