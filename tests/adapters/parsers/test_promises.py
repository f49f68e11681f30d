"""The promises, on every recording and on seeded damage to them."""

import json
import random

import msgspec
import pytest

import turnwire as tw
from tests.streams import RECORDINGS, Reading
from turnwire.adapters.dialects import DIALECTS
from turnwire.testing import check_parser

every_recording = pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: f"{path.parent.name}/{path.stem}")
ODD_VALUES = [None, True, -1, 1.5, 10**30, "", " ", "x", "\ud83d", [], [None], [{}], {}, {"type": "x"}, {"a": [1]}]


@every_recording
def test_any_split_gives_the_same_events_and_any_prefix_keeps_the_promises(path):
    check_parser(path.parent.name, path.read_bytes(), samples=60)


@every_recording
def test_a_block_that_a_prefix_calls_complete_is_complete(path):
    body, dialect = path.read_bytes(), path.parent.name
    finished = {(end.kind, end.text) for end in Reading(dialect, body).events if isinstance(end, tw.BlockEnd)}
    for offset in random.Random(0).choices(range(len(body)), k=40):
        cut = Reading(dialect, body[:offset])
        ends = [end for end in cut.events if isinstance(end, tw.BlockEnd) and end.status == "complete"]
        assert {(end.kind, end.text) for end in ends} <= finished


@every_recording
def test_the_dialect_is_detected(path):
    assert tw.detect(path.read_bytes()) == path.parent.name


@every_recording
def test_a_prefix_goes_on_every_id(path):
    events = Reading(path.parent.name, path.read_bytes(), prefix="p-").events
    ids = [getattr(event, key, None) for event in events for key in ("block", "message", "parent")]
    assert all(id.startswith("p-") for id in ids if id)


def damaged(body, chance):
    """The body with a few frames lost, repeated, swapped, or given a value of the wrong type."""
    rows = [row for row in body.split(b"\n") if b"{" in row]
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
    except ValueError:
        return row
    holder = frame
    while holder:
        key = chance.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        if not (holder[key] and isinstance(holder[key], (dict, list)) and chance.random() < 0.8):
            holder[key] = chance.choice(ODD_VALUES)
            break
        holder = holder[key]
    return head + json.dumps(frame).encode()


def check_damaged(dialect, body):
    events = Reading(dialect, body).events
    assert msgspec.json.decode(msgspec.json.encode(events), type=list[tw.Event]) == events
    json.dumps(tw.fold(events), ensure_ascii=False, allow_nan=False).encode()


@every_recording
def test_damaged_frames_raise_nothing_and_give_events_that_can_be_stored(path):
    chance = random.Random(path.name)
    for _ in range(60):
        check_damaged(path.parent.name, damaged(path.read_bytes(), chance))


@pytest.mark.parametrize("dialect", DIALECTS)
def test_another_dialects_stream_never_passes_for_a_success(dialect):
    for path in RECORDINGS:
        if path.parent.name != dialect:
            assert Reading(dialect, path.read_bytes()).code, path


def test_an_unknown_dialect_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"'claude'.*anthropic, claude-cli"):
        tw.parser("claude")
