import asyncio
import json
import os
import signal
import subprocess

import claude_agent_sdk as sdk
import pytest

from turnwire.testing import Call, FakeCli, Gate, HttpError, Reasoning, Recording, Reply

STREAM = ["claude", "-p", "--output-format", "stream-json", "--verbose"]


def run(*argv, stdin="Hi"):
    return subprocess.run(argv, input=stdin, capture_output=True, text=True)


def start(*argv):
    return subprocess.Popen([*argv, "Hi"], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def types(output):
    return [json.loads(line)["type"] for line in output.splitlines()]


def test_each_invocation_takes_one_script_and_is_recorded(fake_cli):
    claude = fake_cli("claude", "One.", lambda invocation: f"You said {invocation.prompt}")
    assert run("claude", "-p", stdin="first ✓").stdout == "One.\n"
    assert run("claude", "-p", "--model=opus", "second", stdin="").stdout == "You said second\n"
    first, second = claude.invocations
    assert (first.argv, first.stdin, first.cwd) == (["-p"], "first ✓", os.getcwd())
    assert second.option("--model") == "opus"


def test_a_prompt_in_argv_is_answered_though_stdin_stays_open(fake_cli):
    fake_cli("claude", "Hello.")
    with subprocess.Popen(["claude", "-p", "Hi"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.read() == b"Hello.\n"


def test_asking_for_the_version_uses_no_script(fake_cli):
    claude = fake_cli("claude", version="9.9.9")
    assert run("claude", "--version").stdout == run("claude", "-p", "-v").stdout == "9.9.9\n"
    assert claude.invocations == []


def test_an_unexpected_invocation_fails_the_program_and_then_the_test():
    with pytest.raises(AssertionError, match=r"Unexpected invocation with \['-p'\]"), FakeCli("other") as fake:
        result = run(fake.path, "-p")
    assert result.returncode == 70
    assert "no script is left" in result.stderr


@pytest.mark.parametrize("recorded", [False, True])
def test_the_output_follows_the_flags(fake_cli, recorded):
    reply = Reply("Hello there.")
    fake_cli("claude", always=Recording(reply.encode("claude-cli")) if recorded else reply)
    assert run("claude", "-p").stdout == "Hello there.\n"
    assert json.loads(run("claude", "-p", "--output-format", "json").stdout)["result"] == "Hello there."
    assert types(run(*STREAM).stdout) == ["system", "assistant", "result"]
    assert types(run(*STREAM, "--include-partial-messages").stdout).count("stream_event") == 7


def test_a_resumed_conversation_keeps_its_id_unless_it_is_forked(fake_cli):
    fake_cli("claude", Reply("Again.", conversation="abc"), "A fork.")
    resume = ["claude", "-p", "--output-format=json", "--resume", "abc"]
    assert json.loads(run(*resume).stdout)["session_id"] == "abc"
    assert json.loads(run(*resume, "--fork-session").stdout)["session_id"] != "abc"


def test_faults_follow_the_output_format_too(fake_cli):
    fake_cli("claude", Reply("Hi").error(status=500, message="Oops"), Reply("Hi").rechunk(5), Reply("Hi").cut())
    runs = [run("claude", "-p") for _ in range(3)]
    assert [(run.returncode, run.stdout) for run in runs] == [(1, "API Error: 500 Oops\n"), (0, "Hi\n"), (0, "")]


def test_a_recording_saved_with_a_bom_crlf_and_blank_lines_plays_like_a_clean_one(fake_cli):
    fake_cli("claude", b"\xef\xbb\xbf" + Reply("Hi").encode("claude-cli").replace(b"\n", b"\r\n\r\n"))
    assert run("claude", "-p").stdout == "Hi\n"


def test_an_http_error_fails_the_turn_as_the_real_one_does(fake_cli):
    fake_cli("claude", HttpError(429))
    result = run(*STREAM)
    last = json.loads(result.stdout.splitlines()[-1])
    assert (result.returncode, last["subtype"], last["is_error"], last["api_error_status"]) == (1, "success", True, 429)


def test_it_can_flood_stderr_and_exit_with_a_code(fake_cli):
    fake_cli("claude", Reply("Hi").stderr("x" * 3_000_000).exit(3), Reply("Hi").exit(4, 1).stderr("last words", 1))
    flooded = run("claude", "-p")
    assert (flooded.returncode, len(flooded.stderr), flooded.stdout) == (3, 3_000_000, "Hi\n")
    early = run(*STREAM)
    assert (early.returncode, early.stderr, types(early.stdout)) == (4, "last words", ["system"])


def test_a_drop_kills_it(fake_cli):
    fake_cli("claude", Reply("Hi").drop(1))
    result = run(*STREAM)
    assert (result.returncode, types(result.stdout)) == (-signal.SIGKILL, ["system"])


def test_a_stalled_binary_dies_of_a_signal(fake_cli):
    claude = fake_cli("claude", Reply("Hi").stall(1))
    with start(*STREAM) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait() == -signal.SIGTERM
    claude.invocations[0].exited.wait()


def test_it_can_ignore_signals(fake_cli):
    gate = Gate()
    fake_cli("claude", Reply("Still here.").ignore_signals().hold(gate))
    with start("claude", "-p") as process:
        gate.reached.wait()
        process.terminate()
        process.send_signal(signal.SIGINT)
        gate.open()
        assert process.stdout.read() == b"Still here.\n"


@pytest.mark.parametrize("detached", [False, True])
def test_a_child_holds_the_pipes_until_the_fake_is_closed(fake_cli, detached):
    claude = fake_cli("claude", Reply("Hi").leave_child(detached=detached))
    with start("claude", "-p") as process:
        assert process.wait() == 0
        (child,) = claude.invocations[0].children
        assert (os.getpgid(child) == child) is detached
        claude.close()
        assert process.stdout.read() == b"Hi\n"


@sdk.tool("echo", "Say it back.", {"text": str})
async def echo(arguments):
    return {"content": [{"type": "text", "text": arguments["text"].upper()}]}


async def converse(claude, **options):
    servers = {"demo": sdk.create_sdk_mcp_server("demo", tools=[echo])}
    async with sdk.ClaudeSDKClient(
        sdk.ClaudeAgentOptions(cli_path=claude.path, mcp_servers=servers, **options)
    ) as client:
        await client.query("Go")
        return [message async for message in client.receive_response()]


def results(messages):
    return [block.content for message in messages if isinstance(message, sdk.UserMessage) for block in message.content]


async def test_the_official_sdk_reads_a_scripted_turn(fake_cli):
    claude = fake_cli("claude", Reply(Reasoning("Hmm."), Call("Bash", {"command": "ls"}, result="a.py"), "One file."))
    messages = [
        message async for message in sdk.query(prompt="Go", options=sdk.ClaudeAgentOptions(cli_path=claude.path))
    ]
    blocks = [block for message in messages if isinstance(message, sdk.AssistantMessage) for block in message.content]
    assert [type(block) for block in blocks] == [sdk.ThinkingBlock, sdk.ToolUseBlock, sdk.TextBlock]
    assert (results(messages), messages[-1].result, claude.invocations[0].prompt) == (["a.py"], "One file.", "Go")


async def test_a_call_to_a_host_tool_and_a_permission_go_over_the_control_protocol(fake_cli):
    async def refuse(name, arguments, context):
        if name == "mcp__demo__echo":
            return sdk.PermissionResultAllow()
        return sdk.PermissionResultDeny(message=f"No {arguments['command']}.")

    reply = Reply(Call("echo", {"text": "hi"}), Call("Bash", {"command": "rm"}, result="gone", ask=True), "Done.")
    messages = await converse(fake_cli("claude", reply), can_use_tool=refuse)
    assert results(messages) == [[{"type": "text", "text": "HI"}], "No rm."]


async def test_a_recordings_control_requests_wait_for_their_answers(fake_cli, fixtures):
    asked = []

    async def allow(name, arguments, context):
        await asyncio.sleep(0.05)
        asked.append(name)
        return sdk.PermissionResultAllow()

    claude = fake_cli("claude", fixtures / "claude-cli/control_host_tool.jsonl")
    messages = await converse(claude, can_use_tool=allow)
    assert asked == ["mcp__demo__echo", "Bash"]
    assert messages[-1].result == "One ran, one was refused."


async def test_an_interrupt_ends_the_turn_and_the_next_prompt_takes_the_next_script(fake_cli):
    gate = Gate()
    claude = fake_cli("claude", Reply("Never said.").hold(gate, 1), "Second.")
    async with sdk.ClaudeSDKClient(sdk.ClaudeAgentOptions(cli_path=claude.path)) as client:
        await client.query("One")
        await gate.reached
        await client.interrupt()
        first = [message async for message in client.receive_response()][-1]
        await client.query("Two")
        second = [message async for message in client.receive_response()][-1]
    assert (first.subtype, second.result) == ("error_during_execution", "Second.")
    assert first.session_id == second.session_id
