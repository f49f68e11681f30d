"""The pytest plugin. It is loaded by every run of pytest, so each fixture imports the kit only when it is used."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from turnwire.testing.cli.fake import FakeCli
    from turnwire.testing.server import ReplayServer


@pytest.fixture
def replay_server() -> Iterator[Callable[..., "ReplayServer"]]:
    """`replay_server(*scripts, always=None)` starts a loopback model API. A request too many fails the test."""
    from turnwire.testing.server import ReplayServer

    with ExitStack() as servers:
        yield lambda *scripts, **options: servers.enter_context(ReplayServer(*scripts, **options))


@pytest.fixture
def fake_cli(monkeypatch: pytest.MonkeyPatch) -> Iterator[Callable[..., "FakeCli"]]:
    """`fake_cli(name, *scripts, always=None)` puts an executable on PATH. A run too many fails the test."""
    from turnwire.testing.cli.fake import FakeCli

    def install(name: str, *scripts: Any, **options: Any) -> FakeCli:
        fake = fakes.enter_context(FakeCli(name, *scripts, **options))
        monkeypatch.setenv("PATH", str(fake.path.parent), prepend=os.pathsep)
        return fake

    with ExitStack() as fakes:
        yield install
