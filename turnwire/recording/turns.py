"""Finds where each prompt's turn ends, in the stdout of a CLI that was given several."""

from io import BytesIO

from turnwire.adapters.agent_cli.dialogue import frame_in


def turn_ends(body: bytes, dialect: str | None) -> list[int]:
    """The offset at which each turn's output ends. A last turn that was cut ends with the body."""
    ends: list[int] = []
    offset, is_open, thread = 0, False, None
    for line in BytesIO(body):
        offset += len(line)
        is_ending = False
        match dialect, frame_in(line):
            case "claude-cli", {"type": "result", "origin": {"kind": "task-notification"}}:
                del ends[-1:]  # A background task woke the model, so this is more of the last prompt's turn.
                is_ending = True
            case "claude-cli", {"type": "result"}:
                is_ending = True
            case "claude-cli", {"subtype": "init"}:
                is_open = True
            case "codex-app-server", {"method": "turn/started", "params": dict(params)}:
                is_open, thread = True, thread or params.get("threadId")
            case "codex-app-server", {"method": "turn/completed", "params": dict(params)}:
                is_ending = thread in (None, params.get("threadId"))  # A subagent has a thread of its own.
            case "acp" | "gemini-acp", {"result": {"stopReason": _}} | {"id": _, "error": _}:
                is_ending = True
            case "acp" | "gemini-acp", {"params": {"update": {"sessionUpdate": "agent_message_chunk" | "tool_call"}}}:
                is_open = True
        if is_ending:
            ends.append(offset)
            is_open = False
    return [*ends, offset] if is_open else ends
