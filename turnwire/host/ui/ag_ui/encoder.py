"""Our events as one AG-UI run."""

from collections.abc import AsyncGenerator, AsyncIterable
from dataclasses import replace
from typing import Any

from turnwire.blocks.events import Event, Json, TurnEnd, Usage
from turnwire.blocks.messages import History
from turnwire.host.ui.ag_ui.rendering import (
    block_messages,
    interrupts,
    messages,
    metadata,
    result_message,
    user_message,
)
from turnwire.host.ui.encoder import SSE_HEADERS, Encoder
from turnwire.host.ui.run_request import RunRequest, without_none
from turnwire.host.ui.shown import UNNAMED, Block, Result, count_user_messages, input_parts

HEADERS = SSE_HEADERS


def encode(
    events: AsyncIterable[Event], request: RunRequest, history: History, *, details: bool = False
) -> AsyncGenerator[bytes, None]:
    """A turn or a bare stream as the body of a response, to send with `HEADERS`."""
    return AgUiEncoder(request, history, details=details).stream(events)


class AgUiEncoder(Encoder):
    headers = HEADERS

    def __init__(self, request: RunRequest, history: History, *, details: bool = False) -> None:
        super().__init__(request, history, details=details)
        self._run = {"threadId": request.session, "runId": request.request_id}
        self._subagents: dict[str, Json] = {}  # Each one's opener, by the call that started it.
        self._finished: set[str] = set()

    def _begin(self) -> list[Json]:
        chunks = [_event("RUN_STARTED", **self._run, protocolVersion="1.0")]
        if self._held is not None:
            return chunks
        # Open blocks are left empty and sent again, as the client's verifier knows nothing of an earlier run.
        blocks = self._blocks.values()
        chunks += _afresh(self._messages([replace(block, pieces=[]) if block.is_open else block for block in blocks]))
        chunks += self._subagents.values()
        chunks += [_event("SUBAGENT_FINISHED", call) for call in self._subagents if call in self._finished]
        return chunks + [chunk for block in blocks if block.is_open for chunk in self._opened(block)]

    def _messages(self, blocks: list[Block]) -> list[Json]:
        """All that the client should hold: a snapshot removes whatever it leaves out."""
        earlier = messages(self._history, details=self._details) if self._held is None else self._held
        found = earlier + [result_message(call, result) for call, result in self._earlier_results.items()]
        if self._held is None and self._input is not None:
            number = 1 + count_user_messages(self._history)
            found.append(user_message(number, input_parts(self._input)))
        return found + [message for block in blocks for message in block_messages(block)]

    def _message_started(self, parent: str | None) -> list[Json]:
        if not parent or parent in self._subagents:
            return []
        call = self._blocks.get(parent)
        self._subagents[parent] = opener = _event(
            "SUBAGENT_STARTED",
            parent,
            name=call.name if call else UNNAMED,
            parentToolCallId=parent,
            parentSubagentRunId=call.parent if call else None,
        )
        return [opener]

    def _opener(self, block: Block) -> list[Json]:
        id, parent = block.id, block.parent
        if block.kind == "tool_call":
            return [_event("TOOL_CALL_START", parent, toolCallId=id, toolCallName=block.name, parentMessageId=id)]
        if block.kind == "reasoning":
            message = _event("REASONING_MESSAGE_START", parent, messageId=id, role="reasoning")
            return [_event("REASONING_START", parent, messageId=id), message]
        return [_event("TEXT_MESSAGE_START", parent, messageId=id, role="assistant", metadata=metadata(block))]

    def _delta(self, block: Block, delta: str) -> list[Json]:
        if block.kind == "tool_call":
            chunk = {"type": "TOOL_CALL_ARGS", "toolCallId": block.id, "delta": delta}
        else:
            type = "REASONING_MESSAGE_CONTENT" if block.kind == "reasoning" else "TEXT_MESSAGE_CONTENT"
            chunk = {"type": type, "messageId": block.id, "delta": delta}
        if block.parent:
            chunk["subagentRunId"] = block.parent
        return [chunk]

    def _closer(self, block: Block) -> list[Json]:
        id, parent = block.id, block.parent
        if block.kind == "tool_call":
            return [_event("TOOL_CALL_END", parent, toolCallId=id, metadata=metadata(block))]
        if block.kind == "reasoning":
            message = _event("REASONING_MESSAGE_END", parent, messageId=id, metadata=metadata(block))
            return [message, _event("REASONING_END", parent, messageId=id)]
        return [_event("TEXT_MESSAGE_END", parent, messageId=id, metadata=metadata(block))]

    def _replaced(self, block: Block) -> list[Json]:
        # In this order, so that subscribers to the block's end are given its true text.
        return self._corrected([block]) + self._closer(block)

    def _corrected(self, blocks: list[Block]) -> list[Json]:
        standing = self._messages(list(self._blocks.values()))
        # The client keeps its own reasoning messages unless the snapshot has at least one.
        lost_reasoning = any(block.kind == "reasoning" for block in blocks)
        if lost_reasoning and not any(message.get("role") == "reasoning" for message in standing):
            return _afresh(standing)
        return [_snapshot(standing)]

    def _result(self, call: Block, result: Result) -> list[Json]:
        chunks = []
        if call.id in self._subagents and call.id not in self._finished:
            self._finished.add(call.id)
            chunks.append(_subagent_ending(call.id, result.text if result.is_error else None))
        return [*chunks, _result_event(result_message(call.id, result, call.parent))]

    def _earlier_result(self, call: str, result: Result) -> list[Json]:
        return [_result_event(result_message(call, result))]

    def _notice(self, text: str) -> Json:
        return _event("CUSTOM", name="turnwire.notice", value={"text": text})

    def _ending(self, end: TurnEnd) -> list[Json]:
        failure, usage = end.failure, [_usage(end.usage)] if end.usage else None
        error = failure.message if failure else None
        chunks = [_subagent_ending(call, error) for call in self._subagents if call not in self._finished]
        if failure and failure.code != "ABORTED":
            facts = without_none(cause=failure.cause, retryable=failure.retryable, retryAfter=failure.retry_after)
            return [*chunks, _event("RUN_ERROR", message=error, code=failure.code, usage=usage, metadata=facts)]
        outcome: Json = {"type": "cancelled" if failure else "success"}
        if end.waiting:
            outcome = {"type": "interrupt", "interrupts": interrupts(end.waiting)}
        facts = {"outcome": outcome, "result": end.structured_output, "usage": usage}
        return [
            *chunks,
            _event("RUN_FINISHED", **self._run, **facts, metadata=self._state.stop and {"stop": self._state.stop}),
        ]


def _event(type: str, subagent: str | None = None, /, **fields: Any) -> Json:
    return without_none(type=type, **fields, subagentRunId=subagent)


def _snapshot(messages: list[Json]) -> Json:
    return {"type": "MESSAGES_SNAPSHOT", "messages": messages}


def _afresh(messages: list[Json]) -> list[Json]:
    """Snapshots that leave exactly these messages, in order, whatever the client held.

    One is not enough: the client keeps its own order, appends unknown ids, and may keep its reasoning. So a lone
    reasoning message clears the list first, under an id that the next snapshot overwrites.
    """
    blank = {"id": messages[0].get("id") if messages else "blank", "role": "reasoning", "content": ""}
    overwrite = [] if messages else [_snapshot([blank | {"role": "assistant"}])]
    return [_snapshot([blank]), *overwrite, _snapshot(messages)]


def _result_event(message: Json) -> Json:
    fields = {key: value for key, value in message.items() if key not in ("id", "error")}
    return {"type": "TOOL_CALL_RESULT", "messageId": message["id"], **fields}


def _subagent_ending(call: str, error: str | None) -> Json:
    return _event("SUBAGENT_FINISHED" if error is None else "SUBAGENT_ERROR", call, message=error)


def _usage(usage: Usage) -> Json:
    return without_none(
        inputTokens=usage.input_tokens,
        outputTokens=usage.output_tokens,
        reasoningTokens=usage.reasoning_tokens,
        cachedInputTokens=usage.cache_read_tokens,
        cacheWriteInputTokens=usage.cache_write_tokens,
    )
