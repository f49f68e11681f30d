"""A cassette of the real `claude` replays with no binary, and catches each kind of change."""

import asyncio
import os

import claude_agent_sdk as sdk
import pytest

from turnwire.testing import Call, Cassette, CassetteMismatch, Reply

pytestmark = pytest.mark.programs


def chat(binary, cwd, env, prompt="Weather in Oslo?", sky="Rain", allow=True, note="Checked."):
    """Two turns, with a tool, a hook and a permission. Gives what the application saw."""
    seen = []

    @sdk.tool("weather", "Today's weather in a city.", {"city": str})
    async def weather(arguments):
        seen.append(f"tool {arguments['city']}")
        return {"content": [{"type": "text", "text": f"{sky} in {arguments['city']}."}]}

    async def hook(event, call, context):
        seen.append(f"hook {event['tool_name']} in {event['cwd'].replace(str(cwd), '.')}")
        return {"systemMessage": note}

    async def permit(name, input, context):
        seen.append(f"permission {name}")
        return sdk.PermissionResultAllow() if allow else sdk.PermissionResultDeny(message="Not today.")

    async def talk():
        async with sdk.ClaudeSDKClient(options) as client:
            for each in (prompt, "And tomorrow?"):
                await client.query(each)
                seen.extend([one.result async for one in client.receive_response() if hasattr(one, "result")])

    options = sdk.ClaudeAgentOptions(
        cli_path=binary,
        cwd=cwd,
        env=env | {"ENABLE_TOOL_SEARCH": "false"},
        permission_mode="default",
        mcp_servers={"sky": sdk.create_sdk_mcp_server("sky", tools=[weather])},
        hooks={"PreToolUse": [sdk.HookMatcher(hooks=[hook])]},
        can_use_tool=permit,
    )
    asyncio.run(talk())
    return seen


def test_a_real_session_replays_with_no_binary_and_each_change_fails_with_its_diff(
    replay_server, real_cli, tmp_path, monkeypatch
):
    server = replay_server(Reply(Call("mcp__sky__weather", {"city": "Oslo"})), "It rains.", "It clears.")
    real = real_cli("claude", server.url)
    for name in [*os.environ]:  # The SDK adds its `env` to ours.
        monkeypatch.delenv(name)
    with Cassette(tmp_path / "cassette") as cassette:
        recorded = chat(cassette.cli("claude", real.binary).path, real.cwd, real.env)
    tool = "mcp__sky__weather"
    assert recorded == [f"hook {tool} in .", f"permission {tool}", "tool Oslo", "It rains.", "It clears."]

    def replay(**change):
        with Cassette(tmp_path / "cassette") as cassette:
            return chat(cassette.cli("claude", tmp_path / "gone").path, tmp_path, {}, **change)

    assert replay() == recorded
    changes = {
        r'\n- stdin.*"Weather in Oslo\?"\n\+ stdin.*"Weather in Rome\?"': {"prompt": "Weather in Rome?"},
        r'\n- answer.*"Rain in Oslo\."\n\+ answer.*"Sun in Oslo\."': {"sky": "Sun"},
        r'(?s)\n- answer.response.behavior: "allow".*\n\+ answer.response.behavior: "deny"': {"allow": False},
        r'\n- answer.*"Checked\."\n\+ answer.*"Skipped\."': {"note": "Skipped."},
    }
    for diff, change in changes.items():
        with pytest.raises(CassetteMismatch, match=diff):
            replay(**change)
    assert len(server.requests) == 3
