"""The overrides that keep Codex's settings files from going round `permit`, and its sandbox out of the store."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from turnwire.adapters.agent_cli.secrets import private_files
from turnwire.adapters.agent_cli.settings import home_of, read_settings, setting, values_of
from turnwire.blocks.events import Json

_PROFILES = {"read-only": ":read-only", "workspace-write": ":workspace"}


class Permissions:
    def __init__(self, folder: Path, env: Mapping[str, str], args: Sequence[str]) -> None:
        self._home = Path(env.get("CODEX_HOME") or home_of(env) / ".codex")
        pairs = (value.partition("=") for value in values_of(args, "-c", "--config"))
        self._given = {key.strip().partition(".")[0]: value.strip("\"' ") for key, _, value in pairs}
        own = [read_settings(self._home / "config.toml"), read_settings(Path("/etc/codex/config.toml"))]
        places = [folder, *folder.parents]
        root = next((place for place in places if os.path.lexists(place / ".git")), folder)
        self._project = [read_settings(place / ".codex/config.toml") for place in places[: places.index(root) + 1]]
        levels = (setting(own[0], "projects", str(place), "trust_level") for place in (folder, root))
        self._sources = [*self._project, *own] if next(filter(None, levels), None) == "trusted" else own
        self._is_chosen = not self._given.keys().isdisjoint(("sandbox_mode", "default_permissions"))

    def arguments(self) -> list[str]:
        """They go before the caller's own, which override them."""
        overrides = ['approvals_reviewer="user"']  # For some accounts, a model reviews the requests by default.
        if base := self._base():
            if denied := self._denied():
                paths = ",".join(f'{json.dumps(path, ensure_ascii=False)}="deny"' for path in denied)
                overrides.append(f"permissions.turnwire={{extends={json.dumps(base)},filesystem={{{paths}}}}}")
            if denied or not self._is_chosen:
                overrides.append(f"default_permissions={json.dumps('turnwire' if denied else base)}")
        profile = self._setting("default_permissions") or self._setting("sandbox_mode")
        is_open = profile in ("danger-full-access", ":danger-full-access") and not self._is_chosen
        if is_open and self._setting("approval_policy") == "never":  # In a sandbox it would mean "refuse all".
            overrides.append('approval_policy="on-request"')
        return [word for override in overrides for word in ("-c", override)]

    def for_turn(self, thread: Json) -> Json:
        """If a profile of the user's own still lets commands write, each command is put to `permit`."""
        writes = setting(thread, "sandbox", "type") not in (None, "readOnly")
        is_free = not (self._is_chosen or "approval_policy" in self._given or thread.get("approvalPolicy") == "never")
        return {"approvalPolicy": "untrusted"} if writes and is_free else {}

    def _base(self) -> str | None:
        """The profile to build on, or None where the caller's arguments describe the sandbox themselves."""
        if not self._is_chosen:
            named = self._setting("default_permissions")
            return named if isinstance(named, str) and not named.startswith(":") else ":read-only"
        is_tuned = "sandbox_workspace_write" in self._given or self._setting("sandbox_workspace_write")
        if "default_permissions" in self._given or (is_tuned and self._given["sandbox_mode"] != "read-only"):
            return None
        return _PROFILES.get(self._given["sandbox_mode"])

    def _denied(self) -> list[str]:
        """Even the read-only sandbox reads the whole disk, and Codex keeps a copy of each session's conversation."""
        if files := private_files():
            files += [*self._home.glob("*sessions"), *self._home.glob("*.sqlite*")]
        rules = (
            setting(source, "permissions", str(source.get("default_permissions")), "filesystem")
            for source in self._project
        )
        tables = [table for table in rules if isinstance(table, dict)]
        folders = [path for table in tables for path, access in table.items() if access in ("deny", "none")]
        return sorted({*map(str, files), *folders})

    def _setting(self, key: str) -> object:
        return next((source[key] for source in self._sources if key in source), None)
