"""A provider that answers from recordings, with no key and no network."""

import asyncio
import re
from collections.abc import AsyncGenerator
from pathlib import Path

from turnwire.adapters.building.request import Request
from turnwire.adapters.parsing import eventstream
from turnwire.adapters.parsing.parser import Parser
from turnwire.adapters.provider import Provider
from turnwire.adapters.wire import Wire, wire_of
from turnwire.blocks.events import Event
from turnwire.blocks.messages import History, Message, parts_of
from turnwire.blocks.state import TurnState
from turnwire.classification.failure import Failure, ProviderError, provider_failure
from turnwire.recording.archives import warn_of_gaps
from turnwire.recording.capture import Capture, unindented
from turnwire.recording.events import EVENTS, attempts_in
from turnwire.recording.files import read_path

SUFFIXES = (".sse", ".jsonl", ".ndjson", ".bin")
"""What counts as a recording inside a folder."""
CHUNK = 64 * 1024
_GOES_ON = ("tool_use", "pause", "invalid")


class ReplayProvider(Provider):
    """`replay:PATH`: any file that `turnwire inspect` opens, or a folder with a recording for each hop."""

    takes_stored_history = True  # An empty reply counts as a hop too.
    takes_any_request = True

    def __init__(self, model: str, *, name: str = "replay", dialect: str | None = None, pace: float = 0) -> None:
        super().__init__(model, name=name, idle_timeout=None, progress_timeout=None)
        if not model:
            raise ValueError(f"Name a recording, or a folder of them: {name}:PATH.")
        path = Path(model).expanduser()
        try:
            recordings = [recording for file in recordings_in(path) for recording in _load(file)]
        except OSError as error:
            raise ValueError(f"Cannot replay {error.filename}: {error.strerror}.") from error
        self._pace = pace
        self.wire = wire_of(dialect) if dialect else _wire_of(recordings)
        self.dialect = self.wire.dialect
        self.is_cli = self.enforces_cost = self.wire.is_cli
        self._recordings: list[Capture] = []
        self._turns = [0]
        """The place of each turn's first recording. A folder is one turn."""
        is_folder = path.is_dir()
        for recording in recordings[:-1]:
            # `turnwire record`, an archive and a store keep every attempt, not one for each hop.
            state = None if self.is_cli or (is_folder and not recording.status) else self._state_after(recording)
            if state and (failure := state.attempt.failure) and not _is_unread_reply(recording, failure):
                continue
            self._recordings.append(recording)
            if not (is_folder or (state and (state.open_calls or state.stop in _GOES_ON))):
                self._turns.append(len(self._recordings))
        self._recordings.append(recordings[-1])
        warn_of_gaps(recordings, model)

    async def read(self, request: Request, parser: Parser) -> AsyncGenerator[list[Event]]:
        earlier_turns = max(sum(map(_is_prompt, request.history)) - 1, 0)
        hop = self._turns[earlier_turns % len(self._turns)] + (0 if self.is_cli else _hops_so_far(request.history))
        if hop >= len(self._recordings):
            raise ProviderError(
                provider_failure(
                    "PROVIDER_NOT_FOUND",
                    f"The turn needs a recording for hop {hop + 1}, but {self.model} holds {len(self._recordings)}. "
                    "Replay a folder with one for each hop.",
                )
            )
        recording = self._recordings[hop]
        if failure := recording.failure:
            raise ProviderError(failure)
        data = unindented(recording.body) if self.is_cli else recording.body
        if self._pace:
            chunks = iter(eventstream.split(data) or data.splitlines(keepends=True))
        else:
            chunks = (data[start : start + CHUNK] for start in range(0, len(data), CHUNK))
        for chunk in chunks:
            if batch := parser.feed(chunk):
                yield batch
                await asyncio.sleep(self._pace)
        if recording.damage:
            raise ProviderError(recording.damage)

    def _state_after(self, recording: Capture) -> TurnState:
        parser = self.parser("")
        return TurnState([*parser.feed(recording.body), *parser.close(recording.failure)])


def recordings_in(path: Path) -> list[Path]:
    """The file itself, or a folder's recordings in name order, with 2 before 10."""
    if not path.is_dir():
        return [path]
    files = [file for file in path.iterdir() if file.suffix in SUFFIXES and not file.name.startswith(".")]
    stems = {file.stem for file in files}
    # `1.stdin.jsonl` beside `1.jsonl` is a sidecar.
    files = [file for file in files if file.stem.rpartition(".")[0] not in stems]
    if not files:
        raise ValueError(f"Cannot replay {path}: it holds no file that ends in {', '.join(SUFFIXES)}.")
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.name))


def _load(file: Path) -> list[Capture]:
    return [
        each for capture in read_path(file) for each in (attempts_in(capture) if capture.wire is EVENTS else [capture])
    ]


def _wire_of(recordings: list[Capture]) -> Wire:
    """A recording of a failed hop may show no dialect, so one that does speaks for the rest."""
    streams = [recording for recording in recordings if not recording.failure]
    if not streams:
        return wire_of("openai-chat")  # Any will do, since nothing is parsed.
    found = {dialect: stream for stream in streams if (dialect := stream.dialect())}
    if len(found) > 1:
        files = " and ".join(f"{stream.source} is {dialect}" for dialect, stream in found.items())
        raise ValueError(f"Cannot replay more than one dialect: {files}.")
    if not found:
        fault = "it is not a stream in a known dialect" if streams[0].body.strip() else "it is empty"
        raise ValueError(f"Cannot replay {streams[0].source}: {fault}.")
    ((dialect, stream),) = found.items()
    return stream.wire or wire_of(dialect)


def _is_unread_reply(recording: Capture, failure: Failure) -> bool:
    """An archive's client got this reply, though its body is lost or in an unknown dialect. It keeps its hop."""
    was_answered = recording.sent and recording.status and not recording.refused
    is_page = recording.body.lstrip().startswith(b"<")
    return bool(was_answered and failure.code == "PROVIDER_PROTOCOL" and not (is_page or recording.dialect()))


def _is_prompt(message: Message) -> bool:
    if message["role"] != "user" or message.get("feedback"):
        return False
    return not any(part["type"] == "tool_result" for part in parts_of(message))


def _hops_so_far(history: History) -> int:
    """The replies since the user last spoke. Keeping no count of our own lets turns run side by side."""
    hops, corrected = 0, False
    for message in reversed(history):
        if message.get("feedback"):  # It counts for the reply that it corrects, which left no message if it was empty.
            hops += 1
        elif message["role"] == "assistant":
            hops += not corrected
        elif _is_prompt(message):
            break
        corrected = bool(message.get("feedback"))
    return hops
