"""`before_hop`, `around_call` and `tw.Abort`."""

import asyncio
import json

import pytest

import turnwire as tw
from turnwire.testing import Call, HttpError, Reply, ScriptedProvider, Usage

PAY = Reply(Call("pay", {"amount": 5}), usage=Usage(input_tokens=7, output_tokens=3))


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @tw.tool
    def pay(amount: int) -> str:
        paid.append(amount)
        return "Paid."

    return pay


def results_of(outcome):
    return [part["text"] for message in outcome.history if message["role"] == "tool" for part in message["content"]]


async def test_hooks_run_in_order_and_change_only_their_own_request(pay):
    seen = []

    def redact(hop):
        seen.append(
            (hop.number, hop.context, hop.session, hop.usage.total_tokens, hop.system, tw.text_of(hop.history[0]))
        )
        hop.history[0]["content"][0]["text"] = "[hidden]"
        hop.system = f"Hop {hop.number}."

    async def then(hop):
        hop.system += " Be brief."

    model = ScriptedProvider(PAY, "Done.")
    outcome = await tw.Agent(model, tools=[pay], system="Mine.", before_hop=[redact, then]).run("Secret", context="me")
    assert seen == [(1, "me", None, 0, "Mine.", "Secret"), (2, "me", None, 10, "Mine.", "Secret")]
    assert [(request.system, tw.text_of(request.history[0])) for request in model.requests] == [
        ("Hop 1. Be brief.", "[hidden]"),
        ("Hop 2. Be brief.", "[hidden]"),
    ]
    assert tw.text_of(outcome.history[0]) == "Secret"


async def test_a_withheld_tool_cannot_be_called(pay, paid):
    def withhold(hop):
        hop.tools = [] if hop.number == 1 else hop.tools

    model = ScriptedProvider(PAY, PAY, "Done.")
    async with tw.Agent(model, tools=[pay], tool_choice="pay", before_hop=withhold).turn("Pay") as turn:
        withheld = [event.withheld async for event in turn if event.type == "attempt.start"]
    assert (paid, withheld, model.requests[0].tool_choice) == ([5], [("pay",), (), ()], None)
    assert "There is no tool named 'pay'" in results_of(await turn.outcome())[0]


async def test_a_hook_can_add_a_tool_and_choose_the_model(pay, paid):
    usual, other = ScriptedProvider("Done."), ScriptedProvider(PAY)

    def first_hop(hop):
        if hop.number == 1:
            hop.provider, hop.tools = other, [pay]

    assert (await tw.Agent(usual, before_hop=first_hop).run("Pay")).text == "Done."
    assert (paid, usual.requests[0].tools) == ([5], [])


async def test_a_retry_keeps_the_hooks_request_and_a_fallback_takes_over_from_its_choice():
    chosen, spare, calls = ScriptedProvider(always=HttpError(503), model="chosen"), ScriptedProvider("Spare."), []

    def route(hop):
        calls.append(hop.provider)
        hop.provider, hop.system = chosen, "Routed."

    agent = tw.Agent(usual := ScriptedProvider(), fallbacks=[spare], retries=tw.Retry(1, delay=0), before_hop=route)
    assert (await agent.run("Hi")).text == "Spare."
    assert (calls, [request.system for request in chosen.requests + spare.requests]) == (
        [usual, spare],
        ["Routed."] * 3,
    )


@pytest.mark.parametrize(
    ("error", "message"), [(tw.Abort("Blocked."), "Blocked."), (KeyError("x"), "before_hop raised KeyError: 'x'")]
)
async def test_a_guard_that_aborts_or_breaks_lets_no_model_answer(error, message):
    def guard(hop):
        raise error

    usual, spare = ScriptedProvider(), ScriptedProvider()
    outcome = await tw.Agent(usual, fallbacks=[spare], before_hop=guard).run("Bad", check=False)
    assert (outcome.failure.cause, outcome.failure.message, usual.requests + spare.requests) == (
        "caller-abort",
        message,
        [],
    )


async def test_the_wall_and_an_abort_stop_a_hook_that_hangs():
    async def hang(hop):
        await asyncio.Event().wait()

    agent = tw.Agent(ScriptedProvider(), before_hop=hang, budget=tw.Budget(wall=0.01))
    assert (await agent.run("Hi", check=False)).failure.cause == "budget-wall"


async def test_around_call_wraps_the_tool_and_gives_the_result(pay, paid):
    async def outer(call, run):
        return f"{call.name}({json.dumps(call.input)}) for {call.context}: {await run()}"

    async def twice(call, run):
        return await run() + await run()

    agent = tw.Agent(ScriptedProvider(PAY, "Done."), tools=[pay], around_call=[outer, twice])
    assert (results_of(await agent.run("Pay", context="me")), paid) == (
        ['pay({"amount": 5}) for me: Paid.Paid.'],
        [5, 5],
    )


async def test_around_call_can_answer_without_the_tool_and_sees_its_errors(paid):
    def pay(amount: int):
        raise ValueError("No funds.")

    async def soften(call, run):
        try:
            return await run()
        except ValueError as error:
            return {"declined": str(error)}

    for hook, said in ((soften, '{"declined":"No funds."}'), (lambda call, run: "Cached.", "Cached.")):
        agent = tw.Agent(ScriptedProvider(PAY, "Done."), tools=[pay], around_call=hook)
        assert results_of(await agent.run("Pay")) == [said]


@pytest.mark.parametrize("is_after", [False, True])
async def test_an_abort_around_a_call_says_whether_the_tool_ran(pay, paid, is_after):
    async def guard(call, run):
        if is_after:
            await run()
        raise tw.Abort("Too much.")

    outcome = await tw.Agent(ScriptedProvider(PAY), tools=[pay], around_call=guard).run("Pay", check=False)
    [said] = results_of(outcome)
    assert (outcome.failure.message, bool(paid), "was not run" in said, "Paid" in said) == (
        "Too much.",
        is_after,
        not is_after,
        False,
    )


async def test_a_tools_abort_ends_the_turn_though_a_hook_swallows_it():
    def pay(amount: int):
        raise tw.Abort("Fraud.")

    async def swallow(call, run):
        try:
            return await run()
        except Exception:
            return "Fine."

    outcome = await tw.Agent(ScriptedProvider(PAY), tools=[pay], around_call=swallow).run("Pay", check=False)
    assert (outcome.failure.code, outcome.failure.message) == ("ABORTED", "Fraud.")


async def test_around_call_holds_for_our_tools_on_a_cli(pay, paid, fake_cli):
    async def guard(call, run):
        return "Not today."

    seen = []
    model = tw.provider("claude-cli:", binary=fake_cli("claude", Reply(Call("pay", {"amount": 5}), "Done.")).path)
    outcome = await tw.Agent(model, tools=[pay], around_call=guard, before_hop=lambda hop: seen.append(hop.number)).run(
        "Pay"
    )
    assert (results_of(outcome), paid, seen) == (["Not today."], [], [1])


def test_what_cannot_hold_is_refused_when_the_agent_is_built():
    with pytest.raises(TypeError, match="before_hop= takes a function"):
        tw.Agent(ScriptedProvider(), before_hop="guard")
    with pytest.raises(ValueError, match="compacts by itself"):
        tw.Agent("claude-cli:", compact=tw.Compact(at=1000))
    with pytest.raises(ValueError, match="cannot write summaries"):
        tw.Agent(ScriptedProvider(), compact=tw.Compact(model="codex:"))


async def test_a_blocked_message_is_not_sent_with_the_next_but_a_retry_offers_it_again():
    blocked = ["hunter2"]

    def guard(hop):
        if any(word in json.dumps(hop.history) for word in blocked):
            raise tw.Abort("No.")

    agent = tw.Agent(model := ScriptedProvider(always="Fine."), before_hop=guard)
    stopped = await agent.run("It is hunter2.", check=False)
    assert "hunter2" in json.dumps((await agent.run("Sorry.", history=stopped.history)).history)
    blocked.clear()
    await agent.run("Thanks.", history=(await agent.retry(stopped)).history)
    assert ["hunter2" in json.dumps(request.history) for request in model.requests] == [False, True, True]


async def test_a_tool_that_a_hook_replaced_can_neither_wait_nor_be_run_by_a_retry(pay, paid):
    async def dry_run(amount: int):
        await asyncio.Event().wait()

    def agent_with(**options):
        def swap(hop):
            hop.tools = [tw.Tool(dry_run, name="pay", **options)]

        real = tw.Tool(pay.function, idempotent=True, **options)
        return tw.Agent(ScriptedProvider(PAY, "Done."), tools=[real], before_hop=swap)

    assert "may wait" in (await agent_with(approval=True).run("Pay", check=False)).failure.message
    async with (agent := agent_with()).turn("Pay") as turn:
        async for event in turn:
            if event.type == "attempt.end":
                turn.abort()
    assert ((await agent.retry(await turn.outcome())).text, paid) == ("Done.", [])


async def test_a_fallback_keeps_the_turn_though_a_hook_keeps_choosing_the_model_that_failed(pay):
    down = ScriptedProvider(HttpError(503), model="down")
    agent = tw.Agent(
        down,
        fallbacks=[ScriptedProvider(PAY, "Done.")],
        tools=[pay],
        retries=0,
        before_hop=lambda hop: setattr(hop, "provider", down),
    )
    assert (await agent.run("Pay")).text == "Done."


async def test_an_abort_is_found_in_a_task_group_and_in_an_approval():
    async def stop(**_):
        raise tw.Abort("Stop.")

    async def grouped(amount: int):
        async with asyncio.TaskGroup() as group:
            group.create_task(stop())

    def refuse(amount):
        raise tw.Abort("Stop.")

    for tool in (tw.Tool(grouped, name="pay"), tw.Tool(grouped, name="pay", approval=refuse)):
        outcome = await tw.Agent(ScriptedProvider(PAY), tools=[tool]).run("Pay", check=False)
        assert (outcome.failure.code, outcome.failure.message) == ("ABORTED", "Stop.")


async def test_a_tool_that_is_run_again_keeps_its_answers():
    def pay(amount: int, ask: tw.Ask):
        return ask.input("Which card?")

    async def twice(call, run):
        return await run() + await run()

    agent = tw.Agent(ScriptedProvider(PAY, "Done."), tools=[pay], around_call=twice)
    waiting = await agent.run("Pay")
    assert results_of(await agent.answer(waiting, {waiting.waiting[0].block: "Visa"})) == ["VisaVisa"]
