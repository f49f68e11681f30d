"""JSON schemas in the subsets that wires can enforce."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from turnwire.adapters.building.request import Request
from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import dumps

_SHAPES = frozenset({"type", "enum", "const", "anyOf", "$ref"})
_EVERYWHERE = _SHAPES | {"title", "description", "properties", "required", "items", "$defs", "definitions"}
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_UNSAID = frozenset({"additionalProperties", "discriminator", "$schema", "$id"})
_OPENAI_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems", "maxItems")


class _Inexpressible(Exception):
    """Closing the schema would forbid right answers: a mapping with free keys could then only ever be empty."""


def strict_for_anthropic(schema: Json) -> Json | None:
    """The schema as Anthropic enforces it, or None if it has no such form."""
    try:
        return None if _is_recursive(schema) else _close(rooted(schema), (), all_required=False)
    except _Inexpressible:
        return None


def strict_for_openai(schema: Json) -> Json | None:
    """The schema as OpenAI enforces it, or None if it has no such form."""
    try:
        return _close(rooted(schema), _OPENAI_BOUNDS, all_required=True)
    except _Inexpressible:
        return None


def rooted(schema: Json) -> Json:
    """The schema with a reference at its root written out, as pydantic's for a recursive model needs."""
    section, _, name = schema.get("$ref", "").removeprefix("#/").partition("/")
    if name not in schema.get(section, ()):
        return schema
    return {**schema[section][name], **{key: value for key, value in schema.items() if key != "$ref"}}


def parameters_of(schema: Json) -> Json:
    """A tool's schema, which wires want spelled out as an object even when it has no parameters."""
    return {"type": "object", "properties": {}, **rooted(schema)}


def openai_format(schema: Json) -> Json | None:
    """The format that both of OpenAI's wires take. None unless the answer is an object."""
    if rooted(schema).get("type") != "object":
        return None
    strict = strict_for_openai(schema)
    return {"name": "output", "schema": strict or rooted(schema), "strict": strict is not None}


def asked_in_words(request: Request) -> Request:
    """The request with its output schema in the system text, for when the wire cannot enforce it."""
    ask = f"Give your final answer as JSON alone, with no code fence, by this schema:\n{dumps(request.output_schema)}"
    return replace(request, system=f"{request.system}\n\n{ask}" if request.system else ask, output_schema=None)


def _close(schema: Any, keywords: tuple[str, ...], all_required: bool) -> Json:
    """The schema with every object closed. Constraints beyond the usual ones and `keywords` move into descriptions."""
    if not isinstance(schema, dict) or "allOf" in schema or "prefixItems" in schema:
        raise _Inexpressible
    node: Json = {}
    hints: Json = {}
    for key, value in schema.items():
        if key in ("properties", "$defs", "definitions"):
            node[key] = {name: _close(child, keywords, all_required) for name, child in value.items()}
        elif key in ("anyOf", "oneOf"):
            node["anyOf"] = [_close(child, keywords, all_required) for child in value]
        elif key == "items":
            node[key] = _close(value, keywords, all_required)
        elif key in _EVERYWHERE or key in keywords or (key == "format" and value in _FORMATS):
            node[key] = value
        elif key not in _UNSAID:
            hints[key] = value
    types = node["type"] if isinstance(node.get("type"), list) else [node.get("type")]
    if _SHAPES.isdisjoint(node) or ("array" in types and "items" not in node):
        raise _Inexpressible
    if "object" in types:
        if schema.get("additionalProperties", "properties" not in schema) is not False:
            raise _Inexpressible
        node = {"properties": {}, **node, "additionalProperties": False}
        if all_required:
            node["required"] = list(node["properties"])
    if hints:
        node["description"] = f"{node.get('description', '')} {dumps(hints)}".lstrip()
    if "$ref" in node and len(node) > 1:  # A reference may have nothing beside it.
        node["anyOf"] = [{"$ref": node.pop("$ref")}]
    return node


def _is_recursive(schema: Json) -> bool:
    waiting = {
        f"#/{section}/{name}": set(_references(definition))
        for section in ("$defs", "definitions")
        for name, definition in schema.get(section, {}).items()
    }
    while leaves := [name for name, references in waiting.items() if references.isdisjoint(waiting)]:
        for name in leaves:
            del waiting[name]
    return bool(waiting) or "#" in _references(schema)


def _references(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        if isinstance(value.get("$ref"), str):
            yield value["$ref"]
        value = list(value.values())
    for child in value if isinstance(value, list) else ():
        yield from _references(child)
