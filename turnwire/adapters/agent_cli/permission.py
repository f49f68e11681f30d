"""What a CLI would have asked its user about."""

import asyncio
import contextvars
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass
from inspect import isawaitable, iscoroutinefunction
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
    asked: Future[bool | Awaitable[bool]] = Future()
    asked.set_running_or_notify_cancel()

    def ask() -> None:
        try:
            asked.set_result(permit(permission))
        except BaseException as error:
            asked.set_exception(error)

    if iscoroutinefunction(permit):
        ask()
    else:  # It may wait for a person for ever, so it gets no pool's thread and does not delay the exit.
        threading.Thread(target=contextvars.copy_context().run, args=[ask], name="turnwire-permit", daemon=True).start()
    answer = await asyncio.wrap_future(asked)
    return bool(await answer if isawaitable(answer) else answer)
