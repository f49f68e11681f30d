"""Reads YAML or JSON into values that know their line, so that a mistake in a script file can name it."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import yaml

from turnwire.blocks.jsontext import MAX_DEPTH

MAX_VALUES = 1_000_000
"""Aliases can make a small file stand for any number of values."""
_Loader: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_LITERAL = re.compile(r"true|false|null|-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?")
"""Only what JSON reads so is not text. YAML would make `NO` false, `1:30` ninety and `2027-01-01` a date."""
_SPELLINGS = {"": "null", "~": "null", "True": "true", "False": "false"}
_NUMBER_SIGN = re.compile(r" #\d+")
"""As in `Issue #4 is open`."""
_ONLY_IN_JSON = re.compile(r"\\\\|(\\(?=u)|[\t\x7f-\x9f\u2028\u2029\ufffe\uffff])")


class Located(NamedTuple):
    value: Any
    file: Path
    line: int
    node: yaml.Node | None

    @property
    def place(self) -> str:
        return f"{self.file}, line {self.line}"

    def refuse(self, reason: str) -> NoReturn:
        raise ValueError(f"{self.place}: {reason}") from None

    def items(self) -> list["Located"]:
        """A list's items. Any other value stands for a list of one."""
        if not isinstance(self.node, yaml.SequenceNode):
            return [self]
        pairs = zip(self.value, self.node.value, strict=True)
        return [Located(value, self.file, _line(node), node) for value, node in pairs]

    def fields(self) -> dict[str, "Located"]:
        """A mapping's values, each on the line of its key."""
        assert self.node
        pairs = zip(self.value.items(), self.node.value, strict=True)
        return {name: Located(value, self.file, _line(key), node) for (name, value), (key, node) in pairs}


def read_located(path: Path) -> Located:
    """Raises ValueError, with the line, for a file that is not YAML or JSON."""
    start, data = Located(None, path, 1, None), path.read_bytes()
    try:
        text = data.decode("utf-8-sig")
        if path.suffix.lower() != ".json":
            root = _compose(text, start)
            return start._replace(value=root and _value(root, start, [MAX_VALUES]), node=root)
        # JSON is YAML but for a few characters, so its lines are found in a copy without them.
        value = json.loads(text)
        if root := _compose(_ONLY_IN_JSON.sub(lambda match: " " if match[1] else match[0], text), start):
            _value(root, start, [MAX_VALUES])
        return start._replace(value=value, node=root)
    except UnicodeDecodeError as error:
        start._replace(line=data.count(b"\n", 0, error.start) + 1).refuse("This is not UTF-8.")
    except json.JSONDecodeError as error:
        start._replace(line=error.lineno).refuse(f"{error.msg}.")
    except yaml.MarkedYAMLError as error:
        begun = f", {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
        start._replace(line=error.problem_mark.line + 1 if error.problem_mark else 1).refuse(f"{error.problem}{begun}.")
    except yaml.reader.ReaderError as error:
        start._replace(line=data.count(b"\n", 0, error.position) + 1).refuse(f"{error.reason}.")
    except RecursionError:
        start.refuse(f"It nests deeper than the limit of {MAX_DEPTH} levels.")


def _compose(text: str, start: Located) -> yaml.Node | None:
    depth, lines = 0, text.splitlines() if _NUMBER_SIGN.search(text) else []
    for event in yaml.parse(text, _Loader):  # The C composer would overflow its stack instead of raising.
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            start._replace(line=_line(event)).refuse(f"It nests deeper than the limit of {MAX_DEPTH} levels.")
        is_plain = isinstance(event, yaml.ScalarEvent) and event.value and not event.style
        end: Any = event.end_mark
        if is_plain and end.line < len(lines) and (cut := _NUMBER_SIGN.match(lines[end.line], end.column)):
            reason = f"YAML drops the text from `{cut[0].strip()}` on as a comment. Put it all in quotes."
            start._replace(line=end.line + 1).refuse(reason)
    root: yaml.Node | None = yaml.compose(text, _Loader)
    return root


def _value(node: yaml.Node, start: Located, allowance: list[int]) -> Any:
    allowance[0] -= 1
    if allowance[0] < 0:
        start._replace(line=_line(node)).refuse(f"It holds more than the limit of {MAX_VALUES:,} values.")
    if isinstance(node, yaml.SequenceNode):
        return [_value(item, start, allowance) for item in node.value]
    if isinstance(node, yaml.ScalarNode):
        literal = _SPELLINGS.get(text := str(node.value), text)
        return json.loads(literal) if not node.style and _LITERAL.fullmatch(literal) else node.value
    mapping = {}
    for key, item in node.value:
        if not isinstance(key, yaml.ScalarNode):
            start._replace(line=_line(key)).refuse("A key must be text. Put text with braces in quotes.")
        if key.value == "<<" and not key.style:
            start._replace(line=_line(key)).refuse(
                "`<<` does not merge here. Write out the fields, or use `*name` alone."
            )
        if key.value in mapping:
            start._replace(line=_line(key)).refuse(f"`{key.value}` is given twice. Is a `-` missing?")
        mapping[key.value] = _value(item, start, allowance)
    return mapping


def _line(part: Any) -> int:
    return int(part.start_mark.line) + 1
