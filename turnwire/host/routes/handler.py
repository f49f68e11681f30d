"""What a handler is given, and how handlers are paired with the catalog."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from turnwire.host.disclosure import Disclosure
from turnwire.host.routes.operation import AnyOperation
from turnwire.host.routes.shapes import Model
from turnwire.host.streams import Stream
from turnwire.runtime.runtime import Runtime

if TYPE_CHECKING:  # The client imports the routes, and needs no Starlette.
    from turnwire.host.security import Access, Guard


@dataclass(frozen=True)
class Visit:
    """One request that has been let in."""

    runtime: Runtime
    guard: "Guard"
    disclosure: Disclosure
    access: "Access"
    operations: tuple[AnyOperation, ...]
    gone: asyncio.Future[None]
    """Done when the client disconnects, and cancelled once it has been answered."""


Handler = Callable[[Visit, Any], Awaitable[Model | Stream]]
H = TypeVar("H", bound=Handler)


class Handlers(list[tuple[AnyOperation, Handler]]):
    """A domain's handlers. Call it with an operation to get the decorator that adds one."""

    def __call__(self, operation: AnyOperation) -> Callable[[H], H]:
        def add(handler: H) -> H:
            self.append((operation, handler))
            return handler

        return add


def bind(
    operations: Collection[AnyOperation], handlers: Collection[tuple[AnyOperation, Handler]]
) -> dict[AnyOperation, Handler]:
    """Raises ValueError unless operations, their names, their routes and handlers are one to one."""
    counts = Counter(operation for operation, _ in handlers)
    for operation in (*operations, *counts):
        if operation not in operations:
            raise ValueError(f"The operation {operation.name} has a handler, but is not in the catalog.")
        if counts[operation] != 1:
            raise ValueError(f"The operation {operation.name} needs one handler, and has {counts[operation]}.")
    labels = Counter(label for each in operations for label in (each.name, f"{each.method} {each.path}"))
    if repeated := [label for label, count in labels.items() if count > 1]:
        raise ValueError(f"The catalog declares {repeated[0]} twice.")
    return dict(handlers)
