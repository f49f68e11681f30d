"""What a turn costs, and keeping it to a budget. Figures follow from stated prices, or from genai-prices' own sums."""

import subprocess
import sys

import genai_prices
import pytest

import turnwire as tw
from tests.streams import ODD_VALUES, sse
from turnwire.adapters.models import prices
from turnwire.testing import Call, HttpError, ReplayServer, Reply, ScriptedProvider
from turnwire.testing.snapshots import snapshot_text

PRICE = {"input": 1000, "output": 2000}
HOP = 0.02
"""A scripted reply's ten tokens in and five out, at that price."""
LOOK = Reply(Call("look", {}))


@tw.tool
async def look() -> str:
    return "Nothing."


def priced(*scripts, **options):
    return ScriptedProvider(*scripts, info={"price": PRICE}, **options)


def listed(model, seller, context=None, **counts):
    price = genai_prices.calc_price(genai_prices.Usage(**counts), model, provider_id=seller, price_context=context)
    return pytest.approx(float(price.total_price))


def claude(model="claude-opus-4-8", **usage):
    opening = {"id": "m", "model": model, "usage": {"input_tokens": 100, "output_tokens": 1}}
    closing = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 10} | usage}
    return sse({"type": "message_start", "message": opening}, closing, {"type": "message_stop"})


def chat(model="gpt-5.4", beside=None, **usage):
    choice = {"delta": {"content": "Hi."}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 100, "completion_tokens": 10} | usage
    return sse({"model": model, "choices": [choice], "usage": usage} | (beside or {}), "[DONE]")


def responses(*output, **beside):
    usage = {"input_tokens": 100, "output_tokens": 10}
    response = {"model": "gpt-5.4", "status": "completed", "output": output, "usage": usage} | beside
    return sse({"type": "response.completed", "response": response})


def gemini(model, queries=(), **usage):
    candidate = {"content": {"parts": [{"text": "Hi."}]}, "finishReason": "STOP"}
    candidate["groundingMetadata"] = {"webSearchQueries": queries}
    usage = {"promptTokenCount": 100, "candidatesTokenCount": 10} | usage
    return sse({"modelVersion": model, "candidates": [candidate], "usageMetadata": usage})


async def cost(dialect, body, model="my-deployment", **info):
    return (await tw.Agent(ScriptedProvider(body, dialect=dialect, model=model, info=info)).run("Hi")).cost_usd


SMALL = {"input_tokens": 100, "output_tokens": 10}


async def test_cache_reads_hour_long_writes_and_searches_have_their_own_rates():
    body = claude(
        cache_read_input_tokens=2000,
        cache_creation_input_tokens=700,
        cache_creation={"ephemeral_1h_input_tokens": 400, "ephemeral_5m_input_tokens": 300},
        server_tool_use={"web_search_requests": 3},
    )
    counts = {"cache_read_tokens": 2000, "cache_write_tokens": 700, "cache_write_1h_tokens": 400, "web_searches": 3}
    expected = listed("claude-opus-4-8", "anthropic", input_tokens=2800, output_tokens=10, **counts)
    assert await cost("anthropic", body) == expected


@pytest.mark.parametrize("tokens", [272_000, 272_001])
async def test_a_long_context_is_billed_whole_at_its_tier(tokens):
    expected = listed("gpt-5.4", "openai", input_tokens=tokens, output_tokens=10)
    assert await cost("openai-chat", chat(prompt_tokens=tokens)) == expected


@pytest.mark.parametrize(
    ("dialect", "body", "model", "seller", "context"),
    [
        ("openai-chat", chat(beside={"service_tier": "flex"}), "gpt-5.4", "openai", {"service_tier": "flex"}),
        ("openai-responses", responses(service_tier="priority"), "gpt-5.4", "openai", {"service_tier": "priority"}),
        ("anthropic", claude(service_tier="batch"), "claude-opus-4-8", "anthropic", {"processing": "batch"}),
        ("anthropic", claude(speed="fast"), "claude-opus-4-8", "anthropic", {"speed": "fast"}),
    ],
    ids=["flex", "priority", "batch", "fast"],
)
async def test_the_tier_that_served_a_request_sets_its_price(dialect, body, model, seller, context):
    assert await cost(dialect, body) == listed(model, seller, context, **SMALL) != listed(model, seller, **SMALL)


async def test_inference_in_the_us_alone_costs_a_tenth_more():
    assert await cost("anthropic", claude(inference_geo="us")) / 1.1 == listed("claude-opus-4-8", "anthropic", **SMALL)


async def test_a_search_is_billed_but_opening_its_page_is_not():
    calls = [{"type": "web_search_call", "id": kind, "action": {"type": kind}} for kind in ("search", "open_page")]
    assert await cost("openai-responses", responses(*calls)) == listed("gpt-5.4", "openai", web_searches=1, **SMALL)


@pytest.mark.parametrize(("model", "searches"), [("gemini-2.5-flash", 1), ("gemini-3-flash-preview", 2)])
async def test_grounding_is_billed_by_the_prompt_or_by_the_query(model, searches):
    expected = listed(model, "google", web_searches=searches, **SMALL)
    assert await cost("gemini", gemini(model, ["rain", "oslo", ""])) == expected


async def test_audio_has_its_own_rate():
    body = gemini("gemini-3-flash-preview", promptTokensDetails=[{"modality": "AUDIO", "tokenCount": 60}])
    assert await cost("gemini", body) == listed("gemini-3-flash-preview", "google", input_audio_tokens=60, **SMALL)


async def test_an_advisor_is_billed_at_its_own_models_price():
    body = claude("my-own", iterations=[{"type": "advisor_message", "model": "claude-opus-4-8", **SMALL}])
    assert await cost("anthropic", body, price=PRICE) - 0.12 == listed("claude-opus-4-8", "anthropic", **SMALL)


@pytest.mark.parametrize(
    ("dialect", "body"),
    [
        ("anthropic", claude("my-own")),
        ("anthropic", claude(service_tier="priority")),
        ("anthropic", claude(iterations=[{"type": "advisor_message", "model": "secret", **SMALL}])),
        ("openai-chat", chat(prompt_tokens=0, completion_tokens=0)),
        ("openai-chat", chat(prompt_tokens_details={"cached_tokens": 101})),
        ("openai-chat", chat("gpt-oss-120b")),
        ("openai-responses", responses({"type": "image_generation_call", "id": "i"})),
        ("gemini", gemini("gemini-2.5-flash", trafficType="PROVISIONED_THROUGHPUT")),
    ],
    ids=["model", "tier", "advisor", "uncounted", "contradictory", "open weights", "tool", "provisioned"],
)
async def test_a_bill_with_a_part_that_has_no_price_has_no_cost(dialect, body):
    assert await cost(dialect, body) is None


async def test_the_model_that_answered_is_priced_and_else_the_one_that_was_asked_for():
    assert await cost("openai-chat", chat("gpt-5.4"), "gpt-4o") == listed("gpt-5.4", "openai", **SMALL)
    assert await cost("openai-chat", chat("prod"), "gpt-4o") == listed("gpt-4o", "openai", **SMALL)


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"cost": 0.25, "is_byok": False, "cost_details": {"upstream_inference_cost": 0.25}}, 0.25),
        ({"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 5}}, 5.25),
        ({"cost": 0}, 0),
        ({"cost": {"total_cost": 0.5}}, 0.5),
        ({"cost_in_usd_ticks": 5 * 10**9}, 0.5),
        ({"cost_in_usd_ticks": 0}, 0.12),
    ],
)
async def test_the_wires_own_figure_comes_before_any_price(usage, expected):
    assert await cost("openai-chat", chat(**usage), price=PRICE) == expected


@pytest.mark.parametrize("odd", ODD_VALUES, ids=repr)
async def test_odd_billing_fields_never_fail_a_reply(odd, caplog):
    fields = dict.fromkeys(("cost_details", "service_tier", "cache_creation", "cacheDetails", "is_byok"), odd)
    figure = await cost("openai-chat", chat(**fields, server_tool_use={"web_search_requests": odd}))
    assert (figure is None or figure > 0) and not caplog.records  # noqa: PT018


async def test_a_fault_in_the_price_lists_costs_only_the_cost(monkeypatch, caplog):
    monkeypatch.setattr(prices, "_entry_for", lambda *_: 1 / 0)
    assert await cost("anthropic", claude()) is None
    assert "could not be priced" in caplog.text


def test_a_price_is_that_of_whoever_serves_the_model():
    def price(spec, **options):
        return tw.provider(spec, api_key="k", **options).info.price

    haiku = price("anthropic:claude-haiku-4-5")
    assert [haiku[key] for key in ("input", "output", "cache_read", "cache_write")] == [1, 5, 0.1, 1.25]
    assert price("openai:prod", info={"model": "gpt-5.4"})["tiers"][0]["above"] == 272_000
    assert price("openai-chat:glm-4.6", base_url="https://api.z.ai/api/paas/v4")
    assert price("groq:openai/gpt-oss-120b")
    assert [price(f"{local}:gpt-4o") for local in ("ollama", "vllm", "llama.cpp")] == [None] * 3
    assert price("openai-chat:deepseek-chat", base_url="http://localhost:8000/v1") is None


async def test_a_stated_price_may_have_tiers_and_defaults_to_its_input_rate():
    price = PRICE | {"tiers": [{"above": 99, "output": 4000}]}
    assert await cost("openai-chat", chat(prompt_tokens_details={"cached_tokens": 50}), price=price) == 0.14


@pytest.mark.parametrize(
    "price", [3, {"input": 1}, PRICE | {"cached": 1}, PRICE | {"output": -1}, PRICE | {"tiers": [{"input": 1}]}]
)
def test_a_price_that_cannot_be_meant_is_refused_at_once(price):
    with pytest.raises(ValueError, match="price"):
        tw.provider("ollama:m", info={"price": price})


def test_a_bare_stream_never_imports_the_price_lists():
    code = """if True:
        import sys
        from turnwire.testing import ScriptedProvider
        for info in (None, {"price": {"input": 1000, "output": 2000}}):
            print([*ScriptedProvider("Hi.", info=info).stream_sync("Hi")][-1].cost_usd, "genai_prices" in sys.modules)
    """
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.stdout.splitlines() == ["None False", f"{HOP} False"], run.stderr


async def test_a_turn_adds_up_its_hops_and_a_refused_request_is_free():
    outcome = await tw.Agent(priced(HttpError(503), LOOK, "Done."), tools=[look], retries=tw.Retry(delay=0)).run("Hi")
    assert outcome.cost_usd == outcome.known_cost_usd == 2 * HOP
    assert (outcome.usage.native, [usage.native["output_tokens"] for usage in outcome.usages]) == (None, [5, 5])


async def test_a_reply_cut_before_its_usage_makes_the_cost_unknown_but_is_retried_within_a_budget():
    model = priced(Reply("One two").cut("One"), "Done.", dialect="openai-chat")
    outcome = await tw.Agent(model, retries=tw.Retry(delay=0), budget=tw.Budget(cost=1)).run("Hi")
    assert (outcome.cost_usd, outcome.known_cost_usd) == (None, HOP)


async def test_no_hop_starts_once_the_money_is_spent_on_a_fallback_either():
    first, second = priced(LOOK, HttpError(401)), priced(always=LOOK)
    agent = tw.Agent(first, fallbacks=[second], tools=[look], budget=tw.Budget(cost=2.5 * HOP))
    outcome = await agent.run("Hi", check=False)
    assert (outcome.failure.cause, outcome.cost_usd, len(second.requests)) == ("budget-cost", pytest.approx(3 * HOP), 2)


async def test_a_budget_stops_the_turn_when_a_reply_turns_out_to_have_no_cost():
    model = priced(always=Reply(Call("look", {}), usage=tw.Usage(0, 0)))
    outcome = await tw.Agent(model, tools=[look], budget=tw.Budget(cost=1)).run("Hi", check=False)
    assert (outcome.failure.cause, len(model.requests)) == ("budget-cost", 1)
    assert "unknown" in outcome.failure.message


def test_a_budget_needs_a_cost_from_every_provider():
    with pytest.raises(ValueError, match="ollama:m cannot enforce a cost budget"):
        tw.Agent("openrouter:not/listed", fallbacks=["ollama:m"], budget=tw.Budget(cost=1))


@pytest.mark.parametrize(
    ("cli", "spec", "seller"),
    [("codex", "codex:gpt-5.4", "openai"), ("gemini", "gemini-cli:gemini-2.5-flash", "google")],
)
async def test_a_cli_that_states_no_cost_is_priced_and_kept_to_a_budget(fake_cli, cli, spec, seller):
    model, ls = spec.partition(":")[2], Call("run_shell_command", {"command": "ls"}, result="a.py")
    hops = Reply(ls, "So.", ls, "Done.", usage=tw.Usage(90, 30), model=model)
    fake_cli(cli, hops, hops.delay(0.01))
    outcome = await tw.Agent(spec, budget=tw.Budget(cost=1)).run("Hi")
    assert outcome.cost_usd == listed(model, seller, input_tokens=90, output_tokens=30)
    stopped = await tw.Agent(spec, budget=tw.Budget(cost=1e-6)).run("Hi", check=False)
    assert stopped.failure.cause == "budget-cost"


async def test_codex_is_priced_hop_by_hop_so_that_their_sum_reaches_no_tier(fake_cli):
    ls = Call("shell", {"command": "ls"}, result="a.py")
    fake_cli("codex", Reply(ls, "Done.", usage=tw.Usage(400_000, 20), model="gpt-5.4"))
    outcome = await tw.Agent("codex:gpt-5.4").run("Hi")
    assert outcome.cost_usd / 2 == listed("gpt-5.4", "openai", input_tokens=200_000, output_tokens=10)


async def test_a_snapshot_holds_neither_a_list_price_nor_the_wires_usage():
    with ReplayServer("Hi.") as server:
        async with tw.Agent(server.provider("anthropic:claude-haiku-4-5")) as agent, agent.turn("Hi") as turn:
            events = [event async for event in turn]
    assert events[-1].cost_usd > 0
    assert snapshot_text(events).splitlines()[-2:] == [
        "message.end stop='end' input_tokens=10 output_tokens=5",
        "turn.end input_tokens=10 output_tokens=5",
    ]
