"""Bedrock's ConverseStream, and the whole reply of Converse. A frame is `{name: payload}`, as boto3 gives it."""

from base64 import b64decode, b64encode
from collections.abc import Hashable
from itertools import groupby
from typing import Any

from turnwire.adapters.parsing.framing import KEEP_ALIVES
from turnwire.adapters.parsing.parser import Parser
from turnwire.blocks.events import Json, Kind
from turnwire.blocks.jsontext import count_of, dumps
from turnwire.blocks.tracker import TrackedBlock, TrackedCall, TrackedMessage

_KEPT = ("additionalModelResponseFields", "trace", "performanceConfig", "serviceTier")


class ConverseParser(Parser):
    """Reads Converse. The wire never names its model, so `model` is the one that was asked for."""

    def __init__(self, *, model: str | None = None, **options: Any) -> None:
        super().__init__(**options)
        self._model = model
        self._others: dict[Hashable, tuple[Json, list[Json]]] = {}  # Open results and images: start and deltas.

    def translate(self, frame: Json) -> None:
        if "contentBlockDelta" in frame:
            event = frame["contentBlockDelta"]
            self._delta(event.get("contentBlockIndex"), event["delta"], frame)
            return
        # InvokeModel gives Nova's frames in this form too, and adds figures of its own.
        named = [each for each in frame.items() if not each[0].startswith("amazon-bedrock-")]
        name, event = named[0] if len(named) == 1 else ("", frame)
        match name:
            case "contentBlockStart":
                self._start_block(event.get("contentBlockIndex"), event["start"], frame)
            case "contentBlockStop":
                self._stop_block(event.get("contentBlockIndex"))
            case "messageStart":
                self._start_message()
            case "messageStop":
                self._stop_message(event)
            case "metadata":
                self._facts(event)
            case _ if "stopReason" in frame and "output" in frame:
                self._whole(frame)
            case _ if name.endswith("Exception"):
                self.error({**event, "type": name})
            case _ if frame.get("error") or name in ("message", "Message") or "__type" in frame:
                self.error(frame.get("error") or frame)
            case _ if isinstance(frame.get("Output"), dict):  # An unknown path gets a 200 with an error in here.
                self.error(frame["Output"])
            case _ if name not in KEEP_ALIVES:
                self.unknown(frame)

    def flush(self) -> None:
        self._others.clear()  # Half a result or half an image is worth nothing.

    def _message(self) -> TrackedMessage:
        return self.tracker.message(None, self._model)

    def _start_message(self) -> None:
        message = self._message()
        if message.blocks or message.stop:
            self._others.clear()
            message.end(cut=message.stop is None)
            self._message()

    def _stop_message(self, event: Json) -> None:
        message = self._message()
        for index in list(self._others):
            self._stop_block(index)
        message.stop_with(event.get("stopReason"))
        self._facts(event)
        self.tracker.may_end()  # The usage follows.

    def _facts(self, event: Json) -> None:
        message = self._message()
        message.native |= {key: event[key] for key in _KEPT if event.get(key)}
        if usage := event.get("usage"):
            message.count(**_figures(usage))
        match event:
            case {"performanceConfig": {"latency": "optimized" as tier}} | {"serviceTier": {"type": str(tier)}}:
                message.tier = tier

    def _start_block(self, index: Hashable, start: Json, frame: Json) -> None:
        self._message()
        if "toolUse" in start:
            self._start_call(index, start["toolUse"])
        elif "toolResult" in start or "image" in start:
            self._others[index] = start, []
        elif start.keys() - {"text"}:  # Prose needs no start, though gateways give it an empty one.
            self.unknown(frame)

    def _start_call(self, index: Hashable, use: Json) -> TrackedCall:
        is_hosted = use.get("type") == "server_tool_use"
        call = self._message().start_call(
            index, use.get("toolUseId"), use.get("name"), executor="provider" if is_hosted else "client"
        )
        call.native = {"type": use["type"]} if is_hosted else {}
        return call

    def _delta(self, index: Hashable, delta: Json, frame: Json) -> None:
        if "text" in delta:
            if delta["text"] != "":  # gpt-oss opens with an empty block of text.
                self._prose(index, "text").add(delta["text"])
        elif "toolUse" in delta:
            self._message().block(index, "tool_call").add(delta["toolUse"].get("input"))
        elif "reasoningContent" in delta:
            self._reason(index, delta["reasoningContent"])
        elif "citation" in delta:
            self._prose(index, "text").citations.append(delta["citation"])
        elif index in self._others:
            self._others[index][1].append(delta)
        else:
            self.unknown(frame)

    def _prose(self, index: Hashable, kind: Kind) -> TrackedBlock:
        """Prose has keys of its own, so that text under an open call's index cannot end the call."""
        return self._message().block(("prose", index), kind)

    def _reason(self, index: Hashable, content: Json) -> None:
        if not any(content.values()):
            return
        block = self._prose(index, "reasoning")
        block.add(content.get("text"))
        if signature := content.get("signature"):
            block.native["signature"] = block.native.get("signature", "") + signature
        if redacted := content.get("redactedContent"):
            earlier = block.native.get("redactedContent")
            block.native["redactedContent"] = _joined([earlier, redacted]) if earlier else redacted

    def _stop_block(self, index: Hashable) -> None:
        message = self._message()
        message.close(("prose", index))
        message.close(index)
        if index not in self._others:
            return
        start, deltas = self._others.pop(index)
        if "toolResult" in start:
            content = [piece for delta in deltas for piece in delta.get("toolResult", ())]
            self._result(start["toolResult"] | {"content": _runs_joined(content)})
        else:
            message.keep({"image": _image(start["image"], [delta["image"] for delta in deltas])})

    def _result(self, result: Json) -> None:
        id, content = result.get("toolUseId"), result.get("content") or ()
        self.tracker.result(
            self.tracker.call(id),
            id=id,
            text="\n".join(part["text"] if "text" in part else dumps(part.get("json", part)) for part in content),
            is_error=result.get("status") == "error",
            message=self._message().message,
            native=result,
        )

    def _whole(self, reply: Json) -> None:
        self.not_streamed()
        message = self._message()
        message.stop_with(reply["stopReason"])
        contents = (reply["output"].get("message") or {}).get("content") or ()
        for index, content in enumerate(contents):
            self._whole_block(index, content)
            # The server closes an input that the limit stopped, so the last one only looks whole.
            if message.stop == "length" and index == len(contents) - 1 and (call := message.keyed.get(index)):
                call.end("cut")
            self._stop_block(index)
        self._facts(reply)
        self.tracker.finish()

    def _whole_block(self, index: int, content: Json) -> None:
        if "text" in content:
            self._delta(index, content, content)
        elif "toolUse" in content:
            self._start_call(index, content["toolUse"]).snapshot_input(content["toolUse"].get("input"))
        elif "toolResult" in content:
            self._result(content["toolResult"])
        elif reasoning := content.get("reasoningContent"):
            self._reason(index, reasoning.get("reasoningText") or reasoning)
        elif cited := content.get("citationsContent"):
            block = self._prose(index, "text")
            block.add("".join(piece.get("text", "") for piece in cited.get("content") or ()))
            block.citations += cited.get("citations") or ()
        else:
            self._message().keep(content)


def _joined(pieces: list[str]) -> str:
    """Each piece of a blob is padded base64 by itself."""
    return b64encode(b"".join(map(b64decode, pieces))).decode()


def _image(start: Json, deltas: list[Json]) -> Json:
    image = start | {key: value for delta in deltas for key, value in delta.items()}
    pieces = [delta["source"]["bytes"] for delta in deltas if "bytes" in delta.get("source", ())]
    return image | {"source": {"bytes": _joined(pieces)}} if pieces else image


def _runs_joined(pieces: list[Json]) -> list[Json]:
    """A result's content, in which neighbouring deltas of text make one part."""
    content: list[Json] = []
    for is_text, run in groupby(pieces, lambda piece: "text" in piece):
        parts = list(run)
        content += [{"text": "".join(part["text"] for part in parts)}] if is_text else parts
    return content


def _figures(usage: Json) -> Json:
    """`Usage`'s figures. Converse counts cached tokens apart from the input, and inside the total."""
    fresh, output = count_of(usage.get("inputTokens")), count_of(usage.get("outputTokens"))
    read, written = count_of(usage.get("cacheReadInputTokens")), count_of(usage.get("cacheWriteInputTokens"))
    return {
        "input_tokens": None if fresh is None else fresh + (read or 0) + (written or 0),
        "output_tokens": output,
        "cache_read_tokens": read,
        "cache_write_tokens": written,
        "native": usage,
    }
