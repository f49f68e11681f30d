"""What each API is documented or known to refuse in a request. It shares no code with the request builders."""

import json
import re

WORD = r"[a-zA-Z0-9_-]"


class Refused(AssertionError):
    """The API would answer with a 400."""


def check_request(dialect, body, vendor=None, *, model=None):
    """Raise Refused if the body breaks a rule. `vendor` is a name; `model` is for Gemini, whose body has none."""
    body = json.loads(json.dumps(body, allow_nan=False))
    if dialect == "gemini":
        _gemini(body, model)
        return
    need(body.get("model") and body.get("stream") is True, "a model and stream: true are required")
    need(body.get("tools") != [], "tools may not be empty")
    need("tool_choice" not in body or "tools" in body, "tool_choice needs tools")
    if dialect == "openai-chat":
        _chat(body, vendor)
    else:
        {"anthropic": _anthropic, "openai-responses": _responses}[dialect](body)


def need(holds, rule, culprit=None):
    if not holds:
        raise Refused(rule if culprit is None else f"{rule}: {str(culprit)[:300]}")


def _matches(pattern, value, what):
    need(isinstance(value, str) and re.fullmatch(pattern, value), f"{what} must match {pattern}", repr(value))


def _unique(values, what):
    need(len(values) == len(set(values)), f"{what} must be unique", values)


def _only(keys, holder):
    need(set(holder) <= set(keys.split()), "extra inputs are not permitted", holder)


def _object_text(text):
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    need(isinstance(value, dict), "arguments must be a JSON object", repr(text))


def _strict_schema(node, *, all_required):
    need(not {"oneOf", "default", "minLength", "maxLength"} & set(node), "unsupported schema keyword", node)
    need(all_required or not {"minimum", "maximum", "maxItems"} & set(node), "unsupported schema keyword", node)
    need("$ref" not in node or len(node) == 1, "$ref may have no siblings", node)
    if node.get("type") == "object":
        need(node.get("additionalProperties") is False, "objects must be closed", node)
        need(not all_required or set(node["required"]) == set(node["properties"]), "all must be required", node)
    children = [*node.get("properties", {}).values(), *node.get("$defs", {}).values(), *node.get("anyOf", ())]
    for child in children + ([node["items"]] if "items" in node else []):
        _strict_schema(child, all_required=all_required)


def _openai_format(json_schema):
    _matches(WORD + "{1,64}", json_schema.get("name"), "a format's name")
    need(json_schema["schema"].get("type") == "object", "an output schema must be an object")
    if json_schema.get("strict"):
        _strict_schema(json_schema["schema"], all_required=True)


def _blocks(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _anthropic(body):
    messages = body["messages"]
    need(type(body.get("max_tokens")) is int and body["max_tokens"] > 0, "max_tokens is required")
    need(messages and messages[0]["role"] == "user", "the first message must be the user's")
    waiting, ids = [], []
    for message in messages:
        _only("role content", message)
        need(message["role"] in ("user", "assistant"), "unexpected role", message["role"])
        blocks = _blocks(message)
        need(blocks, "messages must have content")
        for block in blocks:
            _anthropic_block(block, message["role"])
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        need(sorted(results) == sorted(waiting), "each tool_use needs one tool_result in the next message", waiting)
        need(all(block["type"] == "tool_result" for block in blocks[: len(results)]), "results must come first")
        need(not blocks[-1]["type"].endswith("thinking"), "the final block cannot be thinking")
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        ids += [block["id"] for block in blocks if block["type"].endswith("tool_use")]
    need(not waiting, "each tool_use needs one tool_result in the next message", waiting)
    _unique(ids, "tool_use ids")
    last = _blocks(messages[-1])[-1]
    if messages[-1]["role"] == "assistant" and last["type"] == "text":
        need(last["text"] == last["text"].rstrip(), "final assistant content cannot end with whitespace")
    spoke = max(i for i, m in enumerate(messages) if m["role"] == "user" and _blocks(m)[-1]["type"] != "tool_result")
    _anthropic_server_calls(messages, spoke)
    _anthropic_settings(body, messages[spoke + 1 :])


def _anthropic_block(block, role):
    kind = block["type"]
    if kind == "text":
        _only("type text citations cache_control", block)
        need(block["text"].strip(), "text blocks must contain non-whitespace text")
    elif kind == "thinking":
        _only("type thinking signature", block)
        need(role == "assistant" and block.get("signature"), "thinking needs a signature")
    elif kind == "redacted_thinking":
        _only("type data", block)
    elif kind.endswith("tool_use"):
        _matches(WORD + "+", block["id"], "a tool_use id")
        _matches(WORD + "{1,128}", block["name"], "a tool's name")
        need(role == "assistant" and isinstance(block["input"], dict), "input must be an object", block)
    elif kind == "tool_result":
        _only("type tool_use_id content is_error cache_control", block)
        need(block.get("content") or not block.get("is_error"), "content cannot be empty if is_error is true")
        for inner in _blocks(block) if block.get("content") else ():
            need(inner["type"] == "text" or not block.get("is_error"), "an error's content must all be text")
            _anthropic_block(inner, role)
    elif kind in ("image", "document"):
        types = "image/(jpeg|png|gif|webp)" if kind == "image" else "application/pdf"
        need(role == "user", "only the user sends media")
        if block["source"]["type"] == "base64":
            _matches(types, block["source"]["media_type"], "a media type")
    else:
        need(role == "assistant" and kind not in ("reasoning", "refusal", "native"), "unknown block type", block)


def _anthropic_server_calls(messages, spoke):
    unanswered = {}
    for index, message in enumerate(messages):
        for block in _blocks(message):
            if block["type"].endswith("_tool_use"):
                unanswered[block["id"]] = index
            elif block["type"].endswith("_tool_result"):
                need(unanswered.pop(block["tool_use_id"], None) is not None, "a server result needs its call", block)
    need(all(index > spoke for index in unanswered.values()), "a server call needs its result", unanswered)


def _anthropic_settings(body, turn):
    for block in _blocks({"content": body.get("system", [])}):
        _anthropic_block(block, "system")
    for tool in body.get("tools", ()):
        need("type" in tool or tool["input_schema"].get("type") == "object", "input_schema must be an object", tool)
    need(json.dumps(body).count('"cache_control":') <= 4, "at most 4 blocks may have cache_control")
    if "format" in body.get("output_config", {}):
        _strict_schema(body["output_config"]["format"]["schema"], all_required=False)
    thinking = body.get("thinking", {})
    if thinking.get("type") in ("enabled", "adaptive"):
        need(body.get("temperature", 1) == 1, "temperature may only be 1 when thinking")
    if thinking.get("type") == "enabled":
        need(1024 <= thinking["budget_tokens"] < body["max_tokens"], "the budget must be from 1024 to max_tokens")
        need(body.get("tool_choice", {}).get("type") not in ("any", "tool"), "thinking may not force a tool")
        if any(message["role"] == "user" for message in turn):
            need(_blocks(turn[0])[0]["type"].endswith("thinking"), "a turn with tools must start with thinking")


def _chat(body, vendor):
    messages = body["messages"]
    need(messages, "messages may not be empty")
    waiting, ids, previous = [], [], None
    for message in messages:
        role = message["role"]
        need(role in ("system", "developer", "user", "assistant", "tool"), "unexpected role", role)
        if role == "tool":
            need(message["tool_call_id"] in waiting, "a tool message must answer a call just before it", message)
            need(all(part["type"] == "text" for part in _blocks(message)), "a tool message holds only text")
            waiting.remove(message["tool_call_id"])
        else:
            need(not waiting, "each call needs a tool message", waiting)
            waiting = _chat_message(message, vendor)
            ids += waiting
        if vendor == "mistral":
            need((previous, role) != ("tool", "user"), "unexpected role user after role tool")
            need(role != "system" or previous in (None, "system", "user"), "unexpected role system")
        previous = role
    need(not waiting, "each call needs a tool message", waiting)
    _unique(ids, "call ids")
    if vendor == "mistral":
        need(previous != "assistant" or messages[-1].get("prefix"), "the last message must be a user's or a tool's")
        need("stream_options" not in body, "extra inputs are not permitted", "stream_options")
    need(vendor != "openai" or "max_tokens" not in body, "use max_completion_tokens")
    if body.get("response_format", {}).get("type") == "json_schema":
        need(vendor != "deepseek", "this response_format type is unavailable")
        _openai_format(body["response_format"]["json_schema"])


def _chat_message(message, vendor):
    calls = message.get("tool_calls")
    need(calls != [], "tool_calls may not be empty")
    need(message.get("content") or calls, "a message needs content or tool_calls", message)
    for part in _blocks(message) if message.get("content") else ():
        kinds = "text|refusal|thinking" if message["role"] == "assistant" else "text|image_url|input_audio|file|doc.*"
        _matches(kinds, part["type"], "a part's type")
    for call in calls or ():
        _matches("[a-zA-Z0-9]{9}" if vendor == "mistral" else ".{1,40}", call["id"], "a call's id")
        _matches(WORD + "{1,64}", call[call["type"]]["name"], "a tool's name")
        if call["type"] == "function":
            _object_text(call["function"]["arguments"])
    if calls and vendor in ("deepseek", "moonshot"):
        need(message.get("reasoning_content"), "reasoning_content is missing in a message with calls")
    return [call["id"] for call in calls or ()]


def _responses(body):
    items = body["input"]
    need(items, "input may not be empty")
    _unique([item["id"] for item in items if item.get("id")], "item ids")
    waiting, ids = {}, []
    for item, following in zip(items, [*items[1:], {"role": "user"}], strict=True):
        kind = item.get("type", "message")
        if kind == "message":
            _responses_message(item)
        elif kind == "reasoning":
            need("summary" in item, "reasoning needs a summary")
            need(body.get("store", True) or item.get("encrypted_content") or item.get("content"), "item not found")
            led_to = following.get("role", "assistant") == "assistant" and "call_output" not in following.get(
                "type", ""
            )
            need(led_to, "reasoning needs its following item")
        elif kind.endswith("_call_output"):
            need(waiting.pop(item["call_id"], "") + "_output" == kind, "no call found for this output", item)
        elif kind.endswith("_call") and item.get("call_id") and kind != "tool_search_call":
            _matches(".{1,64}", item["call_id"], "a call_id")
            waiting[item["call_id"]] = kind
            ids.append(item["call_id"])
        if kind == "function_call":
            _matches(WORD + "{1,64}", item["name"], "a tool's name")
            _object_text(item["arguments"])
    need(not waiting, "no output found for a call", waiting)
    _unique(ids, "call ids")
    if "format" in body.get("text", {}):
        _openai_format(body["text"]["format"])


def _responses_message(item):
    need(item["role"] in ("system", "developer", "user", "assistant"), "unexpected role", item["role"])
    need(item["content"], "a message needs content", item)
    kinds = "output_text|refusal" if item["role"] == "assistant" else "input_(text|image|file)"
    for part in () if isinstance(item["content"], str) else item["content"]:
        _matches(kinds, part["type"], "a part's type")


def _gemini(body, model):
    _only("contents systemInstruction generationConfig tools toolConfig safetySettings cachedContent labels", body)
    contents = body["contents"]
    need(contents and contents[0]["role"] == "user", "the first content must be the user's")
    waiting, previous = [], None
    for content in contents:
        parts = content["parts"]
        need(content["role"] in ("user", "model") and parts, "a content needs a role and parts", content)
        for part in parts:
            need(len(set(part) - {"thought", "thoughtSignature"}) == 1, "a part holds one kind of data", part)
        need(parts != [{"text": ""}], "a content may not be only empty text")
        responses = [part["functionResponse"] for part in parts if "functionResponse" in part]
        need([(r["name"], r.get("id")) for r in responses] == waiting, "responses must match the calls", waiting)
        need(len(responses) in (0, len(parts)), "responses must be as many as the content's parts")
        need(all(isinstance(response["response"], dict) for response in responses), "a response must be an object")
        calls = [part for part in parts if "functionCall" in part]
        if calls:
            need((previous, content["role"]) == ("user", "model"), "calls must come straight after a user content")
            need(not (model or "").startswith("gemini-3") or calls[0].get("thoughtSignature"), "missing signature")
        for call in (part["functionCall"] for part in calls):
            _matches(r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,63}", call["name"], "a function's name")
            need(isinstance(call.get("args", {}), dict), "args must be an object", call)
        waiting = [(part["functionCall"]["name"], part["functionCall"].get("id")) for part in calls]
        previous = content["role"]
    need(not waiting, "responses must match the calls", waiting)
    thinking = body.get("generationConfig", {}).get("thinkingConfig", {})
    need(not {"thinkingBudget", "thinkingLevel"} <= set(thinking), "set a thinking budget or a level, not both")
