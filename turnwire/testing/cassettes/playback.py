"""Replays one run of a CLI, and checks what its client says against the recordings.

A line of stdout is printed once the client has said all that it had said before that line when it was recorded. Several
runs may begin alike, with the same arguments and greeting, and differ only in a later prompt. So a playback keeps every
run that still fits, and follows one of them: its lead. When the lead stops fitting, another takes over.
"""

import asyncio
import signal
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

from turnwire.adapters.agent_cli.secrets import secrets_of
from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import dumps
from turnwire.recording.cassette import Said
from turnwire.recording.difference import difference, nearest
from turnwire.recording.masking import maskable, masked, secrets_in
from turnwire.recording.meaning import RequestMeaning
from turnwire.recording.rewriting import rewritten
from turnwire.testing.cassettes.runs import (
    Cued,
    Question,
    RecordedRun,
    Runs,
    answer_meaning,
    answered_id,
    arguments_meaning,
    frame_of_line,
    readdressed,
    request_id,
)
from turnwire.testing.cassettes.shelf import CassetteMismatch
from turnwire.testing.cli.process import Invocation
from turnwire.testing.cli.relayed import VERSION_QUERIES
from turnwire.testing.waiting import PATIENCE
from turnwire.testing.wires.framing import encode

GRACE = 0.2
"""Seconds to wait for the end of a stdin that may never close."""
_CONVERSATION_IDS = ("id", "session_id", "sessionId", "threadId", "thread_id")


class Gone(Exception):
    """The client sent a signal that the recording knows nothing of, so the run ends by it."""

    def __init__(self, number: int) -> None:
        self.signal = number


class RunPlayback:
    """`inbox` brings what the client says, and `write` takes a stream's name and its bytes."""

    def __init__(
        self,
        runs: Runs,
        program: str,
        invocation: Invocation,
        inbox: asyncio.Queue[Said],
        write: Callable[[str, bytes], None],
    ) -> None:
        self._runs, self._shelf, self._interpreter = runs, runs.shelf, runs.shelf.interpreter
        self._program, self._inbox, self._write = program, inbox, write
        self._repeats = invocation.argv in VERSION_QUERIES
        self._secrets = secrets_of(invocation.argv, invocation.env)
        self._arguments = arguments_meaning(self._interpreter, self._masked(invocation.argv))
        self._where, self._cwd = invocation.cwd, self._interpreter.meaning(invocation.cwd)
        self._fitting: dict[RecordedRun, int] = {}
        """Each with the number of ids and paths that it has in common with the client."""
        # What the client has said.
        self._said: list[RequestMeaning] = []
        self._ids: list[Hashable | None] = []
        self._answers: set[Question] = set()
        self._signals: set[int] = set()
        self._is_closed = False
        self._uuids: dict[RecordedRun, dict[str, str]] = {}
        """For each run, the client's UUID in the place of each recorded one."""
        # What it has been told.
        self._questions: dict[Hashable, Question] = {}
        self._told: dict[Question | int | str, Json] = {}
        self._has_warned = False
        # Where the lead stands.
        self._lead: RecordedRun
        self._printed = self._heard = 0
        self._earlier: set[Question | int | str] = set()
        """The roles of the lines that earlier leads printed, in place of this one's first `_common`."""
        self._common = 0
        self._changes: dict[str, str] = {}

    async def play(self) -> int:
        """Give the exit code. Raises CassetteMismatch, which the shelf also keeps, or Gone."""
        self._begin()
        try:
            while True:
                while not self._inbox.empty():
                    await self._hear(self._inbox.get_nowait())
                awaited = self._awaited()
                self._print(awaited.said.after if awaited else len(self._lead.lines))
                if not awaited:
                    break
                await self._wait_for(awaited)
        except (Gone, asyncio.CancelledError):
            # A client may stop a run at any time, but not in place of saying what the CLI was waiting for.
            if (awaited := self._awaited()) and self._is_due(awaited):
                self._missing(awaited, "stopped it")
            else:
                with suppress(CassetteMismatch):
                    self._claim()
            raise
        finally:
            with self._shelf.lock:
                self._release()
        self._claim()
        return self._lead.saved.sidecar.exit_code or 0

    # Listening.

    def _begin(self) -> None:
        groups = [runs for (program, _, _), runs in self._runs.by_start.items() if program == self._program]
        for runs in groups:
            arguments, cwd = runs[0].arguments, runs[0].cwd
            if arguments.covers(self._arguments):
                shared = self._shared(arguments, self._arguments) + (cwd.key == self._cwd.key) + (cwd == self._cwd)
                self._fitting |= dict.fromkeys(runs, shared)
        if not self._fitting:
            raise self._mismatch("arguments", {run: run.arguments for runs in groups for run in runs}, self._arguments)
        self._choose(0)

    async def _wait_for(self, awaited: Cued) -> None:
        said = awaited.said
        may_stay_open = said.closed and not self._lead.said
        limit = GRACE if may_stay_open else None if said.signal == signal.SIGKILL else PATIENCE + 2 * said.seconds
        try:
            async with asyncio.timeout(limit):
                said = await self._inbox.get()
        except TimeoutError:
            if not may_stay_open:
                raise self._missing(awaited, f"was silent for {limit:g} seconds") from None
        await self._hear(said)

    async def _hear(self, said: Said) -> None:
        if said.signal:
            self._hear_signal(said.signal)
        elif said.closed:
            self._hear_close()
        elif (id := answered_id(said.line)) in self._questions:
            self._hear_answer(self._questions.pop(id), answer_meaning(self._interpreter, self._masked(said.line)))
        elif id is None:
            await self._hear_line(said.line)

    async def _hear_line(self, line: Any) -> None:
        number, live = len(self._said), self._interpreter.meaning(self._masked(line))
        self._said.append(live)
        self._ids.append(request_id(line))
        recorded = {run: run.meanings[number] for run in self._fitting if number < len(run.meanings)}
        if not self._narrow(recorded, live):
            is_text = isinstance(line, str)
            if is_text:
                await self._read_the_rest()
            shown = {run: _joined(run.meanings[: None if is_text else number + 1]) for run in self._fitting}
            raise self._mismatch("stdin", shown, _joined(self._said))
        self._choose(number)
        self._changes |= self._lead.meanings[number].changes_to(live)

    def _hear_answer(self, question: Question, live: RequestMeaning) -> None:
        self._answers.add(question)
        # A question that the recorded client never got to answer takes any answer.
        recorded = {run: run.answers.get(question, live) for run in self._fitting if question in run.roles}
        if not self._narrow(recorded, live):
            raise self._mismatch(f"answer to {question.name}", recorded, live)
        self._choose(question)
        self._changes |= recorded[self._lead].changes_to(live)

    def _hear_close(self) -> None:
        self._is_closed = True
        if not (done := [run for run in self._fitting if not any(self._unsaid(run))]):
            raise self._missing(next(self._unsaid(self._lead)), "closed stdin")
        self._fitting = {run: self._fitting[run] for run in done}
        self._choose(None)

    def _hear_signal(self, number: int) -> None:
        self._signals.add(number)
        knowing = [run for run in self._fitting if any(said.signal == number for said in run.saved.request.stdin)]
        if knowing:
            self._fitting = {run: self._fitting[run] for run in knowing}
            self._choose(None)
        if not knowing or number == signal.SIGKILL:
            raise Gone(number)

    async def _read_the_rest(self) -> None:
        """A prompt in plain text has many lines, and its diff needs them all."""
        with suppress(TimeoutError):
            async with asyncio.timeout(GRACE):
                while (line := (await self._inbox.get()).line) is not None:
                    self._said.append(self._interpreter.meaning(self._masked(line)))

    def _masked(self, value: Any) -> Any:
        self._secrets = maskable([*self._secrets, *secrets_in(value)])
        return masked(value, self._secrets)

    def _is_met(self, cue: Cued) -> bool:
        if cue.place is not None:
            return cue.place < len(self._said) if isinstance(cue.place, int) else cue.place in self._answers
        return cue.said.signal in self._signals if cue.said.signal else self._is_closed or not cue.said.closed

    def _unsaid(self, run: RecordedRun) -> Iterator[Cued]:
        return (cue for cue in run.cues if cue.place is not None and not (cue.is_optional or self._is_met(cue)))

    def _awaited(self) -> Cued | None:
        cues = self._lead.cues
        while self._heard < len(cues) and (cues[self._heard].is_optional or self._is_met(cues[self._heard])):
            self._heard += 1
        return cues[self._heard] if self._heard < len(cues) else None

    def _is_due(self, cue: Cued) -> bool:
        return isinstance(cue.place, int) and self._printed >= cue.said.after

    # Choosing the lead.

    def _narrow(self, recorded: dict[RecordedRun, RequestMeaning], live: RequestMeaning) -> bool:
        fitting = {
            run: self._fitting[run] + self._shared(meaning, live)
            for run, meaning in recorded.items()
            if meaning.covers(live)
        }
        if live.uuids:
            mix_ups = {run: found for run in fitting if (found := self._mix_up(run, recorded[run], live))}
            if mix_ups and len(mix_ups) == len(fitting):
                raise self._shelf.mismatch(mix_ups.get(self._lead) or next(iter(mix_ups.values())))
            fitting = {run: shared for run, shared in fitting.items() if run not in mix_ups}
        self._fitting = fitting or self._fitting
        return bool(fitting)

    def _mix_up(self, run: RecordedRun, recorded: RequestMeaning, live: RequestMeaning) -> str | None:
        """A UUID may be new in each run, but it stays the same from line to line."""
        known = self._uuids.setdefault(run, {})
        for old, new in zip(recorded.uuids, live.uuids, strict=False) if recorded is not live else ():
            if (meant := known.setdefault(old, new)) != new:
                return (
                    f"The client of `{self._program}` names another UUID, where {run.saved.path} repeats an earlier "
                    f'one:\n- uuid: "{meant}"\n+ uuid: "{new}"'
                )
        return None

    def _shared(self, recorded: RequestMeaning, live: RequestMeaning) -> int:
        if not live.varying:
            return 0
        aliases = self._runs.aliases
        return sum(aliases.get(old, old) == new for old, new in zip(recorded.varying, live.varying, strict=False))

    def _choose(self, parting: Question | int | None) -> None:
        """Follow the best run that fits. `parting` is the place of what was just heard."""
        leases, played, lead = self._runs.leases, self._shelf.played, getattr(self, "_lead", None)

        def rank(run: RecordedRun) -> tuple[bool, int, int, bool]:
            holder, heard = leases.get(run, (self, 0))
            return run.saved in played, -self._fitting[run], 0 if holder is self else heard + 1, run is not lead

        with self._shelf.lock:
            # Most often the lead or the first unplayed run cannot be bettered, and the rest need no rank.
            ideal = False, -max(self._fitting.values()), 0
            runs = chain([lead] if lead in self._fitting else [], self._fitting)
            best = next((run for run in runs if rank(run)[:3] == ideal), None) or min(self._fitting, key=rank)
            self._release()
            leases[best] = self, len(self._said) + len(self._answers)
            if best is not lead:
                self._follow(best, parting)

    def _follow(self, run: RecordedRun, parting: Question | int | None) -> None:
        self._lead, self._printed, self._heard = run, 0, 0
        self._common = next((cue.said.after for cue in run.cues if cue.place == parting), len(run.lines))
        self._earlier = set(self._told)
        for role, frame in reversed(dict(zip(run.roles[::-1], run.frames[::-1], strict=True)).items()):
            if role in self._told and not isinstance(role, Question):
                for recorded, told in _paired_ids(frame, self._told[role]):
                    self._runs.alias(recorded, told)
        self._changes = dict(self._runs.aliases)
        if len(run.saved.request.cwd) > 1:
            self._changes[run.saved.request.cwd] = self._where
        for recorded_meaning, live in zip([run.arguments, *run.meanings], [self._arguments, *self._said], strict=False):
            self._changes |= recorded_meaning.changes_to(live)

    def _release(self) -> None:
        leases = self._runs.leases
        for run in [run for run, (holder, _) in leases.items() if holder is self]:
            del leases[run]

    def _claim(self) -> None:
        with self._shelf.lock:
            unused = (run.saved for run in (self._lead, *self._fitting) if run.saved not in self._shelf.played)
            if saved := next(unused, None):
                self._shelf.played.add(saved)
            elif not self._repeats:
                raise self._shelf.mismatch(
                    f"`{self._program}` was run more often than the {len(self._fitting)} recorded with these "
                    f"arguments and this stdin. Its last reply was {self._lead.saved.path}."
                )

    # Speaking.

    def _print(self, until: int) -> None:
        run, start = self._lead, self._printed
        self._printed = max(start, until := min(until, len(run.lines)))
        if until == len(run.lines) and not self._has_warned and (stderr := run.saved.request.stderr):
            self._has_warned = True
            self._write("stderr", stderr.encode())
        if until <= start:
            return
        lines = rewritten(b"".join(run.lines[start:until]), self._changes).split(b"\n")
        printed = []
        for index, line in zip(range(start, until), lines, strict=False):
            role = run.roles[index]
            if role in self._earlier and (index < self._common or not isinstance(role, str)):
                continue  # An earlier lead has printed its like.
            if role not in self._told:
                line = self._tell(role, line)
            printed.append(line + b"\n" if run.lines[index].endswith(b"\n") else line)
        self._write("stdout", b"".join(printed))

    def _tell(self, role: Question | int | str, line: bytes) -> bytes:
        self._told[role] = frame = frame_of_line(line)
        if isinstance(role, Question):
            self._questions[request_id(frame)] = role
        elif isinstance(role, int) and role < len(self._ids) and answered_id(frame) != self._ids[role]:
            return encode(readdressed(frame, self._ids[role]))
        return line

    # Mismatches.

    def _mismatch(
        self, what: str, recorded: dict[RecordedRun, RequestMeaning], live: RequestMeaning
    ) -> CassetteMismatch:
        def labelled(meaning: RequestMeaning) -> RequestMeaning:
            return RequestMeaning(f"{{{dumps(what.split()[0])}:{meaning.key}}}", ())

        if not recorded:
            diff = difference(RequestMeaning("{}", ()), labelled(live))
            return self._shelf.mismatch(f"The cassette holds no run of `{self._program}`.\n{diff}")
        runs = sorted(recorded, key=lambda run: run.saved in self._shelf.played)
        near = runs[nearest(live, [recorded[run] for run in runs])]
        return self._shelf.mismatch(
            f"The cassette holds no run of `{self._program}` with the same {what}. "
            f"The nearest is {near.saved.path}:\n{difference(labelled(recorded[near]), labelled(live))}"
        )

    def _missing(self, cue: Cued, instead: str) -> CassetteMismatch:
        said = cue.said
        if said.line is None:
            wanted = f"- signal: {said.signal}" if said.signal else "- the end of stdin"
        else:
            key = self._interpreter.meaning({"stdin": said.line}).key
            wanted = difference(RequestMeaning(key, ()), RequestMeaning("{}", ()))
        return self._shelf.mismatch(
            f"The client of `{self._program}` {instead}, where {self._lead.saved.path} has more:\n{wanted}"
        )


def _joined(meanings: list[RequestMeaning]) -> RequestMeaning:
    return RequestMeaning(f"[{','.join(each.key for each in meanings)}]", ())


def _paired_ids(recorded: Any, told: Any) -> Iterator[tuple[str, str]]:
    """The ids of conversations in one frame, each with what another frame of its kind had in that place."""
    if isinstance(recorded, dict) and isinstance(told, dict):
        for name in recorded.keys() & told.keys():
            old, new = recorded[name], told[name]
            if name in _CONVERSATION_IDS and isinstance(old, str) and isinstance(new, str) and len(old) >= 32:
                yield old, new
            yield from _paired_ids(old, new)
