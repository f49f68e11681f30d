"""`openai:`: the Responses API."""

from turnwire.adapters.http.sdk import OpenAISdkProvider
from turnwire.adapters.wires import OPENAI_RESPONSES


class ResponsesProvider(OpenAISdkProvider):
    wire = OPENAI_RESPONSES
    path = "/responses"
