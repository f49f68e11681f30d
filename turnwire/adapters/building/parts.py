"""The parts of a history that a model cannot take: media, and signed reasoning that has gone stale.

Media in the user's new message are refused. Anywhere else nobody can take them out again, so they become a note.
"""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from turnwire.adapters.building.aliases import Aliases
from turnwire.adapters.building.request import text_part
from turnwire.adapters.models.info import ModelInfo
from turnwire.adapters.wire import Wire
from turnwire.blocks.context import SIGNATURES, unsigned
from turnwire.blocks.events import Json
from turnwire.blocks.media import file_text, media_type_of, real_type
from turnwire.blocks.messages import History, is_media, is_users, shown_text, text_of, validate

Key = tuple[int, int]
"""A message's place in its history, and a hash of something in it."""
LeftOut = frozenset[tuple[Key, Key]]
"""The media and the reasoning that an API has refused, each with the `anchor` of the conversation that it was in."""
EVERYWHERE: Key = (-1, 0)
"""The anchor of what is refused in any conversation."""
NOTHING: LeftOut = frozenset()


class Piece(NamedTuple):
    """An image or a file, and the place of its message."""

    place: int
    part: Any

    @property
    def source(self) -> str:
        part = self.part if isinstance(self.part, dict) else {}
        return str(part.get("data") or part.get("url") or part.get("file_id"))

    @property
    def key(self) -> Key:
        return self.place, hash(self.source)


def fit_history(
    history: History, info: ModelInfo, wire: Wire, left_out: LeftOut = NOTHING, aliases: Aliases | None = None
) -> tuple[History, dict[object, str]]:
    """The history as the model can take it, and a notice for each thing that is left out. Raises ValueError."""
    try:
        places = {piece.place for piece in pieces(history)}
    except (AttributeError, KeyError, TypeError):
        validate(history)
        raise
    notices: dict[object, str] = {}
    if not (places or left_out or aliases):
        return history, notices
    validate(history)
    fitted: list[Any] = list(history)
    new = new_message(history)
    anchors = {anchor(history, place) for place in {place for _, (place, _) in left_out} if 0 <= place < len(history)}
    refused = {key: where for key, where in left_out if where in anchors}

    def kept(piece: Piece) -> Json:
        try:
            if piece.place != new and refused and piece.key in refused:
                raise ValueError("The API refused it.")
            return fit_media(piece.part, info, wire)
        except ValueError as error:
            if piece.place == new:
                raise
            name = piece.part.get("name") or piece.part["type"] if is_media(piece.part) else "part"
            notices[piece.key, refused.get(piece.key)] = f"An earlier {name} was left out. {error}"
            return text_part(f"[This {name} is left out. {error}]")

    for place in sorted(places):
        content = [_with_media(part, place, kept) for part in fitted[place]["content"]]
        fitted[place] = {**fitted[place], "content": content}
    if stale := max((key for key in refused if key == reasoning_key(history, key[0])), default=None):
        notices[stale] = "The API refused the earlier reasoning, so it was left out."
        fitted[: stale[0] + 1] = (unsigned(m) if m["role"] == "assistant" else m for m in fitted[: stale[0] + 1])
    return ([_with_aliases(message, aliases) for message in fitted] if aliases else fitted), notices


def fit_media(part: Any, info: ModelInfo, wire: Wire) -> Json:
    """An image or a file under its real type. Raises ValueError, naming the cause, if the model cannot take it."""
    if not is_media(part):
        raise ValueError("It has neither a URL, nor data and a media type.")
    who = info.model or "This wire"
    if "file_id" in part and not re.match(wire.file_ids or "(?!)", part["file_id"]):
        raise ValueError(f"{who} cannot read the upload {part['file_id']!r:.80}, which is not its provider's.")
    taken = wire.media if info.media is None else info.media
    if taken is None:
        return dict(part)
    if "data" in part:
        kind = real_type(part)
        part = {**part, "type": "image" if kind.startswith("image/") else "file", "media_type": kind}
        if file_text(part) is not None:
            return dict(part)
    else:
        kind = _presumed_type(part)
    if not _is_among(kind, taken):
        raise ValueError(f"{who} takes {', '.join([*taken, 'text'])}, but not {kind}.")
    fetched = wire.urls if info.urls is None else info.urls
    if "url" in part and fetched is not None and not _is_among(kind, fetched):
        raise ValueError(f"{who} cannot fetch this {part['type']} by its URL. Pass its path or its bytes.")
    most = info.max_image_bytes if part["type"] == "image" else info.max_file_bytes
    if most and (size := len(part.get("data", ""))) > most:
        raise ValueError(f"{who} takes at most {most:,} bytes of base64 for one {part['type']}, not {size:,}.")
    return dict(part)


def pieces(history: History) -> list[Piece]:
    """The images and files in the user's messages and in results."""
    messages: Sequence[Any] = history
    return [
        Piece(place, piece)
        for place, message in enumerate(messages)
        if message["role"] != "assistant" and not isinstance(content := message["content"], str)
        for part in content
        if (kind := part["type"]) != "text"
        for piece in ((part.get("parts") or ()) if kind == "tool_result" else (part,))
    ]


def anchor(history: History, place: int) -> Key:
    """Tells a conversation from others that began alike, by what was said up to this place."""
    return place, hash(tuple(map(text_of, history[max(place - 3, 0) : place + 1])))


def new_message(history: History) -> int | None:
    """The place of what the user said last."""
    return next((place for place in reversed(range(len(history))) if is_users(history[place])), None)


def reasoning_key(history: History, place: int) -> Key | None:
    """Stands for the signed reasoning up to this message, if this message holds any."""
    if not (0 <= place < len(history) and history[place]["role"] == "assistant"):
        return None
    signed = list(_signatures(history[place]))
    return (place, hash(repr(signed))) if signed else None


def _signatures(message: Any) -> Iterator[object]:
    for holder in (message, *(() if isinstance(message["content"], str) else message["content"])):
        if isinstance(native := holder.get("native"), dict):
            if holder.get("type") == "reasoning":
                yield native
            else:
                yield from (native[key] for key in native if key in SIGNATURES)


def _with_media(part: Json, place: int, kept: Any) -> Json:
    if part["type"] != "tool_result":
        return part if part["type"] == "text" else dict(kept(Piece(place, part)))
    parts = [kept(Piece(place, piece)) for piece in part.get("parts") or ()]
    part = {**part, "parts": [piece for piece in parts if piece["type"] != "text"]}
    if notes := [piece["text"] for piece in parts if piece["type"] == "text"]:
        part["shown"] = "\n".join(filter(None, [shown_text(part), *notes]))
    return part


def _with_aliases(message: Any, aliases: Aliases) -> Any:
    if message["role"] != "assistant" or isinstance(message["content"], str):
        return message
    parts = [aliases.call(part) if part["type"] == "tool_call" else part for part in message["content"]]
    return {**message, "content": parts}


def _presumed_type(part: Any) -> str:
    """Only the provider will see the bytes, and a URL's ending, such as `.php`, may say nothing of them."""
    kind = media_type_of(part) or ""
    if part["type"] == "image":
        return kind if kind.startswith("image/") else "image/png"
    return kind if kind.startswith(("image/", "audio/", "video/")) else "application/pdf"


def _is_among(kind: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(kind, pattern) for pattern in patterns)
