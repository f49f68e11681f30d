"""`turnwire serve`: an agent's sessions over HTTP."""

import gc
import inspect
import os
import sys
from contextlib import nullcontext
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from turnwire.cli.commands._listening import explained
from turnwire.cli.errors import CommandError, ending_on, given, needs_extra, open_provider
from turnwire.cli.escaping import one_line
from turnwire.cli.signals import on_stop_signals
from turnwire.host.permissions import PERMISSIONS, Permission

if TYPE_CHECKING:
    from turnwire.host.server import HostServer
    from turnwire.runtime.rows import IfBusy
    from turnwire.runtime.runtime import Runtime

DEFAULT_DB = "turnwire.db"
YOUNG_OBJECTS = 20_000
"""At Python's own threshold, live turns set off full collections, and each one stalls every stream."""


@click.command("serve")
@click.argument("target", metavar="[MODULE:AGENT]", required=False)
@click.option("--model", metavar="SPEC", help="Serve a bare model, such as anthropic:claude-sonnet-4-6 or replay:FILE.")
@click.option("--db", metavar="PATH|URL", help=f"The store: by default $TURNWIRE_DB, or else {DEFAULT_DB}.")
@click.option("--host", "address", default="127.0.0.1", show_default=True, metavar="ADDRESS", help="Where to listen.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8000, metavar="N", help="0 takes a free one.  [default: 8000]"
)
@click.option("--token", help="The bearer token: by default $TURNWIRE_TOKEN, or else one that is made and printed.")
@click.option("--allow", type=click.Choice(list(PERMISSIONS)), multiple=True, help="Let clients do more. Repeatable.")
@click.option("--cors", metavar="ORIGIN", multiple=True, help="Let pages from this origin call. Repeatable.")
@click.option(
    "--drain-timeout",
    type=click.FloatRange(min=0),
    metavar="SECONDS",
    help="How long live turns and hooks get after SIGTERM.  [default: 30]",
)
@click.option(
    "--lease",
    type=click.FloatRange(min=0, min_open=True),
    metavar="SECONDS",
    help="On PostgreSQL, how long a silent host keeps its turns.  [default: 10]",
)
@click.option(
    "--continue-interrupted",
    type=click.IntRange(min=0),
    metavar="N",
    help="Go on with turns after a crash or a drain, up to N times in a row without progress.  [default: 0]",
)
@click.option("--max-turns", type=click.IntRange(min=1), metavar="N", help="Past so many live turns, answer 429.")
@click.option(
    "--if-busy",
    type=click.Choice(["refuse", "queue", "steer", "interrupt"]),
    default="refuse",
    show_default=True,
    help="What the front ends' routes do with a message for a busy session.",
)
def command(
    target: str | None,
    model: str | None,
    db: str | None,
    address: str,
    port: int,
    token: str | None,
    allow: tuple[Permission, ...],
    cors: tuple[str, ...],
    if_busy: "IfBusy",
    **settings: float | None,
) -> None:
    """Serve an agent's sessions over HTTP.

    MODULE is imported from the working directory. AGENT is an agent, a function from a turn's context to its agent, or
    a runtime. SIGTERM or Ctrl-C drains; a second one stops at once.
    """
    import asyncio
    import logging

    from turnwire.loop.agent import Agent
    from turnwire.runtime.refused import Refused

    if bool(target) == bool(model):
        raise click.UsageError("Give either MODULE:AGENT or --model.")
    with needs_extra("host"):
        from turnwire.host.app import Host
        from turnwire.host.security import TOKEN_VARIABLE
        from turnwire.host.server import HostServer

    inherited = os.environ.pop(TOKEN_VARIABLE, None)  # With it, an agent's CLI could approve its own calls.
    token = inherited if token is None else token
    source = _load(target) if target else Agent(open_provider(model or ""))
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    with ending_on(Refused):
        with explained():
            runtime = _runtime(source, db, given(settings))
            server = HostServer(Host(runtime, token=token, allow=allow, cors=cors, if_busy=if_busy), address, port)
        gc.set_threshold(YOUNG_OBJECTS)
        with asyncio.Runner(loop_factory=server.config.get_loop_factory()) as runner:
            runner.run(_serve(server, source))


def _load(target: str) -> Any:
    from turnwire.loop.agent import Agent
    from turnwire.runtime.runtime import Runtime

    name, _, attribute = target.partition(":")
    if not (attribute.isidentifier() and all(part.isidentifier() for part in name.split("."))):
        raise CommandError(f"{target!r} is not MODULE:AGENT, as in app:agent. A model goes after --model.")
    sys.path.insert(0, os.getcwd())
    try:
        module = import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # The module's own import has failed, and its author needs the trace.
        raise CommandError(f"There is no module {name} in {os.getcwd()}.") from error
    if not hasattr(module, attribute):
        raise CommandError(f"The module {name} has no {attribute}. A model goes after --model.")
    source = getattr(module, attribute)
    if not (isinstance(source, Agent | Runtime) or inspect.isroutine(source) or isinstance(source, partial)):
        raise CommandError(f"{target} is a {type(source).__name__}, not an agent, a function or a runtime.")
    return source


def _runtime(source: Any, db: str | None, settings: dict[str, Any]) -> "Runtime":
    from turnwire.runtime.runtime import Runtime

    if not isinstance(source, Runtime):
        location = os.environ.get("TURNWIRE_DB") if db is None else db
        return Runtime(_default_db(source) if location is None else location, source, wait=True, guest=True, **settings)
    if names := ["db"] * bool(db) + list(settings):
        flags = " or ".join(f"--{name.replace('_', '-')}" for name in names)
        raise CommandError(f"A runtime has its own settings, so it takes no {flags}.")
    return source


def _default_db(source: Any) -> str:
    """A CLI reads its working directory without asking, so its new store goes elsewhere. An existing store is kept."""
    from hashlib import sha256

    folder = Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "turnwire")
    away = folder / f"{Path.cwd().name}-{sha256(os.fsencode(Path.cwd())).hexdigest()[:12]}.db"
    # A function may choose a CLI for any turn.
    may_run_cli = not hasattr(source, "providers") or any(provider.is_cli for provider in source.providers)
    if os.path.exists(DEFAULT_DB) or not (may_run_cli or os.path.exists(away)):
        return DEFAULT_DB
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    click.echo(one_line(f"The store is {away}"), err=True)
    return str(away)


async def _serve(server: "HostServer", source: Any) -> None:
    import asyncio

    from turnwire.loop.agent import Agent

    with on_stop_signals(partial(server.signalled, asyncio.get_running_loop())):
        async with source if isinstance(source, Agent) else nullcontext():
            await server.until_drained(lambda: click.echo(one_line(f"Serving on {server.url}")))
