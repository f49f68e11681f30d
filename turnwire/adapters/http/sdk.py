"""Requests through the official `anthropic` and `openai` clients, which share one shape.

The clients own keys, proxies and the clouds. We take the raw response from them, and none of their models or streams.
"""

import os
from collections.abc import AsyncIterable, AsyncIterator, Mapping, Sequence
from importlib import import_module
from inspect import iscoroutinefunction
from typing import Any, ClassVar
from urllib.parse import urlsplit

from turnwire.adapters.building.request import Request
from turnwire.adapters.http.driver import CONNECT_TIMEOUT, HttpProvider, RawResponse, given_or_env
from turnwire.adapters.models.vendors import VENDORS
from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import decode
from turnwire.classification.exceptions import classify
from turnwire.classification.failure import Failure

LARGE_BODY = 2**20
"""aiohttp warns of a body past this size that comes in one piece."""
_CREDENTIALS = ("api_key", "auth_token", "access_token", "aws_access_key", "aws_secret_key", "aws_session_token")
# A local vendor's address says nothing: anything may be listening on localhost:8000.
_HOSTS = {urlsplit(vendor.base_url).hostname: name for name, vendor in VENDORS.items() if vendor.key_variable}


class SdkProvider(HttpProvider[Any]):
    package: ClassVar[str]
    async_class: ClassVar[str]
    """The name of the package's plain client, the only one that sends a body as it was given."""
    path: ClassVar[str]
    count_path: ClassVar[str] = ""
    counted_fields: ClassVar[frozenset[str]] = frozenset()
    """The fields of a body that `count_path` takes. It refuses any other."""

    def url_of_client(self, base_url: object, api_key: object) -> str:
        """Check the client that the user passed, and say where it points."""
        client: Any = self._given_client
        kind = type(client)
        from_package = any(base.__module__.partition(".")[0] == self.package for base in kind.__mro__)
        if not (from_package and iscoroutinefunction(getattr(client, "post", None))):
            raise TypeError(
                f"client= takes an async client of the {self.package} package, such as {self.async_class}, and not "
                f"{kind.__name__}. An async client also serves stream_sync and run_sync."
            )
        other_url = base_url is not None and str(base_url).rstrip("/") != str(client.base_url).rstrip("/")
        if other_url or api_key not in (None, getattr(client, "api_key", None)):
            raise ValueError("With client=, set base_url and api_key on the client itself.")
        return str(client.base_url)

    def endpoint(self, request: Request) -> str:
        return self.base_url.rstrip("/") + self._path(request)

    def counts_tokens(self) -> bool:
        return bool(self.count_path)

    def count_body(self, body: Json) -> Json:
        return {name: value for name, value in body.items() if name in self.counted_fields}

    def http_client(self) -> Any:
        """The transport for a client that we build."""
        from turnwire.adapters.http.transport import http_client

        return http_client(import_module(self.package).DefaultAioHttpClient)

    @staticmethod
    async def disconnect(client: Any) -> None:
        await client.close()

    def has_own_timeout(self, client: Any) -> bool:
        return bool(client.timeout != import_module(self.package).DEFAULT_TIMEOUT)

    def options(self, client: Any, headers: Mapping[str, str]) -> dict[str, Any]:
        """Options for one request, which leave the client as it is."""
        import httpx2

        # Redirects are off because httpx would carry a key in any header but Authorization to the new host.
        options = {"headers": headers, "max_retries": 0, "follow_redirects": False}
        if not self.has_own_timeout(client):
            options["timeout"] = httpx2.Timeout(None, connect=CONNECT_TIMEOUT)  # The watchdog times the reads.
        return options

    async def send(self, client: Any, request: Request, content: bytes, headers: Mapping[str, str]) -> RawResponse:
        import httpx2

        payload: dict[str, Any]
        if self._rewrites_body(client):
            payload = {"body": decode(content)}
        elif len(content) > LARGE_BODY and self._given_client is None:
            payload, headers = {"content": _Pieces(content)}, {**headers, "Content-Length": str(len(content))}
        else:
            payload = {"content": content}
        options = self.options(client, headers)
        # The SDK takes longer to join a path to its base URL than to read a whole one. The clouds need the path.
        url = ("" if self._given_client else str(client.base_url).rstrip("/")) + self._path(request)
        # To the SDK this only means "leave the body unread", but for middleware it takes that body for events.
        stream = not (request.whole and getattr(client, "middleware", None))
        response: RawResponse = await client.post(
            url, cast_to=httpx2.Response, stream=stream, options=options, **payload
        )
        return response

    def chunks(self, request: Request, response: Any) -> AsyncIterator[bytes]:
        if self._given_client or "content-encoding" in response.headers:
            return super().chunks(request, response)
        stream: AsyncIterable[bytes] = response.stream  # There is nothing to decode, and each layer costs on each read.
        return aiter(stream)

    def secrets(self) -> Sequence[str]:
        held = (getattr(self._given_client, name, None) for name in _CREDENTIALS)
        return [*super().secrets(), *(secret for secret in held if secret and isinstance(secret, str))]

    def _path(self, request: Request) -> str:
        return self.count_path if request.only_counts else self.path

    def _rewrites_body(self, client: Any) -> bool:
        """Bedrock, Vertex and Azure move the model into the path, and middleware may change anything."""
        plain = getattr(import_module(self.package), self.async_class)
        return type(client) is not plain or any(getattr(client, name, None) for name in ("middleware", "_provider"))


class OpenAISdkProvider(SdkProvider):
    """What Chat Completions and Responses share: the `openai` client, and whose key it may carry."""

    package = "openai"
    async_class = "AsyncOpenAI"
    unknown_server_needs_key: ClassVar[bool] = True

    def locate(self, base_url: str | None, api_key: str | None) -> tuple[str, str | None]:
        named = self.name if self.name in VENDORS and self.name != "openai" else None
        if self._given_client is not None:
            base_url = self.url_of_client(base_url, api_key)
        elif named:
            base_url = given_or_env(base_url) or VENDORS[named].base_url
        else:
            base_url = given_or_env(base_url, "OPENAI_BASE_URL") or VENDORS["openai"].base_url
        self.vendor = named or _HOSTS.get(urlsplit(base_url).hostname)
        self._key_variable = VENDORS[self.vendor or "openai"].key_variable
        if self._given_client is None and self._key_variable:
            api_key = given_or_env(api_key, self._key_variable)
        return base_url, api_key

    def parser_options(self) -> Json:
        return {"vendor": self.vendor}

    def connect(self) -> Any:
        needs_key = self._key_variable and (self.vendor or self.unknown_server_needs_key)
        key = self.require_key(self._key_variable or "api_key=") if needs_key or self._api_key else None
        from openai import AsyncOpenAI

        return AsyncOpenAI(
            base_url=self.base_url,
            api_key=key or "none",  # For None the SDK would take OPENAI_API_KEY. `options` keeps this off the wire.
            default_headers=None if self.vendor in (None, "openai") else _without_ambient_headers(key),
            http_client=self.http_client(),
        )

    def options(self, client: Any, headers: Mapping[str, Any]) -> dict[str, Any]:
        from openai import omit

        if self._given_client is None and not self._api_key:
            headers = {"authorization": omit, **headers}
        return super().options(client, headers) | {"security": {"bearer_auth": True}}

    def classify(self, error: Exception) -> Failure:
        return classify(error, vendor=self.vendor)


class _Pieces:
    """A large body, in a form that can be sent again after a token is refreshed."""

    def __init__(self, content: bytes) -> None:
        self._content = content

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for start in range(0, len(self._content), LARGE_BODY):
            yield self._content[start : start + LARGE_BODY]


def _without_ambient_headers(key: str | None) -> dict[str, Any]:
    """Headers that undo what the SDK reads from the environment for OpenAI."""
    from openai import omit

    custom = [line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()]
    names = [name for name in custom if name.lower() != "authorization"] + ["OpenAI-Organization", "OpenAI-Project"]
    return dict.fromkeys(names, omit) | {"Authorization": f"Bearer {key}" if key else omit}
