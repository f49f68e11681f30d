"""AG-UI 1.0: reading its requests, and writing a history as its messages and a turn as its events.

Each block is a message of its own, so no two are ever glued together.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal, cast

from msgspec import Meta, Raw, Struct
from msgspec.structs import replace

from turnwire.blocks.attempt import BlockState
from turnwire.blocks.events import Event, Json, ToolProgress, ToolResult, TurnEnd, Usage, Waiting
from turnwire.blocks.media import media_type_of, url_of
from turnwire.blocks.messages import History, MediaPart
from turnwire.host.ui.client_messages import ClientMessages
from turnwire.host.ui.encoder import SSE_HEADERS, Encoder
from turnwire.host.ui.posted import goes_by
from turnwire.host.ui.run_request import (
    RunRequest,
    answers_of,
    attachment,
    input_parts,
    question_id,
    read_body,
    shaped,
    tool_error,
    usable,
    user_input,
    without_none,
)
from turnwire.host.ui.shown import UNNAMED, Exchange, ShownBlock, exchanges
from turnwire.loop.tools import Tool
from turnwire.runtime.views import StandingTurn

__all__ = ["HEADERS", "AgUiEncoder", "RunRequest", "encode", "interrupts", "messages", "read_reconnect", "read_request"]

HEADERS = SSE_HEADERS
MAX_TOOLS = 128

_REASONS = {"approval": "tool_call", "input": "input_required", "authorisation": "turnwire:authorisation"}
_APPROVAL = {"type": "object", "properties": {"approved": {"type": "boolean"}}, "required": ["approved"]}


class _Resume(Struct, rename="camel"):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class RunAgentInput(Struct, rename="camel"):
    thread_id: Annotated[str, Meta(min_length=1)]
    run_id: Annotated[str, Meta(min_length=1)]
    messages: list[Raw]
    resume: list[_Resume] | None = None
    tools: list[Any] | None = None


class _OfferedTool(Struct):
    name: Annotated[str, Meta(min_length=1)]
    description: str = ""
    parameters: Json | None = None


class _UserMessage(Struct):
    content: str | list[Json]


def read_request(body: bytes | str, *, replacing: bool = False) -> RunRequest:
    """Read what is new in the `body` of a run: the last message if it is the user's, or else the answers.

    Raises ValueError, naming the fault. That includes a run with nothing new, which asks for a retry, unless the caller
    says with `replacing` that it carries that out.
    """
    run = read_body(body, RunAgentInput, "AG-UI")
    held, resume = ClientMessages(run.messages), run.resume or []
    latest = list(held.latest())
    request = RunRequest(run.thread_id, run.run_id, held=held, message_id=held.last_user_id, tools=_tools(run.tools))
    if latest and latest[0][1].role == "user":
        # The client must cancel its interrupts to send a message, which denies them here too.
        if any(entry.status == "resolved" for entry in resume):
            raise ValueError("Send a new message or resolve interrupts, not both: a new message denies what waits.")
        content = shaped(held[-1], _UserMessage, "The user's message is malformed").content
        unanswered = held.unanswered(lambda message: usable(message.get("content"), _part))
        with suppress(ValueError):
            request = replace(request, results=_held_results(held[: -1 - len(unanswered)]))
        input = user_input([_part(part) for part in input_parts(content)])
        return replace(request, input=input, unanswered=unanswered, regenerates=True)
    results = _held_results(held)
    if not (resume or results or (replacing and held)):
        raise ValueError("There is nothing to run: the last message is not the user's, and `resume` is empty.")
    replies = [(each.interrupt_id, each.status == "resolved", each.payload) for each in resume]
    return replace(request, answers=answers_of(replies, _approved) if replies else {}, results=results)


def _held_results(held: ClientMessages) -> Json:
    return {head.tool_call_id: _held_result(held[place]) for place, head in held.latest() if head.tool_call_id}


def _tools(offered: list[Any] | None) -> list[Json]:
    """One that no model would take is left out, since most applications use none of them."""
    tools = {}
    for each in (offered or [])[:MAX_TOOLS]:
        with suppress(ValueError):
            tool = shaped(each, _OfferedTool, "A tool is malformed")
            schema = tool.parameters or {"type": "object", "properties": {}}
            Tool.external(tool.name, schema)
            tools[tool.name] = {"name": tool.name, "schema": schema, "description": tool.description}
    return list(tools.values())


def _held_result(message: Json) -> Any:
    if error := message.get("error"):
        return tool_error(error)
    if isinstance(content := message.get("content"), list):
        with suppress(ValueError):
            return [part.get("text", part) for part in map(_part, content)]
    return content


def read_reconnect(body: bytes | str) -> RunRequest:
    """Read the two ids alone from the `body` of a client that comes back to a turn."""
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


def _approved(payload: Any) -> bool:
    match payload:
        case {"editedArgs": _}:
            raise ValueError("A call runs with its stored arguments, so an approval cannot have `editedArgs`.")
        case bool(approved) | {"approved": bool(approved)}:
            return approved
    raise ValueError(f"An approval's payload needs `approved`, true or false; got {payload!r:.80}.")


def messages(
    history: History, *, details: bool = False, line: Sequence[StandingTurn] = (), nested: Sequence[Event] = ()
) -> list[Json]:
    """Convert a history to the `initialMessages` of a reloaded page.

    Args:
        history: The whole conversation.
        details: Show what failed tools said.
        line: The runtime's `line`. Ids that are made from them never repeat.
        nested: The events of earlier turns that had subagents, whose messages a history does not hold.
    """
    return _exchange_messages(exchanges(history, line, details, nested))


def _exchange_messages(shown: Iterable[Exchange]) -> list[Json]:
    found = []
    for exchange in shown:
        if exchange.input:
            found.append({"id": exchange.message_id, "role": "user", "content": _content(exchange.input)})
        found += [message for block in exchange.blocks for message in block_messages(block)]
    return found


def interrupts(waiting: Iterable[Waiting]) -> list[Json]:
    """Convert the calls that are `waiting` to the `pendingInterrupts` of a reloaded page."""
    return [
        without_none(
            id=question_id(item),
            reason=_REASONS[item.kind],
            message=item.prompt,
            toolCallId=item.block,
            responseSchema=_APPROVAL if item.kind == "approval" else None,
        )
        for item in waiting
        if item.kind != "result"
    ]


def pending_calls(waiting: Iterable[Waiting]) -> list[str]:
    """The calls among those `waiting` that the client is to run, and to answer with a tool message."""
    return [item.block for item in waiting if item.kind == "result"]


def block_messages(block: ShownBlock) -> list[Json]:
    """The block's message, and its result's if it has one."""
    role = "reasoning" if block.kind == "reasoning" else "assistant"
    message = without_none(id=block.id, role=role, subagentRunId=block.parent)
    if block.kind != "tool_call":
        return [message | without_none(content=block.text, metadata=metadata(block))]
    function = {"name": block.name, "arguments": block.text}
    message["toolCalls"] = [without_none(id=block.id, type="function", function=function, metadata=metadata(block))]
    return [message, result_message(block.id, block.result, block.parent)] if block.result else [message]


def result_message(call: str, result: ToolResult, parent: str | None = None) -> Json:
    text = [{"type": "text", "text": result.text}] if result.text or not result.parts else []
    flags = {"isError": result.is_error, "denied": result.denied, "truncated": result.truncated}
    return without_none(
        id=f"{call}-result",
        role="tool",
        toolCallId=call,
        content=_content(text + (result.parts or [])),
        error=result.text if result.is_error else None,
        metadata={name: True for name, is_set in flags.items() if is_set} or None,
        subagentRunId=parent,
    )


def metadata(block: ShownBlock) -> Json | None:
    return block.marks | without_none(sources=block.sources or None, providerExecuted=block.by_provider or None) or None


def _content(parts: list[Json]) -> str | list[Json]:
    match parts:
        case [{"type": "text", "text": str(text)}]:
            return text
    return [{"type": "text", "text": part["text"]} if part["type"] == "text" else _media(part) for part in parts]


def _media(part: Json) -> Json:
    media_type = media_type_of(cast(MediaPart, part))
    family = (media_type or "").partition("/")[0]
    kind = "image" if part["type"] == "image" else family if family in ("audio", "video") else "document"
    holder, value = ("data", part["data"]) if "data" in part else ("url", url_of(cast(MediaPart, part)))
    return {"type": kind, "source": without_none(type=holder, value=value, mimeType=media_type)}


class AgUiEncoder(Encoder):
    """Turns the events of a turn, or of a bare stream, into one AG-UI run.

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
        self._run = {"threadId": request.session, "runId": request.request_id}
        self._subagents: dict[str, Json] = {}  # Each one's opener, by the call that started it.
        self._finished: set[str] = set()

    def _begin(self) -> list[Json]:
        chunks = [_event("RUN_STARTED", **self._run, protocolVersion="1.0")]
        self._in_step = self._in_step and not self._is_behind()
        if self._in_step:
            return chunks
        # Open blocks are left empty and sent again, as the client's verifier knows nothing of an earlier run.
        blocks = self._blocks.values()
        shown = [ShownBlock(BlockState(each.state.start, each.parent)) if each.is_open else each for each in blocks]
        chunks += _afresh(self._messages(shown))
        chunks += self._subagents.values()
        chunks += [_event("SUBAGENT_FINISHED", call) for call in self._subagents if call in self._finished]
        for call in (*self._earlier_calls.values(), *blocks):
            chunks += self._progress(call, call.progress) if call.progress and not call.result else []
        return chunks + [chunk for block in blocks if block.is_open for chunk in self._opened(block)]

    def _is_behind(self) -> bool:
        """Whether a client with a new message lacks some of the last exchange, as after a stop or in a second tab."""
        held, last = self._request.held, self._earlier[-1]
        if not (self._new and self._line and last.input and isinstance(held, ClientMessages)):
            return False
        with suppress(ValueError):
            latest = list(held[:-1].latest())
            if not latest or latest[-1][1].role != "user":  # It posts only its newest messages.
                return False
            if goes_by(last, latest[-1][1].id):
                reply = [held[place] for place, head in reversed(latest) if head.role == "assistant"]
                answered = {head.tool_call_id for _, head in latest}
                lacks_result = any(call.result and call.id not in answered for call in last.blocks)
                return lacks_result or _said(reply) != _said(_exchange_messages([last]))
        return True

    def _holds_all(self) -> bool:
        held = self._request.held
        users = (
            sum(head.role == "user" for _, head in held.heads())
            if isinstance(held, ClientMessages)
            else len(held or ())
        )
        return users >= len(self._earlier) - (not self._new)

    def _messages(self, blocks: list[ShownBlock]) -> list[Json]:
        """All that the client should hold: a snapshot removes whatever it leaves out."""
        own = [message for block in blocks for message in block_messages(block)]
        with suppress(ValueError):  # An earlier message is first decoded here.
            if self._in_step and (not self._line or self._holds_all()):
                calls = [call for call in self._earlier_calls.values() if call.id in self._state.results]
                results = [self._result_message(call, call.result) for call in calls if call.result]
                by_id = {str(message.get("id")): message for message in (*(self._request.held or ()), *results)}
                return [*by_id.values(), *own]
        return _exchange_messages([*self._earlier, *filter(None, [self._new])]) + own

    def _result_message(self, call: ShownBlock, result: ToolResult) -> Json:
        """It takes the place of the client's own message for that call, so that the call has one result."""
        message, held = result_message(call.id, result, call.parent), self._request.held
        if self._in_step and isinstance(held, ClientMessages) and call.id in self._earlier_calls:
            with suppress(ValueError):
                heads = (head for _, head in (held[:-1] if self._new else held).latest())
                message["id"] = next((head.id for head in heads if head.tool_call_id == call.id), None) or message["id"]
        return message

    def _message_starts(self, parent: str | None) -> list[Json]:
        if not parent or parent in self._subagents:
            return []
        call = self._call(parent)
        self._subagents[parent] = opener = _event(
            "SUBAGENT_STARTED",
            parent,
            name=call.name if call else UNNAMED,
            parentToolCallId=parent,
            parentSubagentRunId=call.parent if call else None,
        )
        return [opener]

    def _opener(self, block: ShownBlock) -> list[Json]:
        id, parent = block.id, block.parent
        if block.kind == "tool_call":
            return [_event("TOOL_CALL_START", parent, toolCallId=id, toolCallName=block.name, parentMessageId=id)]
        if block.kind == "reasoning":
            message = _event("REASONING_MESSAGE_START", parent, messageId=id, role="reasoning")
            return [_event("REASONING_START", parent, messageId=id), message]
        return [_event("TEXT_MESSAGE_START", parent, messageId=id, role="assistant", metadata=metadata(block))]

    def _delta(self, block: ShownBlock, delta: str) -> list[Json]:
        if block.kind == "tool_call":
            chunk = {"type": "TOOL_CALL_ARGS", "toolCallId": block.id, "delta": delta}
        else:
            type = "REASONING_MESSAGE_CONTENT" if block.kind == "reasoning" else "TEXT_MESSAGE_CONTENT"
            chunk = {"type": type, "messageId": block.id, "delta": delta}
        if block.parent:
            chunk["subagentRunId"] = block.parent
        return [chunk]

    def _closer(self, block: ShownBlock) -> list[Json]:
        id, parent = block.id, block.parent
        if block.kind == "tool_call":
            return [_event("TOOL_CALL_END", parent, toolCallId=id, metadata=metadata(block))]
        if block.kind == "reasoning":
            message = _event("REASONING_MESSAGE_END", parent, messageId=id, metadata=metadata(block))
            return [message, _event("REASONING_END", parent, messageId=id)]
        return [_event("TEXT_MESSAGE_END", parent, messageId=id, metadata=metadata(block))]

    def _replaced(self, block: ShownBlock) -> list[Json]:
        # In this order, so that subscribers to the block's end are given its true text.
        return self._corrected([block]) + self._closer(block)

    def _corrected(self, blocks: list[ShownBlock]) -> list[Json]:
        standing = self._messages(list(self._blocks.values()))
        # The client keeps its own reasoning messages unless the snapshot has at least one.
        lost_reasoning = any(block.kind == "reasoning" for block in blocks)
        if lost_reasoning and not any(message.get("role") == "reasoning" for message in standing):
            return _afresh(standing)
        return [_snapshot(standing)]

    def _result(self, call: ShownBlock, result: ToolResult) -> list[Json]:
        chunks = []
        if call.id in self._subagents and call.id not in self._finished:
            self._finished.add(call.id)
            chunks.append(_subagent_ending(call.id, result.text if result.is_error else None))
        return [*chunks, _result_event(self._result_message(call, result))]

    def _progress(self, call: ShownBlock, progress: ToolProgress) -> list[Json]:
        return [self._aside("progress", {"toolCallId": call.id, "data": progress.data})]

    def _aside(self, name: str, data: Json) -> Json:
        return _event("CUSTOM", name=f"turnwire.{name}", value=data)

    def _ending(self, end: TurnEnd) -> list[Json]:
        failure, usage = end.failure, [_usage(end.usage)] if end.usage else None
        error = failure.message if failure else None
        chunks = [_subagent_ending(call, error) for call in self._subagents if call not in self._finished]
        if failure and failure.code != "ABORTED":
            facts = without_none(cause=failure.cause, retryable=failure.retryable, retryAfter=failure.retry_after)
            return [*chunks, _event("RUN_ERROR", message=error, code=failure.code, usage=usage, metadata=facts)]
        outcome: Json = {"type": "cancelled" if failure else "success"}
        if asked := interrupts(end.waiting or ()):
            outcome = {"type": "interrupt", "interrupts": asked}
        elif end.waiting:
            outcome["pendingToolCallIds"] = pending_calls(end.waiting)
        facts = {"outcome": outcome, "result": end.structured_output, "usage": usage}
        stop = self._state.stop
        return [*chunks, _event("RUN_FINISHED", **self._run, **facts, metadata=stop and {"stop": stop})]


encode = AgUiEncoder.encode


def _event(type: str, subagent: str | None = None, /, **fields: Any) -> Json:
    return without_none(type=type, **fields, subagentRunId=subagent)


def _said(messages: list[Json]) -> str:
    """The text of the model's own messages, and the ids of its calls."""
    own = [each for each in messages if each.get("role") == "assistant" and not each.get("subagentRunId")]
    return "".join(str(each.get("id") if each.get("toolCalls") else each.get("content") or "") for each in own)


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
