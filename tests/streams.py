"""Reading streams in parser tests. Frames are written out here because the replay kit writes only sound ones."""

import json
from pathlib import Path

import turnwire as tw
from turnwire.adapters.dialects import DIALECTS
from turnwire.testing import check_events

FIXTURES = Path(__file__).parent.parent / "fixtures"
RECORDINGS = sorted(
    path for dialect in DIALECTS for path in (FIXTURES / dialect).glob("*") if path.suffix in (".sse", ".jsonl")
)


def sse(*frames):
    return b"".join(b"data: %s\n\n" % (f if isinstance(f, str) else json.dumps(f)).encode() for f in frames)


def lines(*frames):
    return b"".join(json.dumps(frame).encode() + b"\n" for frame in frames)


class Reading:
    """A whole stream's events, checked against the lifecycle."""

    def __init__(self, dialect, body, **options):
        self.findings = []
        parser = tw.parser(dialect, on_finding=self.findings.append, **options)
        self.events = parser.feed(body) + parser.close()
        check_events(self.events)
        self.end = self.events[-1]
        self.code = self.end.failure and self.end.failure.code

    @classmethod
    def of(cls, name):
        [path] = [path for path in RECORDINGS if path.with_suffix("") == FIXTURES / name]
        return cls(path.parent.name, path.read_bytes())

    def all(self, type):
        return [event for event in self.events if event.type == type]

    def standing(self, kind):
        withdrawn = {block for event in self.all("blocks.withdrawn") for block in event.blocks}
        ends = {end.block: end for end in self.all(f"{kind}.end") if end.block not in withdrawn}
        return [ends[start.block] for start in self.all(f"{kind}.start") if start.block in ends]

    def texts(self, kind="text"):
        return [end.text for end in self.standing(kind)]

    def deltas(self, kind="text"):
        return [event.delta for event in self.all(f"{kind}.delta")]

    @property
    def calls(self):
        return [(call.id, call.name, call.input) for call in self.standing("tool_call")]

    @property
    def message(self):
        return self.all("message.end")[-1]
