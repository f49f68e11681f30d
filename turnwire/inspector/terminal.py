"""Lays reports and comparisons out as lines of coloured spans. The caller makes them harmless and prints them."""

import textwrap
from collections.abc import Iterable, Iterator

from turnwire.blocks.events import Usage, counts_only, to_dict
from turnwire.inspector.compare import Comparison, Difference
from turnwire.inspector.diff import Diff
from turnwire.inspector.outline import BlockOutline, MessageOutline, NoticeOutline, OutlineRow, rows
from turnwire.inspector.report import PlacedFinding, StreamReport, alike
from turnwire.inspector.requests import RequestReport
from turnwire.inspector.trace import Place

Span = tuple[str, str | None]
"""Text and its colour."""
Line = list[Span]

QUIET = "bright_black"
_KIND_COLOURS = {"text": "green", "reasoning": "magenta", "refusal": "red", "tool_call": "cyan"}
_USAGE_WORDS = {"input": "in", "output": "out", "cache_read": "cached", "cache_write": "written to the cache"}
_INDENT = "    "
_DEEPEST = 6
_MOST_STRETCHES = 8


def report_lines(report: StreamReport, width: int) -> Iterator[Line]:
    yield [(report.source, "bold"), (f"  {report.request}" if report.request else "", None)]
    yield [(report.dialect or "no dialect", "blue"), (dotted(["", *totals(report)]), QUIET)]
    if report.relative_to:
        yield [(f"Lines and bytes count in {report.relative_to}.", QUIET)]
    yield []
    for row in rows(report.messages, report.notices):
        indent = _INDENT * min(row.depth, _DEEPEST)
        lines = _row(row, width - len(indent))
        yield from ([(indent, None), *line] for line in lines) if indent else lines
        if not row.depth and (row.is_end or isinstance(row.item, NoticeOutline)):
            yield []
    for group in alike(report.findings):
        yield from _finding(group, "✗", "red", width)
    for group in alike(report.remarks):
        yield from _finding(group, "○", "yellow", width)
    yield [verdict(len(report.findings))]


def request_lines(report: RequestReport, width: int) -> Iterator[Line]:
    model = report.model[:width] if report.model else "no model (give --model)"
    yield [(report.source, "bold")]
    yield [(report.dialect, "blue"), (f" · request · {report.vendor or 'no vendor (give --vendor)'} · {model}", None)]
    yield []
    for notes, mark, colour in ((report.findings, "✗", "red"), (report.remarks, "○", "yellow")):
        for note in notes:
            yield [(f"{mark} {note.kind}", colour), (f" · {note.path or 'the body'}", QUIET)]
            for line in textwrap.wrap(note.text, width - len(_INDENT), break_long_words=False, break_on_hyphens=False):
                yield [(_INDENT + line, None)]
            yield []
    yield [verdict(len(report.findings))]


def comparison_lines(comparison: Comparison, width: int) -> Iterator[Line]:
    yield [("A ", "red"), (comparison.a, "bold")]
    yield [("B ", "green"), (comparison.b, "bold")]
    yield []
    for difference in comparison.differences:
        yield from _difference(difference, width)
    for detail in comparison.details:
        yield [("○ " + _clip(detail.text, 2 * width), QUIET)]
    if comparison.details:
        yield []
    if comparison.differences:
        yield [(f"{counted(len(comparison.differences), 'difference')} in meaning", "red")]
    else:
        yield [("✓ The same in meaning", "green")]


def verdict(findings: int) -> Span:
    return (counted(findings, "finding"), "red") if findings else ("✓ No findings", "green")


def totals(report: StreamReport) -> list[str]:
    """The figures of a whole stream, in words."""
    figures = [f"HTTP {report.status}"] if report.status else []
    figures += [counted(report.size, "byte"), counted(report.frames, "frame"), counted(report.events, "event")]
    figures += [f"{report.seconds:.2f} s"] if report.seconds is not None else []
    return figures + tokens(report.usage) + ([f"${report.cost_usd:.4f}"] if report.cost_usd else [])


def tokens(usage: Usage | None) -> list[str]:
    counts = {name.removesuffix("_tokens"): count for name, count in to_dict(counts_only(usage) or Usage()).items()}
    return [f"{n:,} {_USAGE_WORDS.get(name, name)}" for name, n in counts.items() if n or name in ("input", "output")]


def paragraph(text: str, width: int, colour: str | None = None) -> Iterator[Line]:
    """A text, indented and wrapped. Past eight lines its middle is left out."""
    for line in textwrap.wrap(_clip(text, 8 * width), width - len(_INDENT), break_on_hyphens=False):
        yield [(_INDENT + line, colour)]


def _row(row: OutlineRow, width: int) -> Iterator[Line]:
    match row.item:
        case MessageOutline() as message:
            yield _message_end(message) if row.is_end else _message_start(message)
        case BlockOutline() as block:
            yield from _block(block, width)
        case NoticeOutline() as notice:
            yield [(f"{'↺' if notice.retry else '!'} {_clip(notice.text, width - 2)}", "yellow")]


def _message_start(message: MessageOutline) -> Line:
    role = f"subagent of {message.parent}" if message.parent else None
    facts = dotted(["", message.native_id, role, *_extent(message.start, message.end)])
    return [("◆ ", QUIET), (message.model or "message", "bold"), (facts, QUIET)]


def _message_end(message: MessageOutline) -> Line:
    stop: str = message.stop or "no stop reason"
    if message.native_stop not in (None, stop):
        stop += f" ({message.native_stop})"
    is_usual = message.stop in ("end", "tool_use", None)
    return [("◇ ", QUIET), (stop, None if is_usual else "yellow"), (dotted(["", *tokens(message.usage)]), QUIET)]


def _block(block: BlockOutline, width: int) -> Iterator[Line]:
    colour = _KIND_COLOURS[block.kind]
    status = "withdrawn" if block.withdrawn else block.status
    facts = ["", block.id, counted(block.deltas, "delta"), *_extent(block.start, block.end)]
    yield [
        (f"  {block.block} ", QUIET),
        (_clip(block.title, width), colour),
        (" · ", QUIET),
        (status, QUIET if status == "complete" else "red"),
        (dotted(facts), QUIET),
    ]
    if block.text:
        yield [("  │ ", colour), (_clip(block.text, width - 4), None)]
    if result := block.result:
        held: list[Span] = [(result.text, None)] if result.text else []
        held += [(part.title, "blue") for part in result.parts]
        for text, tint in held or [("empty result", QUIET)]:
            yield [("  ↳ ", "red" if result.is_error else "blue"), (_clip(text, width - 4), tint)]


def _finding(group: list[PlacedFinding], mark: str, colour: str, width: int) -> Iterator[Line]:
    first = group[0]
    more = f"{len(group) - 1:,} more up to line {group[-1].line}" if len(group) > 1 else None
    where = dotted(["", f"line {first.line}, byte {first.offset}", first.block, more])
    yield [(f"{mark} {first.kind}", colour), (where, QUIET)]
    yield from _explanation(first.text, first.diff, ("deltas  ", "snapshot"), width)


def _difference(difference: Difference, width: int) -> Iterator[Line]:
    sides = {"A": difference.a, "B": difference.b}
    places = [f"{side} line {place.line}, byte {place.offset}" for side, place in sides.items() if place]
    yield [(f"≠ {difference.kind}", "red"), (dotted(["", *places]), QUIET)]
    yield from _explanation(difference.text, difference.diff, ("A", "B"), width)


def _explanation(text: str, diff: Diff | None, labels: tuple[str, str], width: int) -> Iterator[Line]:
    yield from paragraph(text, width)
    stretches = diff.stretches if diff else ()
    for each in stretches[:_MOST_STRETCHES]:
        room = max(width - len(_INDENT + labels[0] + each.before + each.after) - 3, 40)
        for label, changed, colour in zip(labels, (each.removed, each.added), ("red", "green"), strict=True):
            yield [
                (f"{_INDENT}{label} │ ", colour),
                (_clip(each.before, width), None),
                (_clip(changed, room), colour),
                (_clip(each.after, width), None),
            ]
    if (left := len(stretches) - _MOST_STRETCHES) > 0:
        yield [(f"{_INDENT}and {counted(left, 'more change')}, which --json and --html show", QUIET)]
    yield []


def _extent(start: Place, end: Place) -> list[str]:
    lines = f"line {start.line}" if start.line == end.line else f"lines {start.line}-{end.line}"
    return [lines] if start.seconds is None else [lines, f"{start.seconds:.2f}-{end.seconds:.2f} s"]


def _clip(text: str, width: int) -> str:
    """One line, with the middle left out: where a text stops tells as much as how it begins."""
    if len(text) > width:
        tail = width // 3
        text = f"{text[: width - tail - 3]} … {text[-tail:]}"
    return text.replace("\n", "↵").replace("\t", "→")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def dotted(facts: Iterable[str | None]) -> str:
    return " · ".join([fact for fact in facts if fact is not None])
