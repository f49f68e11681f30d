import asyncio
import json

import pytest

import turnwire as tw
from turnwire.testing import Call, Gate, HttpError, Recording, Reply, ScriptedProvider, Text, check_events, every_cut

FRAMES = [b"data: one\n\n", b"data: two\r\n\r\n", b"data: three\n\n"]
RECORDING = Recording(b"".join(FRAMES), dialect="openai-chat")


@pytest.mark.parametrize(("place", "kept"), [(0, 0), (2, 2), (-1, 2), (-9, 0), (9, 3), ("two", 2)])
def test_a_place_is_a_count_of_frames_or_a_word(place, kept):
    assert RECORDING.cut(place).chunks() == FRAMES[:kept]


def test_a_cut_at_any_byte_keeps_exactly_that_prefix():
    cuts = RECORDING.cuts(every_byte=True)
    assert [cut.encode() for cut in cuts] == [RECORDING.body[:size] for size in range(len(RECORDING.body))]
    assert RECORDING.cut(byte=13).encode() == RECORDING.body[:13]


def test_faults_chain_and_leave_the_original_whole():
    assert RECORDING.cut(1).rechunk(4).chunks() == [b"data", b": on", b"e\n\n"]
    assert RECORDING.chunks() == FRAMES


def test_an_error_follows_a_recordings_own_frames():
    *kept, error = RECORDING.error(1, status=500, message="Oops.").chunks()
    assert (kept, json.loads(error.removeprefix(b"data: "))["error"]["message"]) == (FRAMES[:1], "Oops.")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: RECORDING.cut("four").encode(), "No frame holds 'four'"),
        (lambda: RECORDING.rechunk(0), "at least one byte"),
        (lambda: Reply("Hi").encode(), "name one"),
        (lambda: Reply("Hi").encode("antropic"), "must be one of anthropic"),
        (lambda: Reply({"text": "Hi"}), "made of strings"),
    ],
)
def test_a_mistake_in_a_script_is_named(mistake, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mistake()


def test_several_strings_are_the_exact_deltas_even_inside_a_surrogate_pair():
    events = list(ScriptedProvider(Reply(Text("a", "\ud83d", "\ude00 b"))).stream_sync("Hi"))
    assert [event.delta for event in events if event.type == "text.delta"] == ["a", "😀 b"]


@every_cut(Reply("Let me look.", Call("weather", {"city": "Oslo"})), "anthropic")
async def test_a_test_runs_at_every_cut(cut):
    events = [event async for event in ScriptedProvider(cut).stream("Rain?")]
    check_events(events)
    assert events[-1].failure.code == "PROVIDER_STREAM_CUT"


async def test_a_scripted_provider_runs_an_agent_and_gives_each_call_its_own_id():
    @tw.tool
    def weather(city: str) -> str:
        """Today's weather."""
        return f"Rain in {city}"

    call = Reply(Call("weather", {"city": "Oslo"}))
    model = ScriptedProvider(call, call, lambda request: request.history[-1]["content"][0]["text"])
    outcome = await tw.Agent(model, tools=[weather]).run("Rain?")
    assert outcome.text == "Rain in Oslo"
    assert len({message["content"][0]["id"] for message in outcome.history if message["role"] == "tool"}) == 2


@pytest.mark.parametrize(
    ("script", "code"),
    [
        (HttpError(429, retry_after=2.5), "PROVIDER_RATE_LIMITED"),
        (Reply("one two").drop("one"), "PROVIDER_STREAM_CUT"),
        (Reply("one two").error("one"), "PROVIDER_OVERLOADED"),
        (Reply("one two").stall("one", keep_alive=0.01), "PROVIDER_TIMEOUT"),
    ],
)
async def test_a_scripted_provider_fails_as_a_real_one_does(replay_server, script, code):
    limit = 0.3 if code == "PROVIDER_TIMEOUT" else None
    async with replay_server(script).provider(progress_timeout=limit) as real:
        for model in (ScriptedProvider(script, progress_timeout=limit), real):
            failure = [event async for event in model.stream("Hi")][-1].failure
            assert (failure.code, failure.retry_after) == (code, 2.5 if isinstance(script, HttpError) else None)


async def test_a_scripted_provider_shows_when_its_reader_has_left():
    gate = Gate()
    model = ScriptedProvider(Reply("Hi").hold(gate))
    reading = asyncio.ensure_future(anext(model.stream("Hi")))
    await gate.reached
    assert model.active == 1
    reading.cancel()
    await asyncio.wait([reading])
    assert model.active == 0


@pytest.mark.parametrize("dialect", ["anthropic", "gemini", "claude-cli"])
def test_a_pause_is_played_as_one(dialect):
    parser = tw.parser(dialect)
    events = parser.feed(Reply("Looking.", stop="pause").encode(dialect)) + parser.close()
    assert [event.stop for event in events if event.type == "message.end"] == ["pause"]


@pytest.mark.parametrize("dialect", ["openai-chat", "openai-responses", "codex-cli", "gemini-acp"])
def test_a_pause_is_refused_where_the_wire_has_none(dialect):
    with pytest.raises(ValueError, match="no way to pause"):
        Reply("Looking.", stop="pause").encode(dialect)
