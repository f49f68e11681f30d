"""Every error that a host can answer with, and its HTTP status."""

from turnwire.runtime.refused import Refused

_CODES = {
    400: ("INVALID_INPUT", "INVALID_ANSWERS", "INVALID_IMPORT"),
    401: ("UNAUTHORIZED",),
    403: ("FORBIDDEN",),
    404: ("UNKNOWN_OPERATION", "SESSION_NOT_FOUND", "TURN_NOT_FOUND"),
    405: ("METHOD_NOT_ALLOWED",),
    408: ("UPLOAD_STALLED",),
    409: (
        "SESSION_BUSY",
        "REQUEST_ALREADY_ADMITTED",
        "REQUEST_ID_REUSE",
        "STALE_TURN",
        "NOTHING_TO_RESUME",
        "NOTHING_TO_RETRY",
        "NOTHING_TO_ANSWER",
        "NOT_QUARANTINED",
        "SESSION_EXISTS",
        "SESSION_DELETED",
        "SESSION_CORRUPT",
    ),
    413: ("TOO_LARGE",),
    429: ("TOO_BUSY",),
    500: ("INTERNAL",),
    503: (
        "HOST_NOT_READY",
        "DRAINING",
        "QUARANTINED",
        "SESSION_POISONED",
        "FINALIZATION_PENDING",
        "OWNERSHIP_LOST",
        "STORAGE_FAILED",
    ),
}
STATUSES = {code: status for status, codes in _CODES.items() for code in codes}


class HostError(Refused):
    """Refuses a request, on either side of HTTP: `authorize` may raise it, and `Client` raises it for an error.

    Args:
        code: One of the runtime's codes, or one that only a host has, such as "UNAUTHORIZED". It sets the status.
        message: What the client is told.
        turn_id: The turn that stands in the way, or that the request already started.
        retry_after: For a 429 or a 503, the seconds that `Retry-After` asks the client to wait. By default, one.
    """

    code: str  # type: ignore[assignment]

    def __init__(
        self, code: str, message: str, turn_id: str | None = None, *, retry_after: float | None = None
    ) -> None:
        super().__init__(code, message, turn_id)  # type: ignore[arg-type]
        self.retry_after = retry_after


def invalid(message: object) -> HostError:
    return HostError("INVALID_INPUT", str(message))
