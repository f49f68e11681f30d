"""The flags that keep Claude's settings files from going round `permit`.

With `-p` the CLI asks nobody whether a folder is trusted: it runs the folder's hooks, servers and key helper at once.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from turnwire.adapters.agent_cli.secrets import has_store, private_files
from turnwire.adapters.agent_cli.settings import home_of, read_settings, setting, values_of
from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import dumps

_STRICTER = ("plan", "dontAsk")
_MANAGED = (Path("/etc/claude-code"), Path("/Library/Application Support/ClaudeCode"))
_OBEYED = (".claude", ".mcp.json")


class ClaudePermissions:
    def __init__(self, folder: Path, env: Mapping[str, str], args: Sequence[str]) -> None:
        self._folder, self._args = folder, args
        home, moved = home_of(env), env.get("CLAUDE_CONFIG_DIR")
        self._config = (folder / (moved or home / ".claude")).resolve()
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
        # Unasked, the CLI reads its saved conversations of this folder, which are those of every session.
        hidden = [*private_files(), self._config / "projects/**"] if has_store() else []
        denials = [f"--disallowedTools=Read(/{path})" for path in hidden]
        return [*self._mode(), *denials, *(self._restrictions() if self.ignored else ())]

    def _mode(self) -> list[str]:
        """Left alone, the CLI takes a mode from its settings or its release, and some modes never ask."""
        if values_of(self._args, "--permission-mode") or "--dangerously-skip-permissions" in self._args:
            return []
        modes = (setting(source, "permissions", "defaultMode") for source in self._sources())
        chosen = next(filter(None, modes), None)
        return ["--permission-mode", chosen if chosen in _STRICTER else "default"]

    def _sources(self) -> list[Json]:
        """The settings in force, strongest first. An untrusted folder's count only if they choose a stricter mode."""
        managed = [self._config / "remote-settings.json"]
        for place in _MANAGED:
            managed += [*sorted(place.glob("managed-settings.d/*.json"), reverse=True), place / "managed-settings.json"]
        given = [
            read_settings(value if value.lstrip().startswith("{") else self._folder / value)
            for value in values_of(self._args, "--settings")[-1:]
        ]
        named = {
            "local": self._local,
            "project": self._project,
            "user": [read_settings(self._config / "settings.json")],
        }
        if self.ignored:
            for name in ("local", "project"):
                named[name] = [one for one in named[name] if setting(one, "permissions", "defaultMode") in _STRICTER]
        wanted = (values_of(self._args, "--setting-sources") or [",".join(named)])[-1]
        return [*map(read_settings, managed), *given, *(one for name in named if name in wanted for one in named[name])]

    def _restrictions(self) -> list[str]:
        """Leave the folder's files out, but for what they forbid."""
        args = ["--setting-sources", "user"]
        deny, ask = self._rules("permissions", "deny"), self._rules("permissions", "ask")
        kept: Json = {"permissions": {"ask": ask}} if ask else {}
        if any(setting(source, "sandbox", "enabled") is True for source in self._local + self._project):
            paths = {name: self._rules("sandbox", "filesystem", name) for name in ("denyRead", "denyWrite")}
            kept["sandbox"] = {"enabled": True, "autoAllowBashIfSandboxed": False, "filesystem": paths}
        if values_of(self._args, "--settings"):  # Only the last one counts.
            deny += ask
        elif kept:
            args += ["--settings", dumps(kept)]
        return [*args, *(f"--disallowedTools={rule}" for rule in deny)]

    def _rules(self, *keys: str) -> list[str]:
        lists = (setting(source, *keys) for source in self._local + self._project)
        return [rule for rules in lists if isinstance(rules, list) for rule in rules if isinstance(rule, str)]
