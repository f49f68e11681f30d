"""The lines of `gemini --output-format stream-json`.

Text runs until a tool line. A retry starts it over with no marker, so this wire can double text; ACP does not.
"""

from msgspec.structs import replace

from turnwire.adapters.parsing.content import read_content
from turnwire.adapters.parsing.parser import Parser
from turnwire.blocks.events import Json, Usage
from turnwire.blocks.jsontext import count_of, label
from turnwire.blocks.tracker import Charge
from turnwire.classification.failure import Failure, aborted, over_budget
from turnwire.classification.http import classify_error


class StreamJsonParser(Parser):
    _model: object = None
    _by_model: Json | None = None

    def translate(self, frame: Json) -> None:
        tracker = self.tracker
        match frame.get("type"):
            case "message" if frame.get("role") == "assistant":
                tracker.message_after_calls(self._model).block("text", "text").add(frame["content"])
            case "message":
                tracker.keep(frame)
            case "init":
                self._model = frame.get("model")
                tracker.reopen()
                tracker.summarise(conversation=label(frame.get("session_id")))
            case "tool_use":
                message = tracker.message(model=self._model)
                message.close("text")
                call = message.start_call("call", frame.get("tool_id"), frame.get("tool_name"), executor="provider")
                call.snapshot_input(frame.get("parameters"))
                call.end("complete")
            case "tool_result":
                id, error = frame.get("tool_id"), frame.get("error")
                if before := tracker.open_messages.get(None):
                    before.close("text")
                text = read_content(frame.get("output", (error or {}).get("message"))).text
                tracker.result(
                    tracker.call(id), id=id, text=text, is_error=frame.get("status") == "error", native=error
                )
            case "error" if label(frame.get("message")):  # Only `result` says whether the run failed.
                tracker.notice(frame["message"])
            case "result" if "status" in frame:
                self._result(frame)
            case _:
                self.unknown(frame)

    def charges(self) -> list[Charge]:
        if self._by_model:
            used = (pair for pair in self._by_model.items() if pair[1].get("total_tokens"))
            return [Charge(_usage_of(stats), model, is_total=True, is_other_model=True) for model, stats in used]
        return [Charge(total, label(self._model), is_total=True)] if (total := self.tracker.total) else []

    def _result(self, result: Json) -> None:
        if (stats := result.get("stats") or {}).get("total_tokens"):  # After an error they are all zero, not known.
            self.tracker.spend(_usage_of(stats))
            self._by_model = stats.get("models") if len(stats.get("models") or ()) > 1 else None
        if result["status"] != "success":
            self.tracker.fail(failure_of(result.get("error") or result))
        self.tracker.finish(result["status"])


def _usage_of(stats: Json) -> Usage:
    """Thoughts are in the total alone."""
    total, prompt, answer = (count_of(stats.get(f"{name}_tokens")) or 0 for name in ("total", "input", "output"))
    thoughts = max(total - prompt - answer, 0)
    return Usage(prompt, answer + thoughts, thoughts or None, count_of(stats.get("cached")), native=stats)


def failure_of(error: Json) -> Failure:
    match error.get("type"):
        case "FatalTurnLimitedError":
            return replace(over_budget("budget-hop", str(error.get("message"))), native=error)
        case "FatalCancellationError":
            return replace(aborted("The CLI was interrupted."), native=error)
    return classify_error(error)
