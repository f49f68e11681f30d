"""A user's posted message, held against those that are stored: which one it repeats or edits, and what was lost.

A message that never arrived is stored at the head of the next one, under the ids of both.
"""

from collections.abc import Sequence
from typing import Any

from turnwire.blocks.events import Json
from turnwire.host.ui.client_messages import ClientMessages
from turnwire.host.ui.run_request import RunRequest, input_parts
from turnwire.host.ui.shown import Exchange
from turnwire.runtime.refused import MAX_ID_LENGTH
from turnwire.runtime.views import QueuedMessage

Stored = Exchange | QueuedMessage
_AND = " & "


class Posted:
    """Compares a request that has an input with the user's messages in its session, in their order."""

    def __init__(self, request: RunRequest, stored: Sequence[Stored]) -> None:
        self._request, self._stored = request, stored
        self._input = request.input or ""
        self.known = self._find(request.replaces or request.message_id)
        """The stored message that it repeats or edits."""
        self._lost: list[tuple[str, list[Json]]] = []
        self._follows_an_edit = False
        for id, parts in reversed(request.unanswered):
            if (earlier := self._find(id)) and earlier is not self.known:
                self._follows_an_edit = not _ends_with(earlier, id, parts)
                break
            self._lost.insert(0, (id, parts))

    @property
    def is_unchanged(self) -> bool:
        if not (self.known and goes_by(self.known, self._request.message_id)):
            return False
        return _content(self.known.input) in (_content(input) for _, input in self.forms())

    @property
    def is_stale(self) -> bool:
        """Whether to add it could give the model what the user has taken back.

        A page that ends on a reply is merely behind. One that has lost a request, or edits what was never stored, may
        also have dropped messages, and nothing tells that from a page which another tab has overtaken.
        """
        if self._follows_an_edit:
            return True
        if self.known or not (self._stored and (self._request.unanswered or self._request.replaces)):
            return False
        held = self._request.held
        earlier = (
            [head.id for _, head in held[:-1].heads() if head.role == "user"]
            if isinstance(held, ClientMessages)
            else []
        )
        own = [each for each in self._stored if isinstance(each, Exchange) or each.message_id]
        return bool(earlier and own) and not any(goes_by(own[-1], id) for id in earlier)

    def forms(self) -> list[tuple[str | None, str | list[Json]]]:
        """The id and input to store, best first: with all that was lost, with the text of that, and alone."""
        own_id, own = self._request.message_id, input_parts(self._input)
        id = _AND.join([*(id for id, _ in self._lost), own_id or ""])
        if len(id) > MAX_ID_LENGTH:
            id = own_id or ""
        lost = [part for _, parts in self._lost for part in parts]
        texts = [part for part in lost if part["type"] == "text"]
        fuller = [lost] if texts == lost else [lost, texts]
        return [*((id, [*parts, *own]) for parts in fuller if parts), (own_id, self._input)]

    def _find(self, id: str | None) -> Stored | None:
        return next((each for each in reversed(self._stored) if goes_by(each, id)), None)


def goes_by(message: Stored, id: str | None) -> bool:
    """A page has the id that it sent, or after a reload the joined one."""
    return bool(id and message.message_id and f"{_AND}{id}{_AND}" in f"{_AND}{message.message_id}{_AND}")


def _ends_with(message: Stored, id: str, parts: list[Json]) -> bool:
    """Only text is compared, since a reloaded page may not hold a file as it was sent."""
    said, stored = (
        [part["text"] for part in each if part.get("text", "").strip()] for each in (parts, input_parts(message.input))
    )
    return said == (stored if id == message.message_id else stored[len(stored) - len(said) :])


def _content(input: str | list[Json]) -> list[Any]:
    """A file's name and type are left out, for the same reason."""
    return [part.get("text") or part.get("data") or part.get("url") for part in input_parts(input)]
