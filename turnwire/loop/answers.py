"""Answers to calls that wait: what each kind takes, and their form as JSON."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from turnwire.adapters.agent_cli.permission import Allow, Deny, allowance
from turnwire.blocks.events import Json, Waiting
from turnwire.loop.tools import ToolError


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
    asked_by_cli = {item.block for item in waiting if item.permission}
    if not kinds:
        raise ValueError("Nothing is waiting for an answer.")
    if not isinstance(answers, Mapping) or not answers:
        raise ValueError(f"The answers must map at least one waiting block to its answer: {list(kinds)}.")
    for block, answer in as_json(answers).items():
        if block not in kinds:
            raise ValueError(f"The block {block!r} is not waiting. These are: {list(kinds)}.")
        is_yes = answer is True or (block in asked_by_cli and allowance(answer))
        if kinds[block] == "approval" and not is_yes and denial(answer, "approval") is None:
            raise ValueError(
                f"The block {block!r} waits for approval: answer true or false, or with a denial, not {answer!r:.80}."
            )
        try:
            msgspec.json.encode(answer)
        except (TypeError, ValueError, RecursionError) as error:
            raise ValueError(f"The answer for the block {block!r} is not JSON: {error}") from None


def _as_json(answer: Any) -> Any:
    if isinstance(answer, Allow):
        return True if answer.input is None else {"type": "allow", "input": answer.input}
    if isinstance(answer, Deny):
        return {"type": "deny", "reason": str(answer.reason)}
    return {"type": "tool_error", "content": answer.content} if isinstance(answer, ToolError) else answer
