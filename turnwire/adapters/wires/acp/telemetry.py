"""Why the model stopped. ACP drops that, but the CLI's telemetry has it, and can be written to a local file."""

from pathlib import Path

from turnwire.adapters.agent_cli.dialogue import frame_in
from turnwire.adapters.agent_cli.settings import read_text, setting
from turnwire.adapters.wires.acp.parser import Evidence

FILE = "telemetry.json"


def variables(private: Path) -> dict[str, str]:
    """With a file and the local target, the CLI exports nothing over the network."""
    off = dict.fromkeys(("LOG_PROMPTS", "TRACES_ENABLED", "USE_COLLECTOR", "USE_CLI_AUTH"), "false")
    values = off | {"ENABLED": "true", "TARGET": "local", "OUTFILE": str(private / FILE)}
    return {f"GEMINI_TELEMETRY_{name}": value for name, value in values.items()}


def read_evidence(private: Path) -> Evidence:
    """The file is a run of indented JSON objects, which the CLI writes each second and as it exits."""
    evidence = Evidence()
    for text in read_text(private / FILE).split("\n}\n"):
        record = setting(frame_in(f"{text}}}".encode()), "attributes") if '"event.name"' in text else None
        match record:
            case {"event.name": "gemini_cli.api_response", "role": "main", "finish_reasons": list(reasons)}:
                # There is one for each chunk, and a chunk without a reason is given `stop`.
                evidence.reason = next((str(one) for one in reversed(reasons) if one != "stop"), "stop")
                evidence.rejected = None
            case {"event.name": "gemini_cli.chat.content_retry_failure", "final_error_type": str(kind)}:
                evidence.rejected = kind
            case {"event.name": "loop_detected"}:
                evidence.looped = True
    return evidence
