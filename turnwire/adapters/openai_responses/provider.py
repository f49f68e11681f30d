"""`openai:`: the Responses API."""

from turnwire.adapters import dialects
from turnwire.adapters.openai_responses.request import build
from turnwire.adapters.openai_sdk import OpenAISdkProvider
from turnwire.adapters.parser import Parser
from turnwire.adapters.request import Request
from turnwire.blocks.events import Json


class ResponsesProvider(OpenAISdkProvider):
    path = "/responses"

    def parser(self, prefix: str) -> Parser:
        return dialects.parser("openai-responses", prefix=prefix, issuer=self.issuer, vendor=self.vendor)

    def body(self, request: Request) -> Json:
        return build(request, self.model, issuer=self.issuer)
