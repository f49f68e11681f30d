"""A turn with tools meets a kill -9 or a storage error at each of its commits. TURNWIRE_SEEDS=N tries more seeds."""

import itertools
import os
import re
import signal
from collections import Counter
from contextlib import suppress

import msgspec
import pytest

import turnwire as tw
from tests.runtime.support import Faults, check_session, recovered, talk, until
from tests.runtime.victim import campaign_agent, long_agent
from turnwire.runtime.log import Entry
from turnwire.testing import Call, ReplayServer, Reply, ScriptedProvider, Text

pytestmark = pytest.mark.slow

SEEDS = range(int(os.environ.get("TURNWIRE_SEEDS", 2)))
FEWEST_COMMITS = 6  # The admission, the ending, and two for each round of calls.


async def check_after_restart(location, shown, effects, hooked):
    runtime = tw.Runtime(location, tw.Agent(model := ScriptedProvider("Fine.")))
    runtime.after_turn(lambda turn: hooked.append(turn.id), name="hook")
    async with runtime:
        if not await runtime.sessions():
            assert (shown, hooked, effects.read_text()) == ([], [], "")
            return
        await recovered(runtime)
        log = await check_session(runtime)
        assert log[: len(shown)] == shown
        assert len({entry.turn for entry in log}) == 1
        assert not model.requests
        check_effects([entry.event for entry in log], effects.read_text().split())
        await until(lambda: log[0].turn in hooked)
        assert (await talk(runtime)).text == "Fine."
        await check_session(runtime)


def check_effects(events, ran):
    assert len(ran) == len(set(ran)), "a tool ran twice"
    results = {event.block: event.text for event in events if event.type == "tool.result"}
    assert all(results[block].startswith("paid") or "outcome unknown" in results[block] for block in ran)
    assert all(block in ran for block, text in results.items() if text.startswith("paid"))
    failure = events[-1].failure
    assert failure.code == "EXECUTION_INTERRUPTED" if failure else len(ran) == 3


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("committed", [False, True], ids=["before the commit", "after the commit"])
async def test_a_kill_at_every_commit(victim, new_location, tmp_path, seed, committed):
    for commit in itertools.count(1):
        location, effects = new_location(f"kill{commit}"), tmp_path / f"effects{commit}"
        effects.touch()
        options = {"seed": seed, "effects": str(effects), "commit": commit, "committed": committed}
        dying = await victim("campaign", database=location, **options)
        reports = await dying.rest()
        shown = [msgspec.convert(report["shown"], Entry) for report in reports if "shown" in report]
        await check_after_restart(
            location, shown, effects, [report["hooked"] for report in reports if "hooked" in report]
        )
        if dying.process.returncode != -signal.SIGKILL:
            break
    assert (dying.process.returncode, commit > FEWEST_COMMITS) == (0, True)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("fault", ["rolled back", "committed", "lost"])
@pytest.mark.parametrize("lasting", [False, True], ids=["once", "from then on"])
async def test_a_storage_error_at_every_commit(new_location, tmp_path, seed, fault, lasting):
    for commit in itertools.count(1):
        location, effects = new_location(f"error{commit}"), tmp_path / f"effects{commit}"
        effects.touch()
        faults, shown, hooked = Faults(location), [], []
        faults.database.patience = 0.02
        faults.rule = failing(commit, fault, lasting)
        runtime = tw.Runtime(faults.database, campaign_agent(seed, effects), drain_timeout=0.02)
        runtime.after_turn(lambda turn, hooked=hooked: hooked.append(turn.id), name="hook")
        async with runtime:
            with suppress(tw.Refused):
                turn = await runtime.send("s", "Pay them.")
                async for entry in runtime.events("s", turn=turn.id, follow=True):
                    shown.append(entry)
        if not lasting and commit > 2:  # The first two declare the hook and admit the turn.
            end = shown[-1].event
            assert end == tw.TurnEnd(usage=end.usage, cost_usd=end.cost_usd), "one error must not cost the turn"
        await check_after_restart(location, shown, effects, hooked)
        if len(faults.names) < commit:
            break
    assert commit > FEWEST_COMMITS


ANSWER = "Ann and Bob have both been paid."


def long_reply(request):
    """Two hops whose words overflow the window, and then the answer. A summary keeps only who has come up."""
    text = str(request.body)
    named = " ".join(sorted(set(re.findall("Ann|Bob", text))))
    if "You summarise a conversation" in text:
        return Reply(f"So far: {named}.").pause(0.03, 1)
    if named == "Ann Bob":
        return Reply(ANSWER).pause(0.03, "Bob")
    who = "Bob" if named else "Ann"
    return Reply(
        Text("On it. " * 220, "On it. " * 220), Call("pay", {"who": who}), Call("look", {"who": who * 3})
    ).pause(0.03, 1)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("committed", [False, True], ids=["before the commit", "after the commit"])
async def test_a_continued_turn_ends_as_if_it_had_not_been_killed(victim, new_location, tmp_path, stack, committed):
    server = stack.enter_context(ReplayServer(always=long_reply, window=1500))
    runs, transcripts = Counter(), []
    for commit in itertools.count(1):
        location, effects = new_location(f"kill{commit}"), tmp_path / f"effects{commit}"
        effects.touch()
        options = {"url": server.url, "effects": str(effects), "commit": commit, "committed": committed}
        dying = await victim("long_campaign", database=location, **options)
        shown = [msgspec.convert(report["shown"], Entry) for report in await dying.rest()]
        async with (
            long_agent(server.url, effects) as agent,
            tw.Runtime(location, agent, continue_interrupted=1) as runtime,
        ):
            with suppress(tw.Refused):  # As a client does that has lost its answer.
                await runtime.send("s", "Pay them.", request_id="r")
            snapshot, log = await recovered(runtime), await check_session(runtime)
            outcome = await runtime.outcome("s", snapshot.last_turn)
        assert (outcome.text, outcome.failure, outcome.cut, log[: len(shown)]) == (ANSWER, None, False, shown)
        assert sum(entry.event.type == "context.compacted" and bool(entry.event.summary) for entry in log) == 1
        runs += check_long_effects(outcome.history, [line.split() for line in effects.read_text().splitlines()])
        runs["continued"] += len({entry.turn for entry in log}) - 1
        transcripts.append([tw.text_of(message) for message in outcome.history if message["role"] != "tool"])
        if dying.process.returncode != -signal.SIGKILL:
            break
    print(f"{commit - 1} kills: {dict(runs)}")
    assert (dying.process.returncode, transcripts) == (0, transcripts[-1:] * commit)
    assert min(runs["continued"] - FEWEST_COMMITS, runs["unknown"], runs["ran again"]) > 0
    assert not any("Continue." in str(request.body) for request in server.requests)


def check_long_effects(history, ran):
    """Gives how many outcomes stayed unknown, and how many calls ran again."""
    parts = [part for message in history for part in tw.parts_of(message)]
    results = [(part["block"], part["text"]) for part in parts if part["type"] == "tool_result"]
    calls, unknown = [part for part in parts if part["type"] == "tool_call"], 0
    assert sorted(block for block, _ in results) == sorted(call["block"] for call in calls)
    assert {key for *_, key in ran} <= dict(results).keys(), "a call ran under a key that the history lacks"
    for call in calls:
        times, result = sum(key == call["block"] for *_, key in ran), dict(results)[call["block"]]
        if call["name"] == "pay" and "outcome unknown" in result:
            unknown += 1
            assert times <= 1
        else:
            assert result == f"done for {call['input']['who']}"
            assert times in ((1,) if call["name"] == "pay" else (1, 2))
    assert [call["name"] for call in calls] == ["pay", "look"] * 2
    return Counter({"unknown": unknown, "ran again": len(ran) - len({key for *_, key in ran})})


def failing(commit, fault, lasting):
    numbers = itertools.count(1)
    return lambda name: fault if (number := next(numbers)) == commit or (lasting and number > commit) else None
