"""The checks can fail: each broken promise is caught and named."""

import itertools

import pytest

import turnwire as tw
from turnwire.blocks import events as e
from turnwire.testing import Reply, check_events, check_parser

OPEN, CLOSE, END = e.MessageStart("m"), e.MessageEnd("m"), e.StreamEnd()
START, DELTA, STOP = e.TextStart("b", "m"), e.TextDelta("b", "Hi"), e.TextEnd("b", "Hi", "complete")
BODY = Reply("Hello there.").encode("anthropic")


def test_a_well_formed_stream_passes():
    replaced = e.TextEnd("b", "Bye", "complete", replaced=True)
    check_events([OPEN, START, DELTA, replaced, CLOSE, e.BlocksWithdrawn(["b"]), END])


@pytest.mark.parametrize(
    ("events", "promise"),
    [
        ([OPEN, CLOSE], "without a stream.end"),
        ([END, END], "follows the end"),
        ([OPEN, END], "message is still open"),
        ([OPEN, CLOSE, OPEN], "not unique"),
        ([START], "message is not open"),
        ([OPEN, DELTA], "block is not open"),
        ([OPEN, START, e.TextDelta("b", "")], "never empty"),
        ([OPEN, START, e.ReasoningDelta("b", "x")], "another kind"),
        ([OPEN, START, DELTA, DELTA, STOP], "join to 'HiHi'"),
        ([OPEN, START, CLOSE], "still open"),
        ([OPEN, START, DELTA, STOP, START], "not unique"),
        ([OPEN, e.ToolCallStart("b", "m"), e.ToolResult(block="b", text="")], "follows its call's end"),
        ([OPEN, START, DELTA, STOP, e.ToolResult(block="b", text="")], "no call"),
        ([OPEN, START, e.BlocksWithdrawn(["b"])], "no ended block"),
    ],
)
def test_a_broken_lifecycle_is_named(events, promise):
    with pytest.raises(AssertionError, match=promise):
        check_events(events)


class Wrapped:
    def __init__(self, prefix=""):
        self.parser = tw.parser("anthropic", prefix=prefix)

    def feed(self, chunk):
        return self.parser.feed(chunk)

    def close(self):
        return self.parser.close()


class TrimsChunks(Wrapped):
    def feed(self, chunk):
        return super().feed(chunk.strip(b" "))


class HidesCuts(Wrapped):
    def close(self):
        return [END if event.type == "stream.end" else event for event in super().close()]


class LeavesBlocksOpen(Wrapped):
    def close(self):
        return super().close()[-1:]


def test_an_outside_parser_that_keeps_the_promises_passes():
    assert [event.text for event in check_parser(Wrapped, BODY, samples=None) if event.type == "text.end"] == [
        "Hello there."
    ]


@pytest.mark.parametrize(
    ("make", "promise"),
    [
        (TrimsChunks, "change when the body comes as chunks"),
        (HidesCuts, "No failure is reported"),
        (LeavesBlocksOpen, r"first \d+ bytes.*still open"),
        (lambda numbers=itertools.count(): Wrapped(str(next(numbers))), "events change"),  # noqa: B008
    ],
)
def test_a_faulty_parser_is_caught(make, promise):
    with pytest.raises(AssertionError, match=promise):
        check_parser(make, BODY)
