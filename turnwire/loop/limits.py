"""What stops a turn before the model has answered: its budget, the end of its retries, or a halt."""

import asyncio
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import KW_ONLY, dataclass

from turnwire.blocks.events import Retried
from turnwire.classification.failure import BudgetCause, Failure, ProviderError, interrupted, over_budget

MAX_CORRECTIONS = 3
"""How many times in a row the model is told what was invalid, and may try again."""
MAX_COMPACTIONS = 8
"""How many times the context is shortened for one hop that keeps overflowing."""
MAX_PAUSES = 10
"""How many times in a row a turn that the provider paused is sent again."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Budget:
    """Limits what one turn may spend. A turn that ends at a limit can be resumed, with a fresh budget.

    Args:
        hops: Requests to the model, not counting retries. Here as below, None is no limit.
        tokens: Input and output tokens. No hop starts once they are spent.
        wall: Seconds, tools and retry waits included.
        cost: US dollars. No hop starts once they are spent, or once what was spent is unknown.
    """

    hops: int | None = 50
    tokens: int | None = None
    wall: float | None = None
    cost: float | None = None

    def __post_init__(self) -> None:
        for name in ("hops", "tokens", "wall", "cost"):
            limit = getattr(self, name)
            if limit is not None and not (isinstance(limit, (int, float)) and limit >= 0):
                raise ValueError(f"A budget's {name} must be None or a number that is not negative; got {limit!r}.")

    def left(self, retried: Retried | None) -> "Budget":
        """Give what is left for a turn that retries another, after what `retried` says has been spent."""
        if not retried:
            return self
        return _Rest(
            whole=self,
            hops=self.hops and max(self.hops - retried.hops, 0),
            tokens=self.tokens and max(self.tokens - retried.usage.total_tokens, 0),
            wall=self.wall and max(round(self.wall - retried.seconds, 3), 0),
            cost=self.cost and max(round(self.cost - retried.cost_usd, 9), 0),
        )

    def spent(self, *, hops: int = 0, tokens: int = 0, seconds: float = 0, cost: float | None = 0) -> Failure | None:
        """Give the failure for the first limit that these `hops`, `tokens`, `seconds` and `cost` reach, or None.

        A `cost` of None is unknown.
        """
        amounts: list[tuple[BudgetCause, float, str, str]] = [
            ("budget-wall", seconds, "wall", "seconds"),
            ("budget-hop", hops, "hops", "hops"),
            ("budget-token", tokens, "tokens", "tokens"),
            ("budget-cost", cost or 0, "cost", "US dollars"),
        ]
        whole = self.whole if isinstance(self, _Rest) else self
        for cause, amount, name, unit in amounts:
            if (limit := getattr(self, name)) is not None and amount >= limit:
                return over_budget(cause, f"The turn spent its budget of {getattr(whole, name)} {unit}.")
        if cost is None and self.cost is not None:
            why = "The cost of a reply is unknown: it had no usage, or its model, tier or tools have no price."
            return over_budget("budget-cost", f"The turn cannot keep to its budget of {whole.cost} US dollars. {why}")
        return None


@dataclass(frozen=True, slots=True, kw_only=True)
class _Rest(Budget):
    """What earlier turns have left of the `whole`."""

    whole: Budget


@dataclass(frozen=True, slots=True)
class Retry:
    """Says how often, and how soon, a failed request is made again.

    Args:
        times: Retries of one hop on one provider.
        delay: Seconds before the first retry. It doubles each time, less up to half for jitter.
        max_delay: The longest wait. A provider that asks for a longer one is not retried.
    """

    times: int = 2
    _: KW_ONLY
    delay: float = 0.5
    max_delay: float = 120

    def __post_init__(self) -> None:
        if not (self.times >= 0 and self.delay >= 0 and self.max_delay >= 0):
            raise ValueError(f"Retries and their delays cannot be negative; got {self}.")

    def wait(self, failure: Failure, retries: int) -> float | None:
        """Give the seconds to wait after `failure` and so many earlier `retries`, or None to give up."""
        if not failure.retryable or retries >= self.times:
            return None
        if failure.retry_after is not None:
            return failure.retry_after * random.uniform(1, 1.1) if failure.retry_after <= self.max_delay else None
        return min(self.delay * 2.0 ** min(retries, 32), self.max_delay) * random.uniform(0.5, 1)


class Halt:
    """The one reason for which a turn is being stopped. Every part of the loop reads it, and none keeps its own."""

    def __init__(self) -> None:
        self.reason: Failure | None = None
        self.error: BaseException | None = None
        """What broke, if that is the reason. The engine raises it once it has cleaned up."""
        self.at_next_hop: Failure | None = None
        """The reason to end the turn, if it needs another hop. Until then it goes on undisturbed."""
        self._handing_over = asyncio.Event()
        self._actions: tuple[Callable[[], object], ...] = ()

    def stop_at_next_hop(self, reason: Failure) -> None:
        self.at_next_hop = reason
        self._handing_over.set()

    async def sleep(self, seconds: float) -> None:
        """Wait to make a request again. Raises ProviderError as soon as that is for another turn to do."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._handing_over.wait()
        if self.at_next_hop:
            raise ProviderError(self.at_next_hop)

    def stop(self, reason: Failure) -> None:
        """Stop the turn. The first reason stands, except that an abort or an interruption wins over a limit."""
        earlier = self.reason
        if not earlier or (_is_from_outside(reason) and not _is_from_outside(earlier)):
            self.reason = reason
        if not earlier:  # A second cancellation would break into the provider's cleanup.
            for action in self._actions:
                action()

    def break_down(self, error: BaseException) -> None:
        """Stop the turn for an error of the recorder's, or of the loop's own."""
        self.error = self.error or error
        self.stop(interrupted("The turn could not be recorded."))

    @contextmanager
    def calling(self, *actions: Callable[[], object]) -> Iterator[None]:
        """Have the first reason that comes within the block call these."""
        self._actions = actions
        try:
            yield
        finally:
            self._actions = ()


def _is_from_outside(reason: Failure) -> bool:
    return reason.cause in ("caller-abort", "interrupted")
