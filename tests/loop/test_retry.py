import asyncio
from dataclasses import replace

import msgspec
import pytest

import turnwire as tw
from turnwire.classification.failure import provider_failure
from turnwire.testing import Call, HttpError, Reply, ScriptedProvider

AT_ONCE = tw.Retry(delay=0)
OSLO = Call("weather", {"city": "Oslo"})


async def test_a_retryable_failure_is_retried_twice_by_default(play):
    model = ScriptedProvider(always=HttpError(529, retry_after=0))
    played = await play(tw.Agent(model))
    assert (played.outcome.failure.code, len(model.requests)) == ("PROVIDER_OVERLOADED", 3)
    assert (len(played.of("notice")), played.of("blocks.withdrawn")) == (2, [])


async def test_the_sdks_do_not_retry_as_well(play, replay_server):
    server = replay_server(always=HttpError(500, retry_after=0))
    async with tw.Agent(server.provider("anthropic:m")) as agent:
        await play(agent)
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (HttpError(429, "You exceeded your current quota", code="insufficient_quota"), "PROVIDER_QUOTA_EXHAUSTED"),
        (HttpError(400, "Too long", code="context_length_exceeded"), "PROVIDER_CONTEXT_OVERFLOW"),
        (Reply("a b").error("a", status=429, code="insufficient_quota"), "PROVIDER_QUOTA_EXHAUSTED"),
    ],
)
async def test_spent_quota_and_overflow_are_not_retried(play, error, code):
    model = ScriptedProvider(always=error, dialect="openai-chat")
    played = await play(tw.Agent(model, retries=AT_ONCE))
    assert (played.outcome.failure.code, len(model.requests)) == (code, 1)


async def test_a_retry_withdraws_partial_output_but_counts_its_usage(play, weather, ran):
    model = ScriptedProvider(Reply(OSLO, "It snows here").drop("snows"), "It rains.")
    played = await play(tw.Agent(model, tools=[weather], retries=AT_ONCE, budget=tw.Budget(hops=1)))
    [withdrawn] = played.of("blocks.withdrawn")
    assert withdrawn.blocks == [played.of("tool_call.end")[0].block, played.of("text.end")[0].block]
    assert [block.text for block in played.outcome.blocks] == ["It rains."]
    assert (ran, played.results, played.outcome.usage.input_tokens) == ([], [], 20)
    assert model.requests[0].history == model.requests[1].history


async def test_a_retry_never_withdraws_or_repeats_an_earlier_hops_call(play, weather, ran):
    model = ScriptedProvider(Reply(OSLO), Reply("It snows here").cut("snows"), "It rains.")
    played = await play(tw.Agent(model, tools=[weather], retries=AT_ONCE))
    assert (ran, [block.kind for block in played.outcome.blocks]) == (["Oslo"], ["tool_call", "text"])


async def test_each_hop_has_its_own_retries(play, weather):
    model = ScriptedProvider(HttpError(500), Reply(OSLO), HttpError(500), "Done.")
    assert (await play(tw.Agent(model, tools=[weather], retries=replace(AT_ONCE, times=1)))).cause is None


async def test_an_attempt_in_which_the_provider_ran_a_tool_is_never_made_again(play):
    model = ScriptedProvider(Reply(Call("web_search", {}, result="Rain"), "It rains here").drop("rains"))
    fallback = ScriptedProvider()
    played = await play(tw.Agent(model, retries=AT_ONCE, fallbacks=[fallback]))
    assert (played.cause, len(model.requests), fallback.requests) == ("provider", 1, [])


async def test_the_stated_delay_is_honoured(play):
    times = []

    def throttle(request):
        times.append(asyncio.get_running_loop().time())
        return "Done." if len(times) > 1 else HttpError(429, retry_after=0.1)

    await play(tw.Agent(ScriptedProvider(always=throttle), retries=AT_ONCE))
    assert times[1] - times[0] >= 0.1


@pytest.mark.parametrize(("delay", "wall"), [(100, 60), (86_400, None)])
async def test_a_delay_that_cannot_be_waited_out_ends_with_the_providers_failure(play, delay, wall):
    played = await play(tw.Agent(ScriptedProvider(HttpError(429, retry_after=delay)), budget=tw.Budget(wall=wall)))
    assert (played.outcome.failure.code, played.outcome.failure.retry_after) == ("PROVIDER_RATE_LIMITED", delay)


async def test_a_failure_that_spends_the_tokens_is_still_the_providers(play):
    agent = tw.Agent(ScriptedProvider(Reply("a b c").cut("b")), retries=AT_ONCE, budget=tw.Budget(tokens=5))
    assert (await play(agent)).outcome.failure.code == "PROVIDER_STREAM_CUT"


async def test_an_abort_during_the_wait_keeps_the_partial_output(play):
    agent = tw.Agent(ScriptedProvider(Reply("It rains here").cut("rains")), retries=tw.Retry(delay=100))
    played = await play(agent, abort_at="notice")
    assert (played.cause, played.outcome.text.strip()) == ("caller-abort", "It rains")


def test_waits_double_with_jitter_up_to_the_longest():
    retry, failure = tw.Retry(9, delay=1, max_delay=6), provider_failure("PROVIDER_OVERLOADED", "Busy")
    for retries, longest in enumerate([1, 2, 4, 6, 6]):
        waits = {retry.wait(failure, retries) for _ in range(20)}
        assert len(waits) > 1
        assert all(longest / 2 <= wait <= longest for wait in waits)
    assert retry.wait(msgspec.structs.replace(failure, retry_after=5), 0) >= 5


async def test_a_fallback_takes_over_for_the_rest_of_the_turn_only(play, weather):
    model = ScriptedProvider(*[Reply("It snows here").cut("snows")] * 3, "Back.")
    fallback = ScriptedProvider(Reply(OSLO), "It rains.", dialect="openai-chat")
    agent = tw.Agent(model, tools=[weather], retries=AT_ONCE, fallbacks=[fallback])
    played = await play(agent)
    assert [block.kind for block in played.outcome.blocks] == ["tool_call", "text"]
    assert (played.outcome.text, (await play(agent)).outcome.text) == ("It rains.", "Back.")


@pytest.mark.parametrize(("status", "text"), [(401, "Rescued."), (400, "")])
async def test_a_fallback_is_tried_unless_the_request_is_at_fault(play, status, text):
    agent = tw.Agent(ScriptedProvider(HttpError(status)), fallbacks=[ScriptedProvider("Rescued.")])
    assert (await play(agent)).outcome.text == text
