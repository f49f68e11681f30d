"""Only a stop reason that is known to mean "finished" is a success, on every wire, streamed or whole."""

import json

import pytest
from pydantic import BaseModel

import turnwire as tw
from tests.streams import Reading, sse
from turnwire.testing import Call, HttpError, Reasoning, ReplayServer, Reply, ScriptedProvider

MODELS = {"anthropic": "anthropic:m", "openai-chat": "vllm:m", "openai-responses": "openai:m", "gemini": "gemini:m"}
REJECTED = {"error": {"message": "No such argument: town.", "code": "tool_use_failed"}}
NO_WAIT = tw.Retry(delay=0)


def gemini(*parts, **candidate):
    return {"candidates": [{"content": {"parts": list(parts)}, **candidate}]}


def claude(*content, stop="end_turn", **usage):
    return {"type": "message", "content": list(content), "stop_reason": stop, "usage": usage}


def uses(id, city):
    return {"type": "tool_use", "id": id, "name": "weather", "input": {"city": city}}


def stopped(dialect, reason):
    """A whole reply with some text and a call that has no arguments yet."""
    function = {"name": "weather", "arguments": ""}
    message = {"content": "So", "tool_calls": [{"id": "c", "function": function}]}
    items = [{"type": "message", "content": "So"}, {"type": "function_call", "call_id": "c", **function}]
    response = {"object": "response", "status": "incomplete", "incomplete_details": {"reason": reason}}
    return {
        "anthropic": claude({"type": "text", "text": "So"}, uses("c", "") | {"input": {}}, stop=reason),
        "openai-chat": {"choices": [{"message": message, "finish_reason": reason}]},
        "openai-responses": response | {"output": items},
        "gemini": gemini({"text": "So"}, {"functionCall": {"name": "weather"}}, finishReason=reason),
    }[dialect]


def bare(frame):
    return json.dumps(frame).encode()


@pytest.fixture
def serve(play, weather):
    async def serve(model, *scripts, always="Done.", retries=NO_WAIT, **options):
        with ReplayServer(*scripts, always=always) as server:
            async with tw.Agent(server.provider(model), tools=[weather], retries=retries, **options) as agent:
                played = await play(agent)
        return played.outcome, [request.json for request in server.requests]

    return serve


@pytest.mark.parametrize("dialect", MODELS)
@pytest.mark.parametrize(
    ("reason", "stop", "code"),
    [
        ("end_turn", "end", None),
        ("EOS_TOKEN", "end", None),
        ("model_context_window_exceeded", "length", None),
        ("content_filter: OTHER", "filtered", None),
        ("function_call_filter: MALFORMED_FUNCTION_CALL", "invalid", "PROVIDER_FAILED"),
        ("abort", "other", "PROVIDER_SERVER_ERROR"),
        ("never_seen", "other", "PROVIDER_FAILED"),
    ],
)
def test_a_reason_means_the_same_on_every_wire(dialect, reason, stop, code):
    reading = Reading(dialect, bare(stopped(dialect, reason)))
    assert (reading.message.stop.replace("tool_use", "end"), reading.code) == (stop, code)
    assert reading.message.native_stop == reason


@pytest.mark.parametrize("dialect", MODELS)
async def test_an_unknown_reason_fails_the_turn_and_runs_no_call(serve, ran, dialect):
    outcome, _ = await serve(MODELS[dialect], bare(stopped(dialect, "never_seen")))
    assert (ran, outcome.text, outcome.cut) == ([], "So", True)
    assert "never_seen" in outcome.failure.message


@pytest.mark.parametrize(
    ("endings", "stop"),
    [
        ([{"finish_reason": "abort"}, {"finish_reason": "stop"}], "other"),
        ([{"finish_reason": "length"}, {"finish_reason": "stop"}], "length"),
        ([{"finish_reason": "unknown"}, {"finish_reason": "stop"}], "end"),
        ([{"finish_reason": "stop", "native_finish_reason": "RECITATION"}], "filtered"),
        ([{"finish_reason": "error", "native_finish_reason": "MALFORMED_FUNCTION_CALL"}], "invalid"),
        ([{"finish_reason": "stop", "native_finish_reason": "never_seen"}], "end"),
    ],
)
def test_a_gateways_reason_does_not_hide_the_makers(endings, stop):
    frames = [{"choices": [choice]} for choice in ({"delta": {"content": "So"}}, *endings)]
    assert Reading("openai-chat", sse(*frames, "[DONE]")).message.stop == stop


REJECTIONS = [
    ("groq:m", HttpError(400, body=bare(REJECTED))),
    ("groq:m", sse({"choices": [{"delta": {"content": "So"}}]}, REJECTED)),
    ("gemini:m", bare(stopped("gemini", "MALFORMED_FUNCTION_CALL"))),
    ("anthropic:m", bare(stopped("anthropic", "schema_enforcement_failed"))),
    ("openai:m", Reply("So", Call("weather", {}), stop="invalid")),
]


@pytest.mark.parametrize(("model", "rejection"), REJECTIONS)
async def test_a_rejected_reply_is_discarded_and_corrected(serve, ran, model, rejection):
    thrice = [rejection] * 3
    outcome, requests = await serve(model, *thrice, Reply(Call("weather", {"city": "Oslo"})), *thrice, retries=0)
    assert (ran, outcome.text, outcome.cut, outcome.failure) == (["Oslo"], "Done.", False, None)
    assert "was discarded" in json.dumps(requests[1])
    assert '"So"' not in json.dumps(requests[1])

    outcome, requests = await serve(model, always=rejection)
    assert (outcome.failure.cause, outcome.stop, outcome.text, len(requests)) == ("tool-invalid", "invalid", "", 4)


async def test_a_forced_call_is_still_forced_after_a_rejection(serve):
    replies = Reply(Call("weather", {}), stop="invalid"), Reply(Call("weather", {}))
    _, requests = await serve("vllm:m", *replies, tool_choice="required")
    assert [request.get("tool_choice") for request in requests] == ["required", "required", None]


async def test_a_continuation_sends_its_token_and_gives_one_answer(serve):
    class Forecast(BaseModel):
        rain: bool

    outcome, requests = await serve(
        "gemini:m",
        sse(gemini(finishReason="CONTINUATION", continuationToken="a")),
        sse(gemini({"text": '{"rain"'}, continuationToken="b"), gemini(finishReason="CONTINUATION")),
        ": true}",
        output=Forecast,
    )
    assert (outcome.output, outcome.cut) == (Forecast(rain=True), False)
    assert [request.get("continuationToken") for request in requests] == [None, "a", "b"]
    assert requests[0]["contents"] == requests[2]["contents"]

    with ReplayServer("Good.") as server:
        await tw.Agent(server.provider("gemini:m")).run("Thanks", history=outcome.history)
    assert "continuationToken" not in json.dumps(server.requests[0].json)


async def test_a_call_from_a_model_that_declined_neither_runs_nor_goes_back(serve, ran):
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
    reply = claude(thought, {"type": "text", "text": "So"}, uses("a", "Rome"), {"type": "fallback"}, uses("b", "Oslo"))
    _, requests = await serve("anthropic:m", bare(reply | {"stop_reason": "tool_use"}))
    assert ran == ["Oslo"]
    assert [block["type"] for block in requests[1]["messages"][1]["content"]] == ["text", "fallback", "tool_use"]


@pytest.mark.parametrize(
    ("last", "text", "cut"),
    [
        (Reply(Reasoning("Hm"), stop="length"), "", True),
        (Reply(stop="filtered"), "", True),
        (Reply(stop="tool_use"), "", True),
        (HttpError(500), "", True),
        (Reply("It ra", stop="length"), "It ra", True),
        (Reply(), "Looking.", False),
    ],
)
async def test_an_earlier_hops_words_do_not_pass_for_a_cut_answer(play, weather, last, text, cut):
    model = ScriptedProvider(Reply("Looking.", Call("weather", {})), last)
    outcome = (await play(tw.Agent(model, tools=[weather], retries=0))).outcome
    assert (outcome.text, outcome.cut) == (text, cut)


async def test_commentary_is_not_part_of_the_answer(serve):
    said = [("commentary", "Thinking. "), ("final_answer", "Rain.")]
    items = [{"type": "message", "phase": phase, "content": text} for phase, text in said]
    outcome, _ = await serve("openai:m", bare({"object": "response", "status": "completed", "output": items}))
    assert (outcome.text, len(outcome.blocks)) == ("Rain.", 2)


@pytest.mark.parametrize(
    ("first", "last", "total"),
    [
        ({"type": "advisor_message", "output_tokens": 5}, "message", (110, 6)),
        ({"type": "compaction", "output_tokens": 5, "cache_read_input_tokens": 1000}, "message", (1110, 6)),
        ({"type": "message", "output_tokens": 5}, "fallback_message", (110, 6)),
        ({"type": "message", "output_tokens": 0}, "fallback_message", (10, 1)),
    ],
)
async def test_usage_counts_each_iteration_that_is_billed(serve, first, last, total):
    own = {"input_tokens": 10, "output_tokens": 1}
    iterations = [{"model": "a", "input_tokens": 100, **first}, {"model": "b", "type": last, **own}]
    outcome, _ = await serve("anthropic:m", bare(claude(**own, iterations=iterations)))
    assert (outcome.usage.input_tokens, outcome.usage.output_tokens) == total
