"""The Codex and Gemini CLI providers against fake binaries."""

import json

import httpx
import pytest

import turnwire as tw
from turnwire.testing import Call, Gate, HttpError, Recording, Reply, check_events

SPECS = {"codex": "codex:", "gemini": "gemini-cli:"}
DIALECTS = {"codex": "codex-app-server", "gemini": "gemini-acp"}
LS = Call("run_shell_command", {"command": "ls"}, result="a.py")
ASKING = Reply(Call("run_shell_command", {"command": "ls"}, result="a.py", ask=True), "Done.")


@tw.tool
def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Rain in {city}."


@pytest.fixture(params=SPECS)
def cli(request):
    return request.param


async def run(cli, prompt="Hi", *, options=None, history=(), **settings):
    async with tw.Agent(tw.provider(SPECS[cli], **options or {}), **settings).turn(prompt, history=history) as turn:
        events = [event async for event in turn]
        check_events(events)
        return await turn.outcome(), events


def methods(invocation):
    return [message.get("method") for message in invocation.messages]


@pytest.mark.parametrize(("options", "allowed"), [({}, False), ({"permit": lambda permission: True}, True)])
async def test_a_permission_is_refused_unless_the_caller_allows_it(fake_cli, cli, options, allowed):
    fake_cli(cli, ASKING)
    _, events = await run(cli, options=options)
    assert [event.is_error for event in events if event.type == "tool.result"] == [not allowed]


async def test_a_permit_that_raises_fails_the_turn(fake_cli, cli):
    def permit(permission):
        raise RuntimeError("nobody to ask")

    fake_cli(cli, ASKING)
    outcome, _ = await run(cli, options={"permit": permit})
    assert "nobody to ask" in outcome.failure.message


async def test_an_unknown_request_gets_an_error(fake_cli, cli):
    *opening, ending = Reply("Done.").chunks(DIALECTS[cli])
    request = json.dumps({"jsonrpc": "2.0", "id": "new", "method": "ask/anything", "params": {}}).encode() + b"\n"
    fake = fake_cli(cli, Recording(b"".join([*opening, request, ending])))
    outcome, _ = await run(cli)
    assert (outcome.text, outcome.failure) == ("Done.", None)
    assert [line["error"]["code"] for line in fake.invocations[0].messages if line.get("id") == "new"] == [-32601]


@pytest.mark.parametrize(("hops", "cause"), [(2, "budget-hop"), (3, None)])
async def test_hops_are_counted_however_fast_the_output_comes(fake_cli, cli, hops, cause):
    fake_cli(cli, Reply("One.", LS, "Two.", LS, "Done."))
    outcome, _ = await run(cli, budget=tw.Budget(hops=hops))
    assert (outcome.failure and outcome.failure.cause, outcome.text == "Done.") == (cause, not cause)


async def test_the_wall_budget_ends_a_silent_cli(fake_cli, cli):
    fake_cli(cli, always=Reply("Partial words").stall("Partial"))
    outcome, _ = await run(cli, budget=tw.Budget(wall=0.3))
    assert outcome.failure.cause == "budget-wall"


def test_a_cost_budget_is_refused(cli):
    with pytest.raises(ValueError, match="cannot enforce a cost budget"):
        tw.Agent(SPECS[cli], budget=tw.Budget(cost=1))


@pytest.mark.parametrize("setting", [{"temperature": 0}, {"max_tokens": 9}, {"extra_headers": {"a": "b"}}])
async def test_a_setting_that_would_be_ignored_is_refused(fake_cli, cli, setting):
    fake = fake_cli(cli)
    outcome, _ = await run(cli, **setting)
    assert (outcome.failure.code, fake.invocations) == ("PROVIDER_BAD_REQUEST", [])
    assert next(iter(setting)) in outcome.failure.message


async def test_a_file_that_the_cli_cannot_take_is_refused(fake_cli, cli):
    fake = fake_cli(cli)
    outcome, _ = await run(cli, [{"type": "file", "url": "https://example.com/a.pdf"}])
    assert (outcome.failure.code, fake.invocations) == ("PROVIDER_BAD_REQUEST", [])


async def test_a_missing_binary_says_how_to_install_it(cli, tmp_path):
    outcome, _ = await run(cli, options={"binary": tmp_path / "nothing"})
    assert outcome.failure.code == "PROVIDER_NOT_FOUND"
    assert "npm install -g @" in outcome.failure.message


@pytest.mark.parametrize(
    ("script", "code"),
    [(HttpError(401), "PROVIDER_AUTH"), (Reply("Partial words").drop("Partial"), "PROVIDER_STREAM_CUT")],
)
async def test_a_failure_has_its_cause(fake_cli, cli, script, code):
    fake_cli(cli, script)
    outcome, _ = await run(cli)
    assert outcome.failure.code == code


async def test_the_key_and_the_prompt_stay_out_of_the_arguments(fake_cli, cli):
    fake = fake_cli(cli, "Done.")
    await run(cli, "SECRET PLAN", options={"api_key": "SECRET-KEY"}, system="SECRET RULES")
    assert "SECRET" not in " ".join(fake.invocations[0].argv)
    assert "SECRET-KEY" in fake.invocations[0].env.values()


async def test_gemini_resumes_each_turn_once(fake_cli):
    gemini = fake_cli("gemini", always="Done.")
    first, _ = await run("gemini")
    await run("gemini", history=first.history)
    _, events = await run("gemini", history=first.history)
    assert [methods(invocation)[1] for invocation in gemini.invocations] == [
        "session/new",
        "session/load",
        "session/new",
    ]
    assert "may have gone on" in next(event.text for event in events if event.type == "notice")


async def test_gemini_works_without_a_cache_to_write_to(fake_cli, cache):
    cache.touch()
    gemini = fake_cli("gemini", "Answer one.", "Answer two.")
    first, _ = await run("gemini")
    await run("gemini", history=first.history)
    assert "Answer one." in gemini.invocations[1].prompt


async def test_geminis_tool_server_needs_its_token_and_ends_with_the_turn(fake_cli):
    gate = Gate()
    gemini = fake_cli("gemini", Reply("Almost done.").hold(gate, "Almost"))
    listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    async with httpx.AsyncClient(trust_env=False) as client:
        async with tw.Agent("gemini-cli:", tools=[weather]).turn("Hi") as turn:
            await gate.reached
            (server,) = gemini.invocations[0].messages[1]["params"]["mcpServers"]
            headers = {header["name"]: header["value"] for header in server["headers"]}
            assert (await client.post(server["url"], json=listing)).status_code == 403
            assert "weather" in (await client.post(server["url"], json=listing, headers=headers)).text
            gate.open()
            await turn.outcome()
        with pytest.raises(httpx.ConnectError):
            await client.post(server["url"], json=listing, headers=headers)


@pytest.mark.parametrize(("name", "trust"), [("notes.txt", "true"), (".gemini", None), (".env", None), (".git", None)])
async def test_gemini_is_told_to_trust_only_a_folder_that_could_run_nothing(fake_cli, tmp_path, name, trust):
    gemini = fake_cli("gemini", "Done.")
    (tmp_path / name).touch()
    (tmp_path / "src").mkdir()
    await run("gemini", options={"cwd": tmp_path / "src", "inherit_env": False, "binary": gemini}, tools=[weather])
    assert gemini.invocations[0].env.get("GEMINI_CLI_TRUST_WORKSPACE") == trust
