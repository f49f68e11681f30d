"""OpenAI's Responses stream: what each frame says of an item, and how the response ends."""

from collections import Counter
from typing import Any, NamedTuple, cast

from turnwire.adapters.parsing.content import openai_figures, stated_cost
from turnwire.adapters.parsing.parser import Parser
from turnwire.adapters.wires.openai_responses.items import CallItem, ItemIndex, ProseItem
from turnwire.blocks.events import Json, Kind
from turnwire.blocks.jsontext import count_of, label
from turnwire.blocks.tracker import TrackedBlock
from turnwire.classification.failure import provider_failure


class _DeltaRun(NamedTuple):
    """A run of `.delta` frames and the `.done` frame after it."""

    item_type: str
    kind: Kind
    whole: str
    """The key of the text in the `.done` frame."""
    parts: str = "content"
    """The item's list that holds the part, for prose."""


_STREAMS = {
    "response.output_text": _DeltaRun("message", "text", "text"),
    "response.refusal": _DeltaRun("message", "refusal", "refusal"),
    "response.reasoning_summary_text": _DeltaRun("reasoning", "reasoning", "text", "summary"),
    "response.reasoning_text": _DeltaRun("reasoning", "reasoning", "text"),
    "response.reasoning": _DeltaRun("reasoning", "reasoning", "text"),
    "response.function_call_arguments": _DeltaRun("function_call", "tool_call", "arguments"),
    "response.custom_tool_call_input": _DeltaRun("custom_tool_call", "tool_call", "input"),
    "response.mcp_call_arguments": _DeltaRun("mcp_call", "tool_call", "arguments"),
    "response.code_interpreter_call_code": _DeltaRun("code_interpreter_call", "tool_call", "code"),
}
_DELTAS = {f"{name}.delta": stream for name, stream in _STREAMS.items()}
_PARTS = {"response.content_part": "content", "response.reasoning_summary_part": "summary"}
_UNDER_WAY = ("queued", "in_progress")
_FAILURES = ("failed", "cancelled")
_ENDINGS = ("completed", "incomplete", "failed", "cancelled", "done")
_BILLED_CALLS = {
    "web_search_call": "web_search",
    "file_search_call": "file_search",
    "image_generation_call": "image_generation",
}


class ResponsesParser(Parser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._output = ItemIndex(self.tracker)
        # The last frame's address and block, if it was a delta.
        self._going_on: tuple[tuple[Any, ...], TrackedBlock] | None = None

    def translate(self, frame: Json) -> None:
        get = frame.get
        address = get("type"), get("item_id"), get("output_index"), get("content_index"), get("summary_index")
        if self._going_on and self._going_on[0] == address and not get("logprobs"):  # Nearly every frame.
            self._going_on[1].add(frame["delta"])
            return
        self._going_on = None
        name = self.type_of(frame)
        if stream := _DELTAS.get(name):
            block = self._delta(stream, frame)
            if get("type") and get("item_id") and not block.ended:
                self._going_on = address, block
            return
        subject, _, phase = name.rpartition(".")
        match subject, phase:
            case "response.output_item", "added" if frame.get("item"):
                self._output.added(frame.get("output_index"), frame["item"])
            case "response.output_item", "done" if frame.get("item"):
                self._output.done(frame.get("output_index"), frame["item"])
            case _, "done" if subject in _STREAMS:
                self._whole(_STREAMS[subject], frame)
            case _, "added" | "done" if subject in _PARTS and frame.get("part"):
                self._part(_PARTS[subject], frame, done=phase == "done")
            case "response.output_text.annotation", "added":
                self._prose(frame, "message").cite(frame.get("content_index") or 0, frame["annotation"])
            case "response", "created" | "queued" | "in_progress":
                response = frame.get("response") or {}
                self.tracker.message(response.get("id"), response.get("model"))
            case "response", _ if phase in _ENDINGS:
                self._ending(frame, frame.get("response") or {}, phase)
            case _:
                self._other(name, frame)

    def flush(self) -> None:
        for item in self._output.items:
            item.flush()

    def _other(self, name: str, frame: Json) -> None:
        is_response, status = frame.get("object") == "response", frame.get("status")
        if is_response and self.is_whole_reply and status in _UNDER_WAY:
            self._unfinished(frame)
        elif is_response and (status in _ENDINGS or (self.is_whole_reply and frame.get("output"))):
            self.not_streamed()
            self._ending(frame, frame, status or "completed")
        elif frame.get("object") == "response.compaction":  # Its other items repeat the user's messages.
            output = [item for item in frame["output"] if item.get("type") == "compaction"]
            self._ending(frame, {**frame, "output": output}, "completed")
        elif name in ("error", "response.error") or (frame.get("error") and not name):
            self.error(frame.get("error") or frame, request_id=frame.get("request_id"))
        elif name.startswith("response.") and ("item_id" in frame or "output_index" in frame):
            self.tracker.keep(frame)  # A tool's progress, such as `searching` or a partial image.
        else:
            self.unknown(frame)

    def _unfinished(self, response: Json) -> None:
        """With `background`, the answer comes only to a later request. To send this one again would start another."""
        text = f"The response is {response['status'].replace('_', ' ')}: it runs in the background."
        self.tracker.message(response.get("id"), response.get("model"))
        self._output.reconcile(response.get("output") or [], done=False)
        self.tracker.find("running", text)
        self.tracker.fail(provider_failure("PROVIDER_PROTOCOL", text))

    def _delta(self, stream: _DeltaRun, frame: Json) -> TrackedBlock:
        block = self._block(stream, frame, adds=True)
        if block.ended:
            self.tracker.find("delta-late", "A delta came for an item that was already done.", block)
        else:
            block.add(frame["delta"])
        if block.ended or frame.get("logprobs"):
            self.tracker.keep(frame)
        return block

    def _whole(self, stream: _DeltaRun, frame: Json) -> None:
        block, text = self._block(stream, frame, adds=False), frame.get(stream.whole)
        if block.is_empty and text:
            self.tracker.find("deltas-missing", "The block came only whole, with no delta before it.", block)
        block.snapshot(text)
        if stream.kind != "tool_call":
            block.hold()

    def _block(self, stream: _DeltaRun, frame: Json, *, adds: bool) -> TrackedBlock:
        item_type, kind, _, parts = stream
        item = self._output.streaming(frame, item_type, adds=adds)
        if isinstance(item, CallItem):
            return item.call
        return cast(ProseItem, item).part(parts, frame.get(f"{parts}_index") or 0, kind)

    def _part(self, parts: str, frame: Json, *, done: bool) -> None:
        part = frame["part"]
        thinks = parts == "summary" or part.get("type") == "reasoning_text"
        item = self._prose(frame, "reasoning" if thinks else "message")
        item.read_part(parts, frame.get(f"{parts}_index") or 0, part, done=done)

    def _prose(self, frame: Json, item_type: str) -> ProseItem:
        return cast(ProseItem, self._output.streaming(frame, item_type))

    def _ending(self, frame: Json, response: Json, phase: str) -> None:
        status = response.get("status") or phase
        failed = phase in _FAILURES or status in _FAILURES or bool(response.get("error"))
        error = response.get("error") or frame.get("error") or f"The response ended with the status {status}."
        if self.tracker.ended:  # A second ending adds nothing, unless it is the first word of a failure.
            if failed:
                self.error(error)
            return
        message = self.tracker.message(response.get("id"), response.get("model"))
        # Gateways reuse the opening snapshot, status and all, so the frame's name counts as well.
        ending = phase if phase == "incomplete" or status in _UNDER_WAY else status
        message.stop_with((response.get("incomplete_details") or {}).get("reason") or ending)
        items, listed = self._output.items, response.get("output") or []
        if items and not failed and not listed:
            self.tracker.find("output-missing", "The final response lists none of the items that were streamed.")
        self._output.reconcile([raw for raw in listed if raw], done=not failed)
        if failed:
            self.error(error)
        message.native |= _asked_for(response)
        message.labels = {"created": response.get("created_at")}
        if message.stop == "end" and items and items[-1].is_incomplete_message:
            message.stop_with("incomplete")
        if message.stop == "end" and any(isinstance(item, CallItem) and item.is_ours for item in items):
            message.stop = "tool_use"
        if usage := response.get("usage") or frame.get("usage"):
            message.count(**openai_figures(usage))
            message.tier, message.tools = label(response.get("service_tier")), _billed_tools(response)
            self.tracker.summarise(cost_usd=stated_cost(usage))
        self.flush()
        self._output = ItemIndex(self.tracker)
        self.tracker.finish()


def _asked_for(response: Json) -> Json:
    """What a response holds only if the request asked for it."""
    contents = (item.get("content") for item in response.get("output") or () if item)
    parts = (part for content in contents if isinstance(content, list) for part in content if isinstance(part, dict))
    logprobs = [token for part in parts for token in part.get("logprobs") or ()]
    found = {"logprobs": logprobs, "moderation": response.get("moderation")}
    return {name: value for name, value in found.items() if value}


def _billed_tools(response: Json) -> dict[str, int]:
    """How often the response used each tool that has a fee."""
    uses: Counter[str] = Counter()
    for item in response.get("output") or ():
        match item:
            case {"action": {"type": "open_page" | "find_in_page" | "find"}}:  # Only a search itself is billed.
                pass
            case {"type": str(kind)} if kind in _BILLED_CALLS:
                uses[_BILLED_CALLS[kind]] += 1
    match response.get("tool_usage"):
        case {"web_search": {"num_requests": searches}}:
            uses["web_search"] = count_of(searches) or 0
    return uses
