import json

import pytest

import turnwire as tw
from tests.host.ui.turns import AWKWARD, PICTURE, PROTOCOLS, START, block, message
from turnwire.blocks import events as ev
from turnwire.classification.failure import provider_failure
from turnwire.host.ui import ag_ui, ai_sdk
from turnwire.host.ui.run_request import RunRequest
from turnwire.runtime.views import StandingTurn
from turnwire.testing import Call, Reply, ScriptedProvider

REQUEST = RunRequest("chat", "run", input="Hi", held=[{"id": "mine", "role": "user", "content": "Hi"}])
EARLIER = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Earlier."}]


@pytest.fixture(params=PROTOCOLS)
def protocol(request):
    return request.param


def chunks_of(protocol, events, request=REQUEST, history=(), **options):
    encoder = PROTOCOLS[protocol][1](request, history, **options)
    return [chunk for event in events for chunk in encoder.feed(event)] + encoder.close()


def only(chunks, type):
    return [chunk for chunk in chunks if chunk["type"] == type]


def called(*later):
    end = ev.ToolCallEnd("c", "{}", "complete", name="look", executor="client", input={})
    return [START, *message("m", ev.ToolCallStart("c", "m", name="look"), ev.ToolCallDelta("c", "{}"), end), *later]


def test_native_data_and_system_prompts_never_reach_a_client(protocol):
    history = [{"role": "system", "content": "secret"}, *tw.fold(AWKWARD)]
    ending = ev.TurnEnd(failure=provider_failure("PROVIDER_FAILED", "No.", native="secret"))
    live = chunks_of(protocol, [*AWKWARD[:-1], ending], RunRequest("chat", "run"), history, details=True)
    for sent in (live, PROTOCOLS[protocol][0].messages(history, details=True)):
        assert "https://example.com/" in str(sent)
        assert "secret" not in str(sent)


@pytest.mark.parametrize(
    "event",
    [
        ev.ToolResult(block="c", text="OSError: /srv/key", is_error=True),
        ev.Notice("Cannot read /srv/key"),
        ev.TurnEnd(failure=provider_failure("PROVIDER_AUTH", "Bad /srv/key")),
    ],
    ids=lambda event: event.type,
)
def test_error_text_is_sent_only_with_details(protocol, event):
    events = called(event)
    assert "/srv/key" in str(chunks_of(protocol, events, details=True))
    assert "/srv/key" not in str([chunks_of(protocol, events), PROTOCOLS[protocol][0].messages(tw.fold(events))])


def test_feedback_is_not_shown_or_counted_as_the_users_message(protocol):
    wrong, right = (message(id, *block(f"b-{id}", id, message=id)) for id in ("wrong", "right"))
    history = tw.fold([START, *wrong, ev.Feedback("Try again."), *right])
    page = PROTOCOLS[protocol][0].messages(history, details=True)
    assert [each["id"] for each in page if each["role"] == "user"] == ["user-1"]
    following = chunks_of(protocol, [START], RunRequest("chat", "run"), history)
    assert {"ag_ui": "user-2", "ai_sdk": "assistant-2"}[protocol] in str(following)
    assert "Try again." not in str([page, following])


async def test_text_that_looks_like_a_frame_stays_text_in_a_bare_stream(protocol):
    text = 'one\n\ndata: {"type":"error"}\r\n\u2028two'
    body = PROTOCOLS[protocol][0].encode(ScriptedProvider(text).stream("Hi"), REQUEST, EARLIER)
    frames = b"".join([piece async for piece in body]).removesuffix(b"data: [DONE]\n\n").split(b"\n\n")[:-1]
    chunks = [json.loads(frame.removeprefix(b"data: ")) for frame in frames]
    assert "".join(chunk.get("delta", "") for chunk in chunks) == text
    assert chunks[-1]["type"] in ("RUN_FINISHED", "finish")


async def test_a_source_that_raises_fails_the_response_and_the_error_goes_on(protocol):
    async def broken():
        yield START
        raise OSError("gone")

    body = PROTOCOLS[protocol][0].encode(broken(), REQUEST, [])
    await anext(body)
    assert b"EXECUTION_INTERRUPTED" in await anext(body)
    with pytest.raises(OSError, match="gone"):
        await anext(body)


def test_nothing_follows_the_ending(protocol):
    assert chunks_of(protocol, AWKWARD + AWKWARD) == chunks_of(protocol, AWKWARD)


@pytest.mark.parametrize("seen", range(len(AWKWARD) + 1))
def test_after_a_reconnect_every_delta_and_end_has_its_opener(seen):
    encoder = ag_ui.AgUiEncoder(REQUEST, [])
    chunks = encoder.resume(AWKWARD[:seen]) + [chunk for event in AWKWARD[seen:] for chunk in encoder.feed(event)]
    opened = set()
    for chunk in chunks:
        family, _, act = chunk["type"].rpartition("_")
        key = family, chunk.get("toolCallId") or chunk.get("messageId")
        if act == "START":
            assert key not in opened
            opened.add(key)
        elif act in ("CONTENT", "ARGS"):
            assert key in opened
        elif act == "END":
            opened.remove(key)
    assert (chunks[0]["type"], chunks[-1]["type"], opened) == ("RUN_STARTED", "RUN_FINISHED", set())


def test_ag_ui_opens_a_subagent_before_its_messages_and_finishes_it_with_its_call():
    types = [chunk["type"] for chunk in chunks_of("ag_ui", AWKWARD) if chunk.get("subagentRunId") == "task"]
    text = ["TEXT_MESSAGE_START", "TEXT_MESSAGE_CONTENT", "TEXT_MESSAGE_END"]
    assert types == ["SUBAGENT_STARTED", *text, "SUBAGENT_FINISHED"]


def test_events_that_stop_early_end_a_call_as_recovery_would():
    known = ev.ToolCallEnd("c", "{", "cut", native={"signature": "secret"}, name="look", executor="provider")
    events = [START, ev.MessageStart("m"), ev.ToolCallStart("c", "m"), ev.ToolCallDelta("c", "{")]
    chunks = chunks_of("ai_sdk", [*events, ev.AttemptUpdate([known])])
    [cut] = only(chunks, "tool-input-error")
    assert (cut["toolName"], cut["input"], cut["providerExecuted"]) == ("look", "{", True)
    assert "secret" not in str(chunks)


def test_a_result_keeps_its_media():
    events = called(ev.ToolResult(block="c", text="A cat.", parts=[PICTURE]))
    [result] = only(chunks_of("ag_ui", events), "TOOL_CALL_RESULT")
    source = {"type": "data", "value": "aGk=", "mimeType": "image/png"}
    assert result["content"] == [{"type": "text", "text": "A cat."}, {"type": "image", "source": source}]
    assert ag_ui.messages(tw.fold(events))[-1]["content"] == result["content"]
    [result] = only(chunks_of("ai_sdk", events), "tool-output-available")
    file = {"type": "file", "mediaType": "image/png", "url": "data:image/png;base64,aGk="}
    assert result["output"] == {"text": "A cat.", "files": [file]}
    assert ai_sdk.messages(tw.fold(events))[-1]["parts"][-1]["output"] == result["output"]


def test_a_cut_call_is_never_offered_as_whole():
    parser = tw.parser("anthropic")
    events = parser.feed(Reply(Call("look", '{"at": "the'), stop="length").encode("anthropic")) + parser.close()
    chunks = chunks_of("ai_sdk", events)
    assert only(chunks, "tool-input-available") == []
    assert only(chunks, "tool-input-error")[0]["input"] == '{"at": "the'
    assert chunks[-1] == {"type": "finish", "finishReason": "length"}
    assert only(chunks_of("ag_ui", events), "TOOL_CALL_END")[0]["metadata"] == {"cut": True}


def test_a_refusal_is_marked_as_one():
    events = [START, *message("m0", *block("b", "No.", "refusal"))]
    assert only(chunks_of("ag_ui", events), "TEXT_MESSAGE_START")[0]["metadata"] == {"refusal": True}
    assert only(chunks_of("ai_sdk", events), "text-start")[0]["providerMetadata"] == {"turnwire": {"refusal": True}}


@pytest.mark.parametrize(
    ("first", "history"), [([START], EARLIER), ([], EARLIER), ([], [*EARLIER, {"role": "user", "content": "Hi"}])]
)
def test_a_reply_has_the_id_that_a_reload_gives_it(first, history):
    reply = message("m0", *block("b", "Hello."))
    reloaded = ai_sdk.messages([*EARLIER, *tw.fold([START, *reply])])
    assert chunks_of("ai_sdk", first + reply, history=history)[0]["messageId"] == reloaded[-1]["id"]


def test_a_reloaded_page_is_asked_the_same_questions():
    waiting = [ev.Waiting("c", "input", "Which day?", "INPUT_REQUIRED")]
    events = called(ev.TurnEnd(waiting=waiting))
    assert chunks_of("ag_ui", events)[-1]["outcome"]["interrupts"] == ag_ui.interrupts(waiting)
    [asked] = only(chunks_of("ai_sdk", events), "tool-approval-request")
    part = ai_sdk.messages(tw.fold(events), waiting)[-1]["parts"][-1]
    assert part["state"] == "approval-requested"
    assert part["approval"] == {
        "id": asked["approvalId"],
        "descriptor": {"kind": "input"},
        "requestReason": "Which day?",
    }


def test_an_imported_history_pairs_results_by_native_id():
    def hop(text):
        call = {"type": "tool_call", "id": "same", "name": "look", "input": {}}
        result = {"type": "tool_result", "id": "same", "text": text}
        return [{"role": "assistant", "content": [call]}, {"role": "tool", "content": [result]}]

    [reply] = ai_sdk.messages(hop("one") + hop("two"))
    calls = [part for part in reply["parts"] if part["type"] == "tool-look"]
    assert [call["output"] for call in calls] == ["one", "two"]
    assert calls[0]["toolCallId"] != calls[1]["toolCallId"]


def test_the_ai_sdk_is_told_which_protocol_it_gets():
    assert ai_sdk.HEADERS["x-vercel-ai-ui-message-stream"] == "v1"
    assert ai_sdk.HEADERS["content-type"] == ag_ui.HEADERS["content-type"] == "text/event-stream"


def test_progress_is_shown_live_and_a_reconnect_gets_the_latest():
    events = called(ev.ToolProgress("c", 1), ev.ToolProgress("c", 2))
    assert [each["value"]["data"] for each in only(chunks_of("ag_ui", events), "CUSTOM")] == [1, 2]
    outputs = only(chunks_of("ai_sdk", events), "tool-output-available")
    assert [(each["output"], each["preliminary"]) for each in outputs] == [(1, True), (2, True)]
    assert ai_sdk.AiSdkEncoder(RunRequest("chat", "run"), []).resume(events)[-1] == outputs[-1]
    assert ag_ui.AgUiEncoder(RunRequest("chat", "run"), []).resume(events)[-1]["value"]["data"] == 2


@pytest.mark.parametrize("flag", ["denied", "callers_error"])
def test_a_client_sees_its_own_words_without_details(protocol, flag):
    text = f"Not run{ev.DENIAL_REASON}Too dear"
    events = called(ev.ToolResult(block="c", text=text, is_error=True, **{flag: True}))
    assert "Too dear" in str(chunks_of(protocol, events))
    assert "Too dear" in str(PROTOCOLS[protocol][0].messages(tw.fold(events)))


def test_a_subagent_of_a_call_from_an_earlier_turn_has_its_name_and_ends_with_its_result():
    history = tw.fold(called())
    nested = message("sub", *block("b", "Counting.", message="sub"), parent="c")
    events = [ev.TurnStart(retried=ev.Retried(len(history))), *nested, ev.ToolResult(block="c", text="Three.")]
    chunks = chunks_of("ag_ui", events, history=history)
    assert only(chunks, "SUBAGENT_STARTED")[0]["name"] == "look"
    assert [each["type"] for each in chunks[-3:-1]] == ["SUBAGENT_FINISHED", "TOOL_CALL_RESULT"]
    chunks = chunks_of("ai_sdk", events, history=history)
    assert only(chunks, "data-subagent")[0]["data"]["parentToolCallId"] == "c"
    assert only(chunks, "tool-output-available")[0]["output"] == "Three."


def test_a_snapshot_takes_nothing_from_a_client_that_posted_only_its_last_message():
    request = ag_ui.read_request('{"threadId":"t","runId":"r","messages":[{"id":"u","role":"user","content":"Hi"}]}')
    events = [START, *message("m0", *block("b", "Lost.")), ev.BlocksWithdrawn(["b"])]
    line = [StandingTurn(id, None, None, True, None, place) for id, place in (("t1", 0), ("t2", 2))]
    [snapshot] = only(chunks_of("ag_ui", events, request, EARLIER, line=line), "MESSAGES_SNAPSHOT")
    assert snapshot["messages"][:-1] == ag_ui.messages(EARLIER, line=line)
