"""The checker must be able to fail."""

from copy import deepcopy

import pytest

from tests.chaos.checker import ANSWER, PROMISE, Records, check


def history(*events):
    return [{"seq": seq, "turn": turn, "event": event} for seq, (turn, event) in enumerate(events, 1)]


def start(turn, order, previous=None):
    return turn, {"type": "turn.start", "request_id": order, "previous": previous}


def says(words):
    return "t1", {"type": "text.delta", "delta": words}


def result(text):
    return "t1", {"type": "tool.result", "text": text}


def fails(turn, **facts):
    return turn, {"type": "turn.end", "failure": {"code": "EXECUTION_INTERRUPTED"}, **facts}


def in_successor(*events):
    return [("t2", event) for _, event in [("", {"type": "turn.start", "previous": "t1", "retried": {}}), *events]]


CALL, END = ("t1", {"type": "tool_call.end"}), ("t1", {"type": "turn.end"})
FIRST = [start("t1", "a"), says(PROMISE), CALL, result("paid a"), says(ANSWER), END]
SECOND = [start("t2", "b", "t1"), fails("t2")]
SOUND = history(*FIRST, *SECOND)


def records(**changes):
    sound = {"admitted": [("a", "t1")], "streams": [("s", deepcopy(SOUND[1:3]))], "effects": ["a"], "aborted": {"t2"}}
    return Records(**sound | changes)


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
        ("false success", history(*FIRST[:4], END), {}),
        ("false success", history(*FIRST[:4], says(ANSWER[5:]), END), {}),
        ("false success", history(*FIRST[:3], *FIRST[4:]), {"effects": []}),
        ("did not finish", SOUND, {"aborted": set()}),
        ("none that was", history(*FIRST[:4], fails("t1", continues=True)), {}),
        ("not promised", history(*FIRST, *in_successor(END)), {}),
        ("false success", history(*FIRST[:5], fails("t1", continues=True), *in_successor(says(ANSWER), END)), {}),
        ("false success", history(*FIRST[:3], result("outcome unknown"), *FIRST[4:]), {}),
        ("ran twice", SOUND, {"effects": ["a", "a"]}),
        ("wrong about a tool", SOUND, {"effects": ["a", "b"]}),
        ("wrong about a tool", SOUND, {"effects": []}),
    ],
)
def test_each_broken_promise_is_found(flaw, log, changes):
    check({"s": SOUND}, records())
    with pytest.raises(AssertionError, match=flaw):
        check({"s": log}, records(**changes))


def test_an_interrupted_turn_finishes_in_its_successor():
    cut = ("t1", {"type": "text.delta", "block": "b", "delta": "That"})
    successor = in_successor(("", {"type": "blocks.withdrawn", "blocks": ["b"]}), says(ANSWER), END)
    check({"s": history(*FIRST[:4], cut, fails("t1", continues=True), *successor)}, records())
    with pytest.raises(AssertionError, match="false success"):
        check({"s": history(*FIRST[:4], cut, fails("t1", continues=True), successor[0], *successor[2:])}, records())


def test_a_failover_excuses_only_what_the_standby_lacked():
    def after_losing(kept, *ending, **changes):
        changes = {"lost": [("s", SOUND[kept:])], "streams": [("s", SOUND)], "aborted": {"t1"}} | changes
        check({"s": history(*FIRST[:kept], *ending)}, records(**changes))

    after_losing(2, fails("t1"))
    after_losing(3, result("outcome unknown"), fails("t1"))
    with pytest.raises(AssertionError, match="false success"):
        after_losing(2, END)
    with pytest.raises(AssertionError, match="wrong about a tool"):
        after_losing(3, result("not run"), fails("t1"))
    with pytest.raises(AssertionError, match="shown and then lost"):
        after_losing(1, says("x"), fails("t1"), streams=[("s", history(*FIRST[:2], fails("t1")))])
