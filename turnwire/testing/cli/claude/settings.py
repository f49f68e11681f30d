"""The settings files that a fake `claude` obeys.

A developer's own files must not change a test, nor a test theirs. So the fake uses a folder only if the test made it,
which is to say that it is in the temporary folder, or if `--setting-sources` asks for the project's.
"""

import re
import tempfile
from pathlib import Path
from typing import Any

from turnwire.adapters.agent_cli.settings import home_of, read_settings, read_text, setting
from turnwire.blocks.events import Json
from turnwire.testing.cli.arguments import Arguments
from turnwire.testing.cli.claude.command_line import SOURCES
from turnwire.testing.cli.process import Invocation

_AGENT_NAME = re.compile(r"^name:\s*[\"']?([^\s\"']+)", re.MULTILINE)


class ObeyedSettings:
    def __init__(self, invocation: Invocation, args: Arguments) -> None:
        self._cwd = cwd = Path(invocation.cwd)
        moved = invocation.env.get("CLAUDE_CONFIG_DIR")
        config = cwd / (moved or home_of(invocation.env) / ".claude")
        self.config = config if _is_temporary(config) else None
        """The user's folder, if the fake may read it and write in it."""
        named = args.last("--setting-sources")
        wanted = SOURCES if named is None else [source.strip() for source in named.split(",")]
        project = cwd / ".claude" if named or _is_temporary(cwd) else None
        places = {"user": self.config, "project": project, "local": project}
        folders = {source: folder for source, folder in places.items() if folder and source in wanted}
        files = {
            source: read_settings(folder / ("settings.local.json" if source == "local" else "settings.json"))
            for source, folder in folders.items()
        }
        if self.config and setting(files, "project", "permissions", "allow"):
            state = read_settings((self.config if moved else self.config.parent) / ".claude.json")
            if not setting(state, "projects", str(cwd), "hasTrustDialogAccepted"):
                del files["project"]["permissions"]["allow"]  # Anyone could have committed these.
        self._folders = [folder for source, folder in folders.items() if source != "local"]
        given = [*args.all("--settings")[-1:], *args.all("--managed-settings")]
        self.layers = [*files.values(), *map(self.read, given)]
        """With the strongest last."""

    def read(self, given: str) -> Json:
        """The object in an option's value, which is JSON or a file's name."""
        return read_settings(given if given.lstrip().startswith("{") else self._cwd / given)

    def value(self, *keys: str) -> Any:
        """The value in the strongest layer that has one."""
        return next((found for layer in reversed(self.layers) if (found := setting(layer, *keys)) is not None), None)

    def joined(self, *keys: str) -> list[Any]:
        """The items of every layer's list."""
        return [item for layer in self.layers for item in setting(layer, *keys) or ()]

    def agents(self) -> list[str]:
        return [match[1] for file in self._pages("agents") if (match := _AGENT_NAME.search(read_text(file)))]

    def commands(self) -> list[str]:
        return [file.stem for file in self._pages("commands")]

    def _pages(self, kind: str) -> list[Path]:
        return [file for folder in self._folders for file in sorted(folder.glob(f"{kind}/*.md"))]


def _is_temporary(folder: Path) -> bool:
    return Path(tempfile.gettempdir()).resolve() in folder.resolve().parents
