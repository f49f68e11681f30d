import pickle
from typing import Annotated

import pydantic
import pytest

import turnwire as tw
from turnwire.blocks.events import ToolResult
from turnwire.testing import Call, HttpError, Reasoning, Reply, ScriptedProvider, Usage

OSLO = Call("weather", {"city": "Oslo"})


class Forecast(pydantic.BaseModel):
    rain: bool


@pytest.mark.parametrize("dialect", ["anthropic", "openai-chat", "openai-responses", "gemini", "converse"])
async def test_a_turn_runs_its_calls_and_answers(play, weather, dialect):
    model = ScriptedProvider(Reply(Reasoning("Hm."), "Let me look.", OSLO), "It rains.", dialect=dialect)
    played = await play(tw.Agent(model, tools=[weather], system="Be brief."))
    outcome = played.outcome
    assert (outcome.text, outcome.failure, outcome.stop, outcome.cut) == ("It rains.", None, "end", False)
    assert (outcome.usage.input_tokens, outcome.usage.output_tokens) == (20, 10)
    assert [block.kind for block in outcome.blocks] == ["reasoning", "text", "tool_call", "text"]
    assert [message["role"] for message in outcome.history] == ["user", "assistant", "tool", "assistant"]
    assert [request.history for request in model.requests] == [outcome.history[:1], outcome.history[:3]]
    assert (model.requests[0].system, model.requests[0].tools) == ("Be brief.", [weather.spec])
    assert not played.of("stream.end")


def test_a_history_carries_the_conversation_on_and_is_not_changed():
    agent = tw.Agent(ScriptedProvider("One.", "Two."))
    first = agent.run_sync("Hi")
    second = agent.run_sync("Again", history=first.history)
    assert (second.text, len(first.history), second.history[:2]) == ("Two.", 2, first.history)


async def test_a_failure_is_raised_unless_unchecked():
    agent = tw.Agent(ScriptedProvider(always=HttpError(401)))
    with pytest.raises(tw.TurnFailed, match="PROVIDER_AUTH") as raised:
        await agent.run("Hi")
    assert pickle.loads(pickle.dumps(raised.value)).outcome.failure.status == 401
    outcome = await agent.run("Hi", check=False)
    assert (outcome.failure.code, outcome.text, outcome.usage) == ("PROVIDER_AUTH", "", Usage())


async def test_an_outcome_can_be_rebuilt_without_deltas(play, weather):
    played = await play(tw.Agent(ScriptedProvider(Reply("Wait.", OSLO), "It rains."), tools=[weather]))
    again = tw.Outcome.of([], [event for event in played.events if not isinstance(event, tw.BlockDelta)])
    for name in ("text", "history", "blocks", "usage", "stop"):
        assert getattr(again, name) == getattr(played.outcome, name)


async def test_the_text_is_that_of_the_last_message_that_has_any(play, weather):
    played = await play(tw.Agent(ScriptedProvider(Reply("Let me look.", OSLO), Reply()), tools=[weather]))
    assert played.outcome.text == "Let me look."


async def test_a_stop_reason_that_promises_calls_does_not_spin(play):
    played = await play(tw.Agent(ScriptedProvider(Reply("No call.", stop="tool_use"))))
    assert (played.cause, played.outcome.text) == (None, "No call.")


async def test_calls_run_whatever_the_stop_reason_promised(play, weather, ran):
    await play(tw.Agent(ScriptedProvider(Reply(OSLO, stop="end"), "Done."), tools=[weather]))
    assert ran == ["Oslo"]


async def test_a_paused_turn_is_sent_again_unchanged(play):
    model = ScriptedProvider(Reply("Searching.", stop="pause"), "Found.")
    outcome = (await play(tw.Agent(model))).outcome
    assert (outcome.text, model.requests[1].history) == ("Found.", outcome.history[:2])


async def test_pauses_are_bounded_even_without_a_hop_limit(play):
    model = ScriptedProvider(always=Reply("Searching.", stop="pause"))
    played = await play(tw.Agent(model, budget=tw.Budget(hops=None)))
    assert (played.cause, len(model.requests)) == ("budget-hop", 11)


async def test_a_providers_own_call_is_not_run(play, weather, ran):
    model = ScriptedProvider(Reply(Call("weather", {}, result="Sun"), "Sunny."))
    played = await play(tw.Agent(model, tools=[weather]))
    assert (ran, played.outcome.text) == ([], "Sunny.")


async def test_a_forced_tool_choice_holds_only_until_the_first_call(play, weather):
    model = ScriptedProvider(Reply(OSLO), "Done.")
    await play(tw.Agent(model, tools=[weather], tool_choice="required"))
    assert [request.tool_choice for request in model.requests] == ["required", None]


@pytest.mark.parametrize("stop", ["length", "filtered"])
async def test_an_answer_cut_by_a_limit_or_a_filter_is_plain_to_see(play, stop):
    outcome = (await play(tw.Agent(ScriptedProvider(Reply("It ra", stop=stop), dialect="openai-chat")))).outcome
    assert (outcome.text, outcome.stop, outcome.cut, outcome.failure) == ("It ra", stop, True, None)
    assert repr(outcome) == "Outcome(text='It ra', cut=True)"


async def test_calls_in_a_filtered_message_do_not_run(play, weather, ran):
    model = ScriptedProvider(Reply(OSLO, stop="filtered"), dialect="openai-chat")
    played = await play(tw.Agent(model, tools=[weather]))
    assert ran == []
    assert "not run" in played.results[0].text


@pytest.mark.parametrize(
    ("call", "stop", "why"),
    [
        (Call("wether", {}), None, "no tool named 'wether'"),
        (Call("weather", {"city": 7}), None, "city: Input should be a valid string"),
        (Call("weather", {"town": "Oslo"}), None, "town: Extra inputs"),
        (Call("weather", '{"city": Oslo}'), None, "one JSON object"),
        (Call("weather", "[]"), None, "one JSON object"),
        (Call("weather", '{"city": "Os'), "length", "output limit"),
        (Call("weather", ""), "length", "output limit"),
    ],
)
async def test_an_invalid_call_never_runs_and_goes_back_a_bounded_number_of_times(play, weather, ran, call, stop, why):
    model = ScriptedProvider(always=Reply(call, stop=stop))
    played = await play(tw.Agent(model, tools=[weather]))
    assert (ran, played.cause, len(model.requests)) == ([], "tool-invalid", 4)
    [told] = model.requests[1].history[-1]["content"]
    assert told["is_error"]
    assert why in told["text"]


async def test_only_invalid_hops_in_a_row_count(play, weather):
    many_mistakes = Reply(*[Call("wether", {})] * 5)
    model = ScriptedProvider(*[many_mistakes] * 3, Reply(OSLO), *[many_mistakes] * 3, "Done.")
    assert (await play(tw.Agent(model, tools=[weather]))).cause is None


async def test_a_valid_sibling_does_not_excuse_an_invalid_call(play, weather):
    model = ScriptedProvider(always=Reply(OSLO, Call("wether", {})))
    assert (await play(tw.Agent(model, tools=[weather]))).cause == "tool-invalid"


async def test_no_call_of_a_cut_stream_runs(play, weather, ran):
    reply = Reply(OSLO, Call("weather", {"city": "Bergen"}))
    for size in range(0, len(reply.encode("anthropic")) - 4, 11):
        played = await play(tw.Agent(ScriptedProvider(reply.cut(byte=size)), tools=[weather], retries=0))
        complete = [call.block for call in played.of("tool_call.end") if call.status == "complete"]
        assert (ran, played.cause) == ([], "provider")
        assert [result.block for result in played.results if "not run" in result.text] == complete


async def test_an_invalid_structured_answer_goes_back_as_feedback(play):
    model = ScriptedProvider('{"rain": "some"}', '{"rain": true}')
    played = await play(tw.Agent(model, output=Forecast))
    assert played.outcome.output == Forecast(rain=True)
    assert model.requests[0].output_schema == Forecast.model_json_schema()
    assert "rain: Input should be a valid boolean" in model.requests[1].history[-1]["content"][0]["text"]
    assert len(played.of("feedback")) == 1


async def test_structured_output_is_asked_for_a_bounded_number_of_times(play):
    model = ScriptedProvider(always="Rain.")
    played = await play(tw.Agent(model, output=Forecast))
    assert (played.cause, played.outcome.output, len(model.requests)) == ("tool-invalid", None, 4)


async def test_input_may_be_parts_and_is_always_encodable(play):
    image = {"type": "image", "url": "https://example.com/a.png"}
    played = await play(tw.Agent(ScriptedProvider("A cat.")), ["What \ud83d?", image])
    assert played.events[0].input == [{"type": "text", "text": "What \ufffd?"}, image]


@pytest.mark.parametrize(
    ("input", "history", "cause"),
    [
        (" \n", [], "empty"),
        ([], [], "empty"),
        (None, [], "got NoneType"),
        (["See", {"type": "image"}], [], "Part 1"),
        ([{"role": "user", "content": "Hi"}], [], "history="),
        ("Hi", "Earlier", "list of messages"),
        ("Hi", [{"role": "tool", "tool_call_id": "a", "content": ""}], "from_openai"),
    ],
)
async def test_bad_input_is_refused_before_any_request(input, history, cause):
    with pytest.raises(ValueError, match=cause):
        await tw.Agent(ScriptedProvider()).run(input, history=history)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sytem": "Be brief."}, "no setting 'sytem'"),
        ({"tools": [tw.tool(lambda: 1, name="a"), tw.tool(lambda: 2, name="a")]}, "Two tools"),
        ({"tools": [{"name": "a", "parameters": {}}]}, "nothing to run"),
        ({"budget": tw.Budget(cost=1)}, "cannot enforce"),
        ({"fallbacks": [None]}, "must be a provider"),
        ({"retries": -1}, "negative"),
    ],
)
def test_an_agent_that_cannot_work_is_refused_with_the_cause(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        tw.Agent(ScriptedProvider(model="my-own"), **options)


async def test_a_wires_own_tools_are_passed_on(play):
    model, search = ScriptedProvider("Done."), {"type": "web_search_20250305", "name": "web_search"}
    await play(tw.Agent(model, tools=[search]))
    assert model.requests[0].native_tools == [search]


async def test_structured_output_that_the_limit_cut_says_so(play):
    played = await play(tw.Agent(ScriptedProvider(always=Reply('{"rain": [1,', stop="length")), output=dict))
    assert (played.cause, played.outcome.cut, played.outcome.output) == ("tool-invalid", True, None)
    assert "output limit" in played.outcome.failure.message


async def test_an_output_validator_may_raise_anything(play):
    class Known(pydantic.BaseModel):
        city: Annotated[str, pydantic.AfterValidator(lambda city: {"Oslo": city}[city])]

    played = await play(tw.Agent(ScriptedProvider('{"city": "Olso"}', '{"city": "Oslo"}'), output=Known))
    assert played.outcome.output.city == "Oslo"


async def test_a_call_that_a_gateway_answered_in_the_same_reply_is_not_run(play, weather, ran):
    class Gateway(ScriptedProvider):
        async def read(self, request, parser):
            async for batch in super().read(request, parser):
                calls = [event for event in batch if event.type == "tool_call.end"]
                yield [*batch, *(ToolResult(block=call.block, id=call.id, text="Sun") for call in calls)]

    played = await play(tw.Agent(Gateway(Reply(Call("weather", {}), "Sunny.")), tools=[weather]))
    assert (ran, [result.text for result in played.results], played.outcome.text) == ([], ["Sun"], "Sunny.")
