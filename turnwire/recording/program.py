"""Running a CLI in our place, while its output is recorded."""

import os
import select
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress

from turnwire.recording.tape import Tape

_PIPE_SIZE = 1 << 20
"""The most that a pipe holds, so one read after the exit gets all that the program wrote."""
_POLL = 0.2
"""Seconds between looks at whether the program has exited, since its children may hold the pipe open."""


def record_program(argv: Sequence[str], tape: Tape) -> int:
    """Run a CLI in our place, record its stdout on the way through, and give its exit code, negative for a signal.

    It has our stdin and stderr, and gets our signals.
    """
    try:
        if not hasattr(signal, "SIGHUP"):  # Nor could `select` wait on a pipe.
            raise OSError("Recording a program needs a POSIX system, such as Linux, macOS or WSL.")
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
    pipe = process.stdout.fileno()
    while process.poll() is None:
        if select.select([pipe], [], [], _POLL)[0]:
            if not (chunk := os.read(pipe, _PIPE_SIZE)):
                return
            yield chunk
    if select.select([pipe], [], [], _POLL)[0] and (rest := os.read(pipe, _PIPE_SIZE)):
        yield rest
