"""Script files: replies, errors and faults in YAML or JSON, for tests in any language."""

import asyncio
import inspect
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import msgspec

from turnwire.adapters.registry import detect
from turnwire.blocks.events import Usage
from turnwire.testing.located import Located, read_located
from turnwire.testing.parts import PROSE, Call, Cue, Part
from turnwire.testing.recording import Recording
from turnwire.testing.reply import HttpError, Reply
from turnwire.testing.script import Script
from turnwire.testing.waiting import Flag, Gate
from turnwire.testing.wires import API_DIALECTS, CLI_DIALECTS

T = TypeVar("T")
_FAULTS = (
    *("cut", "drop", "error", "rechunk", "delay", "pause", "stall", "hold"),
    *("exit", "stderr", "ignore_signals", "leave_child"),
)
_ANY_ROW = ("when", "always", "faults")
_JSON_ROWS = re.compile(rb'\[\s*(?:"|\{\s*"(?:when|always|reply|recording|faults|error"\s*:\s*(?:\d|\{\s*"status")))')
_JSON_ROW = re.compile(rb'\{\s*"(?:when|reply)"\s*:')
_MISTYPED_ROW = re.compile(r"(when|reply|error|recording):[^ ]")
_VCR = re.compile(rb"^(http_)?interactions:", re.MULTILINE)
_POLL = 0.02


@dataclass(frozen=True)
class ScriptRow:
    """A script, and the requests that it serves. With neither `when` nor `always`, it plays once."""

    script: Script
    when: str | None = None
    """It serves every request whose last message holds this text."""
    always: bool = False
    """It serves every request that no other row is left for."""


def is_script_file(path: Path) -> bool:
    """Tell a script from the other files with its endings: a VCR cassette, or a recorded reply in JSON."""
    suffix = path.suffix.lower()
    if suffix not in (".yaml", ".yml", ".json") or not path.is_file():
        return False
    data = path.read_bytes().lstrip(b"\xef\xbb\xbf \t\r\n")
    if suffix != ".json":
        return not _VCR.search(data)
    if not data.startswith((b"{", b"[", b"event:", b"data:", b":")):  # No reply starts so, but a comment may.
        return True
    if data.startswith(b"["):
        return bool(_JSON_ROWS.match(data) or not detect(data))
    return bool(_JSON_ROW.search(data)) and not detect(data)  # A broken script, which must not be served as a body.


def read_script_file(path: str | os.PathLike[str]) -> list[ScriptRow]:
    """Read a file's rows. A mistake raises ValueError, with the file's name and the line."""
    document = read_located(Path(path))
    if not isinstance(document.value, list):
        document.refuse("A script is a list of rows, such as `- reply: Hello.`")
    rows = [_row(each, Path(path).absolute().parent) for each in document.items()]
    for extra in [each for each, row in zip(document.items(), rows, strict=True) if row.always][1:]:
        extra.refuse("Only one row can have `always`.")
    return rows


def _row(row: Located, folder: Path) -> ScriptRow:
    if isinstance(row.value, str) and (key := _MISTYPED_ROW.match(row.value)):
        row.refuse(f"`{key[1]}:` needs a plain space after it.")
    fields = row.fields() if isinstance(row.value, dict) else {"reply": row}
    when, always, faults = (fields.pop(name, None) for name in _ANY_ROW)
    kind = _kind(row, fields, ("reply", "error", "recording"), "A row")
    main = fields.pop(kind)
    if kind == "reply":
        script: Script = _call(Reply, main, fields, *map(_part, main.items()), others=_ANY_ROW)
    elif kind == "error":
        script = _call(HttpError, main, _arguments(main, "status") | fields, others=_ANY_ROW)
    else:
        script = _call(Recording, main, fields, folder / _text(main), others=_ANY_ROW)
    _try_out(script, main)
    for fault in faults.items() if faults else ():
        script = _with_fault(script, fault, folder)
        _try_out(script, fault)
    script.origin = row.place
    if when and always:
        always.refuse("A row has `when` or `always`, not both.")
    return ScriptRow(script, when and _text(when), bool(always and _typed(always, bool)))


def _part(part: Located) -> str | Part:
    if not isinstance(part.value, dict):
        return _text(part)
    fields = part.fields()
    kind = _kind(part, fields, ("call", *PROSE), "A part")
    main = fields.pop(kind)
    if kind == "call":
        return _call(Call, part, fields, _text(main))
    return _call(PROSE[kind], part, fields, *map(_text, main.items()))


def _with_fault(script: Script, fault: Located, folder: Path) -> Script:
    """A fault is its name alone, or its name with either its first argument or a mapping of them."""
    fields = fault.fields() if isinstance(fault.value, dict) else {_text(fault): fault._replace(value=None)}
    name = _kind(fault, fields, _FAULTS, "A fault")
    given = fields.pop(name)
    for key, stray in fields.items():
        stray.refuse(f"A fault's arguments go under its name, as in `{name}: {{{key}: ...}}`.")
    if name == "hold":
        arguments = _arguments(given, "until")
        files: dict[str, Located] = {key: arguments.pop(key) for key in ("until", "reached") if key in arguments}
        return _call(script.hold, given, arguments, _call(_FileGate, given, files, folder), others=("until", "reached"))
    method: Callable[..., Script] = getattr(script, name)
    first = next(iter(inspect.signature(method).parameters), name)
    is_bare = given.value is None or (given.value is True and name in ("ignore_signals", "leave_child"))
    return _call(method, given, {} if is_bare else _arguments(given, first))


def _kind(whole: Located, fields: dict[str, Located], kinds: tuple[str, ...], what: str) -> str:
    found = [kind for kind in fields if kind in kinds]
    if len(found) > 1:
        fields[found[1]].refuse(f"{what} has `{found[0]}` or `{found[1]}`, not both. Is a `-` missing?")
    if not found:
        for name, field in fields.items():
            if get_close_matches(name, kinds) or len(fields) == 1:
                _refuse_key(name, field, kinds)
        whole.refuse(f"{what} needs one of {', '.join(kinds)}.")
    return found[0]


def _arguments(given: Located, first: str) -> dict[str, Located]:
    return given.fields() if isinstance(given.value, dict) else {first: given}


def _call(
    make: Callable[..., T], at: Located, fields: dict[str, Located], *leading: Any, others: tuple[str, ...] = ()
) -> T:
    """Call `make` with the fields as keywords. Its signature says which there are, so files keep up with Python."""
    signature = inspect.signature(make)
    taken = signature.bind_partial(*leading).arguments
    known = {
        name: parameter
        for name, parameter in signature.parameters.items()
        if name not in taken and parameter.kind != parameter.VAR_POSITIONAL
    }
    for name, field in fields.items():
        if name not in known:
            _refuse_key(name, field, (*known, *others))
    for name, parameter in known.items():
        if name not in fields and parameter.default is parameter.empty:
            at.refuse(f"`{name}` is missing.")
    keywords = {name: _argument(name, field, known[name].annotation) for name, field in fields.items()}
    with _blaming(at):
        return make(*leading, **keywords)


def _argument(name: str, field: Located, annotation: Any) -> Any:
    if annotation is Usage:
        for key, count in field.fields().items() if isinstance(field.value, dict) else ():
            if key not in Usage.__struct_fields__:
                _refuse_key(key, count, Usage.__struct_fields__[:-1])
    elif name == "body":
        return _text(field).encode() if isinstance(field.value, str) else msgspec.json.encode(field.value)
    elif name == "headers" and isinstance(field.value, dict):
        return {key: _text(value) for key, value in field.fields().items()}
    elif annotation in (str, str | None) and field.value is not None:
        return _text(field)
    value = _typed(field, annotation)
    if name == "status" and not 100 <= value <= 599:
        field.refuse(f"{value} is not an HTTP status.")
    if name in ("seconds", "keep_alive", "retry_after") and (value or 0) < 0:
        field.refuse("A time cannot be negative.")
    return value


def _typed(field: Located, annotation: Any) -> Any:
    with _blaming(field):
        return msgspec.convert(field.value, annotation)


def _text(field: Located) -> str:
    if type(field.value) not in (str, int):
        field.refuse("Expected text here. Put it in quotes if it looks like something else.")
    return str(field.value)


def _refuse_key(name: str, field: Located, known: tuple[str, ...]) -> NoReturn:
    near = get_close_matches(name, known, 1)
    advice = f"Did you mean `{near[0]}`?" if near else f"Expected one of {', '.join(known)}." if known else ""
    field.refuse(f"`{name}` is unknown here. {advice}".strip())


def _try_out(script: Script, at: Located) -> None:
    """What no dialect can play is a mistake now, and not only once a client asks."""
    refusals = []
    for dialect in [script.dialect] if script.dialect else API_DIALECTS + CLI_DIALECTS:
        try:
            script.steps(Cue(dialect))
        except ValueError as refusal:
            refusals.append(refusal)
        else:
            return
    at.refuse(str(refusals[0]))


@contextmanager
def _blaming(at: Located) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        at.refuse(f"{error.filename}: {error.strerror}.")
    except ValueError as error:
        at.refuse(str(error))


class _FileGate(Gate):
    """A gate that a test in another process opens by making the file `until`. The fake makes the file `reached`."""

    def __init__(self, folder: Path, until: str, reached: str | None = None) -> None:
        self.opened = _FileFlag(folder / until)
        self.reached = _FileFlag(folder / reached) if reached else Flag()


class _FileFlag(Flag):
    def __init__(self, path: Path) -> None:
        self._path = path

    def set(self) -> None:
        self._path.touch()

    async def without_limit(self) -> None:
        while not self:  # noqa: ASYNC110 (nothing announces a new file)
            await asyncio.sleep(_POLL)

    def __bool__(self) -> bool:
        return self._path.exists()
