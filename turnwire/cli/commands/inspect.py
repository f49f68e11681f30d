"""`turnwire inspect`: what went wrong in a stream, or how two streams differ."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import click
import msgspec

from turnwire.adapters.wire import dialects
from turnwire.cli.errors import FAILED, CommandError
from turnwire.cli.escaping import printable, printable_json
from turnwire.inspector.capture import BadInput, Capture
from turnwire.inspector.compare import compare
from turnwire.inspector.files import read_file, read_path
from turnwire.inspector.report import StreamReport, report
from turnwire.inspector.terminal import Line, comparison_lines, report_lines
from turnwire.inspector.trace import Trace

_NARROWEST, _WIDEST = 60, 160


@click.command("inspect")
@click.argument("files", metavar="[FILE|-] [OTHER]", nargs=-1)
@click.option("--dialect", type=click.Choice(dialects()), metavar="NAME", help="Detected if left out.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each stream or comparison.")
@click.option("--html", type=click.Path(dir_okay=False, path_type=Path), metavar="OUT", help="Also write a page.")
@click.option("--strict", is_flag=True, help="Exit with 1 on a finding, or on a difference in meaning.")
@click.option("--db", metavar="PATH|URL", help="Read a stored turn instead of a file.")
@click.option("--session", metavar="ID", help="The stored turn's session.")
@click.option("--turn", metavar="ID", help="The stored turn. By default, the latest.")
def command(
    files: tuple[str, ...],
    dialect: str | None,
    as_json: bool,
    html: Path | None,
    strict: bool,
    db: str | None,
    session: str | None,
    turn: str | None,
) -> None:
    """Say what went wrong in a stream, or how two differ.

    A file may be a response's body, the output of curl -i, JSON lines, a CLI's log, a VCR cassette or a HAR file.
    """
    if bool(db) != bool(session) or (turn and not db):
        raise click.UsageError("A stored turn needs both --db and --session.")
    if len(files) + bool(db) not in (1, 2) or files.count("-") > 1:
        raise click.UsageError("Give one stream to inspect, or two to compare.")
    try:
        traces = [[Trace(_stored(db, session, turn))]] if db and session else []
        traces += [[Trace(capture, dialect) for capture in _read(file)] for file in files]
    except BadInput as error:
        raise CommandError(error) from error
    reports = [[report(trace) for trace in side] for side in traces]
    if html:
        streams = [pair for side in zip(traces, reports, strict=True) for pair in zip(*side, strict=True)]
        _write_page(html, streams, inputs=[*files, db or "-"])
    show = _show_reports if len(reports) == 1 else _show_comparisons
    if show(*reports, as_json=as_json) and strict:
        sys.exit(FAILED)


def _read(file: str) -> list[Capture]:
    try:
        return read_file(sys.stdin.buffer, "stdin") if file == "-" else read_path(Path(file))
    except OSError as error:
        raise CommandError(f"Cannot read {error.filename or file}: {error.strerror}.") from error


def _stored(db: str, session: str, turn: str | None) -> Capture:
    import asyncio

    from turnwire.inspector.stored import read_turn

    return asyncio.run(read_turn(db, session, turn))


def _write_page(out: Path, streams: list[tuple[Trace, StreamReport]], *, inputs: Sequence[str]) -> None:
    from turnwire.inspector.page import page

    if out.exists() and any(Path(each).exists() and out.samefile(each) for each in inputs):
        raise CommandError(f"--html would overwrite {out}, which is being inspected.")
    try:
        out.write_bytes(page(streams).encode())
    except OSError as error:
        raise CommandError(f"Cannot write {out}: {error.strerror}.") from error


def _show_reports(reports: list[StreamReport], *, as_json: bool) -> bool:
    """Returns whether there was a finding."""
    if as_json:
        _print_json(reports)
    else:
        _print(report_lines(each, _width()) for each in reports)
    return any(each.findings for each in reports)


def _show_comparisons(a: list[StreamReport], b: list[StreamReport], *, as_json: bool) -> bool:
    """Returns whether there was a difference."""
    comparisons = list(compare(a, b))
    if as_json:
        _print_json(comparisons)
    else:
        _print(comparison_lines(each, _width()) for each in comparisons)
    return any(each.differences for each in comparisons)


def _width() -> int:
    return min(max(shutil.get_terminal_size((120, 24)).columns, _NARROWEST), _WIDEST)


def _print_json(values: Sequence[object]) -> None:
    click.echo(printable_json(msgspec.json.Encoder().encode_lines(values).decode()).encode(), nl=False)


def _print(sections: Iterable[Iterator[Line]]) -> None:
    coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    text = "\n\n".join("\n".join(_paint(line, coloured) for line in lines) for lines in sections)
    click.echo(text.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding))


def _paint(line: Line, coloured: bool) -> str:
    """Every span passes through here, and none can begin a line, so a stream cannot forge one of ours."""
    pieces = []
    for text, colour in line:
        text = printable(text.replace("\n", "↵"))
        if coloured and colour and text:
            text = click.style(text, bold=True) if colour == "bold" else click.style(text, fg=colour)
        pieces.append(text)
    return "".join(pieces)
