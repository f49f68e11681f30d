"""A history made fit for one wire. The rules that every request builder shares live here, and nowhere else.

Nothing stored is changed, so any history can go to any provider. A rule by which one message bears on a distant one
must also be known to `http/reuse.py`, which leaves parts of a history out of this work.
"""

import re
from collections import deque
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b
from itertools import takewhile
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from turnwire.adapters.building.request import Request, present, text_part
from turnwire.adapters.wire import find_wire
from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import dumps, input_of
from turnwire.blocks.messages import (
    CallPart,
    History,
    MediaPart,
    Message,
    ResultPart,
    is_media,
    shown_text,
    validate,
)

NO_RESULT = "This call has no result: the turn ended first. Whether it had any effect is unknown."
CONTINUE = "Continue."
"""Said for the user where a wire needs a user's message and the history has none."""
NO_REPLY = "(No reply.)"
"""Said for the model where a wire needs its message between two of the user's."""
SystemPlace = Literal["anywhere", "after_user", "first", "never"]
_SAID = ("text", "refusal")
_NOT_A_WORD = re.compile(r"[^a-zA-Z0-9_-]")


@dataclass(slots=True)
class PairedCall:
    """A stored call as a wire takes it back: with one result, an id of its own and a legal name."""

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
        text = shown_text(self.result)
        return "The tool failed." if self.result.get("is_error") and not text.strip() else text

    @property
    def media(self) -> list[MediaPart]:
        """The result's images and files."""
        return [part for part in (self.result and self.result.get("parts")) or () if is_media(part)]


@dataclass(frozen=True, slots=True)
class IdRule:
    """The ids that a wire accepts."""

    legal: re.Pattern[str]
    stem: int
    """How much of a refused id its substitute can keep, beside nine characters of a hash."""


ANY_ID = IdRule(re.compile(".+"), stem=55)


class Target(NamedTuple):
    """Whom a request is for."""

    dialect: str
    issuer: str | None
    ids: IdRule

    def wrote(self, message: Message) -> bool:
        return message.get("dialect") == self.dialect and message.get("issuer") in (None, self.issuer)


class PromptStep(Struct, gc=False):
    """A system or user message."""

    role: str
    parts: list[Any]
    message: Message | None = None
    """The stored message, if it is one."""
    calls: Sequence[PairedCall] = ()

    @property
    def text(self) -> str:
        parts = self.parts
        return parts[0]["text"] if len(parts) == 1 else "\n\n".join([part["text"] for part in parts])

    def content(self, encode: Callable[[Any], Json]) -> str | list[Json]:
        """Its parts in a wire's form, or one string where that can stand for them."""
        parts = self.parts
        if len(parts) == 1 and parts[0]["type"] == "text" and "cache" not in parts[0]:
            return self.text
        is_plain = self.role == "system" and not any("cache" in part for part in parts)
        return self.text if is_plain else [encode(part) for part in parts]


class ReplyStep(Struct, gc=False):
    """An assistant message, with the results of its calls."""

    message: Message
    own: bool
    """The target wrote it, so its reasoning and native data go back."""
    parts: list[Any]
    """Parts, with a `PairedCall` for each call and a `HostedResult` for each result among them."""
    calls: list[PairedCall]
    """The calls whose results must follow this message."""
    role: str = "assistant"

    @property
    def is_paused(self) -> bool:
        """The target stopped here itself, and will go on unasked."""
        if not (self.own and self.message.get("stop") == "pause"):
            return False
        wire = find_wire(self.message["dialect"])
        return bool(wire and wire.resumes_pause) or self.continuation_token is not None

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

    call: PairedCall
    native: Any


Claims = dict[str, dict[str, str]]
"""By their kind, the ids that some messages were given, each with the id that it stands for."""


class Seam(PromptStep, kw_only=True):
    """Where a section of a divided history starts. A wire spells it as a prompt, and its role finds it in the body."""

    section: History | None
    """None if the section is spelled already, and so is left out."""
    claims: Claims

    @classmethod
    def at(cls, place: int, section: History | None, claims: Claims) -> "Seam":
        return cls(f"seam {place}", [{"type": "text", "text": "."}], section=section, claims=claims)

    def cross(self, ids: "Ids") -> None:
        """Note the ids that the section is given, or take those that it has. Raises ValueError if they do not hold."""
        ids.claimed = {}
        if self.section is None:
            ids.claim_again(self.claims[ids.kind])
        else:
            self.claims[ids.kind] = ids.claimed


class Divided(list[Message]):
    """A history's first section, with the `seams` that hold the others."""

    def __init__(self, first: History) -> None:
        super().__init__(first)
        self.seams: list[Seam] = []


Step = PromptStep | ReplyStep
"""Steps form no cycles, so they are kept from the garbage collector, which a long history would set off."""


def for_request(request: Request, target: Target, system: SystemPlace = "anywhere") -> list[Step]:
    """The system text and the history, ready to be spelled in the target's wire. Raises ValueError.

    `system` says where the wire can hold a system message. The model may take fewer.
    """
    if not isinstance(request.system, str | None):
        raise ValueError(f"system is a string, not a {type(request.system).__name__}.")
    history, names, ids = request.history, {tool.name for tool in request.tools}, Ids(target.ids)
    steps = _arrange(history, target, names, ids, _Pairing())
    for seam in history.seams if isinstance(history, Divided) else ():
        seam.cross(ids)
        steps.append(seam)
        if seam.section is not None:
            steps += _arrange(seam.section, target, names, ids, pairing := _Pairing())
            if pairing.has_strays:
                raise ValueError("A result may answer a call in an earlier section.")
    steps = _with_continuations(not_empty(steps))
    if request.system and request.system.strip():
        steps.insert(0, PromptStep("system", [text_part(request.system)]))
    if request.info.system in ("first", "never"):
        system = request.info.system
    return steps if system == "anywhere" else _with_system_placed(steps, system)


def split_system(steps: list[Step]) -> tuple[list[PromptStep], list[Step]]:
    """The opening system messages, and the rest, for wires whose conversation the user has to open."""
    system = _opening(steps)
    if not (rest := steps[len(system) :]):
        raise ValueError("There is nothing to send: the history has only system messages.")
    return system, [continuation(), *rest] if isinstance(rest[0], ReplyStep) else rest


def _opening(steps: list[Step]) -> list[Any]:
    return list(takewhile(lambda step: step.role == "system", steps))


def _with_system_placed(steps: list[Step], where: SystemPlace) -> list[Step]:
    """A later system message that cannot stand as one is sent as the user's. At the front, it would break the cache."""
    opening = 0 if where == "never" else len(_opening(steps))
    if "system" not in [step.role for step in steps[opening:]]:
        return steps
    if where != "after_user":
        return [*steps[:opening], *map(_as_user, steps[opening:])]
    placed: list[Step] = steps[:opening]
    held: list[Step] = []  # Claude takes one only between the user's turn, which results are part of, and its own.
    for step in (*steps[opening:], None):
        if step and step.role == "system":
            held.append(step)
        elif step and step.role == "user":
            is_unanswered = len(placed) > opening and placed[-1].role == "system"
            placed += [_no_reply(), step, *held] if is_unanswered else [step, *held]
            held = []
        else:
            follows_user = len(placed) > opening and (placed[-1].role != "assistant" or placed[-1].calls)
            placed += [*(held if follows_user else map(_as_user, held)), *([step] if step else ())]
            held = []
    return placed


def _no_reply() -> ReplyStep:
    return ReplyStep({"role": "assistant", "content": NO_REPLY}, False, [text_part(NO_REPLY)], [])


def _as_user(step: Step) -> Step:
    if not (isinstance(step, PromptStep) and step.role == "system"):
        return step
    return PromptStep("user", [{**step.parts[-1], "text": f"<system>\n{step.text}\n</system>"}], step.message)


def not_empty(steps: list[Step]) -> list[Step]:
    if not steps:
        raise ValueError("There is nothing to send: the history is empty, or all its messages are blank.")
    return steps


def continuation() -> PromptStep:
    return PromptStep("user", [text_part(CONTINUE)])


def _with_continuations(steps: list[Step]) -> list[Step]:
    """Ask a model to go on after its own last words, which most would refuse or take for a prefill.

    The request stays in place once it has been answered, because caches and signatures cover all that came before.
    """
    backwards: list[Step] = []
    target_speaks_next = True
    for step in reversed(steps):
        if isinstance(step, ReplyStep):
            if target_speaks_next and "dialect" in step.message and not step.calls and not step.is_paused:
                backwards.append(continuation())
            target_speaks_next = step.own
        elif step.role == "user":
            target_speaks_next = False
        backwards.append(step)
    return backwards[::-1]


def arrange(history: History, target: Target, tool_names: Container[str] = ()) -> list[Step]:
    """Pair results with calls, give each call an id and a name, and leave out what the target must not see."""
    return _arrange(history, target, tool_names, Ids(target.ids), _Pairing())


def _arrange(
    history: History, target: Target, tool_names: Container[str], ids: "Ids", pairing: "_Pairing"
) -> list[Step]:
    validate(history)
    steps: list[Step] = []
    # This is one loop because a call for each message makes a long history's request a tenth slower.
    for message in history:
        role, content = message["role"], message["content"]
        own = "dialect" in message and role == "assistant" and target.wrote(message)
        parts: list[Any] = []
        step = ReplyStep(message, own, parts, []) if role == "assistant" else PromptStep(role, parts, message)
        if isinstance(content, str):
            if content and not content.isspace():
                parts.append({"type": "text", "text": content})
                steps.append(step)
            continue
        has_substance = False
        part: Any
        for part in content:
            kind = part["type"]
            if kind in _SAID:
                if (text := part["text"]) and not text.isspace():
                    has_substance = True
                if text or own:  # Empty text may carry a signature.
                    parts.append(part)
            elif kind in ("tool_call", "tool_result"):
                has_substance |= pairing.take(part, step)
            elif own or role != "assistant":
                has_substance |= kind != "reasoning"
                parts.append(part)
        if has_substance:  # Wires refuse a message that holds only blank text or reasoning, as an early abort leaves.
            steps.append(step)
            if len(parts) > 1 and role == "assistant" and not own and id(step) not in pairing.replies:
                step.parts = _join_cited(parts)
    # Only now is it known which calls have results, and so which go back.
    emptied = {key for key, reply in pairing.replies.items() if not _fit_calls(reply, ids, tool_names)}
    return [step for step in steps if id(step) not in emptied] if emptied else steps


class _Pairing:
    """The calls that a result can still name. Blocks and ids may repeat, so the latest message's hide older ones."""

    def __init__(self) -> None:
        self.replies: dict[int, ReplyStep] = {}
        """Those that hold a call or a result, by their identity."""
        self.has_strays = False
        """A result has named a call that was not taken here."""
        self._by_block: dict[str, PairedCall] = {}
        self._by_id: dict[str, tuple[ReplyStep, deque[PairedCall]]] = {}

    def take(self, part: Any, step: Step) -> bool:
        """Take a call or a result, and say whether it has a place in this step."""
        call = PairedCall(part) if part["type"] == "tool_call" else self._answer(part)
        if call is None or isinstance(step, PromptStep):
            return False
        if call.part is part:
            self._add(call, step)
            step.parts.append(call)
        else:  # After a pause, the call is in an earlier message.
            call.answered_inside = True
            step.parts.append(HostedResult(call, part.get("native")))
        self.replies[id(step)] = step
        return True

    def _add(self, call: PairedCall, reply: ReplyStep) -> None:
        if block := call.part.get("block"):
            self._by_block[block] = call
        native_id = call.part.get("id") or ""
        namesakes = self._by_id.get(native_id)
        if namesakes and namesakes[0] is reply:
            namesakes[1].append(call)
        else:
            self._by_id[native_id] = (reply, deque((call,)))

    def _answer(self, result: Any) -> PairedCall | None:
        """Give the result to its call. None if it has none, or that has a result already."""
        block = result.get("block")
        if not (call := self._by_block.get(block)):
            native_id = result.get("id") or ""
            self.has_strays |= bool(block) or native_id not in self._by_id
            call = self._next_with(native_id)
        if call is None or call.result is not None or (block and (call.part.get("block") or block) != block):
            return None
        call.result = result
        return call

    def _next_with(self, native_id: str) -> PairedCall | None:
        if native_id not in self._by_id:
            return None
        calls = self._by_id[native_id][1]
        while calls and calls[0].result is not None:
            calls.popleft()
        return calls[0] if calls else None


class Ids:
    """Hands out one request's ids. Each depends only on the calls before it, so a longer history keeps them all."""

    def __init__(self, rule: IdRule, kind: str = "call") -> None:
        self.kind = kind
        self.claimed: dict[str, str] = {}
        """Those since the last seam, each with the id that it stands for."""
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
        self.claimed[claimed] = native
        return claimed

    def claim_again(self, claimed: dict[str, str]) -> None:
        """Hand out what an earlier request `claimed`. Raises ValueError if the same ids would now get others."""
        natives = list(claimed.values())
        if natives == list(claimed) and self._taken.isdisjoint(claimed):
            self._taken.update(claimed)
        elif list(map(self.claim, natives)) != list(claimed):
            raise ValueError("The ids before a section have changed.")


def _fit_calls(reply: ReplyStep, ids: Ids, tool_names: Container[str]) -> bool:
    """Leave out the calls that cannot go back, name the others, and say whether the reply still holds anything."""
    kept: list[Any] = []
    for part in reply.parts:
        if isinstance(part, PairedCall):
            if _keep_call(part, reply):
                name = part.part.get("name") or ""
                part.name = name if part.hosted or name in tool_names else legal_name(name)
                part.id = ids.claim(part.part.get("id") or "")
                kept.append(part)
                if not part.hosted:
                    reply.calls.append(part)
        elif not isinstance(part, HostedResult) or (reply.own and part.call.hosted and part.call.id and part.native):
            kept.append(part)
    reply.parts = kept if reply.own or len(kept) < 2 else _join_cited(kept)
    return any(map(_has_substance, kept))


@lru_cache(maxsize=1024)
def legal_name(name: str) -> str:
    """A name that every wire accepts. CLIs and confused models call tools by titles, paths or nothing at all."""
    name = _NOT_A_WORD.sub("_", name) or "unnamed"
    return (name if name[0].isalpha() or name[0] == "_" else f"_{name}")[:64]


def _has_substance(part: Any) -> bool:
    if not isinstance(part, dict):
        return True
    return bool(part["text"].strip()) if part["type"] in _SAID else part["type"] != "reasoning"


def _keep_call(call: PairedCall, reply: ReplyStep) -> bool:
    cut = call.part.get("status") == "cut"
    if call.part.get("executor") == "provider":
        # A CLI's call acted on the user's machine, so the next model hears of it even if no result came.
        wire = find_wire(reply.message.get("dialect") or "")
        from_api = not (wire and wire.is_cli)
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
    return [run[0] if len(run) == 1 else text_part("".join(part["text"] for part in run)) for run in runs]


def valid_history(history: History, dialect: str, issuer: str | None, tool_names: Container[str]) -> list[Message]:
    """The history by the same rules, as messages again, for a provider that does not apply them. Raises ValueError."""
    messages: list[Any] = []
    for step in arrange(history, Target(dialect, issuer, ANY_ID), tool_names):
        stored: Any = step.message
        own = isinstance(step, PromptStep) or step.own
        parts = [spelled for part in step.parts for spelled in _as_parts(part, own)]
        if parts:
            content = stored["content"] if isinstance(stored["content"], str) else parts
            messages.append({**_visible(stored, own), "content": content})
        if isinstance(step, ReplyStep) and step.calls:
            messages.append({"role": "tool", "content": [_result_part(call, own) for call in step.calls]})
    return messages


def _as_parts(part: Any, own: bool) -> list[Json]:
    if isinstance(part, dict):
        return [_visible(part, own)]
    if isinstance(part, HostedResult) or (part.hosted and part.result is None):
        return []
    facts = {"id": part.id, "name": part.name, "text": part.arguments, "input": part.input}
    call = {**_visible(part.part, own), **facts, "executor": "provider" if part.hosted else "client"}
    call.pop("status", None)  # A cut call that is kept has a result, which says that it did not run.
    return [call, _result_part(part, own)] if part.hosted else [call]


def _result_part(call: PairedCall, own: bool) -> Json:
    result = _visible(call.result or {}, own) | {"type": "tool_result", "id": call.id, "text": call.output}
    result.pop("shown", None)
    return result | present(block=call.part.get("block"), is_error=call.is_error or None)


def _visible(holder: Any, own: bool) -> Json:
    """A copy of a message or a part, without another provider's native data."""
    return {key: value for key, value in holder.items() if own or key != "native"}
