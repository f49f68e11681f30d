"""`anthropic:`: the Messages API, directly or on Bedrock, Vertex and Foundry."""

from collections.abc import AsyncIterator
from typing import Any, Unpack

from turnwire.adapters import dialects
from turnwire.adapters.anthropic import bedrock
from turnwire.adapters.anthropic.request import build
from turnwire.adapters.http import Timeouts, setting
from turnwire.adapters.parser import Parser
from turnwire.adapters.request import Request
from turnwire.adapters.sdk import SdkProvider
from turnwire.blocks.events import Json

BASE_URL = "https://api.anthropic.com"
KEY_VARIABLE = "ANTHROPIC_API_KEY"


class AnthropicProvider(SdkProvider):
    package = "anthropic"
    async_class = "AsyncAnthropic"
    path = "/v1/messages"

    def __init__(
        self,
        model: str,
        *,
        name: str = "anthropic",
        base_url: str | None = None,
        api_key: str | None = None,
        client: Any = None,
        **timeouts: Unpack[Timeouts],
    ) -> None:
        if client is None:
            base_url, api_key = setting(base_url, "ANTHROPIC_BASE_URL"), setting(api_key, KEY_VARIABLE)
        else:
            base_url = self.base_url_of(client, base_url=base_url, api_key=api_key)
        super().__init__(model, name=name, base_url=base_url or BASE_URL, api_key=api_key, client=client, **timeouts)
        self._chosen_url = base_url or None  # Left unsaid, it may come from the SDK's profile.
        self._auth_token = setting(None, "ANTHROPIC_AUTH_TOKEN")

    def parser(self, prefix: str) -> Parser:
        return dialects.parser("anthropic", prefix=prefix, issuer=self.issuer)

    def body(self, request: Request) -> Json:
        return build(request, self.model, issuer=self.issuer)

    def connect(self) -> Any:
        from anthropic import AsyncAnthropic

        api_key = self.require_key(KEY_VARIABLE) if self._api_key else None
        client = AsyncAnthropic(base_url=self._chosen_url, api_key=api_key, http_client=self.http_client())
        # Without a key, the SDK may still have found a token, a profile or a federated identity.
        if not (client.api_key or client.auth_token or client.credentials):
            self.require_key(KEY_VARIABLE)
        return client

    def chunks(self, response: Any) -> AsyncIterator[bytes]:
        from anthropic import AsyncAnthropicBedrock

        chunks = super().chunks(response)
        is_text = response.headers.get("content-type", "").startswith("text/")
        if isinstance(self._given_client, AsyncAnthropicBedrock) and not is_text:
            return bedrock.as_sse(chunks)
        return chunks

    def secrets(self) -> list[str]:
        return [*super().secrets(), *filter(None, [self._auth_token])]
