"""Reads what models commonly write in place of the JSON that a schema asks for, where that has one meaning.

The events keep what came, and JSON that is cut or broken is never repaired.
"""

import re
from collections.abc import Iterator
from typing import Any

from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import input_of

_FENCED = re.compile(r"\s*(`{3,})[ \t]*(?:json)?\s*(.*?)\s*\1\s*", re.DOTALL | re.IGNORECASE)
_TYPE_NAMES = {dict: "object", list: "array", str: "string", type(None): "null"}


class Invalid(ValueError):
    """What the model wrote does not fit its schema, even when it is read leniently."""


def unfenced(text: str) -> str:
    """The inside of a Markdown code fence, if the text is nothing but that."""
    fenced = _FENCED.fullmatch(text) if text.rstrip().endswith("```") else None
    return fenced[2] if fenced else text


def coerced(value: Any, schema: Json) -> Any:
    """The value with two habits undone, at any depth, and only where the schema does not allow what was written.

    An object or a list that came as a JSON string is decoded. A null for an optional property is left out.
    """
    return _fitted(value, list(_choices(schema, schema)), schema)


def _fitted(value: Any, choices: list[Json], root: Json) -> Any:
    if isinstance(value, str) and not _allowing(value, choices):
        decoded = input_of(value, "cut")
        value = decoded if isinstance(decoded, (dict, list)) and _allowing(decoded, choices) else value
    if not isinstance(value, (dict, list)) or not (choices := _allowing(value, choices)):
        return value
    if isinstance(value, list):
        return [_fitted(item, _inside(choices, place, root), root) for place, item in enumerate(value)]
    choices = [choice for choice in choices if _has_tags_of(choice, value)] or choices
    result = {}
    for name, item in value.items():
        inside = _inside(choices, name, root)
        if item is not None or _allowing(None, inside) or not _is_optional(name, choices):
            result[name] = _fitted(item, inside, root)
    return result


def _choices(schema: Any, root: Json, seen: tuple[str, ...] = ()) -> Iterator[Json]:
    """The alternatives that a schema offers, with references followed. One that is not understood allows anything."""
    if not isinstance(schema, dict):
        yield from () if schema is False else ({},)
    elif schema.get("nullable") is True:  # OpenAPI's spelling.
        yield {"type": "null"}
        yield from _choices(schema | {"nullable": False}, root, seen)
    elif isinstance(reference := schema.get("$ref"), str):
        target: Any = root if reference.startswith("#") and reference not in seen else None
        for key in reference.split("/")[1:]:
            target = target.get(key) if isinstance(target, dict) else None
        yield from _choices(target, root, (*seen, reference))
    elif "type" not in schema and isinstance(options := schema.get("anyOf") or schema.get("oneOf"), list):
        for option in options:
            yield from _choices(option, root, seen)
    else:
        yield schema


def _allowing(value: Any, choices: list[Json]) -> list[Json]:
    """The choices that allow a value of this type."""
    name = _TYPE_NAMES[type(value)]
    types = ((choice, choice.get("type", name)) for choice in choices)
    return [choice for choice, type in types if name == type or (isinstance(type, list) and name in type)]


def _inside(choices: list[Json], key: str | int, root: Json) -> list[Json]:
    """The choices for one property of an object, or one item of a list."""
    if isinstance(key, int):
        prefixes = [(choice.get("prefixItems") or [], choice.get("items")) for choice in choices]
        schemas = [prefix[key] if key < len(prefix) else rest for prefix, rest in prefixes]
    else:
        schemas = [choice["properties"][key] for choice in _declaring(key, choices)]
        schemas = schemas or [choice.get("additionalProperties") or {} for choice in choices]
    return [choice for schema in schemas for choice in _choices(schema, root)]


def _has_tags_of(choice: Json, value: Json) -> bool:
    """Whether the constants by which a union's members differ are the value's."""
    properties = (choice.get("properties") or {}).items()
    tags = ((name, schema["const"]) for name, schema in properties if isinstance(schema, dict) and "const" in schema)
    return all(value.get(name, tag) == tag for name, tag in tags)


def _declaring(name: str, choices: list[Json]) -> list[Json]:
    return [choice for choice in choices if name in (choice.get("properties") or ())]


def _is_optional(name: str, choices: list[Json]) -> bool:
    required = (choice.get("required") for choice in _declaring(name, choices))
    return any(not (isinstance(names, list) and name in names) for names in required)
