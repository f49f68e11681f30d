"""One self-contained page. The streams are JSON in it, and its script only ever makes text nodes of them."""

from base64 import b64encode
from collections.abc import Sequence
from hashlib import sha256
from importlib.resources import files
from string import Template

import msgspec

from turnwire.blocks.events import Json
from turnwire.inspector.compare import Comparison
from turnwire.inspector.outline import BlockOutline, MessageOutline, OutlineRow, rows
from turnwire.inspector.report import StreamReport, alike
from turnwire.inspector.terminal import tokens, totals
from turnwire.inspector.trace import Trace

_SCRIPTS = ("dom", "search", "list", "timeline", "frames", "detail", "findings", "view", "comparison", "main")


def page(sides: Sequence[Sequence[tuple[Trace, StreamReport]]], comparisons: Sequence[Comparison]) -> str:
    """The page of one input's streams, or of two inputs' and their comparison."""
    style, script = _asset("page.css"), "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    data = {
        "sides": [[_stream(trace, report) for trace, report in side] for side in sides],
        "comparisons": comparisons,
    }
    return Template(_asset("page.html")).substitute(
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        data=msgspec.json.encode(data).decode().replace("<", "\\u003c"),  # Nothing in it can then close its element.
    )


def _stream(trace: Trace, report: StreamReport) -> Json:
    encode = msgspec.json.Encoder().encode
    places = [trace.place(frame) for frame in range(len(trace.frames) + 1)]
    return {
        "source": report.source,
        "request": report.request,
        "dialect": report.dialect,
        "relativeTo": report.relative_to,
        "totals": totals(report),
        "lanes": [_lane(row) for row in rows(report.messages, report.notices) if not row.is_end],
        "findings": alike(report.findings),
        "remarks": alike(report.remarks),
        "frames": [trace.text_of(frame) for frame in trace.frames],
        "lines": [place.line for place in places],
        "offsets": [place.offset for place in places],
        "seconds": [place.seconds for place in places] if trace.capture.reads else None,
        # As text, which is what a search reads, and which keeps numbers that JavaScript would round.
        "events": [encode(event).decode() for event in trace.events],
        "origins": trace.origins,
    }


def _lane(row: OutlineRow) -> Json:
    match row.item:
        case MessageOutline() as message:
            without_blocks = msgspec.structs.replace(message, blocks=[])
            return {"depth": row.depth, "message": without_blocks, "tokens": tokens(message.usage)}
        case BlockOutline(result=result) as block:
            return {
                "depth": row.depth,
                "block": block,
                "media": [part.title for part in result.parts] if result else [],
            }
    return {"depth": row.depth, "notice": row.item}


def _asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text("utf-8")


def _hash(text: str) -> str:
    return f"sha256-{b64encode(sha256(text.encode()).digest()).decode()}"
