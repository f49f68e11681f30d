"""What Bedrock's Converse API refuses.

The evidence for shapes and patterns is the `bedrock-runtime` service model. Other rules quote the API's refusal.
"""

import json
import re
from collections.abc import Iterator
from itertools import groupby

from turnwire.testing.referee import claude, media, schemas
from turnwire.testing.referee.review import Kind, Node, Review, listed, repeats

_FORMATS = {
    "image": ("png", "jpeg", "gif", "webp"),
    "document": ("pdf", "csv", "doc", "docx", "xls", "xlsx", "html", "txt", "md"),
    "video": ("mkv", "mov", "mp4", "webm", "flv", "mpeg", "mpg", "wmv", "three_gp"),
}
_LACKING = {
    "image": r"nova-micro|titan-text|claude-(v2|instant)|llama3-(\d+b|[13]-)|deepseek\.r1|gpt-oss|mistral-7b|mixtral",
    "video": r"anthropic\.|nova-micro|titan-text|meta\.|mistral\.|deepseek\.|openai\.|cohere\.",
    "audio": r"anthropic\.|nova-(micro|lite|pro)|titan-text|meta\.|deepseek\.|gpt-oss|cohere\.",
}
"""The models that cannot take each kind of block. Evidence: Bedrock's table of supported models and features."""
_NO_SAMPLING = r"openai\.gpt-(5\.6|6)|xai\.grok-4\.6"
_NEEDS_PROFILE = r"^deepseek\.r1"
_MAX_IMAGE = 5 * 2**20


def check(review: Review) -> None:
    body = review.body
    if review.model.startswith("arn:") and ":prompt/" in review.model:
        return  # A stored prompt brings messages and settings of its own.
    if not body["messages"].is_list or not body["messages"]:
        body["messages"].flag("empty", "A conversation must start with a user message.")
    for field in body.among("max_tokens temperature tools tool_choice stream"):
        field.flag("shape", f"Malformed input request: extraneous key [{field.key}] is not permitted")
    _check_settings(review)
    _check_tools(review)
    for block in body["system"]:
        if "text" in block and not block["text"].text:
            _violation(block["text"], "empty", "have length greater than or equal to 1")
    for message in body["messages"]:
        _check_message(message, review)
    _check_order(review)
    _check_pairing(body["messages"])
    for name in repeats(block["document"]["name"] for block in _every_block(body)):
        name.flag(
            "name", "Messages can't contain duplicate document names. Rename the document and retry your request."
        )
    _check_cache_points(review)


def _violation(node: Node, kind: Kind, rule: str) -> None:
    words = f"Value '{node}' at '{node.dotted}' failed to satisfy constraint: Member must {rule}"
    node.flag(kind, f"1 validation error detected: {words}")


def _check_pattern(node: Node, kind: Kind, pattern: str) -> None:
    if not node.matches(pattern):
        _violation(node, kind, f"satisfy regular expression pattern: {pattern}")
    elif len(node.text) > 64:
        _violation(node, kind, "have length less than or equal to 64")


def _is(pattern: str, review: Review) -> bool:
    return re.search(pattern, review.model) is not None


def _every_block(body: Node) -> Iterator[Node]:
    for message in body["messages"]:
        for block in message["content"]:
            yield block
            yield from block["toolResult"]["content"]


def _check_settings(review: Review) -> None:
    body = review.body
    config, extra = body["inferenceConfig"], body["additionalModelRequestFields"]
    for field in config.among("temperature topP"):
        if field.outside(0, 1):
            _violation(field, "setting", "have value from 0 to 1")
    if config["maxTokens"].below(1):
        _violation(config["maxTokens"], "setting", "have value greater than or equal to 1")
    if body["system"] and _is("titan-text|mistral-7b|mixtral", review):
        body["system"].flag("role", "This model doesn't support system messages. Try again without a system message.")
    for field in config.among("temperature topP") if _is(_NO_SAMPLING, review) else ():
        if extra["reasoning"]["effort"].text != "none":
            field.flag(
                "setting", f"This model doesn't support the {field.key} field. Remove {field.key} and try again."
            )
    if _is(_NEEDS_PROFILE, review):
        words = (
            "with on-demand throughput isn't supported. Retry your request with the ID or ARN of an inference profile"
        )
        body.flag("name", f"Invocation of model ID {review.model} {words} that contains this model.")
    if not _is(r"anthropic\.claude", review):
        return
    forced = body["toolConfig"]["toolChoice"].among("any tool")
    effort = body["outputConfig"]["effort"]
    settings = claude.ClaudeSettings(
        max_tokens=config["maxTokens"],
        temperature=config["temperature"],
        top_p=config["topP"],
        top_k=extra["top_k"],
        thinking=extra["thinking"],
        effort=effort if effort.given else extra["output_config"]["effort"],
        forced=forced[0] if forced else None,
    )
    claude.check_settings(settings, review.model)
    if not any("interleaved-thinking" in beta.text for beta in extra["anthropic_beta"]):
        claude.check_budget(settings)


def _check_tools(review: Review) -> None:
    body, config = review.body, review.body["toolConfig"]
    if not config.given:
        used = (block for block in _every_block(body) if block.among("toolUse toolResult"))
        if next(used, None) is not None:
            config.flag(
                "tool", "The toolConfig field must be defined when using toolUse and toolResult content blocks."
            )
    elif not config["tools"]:
        _violation(config["tools"], "empty", "have length greater than or equal to 1")
    specs = [tool["toolSpec"] for tool in config["tools"] if tool["toolSpec"].given]
    for spec in specs:
        _check_pattern(spec["name"], "name", "[a-zA-Z0-9_-]+")
        if spec["description"].value == "":
            _violation(spec["description"], "empty", "have length greater than or equal to 1")
        if (kind := spec["inputSchema"]["json"]["type"]).text != "object":
            kind.flag("schema", f"The value at {kind.dotted} must be one of the following: object.")
    for name in repeats(spec["name"] for spec in specs):
        name.flag("name", f"The tool {name} is already defined in toolConfig.tools.")
    chosen = config["toolChoice"]["tool"]["name"]
    if chosen.given and chosen.text not in {each["name"].text for tool in config["tools"] for each in tool.members()}:
        chosen.flag("tool", f"The tool {chosen} at toolConfig.toolChoice.tool is not found in toolConfig.tools.")
    if specs and _is(r"titan-text|claude-(v2|instant)|deepseek\.r1|llama3-\d+b|mistral-7b|mixtral", review):
        config.flag("tool", "This model doesn't support tool use.")
    for choice in config["toolChoice"].among("any tool") if _is(r"meta\.llama|cohere\.", review) else ():
        choice.flag(
            "tool", f"This model doesn't support the {choice.dotted} field. Remove {choice.dotted} and try again."
        )
    if _is(r"anthropic\.claude", review):
        _check_claude_schemas(specs, body["outputConfig"]["textFormat"]["structure"]["jsonSchema"]["schema"])


def _check_claude_schemas(specs: list[Node], output: Node) -> None:
    enforced = []
    for index, spec in enumerate(specs):
        schema = spec["inputSchema"]["json"]
        for place, words in schemas.claude_tool_faults(schema) if schema.type == "object" else ():
            place.flag("schema", f"tools.{index}.custom.input_schema{words}")
        enforced += [schema] if spec["strict"] else []
    if output.is_text:
        try:
            enforced.append(Node(json.loads(output.text), output.findings, output.parent, output.key))
        except (ValueError, RecursionError):
            output.flag("schema", f"The value at {output.dotted} is not valid JSON.")
    for schema in enforced:
        for place, words in schemas.claude_strict_faults(schema):
            place.flag("schema", f"{schema.dotted}: {words}")
    for place, words in schemas.claude_complexity_faults(enforced):
        place.flag("schema", words)


def _check_message(message: Node, review: Review) -> None:
    role, content = message["role"], message["content"]
    if role.text not in ("user", "assistant", "system"):
        _violation(role, "role", "satisfy enum value set: [user, assistant, system]")
    if not content.is_list or not content:
        words = f"The content field in the Message object at {message.dotted} is empty."
        content.flag("empty", f"{words} Add a ContentBlock object to the content field and try again.")
    is_blank = all(block["text"].text.isspace() for block in content)
    for block in content:
        if len([member for member in block.members() if member.given]) != 1:
            block.flag("shape", f"The ContentBlock object at {block.dotted} must set exactly one of its keys.")
        if block["text"].is_text and (is_blank or not block["text"]) and _is(r"anthropic\.|amazon\.", review):
            words = f"The text field in the ContentBlock object at {block.dotted} is blank."
            block["text"].flag("empty", f"{words} Add text to the text field, and try again.")
        for member in block.among("image" if role.text == "assistant" else "toolUse reasoningContent"):
            member.flag(
                "role", f"Messages with role {role} cannot contain {member.key} blocks. Remove it and try again."
            )
        if (call := block["toolUse"]).given:
            _check_pattern(call["toolUseId"], "id", "[a-zA-Z0-9_.:-]+")
            _check_pattern(call["name"], "name", "[a-zA-Z0-9_-]+")
            if not call["input"].is_object:
                words = f"The format of the value at {call.dotted}.input is invalid."
                call["input"].flag("shape", f"{words} Provide a json object for the field and try again.")
        if block["toolResult"].given:
            _check_result(block["toolResult"], review)
        thought = block["reasoningContent"]["reasoningText"]
        if thought.given and not thought["signature"] and _is(r"anthropic\.claude", review):
            thought["signature"].flag("thinking", f"{block.dotted}.thinking.signature: Field required")
        document = block["document"]  # Inside a tool's result, the same one is taken.
        if document["format"].text == "pdf" and document["source"]["s3Location"] and _is(r"anthropic\.", review):
            document["source"].flag("media", f"{document.dotted}.source.type: Field required")
        _check_media(block, review)
    if role.text == "user" and any(block["toolResult"] for block in content):
        _check_beside_results(content, review)
    if any(block["document"] for block in content) and not any(block["text"].given for block in content):
        words = "A text block must be included when using documents. Add a text block and retry your request."
        content.flag("media", words)


def _check_beside_results(content: Node, review: Review) -> None:
    """Bedrock turns these models' results into messages of their own."""
    for block in content if _is(r"meta\.llama|writer\.palmyra|mistral\.pixtral", review) else ():
        if block.among("text image document"):
            words = "Conversation blocks and tool result blocks cannot be provided in the same turn."
            block.flag("pairing", words)


def _check_result(result: Node, review: Review) -> None:
    _check_pattern(result["toolUseId"], "id", "[a-zA-Z0-9_.:-]+")
    if result["status"].text == "error" and not result["content"]:
        words = f"The content field at {result.dotted} cannot be empty when status value is error."
        result["content"].flag("empty", words, got=result["toolUseId"].value)
    if result["status"].given and _is(r"writer\.palmyra", review):
        result["status"].flag("shape", "This model doesn't support the status field. Remove status and try again.")
    for block in result["content"]:
        for file in block.among("image") if _is(r"mistral\.pixtral|qwen\.|moonshotai\.|openai\.", review) else ():
            file.flag("media", "This model doesn't support the image field in a tool result. Remove it and try again.")
        for file in block.among("document video") if _is(r"amazon\.nova-2", review) else ():
            if file["source"]["s3Location"]:
                words = f"#/{result.dotted.replace('.', '/').removesuffix('/toolResult')}: extraneous key [toolResult]"
                file.flag("media", f"Malformed input request: {words} is not permitted")
        _check_media(block, review)


def _check_media(block: Node, review: Review) -> None:
    for file in block.among("image document video audio"):
        kind, stated = str(file.key), file["format"]
        if kind in _LACKING and _is(_LACKING[kind], review):
            words = f"This model doesn't support the {kind} content block that you provided."
            file.flag("media", f"{words} Update the content block and try again.")
        elif kind == "image" and file["source"]["s3Location"] and _is(r"anthropic\.", review):
            file["source"].flag("media", "This model doesn't support the s3Uri field. Remove s3Uri and try again.")
        elif kind in _FORMATS and stated.given and stated.text not in _FORMATS[kind]:
            _violation(stated, "media", f"satisfy enum value set: [{', '.join(_FORMATS[kind])}]")
        elif kind == "image" and file["source"]["bytes"].is_text:
            _check_image(file, review)
        elif kind == "document" and (not file["name"].matches(r"[\w\s()\[\]-]{1,200}") or "  " in file["name"].text):
            file["name"].flag(
                "name",
                "The document file name can only contain alphanumeric characters, whitespace characters, hyphens, "
                "parentheses, and square brackets. The name can't contain more than one consecutive whitespace "
                "character.",
            )


def _check_image(file: Node, review: Review) -> None:
    data = file["source"]["bytes"].text
    image = media.inline(data, f"image/{file['format']}")
    if image.type != image.stated:
        words = f"The detected file MIME type {image.type} does not match the expected type {image.stated}."
        file["format"].flag("media", f"{words} Reformat your input and try again.")
    elif len(data) > _MAX_IMAGE and _is(r"anthropic\.", review):
        file.flag(
            "media", f"{file.dotted}.source.base64: image exceeds 5 MB maximum: {len(data)} bytes > {_MAX_IMAGE} bytes"
        )
    elif image.longest_side > 8000:
        words = "At least one of the image dimensions exceed max allowed size: 8000 pixels"
        file.flag("media", words, got=image.longest_side)


def _check_order(review: Review) -> None:
    messages = list(review.body["messages"])
    if not messages:
        return
    model = claude.claude_of(review.model)
    if messages[0]["role"].text == "assistant" and not model:
        words = "A conversation must start with a user message. Try again with a conversation that starts with a user"
        messages[0]["role"].flag("role", f"{words} message.")
    is_prefill = messages[-1]["role"].text == "assistant" and not any(
        each["toolUse"] for each in messages[-1]["content"]
    )
    if is_prefill and model and not model.takes_prefill:
        words = "This model does not support assistant message prefill. The conversation must end with a user message."
        messages[-1]["role"].flag("role", words)


def _check_pairing(messages: Node) -> None:
    calls: dict[str, Node] = {}
    spoken = (message for message in messages if message["role"].text != "system")
    for _, group in groupby(spoken, lambda message: message["role"].text):
        blocks = [block for message in group for block in message["content"]]
        results = [block["toolResult"]["toolUseId"] for block in blocks if block["toolResult"].given]
        own = {block["toolUse"]["toolUseId"].text: block["toolUse"] for block in blocks if block["toolUse"].given}
        for name in results:
            if name.text not in calls and name.text not in own:
                words = f"The number of toolResult blocks at messages.{name.keys_from()[1]}.content exceeds the number"
                name.flag("pairing", f"{words} of toolUse blocks of previous turn.")
        for name in repeats(results):
            words = f"The toolResult blocks at messages.{name.keys_from()[1]}.content contain duplicate Ids: {name}"
            name.flag("pairing", words)
        answered = {name.text for name in results}
        _flag_unanswered({name: call for name, call in calls.items() if name not in answered})
        calls = {name: call for name, call in own.items() if name not in answered and call.type != "server_tool_use"}
    _flag_unanswered(calls)


def _flag_unanswered(calls: dict[str, Node]) -> None:
    if calls:
        call = next(iter(calls.values()))
        index = int(call.keys_from()[1]) + 1
        call.flag(
            "pairing", f"Expected toolResult blocks at messages.{index}.content for the following Ids: {listed(calls)}"
        )


def _check_cache_points(review: Review) -> None:
    """Evidence: Bedrock's prompt caching guide."""
    body = review.body
    holders = (*body["toolConfig"]["tools"], *body["system"], *_every_block(body))
    points = [holder["cachePoint"] for holder in holders if holder["cachePoint"].given]
    if _is(r"anthropic\.claude", review):
        claude.check_cache_marks(points)
    for point in points if _is(r"amazon\.nova", review) else ():
        if point.keys_from()[0] == "toolConfig":
            words = f"#/toolConfig/tools/{point.keys_from()[2]}: extraneous key [cachePoint] is not permitted"
            point.flag("cache", f"Malformed input request: {words}, please reformat your input and try again.")
