"""When a CLI's own conversation may stand in for a history.

A CLI keeps its context itself, so resuming it ignores whatever the caller has done to the history since. Each attempt
therefore leaves a checkpoint in its last message: a digest of the whole history as the CLI has it.
"""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

from turnwire.adapters.agent_cli.transcript import inert, transcript, within
from turnwire.adapters.building.history import CONTINUE
from turnwire.adapters.building.request import Request
from turnwire.blocks.checkpoint import MidTurn, checkpoint_of, mid_turn_of
from turnwire.blocks.events import Notice
from turnwire.blocks.jsontext import dumps
from turnwire.blocks.messages import History, Message, Part, parts_of, validate

USUAL_WINDOW = 200_000
"""Tokens, where the model is not known."""
_MEANING = ("type", "id", "name", "text", "input", "url", "data")
_RESTARTED = (
    "You were stopped at the calls below, and have been restarted. Whatever was said of them before, this is how they "
    "stand. Do not repeat one that has run. Any other call that had no result when you were stopped did not run. "
    "Your shell is a new one, in the directory where you began."
)
_APPROVED = "They have approved the call, but it has not run. Make it again now, with exactly the same arguments."


class ConversationGone(Exception):
    """The CLI cannot resume the conversation. It says so before it has done anything else."""


@dataclass(frozen=True, slots=True)
class Opening:
    """How an attempt begins."""

    prompt: list[Part]
    conversation: str | None = None
    """The conversation to resume."""
    digest: str = ""
    """Of the history that this conversation holds."""
    fixed: str = ""
    """A digest of the settings that this CLI fixes when a conversation begins."""
    notice: Notice | None = None
    position: str | None = None
    """The CLI's own name for the point of the conversation at which the history ends."""
    forks: bool = False
    """The conversation may have gone on since, and is to be left as it is."""
    is_final: bool = False
    """An earlier release made the conversation, which then never went on in place."""


def opening(request: Request, *, fixed: object = None) -> Opening:
    """Resume if the history is a conversation as the CLI left it, with nothing after that but what it waits for."""
    validate(request.history)
    history = _without_system(request.history)
    left_off = mid_turn_of(history)
    known = left_off.end if left_off else len(history)
    while known and history[known - 1]["role"] == "user":
        known -= 1
    prompt = words_in(history[known:])
    settings, digest = digest_of_json(fixed), digest_of(history[:known])
    if not known:
        return Opening(prompt, fixed=settings)
    conversation = conversation_in(history[known - 1 :])
    left = next(filter(None, map(checkpoint_of, reversed(history))), {})
    if not conversation or left.get("digest") != digest:
        return anew(request, "The history does not end where a conversation of the CLI did", settings)
    if left.get("fixed") != settings:
        return anew(request, "The CLI's conversation began with other tools or system text", settings)
    cut = _cut_told(history[known - 1]) if left_off else []
    prompt = [*cut, *_calls_told(request, left_off), *prompt] or [{"type": "text", "text": CONTINUE}]
    position = left["position"] if isinstance(left.get("position"), str) else None
    return Opening(prompt, conversation, digest, settings, position=position, is_final="position" not in left)


def anew(request: Request, reason: str, fixed: str) -> Opening:
    """A CLI compacts its own conversation, but not one message. Its prompt, tools and work need the other half."""
    history: History = _without_system(request.history)
    if (left_off := mid_turn_of(history)) and left_off.open_calls:  # By now, those that were approved.
        told = _calls_told(request, left_off._replace(calls=[(call, None) for call in left_off.open_calls]))
        history = [*history, {"role": "user", "content": list(told)}]
    history, lost = within(history, (request.info.window or USUAL_WINDOW) // 2)
    text = f"{reason}, so a new one starts from a recap of the history."
    text += f" To fit the window, {lost}." if lost else ""
    return Opening(transcript(history), fixed=fixed, notice=Notice(text))


def from_older_history(request: Request, start: Opening, *, can_fork: bool) -> Opening:
    """The opening for a history from which the conversation may have gone on."""
    if can_fork and (start.position or start.is_final):
        return replace(start, forks=True)
    return anew(request, "The CLI's conversation may have gone on since this history", start.fixed)


def conversation_in(messages: History) -> str | None:
    return next(filter(None, (message.get("conversation") for message in reversed(messages))), None)


def words_in(messages: History) -> list[Part]:
    """What the user says in these messages."""
    said = (part for message in messages if message["role"] == "user" for part in parts_of(message))
    return [part for part in said if part["type"] != "tool_result"]


def digest_of(history: History) -> str:
    """A result counts as standing right after its call's message, even if it came in a later attempt."""
    places: dict[object, tuple[int, int, int]] = {}
    meaning = []
    for number, message in enumerate(_without_system(history)):
        for index, part in enumerate(parts_of(message)):
            place = (number, 0, index)
            if part["type"] == "tool_call" and "block" in part:
                places[part["block"]] = (number, 1, index)
            elif message["role"] == "tool":
                place = places.get(part.get("block"), place)
            if part["type"] != "native":
                meaning.append((place, [message["role"], *map(part.get, _MEANING)]))
    return digest_of_json([said for _, said in sorted(meaning, key=lambda each: each[0])])


def digest_of_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _cut_told(reply: Message) -> list[Part]:
    """Codex stores nothing of a text that an interrupt has cut, though the user has seen it."""
    cut = "".join(part["text"] for part in parts_of(reply) if part["type"] == "text" and part.get("status") == "cut")
    said = f"You were interrupted, when the user had seen this much:\n<assistant>{inert(cut)}</assistant>\n\n"
    return [{"type": "text", "text": said}] if cut else []


def _calls_told(request: Request, left_off: MidTurn | None) -> Iterator[Part]:
    """What became of the calls at which a CLI waited. Once its process is gone, only a prompt can say so."""
    if not (left_off and left_off.calls):
        return
    asked = {item.block: item.prompt for item, _ in request.granted}
    yield {"type": "text", "text": _RESTARTED}
    for call, result in left_off.calls:
        said = f'<tool_call name="{inert(call.name or "")}">{inert(dumps(call.input))}</tool_call>\n'
        if not result:
            yield {"type": "text", "text": f"{said}The user was asked: {inert(asked.get(call.block, ''))}\n{_APPROVED}"}
            continue
        text, error = result.get("shown", result["text"]), ' error="true"' if result.get("is_error") else ""
        yield {"type": "text", "text": f"{said}<tool_result{error}>\n{inert(text)}\n</tool_result>"}
        yield from cast(list[Any], result.get("parts", []))


def _without_system(history: History) -> list[Message]:
    """System text is no part of a conversation: it is sent afresh on each turn."""
    return [message for message in history if message["role"] != "system"]
