"""The Claude CLI's `stream-json` lines.

The model's output comes twice: as the API's own frames in `stream_event` lines, and as a snapshot of each block in
`assistant` lines. The CLI closes cut blocks too, so it is the snapshot, not `content_block_stop`, that ends a block.
"""

from typing import Any

from turnwire.adapters.claude_cli.ending import failure_of, usage_of
from turnwire.adapters.claude_cli.reader import SnapshotReader
from turnwire.adapters.claude_cli.results import result_of
from turnwire.adapters.content import read_content
from turnwire.adapters.parser import Parser
from turnwire.blocks.block import Call
from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import label

_KEPT = ("control_request", "control_response", "control_cancel_request", "rate_limit_event", "tool_progress")
_SPEAKING = ("informational", "model_fallback", "permission_denied", "model_refusal_no_fallback")


class ClaudeParser(Parser):
    dialect = "claude-cli"
    is_cli = True

    def __init__(self, *, host_prefix: str | None = None, **options: Any) -> None:
        """Tools whose names start with `host_prefix` are the client's to run, and are reported without it."""
        super().__init__(**options)
        self._host_prefix = host_prefix
        self._readers: dict[str | None, SnapshotReader] = {}  # The latest message, by `parent_tool_use_id`.
        self._api_error: Json = {}

    def translate(self, frame: Json) -> None:
        match frame.get("type"):
            case "stream_event":
                self._stream_event(frame)
            case "assistant":
                self._assistant(frame)
            case "user":
                self._user(frame)
            case "system":
                self._system(frame)
            case "result" if "subtype" in frame or "is_error" in frame:
                self._result(frame)
            case name if name in _KEPT:
                self.tracker.keep(frame)
            case _:
                self.unknown(frame)

    def flush(self) -> None:
        for reader in self._readers.values():
            reader.flush()

    def _stream_event(self, line: Json) -> None:
        event = line["event"]
        match event.get("type"):
            case "content_block_delta":
                self._open(line).delta(event)
            case "content_block_start":
                self._open(line).stream_block(event.get("index"), event["content_block"])
            case "message_start":
                self._start(line, event["message"]).message_start(event["message"])
            case "content_block_stop" | "message_delta" | "message_stop" as name:
                reader = self._readers.get(line.get("parent_tool_use_id"))
                if not reader or reader.message.ended:
                    self.tracker.keep(line)
                elif name == "content_block_stop":
                    reader.stop_streaming(event.get("index"))
                elif name == "message_delta":
                    reader.message_delta(event)
                else:
                    reader.message_stop(line.get("abandoned_blocks"))
            case "ping":
                pass
            case _:
                self.unknown(line)

    def _assistant(self, line: Json) -> None:
        message = line["message"]
        if message.get("model") == "<synthetic>":
            if line.get("is_api_error_message") or line.get("error"):
                self._api_error = line
            self._notice(read_content(message.get("content")).text, line)
            return
        reader = self._readers.get(line.get("parent_tool_use_id"))
        if not (reader and reader.is_about(message)):
            reader = self._start(line, message)
        aborted = bool(line.get("aborted"))
        if not reader.read_snapshot(message, aborted=aborted):
            self._start(line, message).read_snapshot(message, aborted=aborted)

    def _user(self, line: Json) -> None:
        content = line["message"].get("content")
        results = [part for part in content if part.get("type") == "tool_result"] if isinstance(content, list) else []
        if not results:
            self._notice(read_content(content).text, line)
        for part in results:
            call = self.tracker.call(part.get("tool_use_id"))
            produced = line.get("tool_use_result") if len(results) == 1 else None
            in_background = isinstance(produced, dict) and produced.get("isAsync")
            if call and not in_background and (subagent := self._readers.pop(call.id, None)):
                subagent.flush()
                subagent.message.end()
            self.tracker.result(call, id=part.get("tool_use_id"), **result_of(part, produced))

    def _system(self, line: Json) -> None:
        subtype = line.get("subtype")
        if subtype == "init":
            self.tracker.reopen()  # A background subagent makes the CLI begin again after its `result`.
            self.tracker.summarise(conversation=label(line.get("session_id")))
        if subtype == "api_retry":
            why = " ".join(str(line[key]) for key in ("error_status", "error") if line.get(key))
            self.tracker.notice(f"The CLI is retrying ({line.get('attempt')} of {line.get('max_retries')}): {why}")
        elif subtype in _SPEAKING and (text := label(line.get("content") or line.get("message"))):
            self.tracker.notice(text)
        self.tracker.keep(line)

    def _result(self, line: Json) -> None:
        failure = failure_of(line, self._api_error)
        if (reader := self._readers.get(None)) and not failure and not reader.message.stop:
            reader.facts({"stop_reason": line.get("stop_reason")}, None)
        self.flush()
        if failure:
            self.tracker.fail(failure)
        if usage := usage_of(line):
            self.tracker.spend(usage, by_message=False)
        # `total_cost_usd` counts the earlier turns of a resumed conversation too.
        if (models := line.get("model_usage_since_last_result")) is not None:
            self.tracker.charge(float(sum(model.get("costUSD") or 0 for model in models.values())))
        elif isinstance(total := line.get("total_cost_usd"), (int, float)):
            self.tracker.summarise(cost_usd=float(total))
        self.tracker.summarise(
            conversation=label(line.get("session_id")), structured_output=line.get("structured_output")
        )
        self.tracker.finish()

    def _notice(self, text: str, line: Json) -> None:
        if text:
            self.tracker.notice(text)
        else:
            self.tracker.keep(line)

    def _open(self, line: Json) -> SnapshotReader:
        reader = self._readers.get(line.get("parent_tool_use_id"))
        return reader if reader and not reader.message.ended else self._start(line, {"id": line.get("api_message_id")})

    def _start(self, line: Json, message: Json) -> SnapshotReader:
        parent_id = line.get("parent_tool_use_id")
        if earlier := self._readers.get(parent_id):
            earlier.flush()
            earlier.message.end(cut=True)
        parent = self.tracker.call(parent_id) or (earlier.message.parent if earlier else None)
        if parent_id and not parent:
            parent = self._unannounced(parent_id)
        tracked = self.tracker.message(message.get("id"), message.get("model"), parent)
        self._readers[parent_id] = reader = SnapshotReader(tracked, self._host_prefix)
        return reader

    def _unannounced(self, id: str) -> Call:
        """A stand-in for a subagent's call that came before the log began, so that its text is not the model's."""
        call = self._open({}).message.start_call(("unannounced", id), id, executor="provider")
        call.end("cut")
        return call
