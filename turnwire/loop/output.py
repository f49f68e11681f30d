"""Structured output: an answer read into a pydantic model."""

from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import dumps
from turnwire.loop.signature import explain

_adapter = lru_cache(TypeAdapter[Any])


def schema_of(output_type: type) -> Json:
    return _adapter(output_type).json_schema()


def read_output(output_type: type, text: str, structured_output: Any) -> Any:
    """A CLI's structured output, or else the answer's text, as that type. Raises ValueError."""
    try:
        return _adapter(output_type).validate_json(text if structured_output is None else dumps(structured_output))
    except ValidationError as error:
        raise ValueError(explain(error)) from None
