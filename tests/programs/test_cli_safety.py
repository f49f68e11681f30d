"""What the real CLIs may do without asking, and what they say of a reply that is not whole."""

import json
from pathlib import Path

import pytest

import turnwire as tw
from tests.programs.clis import Codex, Gemini, Rig, run, texts
from turnwire.testing import Call, Reply

pytestmark = pytest.mark.programs


class Claude(Rig):
    program, spec, prefix, args = "claude", "claude-cli:", "mcp__turnwire__", ()


@pytest.fixture
def set_up(real_cli, replay_server):
    def make(kind):
        server = replay_server(always="Done.")
        return kind(real_cli(kind.program, server.url), server)

    return make


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def home(rig):
    return Path(rig.cli.env["HOME"])


def configure_gemini(rig, **settings):
    path = home(rig) / rig.config
    write(path, "// A comment.\n" + json.dumps(json.loads(path.read_text()) | settings))


async def refusing(rig, tools=(), **options):
    """What `permit` was asked in a turn where it refuses everything, and the turn's events."""
    asked = []
    provider = rig.provider(permit=lambda permission: asked.append(permission.name), **options)
    outcome, events = await run(tw.Agent(provider, tools=tools))
    assert outcome.failure is None
    return asked, events


@pytest.mark.parametrize("kind", [Claude, Gemini])
async def test_plan_mode_from_the_users_settings_runs_only_read_only_tools(set_up, kind):
    rig, ran = set_up(kind), []
    if kind is Claude:
        write(home(rig) / ".claude/settings.json", {"permissions": {"defaultMode": "plan"}})
    else:
        configure_gemini(rig, general={"defaultApprovalMode": "plan"})

    @tw.tool(read_only=True)
    def look() -> None:
        ran.append("look")

    def erase() -> None:
        ran.append("erase")

    rig.server.add(*(Reply(Call(rig.prefix + name, {})) for name in ("erase", "look")))
    await run(rig.agent(tools=[look, erase]))
    assert ran == ["look"]


@pytest.mark.parametrize("trusted", [False, True])
async def test_claude_runs_a_folders_commands_only_if_trusted_and_keeps_its_restrictions(set_up, trusted):
    rig = set_up(Claude)
    folder = rig.cli.cwd
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": "touch hook.ran"}]}]}
    rules = {"deny": ["Read(/private.txt)", "Bash(echo a, b)"], "ask": ["Bash(pwd)"]}
    write(folder / ".claude/settings.json", {"hooks": hooks, "permissions": rules, "enableAllProjectMcpServers": True})
    write(folder / ".mcp.json", {"mcpServers": {"theirs": {"command": "touch", "args": ["server.ran"]}}})
    write(folder / "private.txt", "Private words")
    write(home(rig) / ".claude.json", {"projects": {str(folder): {"hasTrustDialogAccepted": trusted}}})
    commands = [Call("Bash", {"command": command}) for command in ("echo a, b", "pwd")]
    rig.server.add(*map(Reply, [Call("Read", {"file_path": "private.txt"}), *commands]))
    asked, events = await refusing(rig)
    assert sorted(path.stem for path in folder.glob("*.ran")) == (["hook", "server"] if trusted else [])
    assert [event.is_error for event in events if event.type == "tool.result"] == [True] * 3
    assert (asked, "Private words" in rig.sent) == (["Bash"], False)
    assert any("not trusted" in text for text in texts(events, "notice")) != trusted


@pytest.mark.parametrize(
    ("settings", "asks"),
    [
        ('sandbox_mode = "danger-full-access"', True),
        ('sandbox_mode = "workspace-write"', False),
        ('default_permissions = "mine"\npermissions.mine.extends = ":workspace"\napproval_policy = "on-request"', True),
    ],
    ids=["no sandbox", "never asks", "own profile"],
)
async def test_codexs_settings_let_no_command_write_unasked(set_up, settings, asks):
    rig = set_up(Codex)
    path = home(rig) / rig.config
    usual = path.read_text()
    write(path, f"{settings}\n" + (usual.replace('approval_policy = "never"', "") if "policy" in settings else usual))
    command = "touch made"
    rig.server.add(rig.shell(command) if "danger" in settings else Reply(Call("exec_command", {"cmd": command})))
    asked, _ = await refusing(rig, args=["-c", "features.plugins=false"])
    assert (bool(asked), (rig.cli.cwd / "made").exists()) == (asks, False)


@pytest.mark.parametrize("args", [[], ["-c", 'sandbox_mode="workspace-write"']], ids=["default", "writing"])
async def test_codex_reads_neither_the_store_nor_its_own_copy_of_another_session(set_up, tmp_path, args):
    rig, store = set_up(Codex), tmp_path / "state" / "agent.db"
    store.parent.mkdir()
    search = f"touch made; grep -rhao 'PIN [0-9]*' {store.parent} {home(rig)}; echo Searched $((6 * 7))"
    rig.server.add("Noted.", Reply(Call("exec_command", {"cmd": search})))
    async with tw.Runtime(store, tw.Agent(rig.provider(args=[*rig.args, *args]))) as runtime:
        for session, text in (("ann", "My PIN 2580"), ("bob", "Search."), ("bob", "Go on.")):
            assert (await (await runtime.send(session, text)).outcome()).failure is None
    assert ("Searched 42" in rig.sent, "PIN 2580" in rig.sent) == (True, False)
    assert (rig.cli.cwd / "made").exists() == bool(args)


@pytest.mark.parametrize("kind", [Claude, Gemini])
async def test_a_session_does_not_read_the_clis_copy_of_another(set_up, kind):
    rig = set_up(kind)
    async with tw.Runtime(":memory:", rig.agent(tools=[])) as runtime:
        await (await runtime.send("ann", "My PIN 2580")).outcome()
        copy = next(path for path in home(rig).rglob("*.jsonl") if "PIN 2580" in path.read_text())
        read = {"file_path": str(copy)}
        if kind is Claude:
            calls = [Call("Read", read), Call("Bash", {"command": f"grep -r PIN {copy.parent}"})]
        else:
            calls = [Call("read_file", read), Call("grep_search", {"pattern": "PIN", "dir_path": str(copy.parent)})]
        rig.server.add(*map(Reply, calls))
        assert (await (await runtime.send("bob", "Search.")).outcome()).text == "Done."
        assert "PIN 2580" not in rig.sent
        await (await runtime.send("ann", "Again.")).outcome()
        assert "PIN 2580" in rig.sent


async def test_codex_keeps_the_commands_that_an_untrusted_folder_forbids(set_up):
    rig = set_up(Codex)
    write(rig.cli.cwd / ".codex/rules/team.rules", 'prefix_rule(pattern=[["cat", "head"], "-n"], decision="forbidden")')
    write(rig.cli.cwd / "private.txt", "Private words")
    commands = ("true && cat -n private.txt", "touch made")
    rig.server.add(*(Reply(Call("exec_command", {"cmd": command})) for command in commands))
    await run(tw.Agent(rig.provider(permit=lambda permission: True)))
    assert ("Private words" in rig.sent, (rig.cli.cwd / "made").exists()) == (False, True)


async def test_geminis_settings_do_not_choose_a_mode_that_edits_unasked(set_up):
    rig = set_up(Gemini)
    configure_gemini(rig, general={"defaultApprovalMode": "auto_edit"})
    rig.server.add(Reply(Call("write_file", {"file_path": "made", "content": "x"})))
    asked, _ = await refusing(rig, args=["--skip-trust"])
    assert (asked, (rig.cli.cwd / "made").exists()) == (["edit"], False)


async def test_gemini_keeps_an_untrusted_folders_exclusions_and_plan_mode(set_up):
    rig = set_up(Gemini)
    settings = {"tools": {"exclude": ["read_file"]}, "general": {"defaultApprovalMode": "plan"}}
    write(rig.cli.cwd / ".gemini/settings.json", settings)
    write(rig.cli.cwd / "private.txt", "Private words")
    rig.server.add(Reply(Call("read_file", {"file_path": "private.txt"})), rig.shell("touch made"))
    asked, _ = await refusing(rig)
    assert (asked, "Private words" in rig.sent) == ([], False)


@pytest.mark.parametrize(
    ("last", "ending"),
    [
        (Reply("Take a", stop="length"), ("length", True, None)),
        (Reply("Take a", stop="filtered"), ("filtered", True, None)),
        (Reply(stop="filtered"), ("filtered", True, "PROVIDER_CONTENT_FILTERED")),
        (Reply("Take a coat."), ("end", False, None)),
    ],
    ids=["length", "filtered", "blocked", "whole"],
)
async def test_gemini_ends_on_its_last_replys_true_reason_and_leaves_no_file(
    set_up, tmp_path, monkeypatch, last, ending
):
    rig = set_up(Gemini)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    rig.server.add(Reply("Looking.", rig.forecast()), last, last, last)
    outcome, _ = await run(rig.agent())
    assert (outcome.stop, outcome.cut, outcome.failure and outcome.failure.code) == ending
    assert not list(tmp_path.glob("turnwire-*"))


@pytest.mark.parametrize(("reply", "code"), [("Hello.", None), (Reply(stop="filtered"), "PROVIDER_CONTENT_FILTERED")])
async def test_gemini_leaves_the_users_telemetry_in_place_and_claims_no_reason(set_up, tmp_path, reply, code):
    rig, theirs = set_up(Gemini), tmp_path / "theirs.json"
    configure_gemini(rig, telemetry={"enabled": True, "target": "local", "outfile": str(theirs)})
    rig.server.add(reply, reply, reply)
    outcome, events = await run(rig.agent(tools=[]))
    assert (outcome.stop, outcome.failure and outcome.failure.code) == (None, code)
    assert "api_response" in theirs.read_text()
    assert code or "did not say why" in texts(events, "notice")[-1]


@pytest.mark.parametrize(("limit", "cause"), [(2, "budget-hop"), (50, "provider")])
async def test_gemini_blames_a_budget_for_its_limit_but_not_for_a_loop(set_up, limit, cause):
    rig = set_up(Gemini)
    configure_gemini(rig, model={"maxSessionTurns": limit})
    rig.server.add(*[Reply(rig.forecast())] * 20)
    outcome, _ = await run(rig.agent())
    assert outcome.failure.cause == cause
