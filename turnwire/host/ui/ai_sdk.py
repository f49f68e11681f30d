"""The Vercel AI SDK: reading its requests, and writing a history as its messages and a turn as its chunks.

The assistant has one message for each of the user's, with a part for each block.

`reset-step` is the only way to take text back, and it clears the last step alone. So a new step begins only after a
hop whose calls the loop has answered, since no retry reaches back past that. A CLI's own calls share one step.
"""

from collections.abc import Iterable
from hashlib import sha256
from typing import Annotated, cast

from msgspec import Meta, Struct

from turnwire.blocks.events import Json, ToolResult, TurnEnd, Waiting, to_dict
from turnwire.blocks.jsontext import dumps
from turnwire.blocks.media import media_type_of, url_of
from turnwire.blocks.messages import History, MediaPart
from turnwire.host.ui.encoder import SSE_HEADERS, Encoder, ShownBlock, count_user_messages, shown_turns
from turnwire.host.ui.run_request import (
    RunRequest,
    answers_of,
    attachment,
    question_id,
    read_body,
    shaped,
    user_input,
    without_none,
)

__all__ = ["HEADERS", "AiSdkEncoder", "RunRequest", "encode", "messages", "read_request"]

HEADERS = SSE_HEADERS | {"x-vercel-ai-ui-message-stream": "v1"}
CUT_CALL = "The call was cut off before its arguments were whole."

_NO_RESULT = ToolResult(text="The turn ended before this call had a result.", is_error=True)
_FINISH_REASONS = {
    "invalid": "error",
    "end": "stop",
    "tool_use": "tool-calls",
    "length": "length",
    "refusal": "content-filter",
    "filtered": "content-filter",
}


class ChatBody(Struct, rename="camel"):
    id: Annotated[str, Meta(min_length=1)]
    messages: Annotated[list[Json], Meta(min_length=1)]
    trigger: str = "submit-message"
    message_id: str | None = None


class _UiMessage(Struct):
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
    """Read what is new in a chat's `body`: the last message if it is the user's, or else the approvals in it.

    Raises ValueError, naming the fault.
    """
    chat = read_body(body, ChatBody, "AI SDK chat")
    last = shaped(chat.messages[-1], _UiMessage, "The last message is malformed")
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
    # The reason is the only text that the client can send back.
    replies = [(each.id, each.approved, each.reason) for each in approvals]
    # The client sends no id for this request, so one is made that is the same when it tries again.
    request_id = sha256(dumps(replies).encode()).hexdigest()
    return RunRequest(chat.id, request_id, answers=answers_of(replies), held=chat.messages)


def _part(part: Json) -> Json:
    match part:
        case {"type": "text", "text": str(text)}:
            return {"type": "text", "text": text}
        case {"type": "file"}:
            file = shaped(part, _File, "A file in the user's message is malformed")
            return attachment(file.url, file.media_type, file.filename)
    raise ValueError(f"A part of the user's message is not text or a file: {part!r:.80}.")


def messages(history: History, waiting: Iterable[Waiting] = (), *, details: bool = False) -> list[Json]:
    """Convert a history to the chat's `messages` on a reloaded page.

    Args:
        history: The whole conversation.
        waiting: The calls that wait for an answer, which are shown as requests for approval.
        details: Show what failed tools said.
    """
    questions = {item.block: item for item in waiting}
    found: list[Json] = []
    for turn in shown_turns(history, details):
        if turn.input:
            parts = [_user_part(part) for part in turn.input]
            found.append({"id": f"user-{turn.number}", "role": "user", "parts": parts})
        if turn.replies:
            parts = [part for reply in turn.replies for part in _step(reply, questions)]
            found.append({"id": reply_id(turn.number), "role": "assistant", "parts": parts})
    return found


def reply_id(number: int) -> str:
    return f"assistant-{number}"


def part_type(block: ShownBlock) -> str:
    return "reasoning" if block.kind == "reasoning" else "text"


def marks(block: ShownBlock) -> Json:
    return {"providerMetadata": {"turnwire": block.marks}} if block.marks else {}


def sources(block: ShownBlock) -> list[Json]:
    """These are both chunks and parts."""
    return [{"type": "source-url", "sourceId": f"{block.id}-{n}", **page} for n, page in enumerate(block.sources)]


def outcome(result: ToolResult) -> Json:
    """The fields that hold a result, in a chunk or a part."""
    if result.is_error:
        return {"errorText": result.text}
    if not (result.parts or result.truncated):
        return {"output": result.text}
    files = [_file(part) for part in result.parts or ()]
    return {"output": without_none(text=result.text, files=files or None, truncated=result.truncated or None)}


def _step(blocks: list[ShownBlock], questions: dict[str, Waiting]) -> list[Json]:
    parts: list[Json] = [{"type": "step-start"}]
    for block in blocks:
        if block.kind == "tool_call":
            parts.append(_call_part(block, questions.get(block.id)))
        else:
            parts += [{"type": part_type(block), "text": block.text, "state": "done", **marks(block)}, *sources(block)]
    return parts


def _call_part(call: ShownBlock, waiting: Waiting | None) -> Json:
    part = {"type": f"tool-{call.name}", "toolCallId": call.id, "input": call.input}
    part |= without_none(providerExecuted=call.by_provider or None)
    if call.result:
        return part | outcome(call.result) | {"state": "output-error" if call.result.is_error else "output-available"}
    if call.is_cut:
        return part | {"state": "output-error", "errorText": CUT_CALL}
    if waiting:
        approval = {"id": question_id(waiting), "descriptor": {"kind": waiting.kind}, "requestReason": waiting.prompt}
        return part | {"state": "approval-requested", "approval": approval}
    return part | {"state": "input-available"}


def _user_part(part: Json) -> Json:
    return {"type": "text", "text": part["text"]} if part["type"] == "text" else _file(part)


def _file(part: Json) -> Json:
    media = cast(MediaPart, part)
    media_type = media_type_of(media) or ("image/*" if part["type"] == "image" else "application/octet-stream")
    return without_none(type="file", mediaType=media_type, url=url_of(media), filename=part.get("name"))


class AiSdkEncoder(Encoder):
    """Turns the events of a turn, or of a bare stream, into one UI message of the AI SDK.

    Args:
        request: What the client asked for, from `read_request`. For a reconnect, the two ids alone.
        history: The conversation before the turn.
        details: Send notices, failures' messages and failed tools' output, which may hold paths or keys.
    """

    headers = HEADERS

    def __init__(self, request: RunRequest, history: History, *, details: bool = False) -> None:
        super().__init__(request, history, details=details)
        self._steps: list[list[ShownBlock]] = []
        self._step_is_answered = False
        self._step_is_due = True

    def sse(self, chunks: list[Json]) -> bytes:
        """Write `chunks` as the bytes of server-sent events, with the protocol's `[DONE]` after the last."""
        body = super().sse(chunks)
        return body + b"data: [DONE]\n\n" if chunks and chunks[-1]["type"] in ("finish", "abort") else body

    def _begin(self) -> list[Json]:
        if self._held and self._held[-1].get("role") == "assistant":
            return [{"type": "start", "messageId": self._held[-1]["id"]}]
        is_new = self._input is not None
        number = is_new + count_user_messages(self._history)
        chunks: list[Json] = [{"type": "start", "messageId": reply_id(number)}]
        if not is_new:  # A successor goes on with the previous turn's message, which this client has not got.
            for reply in shown_turns(self._history, self._details)[-1].replies:
                chunks += [{"type": "start-step"}, *self._whole(reply), {"type": "finish-step"}]
        for call, result in self._earlier_results.items():
            chunks += self._earlier_result(call, result)
        for place, step in enumerate(self._steps):
            chunks += _step_boundary(place) + self._whole(step)
        return chunks

    def _whole(self, blocks: list[ShownBlock]) -> list[Json]:
        """Each standing block as far as it has come."""
        chunks = []
        for block in blocks:
            if not self._is_withdrawn(block.id):
                chunks += self._opened(block) + ([] if block.is_open else self._closer(block))
                chunks += [_result_chunk(block, block.result)] if block.result else []
        return chunks

    def _message_starts(self, parent: str | None) -> list[Json]:
        if self._step_is_answered and self._state.stop and not parent:
            # The client would make a second part for a call that went on into another step.
            self._step_is_due = not any(block.is_open for block in self._steps[-1])
        return []

    def _before(self, block: ShownBlock) -> list[Json]:
        chunks = []
        if self._step_is_due:
            chunks = _step_boundary(len(self._steps))
            self._steps.append([])
            self._step_is_due = self._step_is_answered = False
        self._steps[-1].append(block)
        return chunks

    def _opener(self, block: ShownBlock) -> list[Json]:
        if block.parent:
            return []
        if block.kind == "tool_call":
            return [{"type": "tool-input-start", **_call(block)}]
        return [{"type": f"{part_type(block)}-start", "id": block.id, **marks(block)}]

    def _delta(self, block: ShownBlock, delta: str) -> list[Json]:
        if block.parent:
            return []
        if block.kind == "tool_call":
            return [{"type": "tool-input-delta", "toolCallId": block.id, "inputTextDelta": delta}]
        type = "reasoning-delta" if block.kind == "reasoning" else "text-delta"
        return [{"type": type, "id": block.id, "delta": delta}]

    def _closer(self, block: ShownBlock) -> list[Json]:
        if block.parent:
            return [_subagent_part(block)]
        if block.kind != "tool_call":
            return [{"type": f"{part_type(block)}-end", "id": block.id, **marks(block)}, *sources(block)]
        if block.is_cut:
            return [{"type": "tool-input-error", **_call(block), "input": block.input, "errorText": CUT_CALL}]
        return [{"type": "tool-input-available", **_call(block), "input": block.input}]

    def _replaced(self, block: ShownBlock) -> list[Json]:
        is_sent_whole = block.kind == "tool_call" or block.parent
        return self._closer(block) if is_sent_whole else self._corrected([block])

    def _corrected(self, blocks: list[ShownBlock]) -> list[Json]:
        return [{"type": "reset-step"}, *self._whole(self._steps[-1])]

    def _result(self, call: ShownBlock, result: ToolResult) -> list[Json]:
        self._step_is_answered |= not (call.by_provider or call.parent)
        return [_result_chunk(call, result)]

    def _earlier_result(self, call: str, result: ToolResult) -> list[Json]:
        if self._input is not None:  # The call is in an earlier message, and the client throws on a result for it.
            return [self._aside("result", {"toolCallId": call, **outcome(result)})]
        if result.is_error and (self._request.answers or {}).get(call) is False:
            return [{"type": "tool-output-denied", "toolCallId": call}]
        return [_output(call, result)]

    def _aside(self, name: str, data: Json) -> Json:
        return {"type": f"data-{name}", "data": data, "transient": True}

    def _ending(self, end: TurnEnd) -> list[Json]:
        chunks = [_approval_request(item) for item in end.waiting or ()]
        if end.failure:  # Or they would be shown as running for ever.
            calls = [block for block in self._blocks.values() if block.kind == "tool_call" and not block.parent]
            chunks += [_output(call.id, _NO_RESULT) for call in calls if not (call.result or call.is_cut)]
        if self._steps:
            chunks.append({"type": "finish-step"})
        # Sent apart from `finish`, because a chat stops reading at an error.
        facts = without_none(
            failure=end.failure and to_dict(end.failure),
            usage=end.usage and to_dict(end.usage),
            output=end.structured_output,
        )
        if facts:
            chunks.append({"type": "message-metadata", "messageMetadata": facts})
        if not end.failure:
            reason = "tool-calls" if end.waiting else _FINISH_REASONS.get(self._state.stop or "", "other")
            return [*chunks, {"type": "finish", "finishReason": reason}]
        if end.failure.code == "ABORTED":
            return [*chunks, {"type": "abort", "reason": end.failure.message}]
        return [*chunks, {"type": "error", "errorText": str(end.failure)}, {"type": "finish", "finishReason": "error"}]


encode = AiSdkEncoder.encode


def _step_boundary(steps_before: int) -> list[Json]:
    return [{"type": "finish-step"}, {"type": "start-step"}] if steps_before else [{"type": "start-step"}]


def _call(call: ShownBlock) -> Json:
    return without_none(toolCallId=call.id, toolName=call.name, providerExecuted=call.by_provider or None)


def _result_chunk(call: ShownBlock, result: ToolResult) -> Json:
    return _subagent_part(call) if call.parent else _output(call.id, result)


def _output(call: str, result: ToolResult) -> Json:
    type = "tool-output-error" if result.is_error else "tool-output-available"
    return {"type": type, "toolCallId": call, **outcome(result)}


def _approval_request(waiting: Waiting) -> Json:
    return {
        "type": "tool-approval-request",
        "approvalId": question_id(waiting),
        "toolCallId": waiting.block,
        "approvalDescriptor": {"kind": waiting.kind},
        "reason": waiting.prompt,
    }


def _subagent_part(block: ShownBlock) -> Json:
    """The protocol has no subagents, and a text part would pass for the answer. A data part is sent whole."""
    data = without_none(parentToolCallId=block.parent, kind=block.kind, text=block.text, toolName=block.name)
    data |= block.marks | (outcome(block.result) if block.result else {})
    return {"type": "data-subagent", "id": block.id, "data": data}
