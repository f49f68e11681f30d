"""What the Gemini CLI's settings say for one folder. They are read, and never edited."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from turnwire.adapters.agent_cli.secrets import has_store
from turnwire.adapters.agent_cli.settings import home_of, read_settings, read_text, setting, values_of
from turnwire.adapters.wires.acp.folders import found_from, is_trusted_by, named_mode
from turnwire.blocks.events import Json

# Hooks, servers and policies; skills; variables such as NODE_OPTIONS; and what `git status` runs without a question.
_OBEYED = (".gemini", ".agents", ".env", ".git")
_SYSTEM = (Path("/etc/gemini-cli"), Path("/Library/Application Support/GeminiCli"))
_DENY = '[[rule]]\ndecision = "deny"\npriority = 999'
_SAVED_CONVERSATIONS = [
    f"{_DENY}\ntoolName = 'read_file'\nargsPattern = '[.]gemini/.*chats'",
    f"{_DENY}\ntoolName = ['grep_search', 'read_many_files', 'glob', 'list_directory']\n"
    "argsPattern = '[.]gemini/.*tmp'",
]
"""Unasked, the CLI reads its saved conversations of this folder, which are those of every session."""
_TELEMETRY_ON = re.compile(r"""(?im)^\s*(export\s+)?GEMINI_TELEMETRY_ENABLED\s*=\s*["']?(true|1)""")


class Workspace:
    """The CLI connects to MCP servers, ours too, only in a folder that it trusts. But trust lets it run commands."""

    def __init__(self, folder: Path, env: Mapping[str, str], args: Sequence[str]) -> None:
        self.folder, self._env, self._args = folder, env, args
        self._home = Path(env.get("GEMINI_CLI_HOME") or home_of(env)).resolve()
        self.obeyed = next(found_from(folder, _OBEYED, self._home, home_of(env)), None)
        """Something here or above that trust would put in force. With nothing, trust is ours to give."""
        default = next(filter(Path.is_dir, _SYSTEM), _SYSTEM[0]) / "settings.json"
        system = Path(env.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or default)
        defaults = Path(env.get("GEMINI_CLI_SYSTEM_DEFAULTS_PATH") or system.with_name("system-defaults.json"))
        self._own = read_settings(folder / ".gemini/settings.json") if folder != self._home else {}
        self._users = [*map(read_settings, (system, self._home / ".gemini/settings.json", defaults))]

    def mode(self) -> str:
        """Of the modes that a settings file can choose, only `plan` asks at least as much as the default."""
        plans = any(setting(one, "general", "defaultApprovalMode") == "plan" for one in (self._own, *self._users))
        return named_mode(self._args) or ("plan" if plans else "default")

    def limits_turns(self) -> bool:
        limit = self._in_force("model", "maxSessionTurns")
        return isinstance(limit, int) and limit >= 0

    def has_telemetry(self) -> bool:
        """The user sends telemetry somewhere, and the CLI has only one place to send it."""
        if (switch := self._env.get("GEMINI_TELEMETRY_ENABLED")) is not None:
            return switch.lower() in ("true", "1")
        places = (self.folder, *self.folder.parents, self._home) if self._is_trusted() else ()
        files = (place / name for place in places for name in (".gemini/.env", ".env"))
        loaded = next(map(read_text, filter(os.path.exists, files)), "")  # The CLI loads only the nearest.
        return self._in_force("telemetry", "enabled") is True or bool(_TELEMETRY_ON.search(loaded))

    def policy_arguments(self, private: Path) -> list[str]:
        """A policy that holds the folder's exclusions too, since the CLI drops all settings of an untrusted folder."""
        excluded = setting(self._own, "tools", "exclude")
        rules = [*_SAVED_CONVERSATIONS] if has_store() else []
        for entry in excluded if isinstance(excluded, list) else ():
            name, _, command = str(entry).removesuffix(")").partition("(")
            rules += [_DENY, f"toolName = {json.dumps(name)}"]
            if command and name == "run_shell_command":
                rules.append(f"commandPrefix = {json.dumps(command)}")
        if not rules:
            return []
        (policy := private / "denied.toml").write_text("\n".join(rules))
        # The flag takes the place of the user's own policies, so they are named again.
        named = next(filter(None, (setting(source, "policyPaths") for source in self._users)), None)
        usual = [] if values_of(self._args, "--policy") else named or [self._home / ".gemini/policies"]
        return [f"--policy={path}" for path in (*usual, policy)]

    def _in_force(self, *keys: str) -> object:
        system, *others = self._users
        return _first((system, self._own if self._is_trusted() else {}, *others), *keys)

    def _is_trusted(self) -> bool:
        """As the CLI decides it. Of the rules in its file, the longest that covers the folder counts."""
        switch = self._env.get("GEMINI_CLI_TRUST_WORKSPACE")
        if switch == "false" or self._env.get("GEMINI_RESTRICTED_MODE") == "true":
            return False
        is_unchecked = _first(self._users, "security", "folderTrust", "enabled") is False
        if switch == "true" or "--skip-trust" in self._args or is_unchecked:
            return True
        file = self._env.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or self._home / ".gemini/trustedFolders.json"
        return is_trusted_by(Path(file), self.folder)


def _first(sources: Sequence[Json], *keys: str) -> object:
    return next((value for source in sources if (value := setting(source, *keys)) is not None), None)
