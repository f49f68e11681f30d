"""What the Claude CLI's `result` line says. Its `subtype` is `success` even after an API error."""

from msgspec.structs import replace

from turnwire.adapters.anthropic.reader import figures_of
from turnwire.blocks.events import Json, Usage
from turnwire.blocks.jsontext import count_of
from turnwire.classification.failure import Failure, aborted, over_budget, provider_failure, tool_invalid
from turnwire.classification.http import classify_error

_MODEL_USAGE = {
    "input_tokens": "inputTokens",
    "output_tokens": "outputTokens",
    "cache_read_input_tokens": "cacheReadInputTokens",
    "cache_creation_input_tokens": "cacheCreationInputTokens",
}


def failure_of(result: Json, api_error: Json) -> Failure | None:
    """`api_error` is the CLI's last line about an API error, which names the error's kind."""
    reason, subtype = str(result.get("terminal_reason")), str(result.get("subtype"))
    if not (result.get("is_error") or subtype.startswith("error") or reason.startswith("aborted")):
        return None
    message = str(
        result.get("result") or "; ".join(map(str, result.get("errors") or ())) or f"The CLI ended: {subtype}."
    )
    if reason == "max_turns" or subtype == "error_max_turns":
        failure = over_budget("budget-hop", message)
    elif reason == "budget_exhausted" or subtype == "error_max_budget_usd":
        failure = over_budget("budget-cost", message)
    elif reason.startswith("aborted"):
        failure = aborted("The CLI was interrupted.")
    elif subtype == "error_max_structured_output_retries":
        failure = tool_invalid(message)
    elif result.get("stop_reason") == "refusal":
        failure = provider_failure("PROVIDER_CONTENT_FILTERED", message)
    else:
        status = result.get("api_error_status")
        kind = result.get("api_error_type") or api_error.get("api_error_type")
        error = {"message": message, "type": kind, "code": api_error.get("error")}
        failure = classify_error(error, status=status if type(status) is int else None)
    return replace(failure, native=result)


def usage_of(result: Json) -> Usage | None:
    """What was spent since the last `result`. `usage` leaves subagents out, so the figures by model come first."""
    usage = result.get("usage")
    if models := list((result.get("model_usage_since_last_result") or {}).values()):
        usage = {ours: _total(models, theirs) for ours, theirs in _MODEL_USAGE.items()}
        usage["output_tokens_details"] = {"thinking_tokens": _total(models, "thinkingTokens")}
    return Usage(**figures_of(usage)) if usage else None


def _total(models: list[Json], key: str) -> int:
    return sum(count_of(model.get(key)) or 0 for model in models)
