"""Events for the cases that no one wire gives together."""

from turnwire.blocks import events as ev
from turnwire.host.ui import ag_ui, ai_sdk

PROTOCOLS = {"ag_ui": (ag_ui, ag_ui.AgUiEncoder), "ai_sdk": (ai_sdk, ai_sdk.AiSdkEncoder)}
START = ev.TurnStart("Hi")
SECRET = {"signature": "secret"}
PICTURE = {"type": "image", "data": "aGk=", "media_type": "image/png"}


def block(id, text, kind="text", message="m0", **facts):
    start, delta, end = ev.BLOCK_EVENTS[kind]
    return [start(id, message), delta(id, text), end(id, text, "complete", **facts)]


def message(id, *events, parent=None):
    return [ev.MessageStart(id, parent=parent), *events, ev.MessageEnd(id, "end", native=SECRET)]


def _call_end(id, name, text, input, replaced=False):
    return ev.ToolCallEnd(id, text, "complete", replaced, SECRET, name=name, executor="provider", input=input)


AWKWARD = [
    START,
    *message(
        "m1",
        *block("standing", "Standing.", message="m1", citations=[{"url": "https://example.com/", **SECRET}]),
        *block("lost", "Lost.", message="m1"),
        ev.ToolCallStart("task", "m1", name="Task", executor="provider"),
        ev.ToolCallDelta("task", '{"job":'),
        ev.ToolCallDelta("task", '"count"}'),
        _call_end("task", "Task", '{"job":"count"}', {"job": "count"}),
    ),
    *message("sub", *block("counting", "Counting.", message="sub"), parent="task"),
    ev.ToolResult(block="task", text="Three.", native=SECRET),
    ev.Native(SECRET),
    ev.Notice("Trying again."),
    *message(
        "m2",
        ev.ReasoningStart("thought", "m2"),
        ev.ReasoningDelta("thought", "Still "),
        ev.BlocksWithdrawn(["lost"]),
        ev.TextStart("draft", "m2"),
        ev.TextDelta("draft", "Draft"),
        ev.ToolCallStart("late", "m2"),
        ev.ToolCallDelta("late", '{"q":"rain"}'),
        ev.TextEnd("draft", "Final.", "complete", replaced=True),
        ev.ReasoningDelta("thought", "thinking."),
        ev.ReasoningEnd("thought", "Still thinking.", "complete", native=SECRET),
        _call_end("late", "search", '{"q":"rain"}', {"q": "rain"}),
        ev.ToolResult(block="late", text="Found."),
        ev.ToolCallStart("free", "m2", name="pat"),
        ev.ToolCallDelta("free", "first try"),
        _call_end("free", "patch", "*** not JSON", None, replaced=True),
        ev.ToolResult(block="free", text="Patched."),
        ev.ToolResult(text="Stray."),
        *block("no", "I cannot.", "refusal", "m2"),
    ),
    ev.TurnEnd(usage=ev.Usage(3, 4)),
]
