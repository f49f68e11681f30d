"""The one exception with which the runtime says no."""

from typing import Literal

RefusalCode = Literal[
    "SESSION_BUSY",
    "REQUEST_ALREADY_ADMITTED",
    "REQUEST_ID_REUSE",
    "STALE_TURN",
    "NOTHING_TO_RESUME",
    "NOTHING_TO_ANSWER",
    "NOT_QUARANTINED",
    "SESSION_EXISTS",
    "SESSION_DELETED",
    "SESSION_CORRUPT",
    "SESSION_NOT_FOUND",
    "TURN_NOT_FOUND",
    "INVALID_INPUT",
    "INVALID_ANSWERS",
    "INVALID_IMPORT",
    "HOST_NOT_READY",
    "DRAINING",
    "QUARANTINED",
    "SESSION_POISONED",
    "FINALIZATION_PENDING",
    "OWNERSHIP_LOST",
    "STORAGE_FAILED",
    "EXECUTOR_ACTIVE",
    "STORE_UNUSABLE",
]


class Refused(Exception):
    """An operation was not accepted. The runtime's manual lists what each code means."""

    def __init__(self, code: RefusalCode, message: str, turn_id: str | None = None) -> None:
        super().__init__(code, message, turn_id)
        self.code = code
        self.message = message
        self.turn_id = turn_id
        """The turn that stands in the way, or that the request already started."""

    def again(self) -> "Refused":
        """A copy to raise, since an exception that is raised many times gathers all their tracebacks."""
        return Refused(self.code, self.message, self.turn_id)

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


def session_not_found(session: str) -> Refused:
    return Refused("SESSION_NOT_FOUND", f"There is no session {session!r}.")


def session_deleted(session: str, turn: str | None = None) -> Refused:
    return Refused("SESSION_DELETED", f"Session {session!r} has been deleted, or is being deleted.", turn)


def turn_ended(turn: str) -> Refused:
    return Refused("STALE_TURN", f"Turn {turn} has already ended.", turn)


def corrupt(session: str, flaw: str) -> Refused:
    return Refused("SESSION_CORRUPT", f"Session {session!r} is damaged: {flaw}.")


def draining() -> Refused:
    return Refused("DRAINING", "The runtime is shutting down, and takes no new work.")


def store_closed() -> Refused:
    return Refused("DRAINING", "The store has been closed.")


def not_ready() -> Refused:
    return Refused("HOST_NOT_READY", "The store is not open yet. Enter its `async with`, or await `open()`.")


# The limits on ids that callers choose.

MAX_ID_LENGTH = 256


def check_id(id: str, what: str) -> None:
    if not (isinstance(id, str) and 0 < len(id) <= MAX_ID_LENGTH and id.isprintable()):
        raise Refused("INVALID_INPUT", f"A {what} id must be a string of 1 to {MAX_ID_LENGTH} printable characters.")


def check_ids(session: str, turn: str | None = None) -> None:
    check_id(session, "session")
    if turn is not None:
        check_id(turn, "turn")
