"""`retry`, `continue_interrupted` and `max_turns`. A crash here is a store that takes no more of a runtime's writes."""

import asyncio
from contextlib import suppress

import pytest

import turnwire as tw
from tests.runtime.support import Faults, agent, check_session, events, exported, reaches, refused, talk, until
from turnwire.runtime import runtime as runtime_module
from turnwire.runtime.live import successors
from turnwire.runtime.reader import database_at
from turnwire.testing import Call, Gate, HttpError, Reply, ScriptedProvider

ONE_STORE = pytest.mark.parametrize("new_location", ["sqlite"], indirect=True)
HALF = Reply("Half and the rest.").stall("Half")
PAY = Reply(Call("pay", {}))


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(runtime_module, "FOLLOW_SECONDS", 0.005)
    monkeypatch.setattr("turnwire.runtime.sqlite.database.POLL_SECONDS", 0.005)


class Payments:
    """A tool whose calls wait until `done` is set."""

    def __init__(self):
        self.keys, self.done = [], asyncio.Event()

    async def pay(self, call: tw.Call) -> str:
        self.keys.append(call.key)
        await self.done.wait()
        return "paid"


@pytest.fixture
def bank():
    return Payments()


@pytest.fixture
def crash(location):
    """Run a runtime until `when(runtime)` is true, and have it write nothing more."""

    async def crash(agent, when, *, send="Hi", **options):
        faults = Faults(location)
        async with tw.Runtime(faults.database, agent, continue_interrupted=1, drain_timeout=0, **options) as runtime:
            turn = send and await runtime.send("s", send, context={"user": "u"}, request_id="r")
            await until(lambda: when(runtime))
            faults.fail("")
        return turn

    return crash


@ONE_STORE
async def test_an_inherited_call_whose_subagent_dies_is_not_run_again(crash, start):
    child = tw.Agent(model := ScriptedProvider(always=HALF))
    helper = tw.Tool(child.as_tool(name="helper").function, name="helper", approval=True)
    parent = agent(Reply(Call("helper", {"input": "Go"})), always="Done.", tools=[helper])

    async def is_under_way(runtime):
        if waiting := (await runtime.snapshot("s")).waiting:
            await runtime.answer("s", {waiting[0].block: True})
        return any(delta.delta.startswith("Half") for delta in await has_said_half(runtime))

    await crash(parent, is_under_way)
    runtime = await start(parent, continue_interrupted=1)
    await reaches(runtime, "idle")
    assert ((await said(runtime))[-2][:20], len(model.requests)) == ("Tool outcome unknown", 1)


@ONE_STORE
async def test_a_drain_does_not_sit_out_the_wait_before_a_retry(start):
    runtime = await start(agent(HttpError(429, retry_after=100)), continue_interrupted=1)
    turn = await runtime.send("s", "Hi")
    await until(lambda: events(runtime, kind=tw.Notice))
    await runtime.close()
    assert "handed the turn over" in (await turn.outcome(follow=False)).failure.message


def has_said_half(runtime):
    return events(runtime, kind=tw.TextDelta)


async def endings(reader, session="s"):
    await reaches(reader, "idle", "error", "waiting", session=session)
    await check_session(reader, session)
    return [(end.failure and end.failure.code, end.continues) for end in await events(reader, session, tw.TurnEnd)]


async def said(reader, **page):
    return [tw.text_of(message) for message in (await reader.snapshot("s", **page)).messages]


async def hand_over(start, bank, **options):
    """Leave a store in which a turn has been handed over, with its runtime drained but still open."""
    runtime = await start(agent(PAY, tools=[bank.pay]), continue_interrupted=1, **options)
    turn = await runtime.send("s", "Hi")
    await until(lambda: bank.keys)
    draining = asyncio.create_task(runtime.drain())
    await asyncio.sleep(0)
    bank.done.set()
    await draining
    return runtime, turn


CONTINUED = ("EXECUTION_INTERRUPTED", True)
DONE = (None, False)


async def test_a_retry_leaves_one_history_on_every_page_and_through_an_export(start, bank):
    bank.done.set()
    cut = Reply("Half and the rest.").error("Half", status=400)
    runtime = await start(agent("First.", PAY, cut, HttpError(400), "Whole.", "Bye.", tools=[bank.pay]))
    await talk(runtime)
    with refused("NOTHING_TO_RETRY"):
        await runtime.retry("s")
    assert (await talk(runtime, context=7)).text == "Half"
    await (await runtime.retry("s")).outcome()
    turn = await runtime.retry("s", request_id="again")
    outcome = await turn.outcome()
    with refused("REQUEST_ALREADY_ADMITTED"):
        await runtime.retry("s", request_id="again")
    assert (outcome.text, outcome.context, len(bank.keys)) == ("Whole.", 7, 1)
    assert (await runtime.outcome("s", turn.id)).history == outcome.history
    whole = ["Hi", "First.", "Hi", "", "paid", "Whole.", "Hi", "Bye."]
    assert list(map(tw.text_of, (await talk(runtime)).history)) == whole
    assert [await said(runtime, before=stop, limit=2) for stop in range(2, 9)] == [whole[n : n + 2] for n in range(7)]
    await runtime.import_session(await exported(runtime), session="copy")
    assert (await runtime.snapshot("copy")).messages == (await runtime.snapshot("s")).messages
    await check_session(runtime)


async def test_a_crash_in_the_answer_is_continued_once_with_its_context(crash, start):
    first = await crash(agent(HALF), has_said_half)
    contexts, admitted, ended = [], [], []

    async def on_admit(tx, turn):
        admitted.append(turn.id)

    def choose(context):
        contexts.append(context)
        return agent("Half and the rest.")

    runtime = await start(choose, continue_interrupted=1, on_admit=on_admit, after_turn=lambda turn: ended.append(turn))
    followed = [entry.event async for entry in runtime.events("s", turn=first.id, follow=True)]
    assert list(map(tw.text_of, tw.fold(followed))) == await said(runtime) == ["Hi", "Half and the rest."]
    assert (await endings(runtime), contexts) == ([CONTINUED, DONE], [{"user": "u"}])
    assert await runtime.chain("s", first.id) == await runtime.chain("s", admitted[0]) == [first.id, *admitted]
    await until(lambda: sorted(turn.end.continues for turn in ended) == [False, True])
    with refused("REQUEST_ALREADY_ADMITTED"):
        await runtime.send("s", "Hi", context={"user": "u"}, request_id="r")


@pytest.mark.parametrize("idempotent", [False, True])
async def test_a_call_that_a_crash_caught_runs_again_only_if_it_is_idempotent(crash, start, bank, idempotent):
    tools = [tw.Tool(bank.pay, idempotent=idempotent)]
    await crash(agent(PAY, tools=tools), lambda _: bank.keys)
    bank.done.set()
    runtime = await start(agent("Done.", tools=tools), continue_interrupted=1)
    assert await endings(runtime) == [CONTINUED, DONE]
    assert bank.keys == bank.keys[:1] * (1 + idempotent)
    assert [text[:20] for text in await said(runtime)][2:] == [
        "paid" if idempotent else "Tool outcome unknown",
        "Done.",
    ]


async def test_a_question_that_a_crash_caught_is_asked_again(crash, start, bank):
    async def account(ask: tw.Ask) -> str:
        return ask.input("Which?")

    async def has_asked(runtime):
        return bank.keys and any(call.result for call in await runtime.calls("s", (await runtime.turn("s")).id))

    tools = [account, bank.pay]
    first = await crash(agent(Reply(Call("account", {}), Call("pay", {})), tools=tools), has_asked)
    runtime = await start(agent("Done.", tools=tools), continue_interrupted=1)
    [question] = (await reaches(runtime, "waiting")).waiting
    turn = await runtime.answer("s", {question.block: "savings"}, expected_turn_id=first.id)
    assert (await turn.outcome()).text == "Done."
    assert (len(bank.keys), (await said(runtime))[-2]) == (1, "savings")


@ONE_STORE
async def test_an_approved_call_is_not_asked_about_again(start, crash, bank):
    tools = [tw.Tool(bank.pay, approval=True, idempotent=True)]
    [waiting] = (await talk(runtime := await start(agent(PAY, tools=tools)))).waiting
    await runtime.close()

    async def approve(runtime):
        with suppress(tw.Refused):
            await runtime.answer("s", {waiting.block: True})
        return bank.keys

    await crash(agent(tools=tools), approve, send=None)
    bank.done.set()
    assert await endings(await start(agent(tools=tools), continue_interrupted=1)) == [DONE, CONTINUED, DONE]
    assert len(bank.keys) == 2


@ONE_STORE
@pytest.mark.parametrize("progress", [False, True])
async def test_a_turn_that_keeps_dying_stops_being_tried_unless_it_gets_further(crash, start, bank, progress):
    async def look() -> str:
        return "seen"

    await crash(agent(PAY, tools=[bank.pay]), lambda _: bank.keys)
    scripts = [Reply(Call("look", {}))] * progress + [Reply(Call("look", {}), Call("pay", {}))]
    await crash(agent(*scripts, tools=[bank.pay, look]), lambda _: len(bank.keys) == 2, send=None)
    last = [CONTINUED, DONE] if progress else [("EXECUTION_INTERRUPTED", False)]
    assert await endings(await start(continue_interrupted=1)) == [CONTINUED, *last]


@ONE_STORE
async def test_the_wall_counts_what_ran_and_not_the_wait_for_recovery(crash, start, tamper):
    await crash(agent(HALF), has_said_half)
    await tamper("UPDATE turnwire_batches SET time = time - 1000")
    await tamper("UPDATE turnwire_turns SET started = started - 1100")
    runtime = await start(agent(budget=tw.Budget(wall=50)), continue_interrupted=1)
    assert await endings(runtime) == [CONTINUED, ("BUDGET_EXCEEDED", False)]
    assert 100 <= (await events(runtime, kind=tw.TurnStart))[1].retried.seconds < 1000


@ONE_STORE
async def test_a_cli_is_never_continued_but_can_be_retried(crash, start):
    class Cli(ScriptedProvider):
        is_cli = True

    await crash(tw.Agent(Cli(HALF)), has_said_half)
    runtime = await start(tw.Agent(Cli("Whole.")), continue_interrupted=1)
    assert await endings(runtime) == [("EXECUTION_INTERRUPTED", False)]
    await (await runtime.retry("s")).outcome()
    assert await said(runtime) == ["Hi", "Whole."]


async def test_a_drain_hands_a_turn_over_and_its_caller_gets_the_whole_outcome(start, location, stack, bank):
    old = await start(agent(PAY, tools=[bank.pay]), continue_interrupted=1)
    new = tw.Runtime(location, agent("Done.", tools=[bank.pay]), continue_interrupted=1, wait=True)
    opening = asyncio.create_task(stack.enter_async_context(new))
    turn = await old.send("s", "Hi")
    await until(lambda: bank.keys)
    waiting, closing = asyncio.create_task(turn.outcome()), asyncio.create_task(old.close())
    await until(lambda: old.state == "draining")
    bank.done.set()
    followed = [event async for event in turn]
    outcome, *_ = await asyncio.gather(waiting, closing, opening)
    assert (outcome.text, outcome.failure, outcome.usage) == ("Done.", None, (await new.snapshot("s")).usage)
    assert (await endings(new), len(bank.keys)) == ([CONTINUED, DONE], 1)
    assert tw.fold(followed) == outcome.history


@ONE_STORE
async def test_a_drain_with_nobody_to_take_over_lets_its_caller_go(start, bank, monkeypatch):
    monkeypatch.setattr(runtime_module, "TAKE_UP_SECONDS", 0.02)
    runtime = await start(agent(PAY, tools=[bank.pay]), continue_interrupted=1, drain_timeout=None)
    waiting = asyncio.create_task(talk(runtime))
    await until(lambda: bank.keys)
    bank.done.set()
    await runtime.close()
    assert ((await waiting).failure.code, (await waiting).continues) == CONTINUED


@ONE_STORE
async def test_a_store_in_memory_finishes_its_turns(start, bank):
    runtime = await start(agent(PAY, "Done.", tools=[bank.pay]), database=":memory:", continue_interrupted=1)
    turn = await runtime.send("s", "Hi")
    bank.done.set()
    await runtime.drain()
    assert (await turn.outcome()).text == "Done."


async def test_an_abort_before_a_crash_is_not_overridden(crash, start, location):
    """The turn's ending is what the store loses."""
    faults = Faults(location)
    faults.rule = lambda name: "rolled back" if name in ("stage_and_settle", "commit") else None
    async with tw.Runtime(faults.database, agent(HALF), continue_interrupted=1, drain_timeout=0) as runtime:
        await runtime.send("s", "Hi")
        await runtime.abort("s")
    assert await endings(await start(continue_interrupted=1)) == [("EXECUTION_INTERRUPTED", False)]


@pytest.mark.parametrize("by", ["id", "handle"])
async def test_an_abort_during_the_hand_over_ends_the_successor_unrun(start, bank, by):
    runtime, turn = await hand_over(start, bank)
    async with turn:  # To leave it now is no abort.
        pass
    assert ((snapshot := await runtime.snapshot("s")).state, snapshot.failure) == ("running", None)
    if by == "id":
        assert await runtime.abort("s", expected_turn_id=turn.id) == turn.id
    else:
        turn.abort()
    assert await endings(runtime) == [CONTINUED, ("ABORTED", False)]


async def test_an_abort_of_the_first_turn_reaches_its_successor(crash, start):
    first = await crash(agent(HALF), has_said_half)
    runtime = await start(tw.Agent(model := ScriptedProvider(HALF)), continue_interrupted=1)
    await until(lambda: model.requests)
    assert await runtime.abort("s", expected_turn_id=first.id) not in (None, first.id)
    assert await endings(runtime) == [CONTINUED, ("ABORTED", False)]
    with refused("STALE_TURN"):
        await runtime.abort("s", expected_turn_id=first.id)


@ONE_STORE
@pytest.mark.parametrize("then", ["send", "delete", "wait"])
async def test_a_runtime_that_continues_nothing_leaves_no_session_stuck(start, bank, monkeypatch, then):
    await (await hand_over(start, bank))[0].close()
    monkeypatch.setattr(successors, "UNWANTED_SECONDS", 0 if then == "wait" else 600)
    runtime = await start(tw.Agent(model := ScriptedProvider(always="Hello.")))
    if then == "delete":
        await runtime.import_session(await exported(runtime), session="copy")
        await runtime.delete("s")
        assert [(each.id, each.state) for each in await runtime.sessions()] == [("copy", "error")]
        return
    if then == "send":
        await talk(runtime)
    last = DONE if then == "send" else ("EXECUTION_INTERRUPTED", False)
    assert (await endings(runtime), len(model.requests)) == ([CONTINUED, last], then == "send")
    assert not (await runtime.snapshot("s")).workers


@ONE_STORE
async def test_a_guest_leaves_a_successor_to_the_application(start, bank, location):
    await (await hand_over(start, bank, after_turn=lambda turn: None))[0].close()
    guest = await start(continue_interrupted=1, guest=True)
    await guest._successors.take_up()
    await guest.close()
    assert await endings(await start(agent("Mine."), continue_interrupted=1)) == [CONTINUED, DONE]


@ONE_STORE
async def test_a_successor_whose_agent_cannot_be_chosen_is_given_up(start, bank, monkeypatch, caplog):
    await (await hand_over(start, bank))[0].close()
    monkeypatch.setattr(successors, "FAILURE_SECONDS", 0)
    monkeypatch.setattr("turnwire.runtime.sqlite.database.SWEEP_SECONDS", 0.005)
    runtime = await start(lambda context: {}["gone"], continue_interrupted=1)
    assert await endings(runtime) == [CONTINUED, ("EXECUTION_INTERRUPTED", False)]
    assert caplog.text.count("could not be continued") == successors.MAX_FAILURES


async def test_successors_respect_max_turns_and_come_before_new_requests(start, location):
    sessions = [f"s{number}" for number in range(5)]
    async with tw.Runtime(database_at(location), agent(always=HALF), continue_interrupted=1, drain_timeout=0) as old:
        await asyncio.gather(*(old.send(session, "Hi", request_id="r") for session in sessions))
    gate, busiest = Gate(), []
    model = ScriptedProvider(always=lambda _: busiest.append(model.active + 1) or Reply("Whole.").hold(gate))
    runtime = await start(tw.Agent(model), continue_interrupted=1, max_turns=2)
    await until(lambda: model.active == 2)
    with refused("TOO_BUSY"):
        await runtime.send("new", "Hi")
    with refused("REQUEST_ALREADY_ADMITTED"):
        await runtime.send("s0", "Hi", request_id="r")
    gate.open()
    assert [await endings(runtime, session) for session in sessions] == [[CONTINUED, DONE]] * 5
    assert (max(busiest), len(await runtime.sessions())) == (2, 5)


@ONE_STORE
async def test_a_turn_gives_its_room_back_by_its_outcome_and_a_refusal_takes_none(start):
    runtime = await start(max_turns=1)
    with refused("SESSION_NOT_FOUND"):
        await runtime.retry("s")
    assert [(await talk(runtime)).text for _ in range(3)] == ["Hello."] * 3
    sent = await asyncio.gather(*(runtime.send(session, "Hi") for session in "abc"), return_exceptions=True)
    assert [getattr(each, "code", None) for each in sent] == [None, "TOO_BUSY", "TOO_BUSY"]


@pytest.mark.parametrize("new_location", ["postgres"], indirect=True)
async def test_of_many_hosts_one_takes_a_turn_up(start, bank):
    model = ScriptedProvider(always="Done.")
    others = [await start(tw.Agent(model), continue_interrupted=1) for _ in range(3)]
    await hand_over(start, bank)
    assert (await endings(others[0]), len(model.requests)) == ([CONTINUED, DONE], 1)


@pytest.mark.parametrize("option", [{"continue_interrupted": -1}, {"max_turns": 0}, {"max_turns": 1.5}])
def test_a_limit_that_means_nothing_is_refused(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        tw.Runtime(":memory:", agent(), **option)
