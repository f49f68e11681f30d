"""`turnwire fake`: a command that runs with a fake agent CLI."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

from turnwire.cli.commands._listening import explained
from turnwire.cli.errors import FAILED, CommandError
from turnwire.cli.escaping import one_line
from turnwire.cli.signals import on_stop_signals

if TYPE_CHECKING:
    from turnwire.testing.cli.process import Invocation


@click.command("fake")
@click.argument("name", metavar="claude|codex|gemini", type=click.Choice(["claude", "codex", "gemini"]))
@click.argument("source", metavar="SCRIPT|RECORDING|CASSETTE", type=click.Path(path_type=Path))
@click.argument("program", nargs=-1, required=True, metavar="-- COMMAND [ARGUMENT]...")
@click.option("--log", type=click.Path(dir_okay=False, path_type=Path), help="Add a JSON line here for each prompt.")
def command(name: str, source: Path, program: tuple[str, ...], log: Path | None) -> None:
    """Run a command with a fake agent CLI in place of the real one.

    The fake is first on PATH, and the vendors' SDKs start it too. The exit code is the command's, or 1 if the scripts
    and the prompts do not match up.

    \b
    turnwire fake claude script.yaml -- npm test
    """
    from turnwire.testing.cli.fake import FakeCli

    if os.name != "posix":
        raise CommandError("A fake binary needs a POSIX system, such as Linux, macOS or WSL.")
    with explained(), ExitStack() as stack:
        source.stat()
        fake = FakeCli(name, source)
        stack.callback(fake.close)
        if log:
            file = stack.enter_context(open(log, "ab", 0, opener=lambda path, flags: os.open(path, flags, 0o600)))
            fake.on_prompt = _PromptLog(file).add
        code = _run(program, fake.variables())
    try:
        fake.verify()
        if left := fake.unplayed:
            origin = getattr(left[0], "origin", None) or source
            raise AssertionError(f"{origin}: no prompt came for this script. {len(left)} in all were not played.")
    except Exception as mistake:
        for line in str(mistake).splitlines():
            click.echo(one_line(line), err=True)
        sys.exit(FAILED)
    sys.exit(code if code >= 0 else 128 - code)


def _run(program: tuple[str, ...], variables: dict[str, str]) -> int:
    def forward(number: int) -> None:
        if not (number == signal.SIGINT and sys.stderr.isatty()):  # A terminal has sent Ctrl-C to both of us.
            process.send_signal(number)

    with subprocess.Popen(program, env=os.environ | variables) as process, on_stop_signals(forward):
        return process.wait()


class _PromptLog:
    """A line is written before its prompt is answered, so a test can read it as soon as it has the answer."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._told: dict[Invocation, int] = {}

    def add(self, run: "Invocation") -> None:
        from turnwire.testing.wires.framing import line

        messages, self._told[run] = run.messages[self._told.get(run, 0) :], len(run.messages)
        entry = {"pid": run.pid, "argv": run.argv, "cwd": run.cwd, "prompt": run.prompt, "messages": messages}
        self._file.write(line(entry).data)
