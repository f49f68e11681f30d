"""`openai-chat:` and the vendors' prefixes: Chat Completions."""

from typing import Any

from turnwire.adapters.building.request import Request, body_for
from turnwire.adapters.http.sdk import OpenAISdkProvider
from turnwire.adapters.models.vendors import COMPATIBLE, VENDORS
from turnwire.adapters.wires import OPENAI_CHAT
from turnwire.blocks.events import Json


class ChatProvider(OpenAISdkProvider):
    """`think_tags` and `cumulative_text` override the vendor's profile."""

    wire = OPENAI_CHAT
    path = "/chat/completions"

    def __init__(
        self, model: str, *, think_tags: bool | None = None, cumulative_text: bool | None = None, **options: Any
    ) -> None:
        super().__init__(model, **options)
        self._overrides = {"think_tags": think_tags, "cumulative_text": cumulative_text}

    @property
    def needs_key(self) -> bool:
        """A server that we do not know may be a local one, so it gets to say for itself."""
        return self.vendor is not None and super().needs_key

    def parser_options(self) -> Json:
        return super().parser_options() | self._overrides

    def body(self, request: Request) -> Json:
        vendor = VENDORS[self.vendor] if self.vendor else COMPATIBLE
        return body_for(OPENAI_CHAT, request, self.model, issuer=self.issuer, vendor=vendor)
