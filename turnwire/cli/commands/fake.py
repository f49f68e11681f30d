"""`turnwire fake`: a command that runs with a fake agent CLI."""

import os
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

from turnwire.cli.commands._listening import complain, explained, open_log
from turnwire.cli.errors import FAILED, CommandError
from turnwire.cli.signals import on_stop_signals

if TYPE_CHECKING:
    from turnwire.testing.cli.process import Invocation


@click.command("fake")
@click.argument("name", metavar="claude|codex|gemini", type=click.Choice(["claude", "codex", "gemini"]))
@click.argument("source", metavar="SCRIPT|RECORDING|CASSETTE", type=click.Path(path_type=Path))
@click.argument("program", nargs=-1, required=True, metavar="-- COMMAND [ARGUMENT]...")
@click.option("--log", type=click.Path(dir_okay=False, path_type=Path), help="Add a JSON line here for each prompt.")
@click.option("--record", "binary", metavar="PROGRAM", help="Record the cassette anew, from this real CLI.")
@click.option("--ignore", multiple=True, metavar="FIELD", help="A field or option that a cassette does not compare.")
def command(
    name: str, source: Path, program: tuple[str, ...], log: Path | None, binary: str | None, ignore: tuple[str, ...]
) -> None:
    """Run a command with a fake agent CLI in place of the real one.

    The fake is first on PATH, and the vendors' SDKs start it too. The exit code is the command's, or 1 if the prompts
    do not match up with the scripts or the cassette.

    \b
    turnwire fake claude script.yaml -- npm test
    turnwire fake claude cassettes/chat --record claude -- npm test
    """
    from turnwire.recording.cassette import is_cassette

    if os.name != "posix":
        raise CommandError("A fake binary needs a POSIX system, such as Linux, macOS or WSL.")
    try:
        with explained(), open_log(log or Path(os.devnull)) as file:
            if binary or (source.is_dir() and is_cassette(source)):
                code = _on_cassette(name, source, program, _PromptLog(file), binary, ignore)
            elif ignore:
                raise click.UsageError("--ignore applies only to a cassette.")
            else:
                code = _on_scripts(name, source, program, _PromptLog(file))
    except AssertionError as mismatch:
        complain(str(mismatch))
        sys.exit(FAILED)
    sys.exit(code if code >= 0 else 128 - code)


def _on_scripts(name: str, source: Path, program: tuple[str, ...], log: "_PromptLog") -> int:
    from turnwire.recording.replay import recordings_in
    from turnwire.testing.cli.fake import FakeCli

    source.stat()  # A recording would be read only once a prompt had come.
    with closing(FakeCli(name, *recordings_in(source))) as fake:
        fake.on_prompt = log.add
        code = _run(program, fake.variables())
    try:
        fake.verify()
    except Exception as mistake:  # Not a fault of the command line, whatever its type.
        raise AssertionError(mistake) from mistake
    if places := [each if isinstance(each, Path) else getattr(each, "origin", source) for each in fake.unplayed]:
        raise AssertionError("\n".join(f"{place}: no prompt came for this script." for place in places))
    return code


def _on_cassette(
    name: str, folder: Path, program: tuple[str, ...], log: "_PromptLog", binary: str | None, ignore: tuple[str, ...]
) -> int:
    from turnwire.testing.cassettes.cassette import Cassette

    with Cassette(folder, "record" if binary else "replay", ignore=ignore) as cassette:
        cli = cassette.cli(name, binary)
        code = _run(program, cli.variables())
        for run in cli.invocations:
            log.add(run)
        if code:  # As for a test that failed: the old recordings stay, and unused ones are no surprise.
            cassette.close(complete=False)
    return code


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
        entry["stdin"] = "" if run.messages else run.stdin
        self._file.write(line(entry).data)
