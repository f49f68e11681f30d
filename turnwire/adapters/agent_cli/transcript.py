"""A history written out as one prompt, for a CLI that has no conversation to resume."""

import re
from collections.abc import Iterable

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
from turnwire.blocks.messages import History, Part

_NOBODY = Target("transcript", None, ANY_ID)
_TAG = re.compile(r"<(?=\s*/?\s*(?:history|system|user|assistant|tool_call|tool_result)\b)", re.IGNORECASE)


def transcript(history: History) -> list[Part]:
    """Write a history as the parts of one user message, for a model that takes only a prompt."""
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


def _rendered(step: Step) -> Iterable[str | Part]:
    yield f"<{step.role}>"
    for part in step.parts:
        if isinstance(part, PairedCall):
            yield f'<tool_call name="{part.name}">{_inert(part.arguments)}</tool_call>'
        else:
            yield part if part["type"] in ("image", "file") else _inert(part["text"])
    yield f"</{step.role}>"
    for call in step.calls:
        yield f'<tool_result name="{call.name}"' + (' error="true">' if call.is_error else ">")
        yield _inert(call.output)
        yield from call.media
        yield "</tool_result>"


def _inert(text: str) -> str:
    """A tool's output must not be able to close its tag and speak as the user."""
    return _TAG.sub("&lt;", text)
