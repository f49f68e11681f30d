import asyncio

import pytest

import turnwire as tw
from tests.runtime.support import agent, check_session, events, recovered, refused, talk
from turnwire.testing import Call, Gate, HttpError, Reply


async def step(call: tw.Call) -> str:
    return f"for {call.context}"


def limited(*later):
    return agent(Reply(Call("step", {})), *later, tools=[step], budget=tw.Budget(hops=1))


async def test_resume_starts_a_successor_with_a_fresh_budget_and_the_same_context_after_a_restart(start):
    runtime = await start(limited())
    assert (await talk(runtime, context="ann")).failure.cause == "budget-hop"
    await runtime.close()
    runtime = await start(limited("Done."))
    for text in ("", "Done."):
        assert (await runtime.snapshot("s")).resumable
        assert (await (await runtime.resume("s")).outcome()).text == text
    assert [result.text for result in await events(runtime, kind=tw.ToolResult)] == ["for ann"] * 2
    with refused("NOTHING_TO_RESUME"):
        await runtime.resume("s")
    await check_session(runtime)


@pytest.mark.parametrize("script", ["Hello.", HttpError(400), Reply("a b").cut("a")])
async def test_only_a_budget_ending_can_be_resumed_and_any_other_turn_voids_it(start, script):
    runtime = await start(agent(Reply(Call("step", {})), script, tools=[step], budget=tw.Budget(hops=1), retries=0))
    await talk(runtime)
    await talk(runtime)
    with refused("NOTHING_TO_RESUME"):
        await runtime.resume("s")


async def test_two_resumes_cannot_both_go_on_from_one_turn(start):
    runtime = await start(limited(Reply("Done.").hold(gate := Gate(), 0)))
    await talk(runtime)
    turn, loser = await asyncio.gather(runtime.resume("s"), runtime.resume("s"), return_exceptions=True)
    gate.open()
    assert ((await turn.outcome()).text, loser.code) == ("Done.", "SESSION_BUSY")
    assert not (await runtime.snapshot("s")).resumable


async def test_a_resume_that_is_refused_aborted_or_lost_before_it_starts_can_be_made_again(start, faults):
    faults.database.trusts_rereads = False
    runtime = await start(limited(), database=faults.database)
    await talk(runtime, request_id="r")
    with refused("REQUEST_ID_REUSE"):
        await runtime.resume("s", request_id="r")
    with refused("STALE_TURN"):
        await runtime.resume("s", expected_turn_id="other")
    faults.fail("admit", "committed")
    with refused("SESSION_POISONED"):
        await runtime.resume("s")
    await runtime.close()
    runtime = await start(agent("Done."))
    assert (await recovered(runtime)).resumable
    async with await runtime.resume("s") as turn:
        pass
    assert (await turn.outcome()).failure.code == "ABORTED"
    assert (await (await runtime.resume("s")).outcome()).text == "Done."


async def test_a_resume_that_started_is_used_up_however_it_ends(start):
    runtime = await start(limited(HttpError(400)))
    await talk(runtime)
    await (await runtime.resume("s")).outcome()
    with refused("NOTHING_TO_RESUME"):
        await runtime.resume("s")


class Bank:
    def __init__(self):
        self.ran = []

    def agent(self, *scripts):
        return agent(*scripts, tools=[self.balance, tw.Tool(self.pay, approval=True), self.link])

    async def balance(self) -> str:
        self.ran.append("balance")
        return "100"

    async def pay(self, amount: int) -> str:
        self.ran.append(amount)
        return "paid"

    async def link(self, ask: tw.Ask) -> str:
        return f"{ask.authorisation('Sign in.')} {ask.input('Which account?')}"


async def test_a_waiting_turn_holds_no_worker_survives_a_restart_and_is_answered_once(start):
    bank = Bank()
    runtime = await start(bank.agent(Reply(Call("balance", {}), Call("pay", {"amount": 5}))))
    [waiting] = (await talk(runtime)).waiting
    await runtime.close()
    runtime = await start(bank.agent("Paid."))
    snapshot = await runtime.snapshot("s")
    assert (snapshot.state, snapshot.waiting, snapshot.workers) == ("waiting", [waiting], [])
    for bad in ({}, None, {"other": True}, {waiting.block: "yes"}):
        with refused("INVALID_ANSWERS"):
            await runtime.answer("s", bad)
    turn = await runtime.answer("s", {waiting.block: True}, request_id="a")
    assert (await turn.outcome()).text == "Paid."
    with refused("REQUEST_ALREADY_ADMITTED"):
        await runtime.answer("s", {waiting.block: True}, request_id="a")
    with refused("NOTHING_TO_ANSWER"):
        await runtime.answer("s", {waiting.block: True})
    assert bank.ran == ["balance", 5]


async def test_a_tool_can_ask_for_authorisation_and_then_for_input(start):
    runtime = await start(Bank().agent(Reply(Call("link", {})), "Linked."))
    outcome = await talk(runtime)
    for code, answer in ("AUTH_REQUIRED", "token"), ("INPUT_REQUIRED", "savings"):
        assert (outcome.failure, outcome.waiting[0].code) == (None, code)
        outcome = await (await runtime.answer("s", {outcome.waiting[0].block: answer})).outcome()
    assert [result.text for result in await events(runtime, kind=tw.ToolResult)] == ["token savings"]


async def test_a_new_message_denies_what_is_pending(start):
    bank = Bank()
    runtime = await start(bank.agent(Reply(Call("pay", {"amount": 5})), "Fine."))
    await talk(runtime)
    outcome = await talk(runtime, text="Never mind.")
    assert [message["role"] for message in outcome.history] == ["user", "assistant", "tool", "user", "assistant"]
    snapshot = await runtime.snapshot("s")
    assert (bank.ran, snapshot.state, snapshot.messages) == ([], "idle", outcome.history)
