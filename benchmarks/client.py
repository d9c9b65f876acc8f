"""Just enough HTTP to post ready-made requests. The load generator shares its cores with what it measures."""

import asyncio
import re
from typing import Self
from urllib.parse import urlsplit

from runtime.errors import TrueupError

_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)


class RefusedError(TrueupError):
    pass


class Client:
    """Keeps connections alive, and opens one whenever all are busy."""

    def __init__(self, url: str) -> None:
        self._url = urlsplit(url)
        self._idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []
        self._opened: list[asyncio.StreamWriter] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for writer in self._opened:
            writer.close()

    async def post(self, request: bytes) -> None:
        try:
            reader, writer = self._idle.pop() if self._idle else await self._connect()
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            length = _LENGTH.search(head)
            await (reader.readexactly(int(length[1])) if length else reader.readuntil(b"0\r\n\r\n"))
        except (OSError, asyncio.IncompleteReadError) as error:
            raise TrueupError(f"A webhook got no answer: {error}.") from error
        self._idle.append((reader, writer))
        if head[9:10] != b"2":
            raise RefusedError(f"A webhook was answered with {head.splitlines()[0].decode()}.")

    async def _connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        reader, writer = await asyncio.open_connection(self._url.hostname, self._url.port)
        self._opened.append(writer)
        return reader, writer
