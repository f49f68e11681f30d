"""A model that no table knows, behind an API that refuses things in the words that real ones use."""

import json

import pytest
from pydantic import BaseModel

import turnwire as tw
from tests.adapters.requests.histories import assistant, call, result, tool, user
from turnwire.testing import Call, HttpError, Reasoning, ReplayServer, Reply

PNG = b"\x89PNG\r\n\x1a\n"
GOOD, BAD = tw.image(PNG + b"good"), tw.image(PNG + b"corrupt")


INFO = {"gemini": {"budgets": (1, 9999)}}


class City(BaseModel):
    name: str


def clock() -> str:
    return "noon"


def refusing(refusals, answer="Fine."):
    """A server that gives the first refusal whose mark is in the request."""

    def api(request):
        text = json.dumps(request.json)
        return next((HttpError(400, words) for mark, words in refusals.items() if mark in text), answer)

    return ReplayServer(always=api, strict=False)


async def notices_of(agent, prompt="Hi", **options):
    async with agent.turn(prompt, **options) as turn:
        notices = [event.text async for event in turn if event.type == "notice"]
        return notices, await turn.outcome()


async def test_three_refused_settings_are_dropped_told_of_and_remembered():
    refusals = {
        '"temperature"': "Unsupported value: 'temperature' does not support 0 with this model.",
        '"top_p"': "Unsupported parameter: 'top_p' is not supported with this model.",
        '"seed"': "Unrecognized request argument supplied: seed",
    }
    with refusing(refusals) as server:
        agent = tw.Agent(
            server.provider("openai-chat:brand-new"), temperature=0, top_p=0.5, seed=1, stop="X", retries=0
        )
        notices, first = await notices_of(agent)
        assert (first.text, len(server.requests), server.requests[-1].json["stop"]) == ("Fine.", 4, ["X"])
        assert notices == [
            f"brand-new does not take {name}, so it was not sent." for name in ("temperature", "top_p", "seed")
        ]
        notices, second = await notices_of(agent, history=first.history)
        assert (second.text, len(server.requests), notices) == ("Fine.", 5, [])


@pytest.mark.parametrize(
    ("prefix", "settings", "mark", "words", "then"),
    [
        (
            "openai",
            {"reasoning": "minimal"},
            '"minimal"',
            "'minimal' is not supported. Supported values are: 'low', and 'high'. (reasoning.effort)",
            '"effort": "low"',
        ),
        (
            "openai",
            {"reasoning": "low"},
            '"reasoning": {',
            "Unsupported parameter: 'reasoning.effort' is not supported with this model.",
            '"store"',
        ),
        (
            "openai",
            {"reasoning": "low"},
            '"summary"',
            "Your organization must be verified to generate reasoning summaries.",
            '"effort": "low"',
        ),
        ("openai", {"max_tokens": 5}, ": 5", "Invalid 'max_output_tokens': Expected a value >= 16, but got 5.", ": 16"),
        ("openai", {}, "encrypted_content", "Encrypted content is not supported with this model.", '"store"'),
        (
            "openai-chat",
            {"reasoning": "none"},
            '"none"',
            "Reasoning is mandatory for this endpoint and cannot be disabled.",
            '"minimal"',
        ),
        (
            "openai-chat",
            {"reasoning": "xhigh"},
            '"xhigh"',
            "`reasoning_effort` must be one of `low`, `medium`, or `high`",
            '"high"',
        ),
        (
            "openai-chat",
            {"max_tokens": 99},
            '"max_tokens"',
            "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.",
            '"max_completion_tokens": 99',
        ),
        (
            "openai-chat",
            {"max_tokens": 99_999},
            "99999",
            "max_tokens is too large: 99999. This model supports at most 16384 completion tokens.",
            "16384",
        ),
        ("openai-chat", {"temperature": 1.8}, "1.8", "temperature must be between 0 and 1.5", '"temperature": 1.5'),
        (
            "openai-chat",
            {"temperature": 0},
            '"temperature"',
            "invalid temperature: only 1 is allowed for this model",
            '"model"',
        ),
        ("openai-chat", {}, "stream_options", "Extra inputs are not permitted: stream_options", '"stream": true'),
        (
            "openai-chat",
            {"system": "Be brief."},
            '"system"',
            "Unsupported value: 'messages[0].role' does not support 'system' with this model.",
            "Be brief.",
        ),
        (
            "openai-chat",
            {"tools": [clock]},
            "}}}]}",
            "Function tools with reasoning_effort are not supported in /v1/chat/completions.",
            '"reasoning_effort": "none"',
        ),
        (
            "anthropic",
            {"reasoning": "low"},
            '"enabled"',
            '"thinking.type.enabled" is not supported for this model. Use "thinking.type.adaptive".',
            '"effort": "low"',
        ),
        (
            "anthropic",
            {},
            "8192",
            "max_tokens: 8192 > 4096, which is the maximum allowed number of output tokens",
            '"max_tokens": 4096',
        ),
        (
            "anthropic",
            {"temperature": 0, "top_p": 0.5},
            '"top_p"',
            "`temperature` and `top_p` cannot both be specified for this model. Please use only one.",
            '"temperature"',
        ),
        ("anthropic", {"top_k": 3}, '"top_k"', "`top_k` is deprecated for this model.", '"model"'),
        (
            "anthropic",
            {"cache": True},
            "cache_control",
            "messages.0.content.0.cache_control: Extra inputs are not permitted",
            '"Hi"',
        ),
        ("gemini", {"reasoning": "low"}, '"LOW"', "Thinking level LOW is not supported for this model.", '"MEDIUM"'),
        (
            "gemini",
            {"reasoning": 200},
            "200",
            "The thinking budget 200 is invalid. Please choose a value between 512 and 24576.",
            "512",
        ),
        ("gemini", {"stop": "X"}, "stopSequences", 'Unknown name "stopSequences": Cannot find field.', "contents"),
    ],
)
def test_a_refusal_is_mended_by_what_it_says(prefix, settings, mark, words, then):
    with refusing({mark: words}) as server:
        agent = tw.Agent(server.provider(f"{prefix}:brand-new", info=INFO.get(prefix)), **settings)
        assert [agent.run_sync("Hi").text for _ in range(2)] == ["Fine."] * 2
    assert len(server.requests) == 3
    assert then in json.dumps(server.requests[-1].json)


@pytest.mark.parametrize(
    "words",
    [
        "Invalid 'top_p': decimal above maximum value. Expected a value <= 1, but got 7 instead.",
        "Error while downloading https://example.com/top_p.png.",
        "top_p must be at most 1",
        "Something is wrong.",
    ],
)
def test_a_refusal_that_says_nothing_of_the_model_stands(words):
    with refusing({"": words}) as server:
        outcome = tw.Agent(server.provider("openai-chat:brand-new"), top_p=7).run_sync("Hi", check=False)
    assert (outcome.failure.code, len(server.requests)) == ("PROVIDER_BAD_REQUEST", 1)


def test_a_guess_that_did_not_help_is_not_remembered():
    with refusing({"Bad": "temperature is not supported"}) as server:
        agent = tw.Agent(server.provider("openai-chat:brand-new"), temperature=0)
        assert agent.run_sync("Bad", check=False).failure
        agent.run_sync("Hi")
    assert ["temperature" in request.json for request in server.requests] == [True, False, True]


def test_a_wrong_guess_is_dropped_though_the_next_is_right():
    history = [user(BAD), assistant("Hm.")]
    with refusing({BAD["data"]: "json_schema is not supported beside this image"}, '{"name": "Oslo"}') as server:
        agent = tw.Agent(server.provider("openai:gpt-5"), output=City)
        agent.run_sync("Hi", history=history)
    assert (agent.model.info.output, server.requests[-1].json["text"]["format"]["type"]) == ("schema", "json_schema")


def test_many_refused_images_do_not_end_a_session_even_beside_a_new_one():
    urls = [f"https://example.com/{number}.png" for number in range(30)]
    history = [user(*map(tw.image, urls)), assistant("Hm.")]
    with refusing({url: f"Error while downloading {url}." for url in urls}) as server:
        assert tw.Agent(server.provider("openai:gpt-5")).run_sync([GOOD], history=history).text == "Fine."
    assert (len(server.requests), GOOD["data"].encode() in server.requests[-1].body) == (7, True)


def test_what_one_conversation_loses_another_keeps():
    opening = [user(GOOD), assistant("Hm.")]
    with refusing({BAD["data"]: "You uploaded an unsupported image."}) as server:
        agent = tw.Agent(server.provider("openai:gpt-5"))
        agent.run_sync("Mine.", history=[*opening, user(BAD), assistant("Oh.")])
        agent.run_sync("Another's.", history=[*opening, user("More."), assistant("Oh.")])
    assert [GOOD["data"].encode() in request.body for request in server.requests[-2:]] == [False, True]


def test_media_that_are_too_large_together_cost_no_summary():
    def api(request):
        return HttpError(413, "Request exceeds the maximum size") if request.body.count(b"base64") > 1 else "Fine."

    with ReplayServer(always=api) as server:
        outcome = tw.Agent(server.provider()).run_sync([GOOD], history=[user(GOOD), assistant("Hm.")])
    assert (outcome.text, len(server.requests)) == ("Fine.", 2)


async def test_a_change_of_spelling_is_told_too():
    with refusing({"cache_control": "cache_control: Extra inputs are not permitted"}) as server:
        notices, _ = await notices_of(tw.Agent(server.provider("anthropic:brand-new"), cache=True))
    assert ["cache_marks=False" in notice for notice in notices] == [True]


def test_a_bare_stream_makes_one_attempt():
    with refusing({"temperature": "temperature is not supported"}) as server:
        *_, end = server.provider("openai-chat:brand-new").stream_sync("Hi", temperature=0)
    assert (end.failure.status, len(server.requests)) == (400, 1)


def test_a_schema_is_asked_for_in_json_mode_and_then_in_words():
    refusals = {'"json_': "Invalid parameter: 'response_format' is not supported with this model."}
    with refusing(refusals, '{"name": "Oslo"}') as server:
        assert tw.Agent(server.provider("openai-chat:brand-new"), output=City).run_sync("Hi").output == City(
            name="Oslo"
        )
    assert [request.json.get("response_format", {}).get("type") for request in server.requests] == [
        "json_schema",
        "json_object",
        None,
    ]
    assert '"name"' in server.requests[-1].json["messages"][0]["content"]


def test_one_schema_that_is_refused_costs_no_other_its_enforcement():
    with refusing({'"title": "City"': "Schema is too complex for compilation."}, "[1]") as server:
        model = server.provider("anthropic:claude-sonnet-4-6")
        tw.Agent(model, output=City).run_sync("Hi", check=False)
        tw.Agent(model, output=list[int]).run_sync("Hi")
    assert ["output_config" in server.requests[at].json for at in (0, 1, -1)] == [True, False, True]


def test_a_forced_call_is_had_without_reasoning():
    def api(request):
        if request.json.get("tool_choice") and request.json.get("reasoning_effort") != "none":
            return HttpError(400, "The tool_choice parameter does not support being set to required in thinking mode")
        return Reply(Call("clock", {})) if request.json.get("tool_choice") else "Noon."

    with ReplayServer(always=api) as server:
        agent = tw.Agent(server.provider("openai-chat:brand-new"), tools=[clock], tool_choice="required")
        assert agent.run_sync("Hi").text == "Noon."
    assert [request.json.get("reasoning_effort") for request in server.requests] == [None, "none", None]


def test_the_image_that_a_refusal_points_at_is_the_only_one_left_out():
    history = [user("See", GOOD, BAD), assistant("Hm."), user(GOOD), assistant("Yes.")]
    with refusing({BAD["data"]: "messages.0.content.2.image.source.base64.data: Could not process image"}) as server:
        agent = tw.Agent(server.provider("anthropic:claude-sonnet-4-6"))
        outcome = agent.run_sync("Again", history=agent.run_sync("Hi", history=history).history)
    assert (len(server.requests), json.dumps(server.requests[-1].json).count(GOOD["data"])) == (3, 2)
    assert outcome.history[:4] == history


def test_an_image_that_the_api_refuses_fails_only_its_own_turn():
    with refusing({BAD["data"]: "You uploaded an unsupported image."}) as server:
        agent = tw.Agent(server.provider("openai:gpt-5"))
        failed = agent.run_sync(["See", BAD], history=[user(GOOD), assistant("Hm.")], check=False)
        assert failed.failure.status == 400
        assert agent.run_sync("Never mind.", history=failed.history).text == "Fine."
    assert GOOD["data"] in json.dumps(server.requests[-1].json)


def test_a_model_that_turns_out_to_take_only_text_is_sent_no_more_images():
    history = [user(), assistant(call("a")), tool(result("a", parts=[GOOD])), assistant("Hm.")]
    with refusing({'"image_url"': "Image input is not enabled for this model"}) as server:
        agent = tw.Agent(server.provider("openai-chat:brand-new"))
        agent.run_sync("Hi", history=history)
        assert "but not image/png" in agent.run_sync([BAD], check=False).failure.message
    assert (len(server.requests), agent.model.info.media) == (
        2,
        ("application/pdf", "audio/wav", "audio/x-wav", "audio/mpeg"),
    )


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("anthropic:brand-new", "messages.1.content.0: Invalid `signature` in `thinking` block."),
        ("openai:gpt-5", "The encrypted content for item rs_1 could not be verified."),
        ("gemini:gemini-3-flash", "Corrupted thought signature."),
    ],
)
def test_stale_reasoning_is_left_out_and_later_reasoning_goes_back(spec, words):
    def api(request):
        if b"U1RBTEU=" in request.body:
            return HttpError(400, words)
        return Reply(Reasoning("Hm.", signature="RlJFU0g=" if request is not server.requests[0] else "U1RBTEU="), "Ok.")

    with ReplayServer(always=api) as server:
        agent, history = tw.Agent(server.provider(spec)), []
        for _ in range(3):
            history = agent.run_sync("Hi", history=history).history
    assert len(server.requests) == 4
    assert b"RlJFU0g=" in server.requests[-1].body
