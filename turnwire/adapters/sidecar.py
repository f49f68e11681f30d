"""The file that `turnwire record` writes beside a recording."""

from pathlib import Path

import msgspec

SIDECAR_SUFFIX = ".timing.json"


class Sidecar(msgspec.Struct, omit_defaults=True):
    """What the bytes of a recording do not say."""

    chunks: list[tuple[float, int]] = []
    """For each read: the seconds since the request or the program's start, and the number of bytes."""
    status: int | None = None
    headers: dict[str, str] = {}
    exit_code: int | None = None
    """Negative for a signal."""
    dropped: bool = False
    """The upstream connection broke before the response had ended."""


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
