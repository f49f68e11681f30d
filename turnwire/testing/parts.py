"""What a scripted reply is made of, in words that belong to no wire."""

import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from http import HTTPStatus
from typing import Any, NamedTuple

from turnwire.blocks.events import Json, Stop, Usage
from turnwire.blocks.jsontext import dumps, input_of
from turnwire.classification.failure import Failure

_WORD = re.compile(r"\s*\S+|\s+")
_FRAGMENT = 12
_STATUSES = {
    "PROVIDER_BAD_REQUEST": 400,
    "PROVIDER_CONTEXT_OVERFLOW": 400,
    "PROVIDER_CONTENT_FILTERED": 400,
    "PROVIDER_AUTH": 401,
    "PROVIDER_QUOTA_EXHAUSTED": 402,
    "PROVIDER_PERMISSION": 403,
    "PROVIDER_NOT_FOUND": 404,
    "PROVIDER_RATE_LIMITED": 429,
    "PROVIDER_TIMEOUT": 504,
    "PROVIDER_OVERLOADED": 529,
}


class Prose:
    """A block of a reply that streams as text."""

    def __init__(self, *deltas: str) -> None:
        self.text = "".join(deltas)
        self.deltas: list[str] = _WORD.findall(self.text) if len(deltas) == 1 else list(deltas)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.text!r})"


class Text(Prose):
    """Scripts a block of the answer. In a reply, a bare string means the same.

    Args:
        *deltas: One string streams a word at a time. Several strings are the exact deltas.
    """


class Refusal(Prose):
    """Scripts a refusal. Wires that have no block for it send it as text.

    Args:
        *deltas: One string streams a word at a time. Several strings are the exact deltas.
    """


class Reasoning(Prose):
    """Scripts the model's reasoning.

    Args:
        *deltas: One string streams a word at a time. Several strings are the exact deltas.
        signature: The signature or encrypted content that the provider wants back.
    """

    def __init__(self, *deltas: str, signature: str = "c2lnbmF0dXJl") -> None:
        super().__init__(*deltas)
        self.signature = signature


class CallResult(NamedTuple):
    text: str
    is_error: bool


@dataclass(frozen=True)
class Call:
    """Scripts a tool call.

    Args:
        name: The tool's plain name.
        input: The arguments. A string is the raw argument text, which need not be JSON.
        id: The wire's id for the call. By default one is made.
        result: What the tool gave, if the API or CLI ran it. Without one, the call is the client's to run.
        is_error: Whether that result is an error.
        ask: A fake binary first asks its client for permission.
    """

    name: str
    input: Json | str | None = None
    _: KW_ONLY
    id: str = ""
    result: str | None = None
    is_error: bool = False
    ask: bool = False

    @property
    def text(self) -> str:
        """The arguments as text."""
        return self.input if isinstance(self.input, str) else dumps(self.input or {})

    @property
    def deltas(self) -> list[str]:
        """The pieces in which that text streams."""
        text = self.text
        return [text[start : start + _FRAGMENT] for start in range(0, len(text), _FRAGMENT)]

    @property
    def arguments(self) -> Any:
        """The arguments as an object, for frames that hold them so. Broken text gives an empty one."""
        return input_of(self.text, "complete") or {}


def result_of(call: Call) -> CallResult:
    """What a CLI prints for a call when no client runs it."""
    if call.result is None:
        return CallResult(f"No such tool available: {call.name}", is_error=True)
    return CallResult(call.result, call.is_error)


Part = Text | Refusal | Reasoning | Call
PROSE: dict[str, Callable[..., Part]] = {"text": Text, "reasoning": Reasoning, "refusal": Refusal}
"""By the kind of its block."""


@dataclass(frozen=True)
class Problem:
    """An error that a provider reports, which each wire words in its own way."""

    status: int
    detail: str | None = None
    code: str | None = None
    """The wire's own error type or code, in place of the usual one for the status."""

    @property
    def message(self) -> str:
        phrases = {status.value: status.phrase for status in HTTPStatus} | {529: "Overloaded"}
        return self.detail or phrases.get(self.status, "Error")


def status_of(failure: Failure) -> int:
    """The HTTP status that a failure had, or would have had outside a stream."""
    return failure.status if failure.status and failure.status >= 400 else _STATUSES.get(failure.code, 500)


@dataclass(frozen=True)
class Cue:
    """What the client asked for, as far as it shapes the bytes."""

    dialect: str
    serial: int = 1
    """Counts the replies of one fake, so that their ids differ."""
    model: str | None = None
    conversation: str | None = None
    prompt: str = ""
    request_id: int | str | None = 3
    """The JSON-RPC id of the prompt, which follows those of two opening requests."""
    stream: bool = True
    deltas: bool = True
    """False for `claude` without `--include-partial-messages`."""
    usage: bool = True
    """False for Chat Completions without `include_usage`."""


@dataclass(frozen=True)
class FilledReply:
    """A reply with every default filled in, ready for a wire."""

    cue: Cue
    parts: list[Part]
    stop: Stop
    usage: Usage
    model: str
    conversation: str
    cost_usd: float
    structured_output: Any

    def hops(self) -> list[tuple[list[Part], Usage]]:
        """The parts and the usage of each message, for a CLI: it runs the calls, then the model speaks again."""
        return hops_of(self.parts, self.usage)


def hops_of(parts: list[Part], usage: Usage) -> list[tuple[list[Part], Usage]]:
    messages: list[list[Part]] = [[]]
    for part in parts:
        if messages[-1] and isinstance(messages[-1][-1], Call) and not isinstance(part, Call):
            messages.append([])
        messages[-1].append(part)
    return [(message, _share(usage, index, len(messages))) for index, message in enumerate(messages)]


def _share(total: Usage, index: int, hops: int) -> Usage:
    """An even part of a turn's usage. The last hops take what does not divide: an ending with none looks cut."""
    shares: list[Any] = [figure and (figure + index) // hops for figure in total.counts]
    return Usage(*shares)


def text_of(content: str | list[Json]) -> str:
    """The text in a prompt or a result, which every protocol gives as a string or as parts."""
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content if "text" in part)
