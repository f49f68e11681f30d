"""The checker must be able to fail."""

from copy import deepcopy

import pytest

from tests.chaos.checker import Records, check


def history(*events):
    return [{"seq": seq, "turn": turn, "event": event} for seq, (turn, event) in enumerate(events, 1)]


def start(turn, order, previous=None):
    return turn, {"type": "turn.start", "request_id": order, "previous": previous}


PAID, END = ("t1", {"type": "tool.result", "text": "paid a"}), ("t1", {"type": "turn.end"})
FIRST, SECOND = [start("t1", "a"), PAID, END], [start("t2", "b", "t1"), ("t2", {"type": "turn.end"})]
SOUND = history(*FIRST, *SECOND)


def records(**changes):
    return Records(**{"admitted": [("a", "t1")], "streams": [("s", deepcopy(SOUND[1:3]))], "effects": ["a"]} | changes)


@pytest.mark.parametrize(
    ("flaw", "log", "changes"),
    [
        ("a gap in seq", SOUND[:1] + SOUND[2:], {}),
        ("one ending", history(*FIRST, END, *SECOND), {}),
        ("one ending", SOUND[:-1], {}),
        ("overlap", history(*FIRST[:2], SECOND[0], END, SECOND[1]), {}),
        ("admitted twice", history(*FIRST, start("t2", "a", "t1"), SECOND[1]), {}),
        ("admitted and then lost", SOUND, {"admitted": [("c", "t3")]}),
        ("shown and then lost", SOUND, {"streams": [("s", history(FIRST[0], END))]}),
        ("shown and then lost", SOUND, {"streams": [("s", [SOUND[0], SOUND[2]])]}),
        ("ran twice", SOUND, {"effects": ["a", "a"]}),
        ("wrong about a tool", SOUND, {"effects": ["a", "b"]}),
        ("wrong about a tool", SOUND, {"effects": []}),
    ],
)
def test_each_broken_promise_is_found(flaw, log, changes):
    check({"s": SOUND}, records())
    with pytest.raises(AssertionError, match=flaw):
        check({"s": log}, records(**changes))
