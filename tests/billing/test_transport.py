"""Reaching Stripe through a proxy, and by an authority of the host's own."""

import asyncio
import base64
import contextlib
import ssl

import pytest
import trustme

from billing.reader import ReadError, StripeReader
from runtime.settings import Settings
from trueup.local.ports import HOST, free_port
from trueup.sandbox import Sandbox


@contextlib.asynccontextmanager
async def relay(port, tls=None, heard=None):
    """To a port on loopback. With `heard` it is a proxy, and notes each CONNECT there."""

    async def copy(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)

    async def serve(reader, writer):
        if heard is not None:
            heard.append((await reader.readuntil(b"\r\n\r\n")).decode())
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        far_reader, far_writer = await asyncio.open_connection(HOST, port)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    with contextlib.closing(await asyncio.start_server(serve, HOST, 0, ssl=tls)) as server:
        yield server.sockets[0].getsockname()[1]


async def test_https_proxy_no_proxy_and_the_systems_authorities(monkeypatch, tmp_path):
    authority, tls, heard = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    authority.issue_cert(HOST).configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    for name in ("https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)

    async with Sandbox() as stripe, relay(stripe.port, tls) as secure, relay(secure, heard=heard) as proxy:

        async def read(base=f"https://{HOST}:{secure}"):
            async with StripeReader(Settings(STRIPE_API_KEY=stripe.api_key, STRIPE_API_BASE=base)) as reader:
                await reader.probe()

        with pytest.raises(ReadError, match="not trusted; SSL_CERT_FILE"):
            await read()
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        monkeypatch.setenv("HTTPS_PROXY", f"me:private@{HOST}:{proxy}")
        await read()
        (connect,) = heard
        assert connect.startswith(f"CONNECT {HOST}:{secure} ")
        assert (base64.b64encode(b"me:private").decode() in connect, stripe.api_key in connect) == (True, False)

        monkeypatch.setenv("HTTPS_PROXY", f"http://me:private@{HOST}:{free_port()}")
        with pytest.raises(ReadError, match=r"the proxy in HTTPS_PROXY cannot be reached$"):
            await read()
        await read(stripe.url)
        monkeypatch.setenv("NO_PROXY", f"example.com,{HOST}")
        await read()
        assert len(stripe.requests) == 3
