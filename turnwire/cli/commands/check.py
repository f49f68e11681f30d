"""`turnwire check`: how a live server departs from its dialect, and which clients that breaks."""

import re
import sys
from contextlib import closing
from itertools import count
from pathlib import Path

import click

from turnwire.cli.commands._listening import explained
from turnwire.cli.errors import FAILED, ending_on
from turnwire.cli.escaping import one_line

_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+):\s*(.*?)\s*", re.ASCII)


@click.command("check")
@click.argument("model")
@click.option("--base-url", required=True, metavar="URL", help="The server, as in http://localhost:8000/v1.")
@click.option("--header", "-H", "headers", multiple=True, metavar="'NAME: VALUE'", help="Send this header too.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Where to keep the evidence. By default, a new folder in turnwire-check.",
)
@click.option(
    "--max-tokens", type=click.IntRange(16), default=512, show_default=True, metavar="N", help="The limit on a reply."
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, 86400, min_open=True),
    default=120,
    show_default=True,
    metavar="SECONDS",
    help="How long a reply may take.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")
def command(
    model: str,
    base_url: str,
    headers: tuple[str, ...],
    out: Path | None,
    max_tokens: int,
    timeout: float,
    as_json: bool,
) -> None:
    """Say how a server departs from its dialect, and which clients that breaks.

    It sends a few small requests, and exits with 1 on a finding. MODEL is a name on Chat Completions, or has a prefix
    such as openai:, anthropic: or gemini:. The key, if there is one, comes from that provider's variable.

    \b
    turnwire check Qwen/Qwen3-8B --base-url http://localhost:8000/v1
    turnwire check anthropic:my-model --base-url https://gateway.example
    """
    from turnwire.cli.painting import show
    from turnwire.inspector.check.checkup import run_probes, summed_up
    from turnwire.inspector.check.lines import checkup_lines, result_lines
    from turnwire.inspector.check.probes import PROBES
    from turnwire.inspector.check.server import NoAnswer, Server
    from turnwire.recording.tape import make_folder

    fields = [_HEADER.fullmatch(header) for header in headers]
    if not all(fields):
        raise click.UsageError("Write a header as 'NAME: VALUE'.")
    with explained():
        server = Server(model, base_url, headers={each[1].lower(): each[2] for each in fields if each}, timeout=timeout)
        make_folder(folder := out or _new_folder())
    plan = f"Sending {len(PROBES)} requests to {server.url}, for {server.model} in the {server.dialect} dialect."
    click.echo(one_line(plan) + "\n" * (not as_json), err=as_json)
    results = []
    with closing(server), explained(), ending_on(NoAnswer):
        for result in run_probes(server, folder, max_tokens):
            results.append(result)
            if not as_json:
                show([result], result_lines)
    checkup = summed_up(server, folder, results)
    show([checkup], checkup_lines, as_json=as_json)
    sys.exit(FAILED if checkup.findings else 0)


def _new_folder() -> Path:
    """The first that holds no evidence, so a server that never answered leaves only one empty folder."""
    folders = (Path("turnwire-check", str(number)) for number in count(1))
    return next(folder for folder in folders if not (folder.exists() and any(folder.iterdir())))
