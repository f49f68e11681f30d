"""Failures as the exceptions that pydantic-ai's fallbacks and retries look for."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic_ai import exceptions as ai

from turnwire.classification.failure import Code, Failure, ProviderError

_CATEGORIES: dict[Code, Any] = {
    "PROVIDER_BAD_REQUEST": ai.ModelRequestRejectedError,
    "PROVIDER_AUTH": ai.ModelAuthenticationError,
    "PROVIDER_PERMISSION": ai.ModelAuthenticationError,
    "PROVIDER_NOT_FOUND": ai.ModelNotFoundError,
    "PROVIDER_CONTEXT_OVERFLOW": ai.ModelContextWindowExceededError,
    "PROVIDER_RATE_LIMITED": ai.ModelRateLimitError,
    "PROVIDER_QUOTA_EXHAUSTED": ai.ModelQuotaExceededError,
    "PROVIDER_OVERLOADED": ai.ModelOverloadedError,
    "PROVIDER_SERVER_ERROR": ai.ModelServerError,
    "PROVIDER_TIMEOUT": ai.ModelTimeoutError,
}


@contextmanager
def translated(model: str) -> Iterator[None]:
    try:
        yield
    except ProviderError as error:
        raise _exception_for(error.failure, model) from error


def _exception_for(failure: Failure, model: str) -> Exception:
    if failure.code == "BUDGET_EXCEEDED":
        return ai.UsageLimitExceeded(str(failure))
    if failure.code == "TOOL_INVALID":
        return ai.UnexpectedModelBehavior(str(failure))
    if failure.code == "PROVIDER_CONTENT_FILTERED":
        return ai.ContentFilterError(str(failure))
    if failure.code in ("PROVIDER_UNREACHABLE", "PROVIDER_STREAM_CUT"):
        return ai.ModelConnectionError(model, str(failure))
    category = _CATEGORIES.get(failure.code)
    facts: dict[str, Any] = {"body": failure.native or failure.message, "retry_after": failure.retry_after}
    if failure.status:
        return ai.ModelHTTPError.for_category(category, status_code=failure.status, model_name=model, **facts)
    error: Exception = (category or ai.ModelAPIError)(model, str(failure), **facts)
    return error
