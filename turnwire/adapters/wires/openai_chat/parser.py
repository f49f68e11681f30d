"""OpenAI's Chat Completions stream, and the many servers that imitate it."""

from collections.abc import Iterator
from typing import Any

from turnwire.adapters.models.vendors import COMPATIBLE, VENDORS
from turnwire.adapters.parsing.content import dollars, openai_figures, stated_cost
from turnwire.adapters.parsing.parser import Parser
from turnwire.adapters.wires.openai_chat.calls import CallReader
from turnwire.blocks.events import Json, Kind
from turnwire.blocks.jsontext import dumps, label
from turnwire.blocks.stops import FINISHED, UNKNOWN, meaning_of
from turnwire.blocks.tracker import TrackedBlock, TrackedCall, TrackedMessage
from turnwire.classification.http import is_error_report

_OPEN, _CLOSE = "<think>", "</think>"
_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text", "thinking")
_PROSE_FIELDS = ("content", "reasoning_content", "reasoning")
_PART_TYPES = ("text", "output_text", "thinking", "reasoning", "refusal", "image_url", "reference")
_NOISE = frozenset({"role", "name", "channel", "index", "token_id"})
READ = _NOISE.union(
    _REASONING_FIELDS,
    ("reasoning_details", "reasoning_opaque", "content", "refusal", "annotations"),
    ("tool_calls", "function_call", "executed_tools", "usage"),
)
# Perplexity repeats its sources, whole, in every chunk. The last is OpenAI's verdict, where that was asked for.
_SOURCES = frozenset({"citations", "search_results", "images", "related_questions", "moderation"})
_BESIDE_CHOICES = _SOURCES | {"x_groq", "error", "base_resp"}
_ENDING_KEYS = ("finish_reason", "native_finish_reason", "usage")


class ThinkTags:
    """Splits off reasoning that a server leaves at the start of the answer, between `<think>` tags.

    What may be the start of a tag is kept back until the next delta.
    """

    def __init__(self) -> None:
        self._kind: Kind | None = None
        self._kept = ""

    def split(self, delta: str) -> Iterator[tuple[Kind, str]]:
        text, self._kept = self._kept + delta, ""
        if self._kind is None:
            opening = text.lstrip()
            if opening.startswith(_OPEN):
                self._kind, text = "reasoning", opening.removeprefix(_OPEN)
            elif _OPEN.startswith(opening):
                self._kept = text
                return
            else:
                self._kind = "text"
        if self._kind == "reasoning":
            thought, closed, text = text.partition(_CLOSE)
            if closed:
                self._kind = "text"
            elif (tag := thought.rfind("<")) >= 0 and _CLOSE.startswith(thought[tag:]):
                thought, self._kept = thought[:tag], thought[tag:]
            yield "reasoning", thought
        yield "text", text

    def flush(self) -> tuple[Kind, str]:
        kept, self._kept = self._kept, ""
        return self._kind or "text", kept


class ChoiceReader:
    """Reads the deltas of one choice.

    This wire marks no block's end. Reasoning ends where the answer or a call begins, and text where a call begins.
    """

    def __init__(self, message: TrackedMessage, *, think_tags: bool, cumulative_text: bool) -> None:
        self.message = message
        self.calls = CallReader(message)
        self._think_tags = ThinkTags() if think_tags else None
        self._content_so_far = "" if cumulative_text else None
        self._reasoning: TrackedBlock | None = None
        # The last delta's field, and the block that it went into unchanged.
        self._going_on: dict[str, TrackedBlock] = {}
        self._citations: list[Any] = []
        self._details: list[Json] = []

    def delta(self, delta: Json) -> bool:
        """Returns whether it holds more than its events show."""
        if len(delta) > 1:  # Many servers send every field in every delta, as null or empty.
            delta = {key: value for key, value in delta.items() if value not in (None, "") and key not in _NOISE}
        if len(delta) == 1:  # Nearly every delta goes on with the block that the last one added to.
            [field] = delta
            value = delta[field]
            if type(value) is str and (block := self._going_on.get(field)) and not block.ended:
                block.add(value)
                return False
            if field == "tool_calls" and value and len(value) == 1 and not self._reasoning:
                self.calls.read(value[0])
                return False
        said = {key: value for key, value in delta.items() if value}
        for field in _PROSE_FIELDS:
            if type(delta.get(field)) in (int, float):  # Cloudflare sends a token such as `6` as a number.
                said[field] = dumps(delta[field])
        unread = self._read_reasoning(said)
        if "content" in said:
            unread |= self._content(said["content"])
        if "refusal" in said:
            self._end_reasoning()
            self.message.block("refusal", "refusal").add(said["refusal"])
        self._citations += said.get("annotations", ())
        if "tool_calls" in said or "function_call" in said:
            self._end_reasoning()
            for fragment in said.get("tool_calls", ()):
                self.calls.read(fragment)
            if "tool_calls" not in said:
                self._function_call(said["function_call"])
        for tool in said.get("executed_tools", ()):
            self._executed_tool(tool)
        if "usage" in said:
            self.count(said["usage"])
        if "audio" in said and said["audio"].get("id"):
            self.message.native["audio"] = {"id": said["audio"]["id"]}
        return unread or not READ.issuperset(said)

    def snapshot(self, whole: Json) -> bool:
        """Read a whole message, which may follow its own deltas."""
        whole, is_first = dict(whole), not self.message.blocks
        if _is_parsed_answer(whole.get("content")):
            whole["content"] = dumps(whole["content"])
        for key, fields in (("reasoning", _REASONING_FIELDS), ("text", ("content",)), ("refusal", ("refusal",))):
            for field in fields:
                if (block := self.message.keyed.get(key)) and isinstance(whole.get(field), str):
                    block.snapshot(whole.pop(field))
        whole["tool_calls"] = [  # Each entry is a call of its own, even where a server gives them all one index.
            call | {"index": place if is_first else call.get("index", place)}
            for place, call in enumerate(whole.get("tool_calls") or ())
        ]
        return self.delta(whole)

    def count(self, usage: Json) -> None:
        self.message.count(**openai_figures(usage))
        self.message.tracker.summarise(cost_usd=stated_cost(usage))

    def flush(self) -> None:
        if self._think_tags:
            self._add(*self._think_tags.flush())
        if self._details:
            self.message.native["reasoning_details"] = [_joined(detail) for detail in self._details]
        citations = self._citations or self.message.native.get("citations")
        text = self.message.keyed.get("text")
        if citations and text and not text.ended:
            text.citations = list(citations)
        elif self._citations:
            self.message.native["annotations"] = self._citations

    def _content(self, content: Any) -> bool:
        if type(content) is dict and content.keys().isdisjoint(("type", "text")):
            content = dumps(content)
        if type(content) is not str:
            return self._parts("text", content)
        if self._content_so_far is not None:
            content, self._content_so_far = content.removeprefix(self._content_so_far), content
        if self._think_tags:
            for kind, text in self._think_tags.split(content):
                self._add(kind, text)
        else:
            self._add("text", content)
        return False

    def _parts(self, kind: Kind, content: Any, field: str = "content") -> bool:
        """Read text, a part, or a list of either. Mistral's and Databricks's reasoning parts hold such a list."""
        match content:
            case list():
                return any([self._parts(kind, part, field) for part in content])  # noqa: C419 (all must be read)
            case {"type": "thinking" | "reasoning"}:
                inner = content.get("thinking") or content.get("summary") or content.get("text") or ""
                return self._parts("reasoning", inner, field) or "signature" in content
            case str(text) | {"text": str(text)}:
                self._add(kind, text, field)
                return False
            case dict():
                return True
        raise TypeError(f"expected text, but got {type(content).__name__}")

    def _add(self, kind: Kind, text: str | None, field: str = "think_tags") -> None:
        if not text:
            return
        if kind == "text":
            if self._reasoning:
                self._end_reasoning()
            block = self.message.block("text", "text")
            rewritten = self._think_tags or self._content_so_far is not None
            self._going_on = {} if rewritten else {"content": block}
        else:
            if not self._reasoning:
                self._reasoning = self.message.start("reasoning", "reasoning")
                self._reasoning.native["field"] = field
            block = self._reasoning
            self._going_on = {field: block} if field in _REASONING_FIELDS else {}
        block.add(text)

    def _end_reasoning(self) -> None:
        if self._reasoning:
            self._reasoning.close()
            self._reasoning = None

    def _read_reasoning(self, said: Json) -> bool:
        """The same text often comes under several names, and counts once."""
        field = next((field for field in _REASONING_FIELDS if field in said), None)
        unread = field is not None and self._parts("reasoning", said[field], field)
        if field != "reasoning" and "reasoning" in said:
            self.message.tracker.find("reasoning-mirrored", "Reasoning came under two names.", self._reasoning)
        for detail in said.get("reasoning_details", ()):
            self._gather_detail(detail)
            if not field:
                self._add("reasoning", detail.get("text") or detail.get("summary"), "reasoning_details")
        if "reasoning_opaque" in said:
            self.message.native["reasoning_opaque"] = said["reasoning_opaque"]
        return unread

    def _gather_detail(self, fragment: Json) -> None:
        """OpenRouter streams each detail in fragments, the last with its signature, and wants it back whole."""
        last = self._details[-1] if self._details else {}
        continues = all(fragment.get(key) == last.get(key) for key in ("type", "index")) and not last.get("signature")
        if not (last and continues) or fragment.get("data"):
            self._details.append(last := {})
        for key, value in fragment.items():
            if key in ("text", "summary"):
                last.setdefault(key, []).append(value or "")
            elif value or key not in last:
                last[key] = value

    def _function_call(self, function: Json) -> None:
        """The older field holds a message's only call, which has neither an id nor an index."""
        earlier = self.message.last_call
        self.calls.read({"index": 0, "function": function})
        if self.message.last_call is not earlier:
            text = "The call came in the older function_call field, which has no id."
            self.message.tracker.find("call-legacy", text, self.message.last_call)

    def _executed_tool(self, tool: Json) -> None:
        """Groq announces a tool that it runs itself, then sends it again with its output."""
        self._end_reasoning()
        self.message.close("text")
        key = ("executed", tool.get("index"))
        call = self.message.keyed.get(key)
        if not isinstance(call, TrackedCall) or call.answered:
            call = self.message.start_call(key, name=tool.get("name") or tool.get("type"), executor="provider")
        call.snapshot(tool.get("arguments"))
        call.close()
        if tool.get("output") is not None:
            self.message.tracker.result(call, text=tool["output"], message=self.message.message, native=tool)


class ChatParser(Parser):
    def __init__(self, *, think_tags: bool | None = None, cumulative_text: bool | None = None, **options: Any) -> None:
        """The bytes cannot decide the two options. `think_tags` defaults to what the vendor's profile says."""
        super().__init__(**options)
        self._think_tags = VENDORS.get(self.vendor or "", COMPATIBLE).think_tags if think_tags is None else think_tags
        self._cumulative_text = bool(cumulative_text)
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
            reader = self._open(frame)
            reader.count(usage)
            reader.message.tier = label(frame.get("service_tier")) or reader.message.tier
            if isinstance(cost := frame.get("cost"), dict):  # Venice, whose zero means another currency.
                self.tracker.summarise(cost_usd=dollars(cost.get("usd")) or None)
        elif not choices:
            unread = True
        if self._reader and not _SOURCES.isdisjoint(frame):
            self._reader.message.native |= {key: frame[key] for key in frame if key in _SOURCES and frame[key]}
        is_error = not choices and "error" in (frame.get("object"), frame.get("type"))
        error = frame.get("error") or (frame.get("x_groq") or {}).get("error")
        if error or is_error or is_error_report(frame):
            self.error(error or frame, request_id=frame.get("request_id"))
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
            if self._is_past_done() and _is_blank(delta or choice.get("message") or {"": choice.get("text")}):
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
        elif type(choice.get("text")) is str:  # The older /v1/completions.
            unread = reader.delta({"content": choice["text"]})
            if self.is_whole_reply:
                self.not_streamed()
                self._finish(reader, None, None)
        else:  # Such as Azure's filter results.
            unread = any(value for key, value in choice.items() if key not in _ENDING_KEYS)
        if choice.get("usage"):  # Moonshot.
            reader.count(choice["usage"])
        if choice.get("error"):
            self.error(choice["error"])
        if finish and finish != "null":  # DashScope spells it out.
            self._finish(reader, finish, choice.get("native_finish_reason"))
        elif "native_finish_reason" in choice and _is_unfinished(choice["native_finish_reason"]):
            self._finish(reader, None, choice["native_finish_reason"])
        return unread or bool(choice.get("logprobs"))

    def _finish(self, reader: ChoiceReader, reason: str | None, makers_reason: object) -> None:
        # OpenRouter says only `stop` or `error` for the reasons that OpenAI does not have.
        if _is_unfinished(makers_reason):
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
            message.tier = label(frame.get("service_tier"))
            message.labels = {"created": frame.get("created"), "system_fingerprint": frame.get("system_fingerprint")}
            self._reader = ChoiceReader(message, think_tags=self._think_tags, cumulative_text=self._cumulative_text)
        return self._reader


def _is_parsed_answer(content: Any) -> bool:
    """Whether a message's content is itself the answer, as Cloudflare sends one that is JSON, and not its parts."""
    items = content if isinstance(content, list) else [content]
    is_parts = any(isinstance(item, dict) and item.get("type") in _PART_TYPES for item in items)
    return isinstance(content, (dict, list, bool)) and bool(items) and not is_parts


def _joined(detail: Json) -> Json:
    return {key: "".join(value) if key in ("text", "summary") else value for key, value in detail.items()}


def _is_unfinished(makers_reason: object) -> bool:
    meaning = meaning_of(makers_reason) if isinstance(makers_reason, str) else UNKNOWN
    return meaning is not UNKNOWN and meaning.stop not in FINISHED


def _is_blank(said: Json) -> bool:
    return not any(value or value == 0 for key, value in said.items() if key not in ("role", "index"))


def _usage_of(frame: Json) -> Any:
    if frame.get("choices") is None and "type" in frame:
        return None  # It is another wire's frame.
    return frame.get("usage") or (frame.get("x_groq") or {}).get("usage")
