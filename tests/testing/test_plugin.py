import subprocess
import sys

import pytest

import turnwire as tw
from turnwire.testing import Call, HttpError, Reasoning, Reply, ScriptedProvider, Text
from turnwire.testing.snapshots import snapshot_text

pytestmark = pytest.mark.slow


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()


def test_the_plugin_loads_nothing_until_it_is_used():
    loaded = python(
        "import hashlib, pytest, sys;"  # pytest 8 does not load hashlib itself.
        " before = {*sys.modules}; import turnwire.testing.plugin; print(*{*sys.modules} - before)"
    )
    assert sorted(loaded) == ["turnwire", "turnwire.testing", "turnwire.testing.plugin"]


def test_the_kit_works_without_pytest_respx_or_syrupy():
    code = """
import sys
sys.modules.update(pytest=None, respx=None, syrupy=None)
from turnwire.testing import FakeCli, ReplayServer, Reply, ScriptedProvider, check_parser, every_cut
print(check_parser("anthropic", Reply("Hi").encode("anthropic"))[-1].type)
"""
    assert python(code) == ["stream.end"]


def test_a_run_too_many_fails_the_test_that_made_it(tmp_path):
    (tmp_path / "test_user.py").write_text(
        "import os\ndef test_it(fake_cli):\n    fake_cli('claude')\n    os.system('claude -p Hi')\n"
    )
    run = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 1
    assert "Unexpected invocation with ['-p', 'Hi']" in run.stdout


async def test_a_turn_is_written_as_a_short_outline(event_snapshot):
    @tw.tool
    def weather(city: str) -> str:
        """Today's weather."""
        return "Rain\nall day"

    model = ScriptedProvider(
        Reply(Reasoning("Hmm."), Call("weather", {"city": "Oslo"})), Reply("It rains.").cut("It"), HttpError(401)
    )
    async with tw.Agent(model, tools=[weather], retries=tw.Retry(delay=0.01)).turn("Rain?") as turn:
        assert [event async for event in turn] == event_snapshot


def test_a_snapshot_changes_with_the_meaning_and_not_with_ids_or_deltas():
    def written(*deltas):
        return snapshot_text(list(ScriptedProvider(Reply(Text(*deltas))).stream_sync("Hi")))

    assert written("a", "bc") == written("ab", "c") != written("ab", "d")


async def test_a_snapshot_leaves_out_attempts_and_answers():
    model = ScriptedProvider(HttpError(529, retry_after=0), "Hello.")
    async with tw.Agent(model).turn("Hi") as turn:
        _, *events = [event async for event in turn]
    plain = [event for event in events if not event.type.startswith("attempt.")]
    assert {event.type for event in events if event not in plain} == {"attempt.start", "attempt.update", "attempt.end"}
    assert snapshot_text([tw.TurnStart(answers={"b": True}), *events]) == snapshot_text([tw.TurnStart(), *plain])


def test_the_cassette_fixture_records_once_and_in_ci_never(tmp_path, replay_server):
    (tmp_path / "test_it.py").write_text("""
import os, urllib.request, contextlib, pytest

@pytest.mark.parametrize("city", ["a/b"])
def test_ask(cassette, city):
    with contextlib.suppress(OSError):
        urllib.request.urlopen(cassette.server(os.environ["API"]).url + "/v1/messages", os.environ["ASK"].encode())
    assert "wrong" not in os.environ["ASK"]
""")
    upstream = replay_server(always="Hello.", strict=False)

    def run(ask, *options, **env):
        env |= {"API": upstream.url, "ASK": f'{{"system": "{ask}"}}', "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        command = [sys.executable, "-m", "pytest", "-q", "-p", "turnwire.testing.plugin", *options]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout

    assert "1 failed in" in run("wrong")
    assert not (tmp_path / "cassettes").exists()
    assert "1 passed in" in run("old")
    assert len(list(tmp_path.glob("cassettes/test_it/test_ask[[]a_b]-*/001.request.json"))) == 1
    report = run("new", "--turnwire-record=record", CI="true")
    assert ("1 failed in" in report, '+ system: "new"' in report, len(upstream.requests)) == (True, True, 2)
    assert "1 passed in" in run("new", "--turnwire-record=record")
    assert len(upstream.requests) == 3


def test_a_test_that_fails_without_raising_saves_no_cassette(tmp_path):
    (tmp_path / "test_it.py").write_text("""
import unittest, httpx, pytest

@pytest.fixture(autouse=True)
def asked(cassette, replay_server):
    httpx.post(cassette.server(replay_server("Hi").url).url + "/v1/messages", json={})

class TestCase(unittest.TestCase):
    def test_fails(self):
        self.fail()

def test_has_a_subtest(subtests):
    with subtests.test():
        assert False

def test_passes():
    pass
""")
    command = [sys.executable, "-m", "pytest", "-p", "turnwire.testing.plugin"]
    subprocess.run(command, cwd=tmp_path, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, capture_output=True)
    assert [each.name for each in (tmp_path / "cassettes/test_it").iterdir()] == ["test_passes"]
