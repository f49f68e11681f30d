"""A provider that answers from recordings, with no key and no network."""

import asyncio
import re
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import NamedTuple

from turnwire.adapters import registry
from turnwire.adapters.building.request import Request
from turnwire.adapters.parsing import eventstream
from turnwire.adapters.parsing.parser import Parser
from turnwire.adapters.provider import Provider
from turnwire.adapters.wire import wire_of
from turnwire.blocks.events import Event, StreamEnd
from turnwire.blocks.messages import History, parts_of
from turnwire.classification.failure import Failure, ProviderError, provider_failure
from turnwire.classification.http import classify_http
from turnwire.recording.tape import read_sidecar

SUFFIXES = (".sse", ".jsonl", ".ndjson", ".bin")
"""What counts as a recording inside a folder."""
CHUNK = 64 * 1024


class _RecordedHop(NamedTuple):
    file: Path
    body: bytes
    from_proxy: bool
    """`turnwire record` made it, and saves every attempt, not one for each hop."""
    http_error: Failure | None


class ReplayProvider(Provider):
    """`replay:PATH`: a recording, or a folder with one for each hop. Every turn starts at the first."""

    takes_stored_history = True  # An empty reply counts as a hop too.
    takes_any_request = True

    def __init__(self, model: str, *, name: str = "replay", dialect: str | None = None, pace: float = 0) -> None:
        super().__init__(model, name=name, idle_timeout=None, progress_timeout=None)
        if not model:
            raise ValueError(f"Name a recording, or a folder of them: {name}:PATH.")
        try:
            recordings = [_load(file) for file in recordings_in(Path(model).expanduser())]
        except OSError as error:
            raise ValueError(f"Cannot replay {error.filename}: {error.strerror}.") from error
        self._pace = pace
        self.dialect = dialect or _dialect_of(recordings)
        self.wire = wire_of(self.dialect)
        self.is_cli = self.enforces_cost = self.wire.is_cli
        *earlier, last = recordings
        self._recordings = [*(recording for recording in earlier if not self._was_retried(recording)), last]

    async def read(self, request: Request, parser: Parser) -> AsyncGenerator[list[Event]]:
        hop = 0 if self.is_cli else _hops_so_far(request.history)
        if hop >= len(self._recordings):
            raise ProviderError(
                provider_failure(
                    "PROVIDER_NOT_FOUND",
                    f"The turn needs a recording for hop {hop + 1}, but {self.model} holds {len(self._recordings)}. "
                    "Replay a folder with one for each hop.",
                )
            )
        recording = self._recordings[hop]
        if recording.http_error:
            raise ProviderError(recording.http_error)
        data = recording.body
        if self._pace:
            chunks = iter(eventstream.split(data) or data.splitlines(keepends=True))
        else:
            chunks = (data[start : start + CHUNK] for start in range(0, len(data), CHUNK))
        for chunk in chunks:
            if batch := parser.feed(chunk):
                yield batch
                await asyncio.sleep(self._pace)

    def _was_retried(self, recording: _RecordedHop) -> bool:
        """Whether it is a failed attempt, so that the next recording answers the same hop."""
        if not recording.from_proxy:
            return False
        parser = self.parser("")
        end = [*parser.feed(recording.body), *parser.close(recording.http_error)][-1]
        return isinstance(end, StreamEnd) and end.failure is not None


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


def _load(file: Path) -> _RecordedHop:
    body, sidecar = file.read_bytes(), read_sidecar(file)
    if sidecar is None or sidecar.status is None:
        return _RecordedHop(file, body, from_proxy=False, http_error=None)
    error = classify_http(sidecar.status, sidecar.headers, body) if sidecar.status >= 300 else None
    return _RecordedHop(file, body, from_proxy=True, http_error=error)


def _dialect_of(recordings: list[_RecordedHop]) -> str:
    """A recording of a failed hop may show no dialect, so one that does speaks for the folder."""
    streams = [recording for recording in recordings if not recording.http_error]
    if not streams:
        return "openai-chat"  # Any will do, since nothing is parsed.
    found = {dialect: stream.file for stream in streams if (dialect := registry.detect(stream.body))}
    if len(found) > 1:
        files = " and ".join(f"{file} is {dialect}" for dialect, file in found.items())
        raise ValueError(f"Cannot replay more than one dialect: {files}.")
    if not found:
        fault = "it is not a stream in a known dialect" if streams[0].body.strip() else "it is empty"
        raise ValueError(f"Cannot replay {streams[0].file}: {fault}.")
    return next(iter(found))


def _hops_so_far(history: History) -> int:
    """The replies since the user last spoke. Keeping no count of our own lets turns run side by side."""
    hops, corrected = 0, False
    for message in reversed(history):
        if message.get("feedback"):  # It counts for the reply that it corrects, which left no message if it was empty.
            hops += 1
        elif message["role"] == "assistant":
            hops += not corrected
        elif message["role"] == "user" and not any(part["type"] == "tool_result" for part in parts_of(message)):
            break
        corrected = bool(message.get("feedback"))
    return hops
