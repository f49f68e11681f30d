"""Anthropic's Messages stream."""

from collections.abc import Hashable

from turnwire.adapters.anthropic.reader import MessageReader, figures_of
from turnwire.adapters.parser import Parser
from turnwire.blocks.block import Block
from turnwire.blocks.events import AttemptUpdate, Json, Usage


class _ApiReader(MessageReader):
    """Adds what the Claude CLI deals with by itself."""

    def start_block(self, index: Hashable, content: Json) -> Block | None:
        if content["type"] == "fallback":
            # The model so far has declined. The next one never sees its calls, and may well make them again.
            calls = [block for block in self.message.blocks if block.kind == "tool_call"]
            self.message.tracker.withdraw(calls)
        return super().start_block(index, content)

    def count_iterations(self) -> None:
        """Add to the stream's total what is billed, but left out of the message's own figures."""
        iterations = self._usage.pop("iterations", None) or ()
        served = next((each.get("model") for each in iterations if each.get("type") == "fallback_message"), None)
        apart = [
            Usage(**figures_of(each))
            for each in iterations
            if each.get("type") in ("compaction", "advisor_message")
            # A model that declined is billed only if it had begun to write.
            or (served and each.get("model") != served and each.get("output_tokens"))
        ]
        if apart:
            self.message.tracker.summarise(usage=sum(apart, self.message.usage or Usage()))


class AnthropicParser(Parser):
    dialect = "anthropic"
    _reader: _ApiReader | None = None

    def translate(self, frame: Json) -> None:
        match self.type_of(frame):
            case "content_block_delta":
                (self._reader or self._open()).delta(frame)
            case "content_block_start":
                self._open().start_block(frame.get("index"), frame["content_block"])
            case "content_block_stop" if self._reader:
                self._reader.find_unstreamed(frame.get("index"))
                self._reader.stop_block(frame.get("index"))
            case "message_start":
                if not self.tracker.has_messages:
                    self.find_unnamed()
                self._start(frame["message"])
            case "message_delta" if not self.tracker.ended:
                self._open().message_delta(frame)
            case "message_stop":
                self._stop(frame)
            case "message" if "content" in frame:
                self.not_streamed()
                self._start(frame)
                self._stop(frame)
            case "content_block_stop" | "message_delta":
                self.tracker.keep(frame)
            case name if name == "error" or frame.get("error"):
                self.error(frame.get("error") or frame)
            case _:
                self.unknown(frame)

    def take_update(self) -> AttemptUpdate | None:
        if self._reader and self._reader.message.stop:
            self._reader.count_iterations()
        return super().take_update()

    def flush(self) -> None:
        if self._reader:
            self._reader.flush()
            self._reader.count_iterations()

    def _open(self, native_id: object = None, model: object = None) -> _ApiReader:
        self._reader = self._reader or _ApiReader(self.tracker.message(native_id, model))
        return self._reader

    def _start(self, message: Json) -> None:
        if reader := self._reader:
            if reader.message.native_id == message.get("id"):  # A gateway announced it again.
                reader.facts(message, message.get("usage"))
                return
            self._drop_reader()
            reader.message.end(cut=reader.message.stop is None)
        self._open(message.get("id"), message.get("model")).message_start(message)

    def _stop(self, frame: Json) -> None:
        if self._reader:
            self._reader.facts(frame, frame.get("usage"))  # Some gateways count only here.
            self._reader.find_unclosed()
        self._drop_reader()
        self.tracker.finish()

    def _drop_reader(self) -> None:
        self.flush()
        self._reader = None
