"""`gemini:`: Google's Gemini API, on httpx."""

import re
from collections.abc import Mapping
from urllib.parse import quote

# Not left to `connect` and its thread: the openai SDK uses httpx if it finds it loaded, even half-way.
import httpx

from turnwire.adapters.building.request import Request
from turnwire.adapters.http.driver import (
    CONNECT_TIMEOUT,
    HttpProvider,
    RawResponse,
    certificates,
    given_or_env,
    read_error_body,
)
from turnwire.adapters.wires import GEMINI
from turnwire.classification.failure import ProviderError
from turnwire.classification.http import classify_http

BASE_URL = "https://generativelanguage.googleapis.com"
KEY_VARIABLE = "GEMINI_API_KEY"


class GeminiProvider(HttpProvider[httpx.AsyncClient]):
    wire = GEMINI
    vendor: str | None = "google"

    def locate(self, base_url: str | None, api_key: str | None) -> tuple[str, str | None]:
        client = self._given_client
        if client is not None and not (hasattr(client, "build_request") and hasattr(client, "aclose")):
            raise TypeError(f"client= takes an httpx.AsyncClient, and not {type(client).__name__}.")
        if base_url is None and client is not None:
            base_url = str(client.base_url) or None
        base_url = given_or_env(base_url, "GOOGLE_GEMINI_BASE_URL") or BASE_URL
        return base_url, given_or_env(api_key, "GOOGLE_API_KEY", KEY_VARIABLE)  # In the order of Google's SDK.

    def endpoint(self, request: Request) -> str:
        base_url = self.base_url.rstrip("/")
        if not re.search(r"[^/]/v\d+(alpha|beta)?\d*(/|$)", base_url):  # Google's SDK takes it without the version.
            base_url += "/v1beta"
        collection, _, name = self.model.partition("/")
        if collection not in ("models", "tunedModels"):
            collection, name = "models", self.model
        action = "generateContent" if request.whole else "streamGenerateContent?alt=sse"
        return f"{base_url}/{collection}/{quote(name, safe='')}:{action}"

    def connect(self) -> httpx.AsyncClient:
        self.require_key(KEY_VARIABLE)
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=100)
        return httpx.AsyncClient(verify=certificates(httpx.create_ssl_context), limits=limits)

    @staticmethod
    async def disconnect(client: httpx.AsyncClient) -> None:
        await client.aclose()

    def has_own_timeout(self, client: httpx.AsyncClient) -> bool:
        return client.timeout.as_dict() != httpx.Timeout(5).as_dict()  # A thinking model exceeds httpx's default.

    async def send(
        self, client: httpx.AsyncClient, request: Request, content: bytes, headers: Mapping[str, str]
    ) -> RawResponse:
        ours = {"content-type": "application/json"}
        # The user's client may sign requests itself, as Vertex needs.
        if self._api_key or not (client.auth or {"authorization", "x-goog-api-key"} & client.headers.keys()):
            ours["x-goog-api-key"] = self.require_key(KEY_VARIABLE)
        post = client.build_request("POST", self.endpoint(request), content=content, headers=ours)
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
