"""How the known agents depart from the protocol's plain meaning. Each is told by the name in its greeting."""

import re
from typing import Any, Protocol

from turnwire.adapters.wires.acp.parser import Evidence, failure_in
from turnwire.blocks.events import Json, Usage
from turnwire.blocks.jsontext import count_of, label
from turnwire.blocks.tracker import TrackedCall, Tracker
from turnwire.classification.failure import Failure

_USAGE = ("inputTokens", "outputTokens", "thoughtTokens", "cachedReadTokens", "cachedWriteTokens")


class Reading(Protocol):
    """What habits may do to the parser that has them."""

    tracker: Tracker
    model: object

    def end_hop(self) -> None: ...
    def start_over(self) -> None: ...


class Habits:
    """Those of an agent of which nothing is known."""

    names_our_calls = False
    """A call of ours is sure to be recognised, so no other call has to wait to be told apart from one."""
    announces_whole_input = False
    asks_with_input = True
    """The `rawInput` of a request for permission is the call's own."""
    has_raw_output = False
    """`rawOutput` is what the model got, and `content` only a view of it."""
    marks_hops = False
    """`take` says where a hop ends, so the results of its calls need not be taken for that."""
    continues_text = False
    """A new `messageId` after text alone goes on with that text."""

    def __init__(self, parser: Reading) -> None:
        self.parser = parser
        self.failure: Failure | None = None
        """What the agent's last words amount to, where it reports an error as text."""

    def take(self, update: Json) -> bool:
        """Read an update before the parser does, and say whether nothing is left of it."""
        return False

    def tool_name(self, update: Json) -> str | None:
        match update:
            case {"name": name} | {"_meta": {"toolName": name} | {"claudeCode": {"toolName": name}}}:
                return label(name)
        return None

    def parent(self, update: Json) -> TrackedCall | None:
        """The call whose subagent this update comes from."""
        match update.get("_meta"):
            case {"parentToolCallId": id} | {"claudeCode": {"parentToolUseId": id}}:
                return self.parser.tracker.call(id)
        return None

    def last_text(self, evidence: Evidence) -> str | None:
        return evidence.text


class ClaudeAgent(Habits):
    names_our_calls = has_raw_output = True


class OpenCode(Habits):
    names_our_calls = has_raw_output = continues_text = True
    asks_with_input = False

    def tool_name(self, update: Json) -> str | None:
        return label(update.get("title")) if update.get("sessionUpdate") == "tool_call" else None


class Qwen(Habits):
    """It tells of each request in the `_meta` of empty chunks, and streams a retry's text with no mark."""

    names_our_calls = marks_hops = True

    def __init__(self, parser: Reading) -> None:
        super().__init__(parser)
        self._said: dict[str, list[str]] = {}  # By request, in the hop under way.
        self._is_counted = False

    def take(self, update: Json) -> bool:
        tracker, parent = self.parser.tracker, self.parent(update)
        match update:
            case {"_meta": {"executionLifecycle": dict(request)}}:
                if request.get("phase") == "started" and "subagentId" not in request:
                    self._begin(request)
            case {"sessionUpdate": "agent_message_chunk", "_meta": {"usage": dict(counts)}}:
                usage, message = usage_of(counts), tracker.message(model=self.parser.model, parent=parent)
                message.usage = message.usage + usage if message.usage else usage
                tracker.changed[message] = None
                self._is_counted |= not parent
            case {"_meta": {"preparationDiscarded": True}, "toolCallId": id}:
                tracker.withdraw(filter(None, [tracker.call(id)]))
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}} if self._said and not parent:
                next(reversed(self._said.values())).append(text)
                return False
            case _:
                return False
        return True

    def _begin(self, request: Json) -> None:
        """A hop's usage comes once, after its last try."""
        if self._is_counted:
            self.parser.end_hop()
            self._said, self._is_counted = {}, False
        self._said[str(request.get("executionId"))] = []
        self.parser.model = request.get("model") or self.parser.model

    def last_text(self, evidence: Evidence) -> str | None:
        if evidence.discarded.isdisjoint(self._said):
            return None
        return "".join(text for id, said in self._said.items() if id not in evidence.discarded for text in said)


class Copilot(Habits):
    """It says its own messages as the model's, and does not mark a subagent's text."""

    names_our_calls = announces_whole_input = has_raw_output = marks_hops = True
    asks_with_input = False
    _OWN_WORDS = re.compile(r"(Info|Warning|Error): \S+ \S")

    def __init__(self, parser: Reading) -> None:
        super().__init__(parser)
        self._tasks: list[object] = []  # The ids of the calls that started a subagent.

    def take(self, update: Json) -> bool:
        match update:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}}:
                self.failure = None
                if self._OWN_WORDS.match(text):
                    self._own_words(text)
                    return True
            case {"sessionUpdate": "usage_update"}:  # It comes with each request, also one that goes on with a text.
                message = self.parser.tracker.open_messages.get(None)
                if message and message.last_call and message.last_call.answered:
                    self.parser.end_hop()
        return False

    def _own_words(self, text: str) -> None:
        if text.startswith("Error"):
            self.failure = failure_in(text.removeprefix("Error: "))
        elif text.endswith("Retrying...") and not self.parent({}):
            self.parser.start_over()
        self.parser.tracker.notice(text)

    def parent(self, update: Json) -> TrackedCall | None:
        running = [call for call in map(self.parser.tracker.call, self._tasks) if call and not call.answered]
        if update.get("sessionUpdate") == "tool_call" and "agentId" not in str(update.get("_meta")):
            match update:
                case {"rawInput": {"agent_type": _, "prompt": _}, "toolCallId": id}:
                    self._tasks.append(id)
            return None
        return running[-1] if running else None


BY_NAME: dict[str | None, type[Habits]] = {
    "@agentclientprotocol/claude-agent-acp": ClaudeAgent,
    "OpenCode": OpenCode,
    "qwen-code": Qwen,
    "Copilot": Copilot,
}


def counts_of(usage: Json) -> list[Any]:
    """The protocol's figures, in the order of `Usage`'s."""
    return [count_of(usage.get(name)) for name in _USAGE]


def usage_of(usage: Json) -> Usage:
    """Agents differ on whether input holds the cached tokens, and output the thoughts. The total tells."""
    prompt, answer, thoughts, read, written = counts_of(usage)
    cached = (read or 0) + (written or 0)
    rest = (count_of(usage.get("totalTokens")) or 0) - (prompt or 0) - (answer or 0)
    if cached and rest in (cached, cached + (thoughts or 0)):
        prompt, rest = (prompt or 0) + cached, rest - cached
    if thoughts and rest == thoughts:
        answer = (answer or 0) + thoughts
    return Usage(prompt, answer, thoughts, read, written, native=usage)
