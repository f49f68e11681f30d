"""All that is known of one stream, and what is wrong with it. `turnwire inspect --json` prints its JSON form."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from turnwire.blocks.events import TurnEnd, Usage
from turnwire.blocks.jsontext import input_of, parse
from turnwire.blocks.spending import Spending
from turnwire.classification.failure import Failure
from turnwire.inspector.content import EXCERPT, attached_content, kept_content
from turnwire.inspector.diff import Diff, canonical, diff
from turnwire.inspector.outline import BlockOutline, MessageOutline, NoticeOutline, Outline
from turnwire.inspector.requests import RequestNote, forces_a_call, refusal_notes
from turnwire.inspector.sdks import sdk_faults
from turnwire.inspector.trace import Place, Trace

REMARKS = frozenset({
    "cache-broken", "call-forced", "call-legacy", "interrupted", "other-content", "passed-over",
    "reasoning-mirrored", "result-previewed", "result-stray", "running", "sdk-helper", "stopped-early", "whole-reply",
})  # fmt: skip
"""Kinds that are worth knowing but break no rule. Any other is a fault."""

_FAILURE_KINDS = {"PROVIDER_STREAM_CUT": "cut", "PROVIDER_PROTOCOL": "unreadable"}
_EARLY_STOPS = {"length": "The token limit", "filtered": "A content filter", "refusal": "A refusal"}
_BYTE = re.compile(r"(?<= at byte )\d+(,\d{3})*")
_FINGERPRINT = re.compile(rb'"system_fingerprint":\s*"fp_|"service_tier":\s*"')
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
    path: str | None = None
    """The place in the request, for a finding about that."""
    data: Any = None
    """The content that a remark tells of, whole."""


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


def report(trace: Trace, notes: Iterable[RequestNote] = ()) -> StreamReport:
    """`notes` are what other requests show about this one."""
    capture, outline = trace.capture, Outline(trace)
    found = find(trace, outline)
    is_running = any(finding.kind == "running" for finding in found)
    endings = [ending for ending, _ in outline.endings]
    # A file may hold many turns. A log of format 1 has a turn's totals only in its ending.
    ends = [end for end in endings if isinstance(end, TurnEnd)]
    ends = ends or [TurnEnd(usage=outline.state.usage, cost_usd=outline.state.cost_usd)]
    spent = Spending().after(ends)
    failure = None if is_running else next((ending.failure for ending in endings if ending.failure), None)
    for note in (*refusal_notes(capture, failure), *notes):
        found.append(replace(_at(trace.place(0), note.kind, note.text), path=note.path))
    if others := capture.passed_over:
        text = f"No reply in a known dialect was found in {', '.join(others)}."
        found.append(_at(trace.end, "passed-over", text))
    return StreamReport(
        source=capture.source,
        request=capture.request,
        status=capture.status,
        dialect=trace.dialect,
        relative_to=capture.relative_to,
        size=len(capture.body),
        frames=len(trace.frames),
        events=len(trace.events),
        seconds=capture.seconds or trace.end.seconds,
        usage=spent.usage if any(end.usage for end in ends) else None,
        cost_usd=spent.cost_usd or None,
        failure=failure,
        messages=outline.messages,
        notices=outline.notices,
        findings=[finding for finding in found if finding.kind not in REMARKS],
        remarks=[finding for finding in found if finding.kind in REMARKS],
    )


def find(trace: Trace, outline: Outline) -> list[PlacedFinding]:
    """Every finding, in the order of the input."""
    found = list(_reported(trace))
    resent = {finding.block for finding in found if finding.kind == "arguments-resent"}
    legacy = {finding.block for finding in found if finding.kind == "call-legacy"}
    for message in outline.messages:
        found += _stop_faults(message, trace)
        found += (each for each in _id_faults(message) if not (each.kind == "id-missing" and each.block in legacy))
        for block in message.blocks:
            found += _block_faults(block, message, resent=block.block in resent)
    found += _missing_results(trace, outline)
    found += _other_content(trace, outline)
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
    capture = trace.capture
    kept = {frame: event.data for frame, event in trace.kept} if trace.reported else {}
    for frame, (kind, text, block) in (*trace.reported, *sdk_faults(trace)):
        if (kind == "not-streamed" and capture.wants_stream is False) or (
            kind == "event-unnamed" and capture.is_reframed
        ):
            continue
        if kind == "not-streamed" and not capture.wants_stream:
            kind, text = "whole-reply", "This is a whole reply. That is a fault only if a stream was asked for."
        if kind == "unknown-frame" and isinstance(data := kept.get(frame), dict):
            name = data.get("type") or data.get("method")
            text += f" Its type is {name[:80]}." if isinstance(name, str) else ""
        yield _at(trace.place(frame), kind, text, block)


def _other_content(trace: Trace, outline: Outline) -> Iterator[PlacedFinding]:
    """All that a stream holds beside its blocks, so that a report with no finding has left nothing out."""
    unknown = {frame for frame, finding in trace.reported if finding.kind == "unknown-frame"}
    kept = [(frame, event) for frame, event in trace.kept if frame not in unknown]
    for frame, other in kept_content(kept, trace.dialect):
        yield replace(_at(trace.place(frame), "other-content", other.text), data=other.data)
    states = (message for request in outline.state.all_requests for message in request.messages)
    for message, state in zip(outline.messages, states, strict=True):
        for other in attached_content(state):
            yield replace(_at(message.end, "other-content", other.text), data=other.data)
    for result in outline.stray_results:
        text = f"The result for {result.id} has no call in this stream: {result.text[:EXCERPT]}"
        yield replace(_at(result.place, "result-stray", text), data=result.text)


def _stop_faults(message: MessageOutline, trace: Trace) -> Iterator[PlacedFinding]:
    calls = [block for block in message.blocks if block.kind == "tool_call"]
    stop, reason = message.stop, message.native_stop
    if stop == "tool_use" and not calls:
        yield _at(message.end, "stop-mismatch", f"The stop reason is {reason}, but the message holds no call.")
    elif reason and reason == _STOPS_WITHOUT_CALLS.get(message.dialect or ""):
        if any(call.executor == "client" for call in calls):
            text = f"The stop reason is {reason}, but the message holds a call. A loop that trusts it skips the call."
            if message.dialect == "openai-chat" and _may_be_forced(message, trace):
                yield _at(message.end, "call-forced", f"{text} OpenAI answers so where the request forces the call.")
            else:
                yield _at(message.end, "stop-mismatch", text)
    elif stop in _EARLY_STOPS:
        kind = "filtered" if stop == "filtered" else "stopped-early"
        yield _at(message.end, kind, f"{_EARLY_STOPS[stop]} stopped the message ({reason}).")


def _may_be_forced(message: MessageOutline, trace: Trace) -> bool:
    """Without the request, only OpenAI's own models get the benefit of the doubt."""
    if (forced := forces_a_call(trace.capture)) is not None:
        return forced
    return bool(
        re.match(r"(ft:)?(gpt-\d|gpt-audio|o\d)", message.model or "") and _FINGERPRINT.search(trace.capture.body)
    )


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
            value = parse(call.text)
        except ValueError as error:
            text = f"The arguments of the {call.title} are not JSON: {str(error).removeprefix('JSON is malformed: ')}."
            yield _at(call.end, "arguments-not-json", text, call.block)
            return
        if isinstance(value, str) and isinstance(input_of(value, "cut"), dict):
            text = f"The arguments of the {call.title} are encoded twice, so they parse as a string, not an object."
            yield _at(call.end, "arguments-quoted", text, call.block)


def _is_free_form(call: BlockOutline, message: MessageOutline) -> bool:
    """A custom tool takes any text, and so does one that OpenAI or Groq runs itself, such as a code interpreter."""
    hosted = call.executor == "provider" and message.dialect in ("openai-responses", "openai-chat")
    return hosted or (call.native or {}).get("type") in _FREE_FORM_CALLS


def _missing_results(trace: Trace, outline: Outline) -> Iterator[PlacedFinding]:
    if trace.capture.running:
        return
    turns = [ending for ending, _ in outline.endings if isinstance(ending, TurnEnd)]
    waiting = {call.block for turn in turns for call in turn.waiting or ()}
    for message in outline.messages:
        # A paused message gets its results in the next stream. Responses and Gemini keep some of theirs to themselves.
        answers_its_own = message.stop in ("end", None) and message.dialect not in ("openai-responses", "gemini")
        for call in message.blocks:
            if call.kind != "tool_call" or call.status != "complete" or call.result or call.withdrawn:
                continue
            is_due = bool(turns) if call.executor == "client" else answers_its_own
            if (trace.is_cli or is_due) and call.block not in waiting:
                yield _at(call.end, "result-missing", f"The {call.title} has no result.", call.block)


def _ending_faults(trace: Trace, outline: Outline) -> Iterator[PlacedFinding]:
    capture, last = trace.capture, trace.end
    is_running = any(finding.kind == "running" for _, finding in trace.reported)
    for ending, frame in outline.endings:
        if (failure := ending.failure) and not is_running:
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
    if failure.cause == "caller-abort" and trace.capture.wire and not trace.is_events:  # A transcript's Escape key.
        return "interrupted", failure.message
    if isinstance(failure.native, dict) and failure.native.keys() == {"stop_reason"}:
        return "stop-abnormal", failure.message
    if trace.capture.sent and not (trace.capture.body or trace.capture.unreadable):
        return "cut", "The response's body is empty. Either the server sent none, or the recorder kept none."
    if failure.native is None and (kind := _FAILURE_KINDS.get(failure.code)):
        in_file = trace.capture.in_file  # The parser counts from the body's start, and a finding from the file's.
        return kind, _BYTE.sub(lambda byte: f"{in_file(int(byte[0].replace(',', ''))):,}", failure.message, count=1)
    return "error", f"The {'run' if trace.is_cli or trace.is_events else 'stream'} ended in an error. {failure}"
