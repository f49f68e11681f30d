"""A history made fit for one wire. The rules that every request builder shares live here, and nowhere else.

Nothing stored is changed: the work is done again for each request, so any history can go to any provider.
"""

import re
from collections import deque
from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b
from typing import Any, ClassVar, Literal, NamedTuple

from msgspec import Struct

from turnwire.adapters.building.request import Request
from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import dumps, input_of
from turnwire.blocks.messages import (
    CallPart,
    History,
    MediaPart,
    Message,
    Part,
    ResultPart,
    is_media,
    parts_of,
    validate,
)

# A stored call as a wire takes it back: with one result, an id of its own and a legal name.

NO_RESULT = "This call has no result: the turn ended first. Whether it had any effect is unknown."
_NOT_A_WORD = re.compile(r"[^a-zA-Z0-9_-]")


@dataclass(slots=True)
class Call:
    part: CallPart
    id: str = ""
    name: str = ""
    """With `id`, as the target will accept it."""
    result: ResultPart | None = None
    answered_inside: bool = False
    """The result is a part of an assistant message."""
    hosted: bool = False
    """The API ran it, so it goes back in that API's own form and is owed no result."""

    @property
    def input(self) -> Json:
        """The arguments as an object. Any other argument text is wrapped in one, since wires take nothing else."""
        value = self.part.get("input")
        if isinstance(value, dict):
            return value
        text = self.part.get("text") or ("" if value is None else dumps(value))
        value = input_of(text, "complete")
        return value if isinstance(value, dict) else {"input": text}

    @property
    def arguments(self) -> str:
        """`input` as text, in the model's own spelling where there is one, which keeps prompt caches warm."""
        text = self.part.get("text")
        return text if text and isinstance(self.part.get("input"), dict) else dumps(self.input)

    @property
    def is_error(self) -> bool:
        return self.result is None or bool(self.result.get("is_error"))

    @property
    def output(self) -> str:
        """What the model is told."""
        if self.result is None:
            return NO_RESULT
        text = self.result.get("shown")
        if text is None:
            text = self.result["text"]
        return "The tool failed." if self.result.get("is_error") and not text.strip() else text

    def media(self, encode: Callable[[MediaPart], Json], as_text: Callable[[str], Json]) -> list[Json]:
        """The result's images and files in a wire's form.

        One that the wire cannot carry becomes a note. Nobody can take it out of a stored result, so raising would
        fail every later request of the session.
        """
        encoded = []
        for part in (self.result and self.result.get("parts")) or ():
            try:
                if not is_media(part):
                    raise ValueError("It has neither a URL, nor data and a media type.")
                encoded.append(encode(part))
            except ValueError as error:
                encoded.append(as_text(f"[A part of this result is left out. {error}]"))
        return encoded


@dataclass(frozen=True, slots=True)
class IdRule:
    """The ids that a wire accepts."""

    legal: re.Pattern[str]
    stem: int
    """How much of a refused id its substitute can keep, beside nine characters of a hash."""


class Ids:
    """Hands out one request's ids. Each depends only on the calls before it, so a longer history keeps them all."""

    def __init__(self, rule: IdRule) -> None:
        self._rule = rule
        self._taken: set[str] = set()
        self._substitutes: dict[str, int] = {}

    def claim(self, native: str) -> str:
        claimed = native
        while claimed in self._taken or not self._rule.legal.fullmatch(claimed):
            count = self._substitutes[native] = self._substitutes.get(native, 0) + 1
            digest = blake2b(f"{count}:{native}".encode(errors="replace"), digest_size=5).hexdigest()[:9]
            claimed = _NOT_A_WORD.sub("_", native or "call_")[: self._rule.stem] + digest
        self._taken.add(claimed)
        return claimed


@lru_cache(maxsize=1024)
def legal_name(name: str) -> str:
    """A name that every wire accepts. CLIs and confused models call tools by titles, paths or nothing at all."""
    name = _NOT_A_WORD.sub("_", name) or "unnamed"
    return (name if name[0].isalpha() or name[0] == "_" else f"_{name}")[:64]


CONTINUE = "Continue."
"""Said for the user where a wire needs a user's message and the history has none."""

_CLI_DIALECTS = frozenset({"claude-cli", "codex-cli", "codex-app-server", "gemini-cli", "gemini-acp"})


class Target(NamedTuple):
    """Whom a request is for."""

    dialect: str
    issuer: str | None
    ids: IdRule


class Prompt(Struct, gc=False):
    """A system or user message."""

    role: Literal["system", "user"]
    parts: list[Any]
    words: str = ""
    """Its text, if that is all it holds and is not blank. Most messages are like this, and skip the other rules.

    `parts` is then one new, bare text part, which a wire may put in its body as it is.
    """

    @property
    def text(self) -> str:
        return "\n\n".join([part["text"] for part in self.parts])

    @property
    def is_plain(self) -> bool:
        """One string can stand for its parts."""
        return self.role == "system" or (len(self.parts) == 1 and self.parts[0]["type"] == "text")


class Reply(Struct, gc=False):
    """An assistant message, with the results of its calls."""

    role: ClassVar[str] = "assistant"
    message: Message
    own: bool
    """The target wrote it, so its reasoning and native data go back."""
    parts: list[Any]
    """Parts, with a `Call` for each call and a `HostedResult` for each result among them."""
    calls: list[Call]
    """The calls whose results must follow this message."""
    words: str = ""
    """As for a prompt."""

    @property
    def is_paused(self) -> bool:
        """The target stopped here itself, and will go on unasked."""
        resumes = self.message.get("dialect") == "anthropic" or self.continuation_token is not None
        return self.own and self.message.get("stop") == "pause" and resumes

    @property
    def continuation_token(self) -> str | None:
        """What Gemini needs to go on with this reply."""
        data = self.parts[-1].get("data") if self.own and isinstance(self.parts[-1], dict) else None
        return data.get("continuationToken") if isinstance(data, dict) else None

    def native(self, holder: Any) -> Json:
        """The native data of this message or one of its parts, if the target may see it."""
        return (self.own and holder.get("native")) or {}


class HostedResult(NamedTuple):
    """Where a provider wrote the result of its own call."""

    call: Call
    native: Any


Step = Prompt | Reply
"""Steps form no cycles, so they are kept from the garbage collector, which a long history would set off."""


def for_request(request: Request, target: Target) -> list[Step]:
    """The system text and the history, ready to be spelled in the target's wire. Raises ValueError."""
    if not isinstance(request.system, str | None):
        raise ValueError(f"system is a string, not a {type(request.system).__name__}.")
    steps = _with_continuations(not_empty(arrange(request.history, target, {tool.name for tool in request.tools})))
    if request.system and request.system.strip():
        steps.insert(0, Prompt("system", [{"type": "text", "text": request.system}]))
    return steps


def arrange(history: History, target: Target, tool_names: Container[str] = ()) -> list[Step]:
    """Pair results with calls, give each call an id and a name, and leave out what the target must not see."""
    validate(history)
    ids = Ids(target.ids)
    steps: list[Step] = []
    for step in _pair(history, target):
        if not step.words and isinstance(step, Reply):
            _settle(step, ids, tool_names)
        if step.words or any(map(_has_substance, step.parts)):
            steps.append(step)
    return steps


def split_system(steps: list[Step]) -> tuple[list[str], list[Step]]:
    """For wires that keep system text apart from a conversation, which the user has to open."""
    system = [step.text for step in steps if step.role == "system" and isinstance(step, Prompt)]
    rest = [step for step in steps if step.role != "system"] if system else steps
    if not rest:
        raise ValueError("There is nothing to send: the history has only system messages.")
    return system, [continuation(), *rest] if isinstance(rest[0], Reply) else rest


def not_empty(steps: list[Step]) -> list[Step]:
    if not steps:
        raise ValueError("There is nothing to send: the history is empty, or all its messages are blank.")
    return steps


class _Unanswered:
    """The calls that a result can still name. Blocks and ids may repeat, so the latest message's hide older ones."""

    def __init__(self) -> None:
        self._by_block: dict[str, Call] = {}
        self._by_id: dict[str, tuple[Reply, deque[Call]]] = {}

    def add(self, call: Call, reply: Reply) -> None:
        if block := call.part.get("block"):
            self._by_block[block] = call
        native_id = call.part.get("id") or ""
        namesakes = self._by_id.get(native_id)
        if namesakes and namesakes[0] is reply:
            namesakes[1].append(call)
        else:
            self._by_id[native_id] = (reply, deque((call,)))

    def answer(self, result: Any) -> Call | None:
        """Give the result to its call. None if it has none, or that has a result already."""
        block = result.get("block")
        call = self._by_block.get(block) or self._next_with(result.get("id") or "")
        if call is None or call.result is not None or (block and (call.part.get("block") or block) != block):
            return None
        call.result = result
        return call

    def _next_with(self, native_id: str) -> Call | None:
        if native_id not in self._by_id:
            return None
        calls = self._by_id[native_id][1]
        while calls and calls[0].result is not None:
            calls.popleft()
        return calls[0] if calls else None


def _pair(history: History, target: Target) -> list[Step]:
    steps: list[Step] = []
    unanswered = _Unanswered()
    for message in history:
        role, content = message["role"], message["content"]
        text = content if isinstance(content, str) else _sole_text(content)
        words = "" if text.isspace() else text
        parts: list[Any] = [{"type": "text", "text": words}] if words else parts_of(message)
        if role == "assistant":
            own = message.get("dialect") == target.dialect and message.get("issuer") in (None, target.issuer)
            steps.append(Reply(message, own, parts, [], words) if words else _reply(message, own, unanswered))
        elif role == "tool":
            _said(parts, unanswered)
        else:
            steps.append(Prompt(role, parts if words else _said(parts, unanswered), words))
    return steps


def _sole_text(parts: list[Any]) -> str:
    is_bare = len(parts) == 1 and parts[0]["type"] == "text" and parts[0].keys() == {"type", "text"}
    return parts[0]["text"] if is_bare else ""


def _said(parts: list[Part], unanswered: _Unanswered) -> list[Part]:
    """The parts that are left once each result has gone to its call."""
    said: list[Part] = []
    for part in parts:
        if part["type"] == "tool_result":
            unanswered.answer(part)
        elif part["type"] != "text" or part["text"]:
            said.append(part)
    return said


def _reply(message: Message, own: bool, unanswered: _Unanswered) -> Reply:
    reply = Reply(message, own, [], [])
    for part in parts_of(message):
        if part["type"] == "tool_call":
            call = Call(part)
            unanswered.add(call, reply)
            reply.parts.append(call)
        elif part["type"] != "tool_result":
            reply.parts.append(part)
        elif answered := unanswered.answer(part):  # After a pause, the call is in an earlier message.
            answered.answered_inside = True
            reply.parts.append(HostedResult(answered, part.get("native")))
    return reply


def _settle(reply: Reply, ids: Ids, tool_names: Container[str]) -> None:
    kept: list[Any] = []
    for part in reply.parts:
        if isinstance(part, Call):
            if _keep_call(part, reply):
                name = part.part.get("name") or ""
                part.name = name if part.hosted or name in tool_names else legal_name(name)
                part.id = ids.claim(part.part.get("id") or "")
                kept.append(part)
                if not part.hosted:
                    reply.calls.append(part)
        elif isinstance(part, HostedResult):
            if reply.own and part.call.hosted and part.call.id and part.native:
                kept.append(part)
        elif reply.own or (part["type"] in ("text", "refusal") and part["text"]):
            kept.append(part)
    reply.parts = kept if reply.own or len(kept) < 2 else _join_cited(kept)


def _keep_call(call: Call, reply: Reply) -> bool:
    cut = call.part.get("status") == "cut"
    if call.part.get("executor") == "provider":
        # A CLI's call acted on the user's machine, so the next model hears of it even if no result came.
        from_api = reply.message.get("dialect") not in _CLI_DIALECTS
        call.hosted = call.answered_inside or (from_api and (reply.own or call.result is None))
    if call.hosted:
        return reply.own and not cut
    return not cut or call.result is not None


def _join_cited(parts: list[Any]) -> list[Any]:
    """A citation splits a sentence into blocks. Without the citation, the sentence is one text again."""
    runs: list[list[Any]] = []
    for part in parts:
        last = runs[-1][-1] if runs else None
        if isinstance(part, dict) and isinstance(last, dict) and (part.get("citations") or last.get("citations")):
            runs[-1].append(part)
        else:
            runs.append([part])
    return [run[0] if len(run) == 1 else {"type": "text", "text": "".join(p["text"] for p in run)} for run in runs]


def _has_substance(part: Any) -> bool:
    """Wires refuse a message that holds only blank text or reasoning, as an early abort leaves."""
    if not isinstance(part, dict):
        return True
    return bool(part["text"].strip()) if part["type"] in ("text", "refusal") else part["type"] != "reasoning"


def _with_continuations(steps: list[Step]) -> list[Step]:
    """Ask a model to go on after its own last words, which most would refuse or take for a prefill.

    The request stays in place once it has been answered, because caches and signatures cover all that came before.
    """
    backwards: list[Step] = []
    target_speaks_next = True
    for step in reversed(steps):
        if isinstance(step, Reply):
            if target_speaks_next and not step.calls and not step.is_paused and "dialect" in step.message:
                backwards.append(continuation())
            target_speaks_next = step.own
        elif step.role == "user":
            target_speaks_next = False
        backwards.append(step)
    return backwards[::-1]


def continuation() -> Prompt:
    return Prompt("user", [{"type": "text", "text": CONTINUE}])
