"""Telling a request's dialect from its body, and its vendor from the host that it is sent to."""

from typing import Any

from turnwire.testing.referee.review import Node

_REPLY_FIELDS = "type object choices candidates output"
_ANTHROPIC_MARKS = "system anthropic_version stop_sequences output_config cache_control mcp_servers"
_CHAT_MARKS = "max_completion_tokens response_format stream_options reasoning_effort stop seed n"
_VENDOR_BY_DOMAIN = {
    "aiplatform.googleapis.com": "vertex",
    "baseten.co": "baseten",
    "cerebras.ai": "cerebras",
    "deepseek.com": "deepseek",
    "fireworks.ai": "fireworks",
    "groq.com": "groq",
    "huggingface.co": "hf-router",
    "mistral.ai": "mistral",
    "moonshot.ai": "moonshot",
    "moonshot.cn": "moonshot",
    "openai.azure.com": "azure",
    "openrouter.ai": "openrouter",
    "together.ai": "together",
    "together.xyz": "together",
    "api.x.ai": "xai",
}


def dialect_of(body: Any) -> str | None:
    """Name the dialect of a request's body, or give None if it is no request."""
    root = Node(body, [])
    if root.among(_REPLY_FIELDS):
        return None
    if "contents" in root:
        return "gemini"
    if "messages" not in root:
        return "openai-responses" if "input" in root else None
    messages = list(root["messages"])
    blocks = [block for message in messages for block in message["content"]]
    is_untagged = bool(blocks) and not any(block.type for block in blocks) and "model" not in root
    if is_untagged or root.among("modelId inferenceConfig toolConfig additionalModelRequestFields"):
        return "converse"
    # A faulty request may have the marks of both, so they are counted.
    model = root["model"].text
    anthropic = [
        root.among(_ANTHROPIC_MARKS),
        any("input_schema" in tool for tool in root["tools"]),
        any(block.type in ("tool_use", "tool_result") or "source" in block for block in blocks),
    ]
    chat = [
        root.among(_CHAT_MARKS),
        any("function" in tool for tool in root["tools"]),
        any(message["role"].text in ("tool", "developer") or "tool_calls" in message for message in messages),
        any(block.type == "image_url" for block in blocks),
    ]
    lead = sum(map(bool, anthropic)) - sum(map(bool, chat)) + (1.5 if model.startswith("claude") else -0.5)
    return "anthropic" if lead > 0 else "openai-chat"


def vendor_at(host: str) -> str | None:
    """Name the vendor behind a host, unless it is a dialect's maker or is unknown."""
    return next((vendor for domain, vendor in _VENDOR_BY_DOMAIN.items() if host.endswith(domain)), None)
