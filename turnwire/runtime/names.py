"""The limits on ids that callers choose."""

from turnwire.runtime.refused import Refused

MAX_ID_LENGTH = 256


def check_id(id: str, what: str) -> None:
    if not (isinstance(id, str) and 0 < len(id) <= MAX_ID_LENGTH and id.isprintable()):
        raise Refused("INVALID_INPUT", f"A {what} id must be a string of 1 to {MAX_ID_LENGTH} printable characters.")


def check_ids(session: str, turn: str | None = None) -> None:
    check_id(session, "session")
    if turn is not None:
        check_id(turn, "turn")
