"""The wires of the official `anthropic` and `openai` packages, which share one shape.

With a plain key we send what the SDK would, and never import it. A user's client owns its keys, proxies and cloud: we
take the raw response from it, and none of its models or streams.
"""

import os
import ssl
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import import_module
from inspect import iscoroutinefunction
from typing import Any, ClassVar
from urllib.parse import urlsplit

from turnwire.adapters.building.request import Request
from turnwire.adapters.http.driver import CONNECT_TIMEOUT, RawResponse, checked_headers, given_or_env
from turnwire.adapters.http.plain import PlainProvider
from turnwire.adapters.models.vendors import VENDORS
from turnwire.adapters.provider import refusing
from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import decode
from turnwire.classification.exceptions import classify
from turnwire.classification.failure import Failure

_CREDENTIALS = ("api_key", "auth_token", "access_token", "aws_access_key", "aws_secret_key", "aws_session_token")
# A local vendor's address says nothing: anything may be listening on localhost:8000.
_HOSTS = {urlsplit(vendor.base_url).hostname: name for name, vendor in VENDORS.items() if vendor.key_variable}


class SdkProvider(PlainProvider):
    library = "httpx2"
    package: ClassVar[str]
    async_class: ClassVar[str]
    """The name of the package's plain client, the only one that sends a body as it was given."""
    path: ClassVar[str]
    count_path: ClassVar[str] = ""
    counted_fields: ClassVar[frozenset[str]] = frozenset()
    """The fields of a body that `count_path` takes. It refuses any other."""
    _ambient: dict[str, str]
    """Set by `locate`: the headers that the SDK would take from the environment."""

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

    def uses_sdk(self) -> bool:
        return self._given_client is not None

    def direct_tls(self) -> ssl.SSLContext | None:
        # To import httpx2 and load the same store again would be a quarter of a new process's first reply.
        return None if _aiohttp_has_system_store() and _uses_system_store() else self.tls()

    def ambient_headers(self) -> dict[str, str]:
        """What the SDK would send besides the key."""
        with refusing():
            return {"accept": "application/json", **checked_headers(self._ambient)}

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
        if not self.uses_sdk():
            return await super().send(client, request, content, headers)
        import httpx2

        payload = {"body": decode(content)} if self._rewrites_body(client) else {"content": content}
        options = self.options(client, headers)
        # To the SDK this only means "leave the body unread", but for middleware it takes that body for events.
        stream = not (request.whole and getattr(client, "middleware", None))
        response: RawResponse = await client.post(
            self._path(request), cast_to=httpx2.Response, stream=stream, options=options, **payload
        )
        return response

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
        self._ambient = _openai_headers() if self.vendor in (None, "openai") else {}
        if self._given_client is None and self._key_variable:
            api_key = given_or_env(api_key, self._key_variable)
        return base_url, api_key

    def parser_options(self) -> Json:
        return {"vendor": self.vendor}

    async def authorise(self, request: Request, content: bytes, headers: Mapping[str, str]) -> Mapping[str, str]:
        needs_key = self._key_variable and (self.vendor or self.unknown_server_needs_key)
        key = self.require_key(self._key_variable or "api_key=") if needs_key or self._api_key else None
        return ({"authorization": f"Bearer {key}"} if key else {}) | self.ambient_headers()

    def options(self, client: Any, headers: Mapping[str, Any]) -> dict[str, Any]:
        return super().options(client, headers) | {"security": {"bearer_auth": True}}

    def classify(self, error: Exception) -> Failure:
        return classify(error, vendor=self.vendor)


def _uses_system_store() -> bool:
    """Whether httpx2 and aiohttp would now both trust OpenSSL's own store, and nothing else."""
    is_chosen = "SSL_CERT_FILE" in os.environ or "SSL_CERT_DIR" in os.environ
    return sys.platform == "linux" and not is_chosen and ssl.get_default_verify_paths().cafile is not None


@cache
def _aiohttp_has_system_store() -> bool:
    """aiohttp loads its store once, on import. If that is past, the variables may have named another at the time."""
    return "aiohttp" not in sys.modules and _uses_system_store()


def _openai_headers() -> dict[str, str]:
    ids = {
        "OpenAI-Organization": given_or_env(None, "OPENAI_ORG_ID"),
        "OpenAI-Project": given_or_env(None, "OPENAI_PROJECT_ID"),
    }
    return {name: id for name, id in ids.items() if id} | custom_headers("OPENAI_CUSTOM_HEADERS")


def custom_headers(variable: str) -> dict[str, str]:
    """The headers in a variable of the SDK's, one `Name: value` to a line."""
    lines = (line.partition(":") for line in os.environ.get(variable, "").split("\n"))
    return {name.strip(): value.strip() for name, colon, value in lines if colon}
