"""The context: what of a history the next request carries. The history itself is never shortened.

A compaction leaves a marker in the history. It counts messages back from itself, so it stays true when older ones are
taken off. Results are not counted: they go wherever their calls go.
"""

import operator
from collections.abc import Callable
from contextlib import suppress
from itertools import repeat, takewhile
from typing import Any, NamedTuple

from turnwire.blocks.events import Compacted, Json, to_dict
from turnwire.blocks.messages import History, Message, copy_of, is_users, shown_text

SIGNATURES = frozenset({"signature", "encrypted_content", "thoughtSignature", "reasoning_details", "reasoning_opaque"})
"""The keys of `native` that hold signed reasoning, on one wire or another."""
IMAGE_CHARACTERS = 6000
"""What an image or a file weighs when a result is shortened."""
OMITTED = "[The user sent a message here that is left out.]"


class Context(NamedTuple):
    """A history as its markers leave it."""

    opening: list[Message]
    """The system messages that it begins with."""
    pinned: list[Message]
    """The user's message that the kept part answers, if the summary would have taken it."""
    summary: str | None
    kept: list[Message]

    @property
    def messages(self) -> list[Message]:
        if self.summary is None:
            return [*self.opening, *self.kept]
        text = f"<summary>\n{self.summary}\n</summary>\nThis summary stands for the conversation so far. Go on from it."
        summary: Message = {"role": "user", "content": [{"type": "text", "text": text}], "feedback": True}
        return [*self.opening, *self.pinned, summary, *self.kept]


def marker(event: Compacted) -> Message:
    """The message that a compaction adds to the history."""
    facts = {name: value for name, value in to_dict(event).items() if name != "type"}
    return {"role": "system", "content": [], "compacted": facts}


def context_of(history: History, dialect: str | None = None, issuer: str | None = None) -> History:
    """What a request to this provider carries of a history."""
    return read_context(history, dialect, issuer).messages if _has_marker(history) else history


def summarised(history: History) -> int:
    """How many messages at the start of a history a summary stands for."""
    left = None
    for place in reversed(range(len(history))) if _has_marker(history) else ():
        if not isinstance(message := history[place], dict):
            return 0
        if isinstance(facts := message.get("compacted"), dict):
            left = facts.get("kept", 0) if left is None and "summary" in facts else left
        elif isinstance(left, int) and message.get("role") != "tool":
            left -= 1
        if left == 0:
            return place
    return 0


def detached_history(history: History, copy: Callable[[History], list[Message]] = copy_of) -> list[Message]:
    """A copy that shares only the summarised messages. No request reads those, and a turn's cost must not grow."""
    start = summarised(history) if isinstance(history, (list, tuple)) else 0
    return [*history[:start], *copy(history[start:])] if start else copy(history)


def read_context(history: History, dialect: str | None = None, issuer: str | None = None) -> Context:
    """Read a history from its end, no further than its latest summary needs."""
    opening = list(takewhile(lambda message: message["role"] == "system" and "compacted" not in message, history))
    kept: list[Message] = []
    following: list[Message] = []
    latest: Json = {}
    left = shown = None
    is_stale = omits = False
    place = len(history)
    while place > len(opening) and left != 0:
        message = history[place := place - 1]
        if (facts := message.get("compacted")) is not None:
            is_own = "dialect" in facts and (facts["dialect"], facts.get("issuer", issuer)) == (dialect, issuer)
            if left is None and (is_own or "summary" in facts):
                latest, left = {} if is_own else facts, facts.get("kept", 0)
            if "shown" in facts:
                shown = min(facts["shown"], shown or facts["shown"])
            # Signed reasoning is bound to all that came before it.
            is_stale = is_stale or "shown" in facts or (latest is facts and "dialect" not in facts)
            # It holds once the user has gone on. If the turn is retried instead, the message is sent again.
            omits = omits or ("omitted" in facts and bool(following) and is_users(following[-1]))
            continue
        if omits and is_users(message):
            omits, message = False, {"role": "user", "content": OMITTED}
        elif message["role"] == "assistant":
            message = unsigned(message) if is_stale else message
        elif shown is not None:
            message = shortened(message, shown)
        kept.append(message)
        following = following if message["role"] == "system" else [message]
        if left and message["role"] != "tool":
            left -= 1
    earlier = (history[before] for before in reversed(range(place)))
    pinned = next(filter(is_users, earlier), None) if latest.get("pinned") else None
    return Context(opening, [pinned] if pinned else [], latest.get("summary"), kept[::-1])


def shortened(message: Message, characters: int) -> Message:
    """The message with at most so many characters shown of each result."""
    if isinstance(message["content"], str):
        return message
    parts: list[Any] = message["content"]
    return {**message, "content": [_shown(p, characters) if p["type"] == "tool_result" else p for p in parts]}


def clipped(text: str, characters: int) -> str:
    """The start and the end of a text that is too long, with a note in between."""
    if len(text) <= characters:
        return text
    head, tail = characters * 2 // 3, len(text) - characters // 3
    return f"{text[:head]}\n[{tail - head:,} characters are left out here, to save room.]\n{text[tail:]}"


def unsigned(holder: Any) -> Any:
    """An assistant message, or a part of one, without its signatures. No wire is sent reasoning that has lost one."""
    if isinstance(native := holder.get("native"), dict):
        names = native.keys() & {"id", "field"} if holder.get("type") == "reasoning" else native.keys() - SIGNATURES
        holder = {**holder, "native": {name: value for name, value in native.items() if name in names}}
    if isinstance(holder.get("content"), list):
        holder = {**holder, "content": [unsigned(part) for part in holder["content"]]}
    return holder


def _has_marker(history: History) -> bool:
    with suppress(TypeError):  # A malformed history is refused later, in better words.
        return any(map(operator.contains, reversed(history), repeat("compacted")))
    return False


def _shown(result: Json, characters: int) -> Any:
    text, media = shown_text(result), result.get("parts") or []
    if len(text) + IMAGE_CHARACTERS * len(media) <= characters:
        return result
    room = characters // 2 // IMAGE_CHARACTERS
    note = f"\n[{len(media) - room} of its images and files are left out, to save room.]" if media[room:] else ""
    shown = clipped(text, characters - IMAGE_CHARACTERS * len(media[:room])) + note
    return {key: value for key, value in result.items() if key != "native"} | {"shown": shown, "parts": media[:room]}
