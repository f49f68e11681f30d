"""Our events as one UI message of the AI SDK.

`reset-step` is the only way to take text back, and it clears the last step alone. So a new step begins only after a
hop whose calls the loop has answered, since no retry reaches back past that. A CLI's own calls share one step.
"""

from collections.abc import AsyncGenerator, AsyncIterable

from turnwire.blocks.events import Event, Json, TurnEnd, Waiting, to_dict
from turnwire.blocks.messages import History
from turnwire.host.ui.ai_sdk.rendering import CUT_CALL, call_input, marks, outcome, part_type, reply_id, sources
from turnwire.host.ui.encoder import SSE_HEADERS, Encoder
from turnwire.host.ui.run_request import RunRequest, question_id, without_none
from turnwire.host.ui.shown import Block, Result, count_user_messages, exchanges

HEADERS = SSE_HEADERS | {"x-vercel-ai-ui-message-stream": "v1"}

_NO_RESULT = Result("The turn ended before this call had a result.", [], is_error=True, truncated=False)
_FINISH_REASONS = {
    "invalid": "error",
    "end": "stop",
    "tool_use": "tool-calls",
    "length": "length",
    "refusal": "content-filter",
    "filtered": "content-filter",
}


def encode(
    events: AsyncIterable[Event], request: RunRequest, history: History, *, details: bool = False
) -> AsyncGenerator[bytes, None]:
    """A turn or a bare stream as the body of a response, to send with `HEADERS`."""
    return AiSdkEncoder(request, history, details=details).stream(events)


class AiSdkEncoder(Encoder):
    headers = HEADERS

    def __init__(self, request: RunRequest, history: History, *, details: bool = False) -> None:
        super().__init__(request, history, details=details)
        self._steps: list[list[Block]] = []
        self._step_is_settled = False
        self._step_is_due = True

    def sse(self, chunks: list[Json]) -> bytes:
        body = super().sse(chunks)
        return body + b"data: [DONE]\n\n" if chunks and chunks[-1]["type"] in ("finish", "abort") else body

    def _begin(self) -> list[Json]:
        if self._held and self._held[-1].get("role") == "assistant":
            return [{"type": "start", "messageId": self._held[-1]["id"]}]
        is_new = self._input is not None
        number = is_new + count_user_messages(self._history)
        chunks: list[Json] = [{"type": "start", "messageId": reply_id(number)}]
        if not is_new:  # A successor goes on with the previous turn's message, which this client has not got.
            for reply in exchanges(self._history, self._details)[-1].replies:
                chunks += [{"type": "start-step"}, *self._whole(reply), {"type": "finish-step"}]
        for call, result in self._earlier_results.items():
            chunks += self._earlier_result(call, result)
        for place, step in enumerate(self._steps):
            chunks += _step_boundary(place) + self._whole(step)
        return chunks

    def _whole(self, blocks: list[Block]) -> list[Json]:
        """Each standing block as far as it has come."""
        chunks = []
        for block in blocks:
            if not self._is_withdrawn(block.id):
                chunks += self._opened(block) + ([] if block.is_open else self._closer(block))
                chunks += self._result_chunks(block, block.result) if block.result else []
        return chunks

    def _message_starts(self, parent: str | None) -> None:
        if self._step_is_settled and self._state.stop and not parent:
            # The client would make a second part for a call that went on into another step.
            self._step_is_due = not any(block.is_open for block in self._steps[-1])

    def _before(self, block: Block) -> list[Json]:
        chunks = []
        if self._step_is_due:
            chunks = _step_boundary(len(self._steps))
            self._steps.append([])
            self._step_is_due = self._step_is_settled = False
        self._steps[-1].append(block)
        return chunks

    def _opener(self, block: Block) -> list[Json]:
        if block.parent:
            return []
        if block.kind == "tool_call":
            return [{"type": "tool-input-start", **_call(block)}]
        return [{"type": f"{part_type(block)}-start", "id": block.id, **marks(block)}]

    def _delta(self, block: Block, delta: str) -> list[Json]:
        if block.parent:
            return []
        if block.kind == "tool_call":
            return [{"type": "tool-input-delta", "toolCallId": block.id, "inputTextDelta": delta}]
        return [
            {"type": "reasoning-delta" if block.kind == "reasoning" else "text-delta", "id": block.id, "delta": delta}
        ]

    def _closer(self, block: Block) -> list[Json]:
        if block.parent:
            return [_subagent_part(block)]
        if block.kind != "tool_call":
            return [{"type": f"{part_type(block)}-end", "id": block.id, **marks(block)}, *sources(block)]
        if block.is_cut:
            return [{"type": "tool-input-error", **_call(block), "input": call_input(block), "errorText": CUT_CALL}]
        return [{"type": "tool-input-available", **_call(block), "input": call_input(block)}]

    def _replaced(self, block: Block) -> list[Json]:
        is_sent_whole = block.kind == "tool_call" or block.parent
        return self._closer(block) if is_sent_whole else self._corrected([block])

    def _corrected(self, blocks: list[Block]) -> list[Json]:
        return [{"type": "reset-step"}, *self._whole(self._steps[-1])]

    def _result(self, call: Block, result: Result) -> list[Json]:
        self._step_is_settled |= not (call.by_provider or call.parent)
        return self._result_chunks(call, result)

    def _result_chunks(self, call: Block, result: Result) -> list[Json]:
        return [_subagent_part(call) if call.parent else _output(call.id, result)]

    def _earlier_result(self, call: str, result: Result) -> list[Json]:
        if self._input is not None:  # The call is in an earlier message, and the client throws on a result for it.
            return [{"type": "data-result", "data": {"toolCallId": call, **outcome(result)}, "transient": True}]
        if result.is_error and (self._request.answers or {}).get(call) is False:
            return [{"type": "tool-output-denied", "toolCallId": call}]
        return [_output(call, result)]

    def _notice(self, text: str) -> Json:
        return {"type": "data-notice", "data": {"text": text}, "transient": True}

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


def _step_boundary(steps_before: int) -> list[Json]:
    return [{"type": "finish-step"}, {"type": "start-step"}] if steps_before else [{"type": "start-step"}]


def _call(call: Block) -> Json:
    return without_none(toolCallId=call.id, toolName=call.name, providerExecuted=call.by_provider or None)


def _output(call: str, result: Result) -> Json:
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


def _subagent_part(block: Block) -> Json:
    """The protocol has no subagents, and a text part would pass for the answer. A data part is sent whole."""
    data = without_none(parentToolCallId=block.parent, kind=block.kind, text=block.text, toolName=block.name)
    data |= block.marks | (outcome(block.result) if block.result else {})
    return {"type": "data-subagent", "id": block.id, "data": data}
