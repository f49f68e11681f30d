"""Large input passes, and input past a limit is refused."""

import json
import subprocess
import sys

import pytest

import turnwire as tw
from tests.streams import Reading, sse
from turnwire.blocks.tracker import MAX_BLOCKS

MEGABYTE = 1024 * 1024
HUGE_LINE = """
import resource, sys
import turnwire as tw

parser, chunk = tw.parser(sys.argv[1]), b"x" * 2**20
resource.setrlimit(resource.RLIMIT_DATA, (200 * 2**20,) * 2)
events = parser.feed(sys.argv[2].encode())
for _ in range(256):
    events += parser.feed(chunk)
print(events[-1].failure.code, events[-1].failure.message)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the memory cap.")
@pytest.mark.parametrize(("dialect", "start"), [("anthropic", 'data: {"a": "'), ("claude-cli", '{"a": "')])
def test_a_256_mb_line_is_refused_without_being_held(dialect, start):
    said = subprocess.run([sys.executable, "-c", HUGE_LINE, dialect, start], capture_output=True, text=True, check=True)
    assert said.stdout.startswith("PROVIDER_PROTOCOL")
    assert "larger than the limit" in said.stdout


def test_a_20_mb_line_passes_in_small_chunks():
    text = "x" * 20 * MEGABYTE
    body = sse({"choices": [{"delta": {"content": text}, "finish_reason": "stop"}]})
    parser = tw.parser("openai-chat")
    events = [event for at in range(0, len(body), 1024) for event in parser.feed(body[at : at + 1024])]
    assert tw.fold(events + parser.close())[0]["content"] == [{"type": "text", "text": text}]


def call_with_its_head_repeated(fragments):
    calls = ([{"index": 0, "id": "a", "function": {"name": "f", "arguments": piece}}] for piece in fragments)
    return Reading("openai-chat", sse(*({"choices": [{"delta": {"tool_calls": each}}]} for each in calls), "[DONE]"))


def test_a_megabyte_of_arguments_passes_though_every_fragment_looks_like_a_new_call():
    fragments = ['{"x": "', *["{" + "a" * 38 + "}"] * 25_000, '"}']
    assert call_with_its_head_repeated(fragments).calls == [("a", "f", json.loads("".join(fragments)))]


def test_arguments_may_be_resent_any_number_of_times():
    assert call_with_its_head_repeated(['{"x":1}'] * 40_000).calls == [("a", "f", {"x": 1})]


def test_a_message_with_too_many_blocks_is_refused():
    parts = [{"text": "a", "thought": place % 2 == 0} for place in range(MAX_BLOCKS + 1)]
    reading = Reading("gemini", sse({"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]}))
    assert reading.code == "PROVIDER_PROTOCOL"
    assert "more than 50,000 blocks" in reading.end.failure.message
