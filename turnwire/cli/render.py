"""Shows events on a terminal as they arrive.

    ◆ claude-sonnet-4-6
    ┌ 1 call weather
    │ {"city": "Oslo"}
    └
    ◇ tool_use · 412 in · 18 out
    ┌ result of 1 call weather
    │ Rain
    └
    ✓ done

Nothing is redrawn, so a pipe gets what a terminal gets, without the colour. Every line of a block is behind a bar,
so that a model cannot forge one of ours.
"""

import itertools
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TextIO

import click
import msgspec

from turnwire.blocks import events as ev
from turnwire.blocks.jsontext import dumps
from turnwire.cli.escaping import one_line, printable, printable_json

_COLOURS = {"text": "green", "reasoning": "magenta", "refusal": "red", "tool_call": "cyan"}
_QUIET = "bright_black"
_EARLY_STOPS = {"length": "cut by the token limit", "filtered": "stopped by a filter", "refusal": "refused"}
_INDENT = "    "


class JsonLines:
    """One event a line, in UTF-8."""

    def show(self, events: Iterable[ev.Event]) -> None:
        lines = msgspec.json.Encoder().encode_lines(events).decode()
        sys.stdout.buffer.write(printable_json(lines).encode())
        sys.stdout.buffer.flush()


@dataclass(slots=True, eq=False)
class _Box:
    """A block, or anything else that is drawn like one."""

    label: str
    colour: str
    indent: str = ""
    name: str | None = None
    held: list[str] = field(default_factory=list)
    """Deltas that came while another block was being shown."""

    @property
    def title(self) -> str:
        return f"{self.label} {self.name}" if self.name else self.label


class Renderer:
    """Draws any run of events, even one that begins in the middle of a block."""

    def __init__(self, out: TextIO | None = None, *, failures: TextIO | None = None) -> None:
        self._out = out or sys.stdout
        self._failures = failures or self._out
        plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
        self._coloured = not plain and self._out.isatty() and self._failures.isatty()
        self._pieces: list[str] = []
        self._blocks: dict[str, _Box] = {}
        self._numbers = itertools.count(1)
        self._indents: dict[str, str] = {}  # By message.
        self._current: _Box | None = None  # The box that the last line belongs to.
        self._last_fed: _Box | None = None
        self._bar = ""
        self._mid_line = False

    def show(self, events: Iterable[ev.Event]) -> None:
        """Draw the events, and flush."""
        for event in events:
            if isinstance(event, ev.BlockDelta):
                self._delta(event)
            else:
                self._draw(event)
        self._flush(self._out)

    def _draw(self, event: ev.Event) -> None:
        match event:
            case ev.BlockStart():
                name = event.name if isinstance(event, ev.ToolCallStart) else None
                self._open(self._add_block(event.block, event.kind, name, self._indents.get(event.message, "")))
            case ev.BlockEnd():
                self._block_end(event)
            case ev.MessageStart():
                self._message_start(event)
            case ev.MessageEnd():
                stop = _EARLY_STOPS.get(event.stop or "") or event.stop or "no stop reason"
                colour = "yellow" if event.stop in _EARLY_STOPS else _QUIET
                self._line("◇", [stop, *_usage(event.usage)], colour, self._indents.pop(event.message, ""))
            case ev.ToolResult():
                self._result(event)
            case ev.BlocksWithdrawn():
                self._line("↺", ["withdrawn: " + ", ".join(map(self._title, event.blocks))], "yellow")
            case ev.Notice():
                self._line("!", [event.text], "yellow")
            case ev.ToolProgress():
                self._whole(_Box("progress", "yellow"), str(event.data))
            case ev.Feedback():
                self._whole(_Box("feedback to the model", "yellow"), event.text)
            case ev.Native(message=str(message), data={"type": str(name)}):
                self._line("·", [f"{name} block"], _QUIET, self._indents.get(message, ""))
            case ev.TurnStart(input=str(text)) | ev.Steered(input=str(text)):
                self._whole(_Box("user", "blue"), text)
            case ev.TurnStart(input=list(parts)) | ev.Steered(input=list(parts)):
                self._whole(_Box("user", "blue"), "\n".join(map(_part, parts)))
            case ev.StreamEnd() | ev.TurnEnd():
                self._ending(event)

    def _message_start(self, event: ev.MessageStart) -> None:
        parent = self._blocks.get(event.parent or "")
        self._indents[event.message] = indent = parent.indent + _INDENT if parent else ""
        role = f"subagent of {self._title(event.parent)}" if event.parent else ""
        self._line("◆", [event.model or "assistant", role], _QUIET, indent)

    def _add_block(self, block: str, kind: ev.Kind, name: str | None = None, indent: str = "") -> _Box:
        label = f"{next(self._numbers)} {kind.removeprefix('tool_')}"
        self._blocks[block] = box = _Box(label, _COLOURS[kind], indent, name)
        return box

    def _delta(self, event: ev.BlockDelta) -> None:
        box = self._blocks.get(event.block) or self._add_block(event.block, event.kind)
        if box is self._current:
            self._write(event.delta)
        else:
            box.held.append(event.delta)
            # Blocks that take turns would shred each other, so one cuts in only with two deltas in a row.
            if box is self._last_fed or self._current is None:
                self._resume(box)
        self._last_fed = box

    def _block_end(self, event: ev.BlockEnd) -> None:
        box = self._blocks.get(event.block)
        is_new = box is None
        box = box or self._add_block(event.block, event.kind)
        named_late = False
        if isinstance(event, ev.ToolCallEnd) and event.name and event.name != box.name:
            box.name, named_late = event.name, True
        if event.replaced or is_new:
            self._open(box, "├", "replaced by" if event.replaced else "")
            self._write(event.text)
        elif box.held:
            self._resume(box)
        notes = [f"end of {box.title}"] if named_late or box is not self._current else []
        if event.status == "cut":
            notes.append("cut")
        if isinstance(event, ev.TextEnd) and event.citations:
            notes.append(f"citations: {len(event.citations)}")
        self._line("└", notes, box.colour, box.indent)

    def _result(self, event: ev.ToolResult) -> None:
        call = self._blocks.get(event.block or "")
        title = f"{'error from' if event.is_error else 'result of'} {call.title if call else event.id or 'a call'}"
        box = _Box(title, "red" if event.is_error else "blue", call.indent if call else "")
        notes = [_part(part) for part in event.parts or ()]
        if event.truncated:
            notes.append("truncated on the wire")
        if event.shown is not None:
            notes.append("the model was shown other text")
        self._whole(box, event.text, notes)

    def _ending(self, event: ev.StreamEnd | ev.TurnEnd) -> None:
        if event.structured_output is not None:
            self._whole(_Box("structured output", "green"), dumps(event.structured_output))
        totals = _usage(event.usage) + ([f"${event.cost_usd:.4f}"] if event.cost_usd is not None else [])
        if isinstance(event, ev.TurnEnd) and event.continues:
            self._line("↻", [str(event.failure), "a successor goes on", *totals], "yellow")
        elif failure := event.failure:
            self._leave()
            self._flush(self._out)
            wait = f"retry after {failure.retry_after:g} s" if failure.retry_after else ""
            self._line("✗", [str(failure), f"HTTP {failure.status}" if failure.status else "", wait, *totals], "red")
            self._flush(self._failures)
        elif isinstance(event, ev.TurnEnd) and event.waiting:
            for call in event.waiting:
                self._line("?", [f"{self._title(call.block)} waits for {call.kind}", call.prompt], "yellow")
        else:
            self._line("✓", ["done", *totals], "green")

    def _title(self, block: str) -> str:
        return self._blocks[block].title if block in self._blocks else block

    def _whole(self, box: _Box, text: str, notes: Iterable[str] = ()) -> None:
        self._open(box)
        self._write(text)
        self._line("└", notes, box.colour, box.indent)

    def _open(self, box: _Box, corner: str = "┌", note: str = "") -> None:
        self._line(corner, [box.title, note], box.colour, box.indent)
        self._current = box
        self._bar = box.indent + self._paint("│ ", box.colour)
        box.held = []

    def _resume(self, box: _Box) -> None:
        text = "".join(box.held)
        self._open(box, "├", "continued")
        self._write(text)

    def _write(self, text: str) -> None:
        """Add text to the current box."""
        if not text:
            return
        text = printable(text)
        body = text.removesuffix("\n")
        start = "" if self._mid_line else self._bar
        self._mid_line = len(body) == len(text)
        self._pieces += (start, body.replace("\n", "\n" + self._bar), "" if self._mid_line else "\n")

    def _line(self, mark: str, facts: Iterable[str], colour: str, indent: str = "") -> None:
        self._leave()
        self._pieces += (indent, self._paint(one_line(f"{mark} {' · '.join(filter(None, facts))}"), colour), "\n")

    def _leave(self) -> None:
        if self._mid_line:
            self._pieces.append("\n")
        self._current, self._mid_line = None, False

    def _paint(self, text: str, colour: str) -> str:
        return click.style(text, fg=colour) if self._coloured else text

    def _flush(self, stream: TextIO) -> None:
        text, self._pieces = "".join(self._pieces), []
        encoding = stream.encoding or "utf-8"
        stream.write(text.encode(encoding, "replace").decode(encoding))
        stream.flush()


Printer = JsonLines | Renderer


def printer(as_json: bool) -> Printer:
    """Where a command that has `--json` sends its events."""
    return JsonLines() if as_json else Renderer(failures=sys.stderr)


def _usage(usage: ev.Usage | None) -> list[str]:
    if usage is None:
        return []
    details = {"cached": usage.cache_read_tokens, "reasoning": usage.reasoning_tokens}
    counts = {"in": usage.input_tokens, "out": usage.output_tokens} | {name: n for name, n in details.items() if n}
    return [f"{count:,} {name}" for name, count in counts.items() if count is not None]


def _part(part: ev.Json) -> str:
    return str(part.get("text") or f"[{part.get('name') or part.get('media_type') or part.get('type')}]")
