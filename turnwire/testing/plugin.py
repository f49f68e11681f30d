"""The pytest plugin. It is loaded by every run of pytest, so each fixture imports the kit only when it is used."""

import hashlib
import os
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    import respx
    from syrupy.assertion import SnapshotAssertion

    from turnwire.testing.cassettes.cassette import Cassette
    from turnwire.testing.cassettes.cli import CassetteCli
    from turnwire.testing.cli.fake import FakeCli
    from turnwire.testing.cli.real import RealCli
    from turnwire.testing.server import ReplayServer

_CASSETTE = pytest.StashKey["Cassette"]()
_PASSED = pytest.StashKey[bool]()
_LONGEST_NAME = 100


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("turnwire").addoption(
        "--turnwire-record",
        choices=("once", "replay", "record"),
        help="Whether the `cassette` fixture records: if it is empty (once, the default), never (replay) or again "
        "(record). With CI set, it never does.",
    )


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
        _put_on_path(monkeypatch, fake)
        return fake

    with ExitStack() as fakes:
        yield install


@pytest.fixture
def real_cli(monkeypatch: pytest.MonkeyPatch) -> Iterator[Callable[..., "RealCli"]]:
    """`real_cli(name, *scripts, binary=None)` puts the real program on PATH, with a fresh home and scripted replies."""
    from turnwire.testing.cli.real import RealCli

    def install(name: str, *scripts: Any, **options: Any) -> RealCli:
        real = programs.enter_context(RealCli(name, *scripts, **options))
        _put_on_path(monkeypatch, real)
        return real

    with ExitStack() as programs:
        yield install


@pytest.fixture
def cassette(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Iterator["Cassette"]:
    """A `Cassette` in `cassettes/MODULE/TEST` beside the test's file. Its executables are put on PATH."""
    from turnwire.testing.cassettes.cassette import Cassette

    __tracebackhide__ = True
    is_ci = os.environ.get("CI", "").lower() not in ("", "0", "false")
    mode: Any = "replay" if is_ci else request.config.getoption("--turnwire-record") or "once"
    request.node.stash[_CASSETTE] = made = Cassette(_folder_of(request.node), mode)
    made.on_cli = lambda cli: _put_on_path(monkeypatch, cli)
    yield made
    made.close(complete=request.node.stash.get(_PASSED, False))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """A mismatch is the test's failure, whether the test swallowed it or failed on what came of it."""
    __tracebackhide__ = True
    try:
        yield
    finally:
        if _CASSETTE in item.stash:
            item.stash[_CASSETTE].verify()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Only the reports tell whether a test passed: a subtest and a `unittest` case fail without raising."""
    report = yield
    if report.when == "call":
        item.stash[_PASSED] = report.passed and item.stash.get(_PASSED, True)
    return report


def _put_on_path(monkeypatch: pytest.MonkeyPatch, cli: "FakeCli | RealCli | CassetteCli") -> None:
    for variable, value in cli.variables().items():
        monkeypatch.setenv(variable, value)


def _folder_of(test: pytest.Item) -> Path:
    """Parameters that a folder's name cannot spell, also where case does not count, are told apart by a digest."""
    name = ".".join([*(node.name for node in test.listchain() if isinstance(node, pytest.Class)), test.name])
    plain = re.sub(r"[^\w.\[\]-]+", "_", name, flags=re.ASCII)[:_LONGEST_NAME]
    if plain != name or re.search(r"\[.*[A-Z]", name):
        plain += f"-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"
    return test.path.parent / "cassettes" / test.path.stem / plain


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
