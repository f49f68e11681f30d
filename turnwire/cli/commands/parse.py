"""`turnwire parse`: a recorded or piped stream, as events."""

import codecs
import sys
from collections.abc import Iterator
from itertools import chain

import click
from msgspec.structs import replace

from turnwire.adapters.registry import Detector, parser
from turnwire.adapters.wire import wire_of
from turnwire.blocks.events import Event, MessageStart, Notice, StreamEnd
from turnwire.classification.failure import Failure, provider_failure
from turnwire.cli.errors import FAILED, CommandError
from turnwire.cli.render import printer

_CHUNK = 64 * 1024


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
    """Show the blocks of a stream, from a file or stdin.

    Exits with 1 if the stream failed, and 2 for bad usage.
    """
    out = printer(as_json)
    chunks = _chunks(file)
    head, detected = _head(chunks, wait=dialect is None)
    if not (dialect := dialect or detected):
        out.show([StreamEnd(_undetected(head))])
        sys.exit(FAILED)
    batches = _batches(dialect, chain([head], chunks))
    if detected and detected != dialect:
        batches = _doubted(batches, detected, keep_notices=as_json)
    for batch in batches:
        out.show(batch)
        if batch and isinstance(end := batch[-1], StreamEnd) and end.failure:
            sys.exit(FAILED)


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


def _batches(dialect: str, chunks: Iterator[bytes]) -> Iterator[list[Event]]:
    reader = parser(dialect)
    yield from map(reader.feed, chunks)
    yield reader.close()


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
