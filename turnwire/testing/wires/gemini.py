"""The Gemini API."""

from collections.abc import Iterator

from turnwire.blocks.events import Json, Usage
from turnwire.testing.parts import Call, Cue, FilledReply, Problem, Reasoning
from turnwire.testing.steps import Step
from turnwire.testing.wires.framing import data

MODEL = "gemini-3.1-pro-preview"

_FRAME_END = b"\r\n\r\n"
_STOPS = {"length": "MAX_TOKENS", "filtered": "SAFETY", "invalid": "MALFORMED_FUNCTION_CALL", "other": "OTHER"}
_STOPS |= {"pause": "CONTINUATION"}
_STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


def stream(reply: FilledReply) -> Iterator[Step]:
    for part in _parts(reply, streamed=True):
        yield data(_response(reply, [part], last=False), _FRAME_END)
    yield data(_response(reply, [{"text": ""}], last=True), _FRAME_END)


def whole(reply: FilledReply) -> Json:
    return _response(reply, list(_parts(reply, streamed=False)), last=True)


def error(problem: Problem, cue: Cue) -> Iterator[Step]:
    yield data(error_body(problem), _FRAME_END)


def error_body(problem: Problem) -> Json:
    code = 503 if problem.status == 529 else problem.status  # 529 is Anthropic's alone.
    message = problem.detail or ("The model is overloaded. Please try again later." if code == 503 else problem.message)
    return {"error": {"code": code, "message": message, "status": problem.code or _STATUSES.get(code, "UNKNOWN")}}


def _response(reply: FilledReply, parts: list[Json], *, last: bool) -> Json:
    finish = {"finishReason": _STOPS.get(reply.stop, "STOP")} if last else {}
    return {
        "candidates": [{"content": {"parts": parts, "role": "model"}, **finish, "index": 0}],
        "usageMetadata": _usage(reply.usage if last else Usage(input_tokens=reply.usage.input_tokens)),
        "modelVersion": reply.model,
        "responseId": f"response-{reply.cue.serial:02}",
    }


def _parts(reply: FilledReply, *, streamed: bool) -> Iterator[Json]:
    """A thought's signature rides on the first part that follows the thought."""
    signature: Json = {}
    for part in reply.parts:
        if isinstance(part, Call):
            if part.result is not None:
                raise ValueError(f"Gemini runs no function itself, so the call to {part.name} cannot have a result.")
            pieces: list[Json] = [{"functionCall": {"name": part.name, "args": part.arguments, "id": part.id}}]
        else:
            pieces = [{"text": text} for text in (part.deltas if streamed else [part.text])]
        if isinstance(part, Reasoning):
            yield from (piece | {"thought": True} for piece in pieces)
            signature = {"thoughtSignature": part.signature}
            continue
        for piece in pieces:
            yield piece | signature
            signature = {}


def _usage(usage: Usage) -> Json:
    """This wire counts reasoning apart from the answer, and leaves out what is zero."""
    counts = {
        "promptTokenCount": usage.input_tokens,
        "candidatesTokenCount": (usage.output_tokens or 0) - (usage.reasoning_tokens or 0),
        "totalTokenCount": usage.total_tokens,
        "cachedContentTokenCount": usage.cache_read_tokens,
        "thoughtsTokenCount": usage.reasoning_tokens,
    }
    return {name: count for name, count in counts.items() if count}
