import asyncio

import pytest

from tests.host.support import read_until, refusal
from tests.runtime.support import agent

PICTURE = "https://example.com/a.png"
TEXT = {"type": "text", "text": "Hi"}


def ag_ui(*parts):
    return {"threadId": "s", "runId": "r", "messages": [{"id": "m", "role": "user", "content": list(parts)}]}


def ai_sdk(*parts):
    return {"id": "s", "messages": [{"id": "m", "role": "user", "parts": list(parts)}]}


RUNS = pytest.mark.parametrize(
    ("path", "body", "closing"), [("/ag-ui", ag_ui(TEXT), "RUN_FINISHED"), ("/ai-sdk", ai_sdk(TEXT), "[DONE]")]
)


@RUNS
async def test_a_run_that_is_posted_again_is_shown_again_and_runs_once(start, path, body, closing):
    site = await start(bot := agent())
    for _ in range(2):
        text = (await site.post(path, json=body)).text
        assert (text.count("Hello."), text.count(closing)) == (1, 1)
    assert len(bot.model.requests) == 1


@RUNS
async def test_a_run_does_not_close_until_its_ending_is_committed(start, path, body, closing):
    failed, healed = asyncio.Event(), []
    loop = asyncio.get_running_loop()

    async def settle(tx, turn):
        if not healed:
            loop.call_soon_threadsafe(failed.set)
            raise RuntimeError("The ledger is locked.")

    site = await start(on_settle=settle, keep_alive=0.05)
    async with site.stream("POST", path, json=body) as response:
        pieces = response.aiter_text()
        await failed.wait()
        text = await read_until(pieces, "Hello.") + await read_until(pieces, "keep-alive")
        assert closing not in text
        healed.append(True)
        text += await read_until(pieces, closing)
    assert "INTERRUPTED" not in text


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/ag-ui", ag_ui({"type": "image", "source": {"type": "url", "value": PICTURE}})),
        ("/ai-sdk", ai_sdk({"type": "file", "url": PICTURE, "mediaType": "image/png"})),
    ],
)
async def test_a_run_cannot_name_a_url_by_default(start, path, body):
    assert refusal(await (await start()).post(path, json=body)) == (403, "FORBIDDEN")


async def test_there_is_nothing_to_reconnect_to_in_a_new_session(start):
    site = await start()
    assert (await site.get("/ai-sdk/s/stream")).status_code == 204
    assert refusal(await site.post("/ag-ui/reconnect", json=ag_ui())) == (404, "SESSION_NOT_FOUND")
