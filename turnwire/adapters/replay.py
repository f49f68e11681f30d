"""A provider that answers from recordings, with no key and no network."""

import asyncio
import re
from collections.abc import AsyncGenerator
from pathlib import Path

from turnwire.adapters import dialects
from turnwire.adapters.parser import Parser
from turnwire.adapters.provider import Provider
from turnwire.adapters.request import Request
from turnwire.blocks.events import Event
from turnwire.blocks.messages import History, parts_of
from turnwire.classification.failure import ProviderError, provider_failure

SUFFIXES = (".sse", ".jsonl", ".ndjson")
"""What counts as a recording inside a folder."""
CHUNK = 64 * 1024


class ReplayProvider(Provider):
    """`replay:PATH`: a recording, or a folder with one for each hop. Every turn starts at the first."""

    def __init__(self, model: str, *, name: str = "replay", dialect: str | None = None, pace: float = 0) -> None:
        super().__init__(model, name=name, idle_timeout=None, progress_timeout=None)
        if not model:
            raise ValueError(f"Name a recording, or a folder of them: {name}:PATH.")
        try:
            recordings = {file: file.read_bytes() for file in recordings_in(Path(model).expanduser())}
        except OSError as error:
            raise ValueError(f"Cannot replay {error.filename}: {error.strerror}.") from error
        self._recordings = list(recordings.values())
        self._pace = pace
        self.dialect = dialect or _dialect_of(recordings)
        self.is_cli = self.parser("").is_cli

    def parser(self, prefix: str) -> Parser:
        return dialects.parser(self.dialect, prefix=prefix)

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
        data = self._recordings[hop]
        if self._pace:
            chunks = iter(data.splitlines(keepends=True))
        else:
            chunks = (data[start : start + CHUNK] for start in range(0, len(data), CHUNK))
        for chunk in chunks:
            if batch := parser.feed(chunk):
                yield batch
                await asyncio.sleep(self._pace)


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


def _dialect_of(recordings: dict[Path, bytes]) -> str:
    """A recording of a failed hop may show no dialect, so one that does speaks for the folder."""
    found = {dialect: file for file, data in recordings.items() if (dialect := dialects.detect(data))}
    if len(found) > 1:
        files = " and ".join(f"{file} is {dialect}" for dialect, file in found.items())
        raise ValueError(f"Cannot replay more than one dialect: {files}.")
    if not found:
        file, data = next(iter(recordings.items()))
        fault = "it is not a stream in a known dialect" if data.strip() else "it is empty"
        raise ValueError(f"Cannot replay {file}: {fault}.")
    return next(iter(found))


def _hops_so_far(history: History) -> int:
    """The replies since the user last spoke. Keeping no count of our own lets turns run side by side."""
    hops = 0
    for message in reversed(history):
        if message["role"] == "user" and not any(part["type"] == "tool_result" for part in parts_of(message)):
            break
        hops += message["role"] == "assistant"
    return hops
