"""One self-contained page. The streams are JSON in it, and its script only ever makes text nodes of them."""

from base64 import b64encode
from collections.abc import Iterable
from hashlib import sha256
from importlib.resources import files
from string import Template

import msgspec

from turnwire.blocks.events import Json
from turnwire.inspector.report import StreamReport, alike
from turnwire.inspector.terminal import tokens, totals
from turnwire.inspector.trace import Trace

_SCRIPTS = ("dom.js", "list.js", "timeline.js", "frames.js", "panels.js", "main.js")


def page(streams: Iterable[tuple[Trace, StreamReport]]) -> str:
    style, script = _asset("page.css"), "\n".join(map(_asset, _SCRIPTS))
    data = msgspec.json.encode([_stream(trace, report) for trace, report in streams]).decode()
    return Template(_asset("page.html")).substitute(
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        data=data.replace("<", "\\u003c"),  # Nothing in it can then close its element.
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
        "messages": report.messages,
        "tokens": [tokens(message.usage) for message in report.messages],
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


def _asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text("utf-8")


def _hash(text: str) -> str:
    return f"sha256-{b64encode(sha256(text.encode()).digest()).decode()}"
