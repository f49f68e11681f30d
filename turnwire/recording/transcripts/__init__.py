"""The files in which agent CLIs keep their conversations, as one capture for each turn.

No CLI prints these lines to a client, so their wires are not registered, and only a file can be in one.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from turnwire.adapters.parsing.framing import LineFramer
from turnwire.adapters.wire import Wire, imported
from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import input_of
from turnwire.recording.capture import LINE, Capture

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
    wire = next(filter(None, (_wire_of(line) for _, line in islice(_lines(data), _FIRST_LINES))), None)
    if not wire:
        return []
    starts = [0, *_turn_starts(data, imported(wire.parser))]
    turns, line = [], 1
    for number, (start, end) in enumerate(zip(starts, [*starts[1:], len(data)], strict=True), 1):
        name = f"{source}, turn {number}" if len(starts) > 1 else source
        turns.append(Capture(source=name, body=data[start:end], wire=wire, first_line=line, first_offset=start))
        line += data.count(b"\n", start, end)
    return turns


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
    for offset, line in _lines(data):
        phase = parser.phase_of(line)
        if (phase == "asked" and last == "done") or (phase == "started" and last):
            yield offset
        last = phase or last


def _lines(data: bytes) -> Iterator[tuple[int, Json]]:
    for line in LINE.finditer(data):
        value = input_of(line[1].decode(errors="replace"), "cut")
        yield line.start(1), value if isinstance(value, dict) else {}
