"""Gemini's `streamGenerateContent` stream.

A run of text parts is one block. A finish reason is the ending, but STOP also comes in mid-stream, around code
execution, so the message stays open until the input ends.
"""

import re
from typing import Any

from turnwire.adapters.parsing.content import uncounted
from turnwire.adapters.parsing.parser import Parser
from turnwire.blocks.events import AttemptUpdate, Json, Kind
from turnwire.blocks.jsontext import MAX_DEPTH, count_of, dumps, encodable, latest_figures
from turnwire.blocks.tracker import Charge, TrackedBlock, TrackedCall, TrackedMessage

Path = tuple[str | int, ...]
_STEP = re.compile(r"""\[(\d+)\]|\[(['"])(.*?)\2\]|\.([^.\[]+)""")
_MAX_GAP = 1000
# Vertex, when it is asked for enums as numbers.
_NUMBERED = "STOP MAX_TOKENS SAFETY RECITATION OTHER BLOCKLIST PROHIBITED_CONTENT SPII MALFORMED_FUNCTION_CALL"
_REASONS: dict[object, str] = dict(enumerate([*_NUMBERED.split(), "MODEL_ARMOR"], 1))
_REPLY_KEYS = frozenset({"promptFeedback", "responseId", "modelVersion"})
_FRAME_KEYS = frozenset({"usageMetadata", "promptFeedback", "responseId"})
_TEXT_KEYS = frozenset({"text", "thought", "thoughtSignature"})
_PLAIN_CANDIDATE_KEYS = frozenset({"content", "index"})
_KEPT = ("groundingMetadata", "urlContextMetadata", "finishMessage", "logprobsResult")


class GeminiParser(Parser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._prose: TrackedBlock | None = None
        self._streaming: PartialArgs | None = None
        self._unanswered: list[TrackedCall] = []
        self._usage: Json = {}
        self._citations: list[Any] = []
        self._queries: list[Any] = []  # A reply that goes on to call a function has searches, but no grounding.
        self._has_client_call = False
        self._token: str | None = None

    def translate(self, frame: Json) -> None:
        if frame.get("error"):
            self.error(frame["error"])
            return
        # An embedding and a cache have a usage too.
        if "candidates" not in frame and (_REPLY_KEYS if self.is_whole_reply else _FRAME_KEYS).isdisjoint(frame):
            self.unknown(frame)
            return
        message = self.tracker.message(frame.get("responseId"), frame.get("modelVersion"))
        if not message.labels:
            tier = self.tracker.headers.get("x-gemini-service-tier", "").lower()
            message.labels = {"created": frame.get("createTime"), "service_tier": tier}
        for candidate in frame.get("candidates") or ():
            if candidate.get("index"):
                self.tracker.keep(candidate)
            else:
                self._candidate(message, candidate)
        if usage := frame.get("usageMetadata"):
            self._usage = latest_figures(self._usage, usage)
            self.tracker.changed[None] = None  # `take_update` will count it.
        if (feedback := frame.get("promptFeedback")) and feedback.get("blockReason"):
            message.stop_with(feedback["blockReason"], {str(feedback["blockReason"]): "filtered"})
            message.native["promptFeedback"] = feedback
            message.labels["safety_ratings"] = feedback.get("safetyRatings")
            self.tracker.may_end()
        elif self.is_whole_reply and frame.get("candidates") and not self._streaming:
            self.tracker.may_end()

    def flush(self) -> None:
        if not (message := self.tracker.open_messages.get(None)):
            return
        if self._token and message.stop == "pause":  # As a part, so that a message with nothing else is kept.
            message.keep({"continuationToken": self._token})
        if self._citations:
            message.native["citations"] = self._citations
            if self._prose:
                self._prose.citations = self._citations
        self._count(message)

    def take_update(self) -> AttemptUpdate | None:
        if message := self.tracker.open_messages.get(None):
            self._count(message)
        return super().take_update()

    def charges(self) -> list[Charge]:
        if message := self.tracker.open_messages.get(None):
            self._count(message)
        return super().charges()

    def _count(self, message: TrackedMessage) -> None:
        """Every frame has the usage so far, so it is read only when someone needs it."""
        usage = self._usage
        names = ("candidates", "thoughts", "prompt", "toolUsePrompt")
        answer, thoughts, prompt, tool_use = (count_of(usage.get(f"{name}TokenCount")) for name in names)
        output = (answer or 0) + thoughts if thoughts else answer
        prompt = None if prompt is None else prompt + (tool_use or 0)
        if prompt and (rest := uncounted(usage.get("totalTokenCount"), prompt, output)):
            output = (output or 0) + rest
        message.count(
            input_tokens=prompt,
            output_tokens=output,
            reasoning_tokens=thoughts,
            cache_read_tokens=usage.get("cachedContentTokenCount"),
            native=usage,
        )
        match message.native.get("groundingMetadata"), self._queries:
            case ({"webSearchQueries": list(queries)}, _) | (_, [_, *_] as queries):
                # An empty or repeated query is not billed.
                message.tools = {"web_search": len({str(query) for query in queries if query})}

    def _candidate(self, message: TrackedMessage, candidate: Json) -> None:
        for part in (candidate.get("content") or {}).get("parts") or ():
            self._part(message, part)
        if _PLAIN_CANDIDATE_KEYS.issuperset(candidate):
            return
        message.native |= {key: candidate[key] for key in _KEPT if candidate.get(key)}
        if ratings := candidate.get("safetyRatings"):
            message.labels["safety_ratings"] = ratings
        self._token = candidate.get("continuationToken") or self._token
        cited = candidate.get("citationMetadata") or {}
        self._citations += cited.get("citationSources") or cited.get("citations") or ()
        reason = candidate.get("finishReason") or candidate.get("finish_reason")  # As the Python SDK dumps it.
        # In a stream this reason says "not yet", but nothing follows a whole reply.
        if reason and (reason != "FINISH_REASON_UNSPECIFIED" or self.is_whole_reply):
            self._finish(message, _REASONS.get(reason, reason) if type(reason) is int else reason)

    def _finish(self, message: TrackedMessage, reason: object) -> None:
        message.stop_with(reason, detail=message.native.get("finishMessage"))
        if message.stop == "end" and self._has_client_call:
            message.stop = "tool_use"
        if self._streaming and message.stop == "tool_use":
            self.tracker.reopen()  # The call said that it would continue.
        else:
            self.tracker.may_end()

    def _part(self, message: TrackedMessage, part: Json) -> None:
        signed = {"thoughtSignature": part["thoughtSignature"]} if part.get("thoughtSignature") else None
        kind: Kind = "reasoning" if part.get("thought") else "text"
        if _TEXT_KEYS.issuperset(part):  # Nearly every part.
            self._text(message, kind, part.get("text"), signed)
        elif (function := part.get("functionCall")) is not None:
            self._text(message, kind, part.get("text"), None)  # Gateways fill in every key of a part.
            self._end_prose()
            self._function_call(message, function, signed)
        elif part.get("text"):
            self._text(message, kind, part["text"], signed)
        else:
            self._end_prose()
            self._other_part(message, part)

    def _other_part(self, message: TrackedMessage, part: Json) -> None:
        if call := part.get("executableCode") or part.get("toolCall"):
            self._provider_call(message, call, part)
        elif result := part.get("codeExecutionResult") or part.get("toolResponse"):
            self._provider_result(message, result, part)
        else:
            message.keep(part)

    def _text(self, message: TrackedMessage, kind: Kind, text: str | None, signed: Json | None) -> None:
        if not text:
            if signed:  # It must go back on a part as empty as this one.
                empty = message.start("signature", kind)
                empty.native = signed
                empty.close()
            return
        block = self._prose
        if not block or block.kind != kind or (signed and block.native):
            self._end_prose()
            block = self._prose = message.start("prose", kind)
        block.native = signed or block.native
        block.add(text)

    def _end_prose(self) -> None:
        if self._prose:
            self._prose.close()
            self._prose = None

    def _function_call(self, message: TrackedMessage, function: Json, signed: Json | None) -> None:
        if self._streaming and function.get("name"):
            self._streaming.finish()
        if function.get("name") or not self._streaming:
            if not function:
                return  # The closing frame of a call that an earlier frame has closed.
            key = len(message.blocks)
            self._streaming = PartialArgs(
                message.start_call(key, function.get("id"), function.get("name"), executor="client")
            )
            self._has_client_call = True
        streaming = self._streaming
        streaming.call.native |= signed or {}
        streaming.call.snapshot_input(function.get("args"))
        for argument in function.get("partialArgs") or ():
            streaming.add(argument)
        if not function.get("willContinue"):
            streaming.finish()
            self._streaming = None

    def _provider_call(self, message: TrackedMessage, call: Json, part: Json) -> None:
        name = call.get("toolType") or "code_execution"
        block = message.start_call(len(message.blocks), call.get("id"), name, executor="provider")
        block.native = {"part": part}
        code = {key: value for key, value in call.items() if key != "id"}
        block.snapshot_input(call.get("args") if part.get("toolCall") else code)
        block.end("complete")
        self._unanswered.append(block)
        match call:
            case {"toolType": "GOOGLE_SEARCH_WEB", "args": {"queries": list(queries)}}:
                self._queries += queries

    def _provider_result(self, message: TrackedMessage, result: Json, part: Json) -> None:
        while self._unanswered and self._unanswered[-1].answered:
            self._unanswered.pop()
        output = result.get("output", result.get("response", ""))
        latest = next(reversed(self._unanswered), None)
        self.tracker.result(
            self.tracker.call(result.get("id")) or (None if result.get("id") and latest and latest.id else latest),
            id=result.get("id"),
            text=output if isinstance(output, str) else dumps(output),
            is_error=result.get("outcome", "OUTCOME_OK") not in ("OUTCOME_OK", 1),
            message=message.message,
            native={"part": part},
        )


class PartialArgs:
    """Writes out as argument text the values at JSON paths in which Gemini streams a call's arguments.

    Paths nearly always come in the text's order. Where they do not, the whole value replaces the text at the end.
    """

    def __init__(self, call: TrackedCall) -> None:
        self.call = call
        self._values: dict[Path, Any] = {}  # A string is held as the list of its pieces.
        self._path: Path = ()
        self._in_string = False

    def add(self, argument: Json) -> None:
        path, piece = _path_of(argument["jsonPath"]), argument.get("stringValue")
        if piece is None:
            if argument.keys() <= {"jsonPath", "willContinue"}:
                return  # It only says that the string at this path is over.
            self._values[path] = value = argument.get("numberValue", argument.get("boolValue"))
            self.call.add(self._move_to(path) + dumps(value))
            return
        opening = "" if self._in_string and path == self._path else self._move_to(path) + '"'
        self._values.setdefault(path, []).append(piece)
        self._in_string = True
        self.call.add(opening + dumps(piece)[1:-1])

    def finish(self) -> None:
        if self._values:
            self.call.add(self._leave(0) + "}")
            self.call.snapshot_input(encodable(self._whole()))
        elif self.call.is_empty:
            self.call.snapshot_input({})
        self.call.end("complete")

    def _move_to(self, path: Path) -> str:
        """The text from the end of the last value to the start of this one."""
        shared = 0
        while shared < min(len(path), len(self._path)) - 1 and path[shared] == self._path[shared]:
            shared += 1
        text = self._leave(shared) + "," if self._path else "{"
        for depth, step in enumerate(path[shared:]):
            if depth:
                text += "[" if isinstance(step, int) else "{"
            if isinstance(step, str):
                text += dumps(step) + ":"
        self._path = path
        return text

    def _leave(self, depth: int) -> str:
        quote, self._in_string = '"' * self._in_string, False
        return quote + "".join("]" if isinstance(step, int) else "}" for step in reversed(self._path[depth + 1 :]))

    def _whole(self) -> Json:
        root: Json = {}
        for path, value in self._values.items():
            holder: Any = root
            for step, next_step in zip(path, (*path[1:], None), strict=True):
                if isinstance(step, int):
                    if step > len(holder) + _MAX_GAP:
                        raise ValueError(f"an argument's index, {step}, is far past the end of its list")
                    holder.extend([None] * (step + 1 - len(holder)))
                if next_step is None:
                    holder[step] = "".join(value) if isinstance(value, list) else value
                elif (holder[step] if isinstance(step, int) else holder.get(step)) is None:
                    holder[step] = [] if isinstance(next_step, int) else {}
                holder = holder[step]
        return root


def _path_of(json_path: str) -> Path:
    steps = _STEP.findall(json_path[1:] if json_path.startswith("$") else "." + json_path)
    if not 0 < len(steps) <= MAX_DEPTH:
        raise ValueError(f"{json_path[:60]!r} is not the path of an argument")
    return tuple(int(index) if index else quoted or name for index, _, quoted, name in steps)
