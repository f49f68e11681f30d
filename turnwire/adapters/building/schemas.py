"""JSON schemas in the forms that APIs take, and in the subsets that they can enforce."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import deepcopy
from typing import Any
from urllib.parse import unquote

from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import dumps

_SHAPES = frozenset({"type", "enum", "const", "anyOf", "$ref"})
_EVERYWHERE = _SHAPES | {"title", "description", "properties", "required", "items", "$defs", "definitions"}
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_UNSAID = frozenset({"additionalProperties", "discriminator", "$schema", "$id"})
_OPENAI_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems", "maxItems")
_COMBINATORS = ("allOf", "anyOf", "oneOf")
_NOT_AT_THE_ROOT = (*_COMBINATORS, "not", "enum", "const")
_HOLDS_SCHEMAS = frozenset({*_COMBINATORS, "items", "prefixItems", "additionalProperties", "not", "if", "then", "else"})
_NAMES_SCHEMAS = frozenset({"properties", "patternProperties", "$defs", "definitions"})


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
    section, _, name = str(schema.get("$ref", "")).removeprefix("#/").partition("/")
    if name not in schema.get(section, ()):
        return schema
    return {**schema[section][name], **{key: value for key, value in schema.items() if key != "$ref"}}


def parameters_of(schema: Json) -> Json:
    """A tool's schema as a plain object, which is all that Anthropic and OpenAI take at the root.

    The branches of a combinator give their properties, and the rule among them moves into the description.
    """
    schema = rooted(_modern(_with_definitions(schema)))
    plain = _flattened(schema, {section: schema[section] for section in _NAMES_SCHEMAS & schema.keys()})
    if rules := {key: schema[key] for key in _NOT_AT_THE_ROOT if key in schema}:
        plain["description"] = f"{plain.get('description', '')} The arguments must also fit {dumps(rules)}".lstrip()
    return {"type": "object", "properties": {}} | plain | {"type": "object"}


def is_plain(schema: Json) -> bool:
    """Whether the schema has nothing at its root that `parameters_of` has to take out."""
    return rooted(schema).keys().isdisjoint(_NOT_AT_THE_ROOT)


def is_within(limits: tuple[int, int] | None, schemas: Iterable[Json]) -> bool:
    """Whether these schemas together have no more optional parameters, and unions, than the limits."""
    if not limits:
        return True
    optional = unions = 0
    for node in (node for schema in schemas for node in _nodes(schema)):
        for name, child in node.get("properties", {}).items():
            optional += name not in node.get("required", ())
            unions += isinstance(child, dict) and bool(_types(child)[1:] or child.keys() & ("anyOf", "oneOf"))
    return optional <= limits[0] and unions <= limits[1]


def openai_format(schema: Json) -> Json | None:
    """The format that both of OpenAI's wires take. None unless the answer is an object."""
    if rooted(schema).get("type") != "object":
        return None
    strict = strict_for_openai(schema) if is_plain(schema) else None
    return {"name": "output", "schema": strict or parameters_of(schema), "strict": strict is not None}


def _with_definitions(schema: Json) -> Json:
    """The schema with a definition for each part that a reference points into, since that part may be moved."""
    inner = [each for each in _references(schema) if re.match(r"#/(?!(\$defs|definitions)/[^/]+$)", each)]
    if not inner:
        return schema
    schema = deepcopy(schema)
    targets: dict[str, tuple[str, Any]] = {}
    for pointer in dict.fromkeys(inner):
        target: Any = schema
        with suppress(LookupError, TypeError, ValueError):  # It pointed nowhere to begin with.
            for key in unquote(pointer).split("/")[1:]:
                target = target[int(key) if isinstance(target, list) else key.replace("~1", "/").replace("~0", "~")]
            targets[pointer] = f"part{len(targets)}", target
    for node in _nodes(schema):
        if isinstance(node.get("$ref"), str) and node["$ref"] in targets:
            node["$ref"] = f"#/$defs/{targets[node['$ref']][0]}"
    return {**schema, "$defs": {**schema.get("$defs", {}), **dict(targets.values())}}


def _modern(schema: Any) -> Any:
    """The schema in draft 2020-12, by which Anthropic checks it, and with the `items` that OpenAI wants of an array."""
    if isinstance(schema, list):
        return [_modern(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    node: Json = {}
    for key, value in schema.items():
        if key in _NAMES_SCHEMAS and isinstance(value, dict):
            node[key] = {name: _modern(child) for name, child in value.items()}
        elif key in ("const", "default") or not (value is None or key in _NAMES_SCHEMAS):
            node[key] = _modern(value) if key in _HOLDS_SCHEMAS else value
    if not isinstance(node.get("required", []), list):  # Draft 3 says it of the property itself.
        del node["required"]
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(flag), bool) and node.pop(flag) and bound in node:
            node[flag] = node.pop(bound)
    if isinstance(node.get("items"), list):
        node["prefixItems"] = node.pop("items")
    if "array" in _types(node) and not isinstance(node.get("items"), dict):
        members = node.get("prefixItems") or [{}]
        if node.get("items") is False:
            node["maxItems"] = len(node.get("prefixItems", ()))
        node["items"] = members[0] if members.count(members[0]) == len(members) else {"anyOf": members}
    return node


def _flattened(schema: Json, sections: Json, seen: tuple[object, ...] = ()) -> Json:
    """The schema without combinators at its root. It allows all that they did, and may allow more."""
    plain = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_ROOT}
    forms = {name: [child] for name, child in schema.get("properties", {}).items()}
    required = list(schema.get("required", ()))
    for key in _COMBINATORS:
        needs = []
        for branch in schema.get(key, ()):
            if isinstance(branch, dict) and branch not in seen:
                defined = {name: each for name, each in sections.items() if name in ("$defs", "definitions")}
                branch = _flattened(rooted(defined | branch), sections, (*seen, branch))
                needs.append(branch.get("required", ()))
                for name, child in branch.get("properties", {}).items():
                    if name not in schema.get("properties", ()) and child not in forms.setdefault(name, []):
                        forms[name].append(child)
        required += (name for need in needs for name in need if key == "allOf" or all(name in each for each in needs))
    properties = {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in forms.items()}
    return plain | {"properties": properties} | ({"required": list(dict.fromkeys(required))} if required else {})


def _types(schema: Json) -> list[Any]:
    return kind if isinstance(kind := schema.get("type"), list) else [kind]


def _nodes(schema: Any) -> Iterator[Json]:
    """The schema, and each one inside it."""
    if isinstance(schema, list):
        for each in schema:
            yield from _nodes(each)
    elif isinstance(schema, dict):
        yield schema
        for key, value in schema.items():
            if key in _NAMES_SCHEMAS or key in _HOLDS_SCHEMAS:
                yield from _nodes(list(value.values()) if key in _NAMES_SCHEMAS else value)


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
        elif (
            key in _EVERYWHERE
            or key in keywords
            or (key == "format" and value in _FORMATS)
            or (key == "pattern" and all_required and "(?" not in value)
        ):
            node[key] = value
        elif key not in _UNSAID:
            hints[key] = value
    types = _types(node)
    if _SHAPES.isdisjoint(node) or node.keys() >= {"anyOf", "type"} or ("array" in types and "items" not in node):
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


def _references(schema: Json) -> list[str]:
    return [node["$ref"] for node in _nodes(schema) if isinstance(node.get("$ref"), str)]
