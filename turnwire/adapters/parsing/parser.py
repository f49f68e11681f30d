"""What every parser shares: frames come in, the tracker's events go out, and the stream gets exactly one ending."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Self

from turnwire.adapters.parsing.framing import DONE, KEEP_ALIVES, MAX_FRAME, EventFramer, Framer, Unreadable
from turnwire.blocks.events import AttemptUpdate, Event, Json, Usage
from turnwire.blocks.tracker import Charge, OnFinding, Tracker
from turnwire.classification.failure import Failure, provider_failure
from turnwire.classification.http import classify_error, is_error_report, is_invalid_output

MAX_STREAM = 256 * 2**20
"""Bytes in one stream. A frame costs memory however small it is, so there may be one for each 256 of them."""

WRONG_SHAPE = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class Parser(ABC):
    """Turns one stream's bytes into events, with no I/O. A subclass only translates frames for `self.tracker`.

    Make one with `tw.parser` or `Wire.new_parser`, which give the wire's `dialect`, `framer` and `is_cli`. A subclass
    that has no wire names its `dialect` in a class attribute.

    Args:
        prefix: Starts each message's and block's id, to keep those of several streams apart.
        issuer: Who wrote the stream, such as a host. Signatures and other native data go back only there.
        vendor: The vendor whose errors and habits to expect.
        max_frame: The limit on a frame, in bytes.
        max_stream: The limit on the whole stream, in bytes.
        on_finding: Called with each fault in the stream that the parser made up for.

    Attributes:
        closed: `stream.end` is out.
        reported: The tokens and the cost that earlier attempts have reported of this stream, where a CLI waited.
    """

    dialect: str

    def __init__(
        self,
        *,
        prefix: str = "",
        issuer: str | None = None,
        vendor: str | None = None,
        max_frame: int = MAX_FRAME,
        max_stream: int = MAX_STREAM,
        on_finding: OnFinding | None = None,
        dialect: str | None = None,
        framer: type[Framer] = EventFramer,
        is_cli: bool = False,
    ) -> None:
        if not (dialect or hasattr(self, "dialect")):
            raise TypeError(
                f"{type(self).__name__} has no dialect. Use its tw.Wire, or give the class a `dialect` attribute."
            )
        self.dialect, self.is_cli, self.issuer = dialect or self.dialect, is_cli, issuer
        self.tracker = Tracker(prefix=prefix, dialect=self.dialect, issuer=issuer, on_finding=on_finding)
        self.vendor = vendor
        self.closed = False
        self.reported = Usage(), 0.0
        self._framer = framer(self.tracker, max_frame)
        self._max_stream, self._max_frames = max_stream, max_stream // 256
        self._bytes = self._frames = 0
        self._unknown_frames = 0

    @property
    def ended(self) -> bool:
        """The wire has given its own ending, or an error."""
        return self.tracker.ended or self.tracker.failure is not None

    @property
    def is_whole_reply(self) -> bool:
        """The current frame is a whole JSON body, so its last brace is the wire's own ending."""
        return self._frames == 1 and isinstance(self._framer, EventFramer) and self._framer.is_bare_object

    def feed(self, chunk: bytes) -> list[Event]:
        """Read the next `chunk` of bytes, and give the events that it completes. Chunks may split anywhere."""
        if self.closed:
            return []
        if type(chunk) is not bytes:
            chunk = bytes(memoryview(chunk))
        self._bytes += len(chunk)
        failure = self._read(self._framer.feed(chunk))
        if not failure and (self._bytes > self._max_stream or self._frames > self._max_frames):
            failure = self._runaway()
        return self._end(failure) if failure else self.tracker.take()

    def close(self, failure: Failure | None = None) -> list[Event]:
        """End the input. `failure` says why, where the caller knows more than the bytes do."""
        if self.closed:
            return []
        if self.tracker.waits and not failure:  # What is unread stays, for the parser that takes over.
            self.closed = True
            self.tracker.close(None)
            return self.tracker.take()
        unread = self._read(self._framer.close())
        return self._end(failure or unread or self._missing_ending())

    def take_over(self, earlier: Self) -> None:
        """Go on with the stream of a CLI that waited, from where the `earlier` parser left it."""
        vars(self).update(vars(earlier), closed=False)
        self.tracker.summarise(waits=False)

    @abstractmethod
    def translate(self, frame: Json) -> None:
        """Tell the tracker what one frame says. A frame of the wrong shape may simply raise."""

    def done(self) -> None:  # noqa: B027 (most wires have no such frame, and gateways add it)
        """Translate `data: [DONE]`."""

    def flush(self) -> None:  # noqa: B027 (most parsers keep nothing back)
        """Hand the tracker whatever was kept back for a frame that will now never come."""

    def take_update(self) -> AttemptUpdate | None:
        """Give what the wire has said since the last call that no event shows yet, for a turn's log."""
        return self.tracker.take_update()

    def charges(self) -> list[Charge]:
        """Give what the provider bills for so far. By default, that is each message that has output or a usage."""
        messages = (message for message in self.tracker.messages if message.usage or message.blocks)
        return [Charge(each.usage or Usage(), each.model, each.tier, each.tools) for each in messages]

    def unknown(self, frame: Any) -> None:
        """Keep a frame that this dialect does not have, unless it is a keep-alive or reports an error."""
        if type(frame) is dict and self.type_of(frame) in KEEP_ALIVES:
            return
        if not self.is_cli and is_error_report(frame):
            self.error(frame)
            return
        self._unknown_frames += 1
        self.tracker.find("unknown-frame", f"This frame is not one that {self.dialect} is known to send.")
        self.tracker.keep(frame)

    def error(self, error: Any, *, status: int | None = None, request_id: object = None) -> None:
        """Take an `error` that the wire reported, with the HTTP `status` and the `request_id` if it gave them."""
        self.tracker.fail(classify_error(error, status=status, vendor=self.vendor, request_id=request_id))

    def type_of(self, frame: Json) -> str:
        """Give a frame's `type`, or else the name of its event."""
        name = frame.get("type")
        if isinstance(name, str):
            return name
        return self._framer.event if isinstance(self._framer, EventFramer) else ""

    def not_streamed(self) -> None:
        """Report to the inspector that the reply came whole."""
        self.tracker.find("not-streamed", "The server sent the whole reply as one JSON object, not as a stream.")

    def find_unnamed(self) -> None:
        """Report to the inspector a frame with no `event:` line, on a wire whose own SDK goes by those lines."""
        if isinstance(self._framer, EventFramer) and self._framer.is_unnamed:
            text = f"The frames have no event: lines, and the {self.dialect} SDK skips such frames."
            self.tracker.find("event-unnamed", text)

    def _read(self, frames: Iterator[Any]) -> Failure | None:
        translate = self.translate
        try:
            for frame in frames:
                self._frames += 1
                if type(frame) is dict:
                    translate(frame)
                elif frame is DONE and (self.tracker.has_messages or not self._unknown_frames):
                    self.done()
                else:
                    self.unknown(frame)
        except EOFError:
            where = f"inside the frame at byte {self._framer.position:,}"
            return provider_failure("PROVIDER_STREAM_CUT", f"The stream stopped {where}.")
        except Unreadable as error:
            return self._protocol_failure(str(error))
        except WRONG_SHAPE as error:
            return self._protocol_failure(f"the key {error} is missing" if type(error) is KeyError else str(error))
        return None

    def _runaway(self) -> Failure:
        size, frames = self._max_stream, self._max_frames
        passed = f"{size:,} bytes" if self._bytes > size else f"{frames:,} frames"
        return provider_failure("PROVIDER_PROTOCOL", f"The {self.dialect} stream ran past the limit of {passed}.")

    def _protocol_failure(self, why: str) -> Failure:
        where = f"at byte {self._framer.position:,}"
        return provider_failure("PROVIDER_PROTOCOL", f"The {self.dialect} stream cannot be read {where}: {why}.")

    def _is_foreign(self) -> bool:
        """Keep-alives and errors are much alike on every wire, so a few known frames prove nothing."""
        return not self.tracker.has_messages and self._unknown_frames * 2 > self._frames

    def _missing_ending(self) -> Failure | None:
        if self.ended:
            return None
        if self._is_foreign():
            why = f"{self._unknown_frames:,} of its {self._frames:,} frames are unknown, and none begins a message"
            return provider_failure("PROVIDER_PROTOCOL", f"This is not a stream of {self.dialect}: {why}.")
        if self._frames:
            problem = f"stopped after {self._bytes:,} bytes, before its ending"
        else:
            problem = f"held no frame of {self.dialect}" if self._framer.has_text else "was empty"
        return provider_failure("PROVIDER_STREAM_CUT", f"The stream {problem}.")

    def _end(self, failure: Failure | None) -> list[Event]:
        self.closed = True
        self._framer.discard()
        try:
            self.flush()
        except WRONG_SHAPE as error:
            failure = failure or self._protocol_failure(str(error))
        if not self.is_cli and (first := self.tracker.failure or failure) and is_invalid_output(first):
            self.tracker.message().stop = "invalid"  # Some servers say as an error what others give as a stop reason.
        self.tracker.close(failure)
        return self.tracker.take()
