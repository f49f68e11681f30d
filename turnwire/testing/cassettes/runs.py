"""A cassette's runs of CLIs, read as dialogues: what the client said, and what each line of stdout was.

Claude's control protocol and JSON-RPC both have requests in either direction, whose ids mean nothing. So a client's
answer is known by the question that it answers, and a CLI's response by the client's line that asked for it.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable
from functools import cached_property
from io import BytesIO
from typing import Any, NamedTuple

from turnwire.adapters.agent_cli.dialogue import frame_in
from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import decode
from turnwire.recording.cassette import Said, Saved
from turnwire.recording.meaning import Interpreter, RequestMeaning
from turnwire.testing.cassettes.shelf import Shelf

_RULE_LISTS = ("--allowedTools", "--allowed-tools", "--disallowedTools", "--disallowed-tools")
_BETWEEN_RULES = re.compile(r",(?![^()]*\))")


class Question(NamedTuple):
    """A CLI's request to its client."""

    key: str
    repeat: int
    """How many times the same was asked before in this run."""
    name: str


class Cued(NamedTuple):
    """Something that was said, with what it is in the dialogue: an answer, or else the client's line of this number."""

    said: Said
    place: Question | int | None
    is_optional: bool
    """A protocol's line after the CLI's last. Whether such a line got out before the end is a matter of timing."""


def frame_of_line(line: bytes) -> Json:
    try:
        return frame if isinstance(frame := decode(line), dict) else {}
    except (ValueError, RecursionError):  # The slower reader takes half a surrogate pair.
        return frame_in(line)


def request_id(frame: Any) -> Hashable | None:
    match frame:
        case {"type": "control_request", "request_id": str() | int() as id} | {"method": _, "id": str() | int() as id}:
            return id
    return None


def answered_id(frame: Any) -> Hashable | None:
    match frame:
        case {"type": "control_response", "response": {"request_id": str() | int() as id}}:
            return id
        case {"id": str() | int() as id} if "method" not in frame and frame.keys() & {"result", "error"}:
            return id
    return None


def readdressed(response: Json, id: Hashable) -> Json:
    if response.get("type") == "control_response":
        return response | {"response": response["response"] | {"request_id": id}}
    return response | {"id": id}


def answer_meaning(interpreter: Interpreter, frame: Any) -> RequestMeaning:
    fields = frame["response"] if frame.get("type") == "control_response" else frame
    return interpreter.meaning({name: value for name, value in fields.items() if name not in ("id", "request_id")})


def arguments_meaning(interpreter: Interpreter, argv: list[str]) -> RequestMeaning:
    """`--name=value` is `--name value`, an ignored option takes its value with it, and rules have no order."""
    words = [word for each in argv for word in (each.split("=", 1) if each.startswith("--") else [each])]
    ignored = {name for name in interpreter.fields if name.startswith("-")}
    kept = [
        ",".join(sorted(_BETWEEN_RULES.split(word))) if before in _RULE_LISTS else word
        for before, word in zip(["", *words], words, strict=False)
        if word not in ignored and (before not in ignored or word.startswith("-"))
    ]
    return interpreter.meaning(kept)


class RecordedRun:
    """One recorded run. Most are only ever asked for their first lines, so the rest is read when it is needed."""

    def __init__(self, saved: Saved, interpreter: Interpreter) -> None:
        self.saved = saved
        self._interpreter = interpreter
        self.arguments = arguments_meaning(interpreter, saved.request.argv)
        self.cwd = interpreter.meaning(saved.request.cwd)
        self.said = [each for each in saved.request.stdin if each.line is not None and answered_id(each.line) is None]
        """The client's own lines, in their order. Answers have none."""
        self.meanings = [interpreter.meaning(each.line) for each in self.said]

    @cached_property
    def lines(self) -> list[bytes]:
        return BytesIO(self.saved.reply).readlines()

    @cached_property
    def frames(self) -> list[Json]:
        return list(map(frame_of_line, self.lines))

    @cached_property
    def roles(self) -> list[Question | int | str]:
        """For each line of stdout: its question, the number of the client's line that it responds to, or its type."""
        numbers = {request_id(each.line): number for number, each in enumerate(self.said)}
        asked: Counter[str] = Counter()
        roles: list[Question | int | str] = []
        for frame in self.frames:
            if request_id(frame) is not None:
                key = self._interpreter.meaning(frame).key
                roles.append(Question(key, asked[key], _name_of(frame)))
                asked[key] += 1
            elif (id := answered_id(frame)) is not None and id in numbers:
                roles.append(numbers[id])
            else:
                roles.append(str([frame.get(name) for name in ("type", "subtype", "method")]))
        return roles

    @cached_property
    def cues(self) -> list[Cued]:
        pairs = zip(self.frames, self.roles, strict=True)
        questions = {request_id(frame): role for frame, role in pairs if isinstance(role, Question)}
        numbers = {id(said): number for number, said in enumerate(self.said)}
        return [
            Cued(
                said,
                numbers.get(id(said), questions.get(answered_id(said.line))),
                isinstance(said.line, dict) and 0 < len(self.lines) <= said.after,
            )
            for said in self.saved.request.stdin
        ]

    @cached_property
    def answers(self) -> dict[Question, RequestMeaning]:
        answering = (cue for cue in self.cues if isinstance(cue.place, Question))
        return {cue.place: answer_meaning(self._interpreter, cue.said.line) for cue in answering}  # type: ignore[misc]


class Runs:
    """A shelf's runs, and which of them are being played."""

    def __init__(self, shelf: Shelf) -> None:
        self.shelf = shelf
        self.by_start: dict[tuple[str, RequestMeaning, RequestMeaning], list[RecordedRun]] = defaultdict(list)
        """By program, arguments and folder, which most runs of a large cassette share."""
        for run in (RecordedRun(each, shelf.interpreter) for each in shelf.saved if each.request.program):
            self.by_start[run.saved.request.program, run.arguments, run.cwd].append(run)
        self.leases: dict[RecordedRun, tuple[object, int]] = {}
        """The playback that follows each, and how much it has heard that bears that out."""
        self.aliases: dict[str, str] = {}
        """What clients were told in place of a recorded id."""

    def alias(self, recorded: str, told: str) -> None:
        """Trade two ids, so that no two conversations ever share one."""
        holder = next((name for name, alias in self.aliases.items() if alias == told), told)
        self.aliases[holder] = self.aliases.get(recorded, recorded)
        self.aliases[recorded] = told


def _name_of(frame: Json) -> str:
    match frame:
        case {"request": {"subtype": "mcp_message", "message": {"params": {"name": name}, "method": kind}}}:
            return f"{kind} {name}"
        case {"request": {"subtype": kind, "tool_name": name} | {"subtype": kind, "input": {"hook_event_name": name}}}:
            return f"{kind} {name}"
        case {"request": {"subtype": kind}} | {"method": kind}:
            return str(kind)
    return "a request"
