"""The pytest plugin. It is loaded by every run of pytest, so each fixture imports the kit only when it is used."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    import respx
    from syrupy.assertion import SnapshotAssertion

    from turnwire.testing.cli.fake import FakeCli
    from turnwire.testing.cli.real import RealCli
    from turnwire.testing.server import ReplayServer


@pytest.fixture
def replay_server() -> Iterator[Callable[..., "ReplayServer"]]:
    """`replay_server(*scripts, strict=False, ...)` starts a `ReplayServer`. A request too many fails the test."""
    from turnwire.testing.server import ReplayServer

    with ExitStack() as servers:
        yield lambda *scripts, **options: servers.enter_context(ReplayServer(*scripts, **options))


@pytest.fixture
def fake_cli(monkeypatch: pytest.MonkeyPatch) -> Iterator[Callable[..., "FakeCli"]]:
    """`fake_cli(name, *scripts, always=None)` puts an executable on PATH. A run too many fails the test."""
    from turnwire.testing.cli.fake import FakeCli

    def install(name: str, *scripts: Any, **options: Any) -> FakeCli:
        fake = fakes.enter_context(FakeCli(name, *scripts, **options))
        for variable, value in fake.variables().items():
            monkeypatch.setenv(variable, value)
        return fake

    with ExitStack() as fakes:
        yield install


@pytest.fixture
def real_cli(monkeypatch: pytest.MonkeyPatch) -> Iterator[Callable[..., "RealCli"]]:
    """`real_cli(name, *scripts, binary=None)` puts the real program on PATH, with a fresh home and scripted replies."""
    from turnwire.testing.cli.real import RealCli

    def install(name: str, *scripts: Any, **options: Any) -> RealCli:
        real = programs.enter_context(RealCli(name, *scripts, **options))
        for variable, value in real.variables().items():
            monkeypatch.setenv(variable, value)
        return real

    with ExitStack() as programs:
        yield install


@pytest.fixture
def model_mock() -> Iterator["respx.Router"]:
    """A respx router that sees httpx, the official SDKs and turnwire's providers."""
    from turnwire.testing.mocking import mock_models

    with mock_models() as router:
        yield router


@pytest.fixture
def event_snapshot(snapshot: "SnapshotAssertion") -> "SnapshotAssertion":
    """`assert events == event_snapshot` compares the events, as a few short lines, with the stored ones."""
    from turnwire.testing.snapshots import EventSnapshot

    return snapshot.use_extension(EventSnapshot)


def pytest_fixture_setup(fixturedef: "pytest.FixtureDef[Any]", request: pytest.FixtureRequest) -> None:
    """A test that mocks the SDKs with pytest-httpx2 expects that to hold for turnwire's providers too."""
    if fixturedef.argname == "httpx2_mock":
        from turnwire.testing.mocking import providers_on_httpx

        patches = ExitStack()
        patches.enter_context(providers_on_httpx())
        request.addfinalizer(patches.close)
