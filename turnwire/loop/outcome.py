"""What a turn came to."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, Self

from turnwire.blocks.events import BlockEnd, Event, Stop, TurnEnd, Usage, detached
from turnwire.blocks.messages import History, Message, copy_of
from turnwire.blocks.state import FinalText, TurnState
from turnwire.loop.leniency import unfenced


class Outcome:
    """A turn's partial or whole output, however it ended."""

    def __init__(self, history: History, state: TurnState, output_type: type | None, context: Any) -> None:
        self._earlier = history
        self._state = state
        self._output_type = output_type
        end = state.end or TurnEnd()
        self.failure = end.failure
        self.usage = end.usage or Usage()
        self.cost_usd = end.cost_usd
        self.structured_output = end.structured_output
        """The structured answer as JSON, where `text` is not simply that: a CLI's, or one that was read leniently."""
        self.waiting = list(end.waiting or ())
        self.context = context
        """What the turn's tools were given. A successor turn gets it too."""
        self.answered = False
        """An agent has gone on from what is waiting here, which it does only once."""

    @classmethod
    def of(
        cls, history: History, events: Iterable[Event], output_type: type | None = None, context: Any = None
    ) -> Self:
        """From the history before a turn, and that turn's events. The deltas may be left out."""
        return cls(history, TurnState(events), output_type, context)

    @cached_property
    def history(self) -> list[Message]:
        """The whole conversation, to pass to the next turn. It is the caller's to change."""
        return self.stored_history()

    def stored_history(self) -> list[Message]:
        """A new copy of the history as the turn left it, whatever has been done to `history` since."""
        return copy_of([*self._earlier, *self._state.messages()])

    @cached_property
    def blocks(self) -> list[BlockEnd]:
        """Every standing block of this turn."""
        return [detached(block) for block in self._state.standing]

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
    def output(self) -> Any:
        """The answer as the agent's `output` type. None without one, and when the turn failed or is waiting."""
        if self._output_type is None or self.failure or self.waiting:
            return None
        from turnwire.loop.validation import read_output

        return read_output(self._output_type, unfenced(self.text), self.structured_output)

    @cached_property
    def _answer(self) -> FinalText:
        return self._state.answer()

    def __repr__(self) -> str:
        facts = {"failure": self.failure and str(self.failure), "waiting": self.waiting, "cut": self.cut}
        notable = "".join(f", {name}={fact!r}" for name, fact in facts.items() if fact)
        return f"Outcome(text={self.text!r}{notable})"


class TurnFailed(Exception):
    """Raised in place of returning an outcome that has a failure."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome)
        self.outcome = outcome

    def __str__(self) -> str:
        return str(self.outcome.failure)
