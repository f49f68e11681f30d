"""A request that reuses what earlier ones spelled is, byte for byte, the one that a whole build gives."""

import json
import os
import pickle
import random
import sys
import tracemalloc
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import copy, deepcopy
from itertools import product

import pytest

import turnwire as tw
from tests.adapters.requests.histories import PDF, PNG, WEATHER, assistant, call, reasoning, result, text, tool, user
from tests.adapters.requests.test_any_request import CLOUDS, NAMES, reply_of, settings_of
from turnwire.adapters.building import history as arranging
from turnwire.adapters.building.request import Request, ToolSpec
from turnwire.adapters.http import reuse
from turnwire.adapters.wires.openai_chat.provider import ChatProvider
from turnwire.blocks.jsontext import encode
from turnwire.testing import ReplayServer, Reply

ROUNDS = int(os.environ.get("TURNWIRE_REUSE_ROUNDS", 2))
WIRES = [
    "anthropic:claude-sonnet-4-5",
    "openai-chat:gpt-5",
    "openai:gpt-5.6-sol",
    "gemini:gemini-3.8-flash",
    "bedrock:us.anthropic.claude-haiku-4-5-20251001-v1:0",
]
OTHERS = [
    "anthropic:claude-sonnet-5-6",
    "bedrock:us.meta.llama3-3-70b-instruct-v1:0",
    "mistral:mistral-medium-latest",
    "openrouter:anthropic/claude-sonnet-4.6",
    "vllm:google/gemma-2-9b-it",
]


def provider_of(spec, **options):
    return tw.provider(spec, api_key="dummy", **CLOUDS.get(spec.partition(":")[0], {}), **options)


def sent(model, history, times=1, **settings):
    """The bytes of a request, which are held to those of a whole build, as its headers and its refusal are."""
    request = model._fitter.fit(Request(history=history, **settings)).request
    try:
        body = model.body(request)
    except tw.ProviderError as error:
        body = error.failure
    if not isinstance(body, dict):
        with pytest.raises(tw.ProviderError) as raised:
            model._encode(request)
        assert raised.value.failure == body
        return None
    for _ in range(times):
        assert model._encode(request) == (encode(body), model.headers(body, {}))
    return encode(body)


def warmed(spec, history, **settings):
    sent(model := provider_of(spec), history, times=4, **settings)
    return model


def rounds(count, name="call", words="Rain"):
    pairs = ((assistant(call(f"{name}_{n}")), tool(result(f"{name}_{n}", words))) for n in range(count))
    return [user(name), *(message for pair in pairs for message in pair)]


@pytest.fixture
def short_passages(monkeypatch):
    """So that a small history has many seams."""
    for name, value in {"LONG": 8, "SHORT": 2, "PATIENCE": 1, "MAX_LEARNT": 99}.items():
        monkeypatch.setattr(reuse, name, value)


@pytest.fixture
def built(monkeypatch):
    """How many messages each arrangement was given."""
    counts, arrange = [], arranging._arrange
    monkeypatch.setattr(arranging, "_arrange", lambda given, *rest: counts.append(len(given)) or arrange(given, *rest))
    return counts


def oddities(model):
    """Runs of messages that bear on others, or that a wire leaves out."""
    own = {"dialect": model.wire.dialect, "issuer": model.issuer}
    hosted = call("srv", executor="provider", native={"type": "server_tool_use", "id": "ws"})
    found = result("srv", native={"type": "web_search_tool_result"})
    compaction = {"type": "native", "data": {"type": "compaction", "content": "So far.", "signature": "U0lH"}}
    system = {"role": "system", "content": "It is late."}

    def answered(*parts, native=None, **facts):
        return [assistant(*parts, call("a", native=native), **own, **facts), tool(result("a"))]

    return [
        [system, *answered(reasoning("Hm.", signature="U0lH"))],
        [user(), *answered(reasoning("Hm.", signature="U0lH"))],
        [{"role": "user", "content": " "}],
        [assistant(" ", **own), user()],
        [assistant(call("cut", status="cut"), **own), tool()],
        [assistant(hosted), tool()],
        [assistant("Half \ud83d"), user("a pair")],
        [assistant("One. "), assistant("Two. ", **own)],
        [assistant("Cut o", **own, stop="length"), *answered()],
        [user("Look.", PNG, PDF), *answered(), *answered(), user()],
        [assistant(call("shot")), tool(result("shot", parts=[PDF]))],
        [user(text("Keep this.", cache=True)), *answered(), *answered(), user()],
        [user(text("Keep this longer.", cache="1h"))],
        [assistant(call("open", block="b"))],
        [assistant(call("open")), tool(result("open", block="b"))],
        [assistant(call("a")), user(result("a"))],
        [assistant(call("a"), **own, native={"container": {"id": "box"}}), tool(result("a"))],
        answered(native={"cache_control": {"type": "ephemeral"}}),
        answered(native={"caller": {"type": "code", "tool_id": "srv"}}),
        answered(native={"id": "fc_1"}),
        answered(hosted, stop="tool_use"),
        answered(compaction),
        [assistant(hosted, **own, stop="pause")],
        [assistant(hosted, **own, stop="pause"), assistant(found, "Found.", **own), user()],
    ]


def grow(rng, model, history, replies):
    if rng.random() < 0.15:
        history += rng.choice(oddities(model))
        return
    reply = json.loads(json.dumps(rng.choice(replies)))
    calls = [part for message in reply for part in tw.calls_of(message)]
    for part in calls:
        part |= {"block": f"{rng.random()}"} | ({"id": f"id{rng.randrange(40)}"} if rng.random() < 0.7 else {})
    history += reply
    if calls:
        history.append(tool(*(result(block=part["block"]) for part in calls if rng.random() < 0.9)))
    if rng.random() < (0.1 if calls else 0.9):
        history.append(rng.choice([user("Go on."), {"role": "user", "content": f"Why {rng.random()}?"}]))


def mutate(rng, history):
    """Change a message in place, mostly in a way that `==` or a glance would miss."""
    message = rng.choice(history)
    if isinstance(message["content"], str) or not message["content"]:
        message["content"] = message["content"] and message["content"].swapcase()
    elif (part := rng.choice(message["content"]))["type"] == "tool_call":
        part.pop("text", None)
        part["input"] = dict(rng.sample([("a", rng.choice([1, True, 1.0])), ("b", rng.choice([0.0, -0.0]))], 2))
        if rng.random() < 0.3:
            part["id"] = f"id{rng.randrange(40)}"
    elif "text" in part:
        part["text"] = rng.choice([" ", part["text"].swapcase()])


def varied(rng, settings):
    fresh = settings_of(rng) | {"output_schema": None}
    own_tools = {"toolConfig": {"tools": [{"toolSpec": {"name": "own"}}]}}
    return settings | rng.choice(
        [
            fresh,
            {"cache": not settings.get("cache")},
            {"tool_choice": rng.choice(["none", None])},
            {"tools": rng.choice([[], [WEATHER], [ToolSpec(NAMES[1], "", {})]]), "tool_choice": None},
            {"native_tools": rng.choice([[], [{"type": "search"}]]), "tool_choice": None},
            {"extra_body": rng.choice([None, own_tools])},
        ]
    )


@pytest.mark.parametrize("spec", WIRES + OTHERS)
def test_a_request_is_that_of_a_whole_build_whatever_came_before(spec, short_passages):
    most = 0
    for seed in range(ROUNDS):
        rng, model = random.Random(f"{spec} {seed}"), provider_of(spec)
        replies = [reply_of(rng, model) for _ in range(12)]
        settings = {"tools": [WEATHER], "reasoning": 2000, "cache": rng.random() < 0.5}
        histories = [[user()]]
        for _ in range(200):
            history, chance = rng.choice(histories), rng.random()
            if chance < 0.6:
                grow(rng, model, history, replies)
            elif chance < 0.8:
                mutate(rng, history)
            elif chance < 0.85:
                fork = history[: rng.randint(1, len(history))]
                histories = [*histories[-2:], rng.choice([fork, deepcopy(fork)])]
            elif chance < 0.88:  # For one step only, since a result that lacks its call stops all reuse.
                late = [tool(result("open", "Late", **rng.choice([{}, {"block": "b"}])))]
                place = rng.randrange(len(history))
                history = [*history[: place + 1], *rng.choice([late, []]), *history[place + rng.choice([1, 2]) :]]
            elif chance < 0.9:
                model._fitter.info = model.info.overridden({rng.choice(["alternates", "signs_calls"]): chance < 0.89})
            elif chance < 0.96:
                settings = varied(rng, settings)
            with suppress(ValueError):  # The model takes no such file, or no tools.
                sent(model, history, times=rng.choice([1, 1, 3]), **settings)
            most = max(most, model._passages.size)
    assert most


@pytest.mark.parametrize("spec", [OTHERS[0], *WIRES[1:]])
def test_no_message_loses_its_bearing_on_a_distant_one(spec, short_passages):
    model = provider_of(spec)
    for first, second in product(oddities(model), repeat=2):
        model._passages = reuse.Passages()
        for early, late, times in (
            (first, [], 3),
            (first, second, 1),
            ([user()] * len(first), second, 2),
            (first, second, 1),
        ):
            history = [*rounds(2), *early, *rounds(2, "x")[1:], *late, *rounds(4, "y")[1:]]
            sent(model, history, times=times, tools=[WEATHER], reasoning=2000)


@pytest.mark.parametrize("spec", WIRES + OTHERS)
def test_what_was_spelled_for_other_settings_is_not_reused(spec):
    history = rounds(20)
    for message in history[1::2]:
        message["content"][0]["name"] = "9_lives"
    own_tools = {"toolConfig": {"tools": [{"toolSpec": {"name": "own"}}]}}
    model = provider_of(spec)
    for settings in (
        {"cache": True},
        {"tools": [WEATHER]},
        {"tools": [ToolSpec("9_lives", "", {})]},
        {"native_tools": [{"type": "search"}]},
        {"extra_body": own_tools},
        {"is_stored": True},
    ):
        sent(model, history, times=4)
        sent(model, history, times=4, **settings)
        sent(model, history, **settings, tool_choice="none")


def test_a_copy_for_another_model_does_not_send_what_only_the_first_takes():
    own = {"dialect": "converse", "model": "first"}
    history = [user(), assistant(reasoning("Hm.", signature="U0lH"), "Yes.", **own)] * 20 + [user()]
    first = provider_of("bedrock:first", info={"model": "one"})
    assert b"U0lH" in sent(first, history, times=4)
    second = copy(first)
    second.model, second._fitters = "second", {"second": first._fitter}
    assert b"U0lH" not in sent(second, history)


@pytest.mark.parametrize("spec", WIRES)
def test_an_id_that_an_earlier_call_takes_is_not_sent_twice(spec):
    model = warmed(spec, history := rounds(40), tools=[WEATHER])
    history[3:5] = rounds(30)[-2:]
    sent(model, history, tools=[WEATHER])


@pytest.mark.parametrize("spec", WIRES)
def test_a_growing_history_has_only_its_ends_built(spec, built):
    model, history = provider_of(spec), rounds(220)
    for length in range(381, len(history), 2):
        request = model._fitter.fit(Request(history=deepcopy(history[:length]), tools=[WEATHER])).request
        built.clear()
        model._encode(request)
        assert length < 400 or sum(built) <= 4 * reuse.SHORT + 8


@pytest.mark.parametrize("door", ["stream", "agent", "runtime"])
async def test_every_way_to_a_model_reuses_its_history(door, built, tmp_path):
    with ReplayServer(*[Reply("Yes.")] * 50) as server:
        model, history = provider_of(WIRES[0], base_url=server.url), []
        async with model, tw.Runtime(tmp_path / "agent.db", agent := tw.Agent(model)) as runtime:
            for turn in range(50):
                built.clear()
                if door == "stream":
                    history.append(user(f"{turn}?"))
                    history += tw.fold([event async for event in model.stream(history)])
                elif door == "agent":
                    history = (await agent.run(f"{turn}?", history=history)).history
                else:
                    await (await runtime.send("chat", f"{turn}?")).outcome()
        assert len(server.requests[-1].json["messages"]) == 99
    assert sum(built) <= 2 * reuse.SHORT


@pytest.mark.parametrize("spec", WIRES)
def test_a_change_that_equality_misses_is_sent(spec):
    history = rounds(30)
    model, bodies = provider_of(spec), set()
    for value in ({"a": 1, "b": 0}, {"a": True, "b": 0}, {"a": 1.0, "b": 0}, {"b": 0, "a": 1.0}, OrderedDict(b=0, a=1)):
        history[21]["content"][0]["input"] = value
        bodies |= {sent(model, history, tools=[WEATHER]) for _ in range(4)}
    assert len(bodies) == 5


def test_a_message_that_has_become_malformed_is_refused_by_its_place():
    model = warmed(WIRES[0], history := rounds(30))
    history[21]["content"] = tuple(history[21]["content"])
    assert sent(model, history) is None


def test_a_late_result_reaches_a_call_that_was_kept_without_one():
    history = rounds(30)
    late = history.pop(22)
    history.insert(22, user("Never mind."))
    model = warmed(WIRES[0], history := [*history, user()])
    assert b"no result" in sent(model, history)
    assert b"no result" not in sent(model, [*history, late])


def test_changing_a_body_changes_no_later_request():
    model = warmed(WIRES[0], history := rounds(30))
    before = sent(model, history)
    for message in model.body(Request(history=deepcopy(history)))["messages"]:
        message["content"].clear()
    assert sent(model, history) == before


@pytest.mark.parametrize("spec", [WIRES[0], WIRES[-1]])
@pytest.mark.parametrize("thinks_first", [True, False])
def test_a_turn_that_an_unanswered_reply_opens_is_known_by_its_start(spec, thinks_first):
    own = {"dialect": provider_of(spec).wire.dialect}
    history = [user()]
    for hop in range(60):
        thought = [reasoning("Hm.", signature="U0lH")] if hop == (0 if thinks_first else 13) else []
        history += [assistant("Cut o", **own, stop="length")] if hop == 13 else []
        history += [assistant(*thought, call(f"c{hop}"), **own), tool(result(f"c{hop}"))]
    body = sent(provider_of(spec), history, times=5, tools=[WEATHER], reasoning=2000)
    assert (b'"budget_tokens"' in body) is not thinks_first


def test_a_deep_copy_or_a_pickle_holds_no_conversation():
    model = warmed(WIRES[0], history := rounds(40), tools=[WEATHER])
    assert model._passages.size
    for other in deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert other._passages.size == 0
        sent(other, history, times=4, tools=[WEATHER])


async def test_closing_a_provider_drops_what_it_kept():
    model = warmed(WIRES[0], history := rounds(40), tools=[WEATHER])
    await model.aclose()
    assert model._passages.size == 0
    sent(model, history, times=4, tools=[WEATHER])
    assert model._passages.size


def test_many_short_chats_stay_within_the_stated_memory(monkeypatch):
    monkeypatch.setattr(reuse, "MAX_BYTES", 2**19)
    monkeypatch.setattr(reuse, "MAX_SEEN", 64)
    model = provider_of(WIRES[-1])

    def chat(number):
        history = [(assistant if place % 2 else user)(f"{number} {place}") for place in range(25)]
        sent(model, history, times=4, extra_body={"toolConfig": {"tools": ["x" * 10_000]}})

    chat(-1)
    tracemalloc.start()
    try:
        for number in range(200):
            chat(number)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert 2**17 < held < 2**19


def test_a_subclass_sees_every_message():
    class Counting(ChatProvider):
        def body(self, request):
            return (body := super().body(request)) | {"count": len(body["messages"])}

    model = Counting("gpt-5", name="counting", api_key="dummy")
    assert all(b'"count":61' in sent(model, rounds(30)) for _ in range(4))


def test_messages_in_extra_body_replace_a_history_that_is_kept():
    model = warmed(WIRES[1], history := rounds(30))
    assert b"Rain" not in sent(model, history, extra_body={"messages": [{"role": "user", "content": "Hi"}]})


@pytest.mark.parametrize("large", [{"text": "x" * 200_000}, {"parts": [PNG]}, {"native": {"rows": "x" * 300_000}}])
def test_media_and_large_results_are_not_kept(large):
    history = rounds(30)
    for message in history[2::2]:
        message["content"][0] |= large
    assert warmed(WIRES[0], history)._passages.size == 0


def test_more_conversations_than_fit_do_not_push_each_other_out(monkeypatch):
    monkeypatch.setattr(reuse, "MAX_BYTES", 400_000)
    monkeypatch.setattr(reuse, "MAX_SEEN", 100)
    model = provider_of(WIRES[0])

    def kept_after(names):
        for name in list(names) * 4:
            sent(model, rounds(30, name, "x" * 2000))
            assert model._passages.size <= reuse.MAX_BYTES
            assert len(model._passages._seen) <= reuse.MAX_SEEN
        return {id(passage): passage for passage, _ in model._passages._kept.values()}

    first = kept_after("abcdefghij")
    assert first.keys() == kept_after("abcdefghij").keys()
    assert first.keys() != kept_after("klmnopqrstuvwxyz").keys()


def test_threads_share_one_provider(short_passages, monkeypatch):
    monkeypatch.setattr(reuse, "MAX_BYTES", reuse.MAX_PASSAGE_BYTES + 10_000)
    model, interval = provider_of(WIRES[2]), sys.getswitchinterval()

    def converse(number):
        history = rounds(20, f"call{number % 2}")
        for length in range(3, len(history), 2):
            history[length // 4 * 2 + 1]["content"][0]["input"] = {"thread": number}
            sent(model, history[:length])

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(6) as threads:
            list(threads.map(converse, range(12)))
    finally:
        sys.setswitchinterval(interval)
    assert model._passages.size == sum(passage.size for passage, _ in model._passages._kept.values())
