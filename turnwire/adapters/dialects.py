"""The dialects: a parser for each, and how to tell them apart."""

import re
from codecs import BOM_UTF8
from importlib import import_module
from typing import Any

from turnwire.adapters.parser import Parser

# Each dialect's parser, and the marks of its frames. Inside a JSON string a quote is escaped, so the text that a model
# or a tool wrote cannot pass for a mark.
_CLIS = {
    "claude-cli": (
        "claude_cli.parser:ClaudeParser",
        rb'"type":\s*"(stream_event|system|assistant|control_request|control_response)"'
        rb'|"parent_tool_use_id":|^(?=.*"(session_id|subtype)":)(?=.*"is_error":)',
    ),
    "codex-app-server": (
        "codex.app_server:AppServerParser",
        rb'"method":\s*"(thread|turn|item)/|"result":\s*\{\s*"(userAgent|thread)"',
    ),
    "gemini-acp": (
        "gemini_cli.acp:AcpParser",
        rb'"method":\s*"session/|"agentCapabilities"|^(?=.*"stopReason":)(?=.*"jsonrpc":)',
    ),
    "codex-cli": ("codex.exec:ExecParser", rb'"type":\s*"(thread|turn|item)\.\w+"'),
    "gemini-cli": (
        "gemini_cli.stream_json:StreamJsonParser",
        rb'"type":\s*"(init|message|tool_use|tool_result|result)",\s*"timestamp"',
    ),
}
_APIS = {
    "openai-responses": (
        "openai_responses.parser:ResponsesParser",
        rb'"type":\s*"response\.|^event:\s*response\.|"object":\s*"response"|"(sequence_number|output_index)":',
    ),
    "openai-chat": ("openai_chat.parser:ChatParser", rb'"choices":|"object":\s*"chat\.completion'),
    "gemini": ("gemini.parser:GeminiParser", rb'"(candidates|promptFeedback|usageMetadata)":'),
    "anthropic": (
        "anthropic.parser:AnthropicParser",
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
