"""The real programs in .programs/, and for each CLI an empty environment that points at a loopback server."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parents[2] / ".programs"

CODEX_CONFIG = """\
model = "gpt-5.5"
model_provider = "mock"
approval_policy = "never"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false

[model_providers.mock]
name = "mock"
base_url = "{url}/v1"
env_key = "MOCK_API_KEY"
wire_api = "responses"
request_max_retries = 1
stream_max_retries = 2
"""
GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False, "maxAttempts": 3},
}


@dataclass
class RealCli:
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
def real_cli(program, tmp_path, monkeypatch):
    """`real_cli("claude", server.url)` sets up claude, codex or gemini to talk to that server alone."""
    monkeypatch.setattr("turnwire.adapters.agent_cli.secrets._stores", set())  # Those of earlier tests.

    def set_up(name, url):
        home, temporary, cwd = (tmp_path / name / folder for folder in ("home", "tmp", "project"))
        for folder in (home, temporary, cwd):
            folder.mkdir(parents=True, exist_ok=True)
        env = {"PATH": os.environ["PATH"], "HOME": str(home), "TMPDIR": str(temporary)}
        env |= {"claude": _claude, "codex": _codex, "gemini": _gemini}[name](url, home)
        return RealCli(program(f"node_modules/.bin/{name}"), env, cwd)

    return set_up


def _claude(url, home):
    quiet = ["TELEMETRY", "ERROR_REPORTING", "AUTOUPDATER"]
    switches = [*(f"DISABLE_{name}" for name in quiet), "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"]
    return {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "dummy"} | dict.fromkeys(switches, "1")


def _codex(url, home):
    (home / ".codex").mkdir(exist_ok=True)
    (home / ".codex/config.toml").write_text(CODEX_CONFIG.format(url=url))
    return {"MOCK_API_KEY": "dummy"}


def _gemini(url, home):
    (home / ".gemini").mkdir(exist_ok=True)
    (home / ".gemini/settings.json").write_text(json.dumps(GEMINI_SETTINGS))
    return {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "dummy"}
