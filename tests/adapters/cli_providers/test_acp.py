"""`acp:` by an agent's capabilities, and what the profiles refuse before their CLI starts."""

import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

import turnwire as tw
from turnwire.adapters.wires.acp.opencode import StoredMessages
from turnwire.testing import check_events

IMAGE = {"type": "image", "data": "iVBORw==", "media_type": "image/png"}


def weather(city: str) -> str:
    return f"Rain in {city}"


@pytest.fixture
def provider(tmp_path):
    def make(answers=None, spec="acp:", **options):
        command = [sys.executable, "-I", Path(__file__).with_name("acp_agent.py"), json.dumps(answers or {})]
        return tw.provider(spec, command=command, cwd=tmp_path, env={"XDG_CACHE_HOME": str(tmp_path)}, **options)

    return make


def able(**capabilities):
    return {"initialize": {"protocolVersion": 1, "agentCapabilities": capabilities}}


def modes(current, *others):
    offered = {"currentModeId": current, "availableModes": [{"id": id} for id in (current, *others)]}
    return {"session/new": {"sessionId": "s", "modes": offered}}


def heard(outcome):
    return dict(json.loads(outcome.text))


async def test_an_agent_without_http_gets_our_tools_over_stdio_and_its_call_is_known_by_its_arguments(provider):
    async with tw.Agent(provider(), tools=[weather]).turn("Hi") as turn:
        events = [event async for event in turn]
        assert heard(await turn.outcome())["result"] == "Rain in Oslo"
    check_events(events)
    calls = [(each.id, each.name, each.input, each.executor) for each in events if each.type == "tool_call.end"]
    assert calls == [("c", "weather", {"city": "Oslo"}, "client")]


@pytest.mark.parametrize(
    ("capabilities", "method"),
    [
        ({}, "session/new"),
        ({"loadSession": True}, "session/load"),
        ({"loadSession": True, "sessionCapabilities": {"resume": {}}}, "session/resume"),
    ],
)
async def test_a_second_turn_resumes_as_the_agent_can(provider, capabilities, method):
    agent = tw.Agent(provider(able(**capabilities)))
    second = heard(await agent.run("And now?", history=(await agent.run("Hi")).history))
    assert (next(iter(second)), "<history>" in str(second["session/prompt"])) == (method, not capabilities)


async def test_an_image_goes_only_to_an_agent_that_takes_one(provider):
    seen = await tw.Agent(provider(able(promptCapabilities={"image": True}))).run([IMAGE])
    assert heard(seen)["session/prompt"]["prompt"] == [{"type": "image", "data": "iVBORw==", "mimeType": "image/png"}]
    refused = await tw.Agent(provider()).run([IMAGE], check=False)
    assert (refused.failure.code, "image/png" in refused.failure.message) == ("PROVIDER_BAD_REQUEST", True)
    assert "image/png is left out" in (await tw.Agent(provider()).run("Then just talk.", history=refused.history)).text


@pytest.mark.parametrize(
    ("offered", "mode", "chosen"),
    [(("yolo", "default"), None, "default"), (("plan", "default"), None, None), (("default", "yolo"), "yolo", "yolo")],
)
async def test_a_mode_that_does_not_ask_is_left_unless_it_was_chosen(provider, offered, mode, chosen):
    outcome = await tw.Agent(provider(modes(*offered), mode=mode)).run("Hi")
    assert heard(outcome).get("session/set_mode", {}).get("modeId") == chosen


@pytest.mark.parametrize(
    ("answers", "spec", "code", "words"),
    [
        (modes("bypassPermissions", "odd"), "acp:", "PROVIDER_BAD_REQUEST", "Pass mode="),
        ({}, "acp:gpt-5", "PROVIDER_BAD_REQUEST", "no model 'gpt-5'"),
        ({"initialize": {"protocolVersion": 2}}, "acp:", "PROVIDER_PROTOCOL", "version 2"),
    ],
)
async def test_what_the_agent_cannot_do_fails_before_the_prompt(provider, answers, spec, code, words):
    outcome = await tw.Agent(provider(answers, spec)).run("Hi", check=False)
    assert (outcome.failure.code, words in outcome.failure.message, outcome.text) == (code, True, "")


@pytest.mark.parametrize("options", [{}, {"command": "goose acp"}, {"command": ["goose"], "api_key": "k"}])
def test_options_that_no_agent_could_honour_are_errors(options):
    with pytest.raises(TypeError, match="command="):
        tw.provider("acp:", **options)


@pytest.mark.parametrize(
    ("spec", "file"),
    [
        ("qwen:", ".qwen/settings.json"),
        ("copilot:", ".github/hooks/a.json"),
        ("copilot:", ".claude/settings.json"),
        ("opencode:", ".opencode/plugin/a.js"),
        ("opencode:", "opencode.jsonc"),
    ],
)
@pytest.mark.parametrize(("trusted", "code"), [(False, "PROVIDER_PERMISSION"), (True, "PROVIDER_NOT_FOUND")])
async def test_a_folder_whose_files_would_run_commands_needs_trust(tmp_path, spec, file, trusted, code):
    (path := tmp_path / "project" / file).parent.mkdir(parents=True)
    path.write_text('{"hooks": {}, "plugin": ["a"], // Its "own".\n}')
    where = {"binary": tmp_path / "missing", "cwd": tmp_path / "project", "env": {"HOME": str(tmp_path)}}
    agent = tw.Agent(tw.provider(spec, trust_folder=trusted, **where), tools=[weather])
    assert (await agent.run("Hi", check=False)).failure.code == code


def test_opencodes_earlier_turns_are_not_counted_again_after_one_that_stored_nothing(tmp_path):
    def store(id, tokens):
        counts = {"input": tokens, "output": 0, "reasoning": 0, "cache": {}}
        database.execute(
            "INSERT INTO message VALUES (?, 's', ?)", (id, json.dumps({"role": "assistant", "tokens": counts}))
        )

    record = StoredMessages({"HOME": str(tmp_path), "OPENCODE_DB": str(tmp_path / "db")})
    with closing(sqlite3.connect(tmp_path / "db", isolation_level=None)) as database:
        database.execute("CREATE TABLE message (id, session_id, data)")
        store("a", 100)
        store("b", 200)
        record.begin("s")
        record.begin("s")
        store("c", 7)
    assert record.read().usage.input_tokens == 7
