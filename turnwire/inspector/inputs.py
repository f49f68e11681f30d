"""Makes the reports on one input, or refuses it by name if it was not understood."""

from turnwire.blocks.events import MessageStart, StreamEnd
from turnwire.blocks.jsontext import encodable
from turnwire.inspector.caching import CacheWatch, cache_break
from turnwire.inspector.report import StreamReport, report
from turnwire.inspector.requests import RequestFile, RequestReport, sent_request, verdict_on
from turnwire.inspector.trace import Trace
from turnwire.recording.capture import BadInput, Capture

_STREAM_STARTS = (b"data", b"event", b"error", b"id:", b"retry:", b":", b"{", b"[", b"<")


def reports_of(captures: list[Capture], dialect: str | None = None) -> list[tuple[Trace, StreamReport]]:
    traces = [Trace(capture, dialect) for capture in captures]
    if not dialect and all(doubts := [_doubt(trace) for trace in traces]):
        raise BadInput(f"{captures[0].source} {doubts[0]}")
    watch, reports = CacheWatch(), []
    for trace in traces:
        request = sent_request(trace.capture) if len(traces) > 1 else None
        reports.append((trace, report(trace, watch.notes(request) if request else ())))
    return reports


def judged(
    requests: list[RequestFile], dialect: str | None, vendor: str | None, model: str | None
) -> list[RequestReport]:
    """The reports on requests that were sent in this order."""
    from turnwire.testing.referee.verdict import DIALECTS, vendor_of

    if dialect and dialect not in DIALECTS:
        raise BadInput(f"A request can be checked in {', '.join(DIALECTS)}; not in {dialect}.")
    requests = [
        each._replace(dialect=dialect or each.dialect, vendor=vendor, model=model or each.model) for each in requests
    ]
    return [
        RequestReport(
            request.source,
            request.dialect,
            encodable(vendor_of(request.dialect, vendor, request.model_name or "")) or None,
            encodable(request.model_name),
            findings=verdict_on(request),
            remarks=[note] if earlier and (note := cache_break(earlier, request)) else [],
        )
        for earlier, request in zip([None, *requests], requests, strict=False)
    ]


def _doubt(trace: Trace) -> str | None:
    """Why this is some other kind of file, and no broken stream. An archive's URL has already shown that it is one."""
    capture = trace.capture
    if capture.sent or trace.is_events or capture.failure:
        return None
    failure = end.failure if isinstance(end := trace.events[-1], StreamEnd) else None
    unknown = [frame for frame, finding in trace.reported if finding.kind == "unknown-frame"]
    may_be_foreign = trace.is_cli and failure and not capture.wire  # Other CLIs use some of the same types of line.
    if any(type(each) is MessageStart for each in trace.events):
        if may_be_foreign and unknown[:1] == [0] and len(unknown) * 2 > len(trace.frames):
            return f"is in no known dialect: most of its lines are not those of {trace.dialect}. Try --dialect."
        return None
    is_wires_error = failure and (failure.native is not None or failure.cause != "provider")
    if is_wires_error and len(unknown) * 2 < len(trace.frames):
        return None
    if capture.wire:
        return f"looks like a {trace.dialect}, but holds no reply from a model."
    if unknown:
        line = trace.place(unknown[0]).line
        return f"is in no known dialect: no frame begins a message, and that on line {line} is unknown. Try --dialect."
    if may_be_foreign and failure and failure.code == "PROVIDER_PROTOCOL" and trace.failed_at is not None:
        line = trace.place(trace.failed_at).line
        return f"is in no known dialect: no frame begins a message, and line {line} cannot be read. Try --dialect."
    first = trace.frames[0][1].strip() if trace.frames else b""
    is_odd = not trace.kept if trace.is_cli else first and not first.startswith(_STREAM_STARTS)
    if trace.dialect and failure and is_odd and not (capture.status or (trace.is_cli and first.startswith(b"{"))):
        return f"mentions {trace.dialect}'s frames, but among other text, in a form that is not known here."
    return None
