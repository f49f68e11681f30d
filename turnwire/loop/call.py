"""What a tool can ask the loop for, by annotating a parameter."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from turnwire.blocks.events import Waiting
from turnwire.blocks.jsontext import mend


@dataclass(frozen=True, slots=True, kw_only=True)
class Call:
    """One invocation of a tool."""

    block: str
    id: str | None = None
    """The provider's own id, which may repeat or be missing."""
    context: Any = None
    session: str | None = None

    @property
    def key(self) -> str:
        """An idempotency key: no other invocation has it, and it is the same after a wait."""
        return self.block


class Unanswered(BaseException):
    """Unwinds a tool that has to wait. It is no Exception, so that the tool's own handlers let it pass."""


class Ask:
    """A tool's questions. Each answer runs the tool again from its start, so ask before any side effect."""

    def __init__(self, block: str, answers: Sequence[Any] = ()) -> None:
        self._block = block
        self._answers = tuple(answers)
        self._asked = 0
        self.waiting: Waiting | None = None
        """The first question that had no answer."""

    def input(self, prompt: str) -> Any:
        """The answer to this question. Without one, the turn ends as waiting with `INPUT_REQUIRED`."""
        return self._answer("input", prompt, "INPUT_REQUIRED")

    def authorisation(self, prompt: str) -> Any:
        """Like `input`, with `AUTH_REQUIRED`: the user must sign in or grant access."""
        return self._answer("authorisation", prompt, "AUTH_REQUIRED")

    def _answer(
        self, kind: Literal["input", "authorisation"], prompt: str, code: Literal["INPUT_REQUIRED", "AUTH_REQUIRED"]
    ) -> Any:
        if self._asked == len(self._answers):
            self.waiting = self.waiting or Waiting(self._block, kind, mend(str(prompt)), code, self._answers)
            raise Unanswered(prompt)
        self._asked += 1
        return self._answers[self._asked - 1]
