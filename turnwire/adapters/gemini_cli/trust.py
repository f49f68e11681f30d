"""The CLI connects to MCP servers, ours too, only in a folder that it trusts. But trust lets a folder run commands."""

import os
from pathlib import Path

from turnwire.classification.failure import Failure, provider_failure

# Hooks, servers and policies; skills; variables such as NODE_OPTIONS; and what `git status` runs without a question.
_OBEYED = (".gemini", ".agents", ".env", ".git")


class Workspace:
    def __init__(self, folder: Path, *, home: Path) -> None:
        self.folder = folder
        places = [place for place in (folder, *folder.parents) if place != home.resolve()]
        self.obeyed = next(filter(os.path.lexists, (place / name for place in places for name in _OBEYED)), None)
        """Something here or above that trust would put in force. With nothing, trust is ours to give."""

    def refusal(self) -> Failure:
        return provider_failure(
            "PROVIDER_PERMISSION",
            f"The Gemini CLI takes the agent's tools only in a trusted folder, and trust in {self.folder} would let "
            f"{self.obeyed} run commands. If you trust it, pass args=['--skip-trust'] or say so in the CLI.",
        )
