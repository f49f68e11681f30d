import pytest

from tests.integrations.drivers import DRIVERS


@pytest.fixture(params=DRIVERS)
def framework(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.fixture
def run(framework, stream):
    """Runs a real agent of the framework on a provider."""
    driver = DRIVERS[framework]
    return lambda model, prompt="Hi", **options: driver(model, prompt, stream=stream, **options)


@pytest.fixture
def replaced_text():
    """A Responses stream whose deltas say `Helo there.` and whose snapshots say `Hello there.`."""
    from turnwire.testing import Reply, Text

    body = Reply(Text("Hello ", "there.")).encode("openai-responses")
    assert body.count(b'"Hello "') == 1
    return body.replace(b'"Hello "', b'"Helo "')
