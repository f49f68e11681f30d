"""`turnwire replay`: scripts, cassettes and recordings behind a local API."""

import itertools
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click

from turnwire.cli.commands._listening import PORT, complain, explained, open_log, until_stopped
from turnwire.cli.errors import FAILED, CommandError

if TYPE_CHECKING:
    from turnwire.testing.exchange import HttpRequest
    from turnwire.testing.server import ReplayServer


@click.command("replay")
@click.argument("path", metavar="SCRIPT|CASSETTE|RECORDING", type=click.Path(path_type=Path))
@PORT
@click.option("--log", type=click.Path(dir_okay=False, path_type=Path), help="Add a JSON line here for each request.")
@click.option("--fast", is_flag=True, help="Ignore the timing of plain recordings.")
@click.option("--upstream", metavar="NAME|URL", help="Record the cassette from this API, if it is empty.")
@click.option("--ignore", multiple=True, metavar="FIELD", help="A field that a cassette does not compare.")
def command(path: Path, port: int, log: Path | None, fast: bool, upstream: str | None, ignore: tuple[str, ...]) -> None:
    """Serve a script file, a cassette or recordings as a model API on 127.0.0.1.

    A cassette, which may be a HAR file or VCR's, answers each request by its content. Plain recordings play in name
    order, and start again after the last. Once stopped, it exits with 1 if a request had no answer, or if a cassette's
    recording was not used.
    """
    from turnwire.testing.server import ReplayServer

    def observe(request: "HttpRequest") -> None:
        server.requests.clear()  # Nobody reads them here, and the server may run for days.
        server.counted.clear()
        if file:
            log_request(file, request)
        if request.mistake:
            complain(request.mistake)

    try:
        with explained(), ExitStack() as stack:
            file = stack.enter_context(open_log(log)) if log else None
            if file:
                from turnwire.testing.request_log import log_request
            verb, kind = "Replaying", "cassette" if upstream else _kind_of(path)
            if kind == "cassette":
                from turnwire.testing.cassettes.cassette import Cassette

                cassette = stack.enter_context(Cassette(path, "once" if upstream else "replay", ignore=ignore))
                server, verb = cassette.server(upstream, port=port), "Recording" if cassette.recording else verb
            elif ignore:
                raise click.UsageError("--ignore applies only to a cassette.")
            elif kind == "script":
                server = stack.enter_context(ReplayServer(path, port=port))
            else:
                server = stack.enter_context(_cycling(path, port, timed=not fast))
            server.on_request = observe
            until_stopped(f"{verb} {path} at {server.url}")
            for script in server.unplayed:
                complain(f"{getattr(script, 'origin', path)}: no request came for this script.")
            try:
                server.verify()
            except Exception as mistake:  # Not a fault of the command line, whatever its type.
                raise AssertionError(mistake) from mistake
    except AssertionError as mismatch:
        complain(str(mismatch))
        sys.exit(FAILED)


def _kind_of(path: Path) -> str:
    from turnwire.recording.archives import archive_kind
    from turnwire.recording.cassette import is_cassette
    from turnwire.testing.script_file import is_script_file

    if path.is_dir():
        return "cassette" if is_cassette(path) else "recordings"
    if is_script_file(path):
        return "script"
    return "cassette" if archive_kind(path.read_bytes()) else "recordings"


def _cycling(path: Path, port: int, *, timed: bool) -> "ReplayServer":
    from turnwire.recording.replay import recordings_in
    from turnwire.testing.recording import Recording
    from turnwire.testing.server import ReplayServer
    from turnwire.testing.wires import CLI_DIALECTS

    def next_recording(request: "HttpRequest") -> Recording:
        recording = next(cycle)
        complain(f"{request.method} {request.path}: {recording.path}")
        return recording

    recordings = [Recording(file, timed=timed) for file in recordings_in(path)]
    for recording in recordings:
        if recording.dialect in CLI_DIALECTS:
            raise CommandError(f"{recording.path} is the output of a CLI ({recording.dialect}), not of an API.")
        if not (recording.dialect or recording.sidecar.status):
            complain(f"{recording.path} is in no known dialect, and is served as it is.")
    cycle = itertools.cycle(recordings)
    return ReplayServer(always=next_recording, port=port)
