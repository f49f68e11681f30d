"""`turnwire inspect`: what went wrong in a stream, how two streams differ, or why an API would refuse a request."""

import atexit
import gc
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from turnwire.adapters.wire import wire_of
from turnwire.blocks.jsontext import encodable
from turnwire.cli.errors import FAILED, CommandError, ending_on
from turnwire.cli.painting import show
from turnwire.inspector.compare import Comparison, compare
from turnwire.inspector.inputs import judged, reports_of
from turnwire.inspector.report import StreamReport
from turnwire.inspector.requests import RequestFile, requests_in
from turnwire.inspector.terminal import comparison_lines, report_lines, request_lines
from turnwire.inspector.trace import Trace
from turnwire.recording.capture import MAX_SIZE, BadInput, Capture
from turnwire.recording.files import beside, captures_in, decoded

_HOW_MANY = "Give one stream to inspect, or two to compare."


@click.command("inspect")
@click.argument("files", metavar="[FILE|-] [OTHER]...", nargs=-1)
@click.option("--dialect", type=lambda name: wire_of(name).dialect, metavar="NAME", help="Detected if left out.")
@click.option("--vendor", metavar="NAME", help="Who serves a request, such as groq. By default, the dialect's maker.")
@click.option("--model", metavar="NAME", help="A request's model, if its body names none.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each stream, request or comparison.")
@click.option("--html", type=click.Path(dir_okay=False, path_type=Path), metavar="OUT", help="Also write a page.")
@click.option("--strict", is_flag=True, help="Exit with 1 on a finding, or on a difference in meaning.")
@click.option("--db", metavar="PATH|URL", help="Read a stored turn instead of a file.")
@click.option("--session", metavar="ID", help="The stored turn's session.")
@click.option("--turn", metavar="ID", help="The stored turn. By default, the latest.")
def command(
    files: tuple[str, ...],
    dialect: str | None,
    vendor: str | None,
    model: str | None,
    as_json: bool,
    html: Path | None,
    strict: bool,
    db: str | None,
    session: str | None,
    turn: str | None,
) -> None:
    """Say what went wrong in a stream, how two differ, or why an API would refuse a request.

    A file may be a response's body, the output of curl -i, a HAR file or a VCR cassette, a CLI's output or its own
    transcript, a session's export, or a log with a stream in it. It may also be the JSON body of a request. Given
    several requests, it says where each one breaks the cached prefix of the one before.
    """
    if bool(db) != bool(session) or (turn and not db):
        raise click.UsageError("A stored turn needs both --db and --session.")
    if not (files or db) or files.count("-") > 1:
        raise click.UsageError(_HOW_MANY)
    if gc.isenabled():  # Every frame and event is kept to the end, so collecting would only walk them over and over.
        gc.disable()
        click.get_current_context().call_on_close(_collect_again)
    with ending_on(BadInput):
        inputs = [[_stored(db, session, turn)]] if db and session else []
        read = [_read(file, dialect) for file in files]
        inputs += (captures for captures, requests in read if not requests)
        requests = [request for _, each in read for request in each]
        if requests and (inputs or html):
            raise CommandError(
                f"{requests[0].source} is a request. Only streams can be compared, or written as a page."
            )
        if requests:
            verdicts = judged(requests, dialect, vendor, model)
            show(verdicts, request_lines, as_json=as_json)
            sys.exit(FAILED if strict and any(each.findings for each in verdicts) else 0)
        if len(inputs) > 2:
            raise click.UsageError(_HOW_MANY)
        if vendor or model:
            raise click.UsageError("--vendor and --model are for a request, and this input is none.")
        sides = [reports_of(captures, dialect) for captures in inputs]
    reports = [[report for _, report in side] for side in sides]
    comparisons = list(compare(*reports)) if len(reports) == 2 else []
    if html:
        _write_page(html, sides, comparisons, inputs=[*files, db or "-"])
    if len(reports) == 1:
        show(reports[0], report_lines, as_json=as_json)
        is_faulty = any(each.findings for each in reports[0])
    else:
        show(comparisons, comparison_lines, as_json=as_json)
        is_faulty = any(each.differences for each in comparisons)
    if strict and is_faulty:
        sys.exit(FAILED)


def _collect_again() -> None:
    """Turn the collector back on, without the walks over all that was made that would follow now and at the exit."""
    gc.freeze()
    gc.unfreeze()
    gc.enable()
    atexit.unregister(gc.freeze)
    atexit.register(gc.freeze)


def _read(file: str, dialect: str | None) -> tuple[list[Capture], list[RequestFile]]:
    """A file holds either replies or requests."""
    source = "stdin" if file == "-" else encodable(file)
    try:
        with click.open_file(file, "rb") as opened:
            data, relative_to = decoded(opened.read(MAX_SIZE + 1), source)
        if requests := requests_in(data, source, has_dialect=bool(dialect)):
            return [], requests
        captures = captures_in(data, relative_to, source)
        return captures if file == "-" else beside(Path(file), captures), []
    except OSError as error:
        raise CommandError(f"Cannot read {error.filename or file}: {error.strerror}.") from error


def _stored(db: str, session: str, turn: str | None) -> Capture:
    import asyncio

    from turnwire.inspector.stored import read_turn

    return asyncio.run(read_turn(db, session, turn))


def _write_page(
    out: Path, sides: list[list[tuple[Trace, StreamReport]]], comparisons: list[Comparison], *, inputs: Sequence[str]
) -> None:
    from turnwire.inspector.page import page

    if out.exists() and any(Path(each).exists() and out.samefile(each) for each in inputs):
        raise CommandError(f"--html would overwrite {out}, which is being inspected.")
    try:
        out.write_bytes(page(sides, comparisons).encode())
    except OSError as error:
        raise CommandError(f"Cannot write {out}: {error.strerror}.") from error
