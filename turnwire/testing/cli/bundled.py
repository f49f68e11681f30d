"""Makes claude-agent-sdk start a stand-in, where it would have started the real binary that it bundles.

A child process loads a copy of this file as `sitecustomize`, so it needs only the standard library, and little of it.
The SDK is changed as it is imported, because importing it here would cost every test a second.
"""

import os
import sys
from importlib.machinery import PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

VARIABLE = "TURNWIRE_FAKE_CLAUDE"
_TRANSPORT = "claude_agent_sdk._internal.transport.subprocess_cli"


class _Diversion:
    """An import hook. `choose` gives the stand-in's path, or None while there is none."""

    def __init__(self, choose: "Callable[[], str | None]") -> None:
        self.choose = choose

    def find_spec(self, name: str, path: "Any", target: "Any" = None) -> "Any":
        spec: Any = PathFinder.find_spec(name, path) if name == _TRANSPORT else None
        if spec:
            load = spec.loader.exec_module

            def load_and_change(module: "Any") -> None:
                load(module)
                self.change(module)

            spec.loader.exec_module = load_and_change
        return spec

    def change(self, module: "Any") -> None:
        transport = module.SubprocessCLITransport
        find = transport._find_cli  # If a release renames this, the error is better than the real binary.
        transport._find_cli = lambda *arguments: self.choose() or find(*arguments)


def divert(choose: "Callable[[], str | None]") -> None:
    if any(getattr(finder, "choose", None) is choose for finder in sys.meta_path):
        return
    sys.meta_path.insert(0, diversion := _Diversion(choose))
    if _TRANSPORT in sys.modules:
        diversion.change(sys.modules[_TRANSPORT])


def _start_up() -> None:
    divert(lambda: os.environ.get(VARIABLE))
    # This copy hides the `sitecustomize` that Python would have run. Those of other fakes have nothing to add.
    others = [folder for folder in sys.path if not os.path.basename(os.path.dirname(folder)).startswith("fake-")]
    spec: Any = PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        from importlib.util import module_from_spec

        sys.modules["sitecustomize"] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    _start_up()
