"""Codex's rollouts, in `~/.codex/sessions`: the items of the Responses API, among events that mostly repeat them."""

from typing import Any

from turnwire.adapters.parsing.content import ResultContent, read_content
from turnwire.adapters.wires.codex.parser import failure_of, usage_of
from turnwire.blocks.events import Json, Kind
from turnwire.blocks.jsontext import dumps, label
from turnwire.blocks.tracker import TrackedMessage
from turnwire.classification.failure import aborted
from turnwire.recording.transcripts.parser import Phase, TranscriptParser

_STARTS = ("task_started", "turn_started")
_ENDS = ("task_complete", "turn_complete")
_INJECTED = ("<environment_context>", "<user_instructions>", "# AGENTS.md instructions", "<turn_aborted>", "<user_sh")
_INPUTS = ("arguments", "input", "action", "revised_prompt")


class RolloutParser(TranscriptParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._model: object = None
        self._total: Json | None = None
        self._prompts: dict[bool, str] = {}
        self._said: list[str] = []
        self._echoes: list[str] = []

    @staticmethod
    def phase_of(line: Json) -> Phase | None:
        match _item_of(line):
            case {"type": name} if name in _STARTS:
                return "started"
            case {"type": name} if name in (*_ENDS, "turn_aborted"):
                return "done"
            case {"type": "message", "role": "user"} as item:
                return None if _text(item).startswith(_INJECTED) else "asked"
            case {"type": "user_message", "message": str(text)}:
                return None if text.startswith(_INJECTED) else "asked"
            case {"type": "message", "role": "assistant"} as item:  # Older releases mark no turn's end.
                return "busy" if item.get("phase") == "commentary" else "done"
            case {"type": str(name)} if name == "reasoning" or name.endswith(("_call", "_output")):
                return "busy"
        return None

    def read(self, line: Json) -> None:
        item = _item_of(line)
        if line.get("type") == "event_msg":
            self._event(item, line)
        elif line.get("type") == "response_item" or (item is line and "type" in line):
            self._item(item, line)
        elif line.get("type") == "compacted":
            self.tracker.notice(f"The context was compacted. {item.get('message') or ''}".strip())
        else:
            self._model = item.get("model") or self._model
            self.tracker.keep(line)

    def flush(self) -> None:
        """Events repeat what the items say. Where the item is missing, the event is all that there is."""
        said = set(self._said)
        for text in self._echoes:
            if text not in said and not any(text.strip() in each for each in said):
                self.tracker.notice(f"Only an event holds these words of the model: {text}")

    def _ask(self, text: str, *, is_event: bool) -> None:
        """A prompt is written as an item and as an event, and is shown once."""
        twin = self._prompts.pop(not is_event, None)
        if twin is None or text.strip() not in twin:
            self._prompts[is_event] = text
            self.prompt(text)

    def _event(self, event: Json, line: Json) -> None:
        match event:
            case {"type": "token_count", "info": {"total_token_usage": total, "last_token_usage": last}}:
                # A turn may begin by repeating the figures of the one before.
                if total != self._total and (self.tracker.has_messages or self._total or total == last):
                    self.tracker.spend(usage_of(last))
                self._total = total
            case {"type": name, "error": dict(error)} if name in _ENDS:
                self.tracker.fail(failure_of(error | {"codexErrorInfo": error.get("codex_error_info")}))
            case {"type": "turn_aborted"}:
                self.tracker.fail(aborted(f"The turn was stopped ({event.get('reason')})."))
            case {"type": "error" | "warning" | "stream_error", "message": str(text)}:
                self.tracker.notice(text)
            case {"type": "user_message", "message": str(text)} if text and self.phase_of(line):
                self._ask(text, is_event=True)
            case {"type": "agent_message", "message": str(text)} | {"type": "agent_reasoning", "text": str(text)}:
                self._echoes.append(text)
                self.tracker.keep(line)
            case {"type": "thread_rolled_back"}:
                self.tracker.notice(f"The user took back {event.get('num_turns')} of the turns so far.")
            case _:
                self.tracker.keep(line)

    def _item(self, item: Json, line: Json) -> None:
        match item["type"]:
            case "message" if item.get("role") == "assistant":
                self._prose("text", _text(item), {"phase": item["phase"]} if item.get("phase") else {})
            case "message" if self.phase_of(line) == "asked":
                self._ask(_text(item), is_event=False)
            case "message" if item.get("role") in ("user", "system", "developer"):  # Instructions.
                self.tracker.keep(line)
            case "reasoning":
                for part in (*(item.get("summary") or ()), *(item.get("content") or ())):
                    self._prose("reasoning", part.get("text"), {})
            case name if name.endswith("_call"):
                self._call(item)
            case name if name.endswith("_output"):
                text, parts, _ = _output_of(item.get("output", item.get("tools")))
                self.tracker.result(
                    self.tracker.call(item.get("call_id")), id=item.get("call_id"), text=text, parts=parts
                )
            case _:
                self._message().keep(item)

    def _message(self) -> TrackedMessage:
        """What the model says after a result is its next message."""
        message = self.tracker.open_messages.get(None)
        if message and message.last_call and message.last_call.answered:
            message.end()
        return self.tracker.message(model=self._model)

    def _prose(self, kind: Kind, text: str | None, native: Json) -> None:
        block = self._message().start(None, kind)
        self._said.append(text or "")
        block.native = native
        block.snapshot(text)
        block.close()

    def _call(self, item: Json) -> None:
        id, name = item.get("call_id") or item.get("id"), item.get("name") or item["type"]
        call = self._message().start_call(None, id, name, executor="provider")
        call.native = {"type": item["type"]}
        given = next((item[key] for key in _INPUTS if item.get(key) is not None), None)
        if item["type"] in ("function_call", "custom_tool_call") and not isinstance(given, dict):
            call.snapshot(given)
        else:
            call.snapshot_input(given)
        call.end("complete")
        if not item.get("call_id") and item["type"] != "function_call":  # OpenAI ran it, and no output will follow.
            image = label(item.get("result"))
            parts = [{"type": "image", "data": image, "media_type": "image/png"}] if image else None
            self.tracker.result(call, text="", parts=parts)


def _item_of(line: Json) -> Json:
    """The first releases wrote each item bare."""
    item = payload if isinstance(payload := line.get("payload"), dict) else line
    return item | {"type": "message"} if "role" in item and "type" not in item else item  # The API lets it be left out.


def _text(message: Json) -> str:
    parts = content if isinstance(content := message.get("content"), list) else []
    return "".join(str(part.get("text", f"[{part.get('type')}]")) for part in parts if isinstance(part, dict))


def _output_of(output: Any) -> ResultContent:
    match output:
        case {"content": content}:
            return read_content(content)
        case [{"type": "input_text" | "input_image"}, *_]:
            images = [{"type": "image", "url": part["image_url"]} for part in output if part.get("image_url")]
            return ResultContent(read_content(output).text, images or None)
    return read_content(output) if isinstance(output, str) else ResultContent(dumps(output))
