"""The replay server's fast path: a response with no wait in it goes out in one system call."""

from functools import lru_cache

from turnwire.testing.loopback import chunk
from turnwire.testing.parts import Cue
from turnwire.testing.reply import Reply
from turnwire.testing.script import ResponseHead, Script
from turnwire.testing.steps import Send, Step

_FRAME_ENDS = (b"\n\n", b"\r\n\r\n")
_SERIAL = 918273645546372819
"""Stands for a reply's number while it is encoded, since only its ids differ from one request to the next."""


class Burst(Send):
    """A whole body in HTTP's chunked coding. Each frame is a chunk, as it would be if it were written by itself."""


def burst_of(steps: list[Step]) -> Burst | None:
    """None unless the steps are whole frames. What `rechunk` made is written piece by piece, so that reads split."""
    if len(steps) == 1 and isinstance(steps[0], Burst):
        return steps[0]
    frames = [step.data for step in steps if isinstance(step, Send)]
    is_plain = len(frames) == len(steps) and all(frame.endswith(_FRAME_ENDS) for frame in frames[:-1])
    return Burst(_chunked(frames)) if is_plain else None


def repeated(script: Script, cue: Cue) -> tuple[ResponseHead, list[Step]] | None:
    """A reply's response, which is encoded only once. A fault may depend on the ids, as Converse's checksums do."""
    if type(script) is not Reply or script.has_faults or cue.dialect == "converse":
        return None
    serial = b"%02d" % cue.serial
    head, pieces = _encoded(script, cue.dialect, cue.model, cue.stream, bool(cue.usage), len(serial))
    return head, [Burst(serial.join(pieces))]


@lru_cache(64)
def _encoded(
    reply: Reply, dialect: str, model: str | None, stream: bool, usage: bool, digits: int
) -> tuple[ResponseHead, list[bytes]]:
    cue, hole = Cue(dialect, _SERIAL, model, stream=stream, usage=usage), b"\0" * digits  # JSON holds no such byte.
    frames = [step.data.replace(b"%d" % _SERIAL, hole) for step in reply.steps(cue) if isinstance(step, Send)]
    return reply.head(cue), _chunked(frames).split(hole)


def _chunked(frames: list[bytes]) -> bytes:
    return b"".join(map(chunk, frames))
