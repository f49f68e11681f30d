"""What an application adds to the runtime's transactions."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from turnwire.runtime.database import Transaction
from turnwire.runtime.views import TurnRecord

TurnCallback = Callable[[Transaction, TurnRecord], Awaitable[None]]
SessionCallback = Callable[[Transaction, str], Awaitable[None]]
Hook = Callable[[TurnRecord], object]


@dataclass
class Callbacks:
    admit: list[TurnCallback] = field(default_factory=list)
    settle: list[TurnCallback] = field(default_factory=list)
    delete: list[SessionCallback] = field(default_factory=list)
    hooks: dict[str, Hook] = field(default_factory=dict)
    """Settling only queues these, by name."""
