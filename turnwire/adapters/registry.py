"""Finding providers and dialects by name. Ours are found in the same way as anyone else's."""

import re
from codecs import BOM_UTF8
from functools import cache
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING, Any, cast

from turnwire.adapters.parsing.parser import Parser

if TYPE_CHECKING:  # It would bring asyncio, which a parser does not need.
    from turnwire.adapters.provider import Provider

# The dialects: a parser for each, and how to tell them apart.

# Each dialect's parser, and the marks of its frames. Inside a JSON string a quote is escaped, so the text that a model
# or a tool wrote cannot pass for a mark.
_CLIS = {
    "claude-cli": (
        "wires.claude_cli.parser:ClaudeParser",
        rb'"type":\s*"(stream_event|system|assistant|control_request|control_response)"'
        rb'|"parent_tool_use_id":|^(?=.*"(session_id|subtype)":)(?=.*"is_error":)',
    ),
    "codex-app-server": (
        "wires.codex.parser:AppServerParser",
        rb'"method":\s*"(thread|turn|item)/|"result":\s*\{\s*"(userAgent|thread)"',
    ),
    "gemini-acp": (
        "wires.acp.parser:AcpParser",
        rb'"method":\s*"session/|"agentCapabilities"|^(?=.*"stopReason":)(?=.*"jsonrpc":)',
    ),
    "codex-cli": ("wires.codex.parser:ExecParser", rb'"type":\s*"(thread|turn|item)\.\w+"'),
    "gemini-cli": (
        "wires.acp.stream_json:StreamJsonParser",
        rb'"type":\s*"(init|message|tool_use|tool_result|result)",\s*"timestamp"',
    ),
}
_APIS = {
    "openai-responses": (
        "wires.openai_responses.parser:ResponsesParser",
        rb'"type":\s*"response\.|^event:\s*response\.|"object":\s*"response"|"(sequence_number|output_index)":',
    ),
    "openai-chat": ("wires.openai_chat.parser:ChatParser", rb'"choices":|"object":\s*"chat\.completion'),
    "gemini": ("wires.gemini.parser:GeminiParser", rb'"(candidates|promptFeedback|usageMetadata)":'),
    "anthropic": (
        "wires.anthropic.parser:AnthropicParser",
        rb'("type":\s*"|^event:\s*)(message_(start|delta|stop)|content_block_\w+)\b|"stop_sequence":',
    ),
}
_DIALECTS = _CLIS | _APIS
DIALECTS = tuple(_DIALECTS)
_TYPED_ERROR = rb'"type":\s*"error"'
_LONE_ERROR = rb'\{\s*"error":|^(event: ?error|error:)'
_LINE_START = 64 * 1024
_MAX_HEAD = 2**20


def parser(dialect: str, **options: Any) -> Parser:
    """A parser for one stream. The options are those of `Parser`, such as `prefix`, and the dialect's own."""
    if dialect not in _DIALECTS:
        raise ValueError(f"Unknown dialect {dialect!r}. The dialects are {', '.join(sorted(DIALECTS))}.")
    module, _, name = _DIALECTS[dialect][0].partition(":")
    made: Parser = getattr(import_module(f"turnwire.adapters.{module}"), name)(**options)
    return made


def detect(head: bytes) -> str | None:
    """The dialect of a stream that begins with these bytes, or None if they do not tell."""
    head = head.removeprefix(BOM_UTF8)
    for line in head.splitlines():
        if b":" not in line:
            continue
        # A CLI wraps an API's frames in its own lines, and never prints events.
        for dialects in (_APIS,) if line.startswith((b"data:", b"event:")) else (_CLIS, _APIS):
            if dialect := _first_marked(line[:_LINE_START], dialects):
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
        if b"\n" in chunk:
            whole = self._head.rfind(b"\n") + 1  # Half a line may show only the frame that another dialect wraps.
            self._dialect, self._judged = detect(bytes(self._head[self._judged : whole])), whole
        return bool(self._dialect) or len(self._head) >= _MAX_HEAD

    def close(self) -> tuple[bytes, str | None]:
        """The bytes so far, and their dialect, for which half a line will now do."""
        head = bytes(self._head)
        return head, self._dialect or detect(head)


def _first_marked(line: bytes, dialects: dict[str, tuple[str, bytes]]) -> str | None:
    """The earliest mark counts, since a later one may be a key in a call's arguments."""
    places = {name: mark.start() for name, (_, marks) in dialects.items() if (mark := re.search(marks, line))}
    return min(places, key=places.__getitem__, default=None)


# From a spec such as `anthropic:claude-sonnet-4-6` to a provider. Ours are found the same way as anyone else's.


def provider(spec: str, **options: Any) -> "Provider":
    """The provider for `PREFIX:MODEL`. The options go to its class."""
    prefix, colon, model = spec.partition(":")
    known = _entry_points()
    if not colon or prefix not in known:
        fault = f"No provider has the prefix {prefix!r}" if colon else f"{spec!r} has no provider prefix"
        raise ValueError(f"{fault}. Write PREFIX:MODEL, with one of: {', '.join(sorted(known))}.")
    return cast("Provider", known[prefix].load()(model, name=prefix, **options))


@cache
def _entry_points() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group="turnwire.providers")}
