"""All that is known of one stream. Its JSON form is what `turnwire inspect --json` prints."""

from msgspec import Struct

from turnwire.blocks.events import TurnEnd, Usage
from turnwire.classification.failure import Failure
from turnwire.inspector.findings import REMARKS, PlacedFinding, find
from turnwire.inspector.outline import MessageOutline, NoticeOutline, Outline
from turnwire.inspector.trace import Trace


class Report(Struct, kw_only=True):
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


def report(trace: Trace) -> Report:
    capture, outline = trace.capture, Outline(trace)
    found = find(trace, outline)
    endings = [ending for ending, _ in outline.endings]
    turns = [end.usage for end in endings if isinstance(end, TurnEnd)]  # A file may hold many.
    usages = list(filter(None, turns or [outline.state.usage]))
    return Report(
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
        cost_usd=sum(ending.cost_usd or 0 for ending in endings) or None,
        failure=next((ending.failure for ending in endings if ending.failure), None),
        messages=outline.messages,
        notices=outline.notices,
        findings=[finding for finding in found if finding.kind not in REMARKS],
        remarks=[finding for finding in found if finding.kind in REMARKS],
    )
