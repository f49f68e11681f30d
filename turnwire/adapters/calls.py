"""A stored call as a wire takes it back: with one result, an id of its own and a legal name."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b

from turnwire.adapters.validation import is_media
from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import dumps, input_of
from turnwire.blocks.messages import CallPart, MediaPart, ResultPart

NO_RESULT = "This call has no result: the turn ended first. Whether it had any effect is unknown."
_NOT_A_WORD = re.compile(r"[^a-zA-Z0-9_-]")


@dataclass(slots=True)
class Call:
    part: CallPart
    id: str = ""
    name: str = ""
    """With `id`, as the target will accept it."""
    result: ResultPart | None = None
    answered_inside: bool = False
    """The result is a part of an assistant message."""
    hosted: bool = False
    """The API ran it, so it goes back in that API's own form and is owed no result."""

    @property
    def input(self) -> Json:
        """The arguments as an object. Any other argument text is wrapped in one, since wires take nothing else."""
        value = self.part.get("input")
        if isinstance(value, dict):
            return value
        text = self.part.get("text") or ("" if value is None else dumps(value))
        value = input_of(text, "complete")
        return value if isinstance(value, dict) else {"input": text}

    @property
    def arguments(self) -> str:
        """`input` as text, in the model's own spelling where there is one, which keeps prompt caches warm."""
        text = self.part.get("text")
        return text if text and isinstance(self.part.get("input"), dict) else dumps(self.input)

    @property
    def is_error(self) -> bool:
        return self.result is None or bool(self.result.get("is_error"))

    @property
    def output(self) -> str:
        """What the model is told."""
        if self.result is None:
            return NO_RESULT
        text = self.result.get("shown")
        if text is None:
            text = self.result["text"]
        return "The tool failed." if self.result.get("is_error") and not text.strip() else text

    def media(self, encode: Callable[[MediaPart], Json], as_text: Callable[[str], Json]) -> list[Json]:
        """The result's images and files in a wire's form.

        One that the wire cannot carry becomes a note. Nobody can take it out of a stored result, so raising would
        fail every later request of the session.
        """
        encoded = []
        for part in (self.result and self.result.get("parts")) or ():
            try:
                if not is_media(part):
                    raise ValueError("It has neither a URL, nor data and a media type.")
                encoded.append(encode(part))
            except ValueError as error:
                encoded.append(as_text(f"[A part of this result is left out. {error}]"))
        return encoded


@dataclass(frozen=True, slots=True)
class IdRule:
    """The ids that a wire accepts."""

    legal: re.Pattern[str]
    stem: int
    """How much of a refused id its substitute can keep, beside nine characters of a hash."""


class Ids:
    """Hands out one request's ids. Each depends only on the calls before it, so a longer history keeps them all."""

    def __init__(self, rule: IdRule) -> None:
        self._rule = rule
        self._taken: set[str] = set()
        self._substitutes: dict[str, int] = {}

    def claim(self, native: str) -> str:
        claimed = native
        while claimed in self._taken or not self._rule.legal.fullmatch(claimed):
            count = self._substitutes[native] = self._substitutes.get(native, 0) + 1
            digest = blake2b(f"{count}:{native}".encode(errors="replace"), digest_size=5).hexdigest()[:9]
            claimed = _NOT_A_WORD.sub("_", native or "call_")[: self._rule.stem] + digest
        self._taken.add(claimed)
        return claimed


@lru_cache(maxsize=1024)
def legal_name(name: str) -> str:
    """A name that every wire accepts. CLIs and confused models call tools by titles, paths or nothing at all."""
    name = _NOT_A_WORD.sub("_", name) or "unnamed"
    return (name if name[0].isalpha() or name[0] == "_" else f"_{name}")[:64]
