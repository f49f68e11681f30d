"""The overrides that keep Codex's settings files from going round `permit`, and its sandbox out of the store."""

import ast
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from turnwire.adapters.agent_cli.secrets import has_store, private_files
from turnwire.adapters.agent_cli.settings import home_of, read_settings, read_text, setting, values_of
from turnwire.blocks.events import Json

_PROFILES = {"read-only": ":read-only", "workspace-write": ":workspace"}


class CodexPermissions:
    def __init__(self, folder: Path, env: Mapping[str, str], args: Sequence[str]) -> None:
        self.home = (folder / (env.get("CODEX_HOME") or home_of(env) / ".codex")).resolve()
        pairs = (value.partition("=") for value in values_of(args, "-c", "--config"))
        self._given = {key.strip().partition(".")[0]: value.strip("\"' ") for key, _, value in pairs}
        own = [read_settings(self.home / "config.toml"), read_settings(Path("/etc/codex/config.toml"))]
        places = [folder, *folder.parents]
        root = next((place for place in places if os.path.lexists(place / ".git")), folder)
        layers = [place / ".codex" for place in places[: places.index(root) + 1] if place / ".codex" != self.home]
        self._project = [read_settings(layer / "config.toml") for layer in layers]
        levels = (setting(own[0], "projects", str(place), "trust_level") for place in (folder, root))
        trusted = next(filter(None, levels), None) == "trusted"
        self._sources = [*self._project, *own] if trusted else own
        rules = () if trusted else (file for layer in layers for file in layer.glob("rules/*.rules"))
        self._forbidden = [pattern for file in rules for pattern in _forbidden(read_text(file))]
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
        """Have Codex ask about each command, if a profile of the user's lets it write or the folder forbids some."""
        writes = setting(thread, "sandbox", "type") not in (None, "readOnly")
        is_free = not (self._is_chosen or "approval_policy" in self._given or thread.get("approvalPolicy") == "never")
        return {"approvalPolicy": "untrusted"} if self._forbidden or (writes and is_free) else {}

    def uses_bedrock(self) -> bool:
        return "bedrock" in str(self._given.get("model_provider") or self._setting("model_provider"))

    def forbids(self, command: str) -> bool:
        """By an untrusted folder's rules, which Codex does not load. A rule's words count wherever they stand."""
        return any(re.search(pattern, command) for pattern in self._forbidden)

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
        files = private_files()
        for path in [*files, self.home] if has_store() else ():
            if re.search(r"[][*?{}\\]", str(path)):
                raise ValueError(f"Codex cannot be kept out of {path}: it reads that path as a pattern. Rename it.")
        if has_store():
            # The pattern is Codex's to expand, since its journals appear only once it runs.
            files += [self.home / "sessions", *self.home.glob("archived_sessions"), self.home / "*.sqlite*"]
        rules = (
            setting(source, "permissions", str(source.get("default_permissions")), "filesystem")
            for source in self._project
        )
        tables = [table for table in rules if isinstance(table, dict)]
        folders = [path for table in tables for path, access in table.items() if access in ("deny", "none")]
        return sorted({*map(str, files), *folders})

    def _setting(self, key: str) -> object:
        return next((source[key] for source in self._sources if key in source), None)


def _forbidden(rules: str) -> Iterator[str]:
    """A regular expression for each `prefix_rule` that forbids. The file is Starlark, which parses as Python."""
    with suppress(SyntaxError, ValueError, RecursionError):
        for call in (node for node in ast.walk(ast.parse(rules)) if isinstance(node, ast.Call)):
            with suppress(ValueError, TypeError, KeyError):
                rule = {one.arg: ast.literal_eval(one.value) for one in call.keywords}
                if rule["decision"] == "forbidden":
                    words = ([word] if isinstance(word, str) else word for word in rule["pattern"])
                    body = r"""[\s'"]+""".join(f"(?:{'|'.join(map(re.escape, choices))})" for choices in words)
                    yield rf"(?<![\w-]){body}(?![\w-])"
