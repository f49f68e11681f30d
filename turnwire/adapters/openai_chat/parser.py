"""OpenAI's Chat Completions stream, and the many servers that imitate it."""

from typing import Any

from turnwire.adapters.openai_chat.reader import ChoiceReader
from turnwire.adapters.parser import Parser
from turnwire.adapters.vendors import VENDORS
from turnwire.blocks.events import Json
from turnwire.blocks.stops import FINISHED, UNKNOWN, meaning_of
from turnwire.classification.http import is_error_report

# Perplexity repeats these, whole, in every chunk.
_SOURCES = frozenset({"citations", "search_results", "images", "related_questions"})
_BESIDE_CHOICES = _SOURCES | {"x_groq", "error", "base_resp"}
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
        is_error = not choices and "error" in (frame.get("object"), frame.get("type"))
        if frame.get("error") or is_error or is_error_report(frame):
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
            if self._is_past_done() and _is_blank(delta or choice.get("message") or {}):
                return True
            reader = self._open(frame)
        # Perplexity's whole replies have an empty delta beside the message.
        if delta and not ("message" in choice and not reader.message.blocks and _is_blank(delta)):
            unread = reader.delta(delta)
        elif whole := choice.get("message"):
            if not (reader.message.blocks or (delta and _is_blank(whole))):
                self.not_streamed()
            unread = reader.snapshot(whole)
            if self.is_whole_reply and not (delta and _is_blank(whole)):  # Snowflake leaves the finish reason blank.
                self._finish(reader, None, None)
        else:  # Such as Azure's filter results.
            unread = any(value for key, value in choice.items() if key not in _ENDING_KEYS)
        if choice.get("usage"):  # Moonshot.
            reader.count(choice["usage"])
        if choice.get("error"):
            self.error(choice["error"])
        if finish and finish != "null":  # DashScope spells it out.
            self._finish(reader, finish, choice.get("native_finish_reason"))
        return unread or bool(choice.get("logprobs"))

    def _finish(self, reader: ChoiceReader, reason: str | None, makers_reason: object) -> None:
        # OpenRouter says only `stop` or `error` for the reasons that OpenAI does not have.
        meaning = meaning_of(makers_reason) if isinstance(makers_reason, str) else UNKNOWN
        if meaning is not UNKNOWN and meaning.stop not in FINISHED:
            reader.message.stop_with(makers_reason)
            self.tracker.may_end()
        reader.message.stop_with(reason)
        reader.calls.pass_over()
        self.tracker.may_end()

    def _is_past_done(self) -> bool:
        return self._reader is None and self.tracker.ended

    def _open(self, frame: Json) -> ChoiceReader:
        if not self._reader:
            message = self.tracker.message(frame.get("id"), frame.get("model"))
            self._reader = ChoiceReader(message, think_tags=self._think_tags, cumulative_text=self._cumulative_text)
        return self._reader


def _is_blank(said: Json) -> bool:
    return not any(value or value == 0 for key, value in said.items() if key not in ("role", "index"))


def _usage_of(frame: Json) -> Any:
    if frame.get("choices") is None and "type" in frame:
        return None  # It is another wire's frame.
    return frame.get("usage") or (frame.get("x_groq") or {}).get("usage")
