"""Runs a CLI in our place, and records its stdout on the way through."""

import os
import re
import select
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress

from turnwire.testing.recorder.tape import Tape

_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|COOKIE)(_|$)", re.IGNORECASE)
_QUIET = 0.2
"""Seconds of silence after which we look whether the program has exited, as its children may hold the pipe open."""


def secrets_in_environment() -> list[str]:
    return [value for name, value in os.environ.items() if _SECRET_NAME.search(name) and not value.isdecimal()]


def record_program(argv: Sequence[str], tape: Tape) -> int:
    """The program's exit code, negative for a signal. It has our stdin and stderr, and gets our signals."""
    try:
        process = subprocess.Popen(argv, stdout=subprocess.PIPE)
    except OSError:
        tape.discard()
        raise

    def forward(number: int, frame: object) -> None:
        if not (number == signal.SIGINT and sys.stderr.isatty()):  # A terminal has sent Ctrl-C to both of us.
            process.send_signal(number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, forward)
    try:
        with process, suppress(BrokenPipeError), open(sys.stdout.fileno(), "wb", closefd=False) as stdout:
            for chunk in _output(process):
                tape.add(chunk)
                stdout.write(chunk)
                stdout.flush()
    finally:
        tape.sidecar.exit_code = process.returncode
        tape.save()
    return process.returncode


def _output(process: subprocess.Popen[bytes]) -> Iterator[bytes]:
    assert process.stdout
    while True:
        exited = process.poll() is not None
        if select.select([process.stdout], [], [], _QUIET)[0]:
            if not (chunk := os.read(process.stdout.fileno(), 65536)):
                return
            yield chunk
        elif exited:
            return
