"""A view of a call's arguments while they stream. It is for display only: a tool never gets it."""

from typing import Any


def partial_input(text: str) -> Any:
    """What the argument text so far says, with open strings, lists and objects closed. None if it says nothing yet."""
    from pydantic_core import from_json

    try:
        return from_json(text, allow_partial="trailing-strings", allow_inf_nan=False)
    except ValueError:
        return None
