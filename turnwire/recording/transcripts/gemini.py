"""Gemini CLI's chats, in `~/.gemini/tmp/*/chats`, and what it prints with `--output-format json`.

A chat holds a message again each time that it changes, as when its calls are made and when they are answered.
"""

from typing import Any

from turnwire.adapters.parsing.parser import Parser
from turnwire.adapters.wires.acp.gemini.stream_json import failure_of
from turnwire.blocks.events import Json, Kind, Usage
from turnwire.blocks.jsontext import count_of, dumps
from turnwire.blocks.tracker import TrackedMessage
from turnwire.classification.failure import aborted
from turnwire.recording.transcripts.parser import Phase, TranscriptParser

_CANCELLED = "Request cancelled"


class ChatFileParser(TranscriptParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._messages: dict[object, TrackedMessage] = {}

    @staticmethod
    def phase_of(line: Json) -> Phase | None:
        text = _text(line.get("content"))
        match line.get("type"):
            case "user" if text and not text.startswith("<session_context>"):
                return "asked"
            case "gemini":
                return "busy" if line.get("toolCalls") else "done"
            case kind if kind == "error" or (kind == "info" and text.startswith(_CANCELLED)):
                return "done"
        return None

    def read(self, line: Json) -> None:
        text = _text(line.get("content"))
        match line.get("type"):
            case "gemini":
                self._reply(line)
            case "user" if self.phase_of(line):
                self.prompt(text)
            case "error":
                self.error({"message": text})
            case "info" if text.startswith(_CANCELLED):
                self.tracker.fail(aborted("The user interrupted the turn."))
            case str(kind) if text and kind != "user":
                self.tracker.notice(text)
            case None if "$rewindTo" in line:
                self.tracker.notice("The chat was taken back to an earlier message, as it is after a failed request.")
            case _:
                self.tracker.keep(line)

    def _reply(self, line: Json) -> None:
        message = self._messages.get(line["id"])
        if not message:
            self.tracker.end_messages()
            message = self._messages[line["id"]] = self.tracker.message(line["id"], line.get("model"))
            thoughts = [
                ": ".join(filter(None, (each.get("subject"), each.get("description"))))
                for each in line.get("thoughts") or ()
            ]
            _say(message, "reasoning", "\n".join(thoughts) or _text(line.get("content"), thought=True))
            _say(message, "text", _text(line.get("content")))
        if line.get("tokens") and not message.ended:
            message.usage = _usage_of(line["tokens"], prompt="input", answer="output")
        for record in line.get("toolCalls") or ():
            self._call(message, record)

    def _call(self, message: TrackedMessage, record: Json) -> None:
        call = self.tracker.call(record["id"])
        if not call or call.message is not message:
            message = self.tracker.message() if message.ended else message
            call = message.start_call(None, record["id"], record.get("name"), executor="provider")
            call.snapshot_input(record.get("args"))
            call.end("complete")
        if call.answered or record.get("status") not in ("success", "error", "cancelled"):
            return
        parts = _parts(record.get("result"))
        responses = [part["functionResponse"] for part in parts if "functionResponse" in part]
        own: Json = next((each for each in responses if each.get("id") in (call.id, None)), {})
        response = own.get("response") or {}
        output = response.get("output", response.get("error", response or record.get("resultDisplay") or ""))
        media = [part["inlineData"] for part in (*parts, *(own.get("parts") or ())) if "inlineData" in part]
        self.tracker.result(
            call,
            text="\n".join(filter(None, (output if isinstance(output, str) else dumps(output), _text(parts)))),
            is_error=record["status"] != "success",
            parts=[_media(each) for each in media] or None,
        )


class OutputParser(Parser):
    def translate(self, frame: Json) -> None:
        tracker, stats = self.tracker, frame.get("stats") or {}
        if not ("response" in frame or "error" in frame):
            self.unknown(frame)
            return
        models = stats.get("models") or {}
        if calls := (stats.get("tools") or {}).get("totalCalls"):
            tracker.notice(f"The CLI counts {calls} tool calls, but prints them only with --output-format stream-json.")
        for warning in frame.get("warnings") or ():
            tracker.notice(warning)
        if "response" in frame:
            _say(tracker.message(model=next(reversed(models), None)), "text", frame["response"])
        for model in models.values():
            tracker.spend(_usage_of(model.get("tokens") or {}, prompt="prompt", answer="candidates"))
        if frame.get("error"):
            tracker.fail(failure_of(frame["error"]))
        tracker.finish()


def _say(message: TrackedMessage, kind: Kind, text: str) -> None:
    if text:
        block = message.start(None, kind)
        block.add(text)
        block.close()


def _parts(content: Any) -> list[Json]:
    listed = content if isinstance(content, list) else [content]
    return [{"text": part} if isinstance(part, str) else part for part in listed if isinstance(part, (str, dict))]


def _text(content: Any, *, thought: bool = False) -> str:
    return "".join(str(part.get("text") or "") for part in _parts(content) if bool(part.get("thought")) == thought)


def _media(inline: Json) -> Json:
    kind = "image" if inline["mimeType"].startswith("image/") else "file"
    return {"type": kind, "data": inline["data"], "media_type": inline["mimeType"]}


def _usage_of(tokens: Json, *, prompt: str, answer: str) -> Usage:
    read, tool, wrote, thoughts, cached = (
        count_of(tokens.get(name)) or 0 for name in (prompt, "tool", answer, "thoughts", "cached")
    )
    return Usage(read + tool, wrote + thoughts, thoughts or None, cached, native=tokens)
