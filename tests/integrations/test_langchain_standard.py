"""LangChain's own suites for chat models, through each HTTP wire to a replay server."""

import json

import httpx
import pytest
from langchain_tests.integration_tests import ChatModelIntegrationTests
from langchain_tests.unit_tests import ChatModelUnitTests

from turnwire.integrations.langchain import ChatTurnwire
from turnwire.testing import Call, ReplayServer, Reply

JOKE = {"setup": "Why do cats purr?", "punchline": "They do not know the words."}
# What a model would call, if the request offers the tool and holds the words.
CALLS = [
    ("magic_function_no_args", "", {}),
    ("magic_function", "", {"input": 3}),
    ("get_weather", "", {"location": "San Francisco"}),
    ("greeting_generator", "", {"answer_style": "pirate"}),
    ("unicode_customer", "こんにちは", {"customer_name": "こんにちは世界", "description": "Hello world"}),
    ("unicode_customer", "", {"customer_name": "你好啊集团", "description": "Hello Group"}),
    ("Joke", "", JOKE),
    ("JokeDict", "", JOKE),
]
FILES = {"png": b"\x89PNG\r\n\x1a\n" + bytes(16), "pdf": b"%PDF-1.4", "wav": b"RIFF\0\0\0\0WAVE"}


def answer(request):
    body = json.dumps(request.json, ensure_ascii=False)
    tools = json.dumps(request.json.get("tools"))
    if any(mark in body for mark in ("tool_result", "tool_call_id", "function_call_output", "functionResponse")):
        return "That is done."
    for name, words, input in CALLS:
        if f'"{name}"' in tools and words in body:
            return Reply(Call(name, input))
    return json.dumps(JOKE) if "punchline" in body else "Hello to you."


@pytest.fixture(scope="module")
def server():
    with ReplayServer(always=answer) as server:
        yield server


class TestUnit(ChatModelUnitTests):
    chat_model_class = ChatTurnwire

    @property
    def chat_model_params(self):
        return {"model": "anthropic:claude-sonnet-4-6", "api_key": "test"}


class TestAnthropic(ChatModelIntegrationTests):
    spec = "anthropic:claude-sonnet-4-6"
    chat_model_class = ChatTurnwire
    model_override_value = "another-model"
    supports_anthropic_inputs = True
    supports_json_mode = True
    supports_image_inputs = True
    supports_image_urls = True
    supports_pdf_inputs = True
    supports_image_tool_message = True
    supports_pdf_tool_message = True

    @pytest.fixture(autouse=True)
    def _stay_on_this_machine(self, server, monkeypatch):
        """The suite fetches its sample files from the web."""
        self.url = server.url
        monkeypatch.setenv("LANGCHAIN_TESTS_USER_AGENT", "tests")
        monkeypatch.setattr(httpx, "get", lambda url, **_: httpx.Response(200, content=FILES[url[-3:]]))

    @property
    def chat_model_params(self):
        return {"model": self.spec, "base_url": self.url, "api_key": "test"}

    @pytest.fixture
    def model(self, request, _stay_on_this_machine):
        return ChatTurnwire(**self.standard_chat_model_params | self.chat_model_params | getattr(request, "param", {}))


@pytest.mark.filterwarnings("ignore:.stop. was not sent")
class TestResponses(TestAnthropic):
    spec = "openai:gpt-5"


class TestChat(TestAnthropic):
    spec = "openai-chat:m"
    supports_audio_inputs = True


class TestGemini(TestAnthropic):
    spec = "gemini:gemini-3-flash"
    supports_audio_inputs = True
