"""The real programs in .programs/, and for each CLI an empty environment that points at a loopback server."""

from dataclasses import dataclass
from pathlib import Path

import pytest

from turnwire.testing.cli.real import isolate

PROGRAMS = Path(__file__).parents[2] / ".programs"


@dataclass
class InstalledCli:
    binary: Path
    env: dict[str, str]
    """The whole environment: pass it in place of the test's own, never on top of it."""
    cwd: Path


@pytest.fixture(scope="session")
def program():
    """`program("smol.gguf")` is that path in .programs/. A program that is missing fails the test."""

    def find(name):
        path = PROGRAMS / name
        assert path.exists(), f"{path} is missing: run `make programs`."
        return path

    return find


@pytest.fixture
def real_cli(program, tmp_path):
    """`real_cli("claude", server.url)` sets up claude, codex or gemini to talk to that server alone.

    It is the kit's fixture without the launcher and the server, since these tests are about the provider's own choices.
    """

    def set_up(name, url):
        return InstalledCli(program(f"node_modules/.bin/{name}"), *isolate(name, url, tmp_path / name))

    return set_up
