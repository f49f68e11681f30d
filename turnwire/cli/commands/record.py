"""`turnwire record`: exact bytes and timing, from an API or a CLI."""

import os
import sys
from contextlib import closing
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
def command(out: Path, program: tuple[str, ...], upstream: str | None, port: int) -> None:
    """Save what an API or a CLI sends, without keys or cookies.

    \b
    turnwire record DIR --upstream anthropic --port 8080
    turnwire record DIR|FILE.jsonl -- claude -p --output-format stream-json --verbose Hi
    """
    if upstream and not program:
        _record_api(out, upstream, port)
    elif program and not upstream:
        _record_program(out, program)
    else:
        raise click.UsageError("Give either --upstream, or a program after --.")


def _record_api(folder: Path, upstream: str, port: int) -> None:
    from turnwire.testing.proxy import RecordingProxy

    with explained():
        proxy = RecordingProxy(upstream, folder, port=port, on_save=_announce)
    with closing(proxy):
        until_stopped(f"Recording {proxy.upstream.host} into {folder} at {proxy.url}")


def _record_program(out: Path, program: tuple[str, ...]) -> None:
    from turnwire.adapters.agent_cli.secrets import secrets_of
    from turnwire.recording.program import record_program
    from turnwire.recording.tape import Tape, next_tape

    secrets = secrets_of(program, os.environ)
    with explained():
        tape = Tape(out, secrets) if out.suffix == ".jsonl" else next_tape(out, ".jsonl", secrets)
        code = record_program(program, tape)
    _announce(tape.path)
    sys.exit(code if code >= 0 else 128 - code)


def _announce(path: Path) -> None:
    click.echo(one_line(f"Saved {path}"), err=True)
