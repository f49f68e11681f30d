"""Making a recording: its files, and the timing that is kept beside it."""

import itertools
import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from turnwire.adapters.parsing.eventstream import resealed
from turnwire.classification.redaction import redact_text

SIDECAR_SUFFIX = ".timing.json"
SAVED_HEADER = re.compile(
    r"content-type|retry-after(-ms)?|x-should-retry|(x-)?request-id|.*ratelimit.*|x-amzn-(errortype|requestid)"
)
SHORTEST_SECRET = 8
"""Anything shorter is a placeholder such as `dummy`, and masking it would damage the model's words."""


class Sidecar(msgspec.Struct, omit_defaults=True):
    """What the bytes of a recording do not say, in the file that `turnwire record` writes beside it."""

    chunks: list[tuple[float, int]] = []
    """For each read: the seconds since the request or the program's start, and the number of bytes."""
    status: int | None = None
    headers: dict[str, str] = {}
    exit_code: int | None = None
    """Negative for a signal."""
    dropped: bool = False
    """The upstream connection broke before the response had ended."""
    whole: bool = False
    """The request asked for no stream."""


def sidecar_path(recording: Path) -> Path:
    return recording.with_name(recording.name + SIDECAR_SUFFIX)


def read_sidecar(recording: Path) -> Sidecar | None:
    path = sidecar_path(recording)
    if not path.exists():
        return None
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=Sidecar)
    except ValueError as error:
        raise ValueError(f"{path} is not a timing sidecar: {error}") from error


class MemoryTape:
    """What has arrived of one reply, with the secrets that must not be saved with it."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self.body = bytearray()
        self.sidecar = Sidecar()
        self.secrets = set(secrets)
        self._started = time.monotonic()

    def add(self, chunk: bytes) -> None:
        self.body += chunk
        self.sidecar.chunks.append((round(time.monotonic() - self._started, 4), len(chunk)))


class Tape(MemoryTape):
    """One recording in the making, in files that only their owner can read.

    It claims its file at once, but keeps the bytes until `save`, since a secret may span two reads.
    """

    def __init__(self, path: Path, secrets: Iterable[str]) -> None:
        """Raises FileExistsError: a recording is never overwritten."""
        super().__init__(secrets)
        self.path = path
        self._file = create_private(path)

    def save(self) -> None:
        with self._file:
            body = bytes(self.body)
            self._file.write(resealed(body, self._masked(body)))
        sidecar_path(self.path).unlink(missing_ok=True)  # Left by a recording that has since been deleted.
        with create_private(sidecar_path(self.path)) as file:
            file.write(self._masked(msgspec.json.encode(self.sidecar)) + b"\n")

    def save_response(self) -> bool:
        """Save what an API sent, or discard the tape if not even a status came. Gives whether it was saved."""
        if self.sidecar.status is None:
            self.discard()
            return False
        if self.sidecar.status >= 400:  # An error may quote a key that a gateway added, which we never saw.
            self.body[:] = redact_text(self.body.decode("latin-1")).encode("latin-1")
        self.save()
        return True

    def discard(self) -> None:
        self._file.close()
        self.path.unlink()

    def _masked(self, data: bytes) -> bytes:
        """The mask has the secret's length, so the sidecar's sizes still hold."""
        for secret in sorted((os.fsencode(secret.strip()) for secret in self.secrets), key=len, reverse=True):
            if len(secret) >= SHORTEST_SECRET:
                data = data.replace(secret, b"*" * len(secret))
        return data


def make_folder(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)


def next_tape(folder: Path, suffix: str, secrets: list[str]) -> Tape:
    """A tape that comes after every recording in the folder, even one that another recorder has just begun."""
    make_folder(folder)
    last = max((int(file.stem) for file in folder.iterdir() if file.stem.isdecimal()), default=0)
    numbers = itertools.count(last + 1)
    while True:
        with suppress(FileExistsError):
            return Tape(folder / f"{next(numbers):03}{suffix}", secrets)


def create_private(path: Path) -> BinaryIO:
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))
