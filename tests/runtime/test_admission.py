import asyncio
import time

import pytest

import turnwire as tw
from tests.runtime.support import agent, check_session, entries, events, recovered, refused, talk
from turnwire.testing import Call, Gate, Reply


async def test_of_two_racing_senders_one_is_admitted_and_the_other_leaves_nothing(start):
    runtime = await start(model := agent(Reply("Hello.").hold(gate := Gate(), 0)))
    turn, loser = await asyncio.gather(runtime.send("s", "a"), runtime.send("s", "b"), return_exceptions=True)
    assert (loser.code, loser.turn_id) == ("SESSION_BUSY", turn.id)
    assert "SESSION_BUSY" in str(loser)
    gate.open()
    await turn.outcome()
    assert [event.input for event in await events(runtime, kind=tw.TurnStart)] == ["a"]
    assert len(model.model.requests) == 1


async def test_of_two_racing_processes_one_is_admitted(victim):
    racers = [await victim("race"), await victim("race")]
    for racer in racers:
        await racer.until("ready")
    for racer in racers:
        racer.process.stdin.write(b"\n")
    results = sorted([await racer.until("result") for racer in racers])
    assert results in (["EXECUTOR_ACTIVE", "admitted"], ["SESSION_BUSY", "admitted"])


async def test_sessions_do_not_wait_for_each_other(start):
    runtime = await start(agent(Reply("Slow").hold(gate := Gate(), 0), always="Quick."))
    slow = await runtime.send("slow", "Hi")
    await gate.reached
    outcomes = await asyncio.gather(*(talk(runtime, f"s{number}") for number in range(50)))
    assert {outcome.text for outcome in outcomes} == {"Quick."}
    gate.open()
    assert (await slow.outcome()).text == "Slow"


async def test_a_refusal_takes_nothing_from_the_admissions_that_share_its_commit(start):
    runtime = await start(agent(always=Reply("Hello.").hold(gate := Gate(), 0)))
    sends = [runtime.send(f"s{number % 20}", "Hi") for number in (*range(10), *range(20))]
    results = await asyncio.gather(*sends, return_exceptions=True)
    gate.open()
    turns = [result for result in results if isinstance(result, tw.Turn)]
    assert len({turn.session for turn in turns}) == len(turns) == 20
    for turn in turns:
        assert (await turn.outcome()).text == "Hello."
        await check_session(runtime, turn.session)


async def test_a_known_request_is_answered_first_busy_or_not_and_across_restarts(start):
    runtime = await start(agent(Reply("Hello.").hold(gate := Gate(), 0)))
    turn = await runtime.send("s", "Hi", request_id="r", context={"a": 1, "b": 2})

    async def check(runtime):
        with refused("REQUEST_ALREADY_ADMITTED") as caught:
            await runtime.send("s", "Hi", request_id="r", context={"b": 2, "a": 1})
        assert caught.value.turn_id == turn.id
        for text, context in ("Other", {"a": 1, "b": 2}), ("Hi", None):
            with refused("REQUEST_ID_REUSE"):
                await runtime.send("s", text, request_id="r", context=context)

    await check(runtime)
    gate.open()
    await runtime.close()
    await check(again := await start())
    assert (await talk(again, "another", request_id="r")).text == "Hello."


async def test_a_request_whose_reply_was_lost_in_a_crash_runs_nothing_when_it_is_sent_again(start, victim):
    dying = await victim("mid_text")
    await dying.until("ready")
    await dying.kill()
    runtime = await start(model := agent())
    with refused("REQUEST_ALREADY_ADMITTED") as caught:
        await runtime.send("s", "Hi", request_id="r")
    await recovered(runtime)
    assert (await runtime.outcome("s", caught.value.turn_id)).failure.code == "EXECUTION_INTERRUPTED"
    assert model.model.requests == []


async def test_a_sender_that_is_cancelled_leaves_no_turn_admitted_but_never_run(start):
    runtime = await start()
    sending = asyncio.create_task(runtime.send("s", "Hi"))
    await asyncio.sleep(0)
    sending.cancel()
    await runtime.drain()
    assert (await runtime.snapshot("s")).state == "idle"
    await check_session(runtime)


@pytest.mark.parametrize("step", [0, -1], ids=["in one millisecond", "as the clock runs backwards"])
async def test_the_order_of_turns_owes_nothing_to_their_times(start, tamper, step):
    runtime = await start()
    for number in range(5):
        await talk(runtime, text=str(number))
    await runtime.close()
    await tamper(
        "UPDATE turnwire_turns SET started = ? + ? * first_seq, ended = ?", time.time(), float(step), time.time()
    )
    await tamper("UPDATE turnwire_batches SET time = ? + ? * first_seq", time.time(), float(step))
    runtime = await start()
    outcome = await talk(runtime, text="5")
    assert [message["content"][0]["text"] for message in outcome.history[::2]] == list("012345")
    await check_session(runtime)


@pytest.mark.parametrize(
    ("flaw", "turn", "previous"),
    [("missing predecessor", 1, "gone"), ("two roots", 2, None), ("a branch", 2, 0), ("a cycle", 0, 2)],
)
@pytest.mark.parametrize("unfinished", [False, True])
async def test_a_malformed_chain_refuses_its_session_alone(start, tamper, flaw, turn, previous, unfinished):
    runtime, ids = await start(), []
    for _ in range(3):
        await talk(runtime)
        ids.append((await runtime.turn("s")).id)
    await talk(runtime, "sound")
    log = await entries(runtime)
    await runtime.close()
    await tamper(
        "UPDATE turnwire_turns SET previous = ? WHERE id = ?",
        ids[previous] if isinstance(previous, int) else previous,
        ids[turn],
    )
    if unfinished:
        await tamper("UPDATE turnwire_turns SET phase = 'running' WHERE id = ?", ids[-1])
        await tamper("UPDATE turnwire_sessions SET phase = 'running' WHERE id = 's'")
    runtime = await start()
    with refused("SESSION_CORRUPT", flaw):
        await runtime.send("s", "Hi")
    assert (await talk(runtime, "sound")).text == "Hello."
    assert await entries(runtime) == log
    await runtime.delete("s")
    assert (await talk(runtime)).text == "Hello."


async def test_a_storage_error_leaves_nothing_and_the_request_can_be_sent_again(start, faults):
    runtime = await start(model := agent(), database=faults.database)
    faults.fail("admit", times=1)
    with refused("STORAGE_FAILED"):
        await runtime.send("s", "Hi", request_id="r")
    assert (await runtime.sessions(), model.model.requests) == ([], [])
    assert (await talk(runtime, request_id="r")).text == "Hello."


@pytest.mark.parametrize("fault", ["committed", "lost"])
async def test_an_ambiguous_admission_poisons_its_session_until_the_next_epoch(start, faults, fault):
    faults.database.trusts_rereads = False
    runtime = await start(model := agent(), database=faults.database)
    await talk(runtime)
    faults.fail("admit", fault, times=1)
    faults.names.clear()
    sends = [runtime.send("s", "Hi", request_id=id) for id in ("r", "queued")]
    assert [error.code for error in await asyncio.gather(*sends, return_exceptions=True)] == ["SESSION_POISONED"] * 2
    with refused("SESSION_POISONED", "The disk failed"):
        await runtime.delete("s")
    assert (faults.names, len(model.model.requests)) == (["admit"], 1)
    snapshot = await runtime.snapshot("s")
    assert (snapshot.state, snapshot.live_turn) == ("uncertain" if fault == "committed" else "idle", None)
    assert (await talk(runtime, "other")).text == "Hello."
    await runtime.close()

    runtime = await start()
    await recovered(runtime)
    if fault == "committed":
        with refused("REQUEST_ALREADY_ADMITTED"):
            await runtime.send("s", "Hi", request_id="r")
    else:
        assert (await talk(runtime, request_id="r")).text == "Hello."
    await check_session(runtime)


async def test_a_database_that_can_be_read_again_settles_an_ambiguous_admission_at_once(start, faults):
    faults.database.trusts_rereads = True
    runtime = await start(database=faults.database)
    faults.fail("admit", "lost", times=1)
    with refused("STORAGE_FAILED"):
        await runtime.send("s", "Hi", request_id="r")
    faults.fail("admit", "committed", times=1)
    assert (await talk(runtime, request_id="r")).text == "Hello."
    await check_session(runtime)


async def test_a_caller_is_not_kept_waiting_for_a_reread_and_its_turn_still_runs(start, faults):
    faults.database.trusts_rereads, faults.database.patience = True, 0.02
    runtime = await start(model := agent(), database=faults.database)
    faults.rule = {"admit": "committed", "find_admitted": "rolled back"}.get
    with refused("STORAGE_FAILED", "same request id"):
        await runtime.send("s", "Hi", request_id="r")
    faults.heal()
    with refused("REQUEST_ALREADY_ADMITTED"):
        await runtime.send("s", "Hi", request_id="r")
    assert ((await recovered(runtime)).state, len(model.model.requests)) == ("idle", 1)


async def test_an_application_writes_inside_the_admission_and_can_veto_it(start):
    async def charge(tx, turn):
        await tx.execute("INSERT INTO charges VALUES (?)", turn.context)
        if turn.context == "broke":
            raise PermissionError

    runtime = await start(on_admit=charge)
    await runtime.write("s", lambda tx: tx.execute("CREATE TABLE charges (who TEXT)"))
    sends = [talk(runtime, who, context=who) for who in ("first", "broke", "last")]
    assert isinstance((await asyncio.gather(*sends, return_exceptions=True))[1], PermissionError)
    rows = await runtime.read(lambda tx: tx.fetch("SELECT who FROM charges ORDER BY who"))
    assert [who for (who,) in rows] == [summary.id for summary in await runtime.sessions()] == ["first", "last"]


async def test_the_context_chooses_the_agent_and_reaches_its_tools(start):
    async def whoami(call: tw.Call) -> str:
        return f"{call.context['user']} in {call.session}"

    agents = {"ann": agent(Reply(Call("whoami", {})), "Done.", tools=[whoami])}
    runtime = await start(lambda context: agents[context["user"]])
    with pytest.raises(KeyError):
        await runtime.send("s", "Hi", context={"user": "bob"})
    assert await runtime.sessions() == []
    await talk(runtime, context={"user": "ann"})
    assert [result.text for result in await events(runtime, kind=tw.ToolResult)] == ["ann in s"]


async def test_a_supplied_history_replaces_the_sessions_from_then_on(start):
    runtime = await start()
    first = await runtime.send("s", "forgotten")
    await first.outcome()
    mine = [{"role": "user", "content": "mine"}, {"role": "assistant", "content": "yours"}]
    await talk(runtime, history=mine)
    await runtime.close()
    runtime = await start()
    outcome = await talk(runtime)
    assert (outcome.history[:2], len(outcome.history)) == (mine, 6)
    assert (await runtime.snapshot("s")).messages == outcome.history
    assert (await runtime.snapshot("s", before=3, limit=2)).messages == outcome.history[1:3]
    assert (await runtime.outcome("s", first.id)).history == (await first.outcome()).history


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"session": ""}, "session id"),
        ({"session": "a\0b"}, "session id"),
        ({"session": "x" * 257}, "256"),
        ({"session": 7}, "session id"),
        ({"request_id": "\ud800"}, "request id"),
        ({"input": " "}, "empty"),
        ({"input": [{"role": "user"}]}, "Part 0"),
        ({"context": object()}, "context must be JSON"),
        ({"history": [{"role": "user"}]}, "Message 0"),
    ],
)
async def test_bad_input_is_refused_with_its_cause(start, bad, cause):
    runtime = await start()
    with refused("INVALID_INPUT", cause):
        await runtime.send(**{"session": "s", "input": "Hi"} | bad)
    assert await runtime.sessions() == []


async def test_a_runtime_that_is_not_open_says_so(location):
    runtime = tw.Runtime(location, agent())
    assert runtime.state == "starting"
    for call in (runtime.send("s", "Hi"), runtime.snapshot("s"), runtime.abort("s")):
        with refused("HOST_NOT_READY"):
            await call
    await runtime.close()
