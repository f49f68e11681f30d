"""An aiohttp transport for httpx, which the SDKs have and httpx lacks."""

from collections.abc import AsyncIterator
from io import BytesIO
from ssl import SSLContext

import aiohttp
import httpx
import httpx2
from yarl import URL

from turnwire.adapters.http.driver import CONNECT_TIMEOUT
from turnwire.adapters.http.transport import Body, notice_closed_connections


class AiohttpTransport(httpx.AsyncBaseTransport):
    """Carries an httpx client's requests. It limits only the time to connect, and lets aiohttp's errors through."""

    def __init__(self, tls: SSLContext) -> None:
        self._tls = tls
        self._session: aiohttp.ClientSession | None = None  # It can only be made on its loop.

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._tls, limit=0),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
        )
        await notice_closed_connections(request)
        # Marked as encoded, or the path would be spelled anew and no longer be the one that was signed.
        url = URL(str(request.url), encoded=True).with_user(None)
        response = await self._session.request(
            request.method, url, headers=dict(request.headers), data=BytesIO(request.content), allow_redirects=False
        )
        stream: httpx.AsyncByteStream
        try:
            stream = _DirectBody(_PublicBody(response), response.content)
        except AttributeError:  # The names that it reads are aiohttp's private ones.
            stream = _PublicBody(response)
        return httpx.Response(response.status, headers=response.raw_headers, stream=stream)

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()


class _PublicBody(httpx.AsyncByteStream, httpx2.AsyncByteStream):
    """A response's body, by aiohttp's public means."""

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._response.content.iter_any()

    async def aclose(self) -> None:
        self._response.close()


class _DirectBody(Body, httpx.AsyncByteStream):
    """The SDKs' faster reader, as a stream that httpx takes."""
