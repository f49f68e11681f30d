"""`anthropic:`: the Messages API, directly or on Bedrock, Vertex and Foundry."""

import os
from collections.abc import AsyncIterator, Mapping
from typing import Any

from turnwire.adapters.building.request import Request
from turnwire.adapters.http.driver import RawResponse, given_or_env
from turnwire.adapters.http.sdk import SdkProvider, custom_headers
from turnwire.adapters.wires import ANTHROPIC
from turnwire.adapters.wires.anthropic import bedrock
from turnwire.adapters.wires.anthropic.betas import betas_for, with_betas
from turnwire.adapters.wires.anthropic.request import is_short
from turnwire.blocks.events import Json

BASE_URL = "https://api.anthropic.com"
KEY_VARIABLE = "ANTHROPIC_API_KEY"
VERSION = "2026-10-21"
_BETA = "anthropic-beta"


class AnthropicProvider(SdkProvider):
    wire = ANTHROPIC
    vendor: str | None = "anthropic"
    package = "anthropic"
    async_class = "AsyncAnthropic"
    path = "/v1/messages"
    count_path = "/v1/messages/count_tokens"
    counted_fields = frozenset(
        {"model", "messages", "prefill", "system", "tools", "tool_choice", "thinking", "output_config", "speed"}
        | {"cache_control", "compaction", "context_management", "mcp_servers", "anthropic_version"}
    )

    def locate(self, base_url: str | None, api_key: str | None) -> tuple[str, str | None]:
        self._auth_token = os.environ.get("ANTHROPIC_AUTH_TOKEN")
        self._ambient = custom_headers("ANTHROPIC_CUSTOM_HEADERS")
        if self._given_client is not None:
            return self.url_of_client(base_url, api_key) or BASE_URL, api_key
        # Left unsaid, it may come from the SDK's profile.
        self._chosen_url = given_or_env(base_url, "ANTHROPIC_BASE_URL") or None
        return self._chosen_url or BASE_URL, given_or_env(api_key, KEY_VARIABLE) or self._auth_token

    def body(self, request: Request) -> Json:
        body = super().body(request)
        if self._client_is("AsyncAnthropicBedrock") and (_samples(body) or "temperature" not in self.info.refuses):
            # Bedrock serves the models that still take a temperature under its first version alone.
            body.setdefault("anthropic_version", "bedrock-2023-05-31")
        elif self._client_is("AsyncAnthropicVertex") and _samples(body):
            body.setdefault("anthropic_version", "vertex-2023-10-16")
        return body

    def headers(self, body: Json, given: dict[str, str]) -> dict[str, str]:
        if _samples(body) and "anthropic_version" not in body:
            given = {"anthropic-version": "2023-06-01", **given}
        if needed := list(betas_for(body)):
            defaults = getattr(self._given_client, "default_headers", self._ambient)
            flags = given.get(_BETA) or next((value for name, value in defaults.items() if name.lower() == _BETA), "")
            given[_BETA] = with_betas(flags, needed)
        return given

    def may_outlast_whole(self, request: Request) -> bool:
        return not is_short(request, self.info)

    def counts_tokens(self) -> bool:
        return not self._client_is("AsyncAnthropicBedrock")  # That client refuses the path.

    def uses_sdk(self) -> bool:
        """Without a key, the SDK may still find a profile or a federated identity."""
        return super().uses_sdk() or not self._api_key

    def connect(self) -> Any:
        if not self.uses_sdk():
            return super().connect()
        from anthropic import AsyncAnthropic

        client = AsyncAnthropic(base_url=self._chosen_url)
        if not (client.api_key or client.auth_token or client.credentials):
            self.require_key(KEY_VARIABLE)
        return client

    @staticmethod
    async def disconnect(client: Any) -> None:
        await (client.aclose() if hasattr(client, "aclose") else client.close())

    async def authorise(self, request: Request, content: bytes, headers: Mapping[str, str]) -> Mapping[str, str]:
        key = self.require_key(KEY_VARIABLE)
        return {"authorization": f"Bearer {key}", "anthropic-version": VERSION, **self.ambient_headers()}

    def chunks(self, request: Request, response: RawResponse) -> AsyncIterator[bytes]:
        chunks = super().chunks(request, response)
        # A whole reply has no frames, and with middleware the SDK has unwrapped them already.
        is_plain = request.whole or getattr(self._given_client, "middleware", None)
        return bedrock.as_sse(chunks) if self._client_is("AsyncAnthropicBedrock") and not is_plain else chunks

    def secrets(self) -> list[str]:
        return [*super().secrets(), *filter(None, [self._auth_token])]

    def _client_is(self, name: str) -> bool:
        client = self._given_client
        return client is not None and any(base.__name__ == name for base in type(client).__mro__)


def _samples(body: Json) -> bool:
    """The API's version 2026-10-21, which the SDK asks for, refuses these settings. The one before takes them."""
    return not body.keys().isdisjoint(("temperature", "top_p", "top_k"))
