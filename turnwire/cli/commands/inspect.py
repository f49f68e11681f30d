"""`turnwire inspect`: what went wrong in a stream, or how two streams differ."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import click
import msgspec

from turnwire.adapters.wire import wire_of
from turnwire.cli.errors import FAILED, CommandError, ending_on
from turnwire.cli.escaping import printable, printable_json
from turnwire.inspector.capture import BadInput, Capture
from turnwire.inspector.compare import compare
from turnwire.inspector.files import read_file, read_path
from turnwire.inspector.report import StreamReport, report
from turnwire.inspector.terminal import Line, comparison_lines, report_lines
from turnwire.inspector.trace import Trace

T = TypeVar("T")
_NARROWEST, _WIDEST = 60, 160


@click.command("inspect")
@click.argument("files", metavar="[FILE|-] [OTHER]", nargs=-1)
@click.option("--dialect", type=lambda name: wire_of(name).dialect, metavar="NAME", help="Detected if left out.")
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
    with ending_on(BadInput):
        traces = [[Trace(_stored(db, session, turn))]] if db and session else []
        traces += [[Trace(capture, dialect) for capture in _read(file)] for file in files]
    reports = [[report(trace) for trace in side] for side in traces]
    if html:
        streams = [pair for side in zip(traces, reports, strict=True) for pair in zip(*side, strict=True)]
        _write_page(html, streams, inputs=[*files, db or "-"])
    if len(reports) == 1:
        _show(reports[0], report_lines, as_json=as_json)
        is_faulty = any(each.findings for each in reports[0])
    else:
        comparisons = list(compare(*reports))
        _show(comparisons, comparison_lines, as_json=as_json)
        is_faulty = any(each.differences for each in comparisons)
    if strict and is_faulty:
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


def _show(results: list[T], lines_of: Callable[[T, int], Iterator[Line]], *, as_json: bool) -> None:
    if as_json:
        click.echo(printable_json(msgspec.json.Encoder().encode_lines(results).decode()).encode(), nl=False)
        return
    width = min(max(shutil.get_terminal_size((120, 24)).columns, _NARROWEST), _WIDEST)
    coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    text = "\n\n".join("\n".join(_paint(line, coloured) for line in lines_of(each, width)) for each in results)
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
