"""One encoder for each dialect: the parsers' mirror image."""

from collections.abc import Iterable
from importlib import import_module
from typing import Protocol, TypeVar, cast

from turnwire.blocks.events import Json
from turnwire.testing.parts import Cue, FilledReply, Problem
from turnwire.testing.steps import Step

T = TypeVar("T")
API_DIALECTS = ("anthropic", "openai-chat", "openai-responses", "gemini", "converse")
CLI_DIALECTS = ("claude-cli", "codex-cli", "codex-app-server", "gemini-cli", "gemini-acp", "acp")


class WireEncoder(Protocol):
    """What each module here holds.

    It also has `CALL_PREFIX`, `KEEP_ALIVE`, `STREAM_TYPE` and `error_headers`, if those are not the usual ones.
    """

    MODEL: str
    OPENING: int
    """How many frames a CLI prints before its first request to the model."""

    def stream(self, reply: FilledReply) -> Iterable[Step]: ...

    def error(self, problem: Problem, cue: Cue) -> Iterable[Step]:
        """How a stream that has begun ends in failure."""

    def interrupted(self, cue: Cue) -> Iterable[Step]:
        """How a CLI that speaks a protocol ends an interrupted turn."""


class ApiWireEncoder(WireEncoder, Protocol):
    def whole(self, reply: FilledReply) -> Json:
        """The answer to a request that does not stream."""

    def error_body(self, problem: Problem) -> Json: ...


def wire(dialect: str) -> WireEncoder:
    return cast(WireEncoder, _load(dialect, API_DIALECTS + CLI_DIALECTS))


def api_wire(dialect: str) -> ApiWireEncoder:
    return cast(ApiWireEncoder, _load(dialect, API_DIALECTS))


def call_prefix_of(dialect: str) -> str:
    return getattr(wire(dialect), "CALL_PREFIX", "call")


def keep_alive_of(dialect: str) -> bytes:
    return getattr(wire(dialect), "KEEP_ALIVE", b": keep-alive\n\n" if dialect in API_DIALECTS else b"\n")


def stream_type_of(dialect: str) -> str:
    return _trait(dialect, "STREAM_TYPE", "text/event-stream")


def error_headers_of(dialect: str, problem: Problem) -> dict[str, str]:
    return _trait(dialect, "error_headers", lambda problem: dict[str, str]())(problem)


def _trait(dialect: str, name: str, usual: T) -> T:
    """A plug-in's dialect has no encoder, and so gets the usual value."""
    return getattr(wire(dialect), name, usual) if dialect in API_DIALECTS else usual


def _load(dialect: str, known: tuple[str, ...]) -> object:
    if dialect not in known:
        raise ValueError(f"The dialect must be one of {', '.join(known)}; not {dialect!r}.")
    return import_module(f"{__name__}.{dialect.replace('-', '_')}")
