"""`openai:`: the Responses API."""

from turnwire.adapters.building.request import Request
from turnwire.adapters.http.sdk import OpenAISdkProvider
from turnwire.adapters.wires import OPENAI_RESPONSES
from turnwire.blocks.events import Json

_COMPACTED_FIELDS = ("model", "input", "instructions", "previous_response_id")


class ResponsesProvider(OpenAISdkProvider):
    wire = OPENAI_RESPONSES
    path = "/responses"
    count_path = "/responses/input_tokens"
    counted_fields = frozenset(
        {"model", "input", "instructions", "tools", "tool_choice", "parallel_tool_calls", "reasoning", "text"}
        | {"conversation", "previous_response_id", "personality", "truncation"}
    )

    def counts_tokens(self) -> bool:
        return self.vendor in (None, "openai")

    def body(self, request: Request) -> Json:
        body = super().body(request)
        return {name: body[name] for name in _COMPACTED_FIELDS if name in body} if request.only_compacts else body

    def _path(self, request: Request) -> str:
        return "/responses/compact" if request.only_compacts else super()._path(request)
