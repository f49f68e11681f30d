"""Our own client: a post straight through aiohttp, with no layer between the socket and the parser."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from io import BytesIO
from ssl import SSLContext
from typing import Any

import aiohttp
from yarl import URL

from turnwire.adapters.http.driver import CONNECT_TIMEOUT

KEEP_SECONDS = 5
"""How long an idle connection is kept, as in the SDKs."""
LARGE_BODY = 2**20
"""aiohttp warns of a body past this size that comes in one piece."""
MAX_HEADER_BYTES, MAX_HEADERS = 2**17, 1024
"""A gateway's cookies and policies can pass aiohttp's own limits, 8,190 bytes and 128, and the SDKs read those."""


class DirectResponse:
    """A response whose body is unread."""

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self.status_code = response.status
        self.headers: Mapping[str, str] = response.headers
        self._response = response

    async def aiter_bytes(self) -> AsyncIterator[bytes]:
        """All that has arrived, each time. If the connection breaks, that comes before the error."""
        reader: Any = self._response.content
        # Below this mark aiohttp restarts its parser for every HTTP chunk that it hands over, which costs as much as
        # our reading of the frame. Each of our reads empties the buffer, so once at the end is enough.
        with suppress(AttributeError):
            reader._low_water = 1
        try:
            while chunk := await reader.readany():
                yield chunk
        except Exception:  # aiohttp raises ahead of the bytes that it holds, and has no public way to them.
            yield b"".join(getattr(reader, "_buffer", ()))
            raise

    async def aclose(self) -> None:
        self._response.close()


class DirectClient:
    """It limits only the time to connect, follows no redirect, and lets aiohttp's errors through."""

    def __init__(self, tls: SSLContext | None) -> None:
        self._tls = tls
        self._session: aiohttp.ClientSession | None = None  # It can only be made on its loop.

    async def post(self, url: str, headers: Mapping[str, str], content: bytes) -> DirectResponse:
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._tls or True, limit=0, keepalive_timeout=KEEP_SECONDS),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT),
            cookie_jar=aiohttp.CookieJar(unsafe=True, quote_cookie=False),  # A gateway may route by a cookie.
            max_field_size=MAX_HEADER_BYTES,
            max_headers=MAX_HEADERS,
        )
        # aiohttp would write to a kept connection that the server closed while our loop was busy or stopped.
        await asyncio.sleep(0)  # The loop polls its sockets,
        await asyncio.sleep(0)  # and has handled what it found.
        # A quoted path is left as it is, or it would no longer be the one that was signed.
        target = URL(url, encoded="%" in url).with_user(None)
        data = BytesIO(content) if len(content) > LARGE_BODY else content
        return DirectResponse(await self._session.post(target, headers=headers, data=data, allow_redirects=False))

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()
