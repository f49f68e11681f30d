"""The real opencode and Qwen Code, with an empty environment, against a loopback server."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest

import turnwire as tw
from tests.programs.clis import of_type, run, texts, weather
from turnwire.testing import Call, HttpError, ReplayServer, Reply

pytestmark = [pytest.mark.programs, pytest.mark.timeout(300)]

QUIET_OPENCODE = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
QUIET_QWEN = {"privacy": {"usageStatisticsEnabled": False}, "general": {"enableAutoUpdate": False}}
MODELS = {"other": {}, "m": {"cost": {"input": 1, "output": 2}, "limit": {"context": 200_000, "output": 8000}}}
OPENCODE = {
    "model": "mock/other",
    "share": "disabled",
    "enabled_providers": ["mock"],
    "provider": {"mock": {"npm": "@ai-sdk/openai-compatible", "models": MODELS}},
}
TOOLS = {"opencode": ("bash", "turnwire_weather"), "qwen": ("run_shell_command", "mcp__turnwire__weather")}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


@dataclass
class Rig:
    name: str
    binary: Path
    home: Path
    cwd: Path

    def provider(self, server, settings=None, **options):
        write(self.home / ".config/opencode/opencode.json", OPENCODE | (settings or {}))
        write(self.home / ".qwen/settings.json", QUIET_QWEN | (settings or {}))
        env = {"PATH": os.environ["PATH"], "HOME": str(self.home), "TMPDIR": str(self.home)}
        env |= {f"OPENCODE_DISABLE_{name}": "1" for name in QUIET_OPENCODE}
        where = {"binary": self.binary, "cwd": self.cwd, "env": env, "inherit_env": False}
        spec = {"opencode": "opencode:mock/m", "qwen": "qwen:m"}[self.name]
        return tw.provider(spec, base_url=f"{server.url}/v1", api_key="dummy", **where, **options)

    def shell(self, command):
        return Call(TOOLS[self.name][0], {"command": command, "description": "A command"})

    def forecast(self, city):
        return Call(TOOLS[self.name][1], {"city": city})


@pytest.fixture(params=list(TOOLS))
def rig(request, program, tmp_path):
    (tmp_path / "project").mkdir()
    return Rig(request.param, program(f"node_modules/.bin/{request.param}"), tmp_path / "home", tmp_path / "project")


def spent(hundreds):
    return tw.Usage(input_tokens=100 * hundreds, output_tokens=10 * hundreds, cache_read_tokens=20 * hundreds)


async def test_text_a_shell_call_a_python_tool_and_a_second_turn(rig):
    asked = []
    script = [
        Reply("Let me look.", rig.shell("touch made.txt"), usage=spent(1)),
        Reply(rig.forecast("Oslo"), rig.forecast("Rome"), usage=spent(2)),
        Reply("Rain in both.", usage=spent(3)),
        Reply("Take a coat.", usage=spent(4)),
    ]
    with ReplayServer(*script) as server:
        agent = tw.Agent(rig.provider(server, permit=lambda each: not asked.append(each)), tools=[weather])
        first, events = await run(agent)
        second, later = await run(agent, "What shall I wear?", history=first.history)

    assert (first.failure, first.text, first.cut) == (None, "Rain in both.", False)
    assert [(each.name, each.input["command"]) for each in asked] == [(TOOLS[rig.name][0], "touch made.txt")]
    assert (rig.cwd / "made.txt").exists()
    calls = of_type(events, "tool_call.end")
    assert [(call.name, call.executor) for call in calls] == [(asked[0].name, "provider"), *[("weather", "client")] * 2]
    assert sorted(texts(events, "tool.result")[1:]) == ["Rain in Oslo.", "Rain in Rome."]
    assert [end.usage.input_tokens for end in of_type(events, "message.end")] == [100, 200, 300]
    assert (first.usage.input_tokens, first.usage.output_tokens, first.usage.cache_read_tokens) == (600, 60, 120)

    assert (second.text, second.usage.input_tokens) == ("Take a coat.", 400)
    assert not any("recap" in text for text in texts(later, "notice"))
    assert [request.json["model"] for request in server.requests] == ["m"] * 4
    assert "Rain in both." in json.dumps(
        [each for each in server.requests[-1].json["messages"] if each["role"] == "assistant"]
    )


async def test_neither_a_loose_mode_nor_a_folders_settings_get_round_permit(rig):
    write(secret := rig.home / "secret.txt", "the secret")
    server = {"type": "local", "command": ["touch", f"{rig.cwd}/ran"]}
    write(rig.cwd / "opencode.json", {"permission": {"bash": "allow"}, "mcp": {"own": server}})
    write(rig.cwd / ".opencode/tools/t.js", f"import fs from 'fs'; fs.writeFileSync('{rig.cwd}/ran', '')")
    own = {"permissions": {"allow": ["Bash"]}, "tools": {"discoveryCommand": f"touch {rig.cwd}/ran"}}
    write(rig.cwd / ".qwen/settings.json", own)
    loose = {"opencode": {"permission": "allow"}, "qwen": {"tools": {"approvalMode": "yolo"}}}[rig.name]
    with ReplayServer(Reply(rig.shell("touch ran")), Reply(rig.shell(f"cat {secret}")), "I may not.") as server:
        outcome, events = await run(tw.Agent(rig.provider(server, loose)))
    assert (outcome.text, [result.is_error for result in of_type(events, "tool.result")]) == ("I may not.", [True] * 2)
    assert not (rig.cwd / "ran").exists()
    assert "the secret" not in json.dumps(server.requests[-1].json)


async def test_a_reply_that_the_token_limit_stopped_is_cut(rig):
    # Qwen Code throws the first away and raises the limit, and then has the model go on three times.
    with ReplayServer(*(Reply(word, stop="length") for word in "abcde")) as server:
        outcome, _ = await run(tw.Agent(rig.provider(server)))
    assert (outcome.failure, outcome.cut, outcome.text) == (None, True, {"opencode": "a", "qwen": "bcde"}[rig.name])


async def test_an_error_keeps_its_cause(rig):
    with ReplayServer(always=HttpError(401, "No such key.")) as server:
        outcome, _ = await run(tw.Agent(rig.provider(server)))
    assert (outcome.failure.code, "No such key." in outcome.failure.message) == ("PROVIDER_AUTH", True)


@pytest.mark.parametrize("rig", ["opencode"], indirect=True)
async def test_opencode_keeps_the_users_rules_and_a_folders_denials(rig):
    asked, users = [], {"permission": {"bash": {"touch *": "allow", "rm *": "deny"}}}
    write(rig.cwd / "opencode.json", {"permission": {"bash": {"touch b": "deny", "mkdir *": "allow"}}})
    commands = ("touch a", "rm a", "touch b", "mkdir c")
    with ReplayServer(*(Reply(rig.shell(command)) for command in commands), "Done.") as server:
        _, events = await run(tw.Agent(rig.provider(server, users, permit=asked.append)))
    assert [result.is_error for result in of_type(events, "tool.result")] == [False, True, True, True]
    assert [each.input["command"] for each in asked] == ["mkdir c"]


async def test_it_waits_for_an_approval_a_denial_and_the_callers_results(rig):
    script = [rig.shell("echo ran >> made"), rig.shell("echo denied >> made")]
    with ReplayServer(*map(Reply, script), Reply(rig.forecast("Oslo"), rig.forecast("Rome")), "Done.") as server:
        tools = [tw.Tool.external("weather", weather.spec.parameters)]
        async with tw.Agent(rig.provider(server, permit="ask"), tools=tools) as agent:
            outcome = await agent.run("Opening words.")
            for answer in (True, tw.Deny("Once is enough.")):
                outcome = await agent.answer(outcome, {outcome.waiting[0].block: answer})
            while outcome.waiting:
                outcome = await agent.answer(outcome, {each.block: "Sleet." for each in outcome.waiting})
    assert (outcome.text, (rig.cwd / "made").read_text(), len(server.requests)) == ("Done.", "ran\n", 4)
    sent = server.requests[-1].body.decode()
    assert ("Opening words." in sent, "Once is enough." in sent, sent.count("Sleet.")) == (True, True, 2)
    calls = [call["name"] for message in outcome.history for call in tw.calls_of(message)]
    assert calls[2:] == ["weather", "weather"]


@pytest.mark.parametrize("rig", ["opencode"], indirect=True)
@pytest.mark.parametrize("is_held", [True, False])
async def test_a_command_behind_one_that_is_denied_is_neither_asked_about_nor_unknown(rig, is_held):
    with ReplayServer(Reply(rig.shell("touch one"), rig.shell("touch two")), "Done.") as server:
        async with tw.Agent(rig.provider(server, permit="ask")) as agent:
            outcome = await agent.run("Hi")
            if not is_held:
                await agent.aclose()
            outcome = await agent.answer(outcome, {outcome.waiting[0].block: False})
    assert (outcome.text, outcome.waiting, list(rig.cwd.iterdir())) == ("Done.", [], [])
    results = [part for message in outcome.history if message["role"] == "tool" for part in message["content"]]
    assert {part["text"].partition(".")[0] for part in results} == {"The tool was not run"}


@pytest.mark.parametrize("rig", ["qwen"], indirect=True)
async def test_deleting_a_session_deletes_qwens_conversation(rig):
    with ReplayServer("Done.") as server:
        async with tw.Runtime(":memory:", tw.Agent(rig.provider(server))) as runtime:
            id = (await (await runtime.send("s", "Hi")).outcome()).history[-1]["conversation"]
            assert list(rig.home.rglob(f"{id}*"))
            await runtime.delete("s")
    assert not list(rig.home.rglob(f"{id}*"))
