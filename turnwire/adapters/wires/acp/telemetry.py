"""Why the model stopped. ACP drops that, but the CLI's telemetry has it, and can be written to a local file."""

from pathlib import Path

from turnwire.adapters.agent_cli.dialogue import frame_in
from turnwire.adapters.agent_cli.settings import GrowingFile, setting
from turnwire.adapters.wires.acp.parser import Evidence, usage_of
from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import label
from turnwire.blocks.tracker import Charge

WRITING = 1.2
"""Seconds within which a record reaches the file. The CLI waits for one second, and has no setting for that."""

_COUNTS = ("input_token_count", "output_token_count", "thoughts_token_count", "cached_content_token_count")


class Telemetry:
    """The file of one run: a series of indented JSON objects."""

    def __init__(self, private: Path) -> None:
        self._file = GrowingFile(private / "telemetry.json", b"\n}\n")
        self.evidence = Evidence()
        self.replies = 0
        """Those that the CLI did not ask for again."""

    def variables(self) -> dict[str, str]:
        """With a file and the local target, the CLI exports nothing over the network."""
        off = dict.fromkeys(("LOG_PROMPTS", "TRACES_ENABLED", "USE_COLLECTOR", "USE_CLI_AUTH"), "false")
        values = off | {"ENABLED": "true", "TARGET": "local", "OUTFILE": str(self._file.path)}
        return {f"GEMINI_TELEMETRY_{name}": value for name, value in values.items()}

    def is_written(self) -> bool:
        """The CLI makes the file as it starts, unless its telemetry goes elsewhere or it runs in a container."""
        return self._file.path.exists()

    def read(self) -> bool:
        """Bring `evidence` up to date, and say whether there was anything new."""
        records = [record for record in self._file.new_records() if b'"event.name"' in record]
        for record in records:
            self._take(setting(frame_in(record), "attributes") or {})
        return bool(records)

    def _take(self, record: Json) -> None:
        evidence = self.evidence
        match record:
            case {"event.name": "gemini_cli.api_response", "role": "main", "finish_reasons": list(reasons)}:
                # There is one for each candidate of each chunk, and a candidate without a reason is given `stop`.
                evidence.reason = next((str(one) for one in reversed(reasons) if one != "stop"), "stop")
                evidence.rejected, evidence.prompt_blocked = None, not reasons
                evidence.charges.append(Charge(usage_of(*map(record.get, _COUNTS)), label(record.get("model"))))
                evidence.usage += evidence.charges[-1].usage
                self.replies += 1
            case {"event.name": "gemini_cli.chat.content_retry"}:
                self.replies -= 1
            case {"event.name": "gemini_cli.chat.content_retry_failure", "final_error_type": str(kind)}:
                evidence.rejected = kind
            case {"event.name": "loop_detected"}:
                evidence.looped = True
