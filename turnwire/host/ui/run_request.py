"""What a front end asks for, in terms that both protocols share."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from turnwire.blocks.events import Json, Waiting
from turnwire.blocks.jsontext import parse
from turnwire.blocks.media import from_url
from turnwire.blocks.messages import checked_input

T = TypeVar("T")

MAX_VALUES = 4_000_000
"""In one body. Each costs far more memory than its bytes do."""


class RunRequest(Struct, frozen=True):
    """Holds what a front end asks for. One read from a body has `input` or `answers`; a reconnect has the ids alone.

    Attributes:
        session: The thread's or the chat's id.
        request_id: The same each time that the client sends this request.
        input: The user's new message, as text or content parts.
        answers: By block, as `answer` takes them.
        held: The messages on the client's screen, if known. They only ever go back to that client.
        message_id: The client's id for the last message of the user's that it sent.
        replaces: The id of a message whose place `input` takes, where the client says so.
        regenerates: If that message has its reply already, the client wants another.
        results: By block, the results that the client holds for its last reply. Some may answer external tools.
        tools: Those that the client offers to run, each with the arguments of `Tool.external`.
        unanswered: The id and parts of the user's messages just before `input`. They may never have arrived.
    """

    session: str
    request_id: str
    input: str | list[Json] | None = None
    answers: dict[str, Any] | None = None
    held: Sequence[Json] | None = None
    message_id: str | None = None
    replaces: str | None = None
    regenerates: bool = False
    results: dict[str, Any] = {}
    tools: list[Json] = []
    unanswered: list[tuple[str, list[Json]]] = []

    def answers_for(self, waiting: Iterable[Waiting]) -> dict[str, Any]:
        """Give `answers`, with the client's results for the calls that are `waiting` for one."""
        wanted = {item.block for item in waiting if item.kind == "result"}
        return {block: result for block, result in self.results.items() if block in wanted} | (self.answers or {})


def parse_body(body: bytes | str) -> Any:
    try:
        return parse(body if isinstance(body, str) else body.decode("utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"The body is not JSON: {error}") from None


def read_body(body: bytes | str, shape: type[T], protocol: str) -> T:
    """Read a body, leaving the fields of `shape` that are `Raw` undecoded."""
    data = body.encode(errors="replace") if isinstance(body, str) else body
    if data.count(b",") + data.count(b"[") > MAX_VALUES:
        raise ValueError(f"The body has more than {MAX_VALUES} values.")
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(data, type=shape)
    try:  # The slower parser mends half a surrogate pair, and names a fault better.
        return msgspec.json.decode(msgspec.json.encode(parse_body(body)), type=shape)
    except msgspec.ValidationError as error:
        raise ValueError(f"The body is not an {protocol} request: {error}") from None


def shaped(value: Any, shape: type[T], complaint: str) -> T:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise ValueError(f"{complaint}: {error}") from None


def input_parts(input: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": input}] if isinstance(input, str) else input


def user_input(parts: list[Json]) -> str | list[Json]:
    is_plain = len(parts) == 1 and parts[0]["type"] == "text"
    return checked_input(parts[0]["text"] if is_plain else parts)


def usable(parts: object, read: Callable[[Json], Json]) -> list[Json]:
    """Those of an earlier message's parts that a new message could hold."""
    found: list[Json] = []
    for part in parts if isinstance(parts, list) else [{"type": "text", "text": parts}]:
        with suppress(ValueError):
            found += input_parts(user_input([read(part)]))
    return found


def attachment(url: str, media_type: str | None, name: str | None = None, *, is_image: bool = False) -> Json:
    # A provider would fetch gs: or s3:, and a CLI would open file:, with the server's own rights.
    if not url.startswith(("https://", "http://", "data:")):
        raise ValueError(f"An attachment needs an https, http or data URL; got {url!r:.80}.")
    part = from_url("image" if is_image or (media_type or "").startswith("image/") else "file", url)
    return {**part, **without_none(media_type=media_type or None, name=name)}


def question_id(waiting: Waiting) -> str:
    """It holds what `answers_of` needs, and differs each time that one call asks."""
    return f"{waiting.kind}:{len(waiting.answers)}:{waiting.block}"


def answers_of(replies: Iterable[tuple[str, bool, Any]], approves: Callable[[Any], bool] = lambda _: True) -> Json:
    """A client's replies, as `answer` takes them.

    Args:
        replies: Each one's `question_id`, whether the user agreed, and what they sent with it.
        approves: Reads what was sent with an approval, where that may still say no.
    """
    answers: Json = {}
    for id, agreed, sent in replies:
        match id.split(":", 2):
            case ["approval", _, block]:
                reason = sent.get("reason") if isinstance(sent, dict) else sent
                no = {"type": "deny", "reason": reason} if reason and isinstance(reason, str) else False
                answers[block] = (agreed and approves(sent)) or no
            case ["input" | "authorisation", _, block]:
                if agreed:
                    answers[block] = sent
            case _:
                raise ValueError(f"This server asked no question with the id {id!r:.80}.")
    if not answers:
        raise ValueError("A request for input or authorisation cannot be declined. Answer it, or send a new message.")
    return answers


def tool_error(content: Any) -> Json:
    return {"type": "tool_error", "content": content}


def without_none(**fields: Any) -> Json:
    """Both clients refuse a null where a field is optional."""
    return {key: value for key, value in fields.items() if value is not None}
