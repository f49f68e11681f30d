"""What each stop reason means. One table serves every wire, because gateways pass on other makers' reasons.

Only `end` and `tool_use` say that a reply is finished. A reason that is not listed is `other`, which is a failure.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from turnwire.blocks.events import Stop
from turnwire.blocks.jsontext import dumps, label
from turnwire.classification.failure import ProviderCode

FINISHED: tuple[Stop | None, ...] = ("end", "tool_use", None)
"""None is a wire's own ending with no reason."""


class Meaning(NamedTuple):
    stop: Stop
    code: ProviderCode | None = None
    """The stream's failure, if it ends on this reason."""
    says: str = ""


UNKNOWN = Meaning("other", "PROVIDER_FAILED", "The reply stopped for a reason that is not known to mean finished")
INVALID = Meaning("invalid", "PROVIDER_FAILED", "The provider rejected what the model wrote")
ERROR = Meaning("other", "PROVIDER_FAILED", "The provider ended the reply with an error")
_EARLY = "The provider stopped the reply before it was finished"

_REASONS = {
    Meaning("end"): "stop end_turn stop_sequence end eos eos_token complete completed done finished success normal",
    Meaning("tool_use"): "tool_use tool_calls tool_call function_call",
    Meaning("length"): """length max_tokens max_output_tokens max_completion_tokens max_messages model_length
        model_context_window_exceeded context_length_exceeded ERROR_LIMIT""",
    Meaning("refusal"): "refusal",
    Meaning("filtered"): """content_filter content_filtered guardrail_intervened sensitive ERROR_TOXIC SAFETY RECITATION
        LANGUAGE BLOCKLIST PROHIBITED_CONTENT SPII MODEL_ARMOR ESCALATION IMAGE_SAFETY IMAGE_PROHIBITED_CONTENT
        IMAGE_RECITATION""",
    Meaning("pause"): "pause_turn compaction CONTINUATION",
    INVALID: "MALFORMED_FUNCTION_CALL UNEXPECTED_TOOL_CALL malformed_tool_use schema_enforcement_failed",
    ERROR: "error failed",
    Meaning("other", "PROVIDER_FAILED", _EARLY): "incomplete repetition TOO_MANY_TOOL_CALLS NO_IMAGE IMAGE_OTHER",
    # vLLM and SGLang say `abort` when their engine stops, and Z.ai says `network_error`.
    Meaning("other", "PROVIDER_SERVER_ERROR", _EARLY): "abort network_error MALFORMED_RESPONSE malformed_model_output",
    Meaning("other", "PROVIDER_OVERLOADED", "The provider was overloaded"): "insufficient_system_resource",  # DeepSeek.
    Meaning("other", "PROVIDER_TIMEOUT", _EARLY): "timeout server_timeout reasoning_deadline_exceeded",
    Meaning("other", "PROVIDER_BAD_REQUEST", "The request lacks a signature"): "MISSING_THOUGHT_SIGNATURE",
    Meaning("other", "PROVIDER_PERMISSION", "The account is limited or disabled"): "PUP_LIMITED_DISABLED",
}


def _plain(reason: str) -> str:
    return re.sub(r"[\W_]", "", reason).lower()


_MEANINGS = {_plain(reason): meaning for meaning, reasons in _REASONS.items() for reason in reasons.split()}


def reason_of(value: object) -> str | None:
    """A wire's stop reason as text. Blank means absent, and one that is an object, a list or true is not known."""
    if isinstance(value, (str, int)) and value is not True:
        return label(value)
    return f"{type(value).__name__} {dumps(value)}" if value else None


@lru_cache(256)
def meaning_of(reason: str) -> Meaning:
    """Look a reason up, whatever its case and punctuation."""
    # Gemini's Chat Completions endpoint writes two: `function_call_filter: MALFORMED_FUNCTION_CALL`.
    first, _, last = reason.partition(": ")
    return _MEANINGS.get(_plain(last)) or _MEANINGS.get(_plain(first)) or UNKNOWN
