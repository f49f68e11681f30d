"""OpenAI's Chat Completions stream, and the many servers that imitate it."""

from typing import Any

from turnwire.adapters.openai_chat.reader import ChoiceReader
from turnwire.adapters.parser import Parser
from turnwire.adapters.vendors import VENDORS
from turnwire.blocks.events import Json, Stop

STOPS: dict[str, Stop] = {
    "stop": "end",
    "eos": "end",
    "end_turn": "end",
    "stop_sequence": "end",
    "tool_calls": "tool_use",
    "function_call": "tool_use",
    "tool_use": "tool_use",
    "length": "length",
    "max_tokens": "length",
    "model_length": "length",
    "MAX_TOKENS": "length",
    "content_filter": "filtered",
    "sensitive": "filtered",
}
# Finish reasons that are errors, with what each means. The second is DeepSeek's, and the third Z.ai's.
_FAILING = {
    "error": "The provider ended the reply with an error.",
    "insufficient_system_resource": "The provider was overloaded and ended the reply early.",
    "network_error": "The provider ended the reply with an internal server error.",
}
# Perplexity repeats these, whole, in every chunk.
_SOURCES = frozenset({"citations", "search_results", "images", "related_questions"})
_BESIDE_CHOICES = _SOURCES | {"x_groq", "error"}
_ENDING_KEYS = ("finish_reason", "native_finish_reason", "usage")


class ChatParser(Parser):
    dialect = "openai-chat"

    def __init__(self, *, think_tags: bool | None = None, cumulative_text: bool | None = None, **options: Any) -> None:
        """The bytes cannot settle the two options, so they default to what the vendor's profile says."""
        super().__init__(**options)
        profile = VENDORS.get(self.vendor or "")
        self._think_tags = bool(profile and profile.think_tags) if think_tags is None else think_tags
        self._cumulative_text = (
            bool(profile and profile.cumulative_text) if cumulative_text is None else cumulative_text
        )
        self._reader: ChoiceReader | None = None

    def translate(self, frame: Json) -> None:
        choices = frame.get("choices")
        unread = False
        for choice in choices or ():
            if choice.get("index") or self._choice(choice, frame):
                unread = True
        if unread or not choices or frame.get("usage") or not _BESIDE_CHOICES.isdisjoint(frame):
            self._beside_choices(frame, unread=unread)

    def done(self) -> None:
        self.flush()
        self._reader = None
        self.tracker.finish()

    def flush(self) -> None:
        if self._reader:
            self._reader.flush()

    def _beside_choices(self, frame: Json, *, unread: bool) -> None:
        choices = frame.get("choices")
        usage = _usage_of(frame)
        if usage and not self._is_past_done():
            self._open(frame).count(usage)
        elif not choices:
            unread = True
        if self._reader and not _SOURCES.isdisjoint(frame):
            self._reader.message.native |= {key: frame[key] for key in frame if key in _SOURCES and frame[key]}
        if frame.get("error") or (not choices and "error" in (frame.get("object"), frame.get("type"))):
            self.error(frame.get("error") or frame)
        elif unread:
            self._keep(frame)

    def _keep(self, frame: Json) -> None:
        if frame.get("choices") is not None or _usage_of(frame) or str(frame.get("object")).startswith("chat."):
            self.tracker.keep(frame)
        else:
            self.unknown(frame)

    def _choice(self, choice: Json, frame: Json) -> bool:
        """Returns whether the frame holds more than its events show."""
        delta, finish = choice.get("delta"), choice.get("finish_reason")
        reader = self._reader
        if not reader:
            said = delta or choice.get("message") or {}
            if self._is_past_done() and not any(value for key, value in said.items() if key != "role"):
                return True
            reader = self._open(frame)
        if delta:
            unread = reader.delta(delta)
        elif whole := choice.get("message"):
            if not reader.message.blocks:
                self.not_streamed()
            unread = reader.snapshot(whole)
        else:  # Such as Azure's filter results.
            unread = any(value for key, value in choice.items() if key not in _ENDING_KEYS)
        if choice.get("usage"):  # Moonshot.
            reader.count(choice["usage"])
        if choice.get("error"):
            self.error(choice["error"])
        if finish and finish != "null":  # DashScope spells it out.
            self._finish(reader, finish, frame)
        return unread or bool(choice.get("logprobs"))

    def _finish(self, reader: ChoiceReader, reason: str, frame: Json) -> None:
        if reason in _FAILING:
            self.error(frame.get("error") or _FAILING[reason])
        reader.message.stop_with(reason, STOPS)
        reader.calls.pass_over()
        self.tracker.may_end()

    def _is_past_done(self) -> bool:
        return self._reader is None and self.tracker.ended

    def _open(self, frame: Json) -> ChoiceReader:
        if not self._reader:
            message = self.tracker.message(frame.get("id"), frame.get("model"))
            self._reader = ChoiceReader(message, think_tags=self._think_tags, cumulative_text=self._cumulative_text)
        return self._reader


def _usage_of(frame: Json) -> Any:
    if frame.get("choices") is None and "type" in frame:
        return None  # It is another wire's frame.
    return frame.get("usage") or (frame.get("x_groq") or {}).get("usage")
