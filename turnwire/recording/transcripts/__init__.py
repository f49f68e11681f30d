"""The files in which agent CLIs keep their conversations, as one capture for each turn.

No CLI prints these lines to a client, so their wires are not registered, and only a file can be in one.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from turnwire.adapters.parsing.framing import LineFramer
from turnwire.adapters.wire import Wire, imported
from turnwire.blocks.events import Json
from turnwire.recording.capture import Capture, divided, objects_in

_CODEX_LINES = ("session_meta", "response_item", "event_msg", "turn_context")
_PRINTED = ("session_id", "parent_tool_use_id")  # Only in the lines of `stream-json`.
_FIRST_LINES = 5


def _wire(dialect: str, parser: str) -> Wire:
    return Wire(dialect, f"{__name__}.{parser}", LineFramer, is_cli=True)


CLAUDE = _wire("claude-transcript", "claude:ClaudeTranscriptParser")
CODEX = _wire("codex-rollout", "codex:RolloutParser")
GEMINI = _wire("gemini-chat", "gemini:ChatFileParser")
GEMINI_OUTPUT = _wire("gemini-json", "gemini:OutputParser")


def turns_in(data: bytes, source: str) -> list[Capture]:
    """The turns of a transcript. There are none in another kind of file."""
    wire = next(filter(None, (_wire_of(line) for _, line in islice(objects_in(data), _FIRST_LINES))), None)
    if not wire:
        return []
    return divided(
        Capture(source=source, body=data, wire=wire), list(_turn_starts(data, imported(wire.parser))), "turn"
    )


def _wire_of(line: Json) -> Wire | None:
    if ("payload" in line and line.get("type") in _CODEX_LINES) or line.get("record_type") == "state":
        return CODEX
    if "projectHash" in line and "sessionId" in line:
        return GEMINI
    is_claudes = not line.keys().isdisjoint(("parentUuid", "leafUuid", "sessionId", "isSnapshotUpdate"))
    is_claudes = is_claudes or ({"timestamp", "message"} <= line.keys() and line.get("type") in ("user", "assistant"))
    return CLAUDE if is_claudes and "type" in line and line.keys().isdisjoint(_PRINTED) else None


def _turn_starts(data: bytes, parser: Any) -> Iterator[int]:
    """A prompt that comes while the agent is busy steers it, and begins no turn."""
    last = None
    for found, line in objects_in(data):
        phase = parser.phase_of(line)
        if (phase == "asked" and last == "done") or (phase == "started" and last):
            yield found.start(1)
        last = phase or last
