"""`turnwire inspect`: what went wrong in a stream, how two streams differ, or why an API would refuse a request."""

import io
import json
import re
import sys
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click
import msgspec

from turnwire.adapters.wire import wire_of
from turnwire.blocks.jsontext import decode_leniently, encodable
from turnwire.cli.errors import FAILED, CommandError, ending_on
from turnwire.cli.painting import show
from turnwire.inspector.compare import compare
from turnwire.inspector.report import StreamReport, report
from turnwire.inspector.terminal import Line, comparison_lines, report_lines
from turnwire.inspector.trace import Trace
from turnwire.recording.capture import GZIP, MAX_SIZE, BadInput, Capture, check_size, inflate
from turnwire.recording.files import read_file, read_path

_SNIFFED = 64 * 1024
_JSON_OBJECT = re.compile(r'\s*\{(?!\s*"log")')  # A HAR file is too large to parse twice.
_REQUEST_START = re.compile(r'\s*\{[^{[]*?"(messages|contents|input)"\s*:\s*["[]')


class RequestFile(msgspec.Struct):
    source: str
    body: dict[str, Any]
    dialect: str


class RequestReport(msgspec.Struct):
    source: str
    dialect: str
    vendor: str | None
    model: str | None
    findings: list[dict[str, str]]


@click.command("inspect")
@click.argument("files", metavar="[FILE|-] [OTHER]", nargs=-1)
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

    A file may be a response's body, the output of curl -i, JSON lines, a CLI's log, a VCR cassette or a HAR file.
    It may also be the JSON body of a request.
    """
    if bool(db) != bool(session) or (turn and not db):
        raise click.UsageError("A stored turn needs both --db and --session.")
    if len(files) + bool(db) not in (1, 2) or files.count("-") > 1:
        raise click.UsageError("Give one stream to inspect, or two to compare.")
    with ending_on(BadInput):
        traces = [[Trace(_stored(db, session, turn))]] if db and session else []
        inputs = [_read(file) for file in files]
        traces += [[Trace(capture, dialect) for capture in each] for each in inputs if isinstance(each, list)]
    if request := next((each for each in inputs if isinstance(each, RequestFile)), None):
        if traces or len(inputs) > 1 or html:
            raise CommandError(f"{request.source} is a request. Only streams can be compared, or written as a page.")
        verdict = _judge(request, dialect or request.dialect, vendor, model)
        show([verdict], _request_lines, as_json=as_json)
        sys.exit(FAILED if strict and verdict.findings else 0)
    if vendor or model:
        raise click.UsageError("--vendor and --model are for a request, and this input is none.")
    reports = [[report(trace) for trace in side] for side in traces]
    if html:
        sides = [list(zip(*side, strict=True)) for side in zip(traces, reports, strict=True)]
        _write_page(html, sides, inputs=[*files, db or "-"])
    if len(reports) == 1:
        show(reports[0], report_lines, as_json=as_json)
        is_faulty = any(each.findings for each in reports[0])
    else:
        comparisons = list(compare(*reports))
        show(comparisons, comparison_lines, as_json=as_json)
        is_faulty = any(each.differences for each in comparisons)
    if strict and is_faulty:
        sys.exit(FAILED)


def _read(file: str) -> list[Capture] | RequestFile:
    source = "stdin" if file == "-" else encodable(file)
    try:
        with click.open_file(file, "rb") as opened:
            data = opened.read(MAX_SIZE + 1)
        check_size(len(data), source)
        if request := _request_in(inflate(data, source) if data.startswith(GZIP) else data, source):
            return request
        # A pipe can be read only once, and has no timing beside it.
        return read_path(Path(file)) if file != "-" and Path(file).is_file() else read_file(io.BytesIO(data), source)
    except OSError as error:
        raise CommandError(f"Cannot read {error.filename or file}: {error.strerror}.") from error


def _request_in(data: bytes, source: str) -> RequestFile | None:
    encoding = json.detect_encoding(data)
    head = data[:_SNIFFED].decode(encoding, "replace")
    if not _JSON_OBJECT.match(head):
        return None
    try:
        body = decode_leniently(data.decode(encoding))
    except (ValueError, RecursionError) as error:
        if _REQUEST_START.match(head) and '"type"' not in head.partition("[")[0]:  # Frames have a type.
            raise BadInput(f"{source} begins as a request, but is not one JSON object: {error}.") from error
        return None
    from turnwire.testing.referee.detection import dialect_of  # A stream, the usual input, needs no referee.

    dialect = dialect_of(body)
    return RequestFile(source, body, dialect) if dialect else None


def _judge(request: RequestFile, dialect: str, vendor: str | None, model: str | None) -> RequestReport:
    from turnwire.testing.referee.verdict import DIALECTS, check_request, vendor_of

    if dialect not in DIALECTS:
        raise CommandError(f"A request can be checked in {', '.join(DIALECTS)}; not in {dialect}.")
    named = request.body.get("model") or request.body.get("modelId")
    model = model or (named if isinstance(named, str) else None)
    found = check_request(dialect, request.body, vendor, model=model)
    findings = [{"kind": each.kind, "path": encodable(each.path), "text": encodable(each.text)} for each in found]
    return RequestReport(
        request.source, dialect, encodable(vendor_of(dialect, vendor, model or "")) or None, encodable(model), findings
    )


def _request_lines(verdict: RequestReport, width: int) -> Iterator[Line]:
    model = verdict.model[:width] if verdict.model else "no model (give --model)"
    yield [(verdict.source, "bold")]
    yield [(verdict.dialect, "blue"), (f" · request · {verdict.vendor or 'no vendor (give --vendor)'} · {model}", None)]
    yield []
    for finding in verdict.findings:
        yield [(f"✗ {finding['kind']}", "red"), (f" · {finding['path'] or 'the body'}", "bright_black")]
        for line in textwrap.wrap(finding["text"], width - 4, break_long_words=False, break_on_hyphens=False):
            yield [(f"    {line}", None)]
        yield []
    count = len(verdict.findings)
    yield [(f"{count} finding{'s' * (count > 1)}", "red")] if count else [("✓ No findings", "green")]


def _stored(db: str, session: str, turn: str | None) -> Capture:
    import asyncio

    from turnwire.inspector.stored import read_turn

    return asyncio.run(read_turn(db, session, turn))


def _write_page(out: Path, sides: list[list[tuple[Trace, StreamReport]]], *, inputs: Sequence[str]) -> None:
    from turnwire.inspector.page import page

    if out.exists() and any(Path(each).exists() and out.samefile(each) for each in inputs):
        raise CommandError(f"--html would overwrite {out}, which is being inspected.")
    try:
        out.write_bytes(page(sides).encode())
    except OSError as error:
        raise CommandError(f"Cannot write {out}: {error.strerror}.") from error
