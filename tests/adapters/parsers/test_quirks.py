"""What the API fixtures say, for those that need no test of their own."""

import pytest

from tests.streams import Reading

FARES = [("call_i0", "fare", {"zone": 2}), ("call_i1", "fare", {"zone": 5})]


@pytest.mark.parametrize(
    ("name", "reasoning", "text", "calls"),
    [
        ("gemini/thought-and-signature-parts", "Convert to metres. Then round.", "About 91 m.", []),
        ("openai-chat/body-is-json-completion", "", "Water the fern twice a week.", []),
        ("openai-chat/content-as-part-list", "Leap years add a day.", "It has 366 days.", []),
        ("openai-chat/surrogate-pair-split", "", "Sown \N{SEEDLING} today.", []),
        ("openai-chat/tool-parallel-interleaved", "", "", FARES),
        ("openai-responses/args-only-in-done", "", "", [("call_p1", "ping_host", {"host": "printer-2"})]),
        ("openai-responses/item-id-rotates", "Compare both tariffs.", "The night tariff wins.", []),
        ("openai-responses/unicode-line-separators", "", "north\u2028east\u2029south\x85west", []),
    ],
)
def test_an_odd_stream_gives_what_the_model_said(name, reasoning, text, calls):
    reading = Reading.of(name)
    assert ("".join(reading.texts("reasoning")), "".join(reading.texts())) == (reasoning, text)
    assert (reading.calls, reading.code) == (calls, None)


@pytest.mark.parametrize(
    ("name", "text", "code"),
    [
        ("gemini/bare-json-error-after-text", "The first canal ", "PROVIDER_OVERLOADED"),
        ("openai-chat/error-chunk-after-text", "The ferry leaves at", "PROVIDER_SERVER_ERROR"),
    ],
)
def test_an_error_after_text_keeps_the_text(name, text, code):
    reading = Reading.of(name)
    assert (reading.texts(), reading.code) == ([text], code)
