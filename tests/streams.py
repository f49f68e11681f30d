"""Reading streams in parser tests. Frames are written out here because the replay kit writes only sound ones."""

import json
from contextlib import suppress
from pathlib import Path

import msgspec

import turnwire as tw
from turnwire.adapters.parsing import eventstream
from turnwire.adapters.wire import dialects
from turnwire.recording.replay import SUFFIXES
from turnwire.testing import check_events

FIXTURES = Path(__file__).parent.parent / "fixtures"
RECORDINGS = sorted(
    path for dialect in dialects() for path in (FIXTURES / dialect).glob("*") if path.suffix in SUFFIXES
)
ODD_VALUES = [None, True, -1, 1.5, 10**30, "", " ", "x", "\ud83d", [], [None], [{}], {}, {"type": "x"}, {"a": [1]}]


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


def as_text(body):
    """The body in a form that can be edited. Binary frames have checksums, so they become boto3's events."""
    if not eventstream.is_event_stream(body):
        return body
    with suppress(ValueError):
        frames = eventstream.Decoder().feed(body)
        return lines(*({eventstream.name_of(headers): json.loads(payload)} for headers, payload in frames))
    return body


def damaged(body, chance):
    """The body with a few frames lost, repeated, swapped, or given a value of the wrong type."""
    rows = [row for row in as_text(body).split(b"\n") if b"{" in row]
    for _ in range(chance.randint(1, 3)):
        if not rows:
            break
        at, other = chance.randrange(len(rows)), chance.randrange(len(rows))
        match chance.randrange(6):
            case 0:
                del rows[at]
            case 1:
                rows.insert(other, rows[at])
            case 2:
                rows[at], rows[other] = rows[other], rows[at]
            case _:
                rows[at] = with_odd_value(rows[at], chance)
    return b"\n\n".join(rows) + b"\n\n"


def with_odd_value(row, chance):
    head, brace, rest = row.partition(b"{")
    try:
        frame = json.loads(brace + rest)
    except (ValueError, RecursionError):
        return row
    holder = frame
    while holder:
        key = chance.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        if not (holder[key] and isinstance(holder[key], (dict, list)) and chance.random() < 0.8):
            if chance.random() < 0.15:
                del holder[key]
            else:
                holder[key] = chance.choice(ODD_VALUES)
            break
        holder = holder[key]
    return head + json.dumps(frame).encode()


def check_storable(dialect, body):
    """The events, which come back from JSON as they were and fold into plain JSON."""
    events = Reading(dialect, body).events
    assert msgspec.json.decode(msgspec.json.encode(events), type=list[tw.Event]) == events
    json.dumps(tw.fold(events), ensure_ascii=False, allow_nan=False).encode()
    return events
