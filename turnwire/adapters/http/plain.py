"""Requests to an API whose SDK we do not use, through an httpx client."""

from abc import abstractmethod
from collections.abc import Mapping
from ssl import SSLContext
from typing import ClassVar
from urllib.request import getproxies

# Not left to `connect` and its thread: the openai SDK uses httpx if it finds it loaded, even half-way.
import httpx

from turnwire.adapters.building.request import Request
from turnwire.adapters.http.driver import CONNECT_TIMEOUT, HttpProvider, RawResponse, certificates, read_error_body
from turnwire.classification.failure import ProviderError
from turnwire.classification.http import classify_http


class HttpxProvider(HttpProvider[httpx.AsyncClient]):
    """A provider that posts with httpx. A subclass says where to, and how a request is authorised."""

    on_aiohttp: ClassVar[bool] = False
    """Its own clients read through aiohttp, which costs far less for each small frame."""

    @abstractmethod
    async def authorise(
        self, client: httpx.AsyncClient, request: Request, content: bytes, headers: Mapping[str, str]
    ) -> Mapping[str, str]:
        """The headers that say who asks. It runs before `endpoint`, so it may find out what the URL needs."""

    def given_url(self, base_url: str | None) -> str | None:
        """Check the client that the user passed. Its base URL stands in for one that was not given."""
        client = self._given_client
        if client is None:
            return base_url
        if not (hasattr(client, "build_request") and hasattr(client, "aclose")):
            raise TypeError(f"client= takes an httpx.AsyncClient, and not {type(client).__name__}.")
        return (str(client.base_url) or None) if base_url is None else base_url

    def connect(self) -> httpx.AsyncClient:
        tls, limits = self.tls(), httpx.Limits(max_connections=None, max_keepalive_connections=100)
        return httpx.AsyncClient(verify=tls, limits=limits, transport=self.transport(tls))

    def tls(self) -> SSLContext:
        """The certificates that its own clients trust."""
        return certificates(httpx.create_ssl_context)

    def transport(self, tls: SSLContext) -> httpx.AsyncBaseTransport | None:
        """None is httpx's own, the only one that follows the environment's proxies."""
        if not self.on_aiohttp or getproxies().keys() & {"http", "https", "all"}:
            return None
        from turnwire.adapters.http.plain_transport import AiohttpTransport

        return AiohttpTransport(tls)

    @staticmethod
    async def disconnect(client: httpx.AsyncClient) -> None:
        await client.aclose()

    def has_own_timeout(self, client: httpx.AsyncClient) -> bool:
        return client.timeout.as_dict() != httpx.Timeout(5).as_dict()  # A thinking model exceeds httpx's default.

    async def send(
        self, client: httpx.AsyncClient, request: Request, content: bytes, headers: Mapping[str, str]
    ) -> RawResponse:
        headers = {"content-type": "application/json", **headers}
        identity = await self.authorise(client, request, content, headers)
        post = client.build_request("POST", self.endpoint(request), content=content, headers=identity)
        post.headers.update(headers)
        if not self.has_own_timeout(client):
            post.extensions["timeout"] = httpx.Timeout(None, connect=CONNECT_TIMEOUT).as_dict()
        response = await client.send(post, stream=True, follow_redirects=False)
        if response.is_success:
            return response
        try:
            body = await read_error_body(response.aiter_bytes())
        finally:
            await response.aclose()
        raise ProviderError(classify_http(response.status_code, response.headers, body, vendor=self.name))
