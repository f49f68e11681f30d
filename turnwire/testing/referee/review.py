"""What every rule works with: a view of the body that no JSON can break, and the findings made on it."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

MAX_FINDINGS = 100
"""A path is as long as its value is deep, so findings without limit would take quadratic time."""
_MAX_SHOWN = 200

Kind = Literal[
    "shape", "role", "empty", "pairing", "id", "name", "setting", "thinking", "tool", "schema", "media", "cache", "size"
]


@dataclass(frozen=True)
class RequestFinding:
    """Gives one reason for which an API would refuse a request.

    Attributes:
        kind: A short name for the rule that it breaks.
        path: Where in the body, such as `messages[2].content[0]`. It is empty for the body as a whole.
        text: What is wrong, with the offending id or value.
        message: The API's own words, which may not name that value.
        param: The `param` of an error in OpenAI's format.
        code: The `code` of such an error.
        status: The HTTP status of the refusal.
    """

    kind: Kind
    path: str
    text: str
    message: str = field(default="", repr=False)
    param: str | None = field(default=None, repr=False)
    code: str | None = field(default=None, repr=False)
    status: int = field(default=400, repr=False)

    def __str__(self) -> str:
        return f"{self.kind} at {self.path or 'the root'}: {self.text}"


class TooManyFindings(Exception):
    """Ends a review that has found enough."""


class Node:
    """Holds a value with its place in the body. Reading it as a type that it lacks gives an empty value."""

    __slots__ = ("findings", "key", "parent", "value")

    def __init__(
        self, value: Any, findings: list[RequestFinding], parent: "Node | None" = None, key: str | int = ""
    ) -> None:
        self.value = value
        self.findings = findings
        self.parent = parent
        self.key = key

    def __getitem__(self, key: str) -> "Node":
        return Node(self.value.get(key) if isinstance(self.value, dict) else None, self.findings, self, key)

    def __contains__(self, key: str) -> bool:
        return isinstance(self.value, dict) and key in self.value

    def __iter__(self) -> Iterator["Node"]:
        for index, item in enumerate(self.value if isinstance(self.value, list) else ()):
            yield Node(item, self.findings, self, index)

    def __len__(self) -> int:
        return len(self.value) if isinstance(self.value, list) else 0

    def __bool__(self) -> bool:
        return bool(self.value)

    def __str__(self) -> str:
        return shown(self.value)

    def members(self) -> Iterator["Node"]:
        """Give the values of an object."""
        for key, item in self.value.items() if isinstance(self.value, dict) else ():
            yield Node(item, self.findings, self, str(key))

    def among(self, keys: str) -> list["Node"]:
        """Give the members with these keys, which spaces divide, unless they are absent or null."""
        return [member for key in keys.split() if (member := self[key]).given]

    def objects(self) -> Iterator["Node"]:
        """Give every object in this value, however deep."""
        pending = [self]
        while pending:
            node = pending.pop()
            if node.is_object:
                yield node
            pending += [*node.members(), *node]

    @property
    def given(self) -> bool:
        return self.value is not None

    @property
    def is_object(self) -> bool:
        return isinstance(self.value, dict)

    @property
    def is_list(self) -> bool:
        return isinstance(self.value, list)

    @property
    def is_text(self) -> bool:
        return isinstance(self.value, str)

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else ""

    @property
    def type(self) -> str:
        """The tag that most objects on most wires carry."""
        return self["type"].text

    @property
    def number(self) -> float | None:
        return self.value if isinstance(self.value, int | float) and not isinstance(self.value, bool) else None

    def above(self, limit: float | None) -> bool:
        return self.number is not None and limit is not None and self.number > limit

    def below(self, limit: float) -> bool:
        return self.number is not None and self.number < limit

    def outside(self, low: float, high: float) -> bool:
        return self.below(low) or self.above(high)

    def matches(self, pattern: str) -> bool:
        return self.is_text and re.fullmatch(pattern, self.text) is not None

    def keys_from(self, ancestor: "Node | None" = None) -> list[str | int]:
        """Give the keys that lead here from `ancestor`, or from the root."""
        keys, node = [], self
        while node.parent is not None and node is not ancestor:
            keys.append(node.key if isinstance(node.key, int) else shown(node.key))
            node = node.parent
        return keys[::-1]

    @property
    def path(self) -> str:
        """The place as OpenAI and Google write it: `messages[0].content`."""
        return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in self.keys_from()).removeprefix(".")

    @property
    def dotted(self) -> str:
        """The place as Anthropic and Bedrock write it: `messages.0.content`."""
        return ".".join(map(str, self.keys_from()))

    def flag(
        self,
        kind: Kind,
        message: str,
        *,
        got: object = None,
        param: str | None = None,
        code: str | None = None,
        status: int = 400,
    ) -> None:
        """Record a finding here. Its text gains `got`, or else this value, if the API's `message` leaves that out."""
        culprit = self.value if got is None else got
        name = "" if culprit is None or isinstance(culprit, dict | list) else shown(culprit)
        is_named = not name or re.search(rf"(?<![\w.]){re.escape(name)}(?!\w)", message)
        text = message if is_named else f"{message} (got {name})"
        self.findings.append(RequestFinding(kind, self.path, text, message, param, code, status))
        if len(self.findings) >= MAX_FINDINGS:
            raise TooManyFindings


@dataclass(frozen=True)
class Review:
    """Holds a request and where it is bound."""

    body: Node
    vendor: str
    """Empty where it is unknown."""
    model: str
    headers: Mapping[str, str] | None
    """With names in lower case. None where they are unknown."""


def shown(value: object) -> str:
    """Give a value as a message may quote it: short, and without looking inside a list or an object."""
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "an array"
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    if isinstance(value, int) and value.bit_length() > _MAX_SHOWN:
        return "a huge number"
    text = str(value)
    return text if len(text) <= _MAX_SHOWN else f"{text[:_MAX_SHOWN]}..."


def listed(names: Iterable[str]) -> str:
    return ", ".join(map(shown, names))


def repeats(nodes: Iterable[Node]) -> Iterator[Node]:
    """Give each node whose text an earlier one had."""
    seen = set()
    for node in nodes:
        if node.text and node.text in seen:
            yield node
        seen.add(node.text)
