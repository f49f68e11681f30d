"""The flags that keep Claude's settings files from going round `permit`.

With `-p` the CLI asks nobody whether a folder is trusted: it runs the folder's hooks, servers and key helper at once.
"""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from turnwire.adapters.agent_cli.secrets import has_secrets, has_store, private_files
from turnwire.adapters.agent_cli.settings import home_of, read_settings, setting, values_of
from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import dumps

_STRICTER = ("plan", "dontAsk")
_MANAGED = (Path("/etc/claude-code"), Path("/Library/Application Support/ClaudeCode"))
_OBEYED = (".claude", ".mcp.json")
_BEDROCK = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_MANTLE", "CLAUDE_CODE_USE_ANTHROPIC_AWS")
_PROCESS_LISTS = ("Bash(ps:*)", "Bash(pgrep:*)", "Read(//proc/**/cmdline)", "Read(//proc/**/environ)")
"""The CLI runs these unasked, and they show the host's arguments, such as `--token` or a database's URL."""
_NOT_LITERAL = re.compile(r"[][*\\(){}]")
"""What a rule's path would take for a pattern or for its end. `?` matches any of them."""


class ClaudePermissions:
    def __init__(self, folder: Path, env: Mapping[str, str], args: Sequence[str]) -> None:
        self._folder, self._env, self._args = folder, env, args
        home, moved = home_of(env), env.get("CLAUDE_CONFIG_DIR")
        self.config = (folder / (moved or home / ".claude")).resolve()
        places = [folder, *folder.parents]
        root = next((place for place in places if os.path.lexists(place / ".git")), None)
        projects = setting(read_settings(Path(moved or home, ".claude.json")), "projects")
        within = places[: places.index(root) + 1] if root else places  # Trust stops at a repository's edge.
        trusted = any(setting(projects, str(place), "hasTrustDialogAccepted") is True for place in within)
        files = (place / name for place in places if place != home for name in _OBEYED)
        self.ignored = next(filter(os.path.lexists, files), None)
        """Something of the folder's own that is left out, since the user has not trusted it."""
        if trusted or values_of(args, "--setting-sources"):
            self.ignored = None
        self._local = [read_settings(place / ".claude/settings.local.json") for place in {folder, root or folder}]
        self._project = [read_settings(folder / ".claude/settings.json")]

    def arguments(self) -> list[str]:
        hidden = [_literal(file) for file in private_files()]
        if has_store():  # Unasked, the CLI reads its saved conversations of this folder, which are every session's.
            hidden.append(f"{_literal(self.config)}/projects/**")
        denials, args = [f"Read(/{path})" for path in hidden], self._mode()
        if self.ignored:  # The folder's files are left out, but for what they forbid.
            args += ["--setting-sources", "user"]
            denials += self._rules("permissions", "deny")
        if not self.late_settings():
            args += ["--settings", dumps(self._settings())]
        return [*args, *(f"--disallowedTools={rule}" for rule in denials)]

    def late_settings(self) -> Json | None:
        """Our settings, if the caller has `--settings` too. Only the last flag counts, so they must go over stdin."""
        return self._settings() if values_of(self._args, "--settings") else None

    def uses_bedrock(self) -> bool:
        sources = [self._env, *(setting(source, "env") for source in self._sources())]
        switches = (setting(source, name) for source in sources for name in _BEDROCK)
        return any(str(switch).lower() in ("1", "true", "yes", "on") for switch in switches)

    def _mode(self) -> list[str]:
        """Left alone, the CLI takes a mode from its settings or its release, and some modes never ask."""
        if values_of(self._args, "--permission-mode") or "--dangerously-skip-permissions" in self._args:
            return []
        modes = (setting(source, "permissions", "defaultMode") for source in self._sources())
        chosen = next(filter(None, modes), None)
        return ["--permission-mode", chosen if chosen in _STRICTER else "default"]

    def _sources(self) -> list[Json]:
        """The settings in force, strongest first. An untrusted folder's count only if they choose a stricter mode."""
        managed = [self.config / "remote-settings.json"]
        for place in _MANAGED:
            managed += [*sorted(place.glob("managed-settings.d/*.json"), reverse=True), place / "managed-settings.json"]
        given = [
            read_settings(value if value.lstrip().startswith("{") else self._folder / value)
            for value in values_of(self._args, "--settings")[-1:]
        ]
        named = {
            "local": self._local,
            "project": self._project,
            "user": [read_settings(self.config / "settings.json")],
        }
        if self.ignored:
            for name in ("local", "project"):
                modes = (setting(one, "permissions", "defaultMode") for one in named[name])
                named[name] = [{"permissions": {"defaultMode": mode}} for mode in modes if mode in _STRICTER]
        wanted = (values_of(self._args, "--setting-sources") or [",".join(named)])[-1]
        return [*map(read_settings, managed), *given, *(one for name in named if name in wanted for one in named[name])]

    def _settings(self) -> Json:
        # The model can enter plan mode by itself, where a classifier would otherwise decide in place of `permit`.
        settings: Json = {"useAutoModeDuringPlan": False}
        ask = [*(_PROCESS_LISTS if has_secrets() else ()), *(self._rules("permissions", "ask") if self.ignored else ())]
        if ask:
            settings["permissions"] = {"ask": ask}
        if self.ignored and any(setting(one, "sandbox", "enabled") is True for one in self._local + self._project):
            paths = {name: self._rules("sandbox", "filesystem", name) for name in ("denyRead", "denyWrite")}
            settings["sandbox"] = {"enabled": True, "autoAllowBashIfSandboxed": False, "filesystem": paths}
        return settings

    def _rules(self, *keys: str) -> list[str]:
        lists = (setting(source, *keys) for source in self._local + self._project)
        return [rule for rules in lists if isinstance(rules, list) for rule in rules if isinstance(rule, str)]


def _literal(path: Path) -> str:
    return _NOT_LITERAL.sub("?", str(path))
