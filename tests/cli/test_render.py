import io
import json
import re

import pytest

from turnwire.blocks import events as ev
from turnwire.classification.failure import Failure
from turnwire.cli.render import JsonLines, Renderer

HOSTILE = "a\x1b]0;title\x07\x9b2J\r\x08\u202e\x7f[bold]\n✓ done"


class Terminal(io.StringIO):
    def isatty(self):
        return True


def drawn(*events, out=None):
    out = out or io.StringIO()
    renderer = Renderer(out)
    for event in events:
        renderer.show([event])
    return out.getvalue()


def text(block, content, message="m"):
    return ev.TextStart(block, message), ev.TextDelta(block, content), ev.TextEnd(block, content, "complete")


def call_end(block, name, status="complete"):
    return ev.ToolCallEnd(block, "", status, name=name, executor="client")


def test_a_turn_shows_every_boundary():
    assert drawn(
        ev.MessageStart("m", model="small"),
        *text("a", "One\r\ntwo\n"),
        *text("b", "Three"),
        ev.ToolCallStart("c", "m", name="task"),
        ev.ToolCallDelta("c", "{}"),
        call_end("c", "task"),
        ev.MessageEnd("m", "tool_use", usage=ev.Usage(1200, 0, cache_read_tokens=1000)),
        ev.MessageStart("n", parent="c"),
        *text("d", "Inner", "n"),
        ev.MessageEnd("n", "length"),
        ev.ToolResult(block="c", text="Broke", is_error=True, truncated=True),
        ev.Notice("Retrying"),
        ev.BlocksWithdrawn(["a", "b"]),
        ev.TurnEnd(cost_usd=0.5),
    ).splitlines() == [
        "◆ small",
        *("┌ 1 text", "│ One", "│ two", "└"),
        *("┌ 2 text", "│ Three", "└"),
        *("┌ 3 call task", "│ {}", "└"),
        "◇ tool_use · 1,200 in · 0 out · 1,000 cached",
        "    ◆ assistant · subagent of 3 call task",
        *("    ┌ 4 text", "    │ Inner", "    └"),
        "    ◇ cut by the token limit",
        *("┌ error from 3 call task", "│ Broke", "└ truncated on the wire"),
        "! Retrying",
        "↺ withdrawn: 1 text, 2 text",
        "✓ done · $0.5000",
    ]


def test_a_delta_is_shown_at_once():
    assert drawn(ev.TextStart("a", "m"), ev.TextDelta("a", "He"), ev.TextDelta("a", "l")) == "┌ 1 text\n│ Hel"


def test_blocks_that_take_turns_are_neither_shredded_nor_glued():
    starts = ev.ToolCallStart("a", "m", name="x"), ev.ToolCallStart("b", "m")
    deltas = [ev.ToolCallDelta(block, block + digit) for digit in "123" for block in "ab"]
    assert drawn(*starts, *deltas, call_end("a", "x"), call_end("b", "late", "cut")).splitlines() == [
        "┌ 1 call x",
        *("┌ 2 call", "│ b1b2b3"),
        *("├ 1 call x · continued", "│ a1a2a3", "└"),
        "└ end of 2 call late · cut",
    ]


def test_a_block_left_open_does_not_hold_up_another():
    starts = ev.TextStart("a", "m"), ev.ReasoningStart("b", "m")
    assert drawn(*starts, ev.TextDelta("a", "He"), ev.TextDelta("a", "l")).endswith("│ Hel")


def test_a_replaced_block_shows_its_final_text():
    events = ev.TextStart("a", "m"), ev.TextDelta("a", "Old"), ev.TextEnd("a", "New", "complete", replaced=True)
    assert drawn(*events).splitlines() == ["┌ 1 text", "│ Old", "├ 1 text · replaced by", "│ New", "└"]


def test_a_reader_may_join_in_the_middle():
    lines = drawn(ev.TextDelta("a", "tail"), ev.TextEnd("b", "Whole", "complete"), ev.MessageEnd("m")).splitlines()
    assert {"│ tail", "│ Whole"} <= set(lines)


def test_a_waiting_turn_is_not_called_done():
    end = ev.TurnEnd(waiting=[ev.Waiting("c", "approval", "Pay?", "INPUT_REQUIRED")])
    assert drawn(ev.ToolCallStart("c", "m", name="pay"), end).endswith("? 1 call pay waits for approval · Pay?\n")


EVERYWHERE = [
    ev.TurnStart(HOSTILE),
    ev.MessageStart("m", model=HOSTILE, parent=HOSTILE),
    *text("a", HOSTILE),
    ev.ToolCallStart("c", "m", name=HOSTILE),
    call_end("c", HOSTILE + "!"),
    ev.Native({"type": HOSTILE}, "m"),
    ev.ToolResult(id=HOSTILE, text=HOSTILE, parts=[{"type": "file", "name": HOSTILE}]),
    ev.Notice(HOSTILE),
    ev.Feedback(HOSTILE),
    ev.BlocksWithdrawn([HOSTILE]),
    ev.TurnEnd(waiting=[ev.Waiting("c", "input", HOSTILE, "INPUT_REQUIRED")]),
    ev.StreamEnd(Failure("provider", "PROVIDER_FAILED", HOSTILE), structured_output=HOSTILE),
]


def test_no_text_can_steer_the_terminal_or_forge_a_line():
    lines = drawn(*EVERYWHERE).split("\n")
    assert all(line.isprintable() and not line.startswith("✓") for line in lines)
    assert r"│ a\x1b]0;title\x07\x9b2J\r\x08\u202e\x7f[bold]" in lines


def test_json_is_exact_and_cannot_steer_the_terminal(capsys):
    JsonLines().show(EVERYWHERE)
    lines = capsys.readouterr().out.splitlines()
    assert all(line.isprintable() for line in lines)
    assert [ev.from_dict(json.loads(line)) for line in lines] == EVERYWHERE


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_the_same_lines_in_colour(monkeypatch, no_color, coloured):
    monkeypatch.setenv("NO_COLOR", no_color)
    monkeypatch.setenv("TERM", "xterm")
    shown = drawn(*EVERYWHERE, out=Terminal())
    assert ("\x1b" in shown) is coloured
    assert re.sub(r"\x1b\[\d+m", "", shown) == drawn(*EVERYWHERE)


def test_an_output_that_is_not_unicode_still_gets_the_text():
    out = io.TextIOWrapper(io.BytesIO(), "ascii")
    Renderer(out).show(text("a", "Hi"))
    assert b"Hi" in out.buffer.getvalue()
