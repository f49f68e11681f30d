"""What a CLI would have asked its user about."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from inspect import isawaitable
from typing import Any

from turnwire.blocks.events import Json


@dataclass(frozen=True, slots=True)
class Permission:
    """A request to make one call of a tool that is not ours."""

    id: str | None
    """The call's native id."""
    name: str | None
    input: Any
    """With `name`, as in the call's `tool_call.end`."""
    native: Json
    """The request as it came."""


Permit = Callable[[Permission], bool | Awaitable[bool]]


async def is_permitted(permit: Permit | None, permission: Permission) -> bool:
    if permit is None:
        return False
    answer = await asyncio.to_thread(permit, permission)  # A plain function may wait for a person.
    return bool(await answer if isawaitable(answer) else answer)
