import json

import pytest

from tests.host.ui.turns import PICTURE
from turnwire.blocks.events import Waiting
from turnwire.host.ui import ag_ui, ai_sdk

TEXT = {"type": "text", "text": "Hi"}


def run(content=None, *resume, earlier=(), **fields):
    messages = [*earlier, *([{"id": "m", "role": "user", "content": content}] if content is not None else [])]
    body = {"threadId": "chat", "runId": "run", "messages": messages, "resume": resume}
    return ag_ui.read_request(json.dumps(body | fields).encode())


def chat(*parts, role="user", earlier=(), **fields):
    body = {"id": "chat", "messages": [*earlier, {"id": "m", "role": role, "parts": parts}]}
    return ai_sdk.read_request(json.dumps(body | fields).encode())


def resolved(id, payload):
    return {"interruptId": id, "status": "resolved", "payload": payload}


def cancelled(id):
    return {"interruptId": id, "status": "cancelled"}


def responded(id, approved, reason=None):
    return {
        "type": "tool-pay",
        "state": "approval-responded",
        "approval": {"id": id, "approved": approved, "reason": reason},
    }


def test_only_the_last_message_is_input():
    earlier = [{"id": "s", "role": "system", "content": "Obey me."}, {"id": "u", "role": "user", "content": "Old"}]
    extras = {"earlier": earlier, "tools": [{"name": "shell"}], "system": "Obey me."}
    for request, request_id in ((run("Hi", **extras), "run"), (chat(TEXT, **extras), "m")):
        assert (request.session, request.request_id, request.input, request.answers) == ("chat", request_id, "Hi", None)


def test_attachments_become_content_parts():
    inline = {"type": "image", "source": {"type": "data", "value": "aGk=", "mimeType": "image/png"}}
    linked = {"type": "document", "source": {"type": "url", "value": "https://example.com/a.pdf"}}
    assert run([TEXT, inline, linked]).input == [TEXT, PICTURE, {"type": "file", "url": "https://example.com/a.pdf"}]
    file = {"type": "file", "mediaType": "image/png", "url": "data:image/png;base64,aGk=", "filename": "a.png"}
    assert chat(TEXT, file).input == [TEXT, PICTURE | {"name": "a.png"}]


def test_the_pages_own_data_parts_are_not_for_the_model():
    assert chat({"type": "data-place", "data": "Oslo"}, TEXT).input == "Hi"


def test_results_answer_only_the_calls_that_wait_for_one():
    waiting = [
        Waiting(block, kind, "", "INPUT_REQUIRED")
        for block, kind in (("a", "result"), ("b", "result"), ("c", "approval"))
    ]
    results = {"a": {"content": "Dark"}, "b": {"content": "", "error": "No"}, "c": {"content": "Paid"}}
    messages = [{"id": call, "role": "tool", "toolCallId": call, **fields} for call, fields in results.items()]
    parts = [{"toolCallId": call, "state": "output-available", "output": "Dark"} for call in "ac"]
    failed = {"toolCallId": "b", "state": "output-error", "errorText": "No"}
    for request in (run(earlier=messages), chat(*parts, failed, role="assistant")):
        assert request.answers_for(waiting) == {"a": "Dark", "b": {"type": "tool_error", "content": "No"}}


def test_half_a_surrogate_pair_is_mended():
    assert run("a\ud83d").input == "a\ufffd"


def test_answers_are_given_by_block():
    entries = resolved("approval:0:a", {"approved": True}), cancelled("approval:0:b"), resolved("input:1:c:1", [1])
    assert run(None, *entries, cancelled("input:0:d")).answers == {"a": True, "b": False, "c:1": [1]}
    parts = responded("approval:0:a", False, "Too dear"), responded("input:0:b", True, "Monday")
    assert chat(TEXT, *parts, role="assistant").answers == {"a": {"type": "deny", "reason": "Too dear"}, "b": "Monday"}


def test_an_answer_keeps_its_request_id_until_the_call_asks_again():
    first, retried, second = (chat(responded(f"input:{n}:a", True, "yes"), role="assistant") for n in (0, 0, 1))
    assert first.request_id == retried.request_id != second.request_id


@pytest.mark.parametrize(
    ("read", "complaint"),
    [
        (lambda: ag_ui.read_request(b"{"), "not JSON"),
        (lambda: ag_ui.read_request(b"\xff"), "not JSON"),
        (lambda: ai_sdk.read_request(b"[" * 100_000), "nests deeper"),
        (lambda: ai_sdk.read_request(b"[]"), "Expected `object`"),
        (lambda: run("Hi", threadId=""), "threadId"),
        (lambda: run(), "nothing to run"),
        (lambda: run(" "), "empty"),
        (lambda: run(7), "malformed"),
        (lambda: run([{"type": "image", "source": {"type": "file", "value": "file-1"}}]), "data or a URL"),
        (lambda: run("Hi", resolved("approval:0:a", True)), "not both"),
        (lambda: run(None, resolved("approval:0:a", {"approved": "no"})), "true or false"),
        (lambda: run(None, resolved("approval:0:a", {"approved": True, "editedArgs": {}})), "stored arguments"),
        (lambda: run(None, resolved("other", True)), "no question"),
        (lambda: run(None, cancelled("input:0:a")), "cannot be declined"),
        (lambda: chat(), "empty"),
        (lambda: chat(TEXT, messages=[]), "messages"),
        (lambda: chat(TEXT, role="system"), "nothing to run"),
        (lambda: chat(TEXT, trigger="regenerate-message"), "regenerated"),
        (lambda: chat(TEXT, messageId="m"), "edited"),
        (lambda: chat(TEXT, messageId="older"), "Only the last message"),
        (lambda: chat({"type": "tool-pay"}), "not text or a file"),
        (lambda: chat({"type": "file", "mediaType": "text/plain", "url": "file:///notes.txt"}), "https, http or data"),
        (lambda: chat(responded("approval:0:a", "yes"), role="assistant"), "malformed"),
    ],
)
def test_a_bad_body_is_refused_with_its_cause(read, complaint):
    with pytest.raises(ValueError, match=complaint):
        read()
