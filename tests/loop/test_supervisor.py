from pathlib import Path

import pydantic

import turnwire as tw
from turnwire.testing import Call, HttpError, Recording, Reply, ScriptedProvider

FIXTURES = Path(__file__).parents[2] / "fixtures" / "claude-cli"
OSLO = Call("weather", {"city": "Oslo"})


class Forecast(pydantic.BaseModel):
    rain: bool


async def test_a_cli_runs_our_tool_through_the_loop_once(play, fake_cli, weather, ran):
    claude = fake_cli("claude", Reply(OSLO, "It rains.", conversation="c1", cost_usd=0.25))
    played = await play(tw.Agent("claude-cli:", tools=[weather], budget=tw.Budget(hops=7, cost=2)))
    assert (ran, [result.text for result in played.results]) == (["Oslo"], ["Rain in Oslo"])
    assert (played.outcome.text, played.outcome.cost_usd, played.events[-1].conversation) == ("It rains.", 0.25, "c1")
    assert [claude.invocations[0].option(name) for name in ("--max-turns", "--max-budget-usd")] == ["7", "2"]


async def test_a_cli_is_never_retried_or_replaced(play, fake_cli):
    claude, fallback = fake_cli("claude", always=HttpError(529)), ScriptedProvider()
    played = await play(tw.Agent("claude-cli:", retries=tw.Retry(delay=0), fallbacks=[fallback]))
    assert (played.cause, len(claude.invocations), fallback.requests) == ("provider", 1, [])


async def test_a_cli_is_stopped_when_it_goes_on_with_its_tokens_spent(play, fake_cli):
    claude = fake_cli("claude", Recording(FIXTURES / "mcp_long_result.jsonl").stall(-1))
    played = await play(tw.Agent("claude-cli:", budget=tw.Budget(tokens=5)))
    assert (played.cause, len(played.of("message.start"))) == ("budget-token", 2)
    assert not played.results[0].is_error
    await claude.invocations[0].exited


async def test_a_cli_is_stopped_at_the_wall(play, fake_cli):
    fake_cli("claude", Reply("More and more").stall("and"))
    assert (await play(tw.Agent("claude-cli:", budget=tw.Budget(wall=0.3)))).cause == "budget-wall"


async def test_a_clis_invalid_calls_are_bounded(play, fake_cli, weather, ran):
    mistakes = [part for _ in range(8) for part in ("Again.", Call("weather", {"city": 7}))]
    fake_cli("claude", Reply(*mistakes, "Done."))
    played = await play(tw.Agent("claude-cli:", tools=[weather]))
    assert (played.cause, ran) == ("tool-invalid", [])


async def test_an_abort_stops_our_tool_and_the_cli(play, fake_cli, hang):
    claude = fake_cli("claude", Reply(Call("hang", {}), "Done."))
    played = await play(tw.Agent("claude-cli:", tools=[hang]), abort_at=hang.started.wait())
    [result] = played.results
    assert (played.cause, hang.unwound.is_set()) == ("caller-abort", True)
    assert "outcome unknown" in result.text
    await claude.invocations[0].exited


async def test_a_clis_own_tool_that_an_abort_stops_has_an_unknown_outcome(play, fake_cli):
    fake_cli("claude", Reply(Call("Bash", {}, result="ok"), "Done.").stall("message_stop"))
    [result] = (await play(tw.Agent("claude-cli:"), abort_at="message.end")).results
    assert "outcome unknown" in result.text


async def test_a_clis_structured_output_is_checked_and_corrected_in_its_own_conversation(play, fake_cli):
    wrong = Reply("Here.", structured_output={"rain": "some"}, conversation="c1", cost_usd=0.25)
    claude = fake_cli("claude", wrong, Reply("Here.", structured_output={"rain": True}, cost_usd=0.5))
    outcome = (await play(tw.Agent("claude-cli:", output=Forecast))).outcome
    assert (outcome.output, outcome.cost_usd, outcome.usage.input_tokens) == (Forecast(rain=True), 0.75, 20)
    assert claude.invocations[1].option("--resume") == "c1"
