import asyncio
import sqlite3
from contextlib import closing

import pytest
from click.testing import CliRunner

import turnwire as tw
from turnwire.cli.main import main
from turnwire.testing import Call, HttpError, Reasoning, Reply, ScriptedProvider, Usage
from turnwire.testing.script_file import read_script_file

ODD = 'yes: "1e3" # \u2028 😀\n- NO'
SCRIPTS = [
    HttpError(429, "Slow down.", retry_after=0),
    Reply(Reasoning("Hmm."), ODD, Call("weather", {"city": "NO"}), usage=Usage(70, 9)),
    Reply("It rains and rains.").drop("and"),
    Reply("It rains and rains and pours.").error("pours", status=503),
    Reply("Let me see.", Call("weather", '{"city": ')),
    Reply("1e3", stop="length"),
    Reply(Call("weather", {"city": "A town with a long name"})).drop("wn with"),
    HttpError(402, "Your credit balance is too low."),
]


@tw.tool
def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Rain in {city}."


async def session(db, provider, prompts=("Rain?", "Sure?")):
    """What happened in it, without ids."""
    agent = tw.Agent(provider, tools=[weather], retries=tw.Retry(delay=0))
    async with tw.Runtime(db, agent) as runtime:
        for prompt in prompts:
            await (await runtime.send("s", prompt)).outcome()
        events = [entry.event async for entry in runtime.events("s")]
    return [
        (event.type, event.text, event.status)
        if isinstance(event, tw.BlockEnd)
        else event.failure and event.failure.code
        for event in events
        if isinstance(event, tw.BlockEnd | tw.AttemptEnd | tw.TurnEnd)
    ]


def export(db, *arguments, session="s"):
    return CliRunner().invoke(main, ["sessions", "export", session, "--script", "--db", str(db), *map(str, arguments)])


@pytest.mark.parametrize(
    ("dialect", "name"), [("anthropic", "a.yaml"), ("openai-chat", "a.json"), ("openai-responses", "a.yaml")]
)
def test_an_exported_session_happens_again(tmp_path, dialect, name):
    with ScriptedProvider(*SCRIPTS, dialect=dialect) as provider:
        happened = asyncio.run(session(tmp_path / "a.db", provider))
    assert (provider.unplayed, happened[-1]) == ([], "PROVIDER_QUOTA_EXHAUSTED")
    assert export(tmp_path / "a.db", "-o", tmp_path / name).exit_code == 0
    with ScriptedProvider(tmp_path / name, dialect=dialect) as provider:
        assert asyncio.run(session(tmp_path / "b.db", provider)) == happened
    assert '# weather gave: "Rain in NO."\n- reply: "It rains and"\n' in export(tmp_path / "a.db").stdout


def test_a_clis_turn_exports_as_one_row_with_its_own_tools_results(tmp_path, fake_cli):
    reply = Reply(Call("Bash", {"command": "ls"}, result="a.py"), Call("weather", {"city": "Oslo"}), "Done.")
    (tmp_path / "work").mkdir()
    claude = fake_cli("claude", reply)
    provider = tw.provider("claude-cli:", cwd=tmp_path / "work")
    happened = asyncio.run(session(tmp_path / "a.db", provider, ["Go"]))
    export(tmp_path / "a.db", "-o", tmp_path / "a.yaml")
    claude.add(tmp_path / "a.yaml")
    assert [part.result for part in claude.unplayed[0].parts[:2]] == ["a.py", None]
    assert asyncio.run(session(tmp_path / "b.db", provider, ["Go"])) == happened


def test_a_store_of_the_first_release_exports_and_an_unknown_session_is_refused(tmp_path, fixtures):
    with closing(sqlite3.connect(tmp_path / "old.db")) as old:
        old.executescript((fixtures / "stores/1.sql").read_text())
    listed = CliRunner().invoke(main, ["sessions", "list", "--db", str(tmp_path / "old.db")]).stdout.splitlines()
    rows = []
    for name in (line.split()[0] for line in listed):
        assert export(tmp_path / "old.db", "-o", tmp_path / "old.yaml", session=name).exit_code == 0
        rows += read_script_file(tmp_path / "old.yaml")
    assert any(isinstance(part, Call) for row in rows for part in row.script.parts)
    assert export(tmp_path / "old.db", session="nobody").exit_code == 2
