import asyncio
from urllib.parse import quote

import pytest

import turnwire as tw
from tests.host.support import STREAM, entries_in, read_until, refusal
from tests.runtime.support import Faults, agent, refused, until
from turnwire.testing import Call, Gate, HttpError, Reply


def held(gate):
    return Reply("One two three.").hold(gate, "two")


async def test_a_send_answers_with_the_outcome_which_can_be_read_again(start):
    site = await start()
    outcome = (await site.say(request_id="r1")).json()
    assert (outcome["text"], outcome["failure"]) == ("Hello.", None)
    assert outcome["usage"].items() >= {"input_tokens": 10, "output_tokens": 5}.items()
    turn = (await site.get(f"/sessions/s/turns/{outcome['turn_id']}")).json()
    assert (turn["state"], turn["request_id"], turn["outcome"]) == ("ended", "r1", outcome)
    assert refusal(await site.get("/sessions/s/turns/other")) == (404, "TURN_NOT_FOUND")


async def test_a_clis_structured_answer_is_in_the_outcome(start, fake_cli):
    fake_cli("claude", Reply("Done.", structured_output={"rain": True}))
    site = await start(tw.Agent("claude-cli:"))
    assert (await site.say()).json()["structured_output"] == {"rain": True}


async def test_two_concurrent_sends_give_one_200_one_409_and_one_provider_run(start):
    gate = Gate()
    site = await start(bot := agent(held(gate)))
    sends = asyncio.as_completed([site.say("First"), site.say("Second")])
    assert refusal(await next(sends)) == (409, "SESSION_BUSY")
    gate.open()
    assert (await next(sends)).status_code == 200
    assert len(bot.model.requests) == 1
    assert [message["role"] for message in (await site.client.snapshot(session="s")).messages] == ["user", "assistant"]


async def test_a_known_request_id_is_answered_first_even_while_busy(start):
    site = await start(agent(held(Gate())))
    accepted = await site.say(request_id="r1", wait=False)
    assert (accepted.status_code, list(accepted.json())) == (202, ["turn_id"])
    again = await site.say(request_id="r1")
    assert refusal(again) == (409, "REQUEST_ALREADY_ADMITTED")
    assert again.json()["error"]["turn_id"] == accepted.json()["turn_id"]
    assert refusal(await site.say("Other", request_id="r1")) == (409, "REQUEST_ID_REUSE")
    assert refusal(await site.delete("/sessions/s")) == (409, "SESSION_BUSY")


async def test_an_abort_in_mid_turn_gives_aborted_and_a_session_that_takes_the_next_message(start):
    gate = Gate()
    site = await start(agent(held(gate), "Again."))
    sending = asyncio.create_task(site.say())
    await gate.reached
    assert refusal(await site.post("/sessions/s/abort", json={"expected_turn_id": "old"})) == (409, "STALE_TURN")
    aborted = (await site.post("/sessions/s/abort")).json()
    assert (await site.client.snapshot(session="s")).state == "idle"
    outcome = (await sending).json()
    assert (outcome["turn_id"], outcome["text"]) == (aborted["turn_id"], "One two")
    assert outcome["failure"]["code"] == "ABORTED"
    assert (await site.say()).json()["text"] == "Again."
    assert (await site.post("/sessions/s/abort")).json() == {"turn_id": None}


async def test_a_failed_settle_gives_503_and_then_heals(start):
    broken = True

    async def settle(tx, turn):
        if broken:
            raise RuntimeError("The ledger is locked.")

    site = await start(on_settle=settle)
    reply = await site.say()
    assert refusal(reply) == (503, "FINALIZATION_PENDING")
    turn = reply.json()["error"]["turn_id"]
    assert (await site.client.turn(session="s", turn=turn)).outcome is None
    assert refusal(await site.say("More")) == (503, "FINALIZATION_PENDING")
    with refused("FINALIZATION_PENDING"):
        async for entry in site.client.stream_send(session="other", text="Hi"):
            assert entry.event.type != "turn.end"
    broken = False
    await site.becomes("ended", f"/sessions/s/turns/{turn}")
    assert (await site.client.turn(session="s", turn=turn)).outcome.text == "Hello."
    assert (await site.say("More")).status_code == 200


async def test_an_admission_that_fails_leaves_nothing_behind(start, location):
    faults = Faults(location)
    site = await start(database=faults.database)
    faults.fail("admit", times=1)
    assert refusal(await site.say()) == (503, "STORAGE_FAILED")
    assert refusal(await site.get("/sessions/s")) == (404, "SESSION_NOT_FOUND")


async def test_a_hook_finishes_after_the_reply_and_the_drain_waits_for_it(start):
    gate, finished = asyncio.Event(), []

    async def hook(turn):
        await gate.wait()
        finished.append(turn.id)

    site = await start(after_turn=hook)
    outcome = await site.client.send(session="s", text="Hi")
    site.server.stop()
    await site.becomes("draining")
    assert refusal(await site.say()) == (503, "DRAINING")
    assert (await site.client.turn(session="s", turn=outcome.turn_id)).outcome == outcome
    assert (finished, site.running.done()) == ([], False)
    gate.set()
    await site.running
    assert finished == [outcome.turn_id]


async def test_a_providers_400_is_an_outcome_with_no_stash_and_the_session_goes_on(start, caplog):
    site = await start(agent(HttpError(400, "temperature is out of range"), "Better."))
    failure = (await site.client.send(session="s", text="Hi")).failure
    assert (failure.cause, failure.code, failure.status) == ("provider", "PROVIDER_BAD_REQUEST", 400)
    snapshot = await site.client.snapshot(session="s")
    assert (snapshot.state, snapshot.resumable) == ("error", False)
    assert refusal(await site.post("/sessions/s/resume")) == (409, "NOTHING_TO_RESUME")
    assert (await site.say()).json()["text"] == "Better."
    assert "temperature is out of range" in caplog.text


async def test_a_spent_budget_is_resumed(start):
    def look() -> str:
        return "Rain."

    site = await start(agent(Reply(Call("look", {})), "Wet.", tools=[look], budget=tw.Budget(hops=1)))
    assert (await site.client.send(session="s", text="Hi")).failure.cause == "budget-hop"
    assert (await site.client.resume(session="s")).text == "Wet."


async def test_approval_input_and_authorisation_are_answered(start):
    @tw.tool(approval=True)
    def book(ask: tw.Ask) -> str:
        return f"{ask.input('Which day?')} as {ask.authorisation('Sign in.')}"

    site = await start(agent(Reply(Call("book", {})), "Booked.", tools=[book]))
    outcome = await site.client.send(session="s", text="Hi")
    with refused("INVALID_ANSWERS"):
        await site.client.answer(session="s", answers={outcome.waiting[0].block: "yes"})
    for kind, answer in {"approval": True, "input": "Monday", "authorisation": "me"}.items():
        [waiting] = outcome.waiting
        assert (waiting.kind, waiting.answers) == (kind, ())
        outcome = await site.client.answer(session="s", answers={waiting.block: answer})
    assert outcome.text == "Booked."
    assert [entry["event"]["text"] for entry in await site.log() if entry["event"]["type"] == "tool.result"] == [
        "Monday as me"
    ]


@pytest.mark.parametrize("headers", [{}, STREAM], ids=["waiting", "streaming"])
@pytest.mark.parametrize("asked", [False, True])
async def test_a_disconnect_ends_the_turn_only_if_the_request_asked(start, headers, asked):
    gate = Gate()
    site = await start(agent(held(gate)))
    body = {"text": "Hi", "abort_on_disconnect": asked}
    sending = asyncio.create_task(site.post("/sessions/s/messages", json=body, headers=headers))
    await gate.reached
    sending.cancel()
    await until(lambda: not site.server.server_state.connections)
    if not asked:
        await site.becomes("running", "/sessions/s")
        gate.open()
    await site.becomes("idle", "/sessions/s")
    assert (await site.log())[-1]["event"].get("failure", {}).get("code") == ("ABORTED" if asked else None)


async def test_a_disconnect_never_reaches_a_later_turn(start):
    gate = Gate()
    site = await start(agent("x" * 20_000_000, held(gate)))
    body = {"text": "Hi", "abort_on_disconnect": True}
    async with site.stream("POST", "/sessions/s/messages", json=body, headers=STREAM):  # Too long to be sent unread.
        await until(lambda: ended(site))
        later = await site.runtime.send("s", "More")
        await gate.reached
        assert site.server.server_state.tasks
    await until(lambda: not site.server.server_state.tasks)
    gate.open()
    assert (await later.outcome()).failure is None


async def ended(site):
    return (await site.runtime.turn("s")).end


async def test_a_streamed_send_gives_this_turns_entries_alone(start):
    site = await start()
    await site.say()
    before = len(await site.log())
    response = await site.post("/sessions/s/messages", json={"text": "Hi"}, headers=STREAM)
    assert response.headers["content-type"] == "text/event-stream"
    assert entries_in(response.text) == await site.log(after=before)
    assert [entries_in(response.text)[place]["event"]["type"] for place in (0, -1)] == ["turn.start", "turn.end"]


@pytest.mark.parametrize(
    "id", ["a/b", "a/events", "..", ".", "%2F", "a b?c#d", "é😀", "'; DROP--", "{session}", "x" * 256]
)
async def test_an_odd_id_names_its_own_session(start, id):
    site = await start()
    await site.client.send(session=id, text="Hi")
    assert [summary.id for summary in await site.runtime.sessions()] == [id]
    assert (await site.client.snapshot(session=id)).id == id
    await site.client.delete(session=id)
    assert await site.runtime.sessions() == []


@pytest.mark.parametrize("id", ["", "%00", "%FF", "a%0Ab", "x" * 257, quote("\u2028")])
async def test_a_bad_id_is_refused(start, id):
    site = await start()
    assert refusal(await site.say(session=id)) == (400, "INVALID_INPUT")


async def test_a_snapshot_and_its_cursor_make_the_whole_text(start):
    gate = Gate()
    site = await start(agent(held(gate)))
    async with site.stream("POST", "/sessions/s/messages", json={"text": "Hi"}, headers=STREAM) as response:
        await read_until(response.aiter_text(), "two")
    snapshot = await site.client.snapshot(session="s")
    gate.open()
    rest = site.client.events(session="s", after=snapshot.last_seq, turn=snapshot.live_turn)
    deltas = [entry.event.delta async for entry in rest if entry.event.type == "text.delta"]
    assert ([block.text for block in snapshot.open_blocks], deltas) == (["One two"], [" three."])


async def test_sessions_and_messages_are_paged(start):
    site = await start()
    for session in "abcc":
        await site.say(session=session)
    first = await site.client.sessions(limit=2)
    last = await site.client.sessions(limit=2, after=first.next)
    assert ([each.id for each in first.sessions + last.sessions], last.next) == (list("abc"), None)
    newest = await site.client.snapshot(session="c", limit=3)
    above = await site.client.snapshot(session="c", before=newest.first_message)
    assert above.messages + newest.messages == (await site.client.snapshot(session="c")).messages
    assert len(above.messages) == 1
