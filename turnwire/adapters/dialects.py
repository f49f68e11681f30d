"""The dialects: a parser for each, and how to tell them apart."""

import re
from importlib import import_module
from typing import Any

from turnwire.adapters.parser import Parser

# Each dialect's parser, and the marks of its frames. Inside a JSON string a quote is escaped, so what a model or a
# tool wrote cannot pass for a mark. A wire that wraps another's frames comes before it.
_DIALECTS = {
    "claude-cli": (
        "claude_cli.parser:ClaudeParser",
        rb'"type":\s*"(stream_event|system|assistant|control_request|control_response)"|"(session_id|subtype)":.*"is_error"'
        rb'|"is_error":.*"(session_id|subtype)"',
    ),
    "codex-app-server": (
        "codex.app_server:AppServerParser",
        rb'"method":\s*"(thread|turn|item)/|"result":\s*\{\s*"(userAgent|thread)"',
    ),
    "gemini-acp": ("gemini_cli.acp:AcpParser", rb'"method":\s*"session/|"agentCapabilities"|"stopReason":.*"jsonrpc"'),
    "codex-cli": ("codex.exec:ExecParser", rb'"type":\s*"(thread|turn|item)\.\w+"'),
    "gemini-cli": (
        "gemini_cli.stream_json:StreamJsonParser",
        rb'"type":\s*"(init|message|tool_use|tool_result|result)",\s*"timestamp"',
    ),
    "openai-responses": (
        "openai_responses.parser:ResponsesParser",
        rb'"type":\s*"response\.|^event:\s*response\.|"object":\s*"response"|"sequence_number"',
    ),
    "openai-chat": ("openai_chat.parser:ChatParser", rb'"choices":|"object":\s*"chat\.completion'),
    "gemini": ("gemini.parser:GeminiParser", rb'"(candidates|promptFeedback|usageMetadata)":'),
    "anthropic": (
        "anthropic.parser:AnthropicParser",
        rb'("type":\s*"|^event:\s*)(message_(start|delta|stop)|content_block_\w+)\b|"stop_sequence":|"type":\s*"error"',
    ),
}
DIALECTS = tuple(_DIALECTS)
_LONE_ERROR = rb'^(data:|error:)?\s*\{\s*"error":'
_HEAD = 64 * 1024


def parser(dialect: str, **options: Any) -> Parser:
    """A parser for one stream. The options are those of `Parser`, such as `prefix`, and the dialect's own."""
    if dialect not in _DIALECTS:
        raise ValueError(f"Unknown dialect {dialect!r}. The dialects are {', '.join(sorted(DIALECTS))}.")
    module, _, name = _DIALECTS[dialect][0].partition(":")
    made: Parser = getattr(import_module(f"turnwire.adapters.{module}"), name)(**options)
    return made


def detect(head: bytes) -> str | None:
    """The dialect of a stream that begins with these bytes, or None if they do not tell."""
    for line in head.splitlines():
        line = line[:_HEAD]
        for dialect, (_, marks) in _DIALECTS.items():
            if re.search(marks, line):
                return dialect
    # An error and nothing else reads the same in every API's dialect.
    return "openai-chat" if re.search(_LONE_ERROR, head[:_HEAD], re.MULTILINE) else None
