"""Frames as bytes, and the made-up values that all wires share. They are fixed, so that snapshots stay stable."""

import re
from typing import Any

from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import dumps
from turnwire.testing.parts import Cue
from turnwire.testing.steps import Send

CREATED = 1767225600
TIMESTAMP = "2026-01-01T00:00:00.000Z"


def encode(value: Any) -> bytes:
    # Half a surrogate pair becomes its JSON escape, as on real wires.
    return dumps(value).encode(errors="backslashreplace")


def line(frame: Json) -> Send:
    return Send(encode(frame) + b"\n")


def data(frame: Json, ending: bytes = b"\n\n") -> Send:
    return Send(b"data: " + encode(frame) + ending)


def event(frame: Json) -> Send:
    return Send(f"event: {frame['type']}\n".encode() + data(frame).data)


def uuid(serial: int, index: int = 0) -> str:
    return f"{serial:08x}-0000-4000-8000-{index:012x}"


def serial_in(made_up: str) -> int:
    """The `serial` of an id that `uuid` made, or 0 for any other."""
    return int(made_up[:8], 16) if re.match(r"[0-9a-f]{8}-0000-4000-8000-", made_up) else 0


def conversation_of(cue: Cue) -> str:
    return cue.conversation or uuid(cue.serial)


def mcp_result(reply: Json) -> Json:
    """The result in an MCP server's reply, with an error as a tool's error."""
    if "error" in reply:
        return {"content": [{"type": "text", "text": str(reply["error"].get("message"))}], "isError": True}
    return dict(reply.get("result") or {})
