"""A turn with tools meets a kill -9 or a storage error at each of its commits. TURNWIRE_SEEDS=N tries more seeds."""

import itertools
import os
import signal
from contextlib import suppress

import msgspec
import pytest

import turnwire as tw
from tests.runtime.support import Faults, check_session, recovered, talk, until
from tests.runtime.victim import campaign_agent
from turnwire.runtime.log import Entry
from turnwire.testing import ScriptedProvider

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


def failing(commit, fault, lasting):
    numbers = itertools.count(1)
    return lambda name: fault if (number := next(numbers)) == commit or (lasting and number > commit) else None
