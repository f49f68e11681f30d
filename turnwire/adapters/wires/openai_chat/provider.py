"""`openai-chat:` and the vendors' prefixes: Chat Completions."""

from typing import Any

from turnwire.adapters.http.sdk import OpenAISdkProvider
from turnwire.adapters.wires import OPENAI_CHAT
from turnwire.blocks.events import Json


class ChatProvider(OpenAISdkProvider):
    """`think_tags` and `cumulative_text` go to its parsers."""

    wire = OPENAI_CHAT
    path = "/chat/completions"
    unknown_server_needs_key = False  # It may be a local one, so it gets to say for itself.

    def __init__(
        self, model: str, *, think_tags: bool | None = None, cumulative_text: bool | None = None, **options: Any
    ) -> None:
        super().__init__(model, **options)
        self._overrides = {"think_tags": think_tags, "cumulative_text": cumulative_text}

    def parser_options(self) -> Json:
        return super().parser_options() | self._overrides
