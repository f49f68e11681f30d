"""Why the model stopped. ACP drops that, but the CLI's telemetry has it, and can be written to a local file."""

from pathlib import Path

from turnwire.adapters.wires.acp.gemini.parser import usage_of
from turnwire.adapters.wires.acp.parser import Evidence
from turnwire.adapters.wires.acp.telemetry_file import TelemetryFile
from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import label
from turnwire.blocks.tracker import Charge

WRITING = 1.2
"""Seconds within which a record reaches the file. The CLI waits for one second, and has no setting for that."""

_COUNTS = ("input_token_count", "output_token_count", "thoughts_token_count", "cached_content_token_count")


class Telemetry(TelemetryFile):
    def __init__(self, private: Path) -> None:
        super().__init__(private, "GEMINI")
        self.evidence = Evidence()
        self.replies = 0
        """Those that the CLI did not ask for again."""

    def read(self) -> bool:
        """Bring `evidence` up to date, and say whether there was anything new."""
        records = self.new_attributes(b'"event.name"')
        for record in records:
            self._take(record)
        return bool(records)

    def _take(self, record: Json) -> None:
        evidence = self.evidence
        match record:
            case {"event.name": "gemini_cli.api_response", "role": "main", "finish_reasons": list(reasons)}:
                # There is one for each candidate of each chunk, and a candidate without a reason is given `stop`.
                evidence.reason = next((str(one) for one in reversed(reasons) if one != "stop"), "stop")
                evidence.rejected, evidence.prompt_blocked = None, not reasons
                evidence.add(Charge(usage_of(*map(record.get, _COUNTS)), label(record.get("model"))))
                self.replies += 1
            case {"event.name": "gemini_cli.chat.content_retry"}:
                self.replies -= 1
            case {"event.name": "gemini_cli.chat.content_retry_failure", "final_error_type": str(kind)}:
                evidence.rejected = kind
            case {"event.name": "loop_detected"}:
                evidence.looped = True
