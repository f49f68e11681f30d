import asyncio
import codecs
import json

import pytest
from pydantic import BaseModel

import turnwire as tw
from turnwire.testing import Call, HttpError, Reply

ASKS = Reply(Call("weather", {"city": "Oslo"}))


@tw.tool
async def weather(city: str) -> str:
    """Today's weather."""
    await asyncio.sleep(0)
    return "rain"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "2.sse").write_bytes(ASKS.encode("anthropic"))
    (tmp_path / "10.sse").write_bytes(Reply("It rains.").encode("anthropic"))
    return tmp_path


@pytest.mark.parametrize(
    "dialect", ["anthropic", "openai-chat", "openai-responses", "gemini", "converse", "claude-cli"]
)
@pytest.mark.parametrize("pace", [0, 0.001])
async def test_a_file_is_replayed_in_its_own_dialect(tmp_path, ask, dialect, pace):
    (file := tmp_path / "reply.txt").write_bytes(Reply("Hello there.").encode(dialect))
    provider = tw.provider(f"replay:{file}", pace=pace)
    assert await ask(provider) == ("Hello there.", None)
    assert provider.is_cli == (dialect == "claude-cli")


async def test_a_file_saved_on_windows_reads_the_same(tmp_path, ask):
    body = codecs.BOM_UTF8 + b"\r\n" + Reply("Hello there.").encode("anthropic").replace(b"\n", b"\r\n")
    (file := tmp_path / "reply.sse").write_bytes(body)
    assert await ask(tw.provider(f"replay:{file}")) == ("Hello there.", None)


async def test_every_turn_starts_at_the_first_file_even_side_by_side(folder):
    agent = tw.Agent(tw.provider(f"replay:{folder}"), tools=[weather])
    first = await agent.run("Rain?")
    outcomes = await asyncio.gather(agent.run("Rain?"), agent.run("And now?", history=first.history))
    for outcome in outcomes:
        assert [message["role"] for message in outcome.history[-4:]] == ["user", "assistant", "tool", "assistant"]
        assert outcome.text == "It rains."


async def test_labels_and_sidecars_are_not_hops(folder):
    for name in ("1.expected.json", "2.sse.timing.json", "2.stdin.jsonl", ".1.sse", "README.md"):
        (folder / name).write_text("{}")
    assert (await tw.Agent(tw.provider(f"replay:{folder}"), tools=[weather]).run("Rain?")).text == "It rains."


async def test_a_recording_that_ends_in_a_call_runs_it_once(folder):
    outcome = await tw.Agent(tw.provider(f"replay:{folder / '2.sse'}"), tools=[weather]).run("Rain?", check=False)
    assert [message["role"] for message in outcome.history] == ["user", "assistant", "tool"]
    assert (outcome.failure.code, outcome.failure.retryable) == ("PROVIDER_NOT_FOUND", False)
    assert "hop 2" in outcome.failure.message


def record(file, script, **sidecar):
    file.write_bytes(script.encode("anthropic"))
    file.with_name(f"{file.name}.timing.json").write_text(json.dumps(sidecar))


async def test_recorded_attempts_that_were_retried_are_not_hops(folder):
    record(folder / "1.sse", HttpError(429), status=429)
    record(folder / "3.sse", Reply("It snows today.").cut("snows"), status=200, dropped=True)
    agent = tw.Agent(tw.provider(f"replay:{folder}"), tools=[weather], retries=0)
    assert (await agent.run("Rain?")).text == "It rains."


async def test_a_recorded_error_keeps_its_status_and_delay(tmp_path, ask):
    record(tmp_path / "1.sse", HttpError(503, body=b"Try later"), status=503, headers={"retry-after": "7"})
    _, failure = await ask(tw.provider(f"replay:{tmp_path}"))
    assert (failure.code, failure.status, failure.retry_after) == ("PROVIDER_OVERLOADED", 503, 7)


@pytest.mark.parametrize("wrong", [Reply("Rain, I think."), Reply()], ids=["prose", "empty"])
async def test_a_correction_is_answered_by_the_next_file(tmp_path, wrong):
    class Forecast(BaseModel):
        rain: bool

    for hop, reply in enumerate([wrong, Reply('{"rain": true}')]):
        (tmp_path / f"{hop}.sse").write_bytes(reply.encode("anthropic"))
    outcome = await tw.Agent(tw.provider(f"replay:{tmp_path}"), output=Forecast).run("Rain?")
    assert outcome.output == Forecast(rain=True)


async def test_files_are_read_once(folder, ask):
    provider = tw.provider(f"replay:{folder / '10.sse'}")
    (folder / "10.sse").unlink()
    assert await ask(provider) == ("It rains.", None)


@pytest.mark.parametrize(
    ("files", "path", "cause"),
    [
        ({}, "gone.sse", "No such file"),
        ({"notes.md": b"#"}, ".", "holds no file that ends in .sse"),
        ({"a.sse": b""}, "a.sse", "is empty"),
        ({"a.sse": b"<html></html>"}, "a.sse", "not a stream"),
        ({"a.sse": ASKS.encode("anthropic"), "b.sse": ASKS.encode("openai-chat")}, ".", "more than one dialect"),
    ],
)
def test_what_cannot_be_replayed_is_refused_with_the_cause(tmp_path, files, path, cause):
    for name, body in files.items():
        (tmp_path / name).write_bytes(body)
    with pytest.raises(ValueError, match=cause):
        tw.provider(f"replay:{tmp_path / path}")
