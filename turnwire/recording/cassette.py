"""A cassette's folder: recordings and sidecars as `turnwire record` writes them, each with its request beside it."""

import os
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from turnwire.adapters.agent_cli.secrets import secrets_of
from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import dumps, encodable
from turnwire.recording.masking import maskable, masked, masked_reply, secrets_in, secrets_in_reply
from turnwire.recording.meaning import local_folders
from turnwire.recording.tape import Sidecar, create_private, read_sidecar, sidecar_path

REQUEST_SUFFIX = ".request.json"
_SUFFIXES = (".sse", ".jsonl", ".bin", ".body")


class Said(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """One thing that a client did to a CLI: it wrote a line, closed stdin, or sent a signal."""

    after: int
    """How many lines the CLI had printed by then."""
    line: Json | str | None = None
    closed: bool = False
    signal: int | None = None
    seconds: int = 0
    """How long the client took over it."""


class SavedRequest(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """An HTTP request, or else a run of a `program`."""

    method: str = ""
    path: str = ""
    query: dict[str, str] = {}
    body: Any = None
    hung_up: bool = False
    """The client left before the reply had ended."""
    program: str = ""
    argv: list[str] = []
    cwd: str = ""
    stdin: list[Said] = []
    stderr: str = ""
    folders: dict[str, str] = {}
    """Those of the recording machine's `local_folders` that it names."""


@dataclass(eq=False)
class Saved:
    """A request with its reply."""

    request: SavedRequest
    reply: bytes
    sidecar: Sidecar
    path: Path
    """The reply's file. Before it is saved, only its suffix counts."""
    secrets: set[str] = field(default_factory=set)


def is_cassette(folder: Path) -> bool:
    return any(folder.glob(f"*{REQUEST_SUFFIX}"))


def read_cassette(folder: Path) -> list[Saved]:
    """Raises ValueError for a damaged file, and for recordings that have no requests."""
    names = set(os.listdir(folder)) if folder.exists() else set()
    stems = sorted((name.removesuffix(REQUEST_SUFFIX) for name in names if name.endswith(REQUEST_SUFFIX)), key=_order)
    replies = {name for name in names if name.endswith(_SUFFIXES) and not name.startswith(".")}
    saved = []
    for stem in (stem for stem in stems if not stem.startswith(".")):
        file = folder / f"{stem}{REQUEST_SUFFIX}"
        reply = next((folder / (stem + suffix) for suffix in _SUFFIXES if stem + suffix in replies), None)
        if reply is None:
            raise ValueError(f"{file} has no reply beside it, such as {stem}.sse or {stem}.jsonl.")
        replies.remove(reply.name)
        try:
            request = msgspec.json.decode(file.read_text("utf-8-sig"), type=SavedRequest)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{file} is not a cassette's request: {error}") from error
        saved.append(Saved(request, reply.read_bytes(), read_sidecar(reply) or Sidecar(), reply))
    if replies:
        raise ValueError(
            f"{folder / min(replies)} has no request beside it, so it is not a cassette's. "
            "Play it as a `Recording`, or give the cassette a folder of its own."
        )
    return saved


def write_cassette(folder: Path, saved: list[Saved]) -> None:
    """Take the place of the folder's recordings. A secret that any of these shows is masked in them all."""
    requests = [encodable(msgspec.to_builtins(each.request)) for each in saved]
    found = [*secrets_of((), os.environ), *secrets_in(requests)]
    sent: list[str] = []
    for each in saved:
        found += secrets_in_reply(each.reply)
        (found if each.request.program else sent).extend(each.secrets)  # A variable's name is only a hint.
    secrets = maskable(found, sent)
    folder.mkdir(parents=True, exist_ok=True)
    old = list(_own_files(folder))
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as draft:
        for number, (each, request) in enumerate(zip(saved, requests, strict=True), 1):
            reply = Path(draft, f"{number:03}{each.path.suffix}")
            named = dumps(request)
            if folders := {name: role for name, role in local_folders().items() if name in named}:
                request["folders"] = folders
            sidecar = msgspec.to_builtins(msgspec.structs.replace(each.sidecar, chunks=[]))
            _write(reply, masked_reply(each.reply, secrets))
            _write(sidecar_path(reply), _indented(masked(sidecar, secrets)))
            _write(reply.with_suffix(REQUEST_SUFFIX), _indented(masked(request, secrets)))
        for file in old:
            file.unlink(missing_ok=True)
        for file in Path(draft).iterdir():
            file.replace(folder / file.name)


def _own_files(folder: Path) -> Iterable[Path]:
    for request in folder.glob(f"*{REQUEST_SUFFIX}"):
        yield request
        for suffix in _SUFFIXES:
            reply = folder / (request.name.removesuffix(REQUEST_SUFFIX) + suffix)
            yield from (reply, sidecar_path(reply))


def _order(stem: str) -> tuple[int, str]:
    return len(stem), stem


def _indented(value: Any) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n"


def _write(path: Path, data: bytes) -> None:
    with create_private(path) as file:
        file.write(data)
