"""Converse's binary frames, in the inspector and in recordings."""

import json
from base64 import b64encode

import httpx
import pytest
from click.testing import CliRunner

import turnwire as tw
from turnwire.cli.main import main
from turnwire.testing import HttpError, Recording, Reply
from turnwire.testing.proxy import RecordingProxy

KEY = "plain-key-0123"
REPLY = Reply("It\nrains today.")
FRAMES = REPLY.chunks("converse")
BODY = b"".join(FRAMES)


@pytest.mark.parametrize("head", [b"", b"HTTP/1.1 200 OK\r\ncontent-type: application/vnd.amazon.eventstream\r\n\r\n"])
def test_a_sound_stream_has_no_finding(reports, head):
    (report,) = reports(head + BODY)
    assert (report["dialect"], report["frames"], report["findings"]) == ("converse", len(FRAMES), [])
    assert report["messages"][0]["blocks"][0]["text"] == "It\nrains today."


@pytest.mark.parametrize(("last", "kind"), [(FRAMES[3][:30], "cut"), (FRAMES[3][:-1] + b"?", "unreadable")])
def test_a_fault_is_placed_at_its_frame(reports, last, kind):
    before = b"".join(FRAMES[:3])
    (finding,) = reports(before + last)[0]["findings"]
    assert (finding["kind"], finding["line"], finding["offset"]) == (kind, 4, len(before))


def test_the_page_shows_frames_as_text_and_nothing_that_is_no_frame(inspect, tmp_path):
    failed = REPLY.error("rains", status=403, message="Not with token: abcdefgh").encode("converse")
    inspect(failed + f"Authorization: {KEY}".encode(), "--html", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert r"event: messageStart\ndata: {\"role\":\"assistant\"}" in page
    assert ("PROVIDER_PERMISSION" in page, KEY in page, "abcdefgh" in page) == (True, False, False)


def test_an_archives_key_is_blanked_and_the_frames_still_read(reports):
    headers = [{"name": "Authorization", "value": f"Bearer {KEY}"}]
    request = {"method": "POST", "url": "https://aws.example/model/m/converse-stream", "headers": headers}
    content = {"text": b64encode(Reply(KEY).encode("converse")).decode(), "encoding": "base64"}
    entry = {"request": request, "response": {"status": 200, "content": content}}
    (report,) = reports(json.dumps({"log": {"entries": [entry]}}).encode())
    assert (report["messages"][0]["blocks"][0]["text"], report["findings"]) == ("*" * len(KEY), [])


async def test_a_recording_loses_the_key_and_can_be_parsed_replayed_and_served(replay_server, tmp_path):
    upstream = replay_server(HttpError(429, code="ModelNotReadyException"), Reply(f"Not {KEY}"))
    proxy, masked = RecordingProxy(upstream.url, tmp_path, port=0, on_save=print), f"Not {'*' * len(KEY)}"
    async with tw.provider("bedrock:m", base_url=proxy.url, api_key=KEY) as provider:
        for _ in range(2):
            assert [event async for event in provider.stream("Hi")]
    proxy.close()
    assert masked in CliRunner().invoke(main, ["parse", str(tmp_path / "002.bin")]).output
    assert (await tw.Agent(tw.provider(f"replay:{tmp_path}", pace=0.001)).run("Hi")).text == masked
    server = replay_server(Recording(tmp_path / "001.bin"), Recording(tmp_path / "002.bin").cut(2))
    provider = server.provider("bedrock:m")
    codes = [[event async for event in provider.stream("Hi")][-1].failure.code for _ in range(2)]
    assert codes == ["PROVIDER_OVERLOADED", "PROVIDER_STREAM_CUT"]


async def test_a_response_of_ones_own_can_be_read(replay_server):
    async with httpx.AsyncClient() as client:
        post = client.build_request("POST", f"{replay_server(REPLY, strict=False).url}/model/m/converse-stream")
        events = [event async for event in tw.events_of(await client.send(post, stream=True))]
    assert tw.text_of(tw.fold(events)[0]) == "It\nrains today."
