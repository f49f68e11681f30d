"""Reasoning that a server leaves at the start of the answer, between `<think>` tags."""

from collections.abc import Iterator

from turnwire.blocks.events import Kind

_OPEN, _CLOSE = "<think>", "</think>"


class ThinkTags:
    """Splits content into reasoning and text. What may be the start of a tag is kept back until the next delta."""

    def __init__(self) -> None:
        self._kind: Kind | None = None
        self._kept = ""

    def split(self, delta: str) -> Iterator[tuple[Kind, str]]:
        text, self._kept = self._kept + delta, ""
        if self._kind is None:
            opening = text.lstrip()
            if opening.startswith(_OPEN):
                self._kind, text = "reasoning", opening.removeprefix(_OPEN)
            elif _OPEN.startswith(opening):
                self._kept = text
                return
            else:
                self._kind = "text"
        if self._kind == "reasoning":
            thought, closed, text = text.partition(_CLOSE)
            if closed:
                self._kind = "text"
            elif (tag := thought.rfind("<")) >= 0 and _CLOSE.startswith(thought[tag:]):
                thought, self._kept = thought[:tag], thought[tag:]
            yield "reasoning", thought
        yield "text", text

    def flush(self) -> tuple[Kind, str]:
        kept, self._kept = self._kept, ""
        return self._kind or "text", kept
