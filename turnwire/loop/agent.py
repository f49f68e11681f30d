"""The agent: a model, its tools and its limits."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Generic, Self, Unpack

from turnwire.adapters import blocking
from turnwire.adapters.building.request import Request, Settings
from turnwire.adapters.provider import Provider
from turnwire.adapters.registry import provider
from turnwire.blocks.context import detached_history
from turnwire.blocks.events import Json, TurnStart
from turnwire.blocks.messages import History, Input, checked_history, checked_input
from turnwire.blocks.retry import can_retry, rewound
from turnwire.loop.answers import as_json, check_answers
from turnwire.loop.compaction import Compact
from turnwire.loop.engine import idempotent_tools
from turnwire.loop.hooks import AroundCall, BeforeHop
from turnwire.loop.limits import Budget, Retry
from turnwire.loop.outcome import Outcome, Output, TurnFailed
from turnwire.loop.subagent import run_subagent
from turnwire.loop.tools import Call, Tool, sorted_tools
from turnwire.loop.turn import LocalTurn, Turn

_ON_OVERFLOW = Compact()


class Agent(Generic[Output]):
    """Runs a model with tools until it answers. An agent is stateless, so it can run many turns at once.

    Args:
        model: A provider, or its name, such as "anthropic:claude-sonnet-4-6".
        tools: Tools, plain functions, and dicts for a wire's own tools, such as web search.
        budget: The limits of each turn. By default, 50 hops.
        retries: How often a failed request is made again: a number, or a `Retry`.
        fallbacks: Providers that take over, in order, when one has no retry left.
        output: A type, such as a pydantic model, that the answer must fit. It is the type of `Outcome.output`.
        before_hop: A function, plain or async, that gets each `Hop` before it is sent. Or a list of them.
        around_call: An async function of a `Call` and of `run`, whose value is the call's result. Or a list of them.
        compact: How the context is shortened when it overflows. With None, the turn fails instead.
        **settings: What each request asks for, as for `Provider.stream`: `system`, `max_tokens` and so on.

    Attributes:
        providers: The model, then its fallbacks.
        request: What every hop asks for, apart from its history.
    """

    def __init__(
        self,
        model: Provider | str,
        *,
        tools: Iterable[Tool | Callable[..., Any] | Json] = (),
        budget: Budget | None = None,
        retries: int | Retry = 2,
        fallbacks: Sequence[Provider | str] = (),
        output: type[Output] | None = None,
        before_hop: BeforeHop | Sequence[BeforeHop] | None = None,
        around_call: AroundCall | Sequence[AroundCall] | None = None,
        compact: Compact | None = _ON_OVERFLOW,
        **settings: Unpack[Settings],
    ) -> None:
        if unknown := sorted(settings.keys() - Settings.__annotations__.keys()):
            raise TypeError(f"An agent has no setting {unknown[0]!r}. A field of the wire's own goes in extra_body.")
        self.providers = [provider(each) if isinstance(each, str) else each for each in (model, *fallbacks)]
        self.tools, native_tools = sorted_tools(tools)
        self.budget = budget or Budget()
        self.retries = retries if isinstance(retries, Retry) else Retry(retries)
        self.output = output
        self.before_hop: list[BeforeHop] = _hooks(before_hop, "before_hop")
        self.around_call: list[AroundCall] = _hooks(around_call, "around_call")
        self.compact = self._checked(compact)
        specs = [tool.spec for tool in self.tools.values()]
        self.request = Request(
            history=(), tools=specs, native_tools=native_tools, output_schema=_output_schema(output), **settings
        )
        for each in self.providers:
            self._check_support(each)
        for each in (nested for tool in self.tools.values() for nested in tool.models):
            self._check_price(each)

    @property
    def model(self) -> Provider:
        """The provider that each turn starts with."""
        return self.providers[0]

    def turn(self, input: Input, *, history: History | None = None, context: Any = None) -> Turn[Output]:
        """Start a turn whose events you can read as they come. Use it in `async with`.

        Args:
            input: Text, or a list of text, `image(...)` and `file(...)`.
            history: The conversation so far, such as an earlier `outcome.history`.
            context: Anything that the turn's tools need. They get it as `Call.context`.
        """
        start = TurnStart(checked_input(input))
        return LocalTurn(self, start, detached_history(history or (), checked_history), context)

    def turn_after(self, outcome: Outcome, answers: Mapping[str, Any] | None = None) -> Turn[Output]:
        """Start a turn that goes on from `outcome`, and whose events you can read.

        With `answers`, by block, it answers what is waiting there. Without, it resumes a spent budget, or else
        retries a failure.
        """
        if answers is None and can_retry(outcome.failure):
            start, waiting = outcome.take_for_retry(idempotent_tools(self))
            return LocalTurn(self, start, rewound(outcome.stored_history(), start.retried), outcome.context, waiting)
        if answers is None:
            _check_resumable(outcome)
            return LocalTurn(self, TurnStart(), outcome.stored_history(), outcome.context)
        check_answers(outcome.waiting, answers)
        if outcome.answered:
            raise ValueError("This outcome was answered already. Go on from the outcome that the answer gave.")
        start = TurnStart(answers=as_json(answers))
        turn = LocalTurn(self, start, outcome.stored_history(), outcome.context, tuple(outcome.waiting))
        outcome.answered = True
        return turn

    async def run(
        self, input: Input, *, history: History | None = None, context: Any = None, check: bool = True
    ) -> Outcome[Output]:
        """Run a turn to its ending, and give its outcome.

        Args:
            input: Text, or a list of text, `image(...)` and `file(...)`.
            history: The conversation so far, such as an earlier `outcome.history`.
            context: Anything that the turn's tools need. They get it as `Call.context`.
            check: Whether a failure raises `TurnFailed`. If not, it is the outcome's `failure`.
        """
        return await _finish(self.turn(input, history=history, context=context), check)

    def run_sync(
        self, input: Input, *, history: History | None = None, context: Any = None, check: bool = True
    ) -> Outcome[Output]:
        """Run a turn and block until its ending, with or without an event loop. The arguments are those of `run`."""
        return blocking.wait(self.run(input, history=history, context=context, check=check))

    async def resume(self, outcome: Outcome, *, check: bool = True) -> Outcome[Output]:
        """Go on from an `outcome` that spent its budget, with a fresh one. `check` is as for `run`."""
        _check_resumable(outcome)
        return await _finish(self.turn_after(outcome), check)

    async def retry(self, outcome: Outcome, *, check: bool = True) -> Outcome[Output]:
        """Go on from a failed or aborted turn, once, with its results and on what is left of its budget.

        Args:
            outcome: That turn's outcome. One that spent its budget takes `resume` instead.
            check: Whether a failure raises `TurnFailed`.
        """
        if not can_retry(outcome.failure):
            ending = "spent its budget, so resume it" if outcome.failure else "had no failure"
            raise ValueError(f"Only a turn that failed or was aborted can be retried; this one {ending}.")
        return await _finish(self.turn_after(outcome), check)

    async def answer(self, outcome: Outcome, answers: Mapping[str, Any], *, check: bool = True) -> Outcome[Output]:
        """Go on from a waiting turn, once.

        Args:
            outcome: That turn's outcome.
            answers: The answer for each waiting block: a bool or a `Deny` for an approval.
                Blocks that are left out go on waiting.
            check: Whether a failure raises `TurnFailed`.
        """
        return await _finish(self.turn_after(outcome, answers or {}), check)

    def as_tool(self, *, name: str, description: str = "", timeout: float | None = None) -> Tool:
        """Make a tool that gives one text to this agent, and returns its answer.

        Its events nest in the calling turn by `parent`, and it counts in that turn's usage, cost and budget.

        Args:
            name: What the calling model calls it.
            description: What that model is told about it.
            timeout: Seconds for one call.
        """
        if waits := [tool.name for tool in self.tools.values() if tool.may_wait]:
            raise ValueError(
                f"The tool {waits[0]} may wait for an answer, and a subagent cannot. Give it to the parent."
            )
        if asking := [each.name for each in self.providers if each.may_wait]:
            raise ValueError(f"{asking[0]} has permit='ask', and a subagent cannot wait. Give it a function instead.")

        async def subagent(input: str, call: Call) -> object:
            return await run_subagent(self, input, call)

        tool: Tool = Tool(subagent, name=name, description=description, timeout=timeout)
        tool.models = [*self.providers, *(model for each in self.tools.values() for model in each.models)]
        return tool

    async def aclose(self) -> None:
        """Release the providers' connections."""
        for each in (*self.providers, self.compact and self.compact.model):
            if isinstance(each, Provider):
                await each.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"<agent on {self.model.name}:{self.model.model} with tools {list(self.tools)}>"

    def _checked(self, compact: Compact | None) -> Compact | None:
        if compact is None:
            return None
        if not isinstance(compact, Compact):
            raise TypeError(f"compact= takes a tw.Compact or None; got {compact!r:.80}.")
        if compact.at and isinstance(self.model, Provider) and self.model.is_cli:
            raise ValueError(f"{self.model.name} is a CLI, which compacts by itself, so Compact(at=) cannot hold.")
        if compact.model is None:
            return compact
        writer = provider(compact.model) if isinstance(compact.model, str) else compact.model
        if getattr(writer, "is_cli", False):
            raise ValueError(f"{writer.name} is a CLI, which has tools of its own, so it cannot write summaries.")
        self._check_support(writer)
        return replace(compact, model=writer)

    def _check_support(self, model: Provider) -> None:
        if not isinstance(model, Provider):
            raise TypeError(f"A model must be a provider or a string such as 'openai:gpt-5'; got {model!r:.80}.")
        self._check_price(model)

    def _check_price(self, model: Provider) -> None:
        if self.budget.cost is not None and not model.has_cost:
            raise ValueError(
                f"{model.name}:{model.model} cannot enforce a cost budget, because its price is unknown. State it, as "
                'in tw.provider(..., info={"price": {"input": 1, "output": 5}}), or use a budget of tokens.'
            )


def _hooks(given: Any, name: str) -> list[Any]:
    hooks = list(given) if isinstance(given, (list, tuple)) else [] if given is None else [given]
    if not all(map(callable, hooks)):
        raise TypeError(f"{name}= takes a function or a list of them; got {given!r:.80}.")
    return hooks


async def _finish(turn: Turn[Output], check: bool) -> Outcome[Output]:
    async with turn:
        outcome = await turn.outcome()
    if check and outcome.failure:
        raise TurnFailed(outcome)
    return outcome


def _check_resumable(outcome: Outcome) -> None:
    if outcome.waiting:
        raise ValueError("Only a turn that spent its budget can be resumed; this one is waiting for answers.")
    if not (outcome.failure and outcome.failure.resumable):
        ending = outcome.failure.code if outcome.failure else "no failure"
        raise ValueError(f"Only a turn that spent its budget can be resumed; this one ended with {ending}.")


def _output_schema(output: type | None) -> Json | None:
    if output is None:
        return None
    from turnwire.loop.validation import output_schema

    return output_schema(output)
