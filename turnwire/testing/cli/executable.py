"""An executable that stands in for an agent CLI, and the ways in which programs are led to it.

`PATH` is not enough: the vendors' SDKs bring a real binary of their own, and prefer it.
"""

import json
import os
import shutil
import tempfile
from pathlib import Path

from turnwire.testing.cli import bundled

_HERE = Path(__file__).parent
_STANDING: dict[Path, None] = {}
"""The executables for `claude` that exist now, with the latest last."""


class Executable:
    def __init__(self, name: str, like: str) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="fake-"))
        self.path = self.folder / "bin" / name
        self._like = like

    def install(self, commands: str) -> None:
        """Write the executable as a shell script. From now on claude-agent-sdk, in this process, finds no other."""
        self.path.parent.mkdir()
        self.path.write_text(f"#!/bin/sh\n{commands}\n")
        self.path.chmod(0o700)
        if self._like == "claude":
            _STANDING[self.path] = None
            bundled.divert(_latest)

    def remove(self) -> None:
        _STANDING.pop(self.path, None)
        shutil.rmtree(self.folder, ignore_errors=True)

    def variables(self) -> dict[str, str]:
        env = {"PATH": _before("PATH", self.path.parent), f"TURNWIRE_FAKE_{self._like.upper()}": str(self.path)}
        if self._like == "claude":
            (startup := self.folder / "python").mkdir(exist_ok=True)
            shutil.copyfile(_HERE / "bundled.py", startup / "sitecustomize.py")
            env["PYTHONPATH"] = _before("PYTHONPATH", startup)
        if self._like != "gemini":
            preload = f"--require {json.dumps(str(_HERE / 'bundled.cjs'), ensure_ascii=False)}"
            options = os.environ.get("NODE_OPTIONS", "")
            env["NODE_OPTIONS"] = options if preload in options else f"{options} {preload}".strip()
        return env


def is_stand_in(path: str) -> bool:
    return Path(path).parent.name == "bin" and Path(path).parent.parent.name.startswith("fake-")


def _latest() -> str | None:
    return next(map(str, reversed(_STANDING)), None) or os.environ.get(bundled.VARIABLE)


def _before(variable: str, folder: Path) -> str:
    return os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))
