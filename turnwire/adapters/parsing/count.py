"""An API's answer to a request for a count of tokens."""

from typing import NamedTuple

from turnwire.adapters.parsing.parser import Parser
from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import count_of


class TokenCount(NamedTuple):
    """Gives the input `tokens` of a request, and says whether they are `estimated` or the API's own count."""

    tokens: int
    estimated: bool

    def __int__(self) -> int:
        return self.tokens


class CountParser(Parser):
    """Reads that answer, which is one JSON object on every wire."""

    tokens: int | None = None

    def translate(self, frame: Json) -> None:
        self.tokens = count_of(frame.get("input_tokens", frame.get("totalTokens", frame.get("inputTokens"))))
        self.tracker.finish()
