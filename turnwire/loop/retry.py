"""When a failed attempt is made again, and when another provider takes over."""

import random
from dataclasses import KW_ONLY, dataclass

from turnwire.classification.failure import Failure


@dataclass(frozen=True, slots=True)
class Retry:
    times: int = 2
    """Retries of one hop on one provider."""
    _: KW_ONLY
    delay: float = 0.5
    """Seconds before the first retry. It doubles each time, less up to half for jitter."""
    max_delay: float = 120
    """The longest wait. A provider that asks for a longer one is not retried."""

    def __post_init__(self) -> None:
        if not (self.times >= 0 and self.delay >= 0 and self.max_delay >= 0):
            raise ValueError(f"Retries and their delays cannot be negative; got {self}.")

    def wait(self, failure: Failure, retries: int) -> float | None:
        """Seconds to wait after this many earlier retries, or None to give up."""
        if not failure.retryable or retries >= self.times:
            return None
        if failure.retry_after is not None:
            return failure.retry_after * random.uniform(1, 1.1) if failure.retry_after <= self.max_delay else None
        return min(self.delay * 2.0 ** min(retries, 32), self.max_delay) * random.uniform(0.5, 1)


def may_fall_back(failure: Failure) -> bool:
    """Whether the fault lies with this provider, rather than with the request."""
    return failure.cause == "provider" and failure.code not in ("PROVIDER_BAD_REQUEST", "PROVIDER_CONTENT_FILTERED")
