"""The SDKs' aiohttp transport, as we set it up for the clients that we build.

When a connection breaks, aiohttp raises ahead of the bytes that it had already received, and has no public way to
them. That text would be lost, so `Body` reads its buffer.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any

import aiohttp
import httpx2

from turnwire.adapters.http.driver import certificates, read_body, read_error_body

MAX_CONNECTIONS = 2**16
"""No cap in effect. The transport takes None to mean 100."""


def http_client(kind: Callable[..., Any]) -> Any:
    """An instance of an SDK's `DefaultAioHttpClient`."""
    return kind(
        verify=certificates(httpx2.create_ssl_context),
        limits=httpx2.Limits(max_connections=MAX_CONNECTIONS),
        event_hooks={"request": [_drop_userinfo, notice_closed_connections], "response": [_replace_body]},
    )


async def notice_closed_connections(request: object) -> None:
    """aiohttp would write to a kept connection that the server closed while our loop was busy or stopped."""
    await asyncio.sleep(0)  # The loop polls its sockets,
    await asyncio.sleep(0)  # and has handled what it found.


async def _drop_userinfo(request: httpx2.Request) -> None:
    """By now a URL's password is in the Authorization header, and aiohttp refuses to have both."""
    if request.url.userinfo:
        request.url = request.url.copy_with(username="", password="")


async def _replace_body(response: httpx2.Response) -> None:
    stream: Any = response.stream
    if response.is_success:
        # Neither library makes this way to the socket public. Should it move, the plain stream still works.
        with suppress(AttributeError):
            response.stream = Body(stream, stream._stream._aiohttp_response.content)
        return
    try:  # The SDKs would read an error's body to its end, however long that is.
        response.stream = httpx2.ByteStream(await read_error_body(stream))
    finally:
        await stream.aclose()


class Body(httpx2.AsyncByteStream):
    """A response's body, read straight from aiohttp: all that has arrived, each time."""

    def __init__(self, stream: httpx2.AsyncByteStream, reader: aiohttp.StreamReader) -> None:
        self._stream = stream
        self._reader = reader
        self._unread = reader._buffer
        # Below this mark aiohttp restarts its parser for every HTTP chunk that it hands over, which costs as much as
        # our reading of the frame. Each of our reads empties the buffer, so once at the end is enough.
        reader._low_water = 1

    def __aiter__(self) -> AsyncIterator[bytes]:
        return read_body(self._reader.readany, self._unread)

    async def aclose(self) -> None:
        await self._stream.aclose()
