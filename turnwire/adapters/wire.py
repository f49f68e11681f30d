"""The record of a dialect, and finding one by name. Ours come in by the same entry point as anyone else's."""

import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.machinery import PathFinder
from operator import attrgetter
from typing import Any, TypeVar, cast

from msgspec import Struct

from turnwire.adapters.parsing.framing import EventFramer, Framer
from turnwire.adapters.parsing.parser import Parser
from turnwire.blocks.events import Json

T = TypeVar("T")
_GROUP = "turnwire.wires"


class Wire(Struct, frozen=True):
    """Describes one dialect: how its streams are recognised and read, and how its requests are written.

    Register it under the entry point `turnwire.wires`, by its dialect's name, and it works wherever a dialect is named
    or detected. A class or function may be given as `"module:name"`, and is then imported only when it is used.

    Args:
        dialect: Its name, which is also stored with each message that it wrote.
        parser: The `Parser` subclass that translates its frames.
        framer: How its bytes become frames: `EventFramer`, `LineFramer` or a `Framer` of your own.
        marks: A regular expression that only a line of this dialect matches. Without one it is never detected.
        build: `build(request, model, issuer=...)` gives a request's body, apart from `settings` and `extra_body`.
        settings: For each setting that it has, such as `top_p`, the field of the body, with dots between nested keys.
            None means that `build` spells it. Any other setting gives a warning and is not sent.
        joined: The lists in the body to which `extra_body` adds. It replaces any other.
        strict_schema: Gives a tool's schema in the form that the API enforces, or None if it has no such form.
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

    def new_parser(self, **options: Any) -> Parser:
        """Make a parser for one stream. The options are those of `Parser`, such as `prefix`, and the dialect's own."""
        return imported(self.parser)(dialect=self.dialect, framer=self.framer, is_cli=self.is_cli, **options)


def imported(part: T | str) -> T:
    """The object itself, or the one that `module:name` stands for."""
    if not isinstance(part, str):
        return part
    module, _, name = part.partition(":")
    return cast(T, attrgetter(name.strip())(import_module(module.strip())))


def wire_of(dialect: str) -> Wire:
    """The registered wire of this name. Raises ValueError."""
    if wire := find_wire(dialect):
        return wire
    raise ValueError(f"Unknown dialect {dialect!r}. The dialects are {', '.join(dialects())}.")


@cache
def find_wire(dialect: str) -> Wire | None:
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
def wires() -> list[Wire]:
    """Every registered wire that can be loaded. One broken plug-in must not stop the others' detection."""
    found = []
    for dialect in dialects():
        try:
            found.append(wire_of(dialect))
        except Exception as error:
            warnings.warn(f"The dialect {dialect!r} cannot be loaded: {error!r}", stacklevel=1)
    return found


@cache
def registered(group: str) -> dict[str, str]:
    """The `module:name` of each entry point in a group. Of two with one name, ours counts, or else the first."""
    found: dict[str, str] = {}
    for name, target in _entry_points(group):
        if name not in found or target.startswith("turnwire."):
            found[name] = target.partition("[")[0]
    return found


def _entry_points(group: str) -> Iterator[tuple[str, str]]:
    """`importlib.metadata` would add a quarter to the start of `turnwire parse`, so plain folders are read directly."""
    finders = [finder for finder in sys.meta_path if hasattr(finder, "find_distributions")]
    if finders != [PathFinder] or any(os.path.isfile(place) or str(place).endswith(".egg") for place in sys.path):
        from importlib.metadata import entry_points

        yield from ((entry.name, entry.value) for entry in entry_points(group=group))
        return
    for folder in sys.path:
        with suppress(OSError), os.scandir(folder or ".") as entries:
            for info in [entry.path for entry in entries if entry.name.endswith((".dist-info", ".egg-info"))]:
                with suppress(OSError), open(f"{info}/entry_points.txt", encoding="utf-8") as file:
                    section = file.read().partition(f"[{group}]")[2].partition("\n[")[0]
                    yield from re.findall(r"(?m)^\s*([^#\s].*?)\s*=\s*(.+)", section)
