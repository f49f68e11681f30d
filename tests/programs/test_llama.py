"""The three HTTP wires against llama-server, with a real model. It is too small to be wise, but the wires are real."""

import asyncio
import json
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

import httpx
import pytest
from pydantic import BaseModel

import turnwire as tw
from turnwire.testing import check_events

pytestmark = pytest.mark.programs

PROGRAMS = Path(__file__).parents[2] / ".programs"
KEY = "dummy-llama-key"
CONTEXT = 2048
PATHS = {"anthropic": "", "openai": "/v1", "llama.cpp": "/v1"}
# The model's own template has no place for tools. The server learns the form of a call from this one.
# The model needs examples too, which `turnwire check` does not send.
TEMPLATE = """\
{%- for tool in tools or [] %}{{ '<|im_start|>system\\nTool: ' + (tool | tojson) + '<|im_end|>\\n' }}{% endfor %}
{%- for city in ['Rome', 'Paris', 'Bern'] if tools and 'weather tool' in (messages[0].content or '') %}
    {{- '<|im_start|>user\\nWhat is the weather in ' + city + '? Use the weather tool.<|im_end|>\\n' }}
    {{- '<|im_start|>assistant\\n<tool_call>{"name": "weather", "arguments": {"city": "' + city + '"}}' }}
    {{- '</tool_call><|im_end|>\\n' }}
{%- endfor %}
{%- for message in messages %}
    {{- '<|im_start|>' + message.role + '\\n' + (message.content or '') }}
    {%- for call in message.tool_calls or [] %}
        {{- '<tool_call>{"name": "' + call.function.name + '", "arguments": ' }}
        {{- (call.function.arguments | tojson) + '}</tool_call>' }}
    {%- endfor %}
    {{- '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"""


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    home = tmp_path_factory.mktemp("llama")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [PROGRAMS / "llama/bin/llama-server", "-m", PROGRAMS / "smol.gguf", "--jinja", "--offline"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--api-key", KEY]
    command += ["--ctx-size", str(CONTEXT), "--parallel", "1", "--threads", "1", "--temp", "0"]
    command += ["--chat-template", TEMPLATE]
    log = home / "log"
    with log.open("wb") as out, subprocess.Popen(command, env={"HOME": str(home)}, stdout=out, stderr=out) as server:
        try:
            url = f"http://127.0.0.1:{port}"
            while not is_ready(url):
                assert server.poll() is None, log.read_text()
                time.sleep(0.1)
            yield url
        finally:
            server.kill()


def is_ready(url):
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/health", trust_env=False).is_success
    return False


@pytest.fixture
def connect(url, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return lambda prefix, key=KEY: tw.provider(f"{prefix}:smol", base_url=url + PATHS[prefix], api_key=key)


@pytest.fixture(params=PATHS)
def prefix(request):
    return request.param


async def read(provider, history, **settings):
    events = [event async for event in provider.stream(history, **settings)]
    check_events(events)
    return events


async def test_an_answer_streams_and_ends_with_its_usage(connect, prefix):
    events = await read(connect(prefix), "What is the capital of France? Answer in one sentence.", max_tokens=60)
    *_, text, message, end = events
    assert (end.failure, message.stop, text.status) == (None, "end", "complete")
    assert "Paris" in text.text
    assert sum(event.type == "text.delta" for event in events) > 1
    assert message.usage.input_tokens > 10
    assert 0 < message.usage.output_tokens < 60


async def test_the_token_limit_ends_the_answer_without_a_failure(connect, prefix):
    *_, message, end = await read(connect(prefix), "Tell a long story.", max_tokens=4)
    assert (end.failure, message.usage.output_tokens) == (None, 4)
    # On the Responses wire, llama-server reports "completed" whatever stopped it.
    assert message.stop == "length" or (prefix, message.native_stop) == ("openai", "completed")


def example(city):
    """An earlier turn for the model to copy."""
    call = {"type": "tool_call", "id": f"call_{city}", "name": "weather", "input": {"city": city}}
    return [
        {"role": "user", "content": f"Weather in {city}?"},
        {"role": "assistant", "content": [call]},
        {"role": "tool", "content": [{"type": "tool_result", "id": call["id"], "text": "sun"}]},
        {"role": "assistant", "content": "It is sun."},
    ]


async def test_a_call_runs_and_every_wire_accepts_the_history(connect, prefix):
    asked = []

    @tw.tool
    def weather(city: str) -> str:
        """Today's weather in a city."""
        asked.append(city)
        return "rain"

    agent = tw.Agent(connect(prefix), tools=[weather], max_tokens=60)
    outcome = await agent.run("Weather in Oslo?", history=[*example("Rome"), *example("Lima"), *example("Paris")])
    assert asked == ["Oslo"], outcome.history[12:]
    assert "rain" in outcome.text
    history = [*outcome.history, {"role": "user", "content": "Thanks."}]
    for other in PATHS:
        assert (await read(connect(other), history, tools=[weather], max_tokens=4))[-1].failure is None


async def test_structured_output_follows_the_schema(connect):
    class Answer(BaseModel):
        capital: Literal["Paris"]

    outcome = await tw.Agent(connect("llama.cpp"), output=Answer, max_tokens=60).run("The capital of France?")
    assert outcome.output == Answer(capital="Paris")


async def test_an_abort_keeps_the_partial_answer_and_frees_the_server(connect, prefix):
    agent = tw.Agent(connect(prefix), max_tokens=1500)
    async with agent.turn("Tell a very long story.") as turn:
        async for event in turn:
            if event.type == "text.delta":
                turn.abort()
        outcome = await turn.outcome()
    assert outcome.failure.code == "ABORTED"
    assert outcome.text
    async with asyncio.timeout(60):  # The server has one slot.
        history = [*outcome.history, {"role": "user", "content": "Stop."}]
        assert (await read(connect(prefix), history, max_tokens=4))[-1].failure is None


async def test_a_prompt_past_the_context_is_an_overflow(connect, prefix):
    failure = (await read(connect(prefix), "many words " * CONTEXT, max_tokens=4))[-1].failure
    assert (failure.code, failure.retryable) == ("PROVIDER_CONTEXT_OVERFLOW", False)


async def test_a_wrong_key_is_an_auth_failure(connect, prefix):
    failure = (await read(connect(prefix, "wrong-key"), "Hi", max_tokens=4))[-1].failure
    assert (failure.code, failure.status) == ("PROVIDER_AUTH", 401)


def test_check_finds_only_what_the_server_is_known_to_do(url, prefix, tmp_path):
    command = [sys.executable, "-m", "turnwire", "check", f"{prefix}:smol", "--base-url", url + PATHS[prefix]]
    command += ["--header", f"authorization: Bearer {KEY}", "--max-tokens", "32", "--json"]
    done = subprocess.run(command, cwd=tmp_path, env={"HOME": str(tmp_path)}, capture_output=True, text=True)
    checkup = json.loads(done.stdout)
    kinds = {finding["kind"] for finding in checkup["findings"]}
    outcomes = {result["probe"]: result["outcome"] for result in checkup["probes"]}
    assert (checkup["requests"], done.returncode) == (8, bool(kinds))
    # On the Responses wire, llama-server reports "completed" whatever stopped it.
    assert kinds <= ({"limit-unreported"} if prefix == "openai" else set()), checkup["findings"]
    assert [outcomes[probe] for probe in ("text", "tool call", "forced call")] == ["passed"] * 3
    assert outcomes["token limit"] == ("failed" if kinds else "passed")
    assert outcomes["error"] == "passed" or prefix == "anthropic"  # That wire drops a tool_choice that it cannot read.
    assert not any(KEY in file.read_text() for file in (tmp_path / checkup["evidence"]).iterdir())
