"""What Gemini refuses, on its own API and on Vertex. A rule with no other evidence quotes the API's refusal."""

import re
from functools import cache
from itertools import groupby

from turnwire.testing.referee import media, schemas
from turnwire.testing.referee.review import Node, Review, listed, repeats

_DATA = ("text", "inlineData", "fileData", "functionCall", "functionResponse", "executableCode", "codeExecutionResult")
_FOREIGN_FIELDS = "messages stream system temperature max_tokens maxOutputTokens tool_choice response_format"
_REFUSED_MEDIA = ("image/svg+xml", "application/zip", "application/octet-stream", "application/x-tar")
_BUDGETS = {"gemini-2.5-pro": (128, 32_768), "gemini-2.5-flash": (1, 24_576), "gemini-2.5-flash-lite": (512, 24_576)}
"""Evidence for these and the levels: the tables in Gemini's thinking and image guides."""
_LEVELS = {
    r"gemini-3-pro-preview": "low high",
    r"gemini-3\.1-pro-preview|gemini-3\.[78]-flash|gemini-4-(argon|carbon)": "low medium high",
    r"gemini-4-(hydrogen|neon)": "low medium high xhigh",
    r"gemini-3-flash-preview|gemini-3\.[156]-flash(-lite)?(-preview)?": "minimal low medium high",
    r"gemini-3\.1-flash(-lite)?-image(-preview)?|gemma-4-.*": "minimal high",
}


def check(review: Review) -> None:
    body = review.body
    contents = _each(body["contents"])
    if not contents:
        body["contents"].flag("empty", "* GenerateContentRequest.contents: contents is not specified")
    if review.vendor not in ("google", "vertex"):
        return
    for field in body.among(_FOREIGN_FIELDS):
        field.flag("shape", f'Invalid JSON payload received. Unknown name "{field.key}": Cannot find field.')
    _check_settings(review)
    _check_thinking(review)
    _check_tools(review)
    for content in contents:
        _check_content(content, review)
    if not _field(body, "cachedContent"):  # The cache holds the start of the history.
        _check_pairing(contents)
    if 3 <= (_generation(review.model) or 0) <= 4:
        _check_signatures(contents)


@cache
def _snake(name: str) -> str:
    return re.sub("[A-Z]", lambda match: f"_{match[0].lower()}", name)


def _field(node: Node, name: str) -> Node:
    """Protobuf's JSON takes a field's name in either case."""
    return node[_snake(name)] if _snake(name) in node else node[name]


def _each(node: Node) -> list[Node]:
    """Protobuf's JSON takes a lone value for a list."""
    return [node] if node.is_object else list(node)


def _generation(model: str) -> int | None:
    match = re.match(r"gemini-(\d)\b", model)
    return int(match[1]) if match else None


def _is_before_3(model: str) -> bool:
    return _generation(model) in (1, 2)


def _check_settings(review: Review) -> None:
    body, config = review.body, _field(review.body, "generationConfig")
    for name, highest in (("temperature", 2), ("topP", 1)):
        if (value := _field(config, name)).outside(0, highest):
            words = f"it has a {name} value of {value} but the supported range is from 0 to {highest}"
            value.flag("setting", f"Unable to submit request because {words}. Update the value and try again.")
    limit = _field(config, "maxOutputTokens")
    if limit.below(0) or (review.vendor == "vertex" and _generation(review.model) in (2, 3) and limit.above(65_536)):
        words = f"it has a maxOutputTokens value of {limit} but the supported range is from 1 (inclusive) to 65537"
        limit.flag("setting", f"Unable to submit request because {words} (exclusive). Update the value and try again.")
    if review.vendor == "google":
        if len(stops := _field(config, "stopSequences")) > 5:
            stops.flag(
                "setting", f"* GenerateContentRequest.{stops.path}: the number of stop_sequences must not exceed 5"
            )
        logprobs = _field(config, "responseLogprobs")
        if logprobs and re.match(r"gemini-(2\.5|3|(flash|flash-lite|pro)-latest)", review.model):
            logprobs.flag("setting", "Logprobs is not enabled for this model")
        for penalty in (_field(config, "presencePenalty"), _field(config, "frequencyPenalty")):
            if penalty and _generation(review.model) in (2, 3, 4) and not review.model.startswith("gemini-2.0"):
                penalty.flag("setting", f"Penalty is not enabled for models/{review.model}")
    schema, json_schema = _field(config, "responseSchema"), _field(config, "responseJsonSchema")
    for place, words in schemas.gemini_faults(schema, is_vertex=review.vendor == "vertex"):
        place.flag("schema", words)
    if schema and json_schema:
        json_schema.flag("schema", "response_json_schema must not be set when response_schema is set.")
    if (schema or json_schema) and (mime := _field(config, "responseMimeType")).text == "text/plain":
        mime.flag("setting", "Response schema with a response mime type 'text/plain' is unsupported")
    if _field(body, "cachedContent") and any(_field(body, key) for key in ("systemInstruction", "tools", "toolConfig")):
        words = "CachedContent can not be used with GenerateContent request setting system_instruction, tools or"
        _field(body, "cachedContent").flag("cache", f"{words} tool_config.")
    if re.match("gemma-[23]", review.model) and (system := _field(body, "systemInstruction")):
        system.flag("role", f"Developer instruction is not enabled for models/{review.model}")


def _check_thinking(review: Review) -> None:
    model, config = review.model, _field(_field(review.body, "generationConfig"), "thinkingConfig")
    budget, level = _field(config, "thinkingBudget"), _field(config, "thinkingLevel")
    if budget.given and level.given:
        level.flag("thinking", "You can only set only one of thinking budget and thinking level.")
    always_thinks = model == "gemini-2.5-pro" or (
        review.vendor == "google" and re.match(r"gemini-3(\.1)?-pro-pre", model)
    )
    if budget.number == 0 and always_thinks:
        budget.flag("thinking", "Budget 0 is invalid. This model only works in thinking mode.")
    elif model in _BUDGETS and budget.number not in (0, -1) and budget.outside(*_BUDGETS[model]):
        low, high = _BUDGETS[model]
        budget.flag(
            "thinking", f"The thinking budget {budget} is invalid. Please choose a value between {low} and {high}."
        )
    name = level.text.lower()
    if name in ("", "thinking_level_unspecified") or (review.vendor == "vertex" and "image" in model):
        return
    if _is_before_3(model):
        level.flag("thinking", "Thinking level is not supported for this model.")
    elif any(re.fullmatch(pattern, model) and name not in levels.split() for pattern, levels in _LEVELS.items()):
        words = f"Thinking level {str(level).upper()} is not supported for this model."
        level.flag("thinking", f"{words} Please retry with other thinking level.")


def _check_tools(review: Review) -> None:
    body, tools = review.body, _each(review.body["tools"])
    functions = [each for tool in tools for each in _each(_field(tool, "functionDeclarations"))]
    for function in functions:
        name = function["name"]
        if not name.matches("[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}"):
            name.flag(
                "name",
                f"* GenerateContentRequest.{name.path}: Invalid function name. Must start with a letter or an "
                "underscore. Must be alphameric (a-z, A-Z, 0-9), underscores (_), dots (.), colons (:), or dashes (-), "
                "with a maximum length of 128.",
            )
        for place, words in schemas.gemini_faults(function["parameters"], is_vertex=review.vendor == "vertex"):
            place.flag("schema", words)
        if function["parameters"] and _field(function, "parametersJsonSchema"):
            function.flag("schema", "parameters_json_schema must not be set when parameters is set.", got=name.value)
    for name in repeats(function["name"] for function in functions):
        name.flag("name", f"Duplicate function declaration found: {name}")
    calling = _field(_field(body, "toolConfig"), "functionCallingConfig")
    shows_calls = _field(_field(body, "toolConfig"), "includeServerSideToolInvocations")
    is_exempt = shows_calls or "image" in review.model or any(_field(tool, "computerUse").given for tool in tools)
    if calling and tools and not functions and not is_exempt:
        calling.flag("tool", "Function calling config is set without function_declarations.")
    declared = {function["name"].text for function in functions}
    mode = calling["mode"].text.upper()
    for name in _field(calling, "allowedFunctionNames"):
        if mode in ("AUTO", "NONE"):
            name.flag("tool", "Please set allowed_function_names only when function calling mode is ANY.")
        elif name.text not in declared:
            name.flag("tool", "allowed_function_names should be a subset of the provided function_declarations.")
    if functions:
        _check_beside_functions(review, tools, shows_calls)


def _check_beside_functions(review: Review, tools: list[Node], shows_calls: Node) -> None:
    body = review.body
    built_ins = [
        each
        for tool in tools
        for name in ("googleSearch", "codeExecution", "urlContext")
        if (each := _field(tool, name)).given
    ]
    if built_ins and not shows_calls and review.vendor == "google" and _generation(review.model) == 3:
        words = "Please enable tool_config.include_server_side_tool_invocations to use Built-in tools with Function"
        built_ins[0].flag("tool", f"{words} calling.")
    if not _is_before_3(review.model):
        return
    if (mime := _field(_field(body, "generationConfig"), "responseMimeType")).text == "application/json":
        mime.flag("tool", "Function calling with a response mime type: 'application/json' is unsupported")
    for built_in in built_ins:
        words = f"Built-in tools ({{{_snake(str(built_in.key))}}}) and Function Calling cannot be combined"
        built_in.flag("tool", f"{words} in the same request. Please remove one of them.")


def _check_content(content: Node, review: Review) -> None:
    role, parts = content["role"], _each(content["parts"])
    if role.text.lower() not in ("", "user", "model", "function", "tool"):
        role.flag("role", "Please use a valid role: user, model.")
    if not parts:
        content["parts"].flag(
            "empty", f"* GenerateContentRequest.{content.path}.parts: contents.parts must not be empty."
        )
    elif review.vendor == "vertex" and all(part.value == {"text": ""} for part in parts):
        words = "Unable to submit request because it must have a text parameter. Add a text parameter and try again."
        parts[0].flag("empty", words)
    for part in parts:
        data = [field for name in _DATA if (field := _field(part, name)).given]
        if len(data) > 1:
            words = f"oneof field 'data' is already set. Cannot set '{data[1].key}'"
            data[1].flag("shape", f"Invalid value at '{part.path}' (oneof), {words}")
        elif not part.is_object or not part:
            words = "required oneof field 'data' must have one initialized field"
            part.flag("empty", f"* GenerateContentRequest.{part.path}.data: {words}")
        for field in part.among("type cache_control"):
            field.flag("shape", f"Invalid JSON payload received. Unknown name \"{field.key}\" at '{part.path}'.")
        _check_blob(_field(part, "inlineData"), review)
        for holder, key in ((_field(part, "functionCall"), "args"), (_field(part, "functionResponse"), "response")):
            if holder.given and not holder["name"]:
                holder["name"].flag("name", f"* GenerateContentRequest.{holder.path}.name: Name cannot be empty.")
            if holder[key].given and not holder[key].is_object:
                words = f"Invalid value at '{holder[key].path}' (type.googleapis.com/google.protobuf.Struct)"
                holder[key].flag("shape", f"{words}, {holder[key]}")
        _check_response(_field(part, "functionResponse"), review)


def _check_blob(blob: Node, review: Review) -> None:
    if not blob.given:
        return
    stated = _field(blob, "mimeType")
    if stated.text in ("", *_REFUSED_MEDIA) or (stated.text, review.vendor) == ("image/tiff", "google"):
        stated.flag("media", f"Unsupported MIME type: {stated}")
    elif media.inline(blob["data"].text).data is None:
        blob["data"].flag("media", f"Invalid value at '{blob.path}.data' (TYPE_BYTES), Base64 decoding failed")


def _check_response(response: Node, review: Review) -> None:
    parts, model = _each(response["parts"]), review.model
    if parts and _is_before_3(model):
        response["parts"].flag("media", "Multimodal function responses are not supported for this model.")
    for part in parts:
        _check_blob(_field(part, "inlineData"), review)
    # The function calling guide: `$ref` in a response points at one of its parts.
    names = {_field(_field(part, key), "displayName").text for part in parts for key in ("inlineData", "fileData")}
    for node in response["response"].objects() if _generation(model) in (3, 4) else ():
        if (reference := node["$ref"]).is_text and reference.text not in names:
            words = f"The referenced name `{reference}` in function_response.response does not match to a display_name"
            reference.flag("shape", f"{words} in the function_response.parts.")


def _parts_with(name: str, *contents: Node) -> list[Node]:
    return [part for content in contents for part in _each(content["parts"]) if _field(part, name).given]


def _is_model(content: Node) -> bool:
    return content["role"].text.lower() == "model"


def _check_pairing(contents: list[Node]) -> None:
    calls: list[Node] = []
    for index, (is_model, group) in enumerate(groupby(contents, _is_model)):
        turn = list(group)
        if is_model:
            calls = [_field(part, "functionCall") for part in _parts_with("functionCall", *turn)]
            if calls and index == 0:
                words = "function call turn comes immediately after a user turn or after a function response turn."
                calls[0].flag("pairing", f"Please ensure that {words}", got=_label(calls[0]))
            continue
        responses = [_field(part, "functionResponse") for part in _parts_with("functionResponse", *turn)]
        if responses and not calls:
            words = "Please ensure that function response turn comes immediately after a function call turn."
            responses[0].flag("pairing", words, got=_label(responses[0]))
        elif len(responses) != len(calls):
            _flag_unequal(calls, responses)
        calls = []
    if calls:
        _flag_unequal(calls, [])


def _label(node: Node) -> str:
    return " ".join(str(field) for field in node.among("name id"))


def _flag_unequal(calls: list[Node], responses: list[Node]) -> None:
    odd = {*map(_label, calls)} ^ {*map(_label, responses)}
    calls[0].flag(
        "pairing",
        "Please ensure that the number of function response parts is equal to the number of function call parts of "
        "the function call turn.",
        got=listed(sorted(odd)) or _label(calls[0]),
    )


def _check_signatures(contents: list[Node]) -> None:
    """The guide to thought signatures: the first call of each step needs one, in the turn under way."""
    for is_model, group in groupby(reversed(contents), _is_model):
        turn = list(group)[::-1]
        if not is_model and (_parts_with("text", *turn) or not _parts_with("functionResponse", *turn)):
            return
        for part in _parts_with("functionCall", *turn)[:1]:
            if not _field(part, "thoughtSignature"):
                name = _field(part, "functionCall")["name"]
                words = "Function call is missing a thought_signature in functionCall parts. This is required for tools"
                part.flag("thinking", f"{words} to work correctly. Additional data, function call `default_api:{name}`")
