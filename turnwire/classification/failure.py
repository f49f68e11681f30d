"""Why a stream or a turn did not succeed. A failure is a value, not an exception."""

from typing import Any, Literal

from msgspec import Struct

Cause = Literal[
    "budget-hop",
    "budget-token",
    "budget-wall",
    "budget-cost",
    "caller-abort",
    "tool-invalid",
    "interrupted",
    "provider",
]
ProviderCode = Literal[
    "PROVIDER_BAD_REQUEST",
    "PROVIDER_AUTH",
    "PROVIDER_PERMISSION",
    "PROVIDER_NOT_FOUND",
    "PROVIDER_CONTEXT_OVERFLOW",
    "PROVIDER_RATE_LIMITED",
    "PROVIDER_QUOTA_EXHAUSTED",
    "PROVIDER_OVERLOADED",
    "PROVIDER_SERVER_ERROR",
    "PROVIDER_TIMEOUT",
    "PROVIDER_CONTENT_FILTERED",
    "PROVIDER_UNREACHABLE",
    "PROVIDER_STREAM_CUT",
    "PROVIDER_PROTOCOL",
    "PROVIDER_FAILED",
]
Code = Literal["BUDGET_EXCEEDED", "ABORTED", "TOOL_INVALID", "EXECUTION_INTERRUPTED", ProviderCode]
BudgetCause = Literal["budget-hop", "budget-token", "budget-wall", "budget-cost"]

RETRYABLE: frozenset[ProviderCode] = frozenset(
    {
        "PROVIDER_RATE_LIMITED",
        "PROVIDER_OVERLOADED",
        "PROVIDER_SERVER_ERROR",
        "PROVIDER_TIMEOUT",
        "PROVIDER_UNREACHABLE",
        "PROVIDER_STREAM_CUT",
    }
)


class Failure(Struct, frozen=True, omit_defaults=True):
    """Says why a stream or a turn did not succeed: whose doing it was (`cause`), a stable `code` and a `message`.

    Attributes:
        retryable: The same request may succeed after a short wait.
        retry_after: The delay that the provider asked for, in seconds.
        status: The HTTP status.
        native: The provider's error as it came.
        request_id: The provider's id for the request, which its support asks for.
    """

    cause: Cause
    code: Code
    message: str
    retryable: bool = False
    retry_after: float | None = None
    status: int | None = None
    native: Any = None
    request_id: str | None = None

    @property
    def resumable(self) -> bool:
        """Whether `resume` can go on from it, which is true only of a spent budget."""
        return self.code == "BUDGET_EXCEEDED"

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class ProviderError(Exception):
    """Carries a failure out of a provider's `read`, to become the stream's ending."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure)
        self.failure = failure


def provider_failure(code: ProviderCode, message: str, *, native: Any = None) -> Failure:
    return Failure("provider", code, message, retryable=code in RETRYABLE, native=native)


def over_budget(cause: BudgetCause, message: str) -> Failure:
    return Failure(cause, "BUDGET_EXCEEDED", message)


def aborted(message: str = "The caller aborted the turn.") -> Failure:
    return Failure("caller-abort", "ABORTED", message)


def tool_invalid(message: str) -> Failure:
    return Failure("tool-invalid", "TOOL_INVALID", message)


def interrupted(message: str) -> Failure:
    return Failure("interrupted", "EXECUTION_INTERRUPTED", message)
