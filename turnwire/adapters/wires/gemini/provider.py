"""`gemini:`: Google's Gemini API, on httpx."""

import re
from collections.abc import Mapping
from typing import ClassVar
from urllib.parse import quote

# Not left to `connect` and its thread: the openai SDK uses httpx if it finds it loaded, even half-way.
import httpx

from turnwire.adapters.building.request import Request
from turnwire.adapters.http.driver import given_or_env
from turnwire.adapters.http.plain import PlainProvider
from turnwire.adapters.wires import GEMINI
from turnwire.blocks.events import Json

BASE_URL = "https://generativelanguage.googleapis.com"
KEY_VARIABLE = "GEMINI_API_KEY"


class GeminiProvider(PlainProvider):
    wire = GEMINI
    vendor: str | None = "google"
    version: ClassVar[str] = "v1beta"
    key_variable: ClassVar[str] = KEY_VARIABLE

    def locate(self, base_url: str | None, api_key: str | None) -> tuple[str, str | None]:
        base_url = given_or_env(self.given_url(base_url), "GOOGLE_GEMINI_BASE_URL") or BASE_URL
        return base_url, given_or_env(api_key, "GOOGLE_API_KEY", KEY_VARIABLE)  # In the order of Google's SDK.

    def endpoint(self, request: Request) -> str:
        base_url = self.base_url.rstrip("/")
        if not re.search(r"[^/]/v\d+(alpha|beta)?\d*(/|$)", base_url):  # Google's SDK takes it without the version.
            base_url += f"/{self.version}"
        action = "generateContent" if request.whole else "streamGenerateContent?alt=sse"
        return f"{base_url}/{self.resource()}:{'countTokens' if request.only_counts else action}"

    def goes_direct(self) -> bool:
        """Users' tests mock this wire with plain respx, which would not see our own client."""
        return False

    def counts_tokens(self) -> bool:
        return True

    def count_body(self, body: Json) -> Json:
        return {"generateContentRequest": {"model": self.resource(), **body}}  # Bare, it would take only `contents`.

    def resource(self) -> str:
        """The model's path, quoted for a URL."""
        collection, _, name = self.model.partition("/")
        if collection not in ("models", "tunedModels"):
            collection, name = "models", self.model
        return f"{collection}/{quote(name, safe='')}"

    async def authorise(self, request: Request, content: bytes, headers: Mapping[str, str]) -> Mapping[str, str]:
        if not self._api_key and self._given_client and signs_itself(self._given_client):
            return {}
        return {"x-goog-api-key": self.require_key(self.key_variable)}


def signs_itself(client: httpx.AsyncClient) -> bool:
    """The user's client says who asks."""
    return bool(client.auth or {"authorization", "x-goog-api-key"} & client.headers.keys())
