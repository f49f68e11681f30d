"""Structured output: an answer read into a pydantic model."""

from contextlib import suppress
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import dumps, parse
from turnwire.loop.leniency import fitted, unfenced
from turnwire.loop.signature import explain

_adapter = lru_cache(TypeAdapter[Any])


def schema_of(output_type: type) -> Json:
    return _adapter(output_type).json_schema()


def read_output(output_type: type, text: str, structured_output: Any) -> Any:
    """A CLI's structured output, or else the answer's text, as that type. Raises ValueError."""
    text = unfenced(text) if structured_output is None else dumps(structured_output)
    with suppress(ValidationError):
        return _adapter(output_type).validate_json(text)
    with suppress(ValueError):  # Pydantic words the fault of text that is not JSON.
        text = dumps(fitted(parse(text), schema_of(output_type)))
    try:
        return _adapter(output_type).validate_json(text)
    except ValidationError as error:
        raise ValueError(explain(error)) from None
