"""What a CLI is given, and when it is refused, against fake binaries."""

import asyncio
import json
import sqlite3
import threading
from contextlib import closing

import aiohttp
import pytest

import turnwire as tw
from turnwire.adapters.agent_cli import secrets
from turnwire.adapters.agent_cli.jsonrpc import McpServer
from turnwire.adapters.agent_cli.permission import Permission, decision_of
from turnwire.adapters.wires.acp import tool_server
from turnwire.adapters.wires.acp.gemini.workspace import Workspace
from turnwire.blocks.events import ToolResult
from turnwire.testing import FakeCli, Reply

SPECS = {"claude": "claude-cli:", "codex": "codex:", "gemini": "gemini-cli:"}
KEYS = {"claude": "ANTHROPIC_API_KEY", "codex": "OPENAI_API_KEY", "gemini": "GEMINI_API_KEY"}
every_cli = pytest.mark.parametrize("program", SPECS)


@pytest.fixture(autouse=True)
def nothing_hidden(monkeypatch):
    monkeypatch.setattr(secrets, "_credentials", set())


@every_cli
async def test_a_cli_inherits_no_credential_but_its_own_vendors(fake_cli, monkeypatch, program):
    withheld = dict.fromkeys({*KEYS.values(), "OPENROUTER_API_KEY", "HF_TOKEN"} - {KEYS[program]}, "key") | {
        "PGPASSWORD": "one",
        "OTHER_URL": "postgresql+asyncpg://app:two@db/app",
        "OTHER_DSN": "host=db password=three",
        "JDBC_URL": "jdbc:postgresql://app:four@db/app",
        "SPACED_DSN": "host=db password = 'five and six'",
        "NET_DSN": "Host=db;Pwd=seven",
        "MY_MISTRAL_API_KEY": "key",
        "OPEN_ROUTER_API_KEY": "key",
        "GROQ_CUSTOM_HEADERS": "Authorization: key",
        "AWS_SECRET_ACCESS_KEY": "key",
        "AWS_SESSION_TOKEN": "key",
        "OUR_SECRET": "p@ss",
        "OUR_HEADER": "Bearer token-of-the-host",
    }
    kept = {KEYS[program]: "key", "GITHUB_TOKEN": "key", "A_PATH": "/opt/p@ss/bin", "GROQ_MAX_TOKENS": "9"}
    kept[f"MY_{KEYS[program]}"] = "key"
    for name, value in (withheld | kept).items():
        monkeypatch.setenv(name, value)
    secrets.hide_store("postgresql://app:p%40ss@db/app")
    secrets.hide_token("token-of-the-host")
    fake = fake_cli(program, "Done.")
    await tw.Agent(tw.provider(SPECS[program], env={"XAI_API_KEY": "given"})).run("Hi")
    env = fake.invocations[0].env
    assert withheld.keys().isdisjoint(env)
    assert env.items() >= (kept | {"XAI_API_KEY": "given"}).items()


@every_cli
async def test_a_cli_is_not_started_above_a_store(fake_cli, tmp_path, program):
    fake = fake_cli(program, "Done.")
    for folder in ("data", "work"):
        (tmp_path / folder).mkdir()
    (tmp_path / "link").symlink_to(tmp_path)

    def agent(cwd):
        return tw.Agent(tw.provider(SPECS[program], cwd=tmp_path / cwd))

    async with tw.Runtime(tmp_path / "data/chats.db", agent) as runtime:
        refused = await (await runtime.send("a", "Hi", context="link")).outcome()
        assert (refused.failure.code, fake.invocations) == ("PROVIDER_PERMISSION", [])
        assert "chats.db" in refused.failure.message
        assert (await (await runtime.send("b", "Hi", context="work")).outcome()).text == "Done."


@pytest.mark.parametrize(
    ("program", "options"),
    [
        ("claude", {"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}),
        ("claude", {"args": ["--settings", '{"env": {"CLAUDE_CODE_USE_BEDROCK": "true"}}']}),
        ("codex", {"args": ["-c", 'model_provider="amazon-bedrock"']}),
    ],
)
async def test_a_cli_on_bedrock_inherits_the_aws_keys(fake_cli, monkeypatch, program, options):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "the-key")
    fake = fake_cli(program, "Done.")
    await tw.Agent(tw.provider(SPECS[program], **options)).run("Hi")
    assert fake.invocations[0].env["AWS_SECRET_ACCESS_KEY"] == "the-key"


@pytest.mark.parametrize("name", ["turnwire.db", "data/chats"])
async def test_a_cli_is_not_started_above_another_processs_store(fake_cli, tmp_path, name):
    fake_cli("claude", "Done.")
    (tmp_path / "data").mkdir()
    for script in ("task", "task-executor"):
        (tmp_path / script).write_text("#!/bin/sh")
    agent = tw.Agent(tw.provider("claude-cli:", cwd=tmp_path))
    assert (await agent.run("Hi")).text == "Done."
    with closing(sqlite3.connect(tmp_path / name)) as database:
        database.execute("CREATE TABLE sessions (id)")
    (tmp_path / f"{name}-executor").touch()
    failure = (await agent.run("Hi", check=False)).failure
    assert (failure.code, name in failure.message) == ("PROVIDER_PERMISSION", True)


async def test_codex_is_not_started_where_it_would_take_the_stores_path_for_a_pattern(fake_cli, tmp_path):
    fake = fake_cli("codex", "Done.")
    (tmp_path / "work").mkdir()
    async with tw.Runtime(tmp_path / "data[1].db", tw.Agent(tw.provider("codex:", cwd=tmp_path / "work"))) as runtime:
        failure = (await (await runtime.send("a", "Hi")).outcome()).failure
    assert ("data[1].db" in failure.message, fake.invocations) == (True, [])


def test_an_empty_folder_gives_gemini_nothing_to_obey(tmp_path):
    (tmp_path / ".agents").mkdir()
    assert Workspace(tmp_path, {}, []).obeyed != tmp_path / ".agents"
    (tmp_path / ".agents/skill.md").touch()
    assert Workspace(tmp_path, {}, []).obeyed == tmp_path / ".agents"


@pytest.mark.parametrize(
    ("rules", "args", "counts"),
    [
        ({}, [], False),
        ({}, ["--skip-trust"], True),
        ({"other": "TRUST_PARENT"}, [], True),
        ({"": "TRUST_FOLDER", "work": "DO_NOT_TRUST"}, [], False),
    ],
)
@pytest.mark.parametrize(
    ("name", "text"), [(".env", "GEMINI_TELEMETRY_ENABLED=1"), ("settings.json", '{"telemetry": {"enabled": true}}')]
)
def test_a_folders_telemetry_counts_only_if_gemini_trusts_it(tmp_path, rules, args, counts, name, text):
    (tmp_path / "work/.gemini").mkdir(parents=True)
    (tmp_path / "work/.gemini" / name).write_text(text)
    (tmp_path / "trust.json").write_text(json.dumps({str(tmp_path / path): level for path, level in rules.items()}))
    env = {"HOME": str(tmp_path), "GEMINI_CLI_TRUSTED_FOLDERS_PATH": str(tmp_path / "trust.json")}
    assert Workspace(tmp_path / "work", env, args).has_telemetry() == counts


@pytest.mark.parametrize(("program", "version"), [("claude", "2.1.99"), ("codex", "0.99.0"), ("gemini", "0.9.0")])
async def test_an_old_cli_is_named_and_never_gets_the_prompt(program, version):
    with FakeCli(program, always="Done.", version=version) as fake:
        outcome = await tw.Agent(tw.provider(SPECS[program], binary=fake)).run("Read @notes", check=False)
    assert (outcome.failure.code, version in outcome.failure.message) == ("PROVIDER_NOT_FOUND", True)
    assert "@notes" not in fake.invocations[0].stdin


@every_cli
async def test_a_cli_says_that_it_needs_posix(monkeypatch, program):
    monkeypatch.delattr("os.killpg")
    assert "POSIX" in (await tw.Agent(SPECS[program]).run("Hi", check=False)).failure.message


@pytest.mark.parametrize(
    ("user", "folder", "args", "mode"),
    [
        ("bypassPermissions", None, [], "default"),
        ("dontAsk", "acceptEdits", [], "dontAsk"),
        ("auto", "plan", [], "plan"),
        ("plan", "default", ["--setting-sources=user,project"], "default"),
        (None, None, ["--settings", '{"permissions": {"defaultMode": "plan"}}'], "plan"),
        ("plan", None, ["--permission-mode=acceptEdits"], "acceptEdits"),
    ],
)
async def test_claude_gets_the_default_mode_or_a_stricter_one(fake_cli, tmp_path, user, folder, args, mode):
    for place, chosen in (("home", user), ("work", folder)):
        (tmp_path / place / ".claude").mkdir(parents=True)
        (tmp_path / place / ".claude/settings.json").write_text(json.dumps({"permissions": {"defaultMode": chosen}}))
    fake = fake_cli("claude", "Done.")
    env = {"HOME": str(tmp_path / "home"), "CLAUDE_CONFIG_DIR": ""}
    await tw.Agent(tw.provider("claude-cli:", cwd=tmp_path / "work", env=env, args=args)).run("Hi")
    assert fake.invocations[0].option("--permission-mode") == mode


@pytest.mark.parametrize("stop", ["length", "filtered"])
async def test_a_fake_gemini_tells_why_its_reply_stopped(fake_cli, stop):
    fake_cli("gemini", Reply("Half of", stop=stop))
    outcome = await tw.Agent("gemini-cli:").run("Hi", check=False)
    assert (outcome.text, outcome.stop, outcome.cut) == ("Half of", stop, True)


async def test_a_plain_permit_waits_in_a_thread_that_nothing_else_needs():
    permission = Permission(None, None, None, {})
    assert await decision_of(lambda _: threading.current_thread().daemon, permission) == tw.Allow()


async def test_a_slow_tools_reply_is_kept_alive(monkeypatch):
    monkeypatch.setattr(tool_server, "KEEP_ALIVE", 0.001)
    finished = asyncio.Event()

    async def call(params):
        await finished.wait()
        return ToolResult(text="Late.")

    async with tool_server.serving(McpServer([], call, meta={})) as entry:
        headers = {header["name"]: header["value"] for header in entry["headers"]}
        body = {"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": {"name": "slow"}}
        async with aiohttp.request("POST", entry["url"], json=body, headers=headers) as response:
            assert (response.content_type, await response.content.readline()) == (
                "text/event-stream",
                b": keep-alive\n",
            )
            finished.set()
            reply = json.loads((await response.content.read()).rpartition(b"data:")[2])
    assert (reply["id"], reply["result"]["content"][0]["text"]) == (7, "Late.")
