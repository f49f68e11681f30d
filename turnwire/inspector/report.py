"""All that is known of one stream, and what is wrong with it. `turnwire inspect --json` prints its JSON form."""

import re
from collections.abc import Iterable, Iterator

from msgspec import Struct

from turnwire.blocks.events import Native, TurnEnd, Usage
from turnwire.blocks.jsontext import parse
from turnwire.blocks.state import TurnState
from turnwire.classification.failure import Failure
from turnwire.inspector.diff import Diff, canonical, diff
from turnwire.inspector.outline import BlockOutline, MessageOutline, NoticeOutline, Outline
from turnwire.inspector.trace import EVENTS, Place, Trace

REMARKS = frozenset({"reasoning-mirrored", "result-previewed", "result-stray", "stopped-early", "running"})
"""Kinds that are worth knowing but break no rule. Any other is a fault."""

_FAILURE_KINDS = {"PROVIDER_STREAM_CUT": "cut", "PROVIDER_PROTOCOL": "unreadable"}
_EARLY_STOPS = {"length": "The token limit", "filtered": "A content filter", "refusal": "A refusal"}
_BYTE = re.compile(r"(?<= at byte )\d+(,\d{3})*")
_FREE_FORM_CALLS = ("custom_tool_call", "custom")
# The other wires have one reason for both.
_STOPS_WITHOUT_CALLS = {"anthropic": "end_turn", "converse": "end_turn", "openai-chat": "stop"}


class PlacedFinding(Struct, frozen=True, omit_defaults=True):
    kind: str
    text: str
    line: int
    offset: int
    frame: int | None = None
    block: str | None = None
    diff: Diff | None = None


class StreamReport(Struct, kw_only=True):
    source: str
    request: str | None
    status: int | None
    dialect: str | None
    relative_to: str | None
    """What lines and offsets count from. None is the user's file."""
    size: int
    frames: int
    events: int
    seconds: float | None
    usage: Usage | None
    cost_usd: float | None
    failure: Failure | None
    messages: list[MessageOutline]
    notices: list[NoticeOutline]
    findings: list[PlacedFinding]
    remarks: list[PlacedFinding]


def report(trace: Trace) -> StreamReport:
    capture, outline = trace.capture, Outline(trace)
    found = find(trace, outline)
    endings = [ending for ending, _ in outline.endings]
    # A file may hold many turns. A log of format 1 has a turn's totals only in its ending.
    totals: list[TurnEnd | TurnState] = [end for end in endings if isinstance(end, TurnEnd)] or [outline.state]
    usages = [each.usage for each in totals if each.usage]
    is_unpriced = any(each.usage and each.cost_usd is None for each in totals)
    return StreamReport(
        source=capture.source,
        request=capture.request,
        status=capture.status,
        dialect=trace.dialect,
        relative_to=capture.relative_to,
        size=len(capture.body),
        frames=len(trace.frames),
        events=len(trace.events),
        seconds=capture.seconds or trace.place(len(trace.frames)).seconds,
        usage=sum(usages, Usage()) if usages else None,
        cost_usd=None if is_unpriced else sum(each.cost_usd or 0 for each in totals) or None,
        failure=next((ending.failure for ending in endings if ending.failure), None),
        messages=outline.messages,
        notices=outline.notices,
        findings=[finding for finding in found if finding.kind not in REMARKS],
        remarks=[finding for finding in found if finding.kind in REMARKS],
    )


def find(trace: Trace, outline: Outline) -> list[PlacedFinding]:
    """Every finding, in the order of the input."""
    found = list(_reported(trace))
    resent = {finding.block for finding in found if finding.kind == "arguments-resent"}
    for message in outline.messages:
        found += _stop_faults(message)
        found += _id_faults(message)
        for block in message.blocks:
            found += _block_faults(block, message, resent=block.block in resent)
    found += _missing_results(trace, outline)
    for result in outline.stray_results:
        found.append(_at(result.place, "result-stray", f"The result for {result.id} has no call in this stream."))
    found += _ending_faults(trace, outline)
    return sorted(found, key=lambda finding: finding.offset)


def alike(findings: Iterable[PlacedFinding]) -> list[list[PlacedFinding]]:
    """The findings in groups of one kind and block, since a wire that errs in one frame tends to err in all."""
    groups: dict[object, list[PlacedFinding]] = {}
    for finding in findings:
        subject = finding.block or finding.kind == "id-changed" or finding.text
        groups.setdefault((finding.kind, subject), []).append(finding)
    return list(groups.values())


def _at(place: Place, kind: str, text: str, block: str | None = None, change: Diff | None = None) -> PlacedFinding:
    return PlacedFinding(kind, text, place.line, place.offset, place.frame, block, change)


def _reported(trace: Trace) -> Iterator[PlacedFinding]:
    if not trace.reported:
        return
    kept = {
        frame: event.data for event, frame in zip(trace.events, trace.origins, strict=True) if type(event) is Native
    }
    for frame, (kind, text, block) in trace.reported:
        if kind == "not-streamed" and not trace.capture.wants_stream:
            continue
        if kind == "unknown-frame" and isinstance(data := kept.get(frame), dict):
            name = data.get("type") or data.get("method")
            text += f" Its type is {name[:80]}." if isinstance(name, str) else ""
        yield _at(trace.place(frame), kind, text, block)


def _stop_faults(message: MessageOutline) -> Iterator[PlacedFinding]:
    calls = [block for block in message.blocks if block.kind == "tool_call"]
    stop, reason = message.stop, message.native_stop
    if stop == "tool_use" and not calls:
        yield _at(message.end, "stop-mismatch", f"The stop reason is {reason}, but the message holds no call.")
    elif reason and reason == _STOPS_WITHOUT_CALLS.get(message.dialect or ""):
        if any(call.executor == "client" for call in calls):
            text = f"The stop reason is {reason}, but the message holds a call. A loop that trusts it skips the call."
            yield _at(message.end, "stop-mismatch", text)
    elif stop in _EARLY_STOPS:
        kind = "filtered" if stop == "filtered" else "stopped-early"
        yield _at(message.end, kind, f"{_EARLY_STOPS[stop]} stopped the message ({reason}).")


def _id_faults(message: MessageOutline) -> Iterator[PlacedFinding]:
    seen: dict[str, BlockOutline] = {}
    for call in message.blocks:
        if call.kind != "tool_call" or call.withdrawn:
            continue
        if call.id and (first := seen.setdefault(call.id, call)) is not call:
            text = f"The id {call.id} is repeated: the call on line {first.start.line} has it too."
            yield _at(call.start, "id-repeated", text, call.block)
        if call.status != "complete":
            continue
        if not call.id and call.executor == "client" and message.dialect != "gemini":  # Gemini goes by name and order.
            yield _at(call.start, "id-missing", f"The {call.title} has no id for its result to name.", call.block)
        if not call.name:
            yield _at(call.start, "name-missing", "The call names no tool.", call.block)


def _block_faults(block: BlockOutline, message: MessageOutline, *, resent: bool) -> Iterator[PlacedFinding]:
    if block.streamed is not None and not resent:
        text = f"The final snapshot of the {block.title} differs from its deltas."
        yield _at(block.end, "snapshot-differs", text, block.block, _snapshot_diff(block, block.streamed))
    if block.withdrawn:
        text = f"A retry withdrew the {block.title} that began on line {block.start.line}."
        yield _at(block.withdrawn, "withdrawn", text, block.block)
    elif block.kind == "tool_call":
        yield from _argument_faults(block, message)
    if (result := block.result) and result.truncated:
        text = f"The result of the {block.title} was shortened: the stream holds {len(result.text):,} characters of it."
        yield _at(result.place, "result-shortened", text, block.block)
    elif result and result.shown is not None:
        sizes = f"{len(result.shown):,} characters for its {len(result.text):,}"
        text = f"The model was shown other text than the result of the {block.title}: {sizes}."
        yield _at(result.place, "result-previewed", text, block.block)


def _snapshot_diff(block: BlockOutline, streamed: str) -> Diff:
    if block.kind == "tool_call" and (old := canonical(streamed)) != (new := canonical(block.text)):
        return diff(old, new)
    return diff(streamed, block.text)


def _argument_faults(call: BlockOutline, message: MessageOutline) -> Iterator[PlacedFinding]:
    if call.status == "cut":
        cause = _EARLY_STOPS.get(message.stop or "", "The stream's end")
        text = f"{cause} cut the {call.title} before its arguments were known to be whole. It must not run."
        yield _at(call.end, "arguments-cut", text, call.block)
    elif call.status == "complete" and call.text and not _is_free_form(call, message):
        try:
            parse(call.text)
        except ValueError as error:
            text = f"The arguments of the {call.title} are not JSON: {str(error).removeprefix('JSON is malformed: ')}."
            yield _at(call.end, "arguments-not-json", text, call.block)


def _is_free_form(call: BlockOutline, message: MessageOutline) -> bool:
    """A custom tool takes any text, and so does one that OpenAI runs itself, such as its code interpreter."""
    hosted = call.executor == "provider" and message.dialect == "openai-responses"
    return hosted or (call.native or {}).get("type") in _FREE_FORM_CALLS


def _missing_results(trace: Trace, outline: Outline) -> Iterator[PlacedFinding]:
    if trace.capture.running:
        return
    turns = [ending for ending, _ in outline.endings if isinstance(ending, TurnEnd)]
    waiting = {call.block for turn in turns for call in turn.waiting or ()}
    for message in outline.messages:
        # A paused message gets its results in the next stream, and Responses keeps some of its tools' to itself.
        answers_its_own = message.stop not in ("pause", "tool_use") and message.dialect != "openai-responses"
        for call in message.blocks:
            if call.kind != "tool_call" or call.status != "complete" or call.result or call.withdrawn:
                continue
            is_due = bool(turns) if call.executor == "client" else answers_its_own
            if (trace.is_cli or is_due) and call.block not in waiting:
                yield _at(call.end, "result-missing", f"The {call.title} has no result.", call.block)


def _ending_faults(trace: Trace, outline: Outline) -> Iterator[PlacedFinding]:
    capture, last = trace.capture, trace.place(len(trace.frames))
    for ending, frame in outline.endings:
        if failure := ending.failure:
            yield _at(trace.place(frame if trace.failed_at is None else trace.failed_at), *_describe(failure, trace))
    if capture.dropped:
        yield _at(last, "dropped", "The connection broke before the response had ended.")
    if code := capture.exit_code:
        fate = "was killed by signal" if code < 0 else "exited with"
        yield _at(last, "exit-code", f"The program {fate} {abs(code)}.")
    if capture.running:
        yield _at(last, "running", "The turn has not ended yet.")


def _describe(failure: Failure, trace: Trace) -> tuple[str, str]:
    """The kind and text of a failure's finding."""
    if trace.capture.refused:
        return "http-error", f"The request failed with HTTP {failure.status}. {failure}"
    if isinstance(failure.native, dict) and failure.native.keys() == {"stop_reason"}:
        return "stop-abnormal", failure.message
    if failure.native is None and (kind := _FAILURE_KINDS.get(failure.code)):
        head = trace.capture.first_offset  # The parser counts from the body's start, and a finding from the file's.
        return kind, _BYTE.sub(lambda byte: f"{head + int(byte[0].replace(',', '')):,}", failure.message, count=1)
    return "error", f"The {'run' if trace.is_cli or trace.dialect == EVENTS else 'stream'} ended in an error. {failure}"
