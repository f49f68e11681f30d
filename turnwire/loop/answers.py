"""Answers to calls that wait: what each kind takes, and their form as JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from turnwire.blocks.events import Json, Waiting
from turnwire.loop.tools import ToolError


@dataclass(frozen=True, slots=True)
class Deny:
    """Answers a waiting call with no, so that it does not run. The model is told the `reason`."""

    reason: str = ""


def as_json(answers: Mapping[str, Any]) -> Json:
    """The answers as they are stored, and as they go over HTTP."""
    return {block: _as_json(answer) for block, answer in answers.items()}


def denial(answer: Any, kind: str) -> str | None:
    """The reason, which may be empty, if this answer denies a call that waits for that kind of answer."""
    match answer:
        case {"type": "deny", "reason": str(reason), **rest} if not rest:
            return reason
    return "" if answer is False and kind == "approval" else None


def check_answers(waiting: Sequence[Waiting], answers: Mapping[str, Any]) -> None:
    """Raise ValueError unless `answers` maps some of the waiting blocks to answers that suit them."""
    kinds = {item.block: item.kind for item in waiting}
    if not kinds:
        raise ValueError("Nothing is waiting for an answer.")
    if not isinstance(answers, Mapping) or not answers:
        raise ValueError(f"The answers must map at least one waiting block to its answer: {list(kinds)}.")
    for block, answer in as_json(answers).items():
        if block not in kinds:
            raise ValueError(f"The block {block!r} is not waiting. These are: {list(kinds)}.")
        if kinds[block] == "approval" and answer is not True and denial(answer, "approval") is None:
            raise ValueError(
                f"The block {block!r} waits for approval: answer true or false, or with a denial, not {answer!r:.80}."
            )
        try:
            msgspec.json.encode(answer)
        except (TypeError, ValueError, RecursionError) as error:
            raise ValueError(f"The answer for the block {block!r} is not JSON: {error}") from None


def _as_json(answer: Any) -> Any:
    if isinstance(answer, Deny):
        return {"type": "deny", "reason": str(answer.reason)}
    return {"type": "tool_error", "content": answer.content} if isinstance(answer, ToolError) else answer
