"""The telemetry that the Gemini CLI, and Qwen Code after it, can write to a local file."""

from pathlib import Path

from turnwire.adapters.agent_cli.dialogue import frame_in
from turnwire.adapters.agent_cli.settings import GrowingFile, setting
from turnwire.blocks.events import Json


class TelemetryFile:
    """The file of one run: a series of indented JSON objects. `prefix` starts the names of the CLI's variables."""

    def __init__(self, private: Path, prefix: str) -> None:
        self._file = GrowingFile(private / "telemetry.json", b"\n}\n")
        self._prefix = prefix

    def variables(self) -> dict[str, str]:
        """With a file and the local target, the CLI exports nothing over the network."""
        off = dict.fromkeys(("LOG_PROMPTS", "TRACES_ENABLED", "USE_COLLECTOR", "USE_CLI_AUTH"), "false")
        values = off | {"ENABLED": "true", "TARGET": "local", "OUTFILE": str(self._file.path)}
        return {f"{self._prefix}_TELEMETRY_{name}": value for name, value in values.items()}

    def is_written(self) -> bool:
        """The CLI makes the file as it starts, unless its telemetry goes elsewhere or it runs in a container."""
        return self._file.path.exists()

    def new_attributes(self, key: bytes) -> list[Json]:
        """Those of the records since the last call that hold this key."""
        return [setting(frame_in(each), "attributes") or {} for each in self._file.new_records() if key in each]
