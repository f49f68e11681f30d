"""The Vercel AI SDK: reading its requests, and writing a history as its messages and a turn as its chunks.

The assistant has one message for each of the user's, with a part for each block.

`reset-step` is the only way to take text back, and it clears the last step alone. So a new step begins only after a
hop whose calls the loop has answered, since no retry reaches back past that. A CLI's own calls share one step.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from hashlib import sha256
from secrets import token_hex
from typing import Annotated, Any, cast

from msgspec import Meta, Raw, Struct
from msgspec.structs import replace

from turnwire.blocks.events import DENIAL_REASON, Event, Json, ToolProgress, ToolResult, TurnEnd, Waiting, to_dict
from turnwire.blocks.jsontext import dumps, is_json, parse
from turnwire.blocks.media import media_type_of, url_of
from turnwire.blocks.messages import History, MediaPart
from turnwire.host.ui.client_messages import ClientMessages
from turnwire.host.ui.encoder import SSE_HEADERS, Encoder
from turnwire.host.ui.run_request import (
    RunRequest,
    answers_of,
    attachment,
    question_id,
    read_body,
    shaped,
    tool_error,
    usable,
    user_input,
    without_none,
)
from turnwire.host.ui.shown import Exchange, ShownBlock, exchanges
from turnwire.runtime.views import StandingTurn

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
    messages: Annotated[list[Raw], Meta(min_length=1)]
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


def read_request(body: bytes | str, *, replacing: bool = False) -> RunRequest:
    """Read what is new in a chat's `body`: the last message if it is the user's, or else the answers in it.

    Raises ValueError, naming the fault. That includes an edit, a regeneration and a retry, unless the caller says with
    `replacing` that it carries those out.
    """
    chat = read_body(body, ChatBody, "AI SDK chat")
    if chat.trigger not in ("submit-message", "regenerate-message"):
        raise ValueError(f"There is no trigger {chat.trigger!r:.80}.")
    held, regenerates = ClientMessages(chat.messages), chat.trigger == "regenerate-message"
    last = shaped(held[-1], _UiMessage, "The last message is malformed")
    if not replacing and (regenerates or (last.role == "user" and chat.message_id == last.id)):
        raise ValueError("The server keeps the history, so no message can be regenerated or edited. Send a new one.")
    if chat.message_id not in (None, last.id) and (not replacing or _holds(held, chat.message_id)):
        # The client would write the response over that earlier message.
        raise ValueError("Only the last message can be answered or continued. To try again, use `regenerate()`.")
    if last.role == "user":
        input = user_input([_part(part) for part in last.parts if not str(part.get("type")).startswith("data-")])
        replaces = last.id if regenerates else chat.message_id
        request_id = token_hex(16) if replaces else last.id  # Each press of Regenerate has the same body.
        request = RunRequest(chat.id, request_id, input, held=held, message_id=last.id, replaces=replaces)
        unanswered = held.unanswered(lambda message: usable(message.get("parts"), _part))
        with suppress(ValueError, IndexError):
            reply = shaped(held[-2 - len(unanswered)], _UiMessage, "A message is malformed")
            request = replace(request, results=_held_results(reply))
        return replace(request, regenerates=regenerates, unanswered=unanswered)
    responses = [part.get("approval") for part in last.parts if part.get("state") == "approval-responded"]
    approvals = shaped(responses, list[_Approval], "An approval is malformed")
    results = _held_results(last)
    if last.role != "assistant" or regenerates or not (approvals or results or replacing):
        raise ValueError("There is nothing to run: the last message is not the user's, and answers no call.")
    # The reason is the only text that the client can send back.
    replies = [(each.id, each.approved, each.reason) for each in approvals]
    # The client sends no id for this request, so one is made that is the same when it sends these answers again.
    request_id = sha256(dumps(replies).encode()).hexdigest() if replies else token_hex(16)
    answers = answers_of(replies) if replies else {}
    return RunRequest(chat.id, request_id, answers=answers, held=held, message_id=held.last_user_id, results=results)


def _held_results(reply: _UiMessage) -> Json:
    return dict(pair for part in reply.parts if (pair := _held_result(part)))


def _holds(held: ClientMessages, id: str | None) -> bool:
    return any(head.id == id for _, head in held.heads())


def _held_result(part: Json) -> tuple[str, Any] | None:
    match part:
        case {"toolCallId": str(call), "state": "output-available"} if not part.get("preliminary"):
            return call, part.get("output")
        case {"toolCallId": str(call), "state": "output-error"}:
            return call, tool_error(part.get("errorText"))
    return None


def _part(part: Json) -> Json:
    match part:
        case {"type": "text", "text": str(text)}:
            return {"type": "text", "text": text}
        case {"type": "file"}:
            file = shaped(part, _File, "A file in the user's message is malformed")
            return attachment(file.url, file.media_type, file.filename)
    raise ValueError(f"A part of the user's message is not text or a file: {part!r:.80}.")


def messages(
    history: History,
    waiting: Iterable[Waiting] = (),
    *,
    details: bool = False,
    line: Sequence[StandingTurn] = (),
    nested: Sequence[Event] = (),
) -> list[Json]:
    """Convert a history to the chat's `messages` on a reloaded page.

    Args:
        history: The whole conversation.
        waiting: The calls that wait for an answer, which are shown as requests for approval.
        details: Show what failed tools said.
        line: The runtime's `line`. They give each reply an id that never repeats, and its ending.
        nested: The events of earlier turns that had subagents, whose messages a history does not hold.
    """
    questions = {item.block: item for item in waiting if item.kind != "result"}
    found: list[Json] = []
    for exchange in exchanges(history, line, details, nested):
        if exchange.input:
            parts = [_user_part(part) for part in exchange.input]
            found.append({"id": exchange.message_id, "role": "user", "parts": parts})
        if exchange.replies or (exchange.input and exchange.end):
            parts = [part for reply in exchange.replies for part in _step(reply, questions)]
            facts = (exchange.end and _facts(exchange.end)) or None
            found.append(without_none(id=reply_id(exchange), role="assistant", parts=parts, metadata=facts))
    return found


def reply_id(exchange: Exchange) -> str:
    return f"assistant-{exchange.key}"


def _facts(end: TurnEnd) -> Json:
    """The metadata of a reply."""
    return without_none(
        failure=end.failure and to_dict(end.failure),
        usage=end.usage and to_dict(end.usage),
        output=end.structured_output,
    )


def part_type(block: ShownBlock) -> str:
    return "reasoning" if block.kind == "reasoning" else "text"


def _marked(block: ShownBlock) -> Json:
    return {"providerMetadata": {"turnwire": block.marks}} if block.marks else {}


def sources(block: ShownBlock) -> list[Json]:
    """These are both chunks and parts."""
    return [{"type": "source-url", "sourceId": f"{block.id}-{n}", **page} for n, page in enumerate(block.sources)]


def outcome(result: ToolResult) -> Json:
    """The fields that hold a result, in a chunk or a part."""
    if result.is_error:
        return {"errorText": result.text}
    if not (result.parts or result.truncated):
        return {"output": parse(result.text) if result.is_json and is_json(result.text) else result.text}
    files = [_file(part) for part in result.parts or ()]
    return {"output": without_none(text=result.text, files=files or None, truncated=result.truncated or None)}


def _step(blocks: list[ShownBlock], questions: dict[str, Waiting]) -> list[Json]:
    parts: list[Json] = [{"type": "step-start"}]
    for block in blocks:
        if block.parent:
            parts.append(_subagent_part(block))
        elif block.kind == "tool_call":
            parts.append(_call_part(block, questions.get(block.id)))
        else:
            parts += [
                {"type": part_type(block), "text": block.text, "state": "done", **_marked(block)},
                *sources(block),
            ]
    return parts


def _call_part(call: ShownBlock, waiting: Waiting | None) -> Json:
    part = {"type": f"tool-{call.name}", "toolCallId": call.id, "input": call.input}
    part |= without_none(providerExecuted=call.by_provider or None)
    if call.result and call.result.denied:
        return part | {"state": "output-denied", "approval": _denial(call, call.result)}
    if call.result:
        return part | outcome(call.result) | {"state": "output-error" if call.result.is_error else "output-available"}
    if call.is_cut:
        return part | {"state": "output-error", "errorText": CUT_CALL}
    if waiting:
        approval = {"id": question_id(waiting), "descriptor": {"kind": waiting.kind}, "requestReason": waiting.prompt}
        return part | {"state": "approval-requested", "approval": approval}
    return part | {"state": "input-available"}


def _denial(call: ShownBlock, result: ToolResult) -> Json:
    """The client takes a call as denied only with the approval that denied it."""
    reason = result.text.partition(DENIAL_REASON)[2] or None
    return without_none(
        id=question_id(Waiting(call.id, "approval", "", "INPUT_REQUIRED")), approved=False, reason=reason
    )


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
        line: The runtime's `line`, up to this one. Ids that are made from them never repeat.
        nested: The events of earlier turns that had subagents, whose messages a history does not hold.
    """

    headers = HEADERS

    def __init__(
        self,
        request: RunRequest,
        history: History,
        *,
        details: bool = False,
        line: Sequence[StandingTurn] = (),
        nested: Sequence[Event] = (),
    ) -> None:
        super().__init__(request, history, details=details, line=line, nested=nested)
        self._steps: list[list[ShownBlock]] = []
        self._step_is_answered = False
        self._step_is_due = True

    def sse(self, chunks: list[Json]) -> bytes:
        """Write `chunks` as the bytes of server-sent events, with the protocol's `[DONE]` after the last."""
        body = super().sse(chunks)
        return body + b"data: [DONE]\n\n" if chunks and chunks[-1]["type"] in ("finish", "abort") else body

    def _begin(self) -> list[Json]:
        held = self._request.held[-1] if self._request.held else {}
        goes_on = held.get("role") == "assistant"  # The client then adds our chunks to the parts that it has.
        start: Json = {
            "type": "start",
            "messageId": held["id"] if goes_on else reply_id(self._new or self._earlier[-1]),
        }
        if goes_on and isinstance(facts := held.get("metadata"), dict) and facts.get("failure"):
            start["messageMetadata"] = {"failure": None}
        if self._new:
            calls = [call for call in self._earlier_calls.values() if call.id in self._state.results]
            chunks = [start, *(chunk for call in calls if call.result for chunk in self._result(call, call.result))]
            return chunks + (self._mended(held["parts"], self._steps) if goes_on else self._replayed(self._steps))
        if goes_on and self._in_step:
            return [start]
        steps = [*self._earlier[-1].replies, *self._steps]
        return [start, *(self._mended(held["parts"], steps) if goes_on else self._replayed(steps))]

    def _replayed(self, steps: list[list[ShownBlock]], *, is_open: bool = False) -> list[Json]:
        """The steps from their start. The last is left open if this turn's blocks are in it."""
        chunks = []
        for place, step in enumerate(steps):
            chunks += ([] if is_open and not place else _step_boundary(place)) + self._whole(step)
        return chunks + [{"type": "finish-step"}] * (bool(steps) and not self._steps)

    def _mended(self, parts: list[Json], steps: list[list[ShownBlock]]) -> list[Json]:
        """Bring a reply of which the client holds `parts` up to date. Only their last step can be out of date."""
        starts = [place for place, part in enumerate(parts) if part.get("type") == "step-start"]
        earlier = parts[: starts[-1]] if starts else []
        kept = sum(part.get("type") in ("text", "reasoning") or "toolCallId" in part for part in earlier)
        shown = [block for step in steps for block in step if not (block.parent or self._is_withdrawn(block.id))]
        present = set(shown[:kept])
        lacking = [[block for block in step if block not in present] for step in steps]
        return [{"type": "reset-step"}, *self._replayed(list(filter(None, lacking)), is_open=bool(starts))]

    def _whole(self, blocks: list[ShownBlock]) -> list[Json]:
        """Each standing block as far as it has come."""
        chunks = []
        for block in blocks:
            if self._is_withdrawn(block.id):
                continue
            if block.result and not block.parent:
                chunks += self._answered(block, block.result)
            else:
                chunks += self._opened(block) + ([] if block.is_open else self._closer(block))
                chunks += self._progress(block, block.progress) if block.progress else []
        return chunks

    def _answered(self, call: ShownBlock, result: ToolResult) -> list[Json]:
        """A call and its result, without `tool-input-available`, on which a page would run its own tool again."""
        if result.is_error and not result.denied:
            return [{"type": "tool-input-error", **_call(call), "input": call.input, **outcome(result)}]
        chunks = self._opener(call) + self._delta(call, dumps(call.input))
        if not result.denied:
            return [*chunks, _output(call.id, result)]
        denial = _denial(call, result)
        id = denial.pop("id")
        return [
            *self._closer(call),
            {"type": "tool-approval-request", "approvalId": id, "toolCallId": call.id},
            {"type": "tool-approval-response", "approvalId": id, **denial},
            _output(call.id, result),
        ]

    def _message_starts(self, parent: str | None) -> list[Json]:
        # An approval is sent only from a step with no other open call, and a CLI's subagent may still be running.
        steps = self._steps[-1:] if self._state.attempt.is_cli else []
        has_running = any(each.by_provider and not (each.result or each.parent) for step in steps for each in step)
        if (self._step_is_answered or has_running) and self._state.stop and not parent:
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
        return [{"type": f"{part_type(block)}-start", "id": block.id, **_marked(block)}]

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
            return [{"type": f"{part_type(block)}-end", "id": block.id, **_marked(block)}, *sources(block)]
        if block.is_cut:
            return [{"type": "tool-input-error", **_call(block), "input": block.input, "errorText": CUT_CALL}]
        return [{"type": "tool-input-available", **_call(block), "input": block.input}]

    def _replaced(self, block: ShownBlock) -> list[Json]:
        is_sent_whole = block.kind == "tool_call" or block.parent
        return self._closer(block) if is_sent_whole else self._corrected([block])

    def _corrected(self, blocks: list[ShownBlock]) -> list[Json]:
        return [{"type": "reset-step"}, *self._whole(self._steps[-1])]

    def _result(self, call: ShownBlock, result: ToolResult) -> list[Json]:
        if call.parent:
            return [_subagent_part(call)]
        if call.id in self._blocks:
            self._step_is_answered |= not call.by_provider
        elif self._new:  # The call is in an earlier message, and the client throws on a result for it.
            return [self._aside("result", {"toolCallId": call.id, **outcome(result)})]
        if result.denied and not (self._in_step and call.id in (self._request.answers or {})):
            return self._answered(call, result)[1:]  # This client holds no answer for the denial to stand on.
        return [_output(call.id, result)]

    def _progress(self, call: ShownBlock, progress: ToolProgress) -> list[Json]:
        if call.parent:
            return [_subagent_part(call)]
        return [{"type": "tool-output-available", "toolCallId": call.id, "output": progress.data, "preliminary": True}]

    def _aside(self, name: str, data: Json) -> Json:
        return {"type": f"data-{name}", "data": data, "transient": True}

    def _ending(self, end: TurnEnd) -> list[Json]:
        chunks = []
        for item in end.waiting or ():
            if (call := self._call(item.block)) and call.progress:  # A part that waits may hold no output.
                chunks += self._closer(call)
            chunks += [] if item.kind == "result" else [_approval_request(item)]
        if end.failure:  # Or they would be shown as running for ever.
            calls = [block for block in self._blocks.values() if block.kind == "tool_call" and not block.parent]
            chunks += [_output(call.id, _NO_RESULT) for call in calls if not (call.result or call.is_cut)]
        if self._steps:
            chunks.append({"type": "finish-step"})
        if self._would_be_sent_back(end):
            chunks += [
                {"type": "start-step"},
                {"type": "finish-step"},
                {"type": "message-metadata", "messageMetadata": {}},
            ]
        if facts := _facts(end):  # Sent apart from `finish`, because a chat stops reading at an error.
            chunks.append({"type": "message-metadata", "messageMetadata": facts})
        if not end.failure:
            reason = "tool-calls" if end.waiting else _FINISH_REASONS.get(self._state.stop or "", "other")
            return [*chunks, {"type": "finish", "finishReason": reason}]
        if end.failure.code == "ABORTED":
            return [*chunks, {"type": "abort", "reason": end.failure.message}]
        return [*chunks, {"type": "error", "errorText": str(end.failure)}, {"type": "finish", "finishReason": "error"}]

    def _would_be_sent_back(self, end: TurnEnd) -> bool:
        """`sendAutomaticallyWhen` posts a reply whose last step has results, so a final one needs an empty step."""
        if end.waiting or (end.failure and end.failure.code != "ABORTED"):
            return False
        steps = self._steps or ([] if self._new else self._earlier[-1].replies)
        return any(block.result and not (block.by_provider or block.parent) for step in steps[-1:] for block in step)


encode = AiSdkEncoder.encode


def _step_boundary(steps_before: int) -> list[Json]:
    return [{"type": "finish-step"}, {"type": "start-step"}] if steps_before else [{"type": "start-step"}]


def _call(call: ShownBlock) -> Json:
    return without_none(toolCallId=call.id, toolName=call.name, providerExecuted=call.by_provider or None)


def _output(call: str, result: ToolResult) -> Json:
    if result.denied:
        return {"type": "tool-output-denied", "toolCallId": call}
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
    data |= {"progress": block.progress.data} if block.progress and not block.result else {}
    return {"type": "data-subagent", "id": block.id, "data": data}
