"""What each provider needs back goes back to it, in its own form."""

import json

import pytest

from tests.adapters.requests.histories import PNG, assistant, call, reasoning, result, text, tool, user

SIGNED = {"type": "thinking", "thinking": "", "signature": "one"}
SEARCH = call("srvtoolu_1", name="web_search", executor="provider", native={"type": "server_tool_use"})
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}


def types(items):
    return [item.get("type") for item in items]


def test_anthropic_gets_signed_and_redacted_thinking_unchanged_and_in_order(build):
    redacted = {"type": "redacted_thinking", "data": "two"}
    thoughts = [reasoning("", type="thinking", signature="one"), reasoning("Unsigned", type="thinking")]
    reply = assistant(*thoughts, reasoning("", **redacted), " ", "Hello", thoughts[0], dialect="anthropic")
    assert build("anthropic", [user(), reply, user()])["messages"][1]["content"] == [SIGNED, redacted, text("Hello")]


def test_a_paused_turn_is_resent_unchanged_and_its_result_may_come_in_the_next_message(build):
    paused = assistant(SEARCH, dialect="anthropic", stop="pause", native={"container": {"id": "box"}})
    body = build("anthropic", [user(), paused])
    assert (types(body["messages"][-1]["content"]), body["container"]) == (["server_tool_use"], "box")
    rest = assistant(result("srvtoolu_1", native=FOUND), "Wet.", dialect="anthropic", stop="end")
    body = build("anthropic", [user(), paused, rest, user()])
    assert types(body["messages"][1]["content"]) == ["server_tool_use", "web_search_tool_result", "text"]
    assert "container" not in body


def test_abandoned_code_is_dropped_and_its_calls_stand_alone(build):
    caller = {"type": "code_execution_20260120", "tool_id": "srvtoolu_1"}
    reply = assistant(SEARCH, call("a", native={"caller": caller}), dialect="anthropic", stop="tool_use")
    history = [user(), reply, tool(result("a"))]
    assert build("anthropic", history)["messages"][1]["content"][1]["caller"] == caller
    (left,) = build("anthropic", [*history, user("Never mind")])["messages"][1]["content"]
    assert left["caller"] == {"type": "direct"}


def test_a_repeated_server_id_is_replaced_in_call_and_result_alike(build):
    reply = assistant(SEARCH, result("srvtoolu_1", native=FOUND), dialect="anthropic")
    search, found = build("anthropic", [user(), reply, user(), reply, user()])["messages"][3]["content"]
    assert search["id"] == found["tool_use_id"]
    assert search["id"].startswith("srvtoolu_")


def test_anthropic_gets_its_citations_without_the_key_that_requests_refuse(build):
    reply = assistant(text("Wet", citations=[{"type": "page_location", "file_id": None}]), dialect="anthropic")
    sent = build("anthropic", [user(), reply, user()])["messages"][1]["content"]
    assert sent == [text("Wet", citations=[{"type": "page_location"}])]


def test_gemini_gets_each_signature_on_its_part_and_parallel_calls_in_one_content(build):
    parts = [reasoning("Hm"), call(native={"thoughtSignature": "one"}), call("b", "Rome")]
    reply = assistant(*parts, text("", native={"thoughtSignature": "two"}), dialect="gemini")
    assert build("gemini", [user(), reply, tool(result(), result("b"))])["contents"][1]["parts"] == [
        {"functionCall": {"name": "weather", "args": {"city": "Oslo"}}, "thoughtSignature": "one"},
        {"functionCall": {"id": "b", "name": "weather", "args": {"city": "Rome"}}},
        {"text": "", "thoughtSignature": "two"},
    ]


def test_gemini_gets_the_placeholder_on_the_first_call_of_another_model(build):
    parts = build("gemini", [user(), assistant(call("a"), call("b"), dialect="anthropic")])["contents"][1]["parts"]
    assert [part.get("thoughtSignature") for part in parts] == ["skip_thought_signature_validator", None]


DRAWN = {"inlineData": {"mimeType": "image/png", "data": "cG5n"}}


def test_gemini_gets_its_own_code_and_pictures_back_whole(build):
    code, ran, drawn = {"executableCode": {"code": "1"}}, {"codeExecutionResult": {"output": "1"}}, DRAWN
    parts = [call(executor="provider", native={"part": code}), result(native={"part": ran})]
    reply = assistant(*parts, {"type": "native", "data": drawn}, dialect="gemini")
    assert build("gemini", [user(), reply, user()])["contents"][1]["parts"] == [code, ran, drawn]


def thought(id, **fields):
    return reasoning("Hm", type="reasoning", id=id, summary=[], **fields)


def replayed(build, *parts, after=None):
    history = [user(), assistant(*parts, dialect="openai-responses"), after or user()]
    return build("openai-responses", history)["input"][1:]


def test_responses_gets_each_encrypted_item_apart_and_each_message_whole(build):
    one, two, last = (thought(f"rs_{n}", encrypted_content=n) for n in "123")
    item = {"id": "msg_1", "type": "message", "role": "assistant", "phase": "commentary"}
    *thoughts, message, _ = replayed(
        build, reasoning("Hm"), one, two, text("A", native=item), text("B", native=item), last
    )
    assert thoughts == [one["native"], two["native"]]
    assert (message["phase"], [part["text"] for part in message["content"]]) == ("commentary", ["A", "B"])


def test_responses_never_gets_reasoning_by_its_id_alone(build):
    items = replayed(build, thought("rs_1"), call("a", native={"type": "function_call", "id": "fc_1"}))
    assert types(items) == ["function_call", "function_call_output", None]
    assert "id" not in items[0]


SHELL_OUTPUT = [{"stdout": "Rain", "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}]
SCREENSHOT = {"type": "computer_screenshot", "image_url": "data:image/png;base64,cG5n"}


@pytest.mark.parametrize(
    ("kind", "facts", "output"),
    [
        ("custom_tool_call", {}, {"output": "Rain"}),
        ("shell_call", {}, {"output": SHELL_OUTPUT}),
        ("apply_patch_call", {"is_error": True}, {"status": "failed", "output": "Rain"}),
        ("computer_call", {"parts": [PNG]}, {"output": SCREENSHOT}),
        ("shell_call", {"native": {"type": "shell_call_output", "output": []}}, {"output": []}),
        ("unheard_of_call", {}, {"output": "Rain"}),
    ],
)
def test_each_kind_of_responses_call_gets_its_kind_of_output(build, kind, facts, output):
    items = replayed(build, call("a", native={"type": kind}), after=tool(result("a", **facts)))
    assert items[0]["type"] == kind
    assert items[1] == {"type": f"{kind}_output", "call_id": "a", **output}


def test_a_computer_call_without_a_screenshot_goes_back_as_a_function_call(build):
    items = replayed(build, call("a", name="computer_call", native={"type": "computer_call"}))
    assert types(items) == ["function_call", "function_call_output", None]


def test_responses_gets_its_own_calls_whole_and_a_denial_of_what_it_asked(build):
    search, ask = {"type": "web_search_call", "id": "ws_1"}, {"type": "mcp_approval_request", "id": "mcpr_1"}
    items = replayed(build, call("ws_1", executor="provider", native=search), {"type": "native", "data": ask})
    assert items[:3] == [
        search,
        ask,
        {"type": "mcp_approval_response", "approval_request_id": "mcpr_1", "approve": False},
    ]


@pytest.mark.parametrize(
    ("field", "sent"),
    [
        ("reasoning_content", {"content": "Hello", "reasoning_content": "Hm"}),
        ("reasoning", {"content": "Hello", "reasoning": "Hm"}),
        ("think_tags", {"content": "<think>Hm</think>Hello"}),
        ("content", {"content": [{"type": "thinking", "thinking": [text("Hm")]}, text("Hello")]}),
    ],
)
def test_chat_reasoning_goes_back_the_way_that_it_came(build, field, sent):
    reply = assistant(reasoning("Hm", field=field), "Hello", dialect="openai-chat", issuer="here")
    vendor = "mistral" if field == "content" else None
    assert build("openai-chat", [user(), reply, user()], model="m", vendor=vendor)["messages"][1] == {
        "role": "assistant",
        **sent,
    }
    assert "Hm" not in json.dumps(build("openai-chat", [user(), reply, user()], issuer="elsewhere"))


def test_chat_gets_signed_details_and_each_call_s_extra_content(build):
    signed = {"type": "reasoning.text", "format": "anthropic-claude-v1", "text": "Hm", "signature": "one"}
    native = {"reasoning_details": [signed, {**signed, "signature": None}]}
    parts = [reasoning("Hm", field="reasoning"), call("a", native={"extra_content": {"google": {}}})]
    sent = build("openai-chat", [user(), assistant(*parts, dialect="openai-chat", native=native)])["messages"][1]
    assert (sent["reasoning_details"], sent["tool_calls"][0]["extra_content"]) == ([signed], {"google": {}})
    assert "reasoning" not in sent


def test_reasoning_content_goes_back_beside_the_details(build):
    native = {"reasoning_details": [{"type": "reasoning.text", "text": "Hm"}]}
    reply = assistant(reasoning("Hm", field="reasoning_content"), call("a"), dialect="openai-chat", native=native)
    assert build("openai-chat", [user(), reply])["messages"][1]["reasoning_content"] == "Hm"


@pytest.mark.parametrize("vendor", ["deepseek", "moonshot"])
def test_vendors_that_demand_reasoning_get_a_blank_for_another_model_s_calls(build, vendor):
    history = [user(), assistant(reasoning("Private"), call("a"), dialect="anthropic")]
    assert build("openai-chat", history, vendor=vendor)["messages"][1]["reasoning_content"] == " "


def test_mistral_never_sees_a_user_or_a_system_message_straight_after_a_result(build):
    history = [user(), assistant(call("a")), tool(result("a")), {"role": "system", "content": "Be brief."}, user()]
    roles = [message["role"] for message in build("openai-chat", history, vendor="mistral")["messages"]]
    assert roles == ["user", "assistant", "tool", "assistant", "user", "assistant", "user"]
