"""What a turn came to."""

from collections.abc import Callable, Container, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from turnwire.blocks.events import (
    Event,
    ReasoningEnd,
    RefusalEnd,
    Stop,
    TextEnd,
    ToolCallEnd,
    TurnEnd,
    TurnStart,
    Usage,
    Waiting,
    detached,
)
from turnwire.blocks.messages import History, Message, copy_of
from turnwire.blocks.retry import rewound, successor_start
from turnwire.blocks.spending import Spending
from turnwire.blocks.state import FinalText, TurnState
from turnwire.loop.leniency import unfenced

if TYPE_CHECKING:  # `typing` has no defaults before Python 3.13.
    import typing_extensions

    Output = typing_extensions.TypeVar("Output", covariant=True, default=Any)
else:
    Output = TypeVar("Output", covariant=True)


class Outcome(Generic[Output]):
    """Holds what a turn left, however it ended: its answer, its usage, and a history that any provider accepts.

    Agents and runtimes give one. `Outcome.of` makes one from stored events.

    Attributes:
        failure: Why the turn did not succeed, or None.
        usages: The usage of each request, with the wire's own object as `native`.
        usage: The tokens of every attempt, withdrawn ones included.
        cost_usd: The whole cost in US dollars, or None if any of it is unknown.
        known_cost_usd: The part of the cost that is known.
        waiting: The calls that need an answer before the conversation can go on.
        continues: The turn was interrupted, and a runtime goes on with it in a successor.
    """

    def __init__(
        self,
        history: History,
        state: TurnState,
        output_type: type[Output] | Exception | None,
        context: Any,
        *,
        asked: Sequence[Waiting] = (),
        seconds: float = 0,
        copy: Callable[[History], list[Message]] = copy_of,
    ) -> None:
        self._copy = copy
        self._earlier = history
        self._asked = asked  # What was waiting when the turn began.
        self._seconds = seconds
        self._is_retried = False
        self._state = state
        self._output_type = output_type
        end = state.end or TurnEnd()
        self._ends = [end]  # With those of the turns that it continues.
        self.failure = end.failure
        self.usages = state.usages
        self.usage = self.usages[0] if self.usages == [end.usage] else end.usage or Usage()
        self.cost_usd = end.cost_usd
        self.known_cost_usd = end.cost_usd or end.known_cost_usd or 0.0
        self.structured_output = end.structured_output
        """The structured answer as JSON, where `text` is not simply that: a CLI's, or one that was read leniently."""
        self.waiting = list(end.waiting or ())
        self.continues = end.continues
        self.context = context
        """What the turn's tools were given. A successor turn gets it too."""
        self.answered = False
        """An agent has gone on from what is waiting here, which it does only once."""

    @classmethod
    def of(
        cls, history: History, events: Iterable[Event], output_type: type[Output] | None = None, context: Any = None
    ) -> "Outcome[Output]":
        """Rebuild an outcome, for instance to answer it in another process.

        Args:
            history: The conversation before the turn.
            events: The turn's events. The deltas may be left out.
            output_type: The type that `output` is read as.
            context: What the tools of a successor turn get.
        """
        events = list(events)
        if events and isinstance(events[0], TurnStart):
            history = rewound(history, events[0].retried)
        return cls(history, TurnState(events, history), output_type, context)

    def take_for_retry(self, idempotent: Container[str]) -> tuple[TurnStart, Sequence[Waiting]]:
        """Give a retry's start and the questions that it inherits. `idempotent` names the tools that may run again.

        An outcome gives them once, because a second retry would run the same calls again.
        """
        if self._is_retried:
            raise ValueError("This outcome was retried already. Go on from the outcome that the retry gave.")
        self._is_retried = True
        history = [*self._earlier, *self._state.messages()]
        return successor_start(self._state, history, idempotent, self._seconds), self._asked

    def add_spending(self, earlier: "Outcome") -> None:
        """Count the usage and the cost of an `earlier` turn, which this one continues, as its own."""
        self._ends, self.usages = earlier._ends + self._ends, earlier.usages + self.usages
        spent = Spending().after(self._ends)
        self.usage, self.cost_usd, self.known_cost_usd = spent.usage, spent.cost_usd, spent.known_cost_usd or 0.0

    @cached_property
    def history(self) -> list[Message]:
        """The whole conversation, to pass to the next turn. It is the caller's to change."""
        return self.stored_history()

    def stored_history(self) -> list[Message]:
        """A new copy of the history as the turn left it, whatever has been done to `history` since."""
        return self._copy([*self._earlier, *self._state.messages()])

    @cached_property
    def blocks(self) -> list[TextEnd | ReasoningEnd | RefusalEnd | ToolCallEnd]:
        """Every standing block of this turn."""
        return [cast(Any, detached(block)) for block in self._state.standing]

    @cached_property
    def text(self) -> str:
        """The answer: the text of the last top-level message, without its commentary."""
        return self._answer.text

    @cached_property
    def stop(self) -> Stop | None:
        """Why the last top-level message stopped."""
        return self._state.stop

    @property
    def cut(self) -> bool:
        """The token limit, a filter or a failure stopped the answer short."""
        return self._answer.cut

    @cached_property
    def output(self) -> Output | None:
        """The answer as the agent's `output` type. None without one, and when the turn failed or is waiting."""
        if self._output_type is None or self.failure or self.waiting:
            return None
        if isinstance(self._output_type, Exception):  # A stored turn whose agent could not be chosen.
            raise RuntimeError(
                "The output's type is unknown: the runtime's agent function failed."
            ) from self._output_type
        from turnwire.loop.validation import read_output

        output: Output = read_output(self._output_type, unfenced(self.text), self.structured_output)
        return output

    @cached_property
    def _answer(self) -> FinalText:
        return self._state.answer()

    def __repr__(self) -> str:
        facts = {"failure": self.failure and str(self.failure), "waiting": self.waiting, "cut": self.cut}
        notable = "".join(f", {name}={fact!r}" for name, fact in facts.items() if fact)
        return f"Outcome(text={self.text!r}{notable})"


class TurnFailed(Exception):
    """Says that a turn had a failure. Its `outcome` has that failure, and the partial output and history."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome)
        self.outcome = outcome

    def __str__(self) -> str:
        return str(self.outcome.failure)
