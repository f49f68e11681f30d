"""`openai:`: the Responses API."""

from turnwire.adapters.http.sdk import OpenAISdkProvider
from turnwire.adapters.wires import OPENAI_RESPONSES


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
