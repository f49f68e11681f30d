"""How the runtime says no: its one exception, and the refusals that several places give."""

from typing import Literal

RefusalCode = Literal[
    "SESSION_BUSY",
    "REQUEST_ALREADY_ADMITTED",
    "REQUEST_ID_REUSE",
    "STALE_TURN",
    "NOTHING_TO_RESUME",
    "NOTHING_TO_RETRY",
    "NOTHING_TO_ANSWER",
    "TOO_BUSY",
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
MAX_ID_LENGTH = 256


class Refused(Exception):
    """Raised when the runtime does not accept an operation. Its manual lists what each code means.

    Args:
        code: Why, for a program to act on.
        message: Why, and what to do about it, for a person.
        turn_id: The turn that stands in the way, or that the request already started.
    """

    def __init__(self, code: RefusalCode, message: str, turn_id: str | None = None) -> None:
        super().__init__(code, message, turn_id)
        self.code = code
        self.message = message
        self.turn_id = turn_id

    def again(self) -> "Refused":
        """A copy to raise, since an exception that is raised many times gathers all their tracebacks."""
        return Refused(self.code, self.message, self.turn_id)

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class FailedWrites:
    """What this process knows of its own failed writes, and the store cannot show."""

    def __init__(self) -> None:
        self.poisoned: dict[str, Refused] = {}
        """By session: an admission failed but may have happened, so its row may name a turn that never started."""
        self._stalled: dict[str | None, Refused] = {}

    def poison(self, session: str, refusal: Refused) -> None:
        self.poisoned[session] = refusal

    def note(self, turn: str, refusal: Refused | None) -> None:
        """Say why a turn of this process has no outcome, or None once that no longer holds."""
        if refusal and refusal.code == "FINALIZATION_PENDING":
            self._stalled[turn] = refusal
        else:
            self._stalled.pop(turn, None)

    def check_session(self, session: str) -> None:
        if session in self.poisoned:
            raise self.poisoned[session].again()

    def check_turn(self, turn: str | None) -> None:
        """Raise if a caller would wait in vain for the turn's ending."""
        if turn in self._stalled:
            raise self._stalled[turn].again()


def session_not_found(session: str) -> Refused:
    return Refused("SESSION_NOT_FOUND", f"There is no session {session!r}.")


def turn_not_found(session: str, turn: str) -> Refused:
    return Refused("TURN_NOT_FOUND", f"Session {session!r} has no turn {turn!r}.")


def session_deleted(session: str, turn: str | None = None) -> Refused:
    return Refused("SESSION_DELETED", f"Session {session!r} has been deleted, or is being deleted.", turn)


def turn_ended(turn: str) -> Refused:
    return Refused("STALE_TURN", f"Turn {turn} has already ended.", turn)


def corrupt(session: str, flaw: str) -> Refused:
    return Refused("SESSION_CORRUPT", f"Session {session!r} is damaged: {flaw}.")


def too_busy() -> Refused:
    return Refused("TOO_BUSY", "The runtime has as many live turns as it may. Send this again in a moment.")


def draining() -> Refused:
    return Refused("DRAINING", "The runtime is shutting down, and takes no new work.")


def store_closed() -> Refused:
    return Refused("DRAINING", "The store has been closed.")


def not_ready() -> Refused:
    return Refused("HOST_NOT_READY", "The store is not open yet. Enter its `async with`, or await `open()`.")


def check_id(id: str, what: str) -> None:
    if not (isinstance(id, str) and 0 < len(id) <= MAX_ID_LENGTH and id.isprintable()):
        raise Refused("INVALID_INPUT", f"A {what} id must be a string of 1 to {MAX_ID_LENGTH} printable characters.")


def check_ids(session: str, turn: str | None = None) -> None:
    check_id(session, "session")
    if turn is not None:
        check_id(turn, "turn")
