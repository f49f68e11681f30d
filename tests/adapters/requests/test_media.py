import base64
import json

import pytest

import turnwire as tw
from tests.adapters.requests.histories import PDF, PNG, WIRES, assistant, call, conversation, result, text, tool, user

JPEG = b"\xff\xd8\xff\xe0 and so on"
ZIP = {"type": "file", "media_type": "application/zip", "data": "emlw"}


def test_a_file_s_bytes_decide_its_type_before_its_name(tmp_path):
    (path := tmp_path / "misnamed.png").write_bytes(JPEG)
    part = {"type": "image", "media_type": "image/jpeg", "data": base64.b64encode(JPEG).decode()}
    assert tw.image(path) == tw.image(str(path)) == tw.image(JPEG) == part
    assert tw.file(path) == part | {"type": "file", "name": "misnamed.png"}


def test_a_url_is_left_for_the_provider_and_a_data_url_is_read():
    assert tw.file("https://example.com/a.pdf") == {"type": "file", "url": "https://example.com/a.pdf"}
    assert tw.image("data:image/png;base64,cG5n") == PNG
    assert tw.file("data:,a%20b") == {"type": "file", "media_type": "text/plain", "data": "YSBi"}


@pytest.mark.parametrize(("data", "cause"), [(b"", "is empty"), (b"??", "Pass media_type="), (b"%PDF-1", "Use file")])
def test_bytes_that_are_no_image_are_refused_with_the_cause(data, cause):
    with pytest.raises(ValueError, match=cause):
        tw.image(data)


def test_images_and_pdfs_have_each_wire_s_form(build):
    anthropic, chat, responses, gemini = (conversation(build(wire, [user(PNG, PDF)]))[0] for wire in WIRES)
    png, pdf = "data:image/png;base64,cG5n", "data:application/pdf;base64,cGRm"
    assert anthropic["content"] == [
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "cG5n"}},
        {
            "type": "document",
            "source": {"type": "base64", "media_type": "application/pdf", "data": "cGRm"},
            "title": "a.pdf",
        },
    ]
    assert chat["content"] == [
        {"type": "image_url", "image_url": {"url": png}},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": pdf}},
    ]
    assert responses["content"] == [
        {"type": "input_image", "image_url": png, "detail": "auto"},
        {"type": "input_file", "filename": "a.pdf", "file_data": pdf},
    ]
    assert gemini["parts"][1] == {"inlineData": {"mimeType": "application/pdf", "data": "cGRm"}}


def test_a_text_file_is_sent_as_its_text(build, tmp_path):
    (path := tmp_path / "a.csv").write_text("city\nTromsø", encoding="utf-8-sig")
    assert build("anthropic", [user(tw.file(path))])["messages"][0]["content"][0]["source"]["data"] == "city\nTromsø"
    assert build("openai-chat", [user(tw.file(path))])["messages"][0]["content"] == [text("a.csv:\ncity\nTromsø")]
    path.write_text("Tromsø", encoding="latin-1")
    with pytest.raises(ValueError, match=r"a\.csv is not UTF-8"):
        build("anthropic", [user(tw.file(path))])


@pytest.mark.parametrize(("wire", "model"), [*((wire, None) for wire in WIRES), ("gemini", "gemini-2.5-pro")])
def test_the_images_and_files_of_a_result_reach_the_model(build, wire, model):
    history = [user(), assistant(call("a"), call("b")), tool(result("a", "", parts=[PNG, PDF]), result("b")), user()]
    sent = json.dumps(build(wire, history, model=model))
    assert (sent.count(PNG["data"]), sent.count(PDF["data"])) == (1, 1)


@pytest.mark.parametrize("wire", ["anthropic", "openai-chat"])
def test_a_part_that_the_wire_cannot_carry_is_an_error_from_the_user_and_a_note_from_a_tool(build, wire):
    with pytest.raises(ValueError, match="not application/zip"):
        build(wire, [user(ZIP)])
    assert "not application/zip" in json.dumps(
        build(wire, [user(), assistant(call("a")), tool(result("a", parts=[ZIP]))])
    )


@pytest.mark.parametrize("wire", WIRES)
def test_a_tool_s_malformed_image_does_not_fail_later_requests(build, wire):
    history = [user(), assistant(call("a")), tool(result("a", parts=[PNG | {"media_type": None}]))]
    assert "This part is left out" in json.dumps(build(wire, history))


def test_only_some_chat_vendors_fetch_a_file(build):
    history = [user(tw.file(url := "https://example.com/a.pdf"))]
    [message] = build("openai-chat", history, vendor="mistral", model="mistral-medium-latest")["messages"]
    assert message["content"][0]["document_url"] == url
    assert build("openai-chat", history, vendor="openrouter")["messages"][0]["content"][0]["file"]["file_data"] == url
    with pytest.raises(ValueError, match="cannot fetch this file"):
        build("openai-chat", history, vendor="openai")


@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize("words", ["", "Blank page"])
def test_an_error_s_image_reaches_the_model(build, wire, words):
    results = tool(result("a", words, is_error=True, parts=[PNG]), result("b", "Fine"))
    assert PNG["data"] in json.dumps(build(wire, [user(), assistant(call("a"), call("b")), results]))
