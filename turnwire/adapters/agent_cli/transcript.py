"""A recap: a history written out as one prompt, for a CLI that has no conversation to resume.

Plug-ins import `transcript` from here, so both keep that name. Elsewhere a transcript is a CLI's saved file.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate

from turnwire.adapters.building.estimate import message_tokens
from turnwire.adapters.building.history import (
    ANY_ID,
    PairedCall,
    PromptStep,
    Step,
    Target,
    arrange,
    continuation,
    not_empty,
)
from turnwire.blocks.context import shortened
from turnwire.blocks.messages import History, Message, Part

_NOBODY = Target("recap", None, ANY_ID)
_TAG = re.compile(
    r"<(?=\s*/?\s*(?:history|conversation|summary_so_far|system|user|assistant|tool_call|tool_result)\b)", re.IGNORECASE
)


def transcript(history: History) -> list[Part]:
    """Write a `history` as a recap: the parts of one user message, for a model that takes only a prompt."""
    steps = not_empty(arrange(history, _NOBODY))
    last = steps.pop() if isinstance(steps[-1], PromptStep) and steps[-1].role == "user" else continuation()
    if not steps:
        return [*last.parts]
    parts: list[Part] = []
    lines = ["This conversation began elsewhere. Here it is so far; its calls have already been made.", "<history>"]
    for piece in (piece for step in steps for piece in _rendered(step)):
        if isinstance(piece, str):
            lines.append(piece)
        else:
            parts += [{"type": "text", "text": "\n".join(lines)}, piece] if lines else [piece]
            lines = []
    return [*parts, {"type": "text", "text": "\n".join([*lines, "</history>\n\n"])}, *last.parts]


def rendered(history: History) -> str:
    """Write messages as plain text, with only the names of their images and files."""
    pieces = (piece for step in arrange(history, _NOBODY) for piece in _rendered(step))
    return "\n".join(each if isinstance(each, str) else inert(f"[{each.get('name', each['type'])}]") for each in pieces)


def within(history: History, tokens: int) -> tuple[History, str | None]:
    """The history in about so many tokens, and what went for that: the middle of large results, then the oldest."""
    if sum(map(message_tokens, history)) <= tokens:
        return history, None
    messages = [message if message["role"] == "assistant" else shortened(message, tokens // 4) for message in history]
    sizes = list(accumulate(map(message_tokens, reversed(messages))))
    start = len(messages) - max(bisect_right(sizes, tokens), 1)
    while start < len(messages) - 1 and messages[start]["role"] == "tool":
        start += 1
    if not start:
        return messages, "large results are shown in part"
    note: Message = {"role": "user", "content": f"[{start:,} earlier messages are left out, to save room.]"}
    return [note, *messages[start:]], f"its oldest {start:,} messages are left out"


def _rendered(step: Step) -> Iterable[str | Part]:
    yield f"<{step.role}>"
    for part in step.parts:
        if isinstance(part, PairedCall):
            yield f'<tool_call name="{part.name}">{inert(part.arguments)}</tool_call>'
        else:
            yield part if part["type"] in ("image", "file") else inert(part["text"])
    yield f"</{step.role}>"
    for call in step.calls:
        yield f'<tool_result name="{call.name}"' + (' error="true">' if call.is_error else ">")
        yield inert(call.output)
        yield from call.media
        yield "</tool_result>"


def inert(text: str) -> str:
    """A tool's output must not be able to close its tag and speak as the user."""
    return _TAG.sub("&lt;", text)
