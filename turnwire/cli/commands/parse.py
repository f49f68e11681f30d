"""`turnwire parse`: a recorded or piped stream, as events."""

import codecs
import re
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import click
from msgspec.structs import replace

from turnwire.adapters.parsing.parser import Parser
from turnwire.adapters.registry import Detector
from turnwire.adapters.wire import wire_of
from turnwire.blocks.events import Event, MessageStart, Notice, StreamEnd, TurnEnd
from turnwire.blocks.jsontext import encodable
from turnwire.classification.failure import Failure, provider_failure
from turnwire.cli.errors import FAILED, CommandError, ending_on
from turnwire.cli.escaping import one_line
from turnwire.cli.render import printer
from turnwire.recording.capture import BadInput, Capture, check_size, unindented

_CHUNK = 64 * 1024
_QUOTED_LINE = re.compile(r"(?<=: ['\"]).*(?=['\"] is not a line)")


@click.command("parse")
@click.argument("file", metavar="FILE|-")
@click.option(
    "--dialect",
    type=lambda name: wire_of(name).dialect,
    metavar="NAME",
    help="Such as anthropic. Detected if left out.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one event a line.")
def command(file: str, dialect: str | None, as_json: bool) -> None:
    """Show the blocks of a stream, from a file or stdin. It takes every stream that inspect does.

    Exits with 1 if a stream failed, and 2 for bad usage.
    """
    out, has_failed = printer(as_json), False
    with ending_on(BadInput):
        for batch in _read(file, dialect, keep_notices=as_json):
            if batch and isinstance(end := batch[-1], (StreamEnd, TurnEnd)) and end.failure:
                has_failed = True
                message = _QUOTED_LINE.sub(_blanked, end.failure.message)
                batch[-1] = replace(end, failure=replace(end.failure, message=message))
            out.show(batch)
    if has_failed:
        sys.exit(FAILED)


def _blanked(line: re.Match[str]) -> str:
    """A line that is no frame may be the command, with its key, that was pasted above a stream."""
    from turnwire.inspector.blanking import blank_text

    return blank_text(line[0].encode()).decode(errors="replace")


def _read(file: str, dialect: str | None, *, keep_notices: bool) -> Iterator[list[Event]]:
    """A bare stream is shown as it arrives. Anything else has to be whole to be read."""
    chunks = _chunks(file)
    head, detected = _head(chunks, wait=dialect is None)
    if not head.startswith((b"data:", b"event:")):  # The usual input needs none of the readers.
        from turnwire.recording.files import is_bare

        is_pipe = file == "-" or not Path(file).is_file()
        if not (is_pipe and (dialect or detected) and is_bare(head)):
            return _read_whole(file, chain([head], chunks), dialect, keep_notices=keep_notices)
    return _batches(Capture(source=file, body=head), chunks, dialect, detected, keep_notices=keep_notices)


def _read_whole(
    file: str, chunks: Iterable[bytes], dialect: str | None, *, keep_notices: bool
) -> Iterator[list[Event]]:
    from turnwire.recording.events import EVENTS, events_in
    from turnwire.recording.files import beside, captures_in, decoded

    source = "stdin" if file == "-" else encodable(file)
    data = bytearray()
    for chunk in chunks:
        data += chunk
        check_size(len(data), source)
    captures = captures_in(*decoded(bytes(data), source), source)
    for number, capture in enumerate(captures if file == "-" else beside(Path(file), captures), 1):
        for other in capture.passed_over:
            click.echo(one_line(f"Passed over {other}, which holds no reply in a known dialect."), err=True)
        if capture.wire is EVENTS:
            events = events_in(capture)
            yield events
            if not isinstance(events[-1], (StreamEnd, TurnEnd)):
                yield [StreamEnd(provider_failure("PROVIDER_STREAM_CUT", "The events stop before their ending."))]
        elif failure := capture.failure:
            yield [StreamEnd(failure)]
        else:
            prefix = f"{number}-" if len(captures) > 1 else ""
            yield from _batches(capture, (), dialect, capture.dialect(), prefix, keep_notices=keep_notices)


def _chunks(file: str) -> Iterator[bytes]:
    """The input, as fast as it arrives."""
    try:
        with click.open_file(file, "rb") as stream:
            while chunk := stream.read1(_CHUNK):  # type: ignore[attr-defined]
                yield chunk
    except OSError as error:
        raise CommandError(f"Cannot read {file}: {error.strerror}.") from error


def _head(chunks: Iterator[bytes], *, wait: bool) -> tuple[bytes, str | None]:
    """The first bytes and their dialect. With `wait`, as many as it takes to tell."""
    detector = Detector()
    for chunk in chunks:
        if detector.feed(chunk) or not wait:
            break
    return detector.close()


def _undetected(head: bytes) -> Failure:
    start = head.removeprefix(codecs.BOM_UTF8).lstrip()
    if not start:
        return provider_failure("PROVIDER_STREAM_CUT", "The input is empty.")
    if start.startswith(b"<"):
        return provider_failure("PROVIDER_PROTOCOL", "The input is a web page, not a stream.")
    return provider_failure("PROVIDER_PROTOCOL", "The input is not UTF-8 text in a known dialect. Try --dialect.")


def _batches(
    capture: Capture,
    rest: Iterable[bytes],
    given: str | None,
    detected: str | None,
    prefix: str = "",
    *,
    keep_notices: bool,
) -> Iterator[list[Event]]:
    if not (dialect := given or detected):
        return iter([[StreamEnd(_undetected(capture.body))]])
    wire = wire_of(dialect) if given or not capture.wire else capture.wire
    body = unindented(capture.body) if wire.is_cli else capture.body
    chunks = chain((body[at : at + _CHUNK] for at in range(0, len(body), _CHUNK)), rest)
    batches = _parsed(wire.new_parser(prefix=prefix), chunks, capture.damage)
    return _doubted(batches, detected, keep_notices=keep_notices) if detected and detected != dialect else batches


def _parsed(reader: Parser, chunks: Iterable[bytes], damage: Failure | None) -> Iterator[list[Event]]:
    for chunk in chunks:
        yield reader.feed(chunk)
        if reader.closed:
            return
    yield reader.close(damage)


def _doubted(batches: Iterator[list[Event]], detected: str, *, keep_notices: bool) -> Iterator[list[Event]]:
    """Name the likelier dialect if the given one fails."""
    started = False
    for batch in batches:
        started = started or any(isinstance(event, MessageStart) for event in batch)
        if not (started or keep_notices):  # A CLI's parser makes a notice of every foreign line.
            batch = [event for event in batch if not isinstance(event, Notice)]
        if batch and isinstance(end := batch[-1], StreamEnd) and end.failure and end.failure.native is None:
            message = f"{end.failure.message} It looks like {detected}."
            batch[-1] = replace(end, failure=replace(end.failure, message=message))
        yield batch
