"""Scripts that are written once and encode to any dialect."""

import copy
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Self

from turnwire.blocks.events import Stop, Usage
from turnwire.testing.parts import Call, Cue, FilledReply, Part, Problem, Refusal, Text
from turnwire.testing.script import ResponseHead, Script
from turnwire.testing.steps import Send, Step
from turnwire.testing.wires import API_DIALECTS, api_wire, call_prefix_of, error_headers_of, wire
from turnwire.testing.wires.framing import conversation_of, encode

DEFAULT_USAGE = Usage(input_tokens=10, output_tokens=5)
_PAUSING = ("anthropic", "gemini", "claude-cli")


class Reply(Script):
    """Scripts what a model says, for any dialect: for an API one message, for a CLI a whole turn.

    Args:
        *parts: Its blocks, in order. A string is a `Text`.
        usage: The tokens that it reports. A CLI spreads them evenly over its hops.
        stop: Why it stops. By default that follows from the parts.
        model: The model that it names. By default, the one that was asked for.
        conversation: The conversation's id, which only a CLI reports.
        cost_usd: The turn's cost, which only a CLI reports.
        structured_output: The structured answer, which only a CLI reports.
    """

    def __init__(
        self,
        *parts: str | Part,
        usage: Usage = DEFAULT_USAGE,
        stop: Stop | None = None,
        model: str | None = None,
        conversation: str | None = None,
        cost_usd: float = 0.0,
        structured_output: Any = None,
    ) -> None:
        for part in parts:
            if not isinstance(part, str | Part):
                raise TypeError(f"A reply is made of strings, Text, Reasoning, Refusal and Call, not {part!r}.")
        self.parts = [Text(part) if isinstance(part, str) else part for part in parts]
        self.usage = usage
        self.stop = stop
        self.model = model
        self.conversation = conversation
        self.cost_usd = cost_usd
        self.structured_output = structured_output

    def frames(self, cue: Cue) -> Iterable[Step]:
        if cue.stream:
            return wire(cue.dialect).stream(self._filled(cue))
        return [Send(encode(api_wire(cue.dialect).whole(self._filled(cue))))]

    def steps(self, cue: Cue, frames: Iterable[Step] | None = None) -> list[Step]:
        return super().steps(self._own(cue), frames)

    def renaming(self, names: Mapping[str, str]) -> Self:
        """Copy the reply with its calls renamed by `names`, as a CLI renames its client's tools."""
        reply = copy.copy(self)
        reply.parts = [
            replace(part, name=names.get(part.name, part.name)) if isinstance(part, Call) else part
            for part in self.parts
        ]
        return reply

    def _own(self, cue: Cue) -> Cue:
        return replace(cue, model=self.model or cue.model, conversation=self.conversation or cue.conversation)

    def _filled(self, cue: Cue) -> FilledReply:
        cue = self._own(cue)
        if self.stop == "pause" and cue.dialect not in _PAUSING:
            raise ValueError(f"{cue.dialect} has no way to pause a reply. These have: {', '.join(_PAUSING)}.")
        return FilledReply(
            cue=cue,
            parts=with_ids(self.parts, cue.dialect, cue.serial),
            stop=self.stop or self._natural_stop(cue),
            usage=self.usage,
            model=cue.model or wire(cue.dialect).MODEL,
            conversation=conversation_of(cue),
            cost_usd=self.cost_usd,
            structured_output=self.structured_output,
        )

    def _natural_stop(self, cue: Cue) -> Stop:
        if cue.dialect in API_DIALECTS and any(isinstance(part, Call) and part.result is None for part in self.parts):
            return "tool_use"
        return "refusal" if any(isinstance(part, Refusal) for part in self.parts) else "end"

    def __repr__(self) -> str:
        return f"Reply({', '.join(map(repr, self.parts))})"


def with_ids(parts: list[Part], dialect: str, serial: int) -> list[Part]:
    """The parts of a fake's reply number `serial`, with an id for each call that has none."""
    prefix = f"{call_prefix_of(dialect)}_{serial:02}"
    return [
        replace(part, id=part.id or f"{prefix}{index:02}") if isinstance(part, Call) else part
        for index, part in enumerate(parts)
    ]


class HttpError(Script):
    """Scripts a failed request, in the provider's own error body. A CLI reports it as the failure of its turn.

    Args:
        status: The HTTP status.
        message: The error's words. By default, the status's phrase.
        code: The wire's own error type or code, in place of the usual one for the status.
        retry_after: The seconds to ask the client to wait.
        headers: More headers for the response.
        body: Exact bytes, in place of the provider's error body.
    """

    def __init__(
        self,
        status: int,
        message: str | None = None,
        *,
        code: str | None = None,
        retry_after: float | None = None,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
    ) -> None:
        self.problem = Problem(status, message, code)
        self.body = body
        self.headers = {"content-type": "application/json"}
        if retry_after is not None:
            # Retry-After holds whole seconds; the SDKs read the finer header first.
            self.headers |= {"retry-after": str(math.ceil(retry_after)), "retry-after-ms": f"{retry_after * 1000:.0f}"}
        self.headers |= {name.lower(): value for name, value in (headers or {}).items()}

    def head(self, cue: Cue) -> ResponseHead:
        return ResponseHead(self.problem.status, error_headers_of(cue.dialect, self.problem) | self.headers)

    def frames(self, cue: Cue) -> Iterable[Step]:
        if cue.dialect not in API_DIALECTS:
            return Reply().steps(cue)[: wire(cue.dialect).OPENING] + list(wire(cue.dialect).error(self.problem, cue))
        return [Send(encode(api_wire(cue.dialect).error_body(self.problem)) if self.body is None else self.body)]

    def __repr__(self) -> str:
        return f"HttpError({self.problem.status})"
