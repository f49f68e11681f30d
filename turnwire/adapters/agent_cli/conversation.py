"""When a CLI's own conversation may stand in for a history.

A CLI keeps its context itself, so resuming it ignores whatever the caller has done to the history since. Each turn
therefore leaves a mark in its last message: a digest of the whole history as the CLI has it.
"""

import hashlib
import json
from dataclasses import dataclass

from turnwire.adapters.agent_cli.transcript import transcript, within
from turnwire.adapters.building.history import CONTINUE
from turnwire.adapters.building.request import Request
from turnwire.blocks.events import Json, Notice
from turnwire.blocks.messages import History, Part, parts_of, validate

USUAL_WINDOW = 200_000
"""Tokens, where the model is not known."""
_MARK = "turnwire.checkpoint"  # Stored histories hold this name.
_MEANING = ("type", "id", "name", "text", "input", "url", "data")


class ConversationGone(Exception):
    """The CLI cannot resume the conversation. It says so before it has done anything else."""


@dataclass(frozen=True, slots=True)
class Opening:
    """How a turn begins."""

    prompt: list[Part]
    conversation: str | None = None
    """The conversation to resume."""
    digest: str = ""
    """Of the history that this conversation holds."""
    fixed: str = ""
    """A digest of the settings that this CLI fixes when a conversation begins."""
    notice: Notice | None = None


def opening(request: Request, *, fixed: object = None) -> Opening:
    """Resume if the history is a conversation as the CLI left it, with nothing after that but the user's words."""
    validate(request.history)
    history = _without_system(request.history)
    known = len(history)
    while known and history[known - 1]["role"] == "user":
        known -= 1
    prompt = [part for message in history[known:] for part in parts_of(message)]
    settings, digest = _hash(fixed), digest_of(history[:known])
    if not known:
        return Opening(prompt, fixed=settings)
    conversation, left = history[known - 1].get("conversation"), _last_mark(history)
    if not conversation or left.get("digest") != digest:
        return anew(request, "The history does not end where a conversation of the CLI did", settings)
    if left.get("fixed") != settings:
        return anew(request, "The CLI's conversation began with other tools or system text", settings)
    return Opening(prompt or [{"type": "text", "text": CONTINUE}], conversation, digest, settings)


def anew(request: Request, reason: str, fixed: str) -> Opening:
    """A CLI compacts its own conversation, but not one message. Its prompt, tools and work need the other half."""
    history, lost = within(_without_system(request.history), (request.info.window or USUAL_WINDOW) // 2)
    text = f"{reason}, so a new one starts from a transcript." + (f" To fit the window, {lost}." if lost else "")
    return Opening(transcript(history), fixed=fixed, notice=Notice(text))


def mark(digest: str, fixed: str) -> Json:
    """The data of the native part that says what the CLI's conversation holds at a turn's end."""
    return {"type": _MARK, "digest": digest, "fixed": fixed}


def digest_of(history: History) -> str:
    meaning = [
        [message["role"], *map(part.get, _MEANING)]
        for message in _without_system(history)
        for part in parts_of(message)
        if part["type"] != "native"
    ]
    return _hash(meaning)


def _without_system(history: History) -> History:
    """System text is no part of a conversation: it is sent afresh on each turn."""
    return [message for message in history if message["role"] != "system"]


def _last_mark(history: History) -> Json:
    for message in reversed(history):
        for part in parts_of(message):
            match part:
                case {"type": "native", "data": dict(data)} if data.get("type") == _MARK:
                    return data
    return {}


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
