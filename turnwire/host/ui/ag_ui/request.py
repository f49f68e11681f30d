"""AG-UI's RunAgentInput, read for what is new in it."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from turnwire.blocks.events import Json
from turnwire.host.ui.run_request import (
    Question,
    RunRequest,
    attachment,
    read_body,
    require_answers,
    shaped,
    user_input,
)
from turnwire.host.ui.shown import input_parts


class _Resume(Struct, rename="camel"):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class RunAgentInput(Struct, rename="camel"):
    thread_id: Annotated[str, Meta(min_length=1)]
    run_id: Annotated[str, Meta(min_length=1)]
    messages: list[Json]
    resume: list[_Resume] | None = None


class _UserMessage(Struct):
    content: str | list[Json]


def read_request(body: bytes | str) -> RunRequest:
    """The last message if it is the user's, or else the answers in `resume`. Raises ValueError, naming the fault."""
    run = read_body(body, RunAgentInput, "AG-UI")
    resume = run.resume or []
    if run.messages and run.messages[-1].get("role") == "user":
        # The client must cancel its interrupts to send a message, which denies them here too.
        if any(entry.status == "resolved" for entry in resume):
            raise ValueError("Send a new message or resolve interrupts, not both: a new message denies what waits.")
        content = shaped(run.messages[-1], _UserMessage, "The user's message is malformed").content
        input = user_input([_part(part) for part in input_parts(content)])
        return RunRequest(run.thread_id, run.run_id, input=input, held=run.messages)
    if not resume:
        raise ValueError("There is nothing to run: the last message is not the user's, and `resume` is empty.")
    return RunRequest(run.thread_id, run.run_id, answers=_answers(resume), held=run.messages)


def read_reconnect(body: bytes | str) -> RunRequest:
    """The two ids alone, for a client that comes back to a turn."""
    run = read_body(body, RunAgentInput, "AG-UI")
    return RunRequest(run.thread_id, run.run_id)


def _part(part: Json) -> Json:
    match part:
        case {"type": "text", "text": str(text)}:
            return {"type": "text", "text": text}
        case {"type": "image" | "document" | "audio" | "video" as kind, "source": source}:
            match source:
                case {"type": "data", "value": str(data), "mimeType": str(media_type)}:
                    return attachment(f"data:;base64,{data}", media_type, is_image=kind == "image")
                case {"type": "url", "value": str(url)} if isinstance(source.get("mimeType", ""), str):
                    return attachment(url, source.get("mimeType"), is_image=kind == "image")
    raise ValueError(f"A part of the user's message is not text, or media with data or a URL: {part!r:.80}.")


def _answers(resume: list[_Resume]) -> dict[str, Any]:
    answers: dict[str, Any] = {}
    for entry in resume:
        question = Question.of(entry.interrupt_id)
        if question.is_approval:
            answers[question.block] = entry.status == "resolved" and _approved(entry.payload)
        elif entry.status == "resolved":
            answers[question.block] = entry.payload
    return require_answers(answers)


def _approved(payload: Any) -> bool:
    match payload:
        case {"editedArgs": _}:
            raise ValueError("A call runs with its stored arguments, so an approval cannot have `editedArgs`.")
        case bool(approved) | {"approved": bool(approved)}:
            return approved
    raise ValueError(f"An approval's payload needs `approved`, true or false; got {payload!r:.80}.")
