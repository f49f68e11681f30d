"""Making a parser or a provider from its name, and telling a stream's dialect from its first bytes."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from os import PathLike
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from turnwire.adapters.parsing.eventstream import is_event_stream
from turnwire.adapters.parsing.parser import Parser
from turnwire.adapters.wire import Wire, built_in, imported, plugged_in, registered, wire_of

if TYPE_CHECKING:  # They would bring asyncio, which a parser does not need.
    from turnwire.adapters.agent_cli.permission import Permit
    from turnwire.adapters.provider import Provider

_TYPED_ERROR = rb'"type":\s*"error"'
_LONE_ERROR = rb'\{\s*"error":|^(event: ?error|error:)'
_LINE_START = 64 * 1024
_FIRST_FRAME = 1024
_MAX_HEAD = 2**20


class ProviderOptions(TypedDict, total=False):
    """The options of the built-in providers, for type checkers. Each provider takes only those of its own kind.

    The manual's pages on providers, clouds, agent CLIs and ACP say what each one does.
    """

    base_url: str | None
    api_key: str | None
    info: Mapping[str, Any] | None
    idle_timeout: float | None
    progress_timeout: float | None

    # Model APIs
    client: Any
    think_tags: bool | None
    cumulative_text: bool | None

    # bedrock:
    region: str | None
    profile: str | None

    # vertex:
    project: str | None
    location: str | None
    credentials: Any

    # Agent CLIs
    binary: str | PathLike[str] | None
    cwd: str | PathLike[str] | None
    env: Mapping[str, str] | None
    inherit_env: bool
    args: Sequence[str]
    permit: "Permit | None"
    keep_warm: float
    max_frame: int

    # acp: and its profiles
    command: Sequence[str | PathLike[str]]
    mode: str | None
    trust_folder: bool

    # replay:
    dialect: str | None
    pace: float


class UnknownOption(TypeError):
    """A provider was given an option that it does not take."""

    def __init__(self, prefix: str, option: str) -> None:
        super().__init__(prefix, option)
        self.prefix, self.option = prefix, option

    def __str__(self) -> str:
        return f"The provider {self.prefix!r} has no option {self.option!r}."


def provider(spec: str, **options: Unpack[ProviderOptions]) -> "Provider":
    """Make the provider that a name such as `anthropic:claude-sonnet-4-6` stands for.

    Args:
        spec: `PREFIX:MODEL`. An unknown prefix raises ValueError.
        options: They go to the provider's class, and one that it lacks raises TypeError. A type checker knows the
            built-in providers' options, so give a plug-in's own as `**options`, from a `dict[str, Any]`.
    """
    prefix, colon, model = spec.partition(":")
    known = registered("turnwire.providers")
    if not colon or prefix not in known:
        fault = f"No provider has the prefix {prefix!r}" if colon else f"{spec!r} has no provider prefix"
        raise ValueError(f"{fault}. Write PREFIX:MODEL, with one of: {', '.join(sorted(known))}.")
    make: Callable[..., Provider] = imported(known[prefix])
    try:
        return make(model, name=prefix, **options)
    except TypeError as error:
        # Each class hands on the options that it does not know, so no one signature says which are taken.
        if (refused := re.search(r"unexpected keyword argument '(\w+)'", str(error))) and refused[1] in options:
            raise UnknownOption(prefix, refused[1]) from error
        raise


def parser(dialect: str, **options: Any) -> Parser:
    """Make a parser, which turns one stream's bytes into events.

    Args:
        dialect: The name of a registered wire, such as `anthropic`. An unknown one raises ValueError.
        options: Those of `Parser`, such as `prefix`, and the dialect's own.
    """
    return wire_of(dialect).new_parser(**options)


def detect(head: bytes) -> str | None:
    """Name the dialect of a stream that begins with the bytes in `head`, or give None if they do not tell."""
    head = head.removeprefix(BOM_UTF8)
    for line in head.splitlines():
        if b":" not in line:
            continue
        # A CLI wraps an API's frames in its own lines, and never prints events.
        kinds = (False,) if line.startswith((b"data:", b"event:")) else (True, False)
        for is_ours, is_cli in product((True, False), kinds):
            if dialect := _first_marked(line[:_LINE_START], built_in().values() if is_ours else plugged_in(), is_cli):
                return dialect
    # An error and nothing else reads much the same in every API's dialect.
    if re.search(_TYPED_ERROR, head):
        return "anthropic"
    return "openai-chat" if re.search(_LONE_ERROR, head, re.MULTILINE) else None


class Detector:
    """Collects a stream's first chunks until they show its dialect."""

    def __init__(self) -> None:
        self._head = bytearray()
        self._dialect: str | None = None
        self._judged = 0

    def feed(self, chunk: bytes) -> bool:
        """Whether that was enough: the dialect is known, or should have shown by now."""
        self._head += chunk
        if is_event_stream(self._head):  # It has no lines to wait for.
            self._dialect = detect(bytes(self._head[:_FIRST_FRAME]))
        elif b"\n" in chunk:
            whole = self._head.rfind(b"\n") + 1  # Half a line may show only the frame that another dialect wraps.
            self._dialect, self._judged = detect(bytes(self._head[self._judged : whole])), whole
        return bool(self._dialect) or len(self._head) >= _MAX_HEAD

    def close(self) -> tuple[bytes, str | None]:
        """The bytes so far, and their dialect, for which half a line will now do."""
        head = bytes(self._head)
        return head, self._dialect or detect(head)


def _first_marked(line: bytes, wires: Iterable[Wire], is_cli: bool) -> str | None:
    """The earliest mark counts, since a later one may be a key in a call's arguments."""
    places = {
        wire.dialect: mark.start()
        for wire in wires
        if wire.is_cli == is_cli and wire.marks and (mark := re.search(wire.marks, line))
    }
    return min(places, key=places.__getitem__, default=None)
