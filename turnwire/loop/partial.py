"""A structured answer while it streams, as its type with whatever has not come yet left out."""

import operator
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import suppress
from functools import lru_cache, reduce
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel, Field, TypeAdapter, create_model

from turnwire.blocks.attempt import is_commentary
from turnwire.blocks.events import Event, TextDelta, TextEnd
from turnwire.blocks.state import TurnState

GROWTH = 64
"""The text is read again once it has grown by one part in so many, which keeps the cost linear."""


async def partial_outputs(events: AsyncIterable[Event], output: type) -> AsyncIterator[Any]:
    """Each new value that the text of a turn's latest message comes to. A later message starts afresh."""
    state, adapter = TurnState(), _adapter(output)
    message, size, read, last = None, 0, 0, None
    async for event in events:
        state.extend([event])
        if not isinstance(event, (TextDelta, TextEnd)) or state.blocks[event.block].parent or not state.reply:
            continue
        if state.reply is not message:
            message, size, read = state.reply, 0, 0
        size += len(event.delta) if isinstance(event, TextDelta) else 0
        if (size - read) * GROWTH < read and isinstance(event, TextDelta):
            continue
        read, text = size, "".join(block.text for block in state.reply.last_words if not is_commentary(block))
        with suppress(Exception):  # It is prose, or a validator of the user's cannot take a part.
            text = text.lstrip().removeprefix("```").removeprefix("json").rstrip("`\n")
            if (value := adapter.validate_json(text, experimental_allow_partial="trailing-strings")) != last:
                yield (last := value)


@lru_cache(maxsize=256)
def _adapter(output: type) -> TypeAdapter[Any]:
    return TypeAdapter(_optional(output, ()))


def _optional(kind: Any, within: tuple[type, ...]) -> Any:
    """The type with a subclass for each model in it, whose fields are None until they come, and have no constraints."""
    if isinstance(kind, type) and issubclass(kind, BaseModel) and kind not in within:
        if kind.__pydantic_root_model__:
            return kind
        fields: dict[str, Any] = {
            name: (
                _optional(field.annotation, (*within, kind)) | None,
                Field(None, validation_alias=field.validation_alias),
            )
            for name, field in kind.model_fields.items()
        }
        return create_model(kind.__name__, __base__=kind, **fields)
    origin, members = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _optional(members[0], within)
    if origin in (Union, UnionType):
        return reduce(operator.or_, (_optional(member, within) for member in members))
    return (
        origin[tuple(_optional(member, within) for member in members)] if origin in (list, dict) and members else kind
    )
