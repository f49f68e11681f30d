"""A real agent CLI that talks only to a replay server."""

import copy
import json
import os
import re
import shlex
import shutil
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from turnwire.testing.cli.executable import Executable, is_stand_in
from turnwire.testing.exchange import HttpRequest
from turnwire.testing.parts import Call, hops_of
from turnwire.testing.playlist import Item
from turnwire.testing.reply import Reply, with_ids
from turnwire.testing.script import Script
from turnwire.testing.server import ReplayServer
from turnwire.testing.wires.claude_cli import STRUCTURED_OUTPUT

_CODEX_CONFIG = """\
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
_GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False, "maxAttempts": 3},
}
_CLAUDE_SWITCHES = ("TELEMETRY", "ERROR_REPORTING", "AUTOUPDATER")
_ELSEWHERE = (
    *("ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", "CODEX_API_KEY", "CODEX_HOME", "GEMINI_CLI_HOME"),
    *(f"CLAUDE_CODE_USE_{cloud}" for cloud in ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS")),
    *("OPENAI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GENAI_USE_VERTEXAI", "NODE_OPTIONS", "PYTHONPATH"),
)
"""Variables that would lead a CLI to an account or another server, even if the test sets them later."""


class RealCli(ReplayServer):
    """Runs the real `claude`, `codex` or `gemini` with a fresh home and a dummy key, on scripted replies.

    `path` starts it, whatever the caller's environment. This is also the replay server that it talks to, so `requests`
    holds what it sent. Its tools really run: start it in `cwd`, which is an empty folder, or in another of the test's.

    Args:
        name: "claude", "codex" or "gemini".
        *scripts: What the model says, in order. A reply that goes on after a call answers several requests, so the
            script of a whole turn for a fake plays here too, with the real tools' results in place of its own.
        always: What to play for ever after those. Without it, one request too many is an error.
        binary: The real program. By default the one on `PATH`, or else the one that claude-agent-sdk bundles.

    Attributes:
        binary: The real program, which `path` starts.
    """

    def __init__(
        self,
        name: str,
        *scripts: Item[HttpRequest],
        always: Item[HttpRequest] | None = None,
        binary: str | os.PathLike[str] | None = None,
    ) -> None:
        if name not in _SET_UP:
            raise ValueError(f"A real CLI is one of {', '.join(_SET_UP)}; not {name!r}.")
        self.binary = find_real(name, binary)
        self._waiting: dict[bytes, list[Reply]] = {}  # The rest of each reply, by the id of the call that it follows.
        super().__init__(*scripts, always=always)
        self._executable = Executable(name, name)
        self.path = self._executable.path
        self.env, self.cwd = isolate(name, self.url, self._executable.folder)
        # What the caller adds for one run passes, such as an SDK's own switches. What the test inherited does not.
        inherited = sorted(filter(re.compile(r"[A-Za-z_]\w*", re.ASCII).fullmatch, {*os.environ, *_ELSEWHERE}))
        dropped = [word for variable in inherited for word in ("-u", variable)]
        command = ["/usr/bin/env", *dropped, *map("=".join, self.env.items()), str(self.binary)]
        self._executable.install(f'exec {shlex.join(command)} "$@"')

    def variables(self) -> dict[str, str]:
        """What to add to a program's environment so that it finds `path`, on `PATH` or through an agent SDK."""
        return self._executable.variables()

    def take(self, request: HttpRequest) -> Script:
        """Give the rest of the reply whose call `request` answers, or else the start of the next script."""
        if answered := next((call for call in reversed(self._waiting) if call in request.body), None):
            messages = self._waiting.pop(answered)
            self.played += 1
        elif isinstance(script := super().take(request), Reply):
            messages = _messages_of(script, request.dialect, self.played)
        else:
            return script
        first, *rest = messages
        if rest and isinstance(call := first.parts[-1], Call):
            self._waiting[call.id.encode()] = rest
        return first.renaming(_full_names(request))

    def close(self) -> None:
        """Stop the server, and remove the home folder, `cwd` and `path`."""
        super().close()
        self._executable.remove()

    def __fspath__(self) -> str:
        return str(self.path)


def isolate(name: str, url: str, folder: Path) -> tuple[dict[str, str], Path]:
    """Set up a home in `folder` from which a CLI talks only to `url`. Gives its whole environment, and a project."""
    home, temporary, project = (folder / each for each in ("home", "tmp", "project"))
    for each in (home, temporary, project):
        each.mkdir(parents=True, exist_ok=True)
    env = {"PATH": os.environ.get("PATH", os.defpath), "HOME": str(home), "TMPDIR": str(temporary)}
    return env | _SET_UP[name](url, home), project


def _claude(url: str, home: Path) -> dict[str, str]:
    switches = [*(f"DISABLE_{name}" for name in _CLAUDE_SWITCHES), "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"]
    return {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "dummy"} | dict.fromkeys(switches, "1")


def _codex(url: str, home: Path) -> dict[str, str]:
    (home / ".codex").mkdir(exist_ok=True)
    (home / ".codex/config.toml").write_text(_CODEX_CONFIG.format(url=url))
    return {"MOCK_API_KEY": "dummy"}


def _gemini(url: str, home: Path) -> dict[str, str]:
    (home / ".gemini").mkdir(exist_ok=True)
    (home / ".gemini/settings.json").write_text(json.dumps(_GEMINI_SETTINGS))
    return {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "dummy"}


_SET_UP = {"claude": _claude, "codex": _codex, "gemini": _gemini}


def find_real(name: str, binary: str | os.PathLike[str] | None) -> Path:
    places = [os.fspath(binary)] if binary else [os.path.join(folder, name) for folder in os.get_exec_path()]
    if not binary and name == "claude" and (sdk := find_spec("claude_agent_sdk")) and sdk.origin:
        places.append(os.path.join(os.path.dirname(sdk.origin), "_bundled/claude"))
    for found in filter(None, map(shutil.which, places)):
        if not is_stand_in(found):
            return Path(found).absolute()
    raise FileNotFoundError(f"The real {binary or name} was not found. Install it, or give its path as `binary`.")


def _messages_of(reply: Reply, dialect: str | None, serial: int) -> list[Reply]:
    """The messages of a turn. Its faults and its reason to stop are the last one's."""
    numbered = with_ids(reply.parts, dialect or "anthropic", serial)
    parts = [replace(part, result=None) if isinstance(part, Call) else part for part in numbered]
    has_call = any(isinstance(part, Call) and part.name == STRUCTURED_OUTPUT for part in parts)
    if isinstance(reply.structured_output, dict) and dialect == "anthropic" and not has_call:
        parts.append(Call(STRUCTURED_OUTPUT, reply.structured_output))
    *earlier, (last_parts, last_usage) = hops_of(parts, reply.usage)
    last = copy.copy(reply)
    last.parts, last.usage = last_parts, last_usage
    return [*(Reply(*parts, usage=usage, model=reply.model) for parts, usage in earlier), last]


def _full_names(request: HttpRequest) -> dict[str, str]:
    """The names that the CLI has given the tools of MCP servers, by their plain ones."""
    names = set(re.findall(r'"name":\s*"([\w.-]+)"', json.dumps(request.json.get("tools"))))
    # Claude holds most of these back from `tools`, and only names them in a reminder.
    found = re.finditer(r"mcp__[\w-]+?__([\w-]+)|mcp_[a-zA-Z0-9-]+_([\w-]+)", request.body.decode(errors="replace"))
    return {plain: match[0] for match in found if (plain := match[1] or match[2]) not in names}
