"""The promises, on every recording and on seeded damage to them."""

import random
import re

import pytest

import turnwire as tw
from tests.streams import RECORDINGS, Reading, as_text, check_storable, damaged
from turnwire.adapters.wire import dialects
from turnwire.testing import check_parser

every_recording = pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: f"{path.parent.name}/{path.stem}")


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
    assert tw.detect(path.read_bytes()) == (None if path.stem == "body-is-html" else path.parent.name)


@every_recording
def test_a_prefix_goes_on_every_id(path):
    events = Reading(path.parent.name, path.read_bytes(), prefix="p-").events
    ids = [getattr(event, key, None) for event in events for key in ("block", "message", "parent")]
    assert all(id.startswith("p-") for id in ids if id)


@every_recording
def test_damaged_frames_raise_nothing_and_give_events_that_can_be_stored(path):
    chance = random.Random(path.name)
    for _ in range(60):
        check_storable(path.parent.name, damaged(path.read_bytes(), chance))


@every_recording
@pytest.mark.parametrize("odd", [b"true", b"7", b'"x"', b"[1]"])
def test_usage_that_is_no_object_gives_events_that_can_be_stored(path, odd):
    body = as_text(path.read_bytes())
    for field in re.finditer(rb'"(usage|usageMetadata|stats)": ?', body):
        check_storable(path.parent.name, b'%b%b,"was":%b' % (body[: field.end()], odd, body[field.end() :]))


@every_recording
@pytest.mark.parametrize("written", [rb"\1\2.0", rb'\1"\2"'], ids=["float", "text"])
def test_a_token_count_is_read_however_it_is_written(path, written):
    def spent(body):
        reading = Reading(path.parent.name, body)
        return reading.code, reading.end.usage, [end.usage for end in reading.all("message.end")]

    body = path.read_bytes()
    assert spent(re.sub(rb'("(?:\w*(?:okens|okenCount)|cached|used)": ?)(\d+)', written, as_text(body))) == spent(body)


@pytest.mark.parametrize("dialect", dialects())
def test_another_dialects_stream_never_passes_for_a_success(dialect):
    for path in RECORDINGS:
        if path.parent.name.replace("gemini-acp", "acp") != dialect.replace("gemini-acp", "acp"):  # One protocol.
            assert Reading(dialect, path.read_bytes()).code, path


def test_an_unknown_dialect_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"'claude'.*anthropic, claude-cli"):
        tw.parser("claude")
