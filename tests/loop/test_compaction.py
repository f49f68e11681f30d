"""A context that outgrows the window is shortened, and the history never is."""

import asyncio
import json

import pytest

import turnwire as tw
from tests.streams import sse
from turnwire.adapters.agent_cli.conversation import opening
from turnwire.loop.compaction import stated_sizes
from turnwire.testing import Call, HttpError, Reasoning, ReplayServer, Reply, ScriptedProvider, Usage

WINDOW = 4000
SPECS = [
    "anthropic:claude-sonnet-5-6",
    "openai:gpt-5",
    "openai-chat:gpt-4.1",
    "gemini:gemini-3.8-flash",
    "bedrock:us.anthropic.claude-sonnet-4-6",
]


def words(tokens, word="rain"):
    return f"{word} " * (tokens * 4 // (len(word) + 1))


def is_summary(request):
    return b"You summarise" in request.body


def answering(reply="Fine.", summary="It rained."):
    return lambda request: summary if is_summary(request) else reply(request) if callable(reply) else reply


def chat(turns, tokens=400):
    """A history that is too long for the window."""
    said = [[("user", f"Question {n}. {words(tokens)}"), ("assistant", f"Answer {n}.")] for n in range(turns)]
    return [{"role": role, "content": text} for turn in said for role, text in turn]


def markers(history):
    return [message["compacted"] for message in history if "compacted" in message]


def accepted(server):
    return [request for request in server.requests if not request.findings]


async def run(agent, prompt="Go on.", **options):
    async with agent.turn(prompt, **options) as turn:
        return [event async for event in turn], await turn.outcome()


async def long_session(spec, turns, window):
    with ReplayServer(always=answering(Reply(Reasoning("Hm.", signature="U0lH"), "Fine.")), window=window) as server:
        async with tw.Runtime(":memory:", tw.Agent(server.provider(spec), system="Be brief.")) as runtime:
            for number in range(turns):
                outcome = await (await runtime.send("s", f"Question {number}. {words(100)}")).outcome()
                assert (outcome.text, f"Question {number}.".encode() in server.requests[-1].body) == ("Fine.", True)
    assert sum(message["role"] == "user" for message in outcome.history) == turns
    assert {finding.kind for request in server.requests for finding in request.findings} == {"size"}
    assert len(server.requests) < turns * 1.4


async def long_turn(spec, hops, window):
    read = []

    def page(number: int) -> str:
        read.append(number)
        return words(150)

    def step(request):
        assert b"Read the book." in request.body
        return (
            Reply(Reasoning("Hm.", signature="U0lH"), Call("page", {"number": len(read)}))
            if len(read) < hops
            else "End."
        )

    with ReplayServer(always=answering(step), window=window) as server:
        async with tw.Agent(server.provider(spec), tools=[page], budget=tw.Budget(hops=hops + 1)) as agent:
            assert (await agent.run("Read the book.")).text == "End."
    assert read == list(range(hops))
    assert {finding.kind for request in server.requests for finding in request.findings} == {"size"}
    assert len(server.requests) < hops * 1.5


@pytest.mark.parametrize("spec", SPECS)
async def test_a_session_and_a_turn_outlive_the_window(spec):
    await long_session(spec, 40, WINDOW)
    await long_turn(spec, 30, WINDOW)


@pytest.mark.slow
@pytest.mark.parametrize("spec", SPECS)
async def test_two_thousand_turns_and_five_hundred_hops_run_to_the_end(spec):
    await long_session(spec, 2000, 20_000)
    await long_turn(spec, 500, 20_000)


@pytest.mark.parametrize("spec", SPECS[:2])
async def test_a_large_result_is_only_shown_in_part_and_needs_no_summary(spec):
    log = f"First. {words(20 * WINDOW)} Last."
    with ReplayServer(Reply(Call("read", {})), always="Fine.", window=WINDOW) as server:
        _, outcome = await run(tw.Agent(server.provider(spec), tools=[tw.Tool(lambda: log, name="read")]))
    assert (outcome.text, tw.text_of(outcome.history[2]), any(map(is_summary, server.requests))) == (
        "Fine.",
        log,
        False,
    )
    assert all(part in server.requests[-1].body for part in (b"First.", b"characters are left out", b"Last."))


@pytest.mark.parametrize("spec", SPECS[:2])
@pytest.mark.parametrize(("prompt", "calls"), [(10, 20), (3000, 1)])
async def test_results_are_shortened_as_far_as_it_takes_where_there_is_nothing_to_summarise(spec, prompt, calls):
    first = Reply(*[Call("read", {})] * calls)
    with ReplayServer(first, always=answering(), window=WINDOW) as server:
        agent = tw.Agent(server.provider(spec), tools=[tw.Tool(lambda: words(2000), name="read")])
        assert (await agent.run(words(prompt))).text == "Fine."


async def test_a_summary_goes_the_hops_way_and_within_a_window_that_counts_the_reply():
    def api(request):
        tokens, limit = len(request.body) // 4, request.json["max_tokens"]
        too_long = f"input length and `max_tokens` exceed context limit: {tokens} + {limit} > 5000"
        return HttpError(400, too_long) if tokens + limit > 5000 else "Fine."

    with ReplayServer(always=api) as server:
        way = {"extra_headers": {"tenant": "a"}, "extra_body": {"metadata": {"user_id": "a"}}}
        outcome = await tw.Agent(server.provider(), max_tokens=500, **way).run("Hi", history=chat(14))
    assert (outcome.text, any(map(is_summary, server.requests))) == ("Fine.", True)
    assert {(request.headers["tenant"], request.json["metadata"]["user_id"]) for request in server.requests} == {
        ("a", "a")
    }


async def test_a_hooks_choice_of_model_holds_for_the_summary_too():
    local, cloud = ScriptedProvider(always="Fine."), ScriptedProvider()
    compact = tw.Compact(at=2000, model=cloud)
    await tw.Agent(cloud, compact=compact, before_hop=lambda hop: setattr(hop, "provider", local)).run(
        "Hi", history=chat(8)
    )
    assert (len(local.requests) > 1, cloud.requests) == (True, [])


async def test_a_system_text_that_is_past_the_mark_by_itself_sets_off_no_summary():
    model = ScriptedProvider("Fine.")
    outcome = await tw.Agent(model, system=words(5000), compact=tw.Compact(at=4000)).run("Hi", history=chat(2))
    assert markers(outcome.history) == []


async def test_a_summary_is_recorded_once_counted_and_leaves_the_prefix_stable():
    history, summary = chat(12), Reply("It rained.", usage=Usage(input_tokens=1000, output_tokens=10))
    answer = Reply("Fine.", usage=Usage(input_tokens=1, output_tokens=1))
    with ReplayServer(always=answering(answer, summary), window=WINDOW) as server:
        events, outcome = await run(tw.Agent(server.provider("anthropic:claude-haiku-4-5")), history=history)
        pieces, first = sum(map(is_summary, server.requests)), server.requests[-1]
        await run(
            tw.Agent(server.provider("anthropic:claude-haiku-4-5")), history=json.loads(json.dumps(outcome.history))
        )
    assert [event.summary for event in events if event.type == "context.compacted"] == ["It rained."]
    assert (outcome.history[:24], outcome.text, [block.text for block in outcome.blocks]) == (
        history,
        "Fine.",
        ["Fine."],
    )
    assert (outcome.usage.total_tokens, len(outcome.usages)) == (pieces * 1010 + 2, pieces + 1)
    assert outcome.cost_usd == pytest.approx(pieces * 0.00105 + 0.000006)
    assert any("context is shortened" in event.text for event in events if event.type == "notice")
    assert len(first.body) / 4 <= WINDOW / 2
    assert (pieces, len(server.requests)) == (2, 5)
    assert server.requests[-1].json["messages"][: len(first.json["messages"])] == first.json["messages"]
    everything = b"".join(request.body for request in accepted(server)[:3])
    assert [number for number in range(12) if f"Question {number}.".encode() not in everything] == []


async def test_reasoning_from_before_a_compaction_is_not_sent_but_later_reasoning_is():
    signed = {"type": "reasoning", "text": "Hm.", "native": {"signature": "T0xE"}}
    history = chat(12)
    history[-1] = {"role": "assistant", "dialect": "anthropic", "content": [signed, {"type": "text", "text": "Kept."}]}
    with ReplayServer(always=answering(Reply(Reasoning("Hm.", signature="TkVX"), "Fine.")), window=WINDOW) as server:
        agent = tw.Agent(server.provider("anthropic:claude-sonnet-4-6"))
        await agent.run("More.", history=(await agent.run("Go on.", history=history)).history)
    assert [part in server.requests[-1].body for part in (b"Kept.", b"T0xE", b"TkVX")] == [True, False, True]


@pytest.mark.parametrize("spec", SPECS[:2])
async def test_an_input_that_cannot_fit_fails_only_its_own_turn(spec):
    with ReplayServer(always=answering(), window=WINDOW) as server:
        agent = tw.Agent(server.provider(spec))
        failed = await agent.run(words(10 * WINDOW, "paste"), history=chat(2), check=False)
        outcome = await agent.run("Never mind.", history=failed.history)
    assert (failed.failure.code, markers(outcome.history)) == ("PROVIDER_CONTEXT_OVERFLOW", [{"omitted": True}])
    assert (len(server.requests), b"Question 0." in server.requests[-1].body) == (2, True)
    assert "paste" in tw.text_of(outcome.history[4])


async def test_a_message_that_fits_only_beside_a_shorter_reply_is_answered():
    def api(request):
        tokens, limit = len(request.body) // 4, request.json["max_tokens"]
        too_long = f"input length and `max_tokens` exceed context limit: {tokens} + {limit} > 40000"
        return HttpError(400, too_long) if tokens + limit > 40_000 else "Fine."

    with ReplayServer(always=api) as server:
        outcome = await tw.Agent(server.provider("anthropic:claude-haiku-4-5")).run(words(30_000))
    assert (outcome.text, markers(outcome.history), len(server.requests)) == ("Fine.", [], 2)


async def test_a_system_text_that_cannot_fit_costs_the_conversation_nothing():
    with ReplayServer(always=answering(), window=WINDOW) as server:
        outcome = await tw.Agent(server.provider(), system=words(2 * WINDOW)).run("Hi", history=chat(2), check=False)
    assert (outcome.failure.code, markers(outcome.history), len(server.requests)) == (
        "PROVIDER_CONTEXT_OVERFLOW",
        [],
        1,
    )


@pytest.mark.parametrize(
    ("summary", "code"),
    [
        (HttpError(401), "PROVIDER_AUTH"),
        (Reply(" "), "PROVIDER_FAILED"),
        (Reply("No.", stop="refusal"), "PROVIDER_CONTENT_FILTERED"),
    ],
)
async def test_if_summarising_fails_the_turn_fails_with_that_and_nothing_is_dropped(summary, code):
    with ReplayServer(always=answering(summary=summary), window=WINDOW) as server:
        outcome = await tw.Agent(server.provider()).run("Hi", history=chat(12), check=False)
    assert (outcome.failure.code, markers(outcome.history), outcome.text) == (code, [], "")


async def test_a_summary_that_stays_too_long_is_clipped_with_a_notice():
    with ReplayServer(always=answering(summary=words(WINDOW)), window=WINDOW) as server:
        events, outcome = await run(tw.Agent(server.provider()), history=chat(12))
    assert outcome.text == "Fine."
    assert any("too long twice" in event.text for event in events if event.type == "notice")


async def test_a_compaction_can_be_aborted_and_keeps_what_it_spent():
    stalled = Reply("It rained.", usage=Usage(input_tokens=900, output_tokens=5)).stall("It")
    with ReplayServer(always=answering(summary=stalled), window=WINDOW) as server:
        async with tw.Agent(server.provider()).turn("Hi", history=chat(12)) as turn:
            async for event in turn:
                if event.type == "attempt.update":
                    turn.abort()
        outcome = await turn.outcome()
    assert (outcome.failure.code, markers(outcome.history), outcome.usage.input_tokens) == ("ABORTED", [], 900)


async def test_a_budget_stops_a_compaction_and_resuming_goes_on_from_its_summary():
    summary = Reply("It rained.", usage=Usage(input_tokens=1000, output_tokens=10))
    with ReplayServer(always=answering(summary=summary), window=WINDOW) as server:
        agent = tw.Agent(server.provider(), budget=tw.Budget(tokens=1000))
        outcome, causes = await agent.run("Hi", history=chat(24), check=False), []
        while outcome.failure:
            causes.append(outcome.failure.cause)
            outcome = await agent.resume(outcome, check=False)
    assert (set(causes), outcome.text, len(causes)) == (
        {"budget-token"},
        "Fine.",
        sum(map(is_summary, server.requests)),
    )


async def test_a_fallback_is_tried_first_and_else_the_first_model_gets_the_shorter_context():
    with (
        ReplayServer(always=answering("Small."), window=WINDOW) as small,
        ReplayServer("Large.", HttpError(401)) as large,
    ):
        agent = tw.Agent(small.provider(), fallbacks=[large.provider()])
        first, second = [await agent.run("Hi", history=chat(12)) for _ in range(2)]
    assert (first.text, markers(first.history), second.text, len(markers(second.history))) == (
        "Large.",
        [],
        "Small.",
        1,
    )


async def test_without_compaction_the_turn_fails():
    with ReplayServer(window=WINDOW) as server:
        outcome = await tw.Agent(server.provider(), compact=None).run("Hi", history=chat(12), check=False)
    assert outcome.failure.code == "PROVIDER_CONTEXT_OVERFLOW"


async def test_ahead_of_time_another_model_summarises_what_the_hooks_let_it_see():
    def redact(hop):
        hop.history = json.loads(json.dumps(hop.history).replace("Question 0", "Hidden"))

    model, writer = ScriptedProvider("Fine."), ScriptedProvider(always="It rained.")
    system = {"role": "system", "content": "Be brief."}
    agent = tw.Agent(model, compact=tw.Compact(at=2000, model=writer, keep=450), before_hop=redact)
    await agent.run("Hi", history=[system, *chat(8)])
    assert [tw.text_of(message)[:11] for message in model.requests[0].history] == [
        "Be brief.",
        "<summary>\nI",
        "Answer 6.",
        "Question 7.",
        "Answer 7.",
        "Hi",
    ]
    asked = json.dumps([request.history for request in writer.requests])
    assert ("Hidden" in asked, "Question 0" in asked, writer.requests[0].tools) == (True, False, ())


async def test_a_bare_stream_and_a_trimmed_history_honour_the_marker():
    marker = {"role": "system", "content": [], "compacted": {"summary": "It rained.", "kept": 2}}
    model = ScriptedProvider(always="Fine.")
    for history in (chat(3, 1), chat(3, 1)[2:]):
        list(await asyncio.to_thread(list, model.stream_sync([*history, marker, {"role": "user", "content": "Hi"}])))
    assert model.requests[0].history == model.requests[1].history
    assert [tw.text_of(message)[:9] for message in model.requests[0].history] == [
        "<summary>",
        "Question ",
        "Answer 2.",
        "Hi",
    ]
    with pytest.raises(ValueError, match="marker of a compaction"):
        await tw.Agent(model).run("Hi", history=[marker | {"compacted": {"kept": "two"}}])


async def test_an_apis_own_compaction_is_recorded_and_only_that_api_relies_on_it():
    items = [
        {"type": "compaction", "id": "cmp_1", "encrypted_content": "opaque"},
        {"type": "message", "id": "msg_1", "content": "Fine."},
    ]
    with ReplayServer(sse({"type": "response.completed", "response": {"output": items}}), always="Fine.") as server:
        events, outcome = await run(tw.Agent(server.provider("openai:gpt-5")), history=chat(2))
        for spec in ("openai:gpt-5", "anthropic:claude-haiku-4-5"):
            await tw.Agent(server.provider(spec), before_hop=lambda hop: None).run("More.", history=outcome.history)
    assert [event.dialect for event in events if event.type == "context.compacted"] == ["openai-responses"]
    sent = [(b"Question 0" in request.body, b"opaque" in request.body) for request in server.requests[1:]]
    assert sent == [(False, True), (True, False)]


def test_a_recap_for_a_cli_fits_its_window():
    request = tw.Request(history=[*chat(50), {"role": "user", "content": "Hi"}], info=tw.ModelInfo(window=WINDOW))
    start = opening(request)
    prompt = "".join(part["text"] for part in start.prompt)
    assert (len(prompt) / 4 < WINDOW * 0.6, "Answer 49." in prompt, "are left out" in start.notice.text) == (True,) * 3


@pytest.mark.parametrize(
    ("message", "sizes"),
    [
        ("prompt is too long: 208113 tokens > 200000 maximum", (200_000, 208_113)),
        (
            "This model's maximum context length is 128,000 tokens. Your messages resulted in 131540.",
            (128_000, 131_540),
        ),
        (
            "The input token count (1102334) exceeds the maximum number of tokens allowed (1048576).",
            (1_048_576, 1_102_334),
        ),
        ("Input length (34011) exceeds model's maximum context length (32768).", (32_768, 34_011)),
        ("input length and `max_tokens` exceed context limit: 188240 + 21333 > 200000", (200_000, 188_240)),
        ("request (9120 tokens) exceeds the available context size (8192 tokens)", (8192, 9120)),
        ("prompt too long; exceeded max context length by 1119046 tokens", (None, None)),
        ("string too long. Expected a string with maximum length 10485760", (None, None)),
    ],
)
def test_the_sizes_in_an_overflow_are_read(message, sizes):
    assert stated_sizes(tw.Failure("provider", "PROVIDER_CONTEXT_OVERFLOW", message), 21_333)[:2] == sizes
