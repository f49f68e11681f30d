"""The steps of a playback. A script becomes a list of them, a fault edits that list, and every fake plays it."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from turnwire.blocks.events import Json
from turnwire.testing.waiting import Gate


@dataclass(frozen=True)
class Send:
    data: bytes


@dataclass(frozen=True)
class AskClient(Send):
    """A CLI's request to its client. `data` is what it prints when there is no client to ask."""

    request: Json
    then: Callable[[Json], Iterable["Step"]]
    """The steps that follow from the client's answer."""


@dataclass(frozen=True)
class Pause:
    seconds: float


@dataclass(frozen=True)
class Hold:
    gate: Gate
    keep_alive: bytes = b""
    interval: float | None = None


@dataclass(frozen=True)
class End:
    """Stop here: a response ends and a binary exits with `code`. If `abrupt`, a socket drops and a binary dies."""

    code: int = 0
    abrupt: bool = False


@dataclass(frozen=True)
class Act:
    """Something that only a process can do."""

    action: Literal["stderr", "ignore_signals", "leave_child"]
    argument: Any = None


Step = Send | Pause | Hold | End | Act
Place = int | str | None
"""After this many frames (from the end if negative), after the first frame with this text, or at the end."""


def body_of(steps: Iterable[Step]) -> bytes:
    return b"".join(step.data for step in steps if isinstance(step, Send))


def split(steps: list[Step], after: Place, byte: int | None = None) -> tuple[list[Step], list[Step]]:
    """The steps before a place, and those after it."""
    if byte is not None:
        return _split_at_byte(steps, byte if byte >= 0 else len(body_of(steps)) + byte)
    ends = [index + 1 for index, step in enumerate(steps) if isinstance(step, Send)]
    if isinstance(after, str):
        ends = [end for end in ends if after.encode() in body_of(steps[end - 1 : end])]
        if not ends:
            raise ValueError(f"No frame holds {after!r}. Text streams a word at a time, so name a single word.")
        index = ends[0]
    else:
        index = [0, *ends[:after]][-1]
    return steps[:index], steps[index:]


def _split_at_byte(steps: list[Step], offset: int) -> tuple[list[Step], list[Step]]:
    for index, step in enumerate(steps):
        if offset <= 0:
            return steps[:index], steps[index:]
        if isinstance(step, Send):
            if offset < len(step.data):
                return [*steps[:index], Send(step.data[:offset])], [Send(step.data[offset:]), *steps[index + 1 :]]
            offset -= len(step.data)
    return steps, []


async def play(steps: Iterable[Step]) -> AsyncGenerator[Send | End | Act]:
    """Do the waiting, and yield each step that a fake must carry out."""
    for step in steps:
        match step:
            case Pause():
                await asyncio.sleep(step.seconds)
            case Hold(gate=gate):
                gate.reached.set()
                while not gate.opened:
                    try:
                        await asyncio.wait_for(gate.opened.without_limit(), step.interval)
                    except TimeoutError:
                        yield Send(step.keep_alive)
            case _:
                yield step
                if isinstance(step, End):
                    return
