"""What a CLI would have asked its user about."""

import asyncio
import contextvars
import threading
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from inspect import isawaitable, iscoroutinefunction
from typing import Any, Literal

from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import dumps


@dataclass(frozen=True, slots=True)
class Permission:
    """A request to make one call of a tool that is not ours.

    Attributes:
        id: The call's native id.
        name: The tool's name.
        input: The arguments, as in the call's `tool_call.end`.
        native: The request as it came.
    """

    id: str | None
    name: str | None
    input: Any
    native: Json


@dataclass(frozen=True, slots=True)
class Asking:
    """What a CLI's request holds beyond its `Permission`."""

    terms: object = None
    """What else decides what would happen, such as a command's directory. An approval holds only for the same."""
    details: object = None
    """What of those a person must see beside the call's input."""
    questions: Sequence[str] = ()
    """It asks these of the user, and `prompt` is how to show them."""
    prompt: str | None = None
    takes_input: bool = False
    """The CLI can run the call with other arguments."""

    @classmethod
    def of_questions(cls, listed: list[Json]) -> "Asking":
        """Claude and Codex both give each question's text as `question`, and a `label` for each of its `options`."""
        questions, lines = [str(each.get("question")) for each in listed], []
        for question, each in zip(questions, listed, strict=True):
            labels = [str(option.get("label")) for option in each.get("options") or ()]
            lines.append(f"{question} ({' / '.join(labels)})" if labels else question)
        return cls(questions=questions, prompt="\n".join(lines), takes_input=True)


@dataclass(frozen=True, slots=True)
class Allow:
    """Answers a CLI's request with yes. An `input` takes the place of the call's own, or adds a question's answers."""

    input: Json | None = None


@dataclass(frozen=True, slots=True)
class Deny:
    """Answers a waiting call or a CLI's request with no, so that it does not run. The model is told the `reason`."""

    reason: str = ""


Permit = Callable[[Permission], bool | Allow | Deny | Awaitable[bool | Allow | Deny]] | Literal["ask"]
"""Decides a CLI's requests. With "ask", each ends the turn as waiting."""


def allowance(answer: Any) -> Allow | None:
    """The `Allow` that an answer's JSON stands for, if any."""
    match answer:
        case {"type": "allow", "input": dict(input), **rest} if not rest:
            return Allow(input)
    return Allow() if answer is True else None


def answered(permission: Permission, questions: Sequence[str], answer: Any) -> Allow:
    """The `Allow` for a person's answer. Questions take an object by their text, a list in order, or one for all."""
    if allow := allowance(answer):
        return allow
    if not (isinstance(answer, dict) and answer and answer.keys() <= set(questions)):
        is_each = isinstance(answer, list) and len(answer) == len(questions)
        answer = dict(zip(questions, answer, strict=True)) if is_each else dict.fromkeys(questions, answer)
    return Allow(permission.input | {"answers": {question: _words(each) for question, each in answer.items()}})


def _words(answer: Any) -> str:
    if isinstance(answer, list):  # Several choices.
        return ", ".join(map(_words, answer))
    return answer if isinstance(answer, str) else dumps(answer)


async def decision_of(permit: Callable[[Permission], Any], permission: Permission) -> Allow | Deny:
    asked: Future[Any] = Future()
    asked.set_running_or_notify_cancel()

    def ask() -> None:
        try:
            asked.set_result(permit(permission))
        except BaseException as error:
            asked.set_exception(error)

    if iscoroutinefunction(permit):
        ask()
    else:  # It may wait for a person for ever, so it gets no pool's thread and does not delay the exit.
        threading.Thread(target=contextvars.copy_context().run, args=[ask], name="turnwire-permit", daemon=True).start()
    answer = await asyncio.wrap_future(asked)
    answer = await answer if isawaitable(answer) else answer
    return answer if isinstance(answer, (Allow, Deny)) else Allow() if answer else Deny()
