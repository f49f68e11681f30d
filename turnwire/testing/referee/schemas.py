"""The rules for JSON schemas, in tools and in output formats.

Each function gives the places at fault with the API's words for them, and the API's own file adds its preamble.
"""

import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from urllib.parse import unquote

from turnwire.testing.referee.review import Node, shown

Faults = Iterator[tuple[Node, str]]

_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_COMBINATORS = ("anyOf", "oneOf", "allOf")
_TYPING = ("type", "$ref", "enum", "const", *_COMBINATORS)
_DEFINITIONS = ("$defs", "definitions")
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_LOOKAROUND = re.compile(r"(?<!\\)\(\?<?[=!]")
_BOUNDARY_OR_BACKREFERENCE = re.compile(r"(?<!\\)\\[bB1-9]")


def walk(root: Node) -> Iterator[Node]:
    """Give a schema and each one within it, without following references or mistaking a property for a keyword."""
    pending = [root]
    while pending:
        node = pending.pop()
        if not node.is_object:
            continue
        yield node
        children: list[Node] = []
        for member in node.members():
            if member.key in ("properties", *_DEFINITIONS):
                children += member.members()
            elif member.key in ("items", "prefixItems", "additionalProperties", *_COMBINATORS):
                children += member if member.is_list else [member]
        pending += reversed(children)


def is_a(node: Node, kind: str) -> bool:
    return node.type == kind or any(each.text == kind for each in node["type"])


def malformed(root: Node) -> Faults:
    """Find what breaks JSON Schema's own metaschema, which both OpenAI and Anthropic check."""
    for node in walk(root):
        for kind in node["type"] if node["type"].is_list else node.among("type"):
            if kind.text not in _TYPES:
                yield kind, f"'{kind}' is not valid under any of the given schemas"
        for member in node.among("required enum anyOf oneOf allOf"):
            if not member.is_list:
                yield member, f"{member} is not of type 'array'"
        if node["properties"].given and not node["properties"].is_object:
            yield node["properties"], f"{node['properties']} is not of type 'object'"
        for member in (*node["properties"].members(), *node.among("items")):
            if not isinstance(member.value, dict | bool):
                yield member, f"{member} is not of type 'object', 'boolean'"


def dangling(root: Node) -> Iterator[Node]:
    """Find each reference to a definition that the schema lacks."""
    for node in walk(root):
        steps = [unquote(step).replace("~1", "/").replace("~0", "~") for step in node["$ref"].text.split("/")]
        if len(steps) == 3 and steps[0] == "#" and steps[1] in _DEFINITIONS and steps[2] not in root[steps[1]]:
            yield node["$ref"]


def openai_faults(root: Node, *, strict: bool) -> Faults:
    """Find what OpenAI refuses. Evidence: its refusals, and "Supported schemas" in its structured outputs guide."""
    yield from malformed(root)
    if root.type != "object" and (strict or root["type"].given or any(key in root for key in _COMBINATORS)):
        kind = root["type"] if root["type"].given else None
        yield root["type"], f"schema must be a JSON Schema of 'type: \"object\"', got 'type: \"{kind}\"'"
    elif found := root.among("oneOf anyOf allOf enum not"):
        words = "schema must have type 'object' and not have 'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top level"
        yield found[0], words
    for node in walk(root):
        if node.type == "array" and "items" not in node and not (strict and "prefixItems" in node):
            yield node, f"{_context(node, root)}, array schema missing items"
        if strict:
            for place, words in _openai_strict_faults(node):
                yield place, f"{_context(node, root)}, {words}"
    if strict:
        yield from ((reference, f"reference to component '{reference}' not found") for reference in dangling(root))
        yield from _openai_size_faults(root)


def _context(node: Node, root: Node) -> str:
    return f"In context={tuple(map(str, node.keys_from(root)))}"


def _openai_strict_faults(node: Node) -> Faults:
    if not any(key in node for key in _TYPING) and node.key != "additionalProperties":
        yield node, "schema must have a 'type' key"
    if is_a(node, "object"):
        if node["additionalProperties"].value is not False:
            yield node["additionalProperties"], "'additionalProperties' is required to be supplied and to be false"
        required = {name.text: name for name in node["required"]}
        rule = "'required' is required to be supplied and to be an array including every key in properties"
        for member in node["properties"].members():
            if member.key not in required:
                yield member, f"{rule}. Missing '{shown(member.key)}'"
        for name in required.values():
            if name.text not in node["properties"]:
                yield name, f"{rule}. Extra required key '{name}' supplied"
    if "$ref" in node and (siblings := node.among("description default title")):
        yield siblings[0], f"$ref cannot have keywords {{'{siblings[0].key}'}}"
    for member in node.among(
        "oneOf allOf not if dependentRequired dependentSchemas propertyNames unevaluatedProperties "
        "minProperties maxProperties uniqueItems contains unevaluatedItems"
    ):
        yield member, f"'{member.key}' is not permitted"
    if node.type == "string" and node["format"].text not in ("", *_FORMATS):
        yield node["format"], f"'{node['format']}' is not a valid format"
    if _LOOKAROUND.search(node["pattern"].text):
        yield node["pattern"], "regex lookaround is not supported"


def _openai_size_faults(root: Node) -> Faults:
    nodes = list(walk(root))
    if (count := sum(1 for node in nodes for _ in node["properties"].members())) > 5000:
        yield root, f"{count} parameters exceeds limit of 5000"
    if (count := sum(len(node["enum"]) for node in nodes)) > 1000:
        yield root, f"Expected at most 1000 enum values in total within a single schema, but received {count}"
    level, depth = [root], 0
    while level := [child for node in level for child in _nested_objects(node)]:
        depth += 1
    if depth > 10:
        yield root, f"{depth} levels of nesting exceeds limit of 10"


def _nested_objects(node: Node) -> Iterator[Node]:
    for member in node["properties"].members():
        yield from (each for each in (member, member["items"]) if each["properties"].is_object)


def claude_tool_faults(root: Node) -> Faults:
    """Find what Anthropic refuses in any tool's schema. The words follow the schema's path. Evidence: its refusals."""
    if root.type != "object":
        yield root["type"], ".type: Input should be 'object'" if "type" in root else ".type: Field required"
    for member in root.among("oneOf allOf anyOf"):
        yield member, ": input_schema does not support oneOf, allOf, or anyOf at the top level"
    for member in root["properties"].members():
        if not re.fullmatch("[a-zA-Z0-9_.-]{1,64}", str(member.key)):
            name = Node(member.key, member.findings, member.parent, member.key)
            yield name, ".properties: Property keys should match pattern '^[a-zA-Z0-9_.-]{1,64}$'"
    for place, _ in malformed(root):
        if place.parent is not root or place.given:
            yield place, ": JSON schema is invalid. It must match JSON Schema draft 2020-12"


def claude_strict_faults(root: Node) -> Faults:
    """Find what Claude's grammar cannot enforce. Evidence: "JSON Schema limitations" in Anthropic's guide.

    The guide also lists `minLength` and `maxLength`, but a recording shows them accepted.
    """
    for node in walk(root):
        if not any(key in node for key in _TYPING):
            yield node, "Schema type is missing: a schema must specify its type, or use anyOf, enum, const or $ref"
        if is_a(node, "object") and node["additionalProperties"].value is not False:
            words = "For 'object' type, 'additionalProperties' must be explicitly set to false"
            yield node["additionalProperties"], words
        for member in node["properties"].members():
            if isinstance(member.value, bool):
                yield member, "For 'object' type, property 'properties' is not supported"
        for member in node.among(
            "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf maxItems uniqueItems prefixItems contains "
            "minProperties maxProperties patternProperties propertyNames"
        ):
            yield member, f"For '{node['type']}' type, property '{member.key}' is not supported"
        for member in node.among("oneOf not"):
            yield member, f"Schema type '{member.key}' is not supported"
        if node["minItems"].above(1):
            yield node["minItems"], "For 'array' type, 'minItems' values other than 0 or 1 are not supported"
        if node.type == "string" and node["format"].text not in ("", "uri", *_FORMATS):
            yield node["format"], f"For 'string' type, format '{node['format']}' is not supported"
        if _LOOKAROUND.search(node["pattern"].text) or _BOUNDARY_OR_BACKREFERENCE.search(node["pattern"].text):
            yield node["pattern"], "Unsupported regex feature in pattern field"
        for member in node.among("type properties") if "anyOf" in node else ():
            yield member, f"For 'anyOf', '{member.key}' is not supported"
        if node["$ref"].given and not node["$ref"].text.startswith("#"):
            yield node["$ref"], "External $ref is not supported"
        if any(each.is_object or each.is_list for each in node["enum"]):
            yield node["enum"], "Enum values must be strings, numbers, booleans or null"
    for reference in dangling(root):
        yield reference, f"Invalid $ref: '{reference}' is not defined"
    if name := _cycle(root):
        yield root, f"Circular reference detected in schema definitions: {shown(name)}"


def _cycle(root: Node) -> str | None:
    uses = {
        f"#/{key}/{definition.key}": {node["$ref"].text for node in walk(definition)}
        for key in _DEFINITIONS
        for definition in root[key].members()
    }
    uses["#"] = {node["$ref"].text for member in root["properties"].members() for node in walk(member)}
    try:
        TopologicalSorter(uses).prepare()
    except CycleError as error:
        return str(error.args[1][0])
    return None


def claude_complexity_faults(roots: list[Node]) -> Faults:
    """Find the limits that a request's enforced schemas pass together. Evidence: "Schema complexity limits"."""
    optional = unions = 0
    for node in (node for root in roots for node in walk(root)):
        required = {name.text for name in node["required"]}
        for member in node["properties"].members():
            optional += member.key not in required
            unions += "anyOf" in member or len(member["type"]) > 1
    if optional > 24:
        words = (
            f"Schemas contains too many optional parameters ({optional}), which would make grammar compilation "
            "inefficient. Reduce the number of optional parameters in your tool schemas (limit: 24)."
        )
        yield roots[0], words
    if unions > 16:
        words = (
            f"Schemas contains too many parameters with union types ({unions} parameters with type arrays or anyOf). "
            "This causes exponential compilation cost. Reduce the number of nullable or union-typed parameters "
            "(limit: 16 parameters with unions)."
        )
        yield roots[0], words


def gemini_faults(root: Node, *, is_vertex: bool) -> Faults:
    """Find what Gemini refuses in `parameters` and `responseSchema`, which are protobuf messages, not JSON Schema."""
    foreign = "$schema $id const examples exclusiveMinimum exclusiveMaximum multipleOf uniqueItems patternProperties"
    foreign += "" if is_vertex else " additionalProperties $ref $defs definitions"
    for node in walk(root):
        for member in node.among(foreign):
            words = f"Unknown name \"{member.key}\" at '{node.path}': Cannot find field."
            yield member, f"Invalid JSON payload received. {words}"
        if node["type"].is_list:
            words = f"Unknown name \"type\" at '{node.path}': Proto field is not repeating, cannot start list."
            yield node["type"], f"Invalid JSON payload received. {words}"
        if node.type.lower() == "array" and "items" not in node:
            yield node, f"* GenerateContentRequest.{node.path}.items: missing field."
        for value in node["enum"]:
            if value.given and not value.is_text:
                yield value, f"Invalid value at '{value.path}' (TYPE_STRING), {value}"
        for name in node["required"] if "properties" in node else ():
            if name.text not in node["properties"]:
                yield name, f"* GenerateContentRequest.{name.path}: property is not defined"
