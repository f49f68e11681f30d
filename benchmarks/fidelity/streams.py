"""The recorded streams in a folder, each with the reading that it should get."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.fidelity.reading import Call, Reading, parsed

API_DIALECTS = ("anthropic", "openai-chat", "openai-responses", "gemini")
DIALECTS = (*API_DIALECTS, "claude-cli")
EXPECTED = ".expected.json"
OWNERS = {"anthropic": "anthropic", "openai-chat": "openai", "openai-responses": "openai", "gemini": "google"}
_OPT_IN = {
    "anthropic": {"programmatic tool calling": rb'"caller":\s*\{\s*"type":\s*"code_execution'},
    "openai-chat": {"audio output": rb'"audio":\s*\{'},
    "openai-responses": {"a tool search by the client": rb'"execution":\s*"client"'},
    "gemini": {"partial arguments": rb'"partialArgs"'},
}
"""Signs of a reply to a request that opted in to something. A library that did not ask need not understand it."""


@dataclass
class Stream:
    name: str
    dialect: str
    body: bytes
    expected: Reading
    """Its `failure` is set if the stream was cut or holds an error."""
    source: str = ""
    stop: str | None = None
    refusal: str = ""
    provider_calls: tuple[str, ...] = ()
    exit_code: int = 0
    left_out: str | None = None
    """Why it would be unfair to play this stream."""


def find_streams(folder: Path) -> list[Stream]:
    """Every `NAME.expected.json` below a folder named for a dialect, with `NAME.sse` or `NAME.jsonl` beside it."""
    vendors = _vendors(folder)
    streams, seen = [], set()
    for path in sorted(folder.rglob(f"*{EXPECTED}")):
        if dialect := next((part for part in reversed(path.absolute().parts) if part in DIALECTS), None):
            try:
                stream = _stream(folder, path, dialect, vendors)
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                raise ValueError(f"{path} is not an expected result: {error!r}") from error
            if stream.body in seen:
                stream.left_out = "a copy of another stream"
            seen.add(stream.body)
            streams.append(stream)
    return streams


def _vendors(folder: Path) -> dict[tuple[str, str], str]:
    vendors = {}
    for manifest in folder.rglob("manifest.jsonl"):
        try:
            rows = [json.loads(line) for line in manifest.read_bytes().splitlines() if line.strip()]
            vendors |= {(row["dialect"], row["name"]): row["vendor"] for row in rows}
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{manifest} is not a manifest: {error!r}") from error
    return vendors


def _stream(folder: Path, path: Path, dialect: str, vendors: dict[tuple[str, str], str]) -> Stream:
    facts = json.loads(path.read_bytes())
    stem = path.name.removesuffix(EXPECTED)
    recording = path.with_name(stem + (".sse" if dialect in API_DIALECTS else ".jsonl"))
    name, body = recording.relative_to(folder), recording.read_bytes()
    source = name.parts[0] if len(name.parts) > 1 else folder.resolve().name
    if vendor := vendors.get((dialect, stem)) or vendors.get((dialect, path.parent.name)):
        source += ", the API's owner" if vendor == OWNERS.get(dialect) else ", other vendors"
    return Stream(
        str(name),
        dialect,
        body,
        _expected(dialect, facts),
        source=source,
        stop=facts.get("native_stop"),
        refusal=facts.get("refusal") or "",
        provider_calls=tuple(facts.get("server_tool_ids", ())),
        exit_code=facts.get("exit_code", 0),
        left_out="a dialogue with another client" if isinstance(facts.get("stdin"), list) else _opt_in(dialect, body),
    )


def _opt_in(dialect: str, body: bytes) -> str | None:
    if dialect == "openai-chat" and any(map(_has_second_choice, body.splitlines())):
        return "several choices"
    return next((name for name, sign in _OPT_IN.get(dialect, {}).items() if re.search(sign, body)), None)


def _has_second_choice(line: bytes) -> bool:
    chunk = parsed(line.removeprefix(b"data:").decode(errors="replace"))
    return isinstance(chunk, dict) and any(choice.get("index") for choice in chunk.get("choices") or [])


def _expected(dialect: str, facts: dict[str, Any]) -> Reading:
    calls = [Call(call["id"], call["name"], parsed(call["input"])) for call in facts["tool_calls"]]
    if dialect in API_DIALECTS:
        failure = None if facts["complete"] else "failed" if facts["error"] else "cut"
        return Reading(facts["text"], facts["reasoning"], calls, failure)
    failure = None if facts["outcome"] == "completed" else "failed"
    return Reading("".join(facts["text_blocks"]), facts["reasoning"], calls, failure)
