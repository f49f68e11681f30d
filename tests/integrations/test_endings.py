"""A framework gets a finished answer, or an exception."""

import json

import pytest

from tests.streams import sse
from turnwire.testing import Call, HttpError, ReplayServer, Reply


async def test_an_unknown_reason_raises(run):
    with ReplayServer(Reply("Half", stop="other")) as server, pytest.raises(Exception, match="not known to mean"):
        await run(server.provider("vllm:m"))


async def test_a_rejected_reply_is_corrected_and_runs_nothing(run):
    def pay() -> str:
        """Pay."""
        pytest.fail("A discarded call ran.")

    refusal = HttpError(400, body=b'{"error": {"code": "tool_use_failed"}}')
    with ReplayServer(Reply("So", Call("pay", {}), stop="invalid"), refusal, "Done.", always=refusal) as server:
        first = await run(server.provider("groq:m"), tools=[pay])
        assert first.text == "Done."
        with pytest.raises(Exception, match="TOOL_INVALID"):
            await run(server.provider("groq:m"), tools=[pay], history=first.history)
    assert len(server.requests) == 3 + 4
    assert "was discarded" in json.dumps(server.requests[1].json)


async def test_a_continued_answer_is_whole(run):
    half = {"content": {"parts": [{"text": "It ra"}]}, "finishReason": "CONTINUATION", "continuationToken": "t"}
    with ReplayServer(sse({"candidates": [half]}), "ins.") as server:
        assert (await run(server.provider("gemini:m"))).text == "It rains."
    assert server.requests[1].json["continuationToken"] == "t"


async def test_commentary_is_not_in_the_output_but_goes_back(run):
    said = [("commentary", "Thinking. "), ("final_answer", "Rain.")]
    items = [{"type": "message", "id": f"msg_{phase}", "phase": phase, "content": text} for phase, text in said]
    response = {"object": "response", "status": "completed", "output": items}
    with ReplayServer(always=sse({"type": "response.completed", "response": response})) as server:
        first = await run(server.provider("openai:m"))
        await run(server.provider("openai:m"), history=first.history)
    assert first.text == "Rain."
    assert "Thinking. " in json.dumps(server.requests[1].json)


@pytest.mark.parametrize("arguments", ["null", " "])
async def test_null_or_blank_arguments_are_no_arguments(run, arguments):
    def now() -> str:
        """Tell the time."""
        return "Noon"

    with ReplayServer(Reply(Call("now", arguments)), "Done.") as server:
        assert (await run(server.provider("vllm:m"), tools=[now])).text == "Done."
    assert server.requests[1].json["messages"][-1]["content"] == "Noon"
