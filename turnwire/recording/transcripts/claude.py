"""Claude Code's transcripts, in `~/.claude/projects`. Their messages are those of `stream-json`, without the deltas."""

from typing import Any

from turnwire.adapters.wires.claude_cli.parser import ClaudeParser
from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import dumps
from turnwire.blocks.tracker import TrackedCall
from turnwire.classification.failure import aborted
from turnwire.recording.transcripts.parser import Phase, TranscriptParser

_INTERRUPTED = "[Request interrupted by user"
_LOCAL = ("<command-name>", "<local-command-", "<bash-")  # Commands that the model does not answer.
_ENDINGS = ("turn_duration", "stop_hook_summary")


class ClaudeTranscriptParser(TranscriptParser, ClaudeParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._parents: dict[object, str | None] = {}  # For each line so far, the call of the subagent that wrote it.

    @staticmethod
    def phase_of(line: Json) -> Phase | None:
        match line:
            case {"type": "assistant", "message": {"content": content} as message}:
                is_answer = _kinds(content)[-1:] == ["text"] and message.get("stop_reason") != "tool_use"
                return "done" if is_answer or message.get("stop_reason") not in (None, "tool_use") else "busy"
            case {"type": "user", "message": {"content": content}}:
                if "tool_result" in _kinds(content):
                    return "done" if line.get("toolEndsTurn") else "busy"
                text = _text(content)
                if text.startswith(_INTERRUPTED):
                    return "done"
                if line.get("isMeta") or line.get("isCompactSummary") or text.startswith(_LOCAL):
                    return None
                return "busy" if line.get("isSidechain") else "asked"
            case {"type": "system", "subtype": subtype} if subtype in _ENDINGS:
                return "done"
            case {"attachment": {"type": "structured_output" | "hook_stopped_continuation"}}:
                return "done"
        return None

    def read(self, line: Json) -> None:
        if (uuid := line.get("uuid")) and uuid in self._parents:  # A resumed session may write its lines again.
            return
        parent = self._parents[uuid] = self._parent_of(line)
        as_printed = line | {"parent_tool_use_id": parent, "tool_use_result": line.get("toolUseResult")}
        match line:
            case {"type": "assistant", "isApiErrorMessage": True, "message": {"content": content}} if not parent:
                self.error({"message": _text(content), "code": line.get("error")}, status=line.get("apiErrorStatus"))
            case {"type": "assistant", "message": {"content": _}}:
                self._assistant(as_printed | {"aborted": line.get("isAbortedMidStream")})
            case {"type": "user", "message": {"content": content}}:
                if "tool_result" in _kinds(content):
                    self._user(as_printed)
                self._words(_text(content), line)
            case {"type": "assistant" | "user" | "tool_use" | "tool_result"}:
                self.unknown(line)
            case {"type": "system", "subtype": "api_error"}:
                self.tracker.notice(f"The CLI is retrying ({line.get('retryAttempt')} of {line.get('maxRetries')}).")
            case {"type": "system", "content": str(text)} if text:
                self.tracker.notice(text)
            case {"attachment": {"type": "queued_command", "prompt": prompt}}:
                self.prompt(_text(prompt))
            case _:
                self.tracker.keep(line)

    def _words(self, text: str, line: Json) -> None:
        if text.startswith(_INTERRUPTED) and not line.get("isSidechain"):
            self.tracker.fail(aborted("The user interrupted the turn."))
        elif text and self.phase_of(line) == "asked":
            self.prompt(text)
        elif text:
            self.tracker.notice(text)

    def _parent_of(self, line: Json) -> str | None:
        """Older releases keep a subagent's lines in the same file, where only its prompt names its call."""
        if not line.get("isSidechain") or line.get("parentUuid"):
            return self._parents.get(line["parentUuid"]) if line.get("isSidechain") else None
        main, prompt = self.tracker.open_messages.get(None), _text(line.get("message", {}).get("content"))
        calls = [each for each in (main.blocks if main else ()) if isinstance(each, TrackedCall) and not each.answered]
        free = [call for call in calls if call.id not in self._parents.values()]
        asked = [call for call in free if dumps(prompt) in call.text]
        return next((call.id for call in asked + free), None)


def _kinds(content: Any) -> list[object]:
    if isinstance(content, list):
        return [part.get("type") for part in content if isinstance(part, dict)]
    return ["text"]


def _text(content: Any) -> str:
    if not isinstance(content, list):
        return content if isinstance(content, str) else ""
    parts = (part for part in content if isinstance(part, dict) and part.get("type") != "tool_result")
    return "\n".join(str(part.get("text") or f"[{part.get('type')}]") for part in parts)
