"""Readings of OpenAI's two reply shapes, which the official SDK and LiteLLM both return."""

from typing import Any

from benchmarks.fidelity.reading import Call, Reading, parsed


def chat_reading(completion: dict[str, Any]) -> Reading:
    if not completion["choices"]:
        return Reading(failure="no choices")
    choice = completion["choices"][0]
    message = choice["message"]
    functions = [(call["id"], call.get("function") or {}) for call in message.get("tool_calls") or []]
    return Reading(
        text=_text(message["content"]),
        calls=[Call(id, function.get("name"), parsed(function.get("arguments"))) for id, function in functions],
        failure="finish_reason is error" if choice["finish_reason"] == "error" else None,
        output_tokens=(completion.get("usage") or {}).get("completion_tokens"),
    )


def _text(content: str | list[Any] | None) -> str:
    """Mistral sends a list of parts, which a library may pass on."""
    if isinstance(content, list):
        return "".join(part if isinstance(part, str) else part.get("text", "") for part in content)
    return content or ""


def response_reading(response: dict[str, Any]) -> Reading:
    found = Reading(failure="status is failed" if response["status"] == "failed" else None)
    found.output_tokens = (response.get("usage") or {}).get("output_tokens")
    for item in response["output"] or []:
        if item["type"] == "message":
            found.text += _text(item["content"])
        elif item["type"] == "reasoning":
            found.reasoning += _text(item.get("summary")) + _text(item.get("content"))
        elif item["type"] == "function_call":
            found.calls.append(Call(item["call_id"], item["name"], parsed(item["arguments"])))
    return found
