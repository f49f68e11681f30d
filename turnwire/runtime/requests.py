"""Checking what a caller asks for, before the store is touched."""

import hashlib
import secrets
from collections.abc import Callable, Mapping
from typing import Any, Literal

import msgspec

from turnwire.adapters.validation import validate
from turnwire.blocks.jsontext import MAX_DEPTH, too_deep
from turnwire.blocks.messages import History
from turnwire.loop.content import Input, checked_input
from turnwire.runtime.codec import encode
from turnwire.runtime.names import check_id, check_ids
from turnwire.runtime.refused import Refused
from turnwire.runtime.transactions.admission import Admission


def admission(
    kind: Literal["send", "resume", "answer"],
    session: str,
    *,
    request_id: str | None,
    context: Any,
    input: Input = "",
    history: History | None = None,
    answers: Mapping[str, Any] | None = None,
    expected_turn_id: str | None = None,
) -> Admission:
    check_ids(session, expected_turn_id)
    if request_id is not None:
        check_id(request_id, "request")
    text = _checked(checked_input, input) if kind == "send" else None
    if history is not None:
        _checked(validate, history)
    supplied = None if history is None else _json(history, "history")
    stored_context, stored_answers = _json(context, "context"), _json(answers, "answers")
    return Admission(
        kind=kind,
        session=session,
        turn=secrets.token_hex(12),
        request_id=request_id,
        digest=_digest(encode([kind, text]), supplied, stored_context, stored_answers),
        context=stored_context,
        input=text,
        supplied=supplied,
        answers=msgspec.json.decode(stored_answers),
        expected_turn_id=expected_turn_id,
    )


def _checked(check: Callable[[Any], Any], value: object) -> Any:
    try:
        return check(value)
    except ValueError as error:
        raise Refused("INVALID_INPUT", str(error)) from None


def _json(value: object, what: str) -> bytes:
    try:
        text = encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise Refused("INVALID_INPUT", f"The {what} must be JSON: {error}.") from None
    if too_deep(value):
        raise Refused("INVALID_INPUT", f"The {what} must not nest deeper than {MAX_DEPTH} levels.")
    return text


def _digest(*parts: bytes | None) -> str:
    """The order of an object's keys makes no difference."""
    content = [part and msgspec.json.decode(part) for part in parts]
    return hashlib.sha256(msgspec.json.encode(content, order="sorted")).hexdigest()
