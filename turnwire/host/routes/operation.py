"""What there is to say about an operation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, Literal, ParamSpec, TypeVar, cast

from turnwire.blocks.events import Json
from turnwire.host.permissions import Permission
from turnwire.host.routes.shapes import Entry, Model
from turnwire.runtime.reader import State

P = ParamSpec("P")
Out = TypeVar("Out", bound=Model, covariant=True)

BYTES = "application/octet-stream"
JSON = "application/json"
JSON_LINES = "application/x-ndjson"
SSE = "text/event-stream"

READY: tuple[State, ...] = ("ready",)
OPEN: tuple[State, ...] = ("ready", "draining")
ALWAYS: tuple[State, ...] = ("starting", "ready", "draining")

ABSENT = ("SESSION_NOT_FOUND", "SESSION_DELETED")
_ANY_REQUEST = ("INVALID_INPUT", "UNAUTHORIZED", "FORBIDDEN", "UNKNOWN_OPERATION", "INTERNAL")
_ANY_BODY = ("TOO_LARGE", "UPLOAD_STALLED")
_ANY_READ = ("HOST_NOT_READY", "DRAINING", "STORAGE_FAILED")
_ANY_COMMAND = ("SESSION_POISONED", "OWNERSHIP_LOST")


@dataclass(frozen=True)
class Document:
    """A request's body that is not the input's own JSON, such as another protocol's."""

    media_type: str
    schema: Json
    read: Callable[[bytes], Json]
    """Gives the input's fields, or raises ValueError."""


@dataclass(frozen=True)
class Streamed:
    """A 200 that is sent piece by piece."""

    media_type: str
    description: str
    item: type[Model] | None = None
    """The data of each event, where the format is ours."""


ENTRIES = Streamed(SSE, "Entries, each with its seq as `id`. An `error` event holds an error, and ends it.", Entry)
STREAM_ONLY: Mapping[int, type[Model]] = {}


@dataclass(frozen=True, kw_only=True, eq=False)
class Operation(Generic[P, Out]):
    """The fields of `input` that the path does not name are in the body of a POST, and otherwise in the query."""

    name: str
    summary: str
    kind: Literal["command", "query"]
    method: Literal["GET", "POST", "DELETE"]
    path: str
    states: tuple[State, ...]
    input: Callable[P, Model]
    """A model, typed by its constructor so that the client's methods get its keywords."""
    outputs: Mapping[int, type[Out]]
    """By status."""
    streamed: Streamed | None = None
    refusals: tuple[str, ...] = ()
    """The errors that are its own."""
    document: Document | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    """Headers that take the place of a field, with that field."""
    permission: Permission | None = None

    @property
    def model(self) -> type[Model]:
        return cast(type[Model], self.input)

    @cached_property
    def errors(self) -> frozenset[str]:
        """Every code that it may answer with."""
        reads = () if self.states == ALWAYS else _ANY_READ
        commands = _ANY_COMMAND if self.kind == "command" else ()
        return frozenset((*_ANY_REQUEST, *_ANY_BODY, *reads, *commands, *self.refusals))

    @cached_property
    def segments(self) -> list[str]:
        return self.path.split("/")[1:]

    @cached_property
    def path_fields(self) -> list[str]:
        return [segment.strip("{}") for segment in self.segments if segment.startswith("{")]

    def match(self, segments: list[str]) -> dict[str, str] | None:
        """The fields in a path, if that path is this operation's."""
        if len(segments) != len(self.segments):
            return None
        fields = {}
        for ours, given in zip(self.segments, segments, strict=True):
            if ours.startswith("{"):
                fields[ours.strip("{}")] = given
            elif ours != given:
                return None
        return fields


AnyOperation = Operation[..., Any]
