"""`openai:`: the Responses API."""

from turnwire.adapters import registry
from turnwire.adapters.building.request import Request
from turnwire.adapters.http.sdk import OpenAISdkProvider
from turnwire.adapters.parsing.parser import Parser
from turnwire.adapters.wires.openai_responses.request import build
from turnwire.blocks.events import Json


class ResponsesProvider(OpenAISdkProvider):
    path = "/responses"

    def parser(self, prefix: str) -> Parser:
        return registry.parser("openai-responses", prefix=prefix, issuer=self.issuer, vendor=self.vendor)

    def body(self, request: Request) -> Json:
        return build(request, self.model, issuer=self.issuer)
