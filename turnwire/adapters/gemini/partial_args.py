"""Gemini streams a call's arguments as values at JSON paths. This writes them out as argument text."""

import re
from typing import Any

from turnwire.blocks.block import Call
from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import MAX_DEPTH, dumps, mend

Path = tuple[str | int, ...]
_STEP = re.compile(r"""\[(\d+)\]|\[(['"])(.*?)\2\]|\.([^.\[]+)""")
_MAX_GAP = 1000


class PartialArgs:
    """Paths nearly always come in the text's order. Where they do not, the whole value replaces the text at the end."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self._values: dict[Path, Any] = {}  # A string is held as the list of its pieces.
        self._path: Path = ()
        self._in_string = False

    def add(self, argument: Json) -> None:
        path, piece = _path_of(argument["jsonPath"]), argument.get("stringValue")
        if piece is None:
            if argument.keys() <= {"jsonPath", "willContinue"}:
                return  # It only says that the string at this path is over.
            self._values[path] = value = argument.get("numberValue", argument.get("boolValue"))
            self.call.add(self._move_to(path) + dumps(value))
            return
        opening = "" if self._in_string and path == self._path else self._move_to(path) + '"'
        self._values.setdefault(path, []).append(piece)
        self._in_string = True
        self.call.add(opening + dumps(piece)[1:-1])

    def finish(self) -> None:
        if self._values:
            self.call.add(self._leave(0) + "}")
            self.call.snapshot_input(mend(self._whole()))
        elif self.call.is_empty:
            self.call.snapshot_input({})
        self.call.end("complete")

    def _move_to(self, path: Path) -> str:
        """The text from the end of the last value to the start of this one."""
        shared = 0
        while shared < min(len(path), len(self._path)) - 1 and path[shared] == self._path[shared]:
            shared += 1
        text = self._leave(shared) + "," if self._path else "{"
        for depth, step in enumerate(path[shared:]):
            if depth:
                text += "[" if isinstance(step, int) else "{"
            if isinstance(step, str):
                text += dumps(step) + ":"
        self._path = path
        return text

    def _leave(self, depth: int) -> str:
        quote, self._in_string = '"' * self._in_string, False
        return quote + "".join("]" if isinstance(step, int) else "}" for step in reversed(self._path[depth + 1 :]))

    def _whole(self) -> Json:
        root: Json = {}
        for path, value in self._values.items():
            holder: Any = root
            for step, next_step in zip(path, (*path[1:], None), strict=True):
                if isinstance(step, int):
                    if step > len(holder) + _MAX_GAP:
                        raise ValueError(f"an argument's index, {step}, is far past the end of its list")
                    holder.extend([None] * (step + 1 - len(holder)))
                if next_step is None:
                    holder[step] = "".join(value) if isinstance(value, list) else value
                elif (holder[step] if isinstance(step, int) else holder.get(step)) is None:
                    holder[step] = [] if isinstance(next_step, int) else {}
                holder = holder[step]
        return root


def _path_of(json_path: str) -> Path:
    steps = _STEP.findall(json_path[1:] if json_path.startswith("$") else "." + json_path)
    if not 0 < len(steps) <= MAX_DEPTH:
        raise ValueError(f"{json_path[:60]!r} is not the path of an argument")
    return tuple(int(index) if index else quoted or name for index, _, quoted, name in steps)
