"""Counting a request's tokens, by the API or by the estimate."""

import base64
import struct

import anthropic
import httpx2
import pytest

import turnwire as tw
from turnwire.adapters.building.estimate import IMAGE, PAGE, estimate_tokens, text_tokens
from turnwire.testing import HttpError, ReplayServer, exchange, lookups

TOOL = {"name": "look", "description": "Look around.", "parameters": {"type": "object", "properties": {}}}


@pytest.mark.parametrize(
    ("spec", "ending", "fields"),
    [
        ("anthropic:claude-haiku-4-5", "/v1/messages/count_tokens", {"model", "messages", "system", "tools"}),
        ("openai:gpt-4o", "/responses/input_tokens", {"model", "input", "instructions", "tools"}),
        ("gemini:gemini-2.5-flash", "/models/gemini-2.5-flash:countTokens", {"generateContentRequest"}),
        ("vertex:gemini-2.5-flash", ":countTokens", {"contents", "systemInstruction", "tools", "generationConfig"}),
    ],
)
async def test_an_api_that_counts_is_asked_with_only_the_fields_that_it_takes(spec, ending, fields):
    with ReplayServer() as server:
        async with server.provider(spec) as provider:
            count = await provider.count_tokens("Hi", system="Be brief.", tools=[TOOL], max_tokens=99)
    [request] = server.counted
    assert (count, request.json.keys(), server.requests) == (tw.TokenCount(request.tokens, False), fields, [])
    assert request.path.endswith(ending)


@pytest.mark.parametrize("spec", ["groq:m", "anthropic:m"])
async def test_without_the_route_it_is_an_estimate_and_says_so(spec, monkeypatch):
    monkeypatch.setattr(lookups, "_COUNTING", ())
    with ReplayServer() as server:
        async with server.provider(spec) as provider:
            short, long = [await provider.count_tokens("Rain in Oslo. " * times) for times in (1, 100)]
    assert short.estimated
    assert 0 < int(short) < 20 < 300 < int(long) < 600


async def test_a_refusal_is_raised_without_the_key(monkeypatch):
    monkeypatch.setattr(lookups, "_COUNTING", ())
    monkeypatch.setattr(exchange, "_dialect_at", lambda path: "anthropic")
    with ReplayServer(HttpError(401, "The key test-key is wrong."), strict=False) as server:
        async with server.provider() as provider:
            with pytest.raises(tw.ProviderError, match=r"PROVIDER_AUTH: The key \[redacted\]"):
                await provider.count_tokens("Hi")


def added_by(part):
    with_part, without = ([{"role": "user", "content": parts}] for parts in ([part], []))
    return estimate_tokens(tw.Request(history=with_part)) - estimate_tokens(tw.Request(history=without))


def test_an_image_counts_by_its_pixels_and_not_by_its_bytes():
    png = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 750, 400) + bytes(10**6)
    jpeg = b"\xff\xd8\xff\xe0\0\x04ab\xff\xc0\0\x11\x08" + struct.pack(">HH", 300, 750) + bytes(9)
    images = [tw.image(png), tw.image(jpeg), tw.image(jpeg[:9]), tw.image("https://example.com/a.png")]
    assert list(map(added_by, images)) == [400, 300, IMAGE, IMAGE]


def test_a_file_counts_by_its_pages_or_by_its_text():
    assert added_by(tw.file(b"%PDF-1.4\n<< /Type /Pages /Kids [3 0 R] /Count 7 >>")) == 7 * PAGE
    text = {"type": "file", "media_type": "text/plain", "data": base64.b64encode(b"Rain in Oslo. " * 9).decode()}
    assert added_by(text) == text_tokens("Rain in Oslo. " * 9)


@pytest.mark.parametrize("media_type", ["application/json", "application/xml", "application/yaml"])
def test_a_file_that_is_sent_as_text_counts_as_text(media_type):
    text = "- city: Oslo\n" * 3000
    assert added_by(tw.file(text.encode(), media_type=media_type)) == text_tokens(text)


def test_a_result_counts_as_the_model_is_shown_it():
    assert added_by({"type": "tool_result", "text": "long " * 999, "shown": "short"}) < 10


@pytest.mark.parametrize(
    ("text", "least", "most"),
    [
        ("It will rain in Oslo today. ", 0.2, 0.33),
        ("Сегодня будет дождь. ", 0.25, 0.55),
        ("今天奥斯陆会下雨。", 0.7, 1.3),
    ],
)
def test_a_character_weighs_by_its_script_however_long_the_text(text, least, most):
    assert all(least < text_tokens(text * times) / len(text * times) < most for times in (5, 50_000))


async def test_a_model_that_does_not_exist_is_not_taken_for_a_missing_route():
    error = {"type": "error", "error": {"type": "not_found_error", "message": "model: claude-none"}}
    transport = httpx2.MockTransport(lambda request: httpx2.Response(404, json=error))
    async with anthropic.AsyncAnthropic(api_key="k", http_client=httpx2.AsyncClient(transport=transport)) as client:
        with pytest.raises(tw.ProviderError, match="claude-none"):
            await tw.provider("anthropic:claude-none", client=client).count_tokens("Hi")
