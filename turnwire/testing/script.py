"""Scripts, and the faults that any of them can be given."""

import copy
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Self

from turnwire.testing.parts import Cue, Problem
from turnwire.testing.steps import Act, End, Hold, Pause, Place, Send, Step, body_of, split
from turnwire.testing.waiting import Gate
from turnwire.testing.wires import keep_alive_of, stream_type_of, wire

Fault = Callable[[list[Step], Cue], list[Step]]


@dataclass(frozen=True)
class ResponseHead:
    """An HTTP response's status and headers."""

    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


class Script(ABC):
    """Says what a fake plays. Each fault returns a new script, so they chain and the original stays whole.

    A place is a number of frames (from the end if negative), or a word: just after the first frame that holds it.

    Attributes:
        origin: The file and line that it was read from, if it is a script file's.
    """

    origin: str | None = None
    _faults: tuple[Fault, ...] = ()

    @property
    def dialect(self) -> str | None:
        """The one dialect that this script is bound to, if there is one."""
        return None

    @property
    def has_faults(self) -> bool:
        """Whether any fault has been added to it."""
        return bool(self._faults)

    @abstractmethod
    def frames(self, cue: Cue) -> Iterable[Step]:
        """Give the playback for the request that `cue` describes, before any fault. Only the kit's fakes call it."""

    def head(self, cue: Cue) -> ResponseHead:
        """Give the status and headers for the request that `cue` describes. Only the kit's fakes call it."""
        return ResponseHead(headers={"content-type": stream_type_of(cue.dialect) if cue.stream else "application/json"})

    def steps(self, cue: Cue, frames: Iterable[Step] | None = None) -> list[Step]:
        """Give the playback for `cue` with its faults. A fake that adapted `frames` to its client passes them back."""
        try:
            steps = list(self.frames(cue) if frames is None else frames)
            for fault in self._faults:
                steps = fault(steps, cue)
        except ValueError as mistake:
            if self.origin:
                raise ValueError(f"{self.origin}: {mistake}") from None
            raise
        return steps

    def encode(self, dialect: str | None = None) -> bytes:
        """Give the bytes that a client of `dialect` would receive. A recording has a dialect of its own."""
        return b"".join(self.chunks(dialect))

    def chunks(self, dialect: str | None = None) -> list[bytes]:
        """Give the bytes that a client of `dialect` would receive, write by write."""
        dialect = dialect or self.dialect
        if dialect is None:
            raise ValueError("This script has no dialect of its own: name one, as in encode('anthropic').")
        return [step.data for step in self.steps(Cue(dialect)) if isinstance(step, Send) and step.data]

    def cuts(self, dialect: str | None = None, *, every_byte: bool = False) -> list[Self]:
        """List this script cut short before each of its frames in `dialect`, or with `every_byte` before each byte."""
        # Counted from the end, so that each still cuts when a request's model name changes the length.
        if every_byte:
            return [self.cut(byte=offset) for offset in range(-len(self.encode(dialect)), 0)]
        return [self.cut(place) for place in range(-len(self.chunks(dialect)), 0)]

    def cut(self, after: Place = -1, *, byte: int | None = None) -> Self:
        """End early, as if all were well: the response closes cleanly, a binary exits with 0.

        Args:
            after: The place: a number of frames (from the end if negative), or a word that the last of them holds.
            byte: An offset in the body, in place of `after`.
        """
        return self._ending(End(), after, byte)

    def drop(self, after: Place = -1, *, byte: int | None = None) -> Self:
        """Break off: the socket closes in mid-response, a binary is killed.

        Args:
            after: The place: a number of frames (from the end if negative), or a word that the last of them holds.
            byte: An offset in the body, in place of `after`.
        """
        return self._ending(End(abrupt=True), after, byte)

    def error(
        self, after: Place = -1, *, status: int = 529, message: str | None = None, code: str | None = None
    ) -> Self:
        """End with the wire's in-stream error.

        Args:
            after: The place: a number of frames (from the end if negative), or a word that the last of them holds.
            status: The HTTP status that the error stands for.
            message: The error's words.
            code: The wire's own error type or code, in place of the usual one for the status.
        """
        problem = Problem(status, message, code)
        return self._with(lambda steps, cue: [*split(steps, after)[0], *wire(cue.dialect).error(problem, cue)])

    def rechunk(self, size: int) -> Self:
        """Write `size` bytes at a time, wherever frames begin and end."""
        if size < 1:
            raise ValueError(f"A chunk holds at least one byte, not {size}.")
        return self._with(lambda steps, cue: _rechunked(steps, size))

    def delay(self, seconds: float) -> Self:
        """Wait `seconds` before every write."""
        return self._with(lambda steps, cue: _delayed(steps, seconds))

    def pause(self, seconds: float, after: Place = 0) -> Self:
        """Wait `seconds` once, at the place `after`."""
        return self._inserting(lambda cue: Pause(seconds), after)

    def hold(self, gate: Gate, after: Place = 0, *, keep_alive: float | None = None) -> Self:
        """Wait until the test opens a gate.

        Args:
            gate: The gate, whose `reached` is set when the wait begins.
            after: The place: a number of frames (from the end if negative), or a word that the last of them holds.
            keep_alive: The seconds between keep-alives. By default there are none.
        """
        return self._inserting(lambda cue: Hold(gate, keep_alive_of(cue.dialect), keep_alive), after)

    def stall(self, after: Place = 0, *, keep_alive: float | None = None) -> Self:
        """Wait for ever at the place `after`, with a keep-alive every `keep_alive` seconds if that is given."""
        return self.hold(Gate(), after, keep_alive=keep_alive)

    def exit(self, code: int, after: Place = None) -> Self:
        """Make a fake binary exit with `code` at the place `after`, by default the end."""
        return self._ending(End(code), after)

    def stderr(self, text: str, after: Place = 0) -> Self:
        """Make a fake binary write `text` to stderr at the place `after`. It blocks if nobody reads it."""
        return self._inserting(lambda cue: Act("stderr", text.encode()), after)

    def ignore_signals(self) -> Self:
        """Make a fake binary ignore SIGINT, SIGTERM, SIGHUP and its protocol's own request to stop."""
        return self._inserting(lambda cue: Act("ignore_signals"), 0)

    def leave_child(self, *, detached: bool = False) -> Self:
        """Make a fake binary start a child that holds its pipes open; if `detached`, outside its process group."""
        return self._inserting(lambda cue: Act("leave_child", detached), 0)

    def _ending(self, end: End, after: Place, byte: int | None = None) -> Self:
        def fault(steps: list[Step], cue: Cue) -> list[Step]:
            before, rest = split(steps, after, byte)
            # What was put at the same place, such as a hold or a last word on stderr, still happens.
            return [*before, *itertools.takewhile(lambda step: not isinstance(step, Send | End), rest), end]

        return self._with(fault)

    def _inserting(self, step: Callable[[Cue], Step], after: Place) -> Self:
        def fault(steps: list[Step], cue: Cue) -> list[Step]:
            before, rest = split(steps, after)
            # What a process does comes before any wait at the same place, or a stall would hide it.
            acts = len(list(itertools.takewhile(lambda step: isinstance(step, Act), rest)))
            return [*before, *rest[:acts], step(cue), *rest[acts:]]

        return self._with(fault)

    def _with(self, fault: Fault) -> Self:
        script = copy.copy(self)
        script._faults = (*self._faults, fault)
        return script


def _rechunked(steps: list[Step], size: int) -> list[Step]:
    chunks: list[Step] = []
    for plain, run in itertools.groupby(steps, lambda step: type(step) is Send):
        if plain:
            data = body_of(run)
            chunks += (Send(data[start : start + size]) for start in range(0, len(data), size))
        else:
            chunks += run
    return chunks


def _delayed(steps: list[Step], seconds: float) -> list[Step]:
    delayed: list[Step] = []
    for step in steps:
        delayed += [Pause(seconds), step] if isinstance(step, Send) else [step]
    return delayed
