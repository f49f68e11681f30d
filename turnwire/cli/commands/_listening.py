"""What `record`, `replay` and `fake` share: each listens until it is stopped, and says what went wrong."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import click

from turnwire.cli.errors import CommandError
from turnwire.cli.escaping import one_line
from turnwire.cli.signals import on_stop_signals

PORT = click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    metavar="N",
    help="The port to listen on; by default a free one.",
)


@contextmanager
def explained() -> Iterator[None]:
    """A bad file, address or port is one line, not a traceback."""
    try:
        yield
    except OSError as error:
        raise CommandError(f"{error.filename}: {error.strerror}." if error.filename else error.strerror) from error
    except ValueError as error:
        raise CommandError(error) from error


def open_log(path: Path) -> BinaryIO:
    """Unbuffered, so that a test can read a line at once, and private, since it holds prompts."""
    return open(path, "ab", 0, opener=lambda name, flags: os.open(name, flags, 0o600))


def complain(text: str) -> None:
    for line in text.split("\n"):
        click.echo(one_line(line), err=True)


def until_stopped(announcement: str) -> None:
    """Announce readiness only once a signal would be heard."""
    stopped = threading.Event()
    with on_stop_signals(lambda _: stopped.set()):
        click.echo(one_line(announcement))
        while not stopped.wait(0.5):  # A signal that lands on another thread does not wake this one.
            pass
