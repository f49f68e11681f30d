"""The body that the AI SDK's chat transport posts, read for what is new in it."""

from hashlib import sha256
from typing import Annotated, Any

from msgspec import Meta, Struct

from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import dumps
from turnwire.host.ui.run_request import (
    Question,
    RunRequest,
    attachment,
    read_body,
    require_answers,
    shaped,
    user_input,
)


class ChatBody(Struct, rename="camel"):
    id: Annotated[str, Meta(min_length=1)]
    messages: Annotated[list[Json], Meta(min_length=1)]
    trigger: str = "submit-message"
    message_id: str | None = None


class _Message(Struct):
    id: Annotated[str, Meta(min_length=1)]
    role: str
    parts: list[Json]


class _Approval(Struct):
    id: str
    approved: bool
    reason: str | None = None


class _File(Struct, rename="camel"):
    url: str
    media_type: str
    filename: str | None = None


def read_request(body: bytes | str) -> RunRequest:
    """The last message if it is the user's, or else the approvals in it. Raises ValueError, naming the fault."""
    chat = read_body(body, ChatBody, "AI SDK chat")
    last = shaped(chat.messages[-1], _Message, "The last message is malformed")
    is_edit = last.role == "user" and chat.message_id == last.id
    if chat.trigger != "submit-message" or is_edit:
        raise ValueError("The server keeps the history, so no message can be regenerated or edited. Send a new one.")
    if chat.message_id not in (None, last.id):
        raise ValueError("Only the last message can be answered: a new message denies what was waiting before it.")
    if last.role == "user":
        return RunRequest(chat.id, last.id, input=user_input([_part(part) for part in last.parts]), held=chat.messages)
    responses = [part.get("approval") for part in last.parts if part.get("state") == "approval-responded"]
    approvals = shaped(responses, list[_Approval], "An approval is malformed")
    if last.role != "assistant" or not approvals:
        raise ValueError("There is nothing to run: the last message is not the user's, and answers no approval.")
    # The client sends no id for this request, so one is made that is the same when it tries again.
    request_id = sha256(dumps([(each.id, each.approved, each.reason) for each in approvals]).encode()).hexdigest()
    return RunRequest(chat.id, request_id, answers=_answers(approvals), held=chat.messages)


def _part(part: Json) -> Json:
    match part:
        case {"type": "text", "text": str(text)}:
            return {"type": "text", "text": text}
        case {"type": "file"}:
            file = shaped(part, _File, "A file in the user's message is malformed")
            return attachment(file.url, file.media_type, file.filename)
    raise ValueError(f"A part of the user's message is not text or a file: {part!r:.80}.")


def _answers(approvals: list[_Approval]) -> dict[str, Any]:
    answers: dict[str, Any] = {}
    for approval in approvals:
        question = Question.of(approval.id)
        if question.is_approval:
            answers[question.block] = approval.approved
        elif approval.approved:  # The reason is the only text that the client can send back.
            answers[question.block] = approval.reason
    return require_answers(answers)
