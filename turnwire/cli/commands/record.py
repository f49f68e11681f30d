"""`turnwire record`: exact bytes and timing, from an API or a CLI."""

import os
import sys
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import click

from turnwire.cli.commands._listening import PORT, explained, until_stopped
from turnwire.cli.escaping import one_line


@click.command("record")
@click.argument("out", type=click.Path(path_type=Path))
@click.argument("program", nargs=-1, metavar="[-- PROGRAM [ARGUMENT]...]")
@click.option(
    "--upstream", metavar="NAME|URL", help="The API to stand before: anthropic, openai, gemini, vertex or a URL."
)
@PORT
@click.option("--inspect", "inspects", is_flag=True, help="Print each exchange's blocks and findings as it ends.")
def command(out: Path, program: tuple[str, ...], upstream: str | None, port: int, inspects: bool) -> None:
    """Save what an API or a CLI sends, without keys or cookies.

    \b
    turnwire record DIR --upstream anthropic --port 8080
    turnwire record DIR|FILE.jsonl -- claude -p --output-format stream-json --verbose Hi
    """
    # A program's output is ours too, and whoever reads it must find nothing else there.
    on_save = partial(_inspect, err=bool(program)) if inspects else _announce
    if upstream and not program:
        _record_api(out, upstream, port, on_save)
    elif program and not upstream:
        _record_program(out, program, on_save)
    else:
        raise click.UsageError("Give either --upstream, or a program after --.")


def _record_api(folder: Path, upstream: str, port: int, on_save: Callable[[Path], None]) -> None:
    from concurrent.futures import ThreadPoolExecutor

    from turnwire.testing.proxy import RecordingProxy

    # The proxy's own thread must not wait for a long report, or for a terminal, while other replies stream.
    with ThreadPoolExecutor(max_workers=1) as reporter:

        def hand_over(path: Path) -> None:
            reporter.submit(on_save, path)

        with explained():
            proxy = RecordingProxy(upstream, folder, port=port, on_save=hand_over)
        with closing(proxy):
            until_stopped(f"Recording {proxy.upstream.host} into {folder} at {proxy.url}")


def _record_program(out: Path, program: tuple[str, ...], on_save: Callable[[Path], None]) -> None:
    from turnwire.adapters.agent_cli.secrets import secrets_of
    from turnwire.recording.program import record_program
    from turnwire.recording.tape import Tape, next_tape

    secrets = secrets_of(program, os.environ)
    with explained():
        tape = Tape(out, secrets) if out.suffix == ".jsonl" else next_tape(out, ".jsonl", secrets)
        code = record_program(program, tape)
    on_save(tape.path)
    sys.exit(code if code >= 0 else 128 - code)


def _announce(path: Path) -> None:
    click.echo(one_line(f"Saved {path}"), err=True)


def _inspect(path: Path, *, err: bool) -> None:
    """It reads the saved file, in which the keys are already masked."""
    from turnwire.cli.painting import show
    from turnwire.inspector.inputs import reports_of
    from turnwire.inspector.terminal import report_lines
    from turnwire.recording.capture import BadInput
    from turnwire.recording.files import read_path

    try:
        reports = [report for _, report in reports_of(read_path(path))]
    except (BadInput, OSError) as error:
        click.echo(one_line(f"Saved {path}, which cannot be inspected: {error}"), err=True)
        return
    click.echo(err=err)
    show(reports, report_lines, err=err)
