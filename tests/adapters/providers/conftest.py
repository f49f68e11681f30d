import os

import pytest


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path):
    """No key, profile or proxy of the person who runs the tests reaches a provider."""
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "OPENAI_", "GOOGLE_", "AWS_", "AZURE_")) or name.upper().endswith(
            ("_API_KEY", "_PROXY")
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture(params=["anthropic:m", "openai-chat:m", "openai:m", "gemini:m", "bedrock:m", "vertex:m"])
def spec(request):
    return request.param


@pytest.fixture
def ask():
    """`await ask(provider)` gives one attempt's text and failure, having checked the events' lifecycle."""
    from turnwire.testing import check_events

    async def ask(provider, history="Hi", **settings):
        events = [event async for event in provider.stream(history, **settings)]
        check_events(events)
        return "".join(event.text for event in events if event.type == "text.end"), events[-1].failure

    return ask
