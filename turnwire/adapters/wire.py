"""The record of a dialect, and finding one by name. Ours come in by the same entry point as anyone else's."""

import warnings
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from operator import attrgetter
from typing import Any, TypeVar, cast

from msgspec import Struct

from turnwire.adapters.parsing.framing import EventFramer, Framer
from turnwire.adapters.parsing.parser import Parser
from turnwire.blocks.events import Json

T = TypeVar("T")
_GROUP = "turnwire.wires"
_SETTINGS = ("top_p", "top_k", "stop", "seed", "presence_penalty", "frequency_penalty", "parallel_tool_calls")
_BUILT = ("system", "tools", "tool_choice", "max_tokens", "temperature", "reasoning", "cache", "output_schema")


class Wire(Struct, frozen=True):
    """Describes one dialect: how its streams are recognised and read, and how its requests are written.

    Register it under the entry point `turnwire.wires`, by its dialect's name, and it works wherever a dialect is named
    or detected. A class or function may be given as `"module:name"`, and is then imported only when it is used.

    Attributes:
        dialect: Its name, which is also stored with each message that it wrote.
        parser: The `Parser` subclass that translates its frames.
        framer: How its bytes become frames: `EventFramer`, `LineFramer` or a `Framer` of your own.
        marks: A regular expression that only a line of this dialect matches. Without one it is never detected.
        build: `build(request, model, issuer=...)` gives a request's body, apart from `settings` and `extra_body`.
        settings: For each setting that it has, such as `top_p`, the field of the body, with dots between nested keys.
            None means that `build` spells it. Any other setting gives a warning and is not sent. A misspelling of
            one of ours raises ValueError.
        joined: The lists in the body to which `extra_body` adds. It replaces any other.
        strict_schema: Gives a tool's schema in the form that the API enforces, or None if it has no such form.
        media: The types of image and file that it takes, such as "image/*", unless the model is known to take others.
            Any other is refused in the user's new message, and becomes a note elsewhere. None lets everything through.
        urls: The types among `media` that it fetches from a URL. None means all of them.
        file_ids: A regular expression for the start of the ids that its provider gives to uploads.
        tool_names: A regular expression for a tool's name. Any other name is sent under an alias.
        is_cli: A stream is a whole turn of an agent CLI, whose calls acted on the user's machine.
        resumes_pause: The API goes on from a paused reply by itself, with no user's message after it.
    """

    dialect: str
    parser: type[Parser] | str
    framer: type[Framer] = EventFramer
    marks: bytes | None = None
    build: Callable[..., Json] | str | None = None
    settings: Mapping[str, str | None] = {}
    joined: tuple[str, ...] = ()
    strict_schema: Callable[[Json], Json | None] | str | None = None
    is_cli: bool = False
    resumes_pause: bool = False
    media: tuple[str, ...] | None = None
    urls: tuple[str, ...] | None = None
    file_ids: str | None = None
    tool_names: str | None = None

    def __post_init__(self) -> None:
        spellings = {name.replace("_", "") for name in (*_SETTINGS, *_BUILT)}
        for name in self.settings.keys() - set(_SETTINGS):  # Any other name may be that of a framework's setting.
            if name.replace("_", "").lower() in spellings:
                raise ValueError(
                    f"The {self.dialect} wire cannot list {name!r} in its settings. It may list "
                    f"{', '.join(_SETTINGS)}, and those of a framework. Its `build` writes {', '.join(_BUILT)}."
                )

    def new_parser(self, **options: Any) -> Parser:
        """Make a parser for one stream. The options are those of `Parser`, such as `prefix`, and the dialect's own."""
        return imported(self.parser)(dialect=self.dialect, framer=self.framer, is_cli=self.is_cli, **options)


def imported(part: T | str) -> T:
    """The object itself, or the one that `module:name` stands for."""
    if not isinstance(part, str):
        return part
    module, _, name = part.partition(":")
    return cast(T, attrgetter(name)(import_module(module)))


def wire_of(dialect: str) -> Wire:
    """The registered wire of this name. Raises ValueError."""
    if wire := find_wire(dialect):
        return wire
    raise ValueError(f"Unknown dialect {dialect!r}. The dialects are {', '.join(dialects())}.")


def find_wire(dialect: str) -> Wire | None:
    if dialect in built_in():
        return built_in()[dialect]
    if not (target := registered(_GROUP).get(dialect)):
        return None
    wire: object = imported(target)
    if not (isinstance(wire, Wire) and wire.dialect == dialect):
        raise ValueError(f"The entry point {target} is not a tw.Wire whose dialect is {dialect!r}.")
    return wire


def dialects() -> list[str]:
    """The names of the registered wires. None of them is imported."""
    return sorted(registered(_GROUP))


@cache
def built_in() -> dict[str, Wire]:
    """Our own wires. They come before any plug-in's, so most programs never pay for a search of the entry points."""
    records = vars(import_module("turnwire.adapters.wires")).values()
    return {wire.dialect: wire for wire in records if isinstance(wire, Wire)}


@cache
def plugged_in() -> list[Wire]:
    """The other wires that can be loaded. One broken plug-in must not stop the others' detection."""
    found: list[Wire] = []
    for dialect in dialects():
        try:
            if dialect not in built_in():
                found.append(wire_of(dialect))
        except Exception as error:
            warnings.warn(f"The dialect {dialect!r} cannot be loaded: {error!r}", stacklevel=1)
    return found


@cache
def registered(group: str) -> dict[str, str]:
    """The `module:name` of each entry point in a group."""
    from importlib.metadata import entry_points

    return {entry.name: f"{entry.module}:{entry.attr}" for entry in entry_points(group=group)}
