import gc
import os
import signal
from contextlib import AsyncExitStack
from functools import partialmethod
from pathlib import Path

import pytest

from tests import postgres
from turnwire.testing import ReplayServer

# With CI=true, the tests that need PostgreSQL fail without it.
WITHOUT_POSTGRES = not postgres.binaries() and os.environ.get("CI") != "true"


def pytest_configure():
    # A shell's background job ignores SIGINT, and the commands that tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Every server refuses what the real API would, unless its test says `strict=False`.
    ReplayServer.__init__ = partialmethod(ReplayServer.__init__, strict=True)


@pytest.fixture(autouse=True)
def no_earlier_stores(monkeypatch):
    """A process keeps its CLIs from every store that it has opened, and a test must not meet those of another."""
    monkeypatch.setattr("turnwire.adapters.agent_cli.secrets._stores", set())


@pytest.fixture
def stub_requests(monkeypatch):
    """For tests that write a token body by hand, since only the reply matters to them."""
    monkeypatch.setattr(ReplayServer, "__init__", partialmethod(ReplayServer.__init__, strict=False))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the imported SDKs and frameworks from the garbage collector, which would walk them again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_itemcollected(item):
    if "victim" in item.fixturenames:  # It starts a host's process, and kills it.
        item.add_marker("slow")


@pytest.fixture(scope="session")
def fixtures():
    """The folder of recordings."""
    return Path(__file__).parents[1] / "fixtures"


@pytest.fixture(scope="session")
def cluster():
    """One for each worker. Only the server is ever crashed, never the machine, so it need not wait for the disk."""
    if WITHOUT_POSTGRES:
        pytest.skip("PostgreSQL is not installed")
    with postgres.Cluster(fsync="off") as cluster:
        yield cluster


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def new_location(request, tmp_path):
    """Makes the location of an empty store. A test that gets its store from here runs on both databases."""
    if request.param == "sqlite":
        return lambda name: str(tmp_path / f"{name}.db")
    cluster = request.getfixturevalue("cluster")
    return lambda name: cluster.new_location()


@pytest.fixture
def location(new_location):
    """An empty store."""
    return new_location("store")


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


def pytest_terminal_summary(terminalreporter):
    skipped = terminalreporter.stats.get("skipped", [])
    if count := sum("PostgreSQL is not installed" in str(report.longrepr) for report in skipped):
        message = f"Left out: {count} tests on PostgreSQL, because `pg_config --bindir` leads to no initdb."
        terminalreporter.write_line(message, yellow=True)
