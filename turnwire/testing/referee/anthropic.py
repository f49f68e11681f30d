"""What Anthropic's Messages API refuses. A rule with no other evidence beside it quotes the API's refusal."""

from collections.abc import Iterator
from itertools import groupby

from turnwire.testing.referee import claude, media, schemas
from turnwire.testing.referee.review import Kind, Node, Review, listed, repeats

_HOSTS = ("anthropic", "vertex", "bedrock", "bedrock-mantle", "azure", "foundry")
"""Others that speak this dialect translate it, and take much that Anthropic does not."""
_FOREIGN_FIELDS = (
    "frequency_penalty presence_penalty logit_bias logprobs top_logprobs max_completion_tokens max_output_tokens n "
    "parallel_tool_calls reasoning reasoning_effort response_format seed stop stream_options user"
)
"""The API refuses any field that it does not know. These are the ones that are sure never to be its own."""
_FOREIGN_BLOCKS = (
    *("image_url", "input_text", "input_image", "input_file", "input_audio", "output_text", "audio", "video", "file"),
    *("reasoning", "refusal", "native", "tool_call", "function_call", "function_call_output"),
)
_REQUIRED = {
    "text": "text",
    "image": "source",
    "document": "source",
    "thinking": "thinking signature",
    "redacted_thinking": "data",
    "tool_use": "id name input",
    "server_tool_use": "id name",
    "tool_result": "tool_use_id",
}
_FOREIGN_KEYS = {
    "text": "id index annotations signature parsed_output",
    "thinking": "id index text cache_control",
    "redacted_thinking": "id index cache_control",
    "tool_use": "index text partial_json arguments",
    "tool_result": "id name",
}
_THINKING = ("thinking", "redacted_thinking")
_MAX_IMAGE = 5 * 2**20


def check(review: Review) -> None:
    body = review.body
    if not body["messages"].is_list:
        _fault(body["messages"], "shape", "Input should be a valid list" if "messages" in body else "Field required")
    elif not body["messages"] and not body["thread"]:
        _fault(body["messages"], "empty", "at least one message is required")
    if review.vendor not in _HOSTS:
        return
    _check_fields(review)
    _check_betas(review)
    _check_settings(review)
    _check_tools(review)
    for block in body["system"]:
        _check_block(block, "system")
    if body["system"].is_list and _is_blank(body["system"]):
        _fault(body["system"], "empty", "text content blocks must contain non-whitespace text")
    for message in body["messages"]:
        _check_message(message, is_last=message.key == len(body["messages"]) - 1)
    _check_system_messages(review)
    _check_ending(review)
    if not body["thread"]:  # The API holds the start of a thread's history.
        _check_pairing(body["messages"])
        _check_server_calls(body["messages"])
    _check_images(review)
    _check_cache_marks(body)


def _fault(node: Node, kind: Kind, words: str) -> None:
    node.flag(kind, f"{node.dotted}: {words}")


def _check_fields(review: Review) -> None:
    body = review.body
    if not review.model and review.vendor == "anthropic" and "anthropic_version" not in body:
        _fault(body["model"], "shape", "Field required")
    if body["max_tokens"].number is None and not body["resumption"]:
        words = "Input should be a valid integer" if body["max_tokens"].given else "Field required"
        _fault(body["max_tokens"], "shape", words)
    elif body["max_tokens"].below(0):  # Zero only warms the cache.
        _fault(body["max_tokens"], "setting", "Input should be greater than or equal to 0")
    for field in body.among(_FOREIGN_FIELDS):
        _fault(field, "setting", "Extra inputs are not permitted")
    for field in body.among("temperature top_p top_k"):
        if field.number is None:
            _fault(field, "shape", "Input should be a valid number")
        elif field.key != "top_k" and field.outside(0, 1) and field.number != -1:
            _fault(field, "setting", "range: 0..1")
    for field in body.among("stop_sequences tools"):
        if not field.is_list:
            _fault(field, "shape", "Input should be a valid list")
    for field in body.among("tool_choice thinking output_config metadata"):
        if not field.is_object:
            _fault(field, "shape", "Input should be a valid dictionary or object to extract fields from")
    for sequence in body["stop_sequences"]:
        if not sequence.text.strip():
            sequence.flag("setting", "stop_sequences: each stop sequence must contain non-whitespace")


def _check_betas(review: Review) -> None:
    """Evidence: Anthropic's SDK has these fields only in its beta types."""
    if review.headers is None or review.vendor != "anthropic":
        return
    body, flags = review.body, review.headers.get("anthropic-beta", "")
    for field, flag in ((body["thinking"]["block_binding"], "thinking-binding"), (body["mcp_servers"], "mcp-client")):
        if field and flag not in flags:
            field.flag("setting", f"{field.dotted}: Extra inputs are not permitted", got=f"no {flag} beta flag")


def _check_settings(review: Review) -> None:
    body = review.body
    choice = body["tool_choice"]["type"]
    settings = claude.ClaudeSettings(
        max_tokens=body["max_tokens"],
        temperature=body["temperature"],
        top_p=body["top_p"],
        top_k=body["top_k"],
        thinking=body["thinking"],
        effort=body["output_config"]["effort"],
        forced=choice if choice.text in ("any", "tool") else None,
    )
    claude.check_settings(settings, review.model)
    may_interleave = review.headers is None or "interleaved-thinking" in review.headers.get("anthropic-beta", "")
    if not (body["tools"] and may_interleave):
        claude.check_budget(settings)


def _check_tools(review: Review) -> None:
    body, tools = review.body, review.body["tools"]
    enforced = []
    for tool in tools:
        if tool.type == "function":
            _fault(tool, "tool", "Input tag 'function' found using 'type' does not match any of the expected tags")
        elif tool.type in ("", "custom"):
            _check_tool(tool)
            enforced += [tool["input_schema"]] if tool["strict"] else []
    for name in repeats(tool["name"] for tool in tools):
        name.flag("name", "tools: Tool names must be unique.")
    if tools and all(tool["defer_loading"] for tool in tools):
        tools.flag("tool", "At least one tool must have defer_loading=false. All tools cannot be deferred.")
    if len(enforced) > 20:
        words = f"Too many strict tools ({len(enforced)}). The maximum number of strict tools supported is 20."
        tools.flag("schema", words)
    for output in (body["output_config"]["format"], body["output_format"]):
        if output["schema"].is_object:
            enforced.append(output["schema"])
            for place, words in schemas.claude_strict_faults(output["schema"]):
                place.flag("schema", f"{output.dotted}.schema: {words}")
            _check_no_citations(body)
    model = claude.claude_of(review.model)
    if model and model.version < (5, 6):  # The limits are on the page for "Claude 5.5 and earlier".
        for place, words in schemas.claude_complexity_faults(enforced):
            place.flag("schema", words)
    if enforced and model and not model.enforces_schemas:
        feature = "strict tools" if enforced[0].key == "input_schema" else "output format"
        enforced[0].flag("schema", f"'{review.model}' does not support {feature}.")
    _check_choice(body)


def _check_tool(tool: Node) -> None:
    place, schema = f"{tool.dotted}.custom", tool["input_schema"]
    if not tool["name"].matches("[a-zA-Z0-9_-]{1,128}"):
        tool["name"].flag("name", f"{place}.name: String should match pattern '^[a-zA-Z0-9_-]{{1,128}}$'")
    if not schema.is_object:
        schema.flag("schema", f"{place}.input_schema: Field required")
        return
    for node, words in schemas.claude_tool_faults(schema):
        node.flag("schema", f"{place}.input_schema{words}")
    for node, words in schemas.claude_strict_faults(schema) if tool["strict"] else ():
        node.flag("schema", f"{place}: {words}")


def _check_no_citations(body: Node) -> None:
    for block in _every_block(body):
        if block.type == "document" and block["citations"]["enabled"]:
            block["citations"].flag("setting", "Citations cannot be enabled when output format is set.")


def _check_choice(body: Node) -> None:
    choice = body["tool_choice"]
    if choice.type in ("required", "function"):
        words = f"Input tag '{choice.type}' found using 'type' does not match any of the expected tags"
        _fault(choice, "tool", f"{words}: 'auto', 'any', 'tool', 'none'")
    if choice.type == "none" and choice["disable_parallel_tool_use"].given:
        words = "tool_choice.none.disable_parallel_tool_use: Extra inputs are not permitted"
        choice["disable_parallel_tool_use"].flag("tool", words)
    if body["mcp_servers"] or any(block.type == "tool_addition" for block in _every_block(body)):
        return
    if choice.type in ("any", "tool") and not body["tools"]:
        choice.flag("tool", f"tool_choice.{choice.type} may only be specified while providing tools")
    elif choice.type == "tool" and all(tool["name"].text not in ("", choice["name"].text) for tool in body["tools"]):
        choice["name"].flag("tool", f"Tool '{choice['name']}' not found in provided tools")


def _check_message(message: Node, *, is_last: bool) -> None:
    role, content = message["role"], message["content"]
    if role.text not in ("user", "assistant", "system"):
        role.flag("role", f'messages: Unexpected role "{role}". Allowed roles are "user" or "assistant"')
    for field in message.among("name tool_calls tool_call_id id"):
        _fault(field, "shape", "Extra inputs are not permitted")
    if role.text == "system" and message["output_config"]:
        return
    may_be_empty = is_last and role.text == "assistant"
    if not (content.is_text or content.is_list):
        _fault(content, "shape", "Input should be a valid list" if "content" in message else "Field required")
    elif not content and not may_be_empty:
        words = "all messages must have non-empty content except for the optional final assistant message"
        _fault(message, "empty", words)
    elif _is_blank(content):
        content.flag("empty", "messages: text content blocks must contain non-whitespace text")
    for block in content:
        _check_block(block, role.text)
    if role.text == "assistant" and content.is_list and content and (last := [*content][-1]).type in _THINKING:
        last.flag("thinking", f"{message.dotted}: The final block in an assistant message cannot be `thinking`.")


def _is_blank(content: Node) -> bool:
    """A blank block is taken beside others: the API itself writes them between citations."""
    return content.text.isspace() or (bool(len(content)) and all(block["text"].text.isspace() for block in content))


def _check_block(block: Node, role: str) -> None:
    kind = block.type
    if not kind:
        _fault(block["type"], "shape", "Field required")
    elif kind in _FOREIGN_BLOCKS:
        _fault(block, "shape", f"Input tag '{kind}' found using 'type' does not match any of the expected tags")
    for key in _REQUIRED.get(kind, "").split():
        if not block[key].given:
            block[key].flag("shape", f"{block.dotted}.{kind}.{key}: Field required")
    for field in block.among(_FOREIGN_KEYS.get(kind, "")):
        field.flag("shape", f"{block.dotted}.{kind}.{field.key}: Extra inputs are not permitted")
    if (role == "user" and kind in ("tool_use", *_THINKING)) or (role == "assistant" and kind == "tool_result"):
        other = "assistant" if role == "user" else "user"
        _fault(block, "role", f"`{kind}` blocks can only be in `{other}` messages")
    if role == "assistant" and kind == "image":
        _fault(block, "role", "'image' blocks are not permitted within assistant turns.")
    match kind:
        case "text" if block["text"].value == "":
            block["text"].flag("empty", f"{block.keys_from()[0]}: text content blocks must be non-empty")
        case "thinking" if block["signature"].value == "":
            _fault(block, "thinking", "Invalid `signature` in `thinking` block")
        case "tool_use":
            _check_call(block)
        case "server_tool_use" if not block["id"].matches("srvtoolu_[a-zA-Z0-9_]+"):
            words = "String should match pattern '^srvtoolu_[a-zA-Z0-9_]+$'"
            block["id"].flag("id", f"{block.dotted}.server_tool_use.id: {words}")
        case "tool_result":
            _check_result(block)
        case "document":
            _check_document(block)


def _check_call(block: Node) -> None:
    place = f"{block.dotted}.tool_use"
    if block["id"].given and not block["id"].matches("[a-zA-Z0-9_-]+"):
        block["id"].flag("id", f"{place}.id: String should match pattern '^[a-zA-Z0-9_-]+$'")
    if block["name"].given and not 0 < len(block["name"].text) <= 200:
        block["name"].flag("name", f"{place}.name: String should have from 1 to 200 characters")
    if block["input"].given and not block["input"].is_object:
        block["input"].flag("shape", f"{place}.input: Input should be a valid dictionary")


def _check_result(block: Node) -> None:
    place, content = f"{block.dotted}.tool_result", block["content"]
    if content.given and not (content.is_text or content.is_list):
        content.flag("shape", f"{place}.content: Input should be a valid string or a valid list")
    if block["is_error"] and not content:
        block.flag("empty", f"{place}: content cannot be empty if `is_error` is true", got=block["tool_use_id"].value)
    for inner in content:
        if block["is_error"] and inner.type != "text":
            inner.flag("media", f"{place}: all content must be type `text` if `is_error` is true", got=inner.type)
        if inner.type != "tool_result":
            _check_block(inner, "user")


def _check_document(block: Node) -> None:
    source = block["source"]
    stated = source["media_type"]
    expected = {"base64": "application/pdf", "text": "text/plain"}.get(source.type)
    place = f"{block.dotted}.document.source.{source.type}"
    if expected and stated.text != expected:
        stated.flag("media", f"{place}.media_type: Input should be '{expected}'")
    elif source.type == "base64":
        file = media.inline(source["data"].text, expected or "")
        if not file.data or file.type != expected:
            source.flag("media", f"{place}.data: The PDF specified was not valid.", got=file.real)


def _check_images(review: Review) -> None:
    """Evidence for the limits: Anthropic's vision guide."""
    blocks = [block for block in _every_block(review.body) if block.type == "image"]
    if (model := claude.claude_of(review.model)) and len(blocks) > model.max_images:
        blocks[-1].flag("media", f"too much media: 0 document pages + {len(blocks)} images > {model.max_images}")
    longest, scope = (2000, " for many-image requests") if len(blocks) > 20 else (8000, "")
    for block in blocks:
        source = block["source"]
        if source.type == "url" and not source["url"].text.startswith("https://"):
            source["url"].flag("media", "Only HTTPS URLs are supported.")
        if source.type != "base64":
            continue
        place = f"{block.dotted}.image.source.base64"
        image, size = media.inline(source["data"].text, source["media_type"].text), len(source["data"].text)
        if image.stated not in media.WEB_IMAGES:
            words = "Input should be 'image/jpeg', 'image/png', 'image/gif' or 'image/webp'"
            source["media_type"].flag("media", f"{place}.media_type: {words}")
        elif not image.data:
            source.flag("media", f"{place}: {'invalid base64 data' if size else 'image cannot be empty'}")
        elif image.type != image.stated:
            words = f"Image does not match the provided media type {image.stated}"
            source.flag("media", f"{place}.data: {words}", got=image.type)
        elif size > _MAX_IMAGE:
            source.flag("media", f"{place}: image exceeds 5 MB maximum: {size} bytes > {_MAX_IMAGE} bytes")
        elif image.is_junk:
            source.flag("media", "Could not process image", got=image.description)
        elif image.longest_side > longest:
            words = f"At least one of the image dimensions exceed max allowed size{scope}: {longest} pixels"
            source.flag("media", f"{place}.data: {words}", got=image.longest_side)


def _check_system_messages(review: Review) -> None:
    """Evidence: Anthropic's guide to mid-conversation system messages."""
    messages, model = list(review.body["messages"]), claude.claude_of(review.model)
    roles = [message["role"].text for message in messages]
    for index, message in enumerate(messages):
        if roles[index] != "system" or not message["content"]:
            continue
        if index == 0:
            _fault(message, "role", "use the top-level 'system' parameter for the initial system prompt")
        elif model and not model.takes_system_messages:
            message["role"].flag("role", "role 'system' is not supported on this model")
        elif roles[index + 1 : index + 2] == ["user"]:
            _fault(message, "role", "role 'system' must precede an 'assistant' message or end the array")
        elif roles[index - 1] == "assistant" and not _has_server_blocks(messages[index - 1]):
            words = (
                "role 'system' must follow a 'user' message or an 'assistant' message ending in a server tool result"
            )
            _fault(message, "role", words)


def _has_server_blocks(message: Node) -> bool:
    return any(block.type not in ("text", "tool_use", *_THINKING) for block in message["content"])


def _check_ending(review: Review) -> None:
    """An assistant message at the end is a prefill, unless it resumes a turn that the API paused."""
    if not len(review.body["messages"]):
        return
    *_, last = review.body["messages"]
    if last["role"].text != "assistant" or not last["content"] or _has_server_blocks(last):
        return
    text = [*last["content"]][-1]["text"] if last["content"].is_list else last["content"]
    if text.text[-1:].isspace():
        text.flag("empty", "messages: final assistant content cannot end with trailing whitespace")
    if text.is_text and (model := claude.claude_of(review.model)) and not model.takes_prefill:
        words = "This model does not support assistant message prefill. The conversation must end with a user message."
        last.flag("role", words)


def _turns(messages: Node) -> Iterator[tuple[str, list[Node]]]:
    """Give each role's blocks. The API joins neighbours of one role, and a string counts as a block."""
    spoken = (message for message in messages if message["role"].text != "system")
    for role, group in groupby(spoken, lambda message: message["role"].text):
        contents = [message["content"] for message in group]
        yield role, [block for content in contents for block in (content if content.is_list else [content])]


def _check_pairing(messages: Node) -> None:
    calls: dict[str, Node] = {}
    for _, blocks in (*_turns(messages), ("user", [])):
        answered, leads = set(), True
        for block in blocks:
            leads = leads and block.type == "tool_result"
            if block.type != "tool_result":
                continue
            if (name := block["tool_use_id"]).text not in calls:
                name.flag(
                    "pairing",
                    f"{block.dotted}: unexpected `tool_use_id` found in `tool_result` blocks: {name}. "
                    "Each `tool_result` block must have a corresponding `tool_use` block in the previous message.",
                )
            elif name.text in answered:
                words = f"each tool_use must have a single result. Found multiple `tool_result` blocks with id: {name}"
                _fault(block, "pairing", words)
            elif leads:  # The tool use guide: results come first in their message.
                answered.add(name.text)
        if unanswered := [name for name in calls if name not in answered]:
            call = calls[unanswered[0]]
            call.flag(
                "pairing",
                f"messages.{call.keys_from()[1]}: `tool_use` ids were found without `tool_result` blocks immediately "
                f"after: {listed(unanswered)}. Each `tool_use` block must have a corresponding `tool_result` block in "
                "the next message.",
            )
        calls = {block["id"].text: block for block in blocks if block.type == "tool_use"}
    for name in repeats(block["id"] for each in messages for block in each["content"] if block.type == "tool_use"):
        name.flag("id", f"{name.dotted.removesuffix('.id')}: `tool_use` ids must be unique")


def _check_server_calls(messages: Node) -> None:
    """A call that the API runs may wait for its result only until the user speaks again."""
    waiting: dict[str, Node] = {}
    for role, blocks in _turns(messages):
        if role == "user" and not any(block.type == "tool_result" for block in blocks):
            for call in waiting.values():
                tool = call["name"].text if call.type == "server_tool_use" else "mcp"
                words = f"tool use with id `{call['id']}` was found without a corresponding `{tool}_tool_result` block"
                call.flag("pairing", f"messages.{call.keys_from()[1]}: `{call['name']}` {words}")
            waiting.clear()
        for block in blocks if role == "assistant" else ():
            if block.type in ("server_tool_use", "mcp_tool_use"):
                waiting[block["id"].text] = block
            elif block.type.endswith("_tool_result") and waiting.pop(block["tool_use_id"].text, None) is None:
                kind = block["type"]
                words = (
                    f"unexpected `tool_use_id` found in `{kind}` blocks: {block['tool_use_id']}. Each `{kind}` block"
                )
                _fault(block, "pairing", f"{words} must have a corresponding `server_tool_use` block before it.")


def _every_block(body: Node) -> Iterator[Node]:
    for message in body["messages"]:
        for block in message["content"]:
            yield from block["content"] if block.type == "tool_result" else ()
            yield block


def _check_cache_marks(body: Node) -> None:
    """Evidence: Anthropic's prompt caching guide."""
    marked = [each for each in (*body["tools"], *body["system"], *_every_block(body)) if each["cache_control"]]
    for holder in marked:
        if holder["defer_loading"]:
            words = f"Tool '{holder['name']}' cannot have both defer_loading=true and cache_control set."
            holder["cache_control"].flag("cache", f"{words} Tools with defer_loading cannot use prompt caching.")
    marks = [holder["cache_control"] for holder in marked]
    # The request's own mark goes on its last block, and takes no slot if that block has one.
    if body["cache_control"] and not any(block["cache_control"] for block in [*_every_block(body)][-1:]):
        marks.append(body["cache_control"])
    claude.check_cache_marks(marks)
