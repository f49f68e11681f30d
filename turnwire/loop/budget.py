"""The limits of one turn."""

from dataclasses import dataclass

from turnwire.classification.failure import BudgetCause, Failure, over_budget


@dataclass(frozen=True, slots=True, kw_only=True)
class Budget:
    """None is no limit. A turn that ends at a limit can be resumed, with a fresh budget."""

    hops: int | None = 50
    """Requests to the model, not counting retries."""
    tokens: int | None = None
    """Input and output tokens. No hop starts once they are spent."""
    wall: float | None = None
    """Seconds, tools and retry waits included."""
    cost: float | None = None
    """US dollars, for a provider that enforces a cost limit."""

    def __post_init__(self) -> None:
        for name in ("hops", "tokens", "wall", "cost"):
            limit = getattr(self, name)
            if limit is not None and not (isinstance(limit, (int, float)) and limit >= 0):
                raise ValueError(f"A budget's {name} must be None or a number that is not negative; got {limit!r}.")

    def spent(self, *, hops: int = 0, tokens: int = 0, seconds: float = 0, cost: float = 0) -> Failure | None:
        """The failure for the first limit that these amounts reach."""
        amounts: list[tuple[BudgetCause, float, float | None, str]] = [
            ("budget-wall", seconds, self.wall, "seconds"),
            ("budget-hop", hops, self.hops, "hops"),
            ("budget-token", tokens, self.tokens, "tokens"),
            ("budget-cost", cost, self.cost, "US dollars"),
        ]
        for cause, amount, limit, unit in amounts:
            if limit is not None and amount >= limit:
                return over_budget(cause, f"The turn spent its budget of {limit} {unit}.")
        return None
