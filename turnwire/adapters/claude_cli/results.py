"""A tool's result in the Claude CLI's lines.

`content` is what the model was given, and may be a placeholder or a preview. `tool_use_result` is closer to what the
tool produced.
"""

import re
from typing import Any

from turnwire.adapters.content import read_content
from turnwire.blocks.events import Json

_PLACEHOLDER = re.compile(r"\(\S+ completed with no output\)")
_PREVIEW = re.compile(r"<persisted-output>|Error: result \([^)]*\) exceeds maximum allowed tokens")


def result_of(part: Json, produced: Any) -> Json:
    """The keywords of a `ToolResult`."""
    shown, parts, has_more = read_content(part.get("content"))
    own = _own_text(produced)
    text, truncated = shown, False
    if _PLACEHOLDER.fullmatch(shown) and own != shown:
        text = own or ""
    elif _PREVIEW.match(shown) and own != shown:
        text = own or shown
        truncated = not own or _left_in_a_file(produced, own)
    elif own is not None and isinstance(produced, dict) and "agentId" in produced:
        text = own  # The model gets a subagent's answer inside wrapper text.
    native = {"content": part["content"]} if has_more else {}
    if isinstance(produced, dict):
        native["tool_use_result"] = produced
    return {
        "text": text,
        "shown": None if shown == text else shown,
        "is_error": bool(part.get("is_error")),
        "truncated": truncated,
        "parts": parts,
        "native": native or None,
    }


def _own_text(produced: Any) -> str | None:
    match produced:
        case {"stdout": str(stdout)}:
            return "\n".join(filter(None, (stdout, produced.get("stderr"))))
        case {"content": list() | str() as content} | (list() as content):
            return read_content(content).text
        case str() if not _PREVIEW.match(produced):
            return produced
    return None


def _left_in_a_file(produced: Any, own: str) -> bool:
    if not isinstance(produced, dict) or not produced.get("persistedOutputPath"):
        return False
    size = produced.get("persistedOutputSize")
    return not size or size > len(own.encode(errors="replace")) + 1  # The CLI trims the last newline.
