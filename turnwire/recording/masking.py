"""Finds the secrets in what a cassette is about to save, and masks them."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

from turnwire.blocks.jsontext import input_of
from turnwire.classification.redaction import keys_in_text
from turnwire.recording.rewriting import rewritten, streamed_texts
from turnwire.recording.tape import SHORTEST_SECRET

MASK = "********"
_SECRET_FIELD = re.compile(
    r"(?i:authorization|cookie|pass(word|wd|phrase)|secret|(api|access|private|secret)[_-]?key"
    r"|(access|refresh|auth|authorization|bearer|id|session|security|api)[_-]?token)$|_(KEY|TOKEN|PAT)$"
)
_ANY_TOKEN = re.compile(r"(?i)(?!.*(page|next|continuation|sync|progress)).*token$")
_OPAQUE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])\S{16,}")
"""A field that is just some token may also hold a model's word, or a place in a list."""
_FIELD = re.compile(r'"([\w-]+)":\s*"(?:Bearer )?([^"\\\s]+)"')
_OPTION = re.compile(r"--[a-z-]+|[a-z_]+")
_PLAIN = re.compile(r"[a-z]{,11}|(/[a-z0-9._-]+)+/?")


def secrets_in(value: Any) -> Iterator[str]:
    """The values of a JSON value's fields whose names say that they are secret, and what is shaped like a key."""
    if isinstance(value, str):
        if len(value) > SHORTEST_SECRET and not _OPTION.fullmatch(value):
            yield from keys_in_text(value)
        if value.startswith(("{", "[")):
            yield from secrets_in(input_of(value, "complete"))
    elif isinstance(value, list):
        for item in value:
            yield from secrets_in(item)
        yield from (word for option, word in _options(value) if _is_secret(option, word) or option.endswith("-token"))
    elif isinstance(value, dict):
        for name, item in [*value.items(), (value.get("name"), value.get("value"))]:
            if isinstance(item, str) and isinstance(name, str) and _is_secret(name, item):
                yield re.sub(r"(?i)^(bearer|basic|token) +", "", item)
        yield from secrets_in(list(value.values()))


def _is_secret(name: str, value: str) -> bool:
    return bool(_SECRET_FIELD.search(name) or (_ANY_TOKEN.match(name) and _OPAQUE.fullmatch(value)))


def _options(items: list[Any]) -> Iterator[tuple[str, str]]:
    """A list may be a command line, such as an MCP server's."""
    for item, following in pairwise([*items, None]):
        if isinstance(item, str) and item.startswith("--"):
            option, _, value = item.partition("=")
            if isinstance(word := value or following, str) and not word.startswith("--"):
                yield option, word


def secrets_in_reply(body: bytes) -> Iterator[str]:
    """As `secrets_in`, for a stream, a CLI's lines or any other body. Some endpoints hand out credentials."""
    whole = body.decode(errors="replace")
    yield from (match[2] for match in _FIELD.finditer(whole) if _is_secret(match[1], match[2]))
    for text in (whole, *streamed_texts(body)):
        yield from keys_in_text(text.replace("\\n", "\n"))


def maskable(likely: Iterable[str], certain: Iterable[str] = ()) -> list[str]:
    """Longest first. Of the `likely` ones, a plain word or a path is left alone, since a model may well say it."""
    found = {each.strip() for each in likely if not _PLAIN.fullmatch(each)} | {each.strip() for each in certain}
    return sorted((each for each in found if len(each.strip("*")) >= SHORTEST_SECRET), key=len, reverse=True)


def masked(value: Any, secrets: list[str]) -> Any:
    """A JSON value without `secrets`, which are `maskable`."""
    if isinstance(value, str):
        for secret in secrets:
            value = value.replace(secret, MASK)
    elif isinstance(value, list):
        return [masked(item, secrets) for item in value]
    elif isinstance(value, dict):
        return {name: masked(item, secrets) for name, item in value.items()}
    return value


def masked_reply(body: bytes, secrets: list[str]) -> bytes:
    return rewritten(body, dict.fromkeys(secrets, MASK))
