"""`turnwire run`: one turn, shown live."""

import os
import signal
import sys
from typing import TYPE_CHECKING, Any, get_args

import click

from turnwire.adapters.models.info import Effort
from turnwire.blocks.events import TurnStart
from turnwire.blocks.jsontext import encodable
from turnwire.cli.errors import FAILED, CommandError, ending_on, given, open_provider
from turnwire.cli.render import JsonLines, Printer, printer
from turnwire.cli.signals import on_stop_signals

if TYPE_CHECKING:
    from turnwire.loop.agent import Agent
    from turnwire.loop.turn import Turn

_COUNT = click.IntRange(min=1)
_AMOUNT = click.FloatRange(min=0, min_open=True)


def _reasoning(value: str) -> str | int:
    if value.isdecimal():
        return int(value)
    if value not in get_args(Effort):
        raise ValueError(f"{value!r} is not a number of tokens or one of: {', '.join(get_args(Effort))}.")
    return value


@click.command("run")
@click.argument("model")
@click.argument("prompt")
@click.option("--system", help="The system text.")
@click.option("--base-url", metavar="URL", help="Another server that speaks the provider's dialect.")
@click.option("--binary", metavar="PATH", help="The program that a CLI provider runs.")
@click.option("--max-tokens", type=_COUNT, metavar="N", help="The limit on each reply.")
@click.option("--reasoning", type=_reasoning, metavar="EFFORT|N", help="An effort such as low, or a number of tokens.")
@click.option("--hops", type=_COUNT, metavar="N", help="Budget: requests to the model.")
@click.option("--tokens", type=_COUNT, metavar="N", help="Budget: input and output tokens.")
@click.option("--wall", type=_AMOUNT, metavar="SECONDS", help="Budget: time.")
@click.option("--cost", type=_AMOUNT, metavar="USD", help="Budget: money, where the cost is known.")
@click.option("--db", metavar="PATH|URL", help="Keep the turn in this store.")
@click.option("--session", metavar="ID", help="With --db: the session to go on with. By default, a new one.")
@click.option("--json", "as_json", is_flag=True, help="Print one event a line.")
def command(
    model: str,
    prompt: str,
    system: str | None,
    base_url: str | None,
    binary: str | None,
    max_tokens: int | None,
    reasoning: Effort | int | None,
    db: str | None,
    session: str | None,
    as_json: bool,
    **limits: Any,
) -> None:
    """Run one turn and show its blocks as they stream.

    MODEL is PREFIX:NAME, as in anthropic:claude-sonnet-4-6 or replay:FILE. A PROMPT of - is read from stdin.
    """
    import asyncio

    from turnwire.loop.agent import Agent
    from turnwire.loop.limits import Budget

    if session is not None and db is None:
        raise CommandError("--session needs --db, the store that keeps the session.")
    text = _prompt(prompt)
    budget = Budget(**given(limits))
    provider = open_provider(model, base_url=base_url, binary=binary)
    with ending_on(ValueError):
        agent = Agent(provider, system=encodable(system), max_tokens=max_tokens, reasoning=reasoning, budget=budget)
    out = printer(as_json)
    sys.exit(asyncio.run(_run(agent, text, out) if db is None else _run_durably(agent, text, out, db, session)))


def _prompt(argument: str) -> str:
    try:
        text = sys.stdin.buffer.read().decode("utf-8-sig") if argument == "-" else encodable(argument)
    except UnicodeDecodeError as error:
        raise CommandError(f"The prompt on stdin is not UTF-8 text: {error}.") from error
    if not text.strip():
        raise CommandError("The prompt is empty.")
    return text


async def _run(agent: "Agent", prompt: str, out: Printer) -> int:
    async with agent, agent.turn(prompt) as turn:
        return await _watch(turn, out)


async def _run_durably(agent: "Agent", prompt: str, out: Printer, db: str, session: str | None) -> int:
    from turnwire.runtime.refused import Refused
    from turnwire.runtime.runtime import Runtime

    with ending_on(Refused):
        async with agent, Runtime(db, agent, drain_timeout=0, guest=True) as runtime:
            turn = await runtime.send(os.urandom(6).hex() if session is None else session, prompt)
            if session is None:
                click.echo(f"Session {turn.session}", err=True)
            async with turn:
                return await _watch(turn, out)


async def _watch(turn: "Turn", out: Printer) -> int:
    """Show the turn to its end, and give the exit code. A signal aborts it, so that no CLI is left running."""
    import asyncio

    loop = asyncio.get_running_loop()
    received: list[int] = []

    def stop(number: int) -> None:
        received.append(number)
        # A second one does not wait.
        signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
        loop.call_soon_threadsafe(turn.abort)

    with on_stop_signals(stop):
        async for event in turn:
            if isinstance(out, JsonLines) or not isinstance(event, TurnStart):  # The user has just typed the prompt.
                out.show([event])
    if not (await turn.outcome()).failure:
        return 0
    return 128 + received[0] if received else FAILED
