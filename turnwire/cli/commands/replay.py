"""`turnwire replay`: recordings behind a local API."""

import itertools
from contextlib import closing
from pathlib import Path

import click

from turnwire.cli.commands._listening import PORT, explained, until_stopped
from turnwire.cli.errors import CommandError
from turnwire.cli.escaping import one_line


@click.command("replay")
@click.argument("path", metavar="FILE|DIR", type=click.Path(exists=True, path_type=Path))
@PORT
@click.option("--fast", is_flag=True, help="Ignore the recorded timing.")
def command(path: Path, port: int, fast: bool) -> None:
    """Serve recordings as a model API on 127.0.0.1.

    Each request gets the next recording, in name order, and after the last it starts again.
    """
    from turnwire.recording.replay import recordings_in
    from turnwire.testing.exchange import HttpRequest
    from turnwire.testing.recording import Recording
    from turnwire.testing.server import ReplayServer
    from turnwire.testing.wires import CLI_DIALECTS

    def next_recording(request: HttpRequest) -> Recording:
        server.requests.clear()  # Nobody reads them here, and the server may run for days.
        recording = next(cycle)
        click.echo(one_line(f"{request.method} {request.path}: {recording.path}"), err=True)
        return recording

    with explained():
        recordings = [Recording(file, timed=not fast) for file in recordings_in(path)]
        for recording in recordings:
            if recording.dialect in CLI_DIALECTS:
                raise CommandError(f"{recording.path} is the output of a CLI ({recording.dialect}), not of an API.")
            if not (recording.dialect or recording.sidecar.status):
                click.echo(one_line(f"{recording.path} is in no known dialect, and is served as it is."), err=True)
        cycle = itertools.cycle(recordings)
        server = ReplayServer(always=next_recording, port=port)
    with closing(server):
        until_stopped(f"Replaying {path} at {server.url}")
