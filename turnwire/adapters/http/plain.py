"""Requests that we make ourselves, with no SDK: through our own client, or one of httpx's."""

from abc import abstractmethod
from base64 import b64encode
from collections.abc import Mapping
from importlib import import_module
from ssl import SSLContext
from typing import Any, ClassVar
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies

from turnwire.adapters.building.request import Request
from turnwire.adapters.http.driver import CONNECT_TIMEOUT, HttpProvider, RawResponse, certificates, read_error_body
from turnwire.classification.failure import ProviderError
from turnwire.classification.http import classify_http
from turnwire.classification.redaction import keys_in, redact

_HTTPX_DEFAULT_SECONDS = 5
_USUAL_HEADERS = {"content-type": "application/json", "user-agent": "turnwire"}


class PlainProvider(HttpProvider[Any]):
    """A provider that posts by itself. A subclass says where to, and how a request is authorised."""

    library: ClassVar[str] = "httpx"
    """The package whose proxies, certificates and mocks the wire's users know: httpx, or httpx2."""

    @abstractmethod
    async def authorise(self, request: Request, content: bytes, headers: Mapping[str, str]) -> Mapping[str, str]:
        """The headers that say who asks. It runs before `endpoint`, so it may find out what the URL needs."""

    def given_url(self, base_url: str | None) -> str | None:
        """Check the client that the user passed. Its base URL stands in for one that was not given."""
        client = self._given_client
        if client is None:
            return base_url
        if not (hasattr(client, "build_request") and hasattr(client, "aclose")):
            raise TypeError(f"client= takes an httpx.AsyncClient, and not {type(client).__name__}.")
        return (str(client.base_url) or None) if base_url is None else base_url

    def connect(self) -> Any:
        if self.goes_direct():
            tls = self.direct_tls() if urlsplit(self.base_url).scheme == "https" else None
            from turnwire.adapters.http.direct import DirectClient

            return DirectClient(tls)
        httpx = import_module(self.library)
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=100)
        return httpx.AsyncClient(verify=self.tls(), limits=limits)

    def goes_direct(self) -> bool:
        """Our own client costs far less, but only httpx's follows every form of the environment's proxies."""
        return not getproxies().keys() & {"http", "https", "all"}

    def tls(self) -> SSLContext:
        """The certificates that its own clients trust."""
        return certificates(import_module(self.library).create_ssl_context)

    def direct_tls(self) -> SSLContext | None:
        """The same for our own client, or None if aiohttp's own will do. It is asked before aiohttp is imported."""
        return self.tls()

    @staticmethod
    async def disconnect(client: Any) -> None:
        await client.aclose()

    def has_own_timeout(self, client: Any) -> bool:
        return set(client.timeout.as_dict().values()) != {_HTTPX_DEFAULT_SECONDS}  # A thinking model exceeds that.

    async def send(self, client: Any, request: Request, content: bytes, headers: Mapping[str, str]) -> RawResponse:
        identity = await self.authorise(request, content, {"content-type": "application/json", **headers})
        headers = {**_USUAL_HEADERS, **{name.lower(): value for name, value in identity.items()}, **headers}
        url = self.endpoint(request)
        if hasattr(client, "build_request"):
            response = await self._post_with_httpx(client, url, headers, content)
        else:
            response = await client.post(url, headers | _basic_auth(url), content)
        if 200 <= response.status_code < 300:
            return response
        try:
            body = await read_error_body(response.aiter_bytes())
        finally:
            await response.aclose()
        failure = classify_http(response.status_code, response.headers, body, vendor=self.vendor)
        raise ProviderError(redact(failure, keys_in(headers)))

    async def _post_with_httpx(self, client: Any, url: str, headers: dict[str, str], content: bytes) -> RawResponse:
        if self._given_client and headers["user-agent"] == _USUAL_HEADERS["user-agent"]:
            del headers["user-agent"]  # The user's client has its own.
        post = client.build_request("POST", url, content=content, headers=headers)
        if not (self._given_client and self.has_own_timeout(client)):
            post.extensions["timeout"] = {"connect": CONNECT_TIMEOUT, "read": None, "write": None, "pool": None}
        response: RawResponse = await client.send(post, stream=True, follow_redirects=False)
        return response


def _basic_auth(url: str) -> dict[str, str]:
    """A URL's user and password take the place of a bearer token, as in httpx."""
    if "@" not in url or not ((parts := urlsplit(url)).username or parts.password):
        return {}
    pair = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
    return {"authorization": f"Basic {b64encode(pair.encode()).decode()}"}
