"""How an operation is declared on its handler, and what that handler is given."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, Literal, ParamSpec, TypeVar, cast, get_args

from turnwire.blocks.events import Json
from turnwire.host.disclosure import Disclosure
from turnwire.host.permissions import Permission
from turnwire.host.routes.shapes import Model, model_of
from turnwire.host.streams import SSE, StreamResponse
from turnwire.runtime.log import Entry
from turnwire.runtime.reader import State
from turnwire.runtime.rows import IfBusy
from turnwire.runtime.runtime import Runtime

if TYPE_CHECKING:  # The client imports the routes, and needs no Starlette.
    from turnwire.host.security import Access, Guard

P = ParamSpec("P")
Out = TypeVar("Out", covariant=True)
Method = Literal["GET", "POST", "DELETE"]

READY: tuple[State, ...] = ("ready",)
OPEN: tuple[State, ...] = ("ready", "draining")
ALWAYS: tuple[State, ...] = ("starting", "ready", "draining")

ABSENT = ("SESSION_NOT_FOUND", "SESSION_DELETED")
_ANY_REQUEST = ("INVALID_INPUT", "UNAUTHORIZED", "FORBIDDEN", "TOO_BUSY", "UNKNOWN_OPERATION", "INTERNAL")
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
    less: str | None = None
    """For a body that repeats a whole chat, and so has `max_chat` as its limit: how its client can send less."""


@dataclass(frozen=True)
class Streamed:
    """A 200 that is sent piece by piece."""

    media_type: str
    description: str
    item: type | None = None
    """The data of each event, where the format is ours."""


ENTRIES = Streamed(SSE, "Entries, each with its seq as `id`. An `error` event holds an error, and ends it.", Entry)


@dataclass(frozen=True)
class Visit:
    """One request that has been let in."""

    runtime: Runtime
    """If the host has owners, the view that holds only the caller's sessions."""
    guard: "Guard"
    disclosure: Disclosure
    access: "Access"
    operations: tuple["AnyOperation", ...]
    gone: asyncio.Future[None]
    """Done when the client disconnects, and cancelled once it has been answered."""
    max_body: int
    if_busy: IfBusy
    """What the front ends' routes do with a message for a busy session."""


@dataclass(frozen=True, eq=False)
class Operation(Generic[P, Out]):
    """One entry of the catalog. Its name, summary and results are its handler's name, docstring and return type."""

    handler: Callable[[Visit, Any], Awaitable[Out | StreamResponse]]
    method: Method
    path: str
    input: Callable[P, Model]
    """A model, typed by its constructor so that the client's methods get its keywords."""
    kind: Literal["command", "query"]
    states: tuple[State, ...]
    streamed: Streamed | None
    refusals: tuple[str, ...]
    document: Document | None
    headers: Mapping[str, str]
    permission: Permission | None

    @property
    def name(self) -> str:
        return self.handler.__name__

    @property
    def summary(self) -> str:
        return (self.handler.__doc__ or "").partition("\n")[0]

    @cached_property
    def outputs(self) -> dict[int, type]:
        """The types of its results that are not streams, by status."""
        returned = self.handler.__annotations__["return"]
        shapes = (shape for shape in get_args(returned) or [returned] if shape is not StreamResponse)
        return {model_of(shape).http_status: shape for shape in shapes}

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


def operation(
    method: Method,
    path: str,
    input: Callable[P, Model],
    *,
    kind: Literal["command", "query"] | None = None,
    states: tuple[State, ...] | None = None,
    streamed: Streamed | None = None,
    refusals: tuple[str, ...] = (),
    document: Document | None = None,
    headers: Mapping[str, str] | None = None,
    permission: Permission | None = None,
) -> Callable[[Callable[[Visit, Any], Awaitable[Out | StreamResponse]]], Operation[P, Out]]:
    """Declare the decorated handler as an operation of the catalog.

    Args:
        method: The HTTP method.
        path: The route, with `{field}` for each field of `input` that it holds.
        input: The model of the request. Its other fields are in the body of a POST, and otherwise in the query.
        kind: By default a GET is a query, and anything else a command.
        states: When it is served. By default a command needs `READY`, and a query is also served in a drain.
        streamed: The stream that it may answer with.
        refusals: The error codes that are its own.
        document: Its body, where that is not the input's own JSON.
        headers: Headers that take the place of a field, with that field.
        permission: What the host must allow.
    """
    kind = kind or ("query" if method == "GET" else "command")
    states = states or (READY if kind == "command" else OPEN)
    return lambda handler: Operation(
        handler, method, path, input, kind, states, streamed, refusals, document, headers or {}, permission
    )
