"""Anthropic's Messages stream."""

from collections.abc import Hashable
from typing import Any

from msgspec.structs import replace

from turnwire.adapters.parsing.content import stated_cost, whole_content
from turnwire.adapters.parsing.parser import Parser
from turnwire.blocks.events import AttemptUpdate, Executor, Json, Kind, Usage
from turnwire.blocks.jsontext import count_of, label, latest_figures
from turnwire.blocks.tracker import Charge, TrackedBlock, TrackedCall, TrackedMessage

_KINDS: dict[str, Kind] = {"text": "text", "thinking": "reasoning", "redacted_thinking": "reasoning"}
_KEPT = ("container", "context_management", "stop_details", "stop_sequence")


class MessageReader:
    """Reads the frames of one message. The API sends them bare, and the Claude CLI inside its own lines."""

    def __init__(self, message: TrackedMessage) -> None:
        self.message = message
        self._usage: Json = {}
        self._next_index = 0
        self._others: dict[Hashable, list[Json]] = {}  # Open blocks with no events of their own: start and deltas.

    def message_start(self, message: Json) -> None:
        # In programmatic tool calling the whole message comes here.
        self.facts(message, message.get("usage"))
        contents = message.get("content") or ()
        for place, content in enumerate(contents, 1):
            block = self.start_block(("start", place), content)
            # The server closes an input that the limit stopped, so here the last one only looks whole.
            if isinstance(block, TrackedCall) and place == len(contents) and self.message.stop == "length":
                block.end("cut")
            self.stop_block(("start", place))

    def message_delta(self, frame: Json) -> None:
        delta = frame.get("delta") or {}
        if (frame.get("usage") or {}).get("output_tokens") == 0 and all(b.is_empty for b in self.message.blocks):
            self._usage["output_tokens"], self.message.usage = 0, None  # The opening figure was the placeholder.
        self.facts(frame | delta, frame.get("usage") or delta.get("usage"))

    def facts(self, source: Json, usage: Json | None) -> None:
        self.message.stop_with(source.get("stop_reason"))
        self.message.native |= {key: source[key] for key in _KEPT if source.get(key)}
        if usage:
            if usage.get("iterations"):  # These zeros are real: the opening figures may have been a compaction's.
                self.message.usage = None
                self._usage |= {key: 0 for key, figure in usage.items() if figure == 0}
            if usage.get("input_tokens") == 0 and _cached(usage) > _cached(self._usage):
                self._usage["input_tokens"] = 0  # The opening figure turned out to be cached input.
            self._usage = latest_figures(self._usage, usage)
            self.message.count(**figures_of(self._usage))
            if self.message.usage:  # With the zeros that were found to be real.
                self.message.usage = replace(self.message.usage, native=self._usage)

    def start_block(self, index: Hashable, content: Json) -> TrackedBlock | None:
        call = self.message.keyed.get(index)
        if isinstance(call, TrackedCall) and call.is_open and call.id and call.id == content.get("id"):  # A repeat.
            call.announced_input = content.get("input") or call.announced_input
            return call
        self._stop_other(index)
        self.message.close(("stray", index))
        self._find_index_faults(index)
        kind = kind_of(content)
        if kind is None:
            self.message.close(index)
            self._others[index] = [content]
            return None
        if kind == "tool_call":
            return self._start_call(index, content)
        block = self.message.start(index, kind)
        self.snapshot(block, content)
        return block

    def snapshot(self, block: TrackedBlock, content: Json) -> None:
        if isinstance(block, TrackedCall):
            block.identify(content.get("id"), block.name or content.get("name"))
            block.snapshot_input(content.get("input"))
        elif block.kind == "text":
            block.snapshot(content.get("text"))
            block.citations = list(content.get("citations") or block.citations)
        else:
            block.snapshot(content.get("thinking"))
            block.native |= {key: value for key, value in content.items() if value and key != "thinking"}

    def delta(self, frame: Json) -> None:
        index, delta = frame.get("index"), frame["delta"]
        if "usage" in frame:  # Dynamo keeps a running total here.
            self.facts({}, frame["usage"])
        if self._others and index in self._others:
            self._others[index].append(dict(delta))
            return
        match delta.get("type"):
            case "text_delta":
                self._prose(index, "text").add(delta["text"])
            case "input_json_delta":
                self.message.block(index, "tool_call").add(delta["partial_json"])
            case "thinking_delta":
                self._prose(index, "reasoning").add(delta["thinking"])
            case "signature_delta":
                if signature := delta["signature"]:
                    self._prose(index, "reasoning").native |= {"type": "thinking", "signature": signature}
            case "citations_delta":
                self._prose(index, "text").citations.append(delta["citation"])
            case _:
                self.message.tracker.find("unknown-frame", "This kind of delta is not known.")
                self.message.tracker.keep(frame)

    def stop_block(self, index: Hashable) -> None:
        self._stop_other(index)
        self.message.close(("stray", index))
        self.message.close(index)

    def find_unstreamed(self, index: Hashable) -> None:
        call = self.message.keyed.get(index)
        if not (isinstance(call, TrackedCall) and call.is_open and call.is_empty and call.announced_input):
            return
        # The API itself sends input this way for its own tools, and for calls that its sandbox makes.
        if call.executor == "client" and call.native.get("caller") in (None, {"type": "direct"}):
            text = "The call's input came whole in its start. A reader that joins deltas gets none."
            self.message.tracker.find("deltas-missing", text, call)

    def find_unclosed(self) -> None:
        for block in self.message.blocks:
            if block.is_open:
                self.message.tracker.find("unclosed-block", "The message stopped with this block still open.", block)

    def flush(self) -> None:
        for index in list(self._others):
            self._stop_other(index)

    def identity(self, content: Json) -> tuple[Any, Executor]:
        """A call's name, and who runs it."""
        return content.get("name"), "client" if content["type"] == "tool_use" else "provider"

    def _prose(self, index: Hashable, kind: Kind) -> TrackedBlock:
        """The block for a delta. Gateways send prose under an open call's index, and that must not end the call."""
        block = self.message.keyed.get(index)
        if block and not block.ended:
            if block.kind == kind:
                return block
            if block.kind == "tool_call":
                index = ("stray", index)
        return self.message.block(index, kind)

    def _find_index_faults(self, index: Hashable) -> None:
        if type(index) is not int:
            return
        if index != self._next_index:
            fault = "index-gap" if index > self._next_index else "index-reused"
            self.message.tracker.find(fault, f"A block has the index {index}, where {self._next_index} was next.")
        self._next_index = index + 1

    def _start_call(self, index: Hashable, content: Json) -> TrackedCall:
        name, executor = self.identity(content)
        call = self.message.start_call(index, content.get("id"), name, executor=executor)
        call.announced_input = content.get("input")
        call.native = {
            key: value
            for key, value in content.items()
            if key not in ("id", "name", "input") and value not in (None, "tool_use")
        }
        return call

    def _stop_other(self, index: Hashable) -> None:
        if index not in self._others:
            return
        content = _assembled(*self._others.pop(index))
        if content["type"].endswith("_tool_result"):
            self._result(content)
        else:
            self.message.keep(content)

    def _result(self, content: Json) -> None:
        tracker, id, result = self.message.tracker, content.get("tool_use_id"), content.get("content")
        text, parts, _ = whole_content(result)
        holds_error = isinstance(result, dict) and str(result.get("type")).endswith("_error")
        tracker.result(
            tracker.call(id),
            id=id,
            text=text,
            parts=parts,
            is_error=holds_error or bool(content.get("is_error")),
            message=self.message.message,
            native=content,
        )


class _ApiReader(MessageReader):
    """Adds what the Claude CLI deals with by itself."""

    def start_block(self, index: Hashable, content: Json) -> TrackedBlock | None:
        if content["type"] == "fallback":
            # The model so far has declined. The next one never sees its calls, and may well make them again.
            calls = [block for block in self.message.blocks if block.kind == "tool_call"]
            self.message.tracker.withdraw(calls)
        return super().start_block(index, content)

    def summarise(self) -> None:
        """Give the stream its cost, if a gateway states it, and a total, if more is billed than the message shows."""
        tracker, usage = self.message.tracker, self.message.usage or Usage()
        if self.message.stop:
            tracker.summarise(cost_usd=stated_cost(self._usage))
        if apart := _with_iterations(Charge(usage))[1:]:
            tracker.summarise(usage=replace(sum((each.usage for each in apart), usage), native=usage.native))


class AnthropicParser(Parser):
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
            case "completion" | "" if "completion" in frame:
                self._completion(frame)
            case "content_block_stop" | "message_delta":
                self.tracker.keep(frame)
            case name if name == "error" or frame.get("error"):
                self.error(frame.get("error") or frame, request_id=frame.get("request_id"))
            case _:
                self.unknown(frame)

    def take_update(self) -> AttemptUpdate | None:
        if self._reader and self._reader.message.stop:
            self._reader.summarise()
        return super().take_update()

    def charges(self) -> list[Charge]:
        # In programmatic tool calling, the sandbox makes its next call without the model.
        in_sandbox = any("container" in message.native for message in self.tracker.messages)
        charges = (charge._replace(may_be_empty=in_sandbox) for charge in super().charges())
        return [each for charge in charges for each in _with_iterations(charge)]

    def flush(self) -> None:
        if self._reader:
            self._reader.flush()
            self._reader.summarise()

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

    def _completion(self, frame: Json) -> None:
        """The older /v1/complete. On Bedrock its frames may have no type."""
        if self.is_whole_reply and frame.get("stop_reason"):
            self.not_streamed()
        self.tracker.message(frame.get("id"), frame.get("model")).block("text", "text").add(frame["completion"])
        if frame.get("stop_reason"):
            self.tracker.finish(frame["stop_reason"])

    def _stop(self, frame: Json) -> None:
        if self._reader:
            self._reader.facts(frame, frame.get("usage"))  # Some gateways count only here.
            self._reader.find_unclosed()
        self._drop_reader()
        self.tracker.finish()

    def _drop_reader(self) -> None:
        self.flush()
        self._reader = None


def _with_iterations(charge: Charge) -> list[Charge]:
    """A message's charge, then those of the iterations that are billed but left out of its own figures."""
    native = charge.usage.native or {}
    iterations = native.get("iterations") or ()
    served = next((label(each.get("model")) for each in iterations if each.get("type") == "fallback_message"), None)
    terms = {key: native[key] for key in ("service_tier", "speed", "inference_geo") if key in native}
    charges = [charge._replace(model=served, is_other_model=True) if served else charge]
    for each in iterations:
        kind, model = each.get("type"), label(each.get("model"))
        # A model that declined is billed only if it had begun to write.
        if kind in ("compaction", "advisor_message") or (served and model != served and each.get("output_tokens")):
            is_advisor = kind == "advisor_message"
            usage = Usage(**figures_of(each if is_advisor else terms | each))
            charges.append(Charge(usage, model or charge.model, is_other_model=is_advisor))
    return charges


def _assembled(start: Json, *deltas: Json) -> Json:
    """A block of any family, with its deltas applied: text is appended, and anything else is set."""
    content = dict(start)
    texts = {key: [value] for key, value in start.items() if isinstance(value, str)}
    for delta in deltas:
        for key, value in delta.items():
            if key == "type" or value is None:
                continue
            if isinstance(value, str):
                texts.setdefault(key, []).append(value)
            else:
                content[key] = value
                texts.pop(key, None)
    return content | {key: "".join(pieces) for key, pieces in texts.items()}


def kind_of(content: Json) -> Kind | None:
    """By family, so that a new server tool works unseen."""
    name = content["type"]
    return "tool_call" if name == "tool_use" or name.endswith("_tool_use") else _KINDS.get(name)


def figures_of(usage: Json) -> Json:
    """`Usage`'s figures. Anthropic counts cached tokens apart from the input."""
    fresh = count_of(usage.get("input_tokens"))
    read, written = count_of(usage.get("cache_read_input_tokens")), count_of(usage.get("cache_creation_input_tokens"))
    return {
        "input_tokens": None if fresh is None else fresh + (read or 0) + (written or 0),
        "output_tokens": count_of(usage.get("output_tokens")),
        "reasoning_tokens": count_of((usage.get("output_tokens_details") or {}).get("thinking_tokens")),
        "cache_read_tokens": read,
        "cache_write_tokens": written,
        "native": usage,
    }


def _cached(usage: Json) -> int:
    return sum(count_of(usage.get(f"cache_{use}_input_tokens")) or 0 for use in ("read", "creation"))
