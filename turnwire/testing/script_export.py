"""Writes a stored turn as the rows of a script file, so that a fault in production becomes a test."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import to_builtins

from turnwire.adapters.registry import parser
from turnwire.blocks.attempt import AttemptState
from turnwire.blocks.events import BlockEnd, Compacted, Event, Json, ToolCallEnd, ToolResult, counts_only
from turnwire.blocks.state import TurnState
from turnwire.classification.failure import Failure
from turnwire.testing.parts import PROSE, Call, Part, status_of
from turnwire.testing.reply import Reply
from turnwire.testing.wires import API_DIALECTS, CLI_DIALECTS

_FAILING_STOPS = ("filtered", "invalid", "other")
_TOLD_STOPS = ("length", "pause", *_FAILING_STOPS)
"""The others follow from a reply's parts."""
_CLOSING_FRAMES = 12
"""No wire has more between its last delta and its end."""
_NOT_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff\ud800-\udfff]")
_COMMENT = 100


def rows_of(events: Sequence[Event]) -> Iterator[Json | str]:
    """A row for each request that the turn made, in their order. A string is a comment on what came between them."""
    state = TurnState(events)
    if state.start and state.start.input:
        yield f"The user said: {json.dumps(state.start.input, ensure_ascii=False)}"
    places = {id(event): place for place, event in enumerate(events)}
    for attempt in sorted(state.all_requests, key=lambda each: places.get(id(each.start), 0)):
        if attempt.start and attempt.start.summary and not attempt.failure:
            later = (event.summary for event in events[places[id(attempt.start)] :] if isinstance(event, Compacted))
            yield {"reply": next(filter(None, later), "")}
            continue
        for request in _requests_in(attempt):
            yield _row(request, state)
            for call in (block for block in _blocks(request) if isinstance(block, ToolCallEnd)):
                if call.executor == "client" and (result := state.results.get(call.block)):
                    yield f"{call.name} gave: {json.dumps(result.text, ensure_ascii=False)}"
    if state.end and state.end.failure:
        yield f"The turn failed: {state.end.failure}"


def as_yaml(row: Json | str) -> str:
    """Values are spelled as in JSON, which every reader of YAML takes in the same way."""
    if isinstance(row, str):
        words = "".join(each if each.isprintable() else " " for each in row[: _COMMENT + 1])
        return f"# {words if len(words) <= _COMMENT else words[: _COMMENT - 3] + '...'}\n"
    lines = []
    for name, value in row.items():
        if name == "reply" and isinstance(value, list) and value:
            lines += [f"{name}:", *(f"  - {_flow(part)}" for part in value)]
        else:
            lines.append(f"{name}: {_flow(value)}")
    return "- " + "\n  ".join(lines) + "\n"


def _flow(value: Any) -> str:
    return _NOT_IN_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", json.dumps(value, ensure_ascii=False))


def _requests_in(attempt: AttemptState) -> list[AttemptState]:
    """The first release logged no attempts. An API's reply was then a message, and a CLI's a whole turn."""
    if attempt.start or any(message.start.dialect in CLI_DIALECTS for message in attempt.messages):
        return [attempt]
    return [AttemptState(messages=[message]) for message in attempt.messages]


def _blocks(attempt: AttemptState) -> list[BlockEnd]:
    """Withdrawn ones too, but not those of a CLI's subagents, nor those that a CLI took back by itself."""
    parent = attempt.start and attempt.start.parent
    messages = (message for message in attempt.messages if message.start.parent == parent)
    blocks = (block for message in messages for block in message.blocks)
    return [block.final for block in blocks if not (block.withdrawn and attempt.is_cli and not attempt.failure)]


def _row(attempt: AttemptState, state: TurnState) -> Json:
    blocks, failure = _blocks(attempt), attempt.failure
    if failure and failure.cause == "provider" and (failure.status or 0) >= 400 and not blocks:
        body = failure.native if isinstance(failure.native, dict) and not attempt.is_cli else None
        error = {"error": failure.status, "message": failure.message, "retry_after": failure.retry_after, "body": body}
        return {name: value for name, value in error.items() if value is not None}
    parts = [_part(block, state.results.get(block.block)) for block in blocks]
    row: Json = {"reply": parts[0] if len(parts) == 1 and isinstance(parts[0], str) else parts}
    last = attempt.messages[-1] if attempt.messages else None
    stop = (attempt.stop if attempt.is_cli else last.final.stop) if last else None
    if stop == "other" and failure and failure.code != "PROVIDER_FAILED":  # The wire's word for its error.
        stop = None
    if stop in _TOLD_STOPS:
        row["stop"] = stop
    if attempt.usage:
        row["usage"] = to_builtins(counts_only(attempt.usage))
    if attempt.is_cli:
        totals = {name: getattr(attempt.totals, name, None) for name in ("cost_usd", "structured_output")}
        row |= {name: value for name, value in totals.items() if value}
    if failure and stop not in _FAILING_STOPS and failure.cause not in ("budget-hop", "budget-cost"):
        row["faults"] = [_fault(failure, _place(blocks, last.start.dialect if last else None))]
    return row


def _part(block: BlockEnd, result: ToolResult | None) -> Json | str:
    if not isinstance(block, ToolCallEnd):
        return block.text if block.kind == "text" else {block.kind: block.text}
    is_whole = block.status == "complete" and isinstance(block.input, dict)
    call: Json = {"call": block.name or "", "input": block.input if is_whole else block.text}
    if block.id:
        call["id"] = block.id
    if block.executor == "provider":
        call |= {"result": result.text if result else ""} | ({"is_error": True} if result and result.is_error else {})
    return call


def _fault(failure: Failure, place: int | str) -> Json:
    if failure.cause != "provider" or (failure.code == "PROVIDER_TIMEOUT" and failure.native is None):
        return {"stall": place}  # Nothing more came before a limit, an abort or a crash.
    if failure.code in ("PROVIDER_STREAM_CUT", "PROVIDER_UNREACHABLE"):
        return {"drop": place}
    return {"error": {"after": place, "status": status_of(failure), "message": failure.message}}


def _place(blocks: list[BlockEnd], dialect: str | None) -> int | str:
    """Where the reply must break for a reader to be left with these blocks. A word holds in any dialect."""
    if not blocks or dialect not in API_DIALECTS + CLI_DIALECTS:
        return -1 if blocks else 0
    reply = Reply(*map(_scripted, blocks))
    wanted = [(block.kind, block.status) for block in blocks], blocks[-1].text
    for place in [*blocks[-1].text.split()[-1:], *range(-1, -_CLOSING_FRAMES, -1)]:
        try:
            reader = parser(dialect)
            events = [*reader.feed(reply.cut(place).encode(dialect)), *reader.close()]
        except ValueError:  # No frame holds that word whole.
            continue
        ends = [event for event in events if isinstance(event, BlockEnd)]
        is_broken = bool(getattr(events[-1], "failure", None))
        if is_broken and ends and ([(end.kind, end.status) for end in ends], ends[-1].text) == wanted:
            return place
    return -1


def _scripted(block: BlockEnd) -> Part:
    if isinstance(block, ToolCallEnd):
        return Call(block.name or "", block.text, result="" if block.executor == "provider" else None)
    return PROSE[block.kind](block.text)
