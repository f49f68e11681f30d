"""Whole replies with content that the kit's scripts have no words for. They were written for these tests."""

import json

from turnwire.testing import Recording

URL = "https://example.com/rain"
PNG = "iVBORw0KGgo="


def whole(body):
    return Recording(json.dumps(body).encode())


def anthropic(*content, **fields):
    usage = {"input_tokens": 10, "output_tokens": 5}
    return whole({"type": "message", "content": content, "stop_reason": "end_turn", "usage": usage} | fields)


def responses(*output, **fields):
    return whole({"object": "response", "id": "resp_1", "status": "completed", "output": output} | fields)


def gemini(*parts, **fields):
    return whole({"candidates": [{"content": {"parts": parts}, "finishReason": "STOP", **fields}]})


def said(text, **fields):
    part = {"type": "output_text", "text": text, "annotations": [], **fields}
    return {"type": "message", "id": "msg_1", "role": "assistant", "content": [part]}


SEARCHES = {
    "anthropic:claude-sonnet-4-5": anthropic(
        {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "rain"}},
        {"type": "web_search_tool_result", "tool_use_id": "s1", "content": [{"type": "web_search_result", "url": URL}]},
        {"type": "text", "text": "It rains.", "citations": [{"url": URL, "title": "Rain", "cited_text": "Wet"}]},
    ),
    "openai:gpt-5": responses(
        {"type": "web_search_call", "id": "s1", "status": "completed", "action": {"type": "search", "query": "rain"}},
        said(
            "It rains.",
            annotations=[{"type": "url_citation", "url": URL, "title": "Rain", "start_index": 0, "end_index": 9}],
        ),
    ),
    "gemini:gemini-2.5-flash": gemini(
        {"text": "It rains."},
        groundingMetadata={
            "webSearchQueries": ["rain"],
            "groundingChunks": [{"web": {"uri": URL, "title": "Rain"}}],
            "groundingSupports": [{"segment": {"text": "It rains."}, "groundingChunkIndices": [0]}],
        },
    ),
}
DRAWINGS = {
    "openai:gpt-5": responses({"type": "image_generation_call", "id": "i1", "status": "completed", "result": PNG}),
    "gemini:gemini-2.5-flash-image": gemini({"inlineData": {"mimeType": "image/png", "data": PNG}}),
}
