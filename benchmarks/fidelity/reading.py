"""What a library made of one stream. The peers' virtualenv imports this, so it needs only the standard library."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

PIPE_TEXT = {"encoding": "utf-8", "errors": "surrogatepass"}
"""A reading crosses the pipe unescaped, since JSON's escapes would mend a split surrogate pair on the way."""


class Call(NamedTuple):
    id: str | None
    name: str | None
    input: Any
    """Parsed JSON, or the argument text where that is not JSON."""


@dataclass
class Reading:
    text: str = ""
    reasoning: str = ""
    calls: list[Call] = field(default_factory=list)
    failure: str | None = None
    """What it raised, or the failure that it reported."""
    output_tokens: int | None = None


def parsed(arguments: Any) -> Any:
    """A call's input, whether the library gives it as text or as a value. No arguments, or `null`, are `{}`."""
    with suppress(ValueError):
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    return arguments or {}
