"""The Claude CLI's `stream-json` lines.

The model's output comes twice: as the API's own frames in `stream_event` lines, and as a snapshot of each block in
`assistant` lines. The CLI closes cut blocks too, so it is the snapshot, not `content_block_stop`, that ends a block.
"""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Hashable
from typing import Any

from msgspec.structs import replace

from turnwire.adapters.parsing.content import read_content
from turnwire.adapters.parsing.parser import Parser
from turnwire.adapters.wires.anthropic.parser import MessageReader, figures_of, kind_of
from turnwire.blocks.events import BLOCK_EVENTS, Executor, Json, Kind, Usage
from turnwire.blocks.jsontext import count_of, dumps, label
from turnwire.blocks.tracker import TrackedBlock, TrackedCall, TrackedMessage
from turnwire.classification.failure import Failure, aborted, over_budget, provider_failure, tool_invalid
from turnwire.classification.http import classify_error

# What the Claude CLI's `result` line says. Its `subtype` is `success` even after an API error.

_MODEL_USAGE = {
    "input_tokens": "inputTokens",
    "output_tokens": "outputTokens",
    "cache_read_input_tokens": "cacheReadInputTokens",
    "cache_creation_input_tokens": "cacheCreationInputTokens",
}


def failure_of(result: Json, api_error: Json) -> Failure | None:
    """`api_error` is the CLI's last line about an API error, which names the error's kind."""
    reason, subtype = str(result.get("terminal_reason")), str(result.get("subtype"))
    if not (result.get("is_error") or subtype.startswith("error") or reason.startswith("aborted")):
        return None
    message = str(
        result.get("result") or "; ".join(map(str, result.get("errors") or ())) or f"The CLI ended: {subtype}."
    )
    if reason == "max_turns" or subtype == "error_max_turns":
        failure = over_budget("budget-hop", message)
    elif reason == "budget_exhausted" or subtype == "error_max_budget_usd":
        failure = over_budget("budget-cost", message)
    elif reason.startswith("aborted"):
        failure = aborted("The CLI was interrupted.")
    elif subtype == "error_max_structured_output_retries":
        failure = tool_invalid(message)
    elif result.get("stop_reason") == "refusal":
        failure = provider_failure("PROVIDER_CONTENT_FILTERED", message)
    else:
        status = result.get("api_error_status")
        kind = result.get("api_error_type") or api_error.get("api_error_type")
        error = {"message": message, "type": kind, "code": api_error.get("error")}
        failure = classify_error(error, status=status if type(status) is int else None)
    return replace(failure, native=result)


def usage_of(result: Json) -> Usage | None:
    """What was spent since the last `result`. `usage` leaves subagents out, so the figures by model come first."""
    usage = result.get("usage")
    native: Any = usage if usage and isinstance(usage, dict) else None
    if models := list((result.get("model_usage_since_last_result") or {}).values()):
        usage = {ours: _total(models, theirs) for ours, theirs in _MODEL_USAGE.items()}
        usage["output_tokens_details"] = {"thinking_tokens": _total(models, "thinkingTokens")}
    return Usage(**figures_of(usage) | {"native": native}) if usage else None


def _total(models: list[Json], key: str) -> int:
    return sum(count_of(model.get(key)) or 0 for model in models)


# A tool's result in the Claude CLI's lines.
#
# `content` is what the model was given, and may be a placeholder or a preview. `tool_use_result` is closer to what the
# tool produced.

_PLACEHOLDER = re.compile(r"\(\S+ completed with no output\)")
_PREVIEW = re.compile(r"<persisted-output>|Error: result \([^)]*\) exceeds maximum allowed tokens")


def result_of(part: Json, produced: Any) -> Json:
    """The keywords of a `ToolResult`."""
    shown, parts, has_more = read_content(part.get("content"))
    own = _own_text(produced)
    text, truncated = shown, False
    if _PLACEHOLDER.fullmatch(shown) and own != shown:
        text = own or ""
    elif _PREVIEW.match(shown) and own != shown:
        text = own or shown
        truncated = not own or _left_in_a_file(produced, own)
    elif own is not None and isinstance(produced, dict) and "agentId" in produced:
        text = own  # The model gets a subagent's answer inside wrapper text.
    native = {"content": part["content"]} if has_more else {}
    if isinstance(produced, dict):
        native["tool_use_result"] = produced
    return {
        "text": text,
        "shown": None if shown == text else shown,
        "is_error": bool(part.get("is_error")),
        "truncated": truncated,
        "parts": parts,
        "native": native or None,
    }


def _own_text(produced: Any) -> str | None:
    match produced:
        case {"stdout": str(stdout)}:
            return "\n".join(filter(None, (stdout, produced.get("stderr"))))
        case {"content": list() | str() as content} | (list() as content):
            return read_content(content).text
        case str() if not _PREVIEW.match(produced):
            return produced
    return None


def _left_in_a_file(produced: Any, own: str) -> bool:
    if not isinstance(produced, dict) or not produced.get("persistedOutputPath"):
        return False
    size = produced.get("persistedOutputSize")
    return not size or size > len(own.encode(errors="replace")) + 1  # The CLI trims the last newline.


# One message of the Claude CLI: its streamed blocks, matched with their snapshots.

_Mark = tuple[Kind | None, Any]
"""What tells blocks apart: the kind, with a call's id, the text of prose, or all of any other block."""


class SnapshotReader(MessageReader):
    def __init__(self, message: TrackedMessage, host_prefix: str | None) -> None:
        super().__init__(message)
        self._host_prefix = host_prefix
        self._streamed: list[tuple[Any, TrackedBlock]] = []  # With their indexes.
        self._streamed_others = 0
        self._awaiting: defaultdict[Kind | None, deque[TrackedBlock]] = defaultdict(deque)  # Their snapshots.
        self._shown: Counter[_Mark] = Counter()  # The marks of the blocks that need no further snapshot.
        self._listed = 0  # How many of the message's blocks `_awaiting` has taken in.
        self._blank: TrackedBlock | None = None
        self._stopped = False

    def identity(self, content: Json) -> tuple[Any, Executor]:
        name = content.get("name")
        if self._host_prefix and isinstance(name, str) and name.startswith(self._host_prefix):
            return name.removeprefix(self._host_prefix), "client"
        return name, "provider"

    @property
    def is_streaming(self) -> bool:
        return bool(self._streamed) and not self.message.ended

    def is_about(self, message: Json) -> bool:
        return self.message.native_id in (message.get("id"), None) or (not message.get("id") and self._is_waiting())

    def stream_block(self, index: Hashable, content: Json) -> None:
        self._close_blank()
        if block := self.start_block(index, content):
            self._streamed.append((index, block))
        else:
            self._streamed_others += 1

    def stop_streaming(self, index: Hashable) -> None:
        self.flush()
        block = self.message.keyed.get(index)
        if block and block.kind == "text" and not block.text.strip():
            self._blank = block  # It will get no snapshot.

    def message_stop(self, abandoned: Json | None) -> None:
        self.flush()
        if abandoned:
            first = abandoned.get("from_block_index") or 0
            self.message.tracker.withdraw(block for index, block in self._streamed if (index or 0) >= first)
            self._shown.update(_mark_of_block(block) for block in self.message.blocks if not block.ended)
            self.message.end(cut=True)
            return
        self._stopped = True
        self._close_blank()
        for block in self.message.blocks:
            block.hold()  # Some versions send the snapshot after the message's stop.
        self._end_if_whole()

    def read_snapshot(self, message: Json, *, aborted: bool) -> bool:
        """Returns False if it brings a new block for a message that has ended."""
        contents = message.get("content") or []
        contents = [{"type": "text", "text": contents}] if isinstance(contents, str) else contents
        # Equal blocks are real, so only where every block is known to come twice can a snapshot be a repeat.
        marks = [_mark_of(content) for content in contents]
        repeats = Counter({mark: self._shown[mark] for mark in marks} if len(marks) > 1 else {})
        for content, mark in zip(contents, marks, strict=True):
            if repeats[mark] > 0:
                repeats[mark] -= 1
                continue
            block = self._take_awaiting(mark)
            if not block and self._streamed and mark in self._shown:
                continue
            if self.message.ended:
                return False
            self._shown[mark] += 1
            self._read_block(block, content, aborted=aborted)
        if not self._streamed and not self.message.ended:
            # Until the stop reason is known, the output figure is only that of `message_start`.
            unknown = {} if message.get("stop_reason") else {"output_tokens": None}
            self.facts(message, (message.get("usage") or {}) | unknown)
        self._end_if_whole()
        return True

    def _close_blank(self) -> None:
        if self._blank and not self._blank.ended:
            self._blank.close()
            self._shown[_mark_of_block(self._blank)] += 1

    def _read_block(self, block: TrackedBlock | None, content: Json, *, aborted: bool) -> None:
        if kind_of(content) is None and self._streamed_others:
            self._streamed_others -= 1
            return
        block = block or self.start_block(("snapshot", len(self.message.blocks)), content)
        if block:
            self.snapshot(block, content)
            block.end("cut" if aborted else "complete")
        else:
            self.flush()

    def _take_awaiting(self, mark: _Mark) -> TrackedBlock | None:
        """The streamed block that a snapshot is of: the first that matches, or for prose simply the first."""
        kind, _ = mark
        blocks, matching = self._awaiting_blocks(kind), (mark, ("tool_call", None))
        block = next((block for block in blocks if not block.ended and _mark_of_block(block) in matching), None)
        if block:
            blocks.remove(block)
            return block
        return blocks.popleft() if blocks and kind != "tool_call" else None

    def _awaiting_blocks(self, kind: Kind | None) -> deque[TrackedBlock]:
        for block in self.message.blocks[self._listed :]:
            self._awaiting[block.kind].append(block)
        self._listed = len(self.message.blocks)
        blocks = self._awaiting[kind]
        while blocks and blocks[0].ended:
            blocks.popleft()
        return blocks

    def _is_waiting(self) -> bool:
        return any(self._awaiting_blocks(kind) for kind in BLOCK_EVENTS)

    def _end_if_whole(self) -> None:
        if self._stopped and not self._is_waiting():
            self.message.end()


def _mark_of(content: Json) -> _Mark:
    kind = kind_of(content)
    if kind is None:
        return None, dumps(content)
    return kind, content.get("id") if kind == "tool_call" else content.get("text") or content.get("thinking") or ""


def _mark_of_block(block: TrackedBlock) -> _Mark:
    return block.kind, block.id if isinstance(block, TrackedCall) else block.text


CONTROL = ("control_request", "control_response", "control_cancel_request", "command_lifecycle")
"""The types of the lines that belong to the control protocol."""
_KEPT = (*CONTROL, "rate_limit_event", "tool_progress")
_SPEAKING = ("informational", "model_fallback", "permission_denied", "model_refusal_no_fallback")


def position_in(line: Json) -> str | None:
    """The id under which the CLI's stored conversation has this line's message, unless that is a subagent's."""
    is_message = line.get("type") in ("assistant", "user") and not line.get("parent_tool_use_id")
    return label(line.get("uuid")) if is_message else None


class ClaudeParser(Parser):
    def __init__(self, *, host_prefix: str | None = None, **options: Any) -> None:
        """Tools whose names start with `host_prefix` are the client's to run, and are reported without it."""
        super().__init__(**options)
        self._host_prefix = host_prefix
        self._readers: dict[str | None, SnapshotReader] = {}  # The latest message, by `parent_tool_use_id`.
        self._api_error: Json = {}
        self._earlier_cost = self._total_cost = 0.0
        self.position: str | None = None
        """The latest `position_in`."""

    @property
    def is_streaming(self) -> bool:
        """Whether a message has begun to stream and has not ended. The CLI starts its first call before that."""
        return any(reader.is_streaming for reader in self._readers.values())

    def inherit(self, earlier: "ClaudeParser") -> None:
        """Read the next turn of the process whose last one the `earlier` parser read."""
        self._earlier_cost = earlier._total_cost

    def translate(self, frame: Json) -> None:
        match frame.get("type"):
            case "stream_event":
                self._stream_event(frame)
            case "assistant":
                self._assistant(frame)
                self.position = position_in(frame) or self.position
            case "user":
                self._user(frame)
                self.position = position_in(frame) or self.position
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
        if self._frames == 1 and not failure and line.get("result"):  # `--output-format json` prints only this line.
            answer = {"content": line["result"]}
            self._start(line, answer).read_snapshot(answer, aborted=False)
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
            self._total_cost = float(total)
            self.tracker.summarise(cost_usd=total - self._earlier_cost if total > self._earlier_cost else float(total))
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

    def _unannounced(self, id: str) -> TrackedCall:
        """A stand-in for a subagent's call that came before the log began, so that its text is not the model's."""
        call = self._open({}).message.start_call(("unannounced", id), id, executor="provider")
        call.end("cut")
        return call
