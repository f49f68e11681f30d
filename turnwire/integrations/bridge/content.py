"""What a reply holds beside its text and calls, in words that belong to no wire: citations, files and fine counts."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from pydantic.alias_generators import to_snake

from turnwire.blocks.events import Json, TextEnd, ToolCallEnd, ToolResult, Usage
from turnwire.blocks.media import from_url
from turnwire.classification.failure import Failure


class Source(NamedTuple):
    url: str | None = None
    title: str | None = None
    excerpt: str | None = None
    document: str | None = None


class Citation(NamedTuple):
    sources: list[Source]
    span: tuple[int, int] | None
    """Where it is in its block's text."""
    is_marker: bool = False
    """The span is a link that the model wrote, and not the words that the sources support."""


def citations_of(block: TextEnd, message: Json) -> list[Citation]:
    """`message` is the native data of the block's message, where Gemini has its grounding."""
    found, whole = [], []
    for cited in block.citations or ():
        match cited.get("url_citation", cited) if isinstance(cited, dict) else {"url": cited}:
            case {"cited_text": excerpt} as given:  # Anthropic gives each claim a block of its own.
                title = given.get("title") or given.get("document_title")
                whole.append(Source(given.get("url"), title, excerpt, given.get("file_id")))
            case {"file_id": str(id)} as given:
                found.append(Citation([Source(title=given.get("filename"), document=id)], None))
            case {"url": str(url)} | {"uri": str(url)} as given:
                start, end = given.get("start_index"), given.get("end_index")
                is_span = isinstance(start, int) and isinstance(end, int) and 0 <= start < end <= len(block.text)
                source = Source(url, given.get("title"), given.get("content"))
                found.append(
                    Citation([source], (given["start_index"], given["end_index"]) if is_span else None, is_marker=True)
                )
    if whole := [source for source in whole if any(source)]:
        found.append(Citation(whole, (0, len(block.text)) if block.text else None))
    return [*found, *_grounded(block.text, message["groundingMetadata"])] if "groundingMetadata" in message else found


def _grounded(text: str, grounding: Json) -> Iterator[Citation]:
    """Gemini's offsets count bytes, from the start of a part or of the stream, so the words are looked for instead."""
    chunks = dict(enumerate(grounding.get("groundingChunks") or ()))
    start = 0
    for support in grounding.get("groundingSupports") or ():
        words = (support.get("segment") or {}).get("text")
        sources = [_source_of(chunks.get(index, {})) for index in support.get("groundingChunkIndices") or ()]
        if words and words in text and (sources := [source for source in sources if any(source)]):
            start = text.index(words, start if words in text[start:] else 0)
            yield Citation(sources, (start, start + len(words)))


def _source_of(chunk: Json) -> Source:
    if found := chunk.get("retrievedContext"):
        return Source(None, found.get("title"), found.get("text"), found.get("documentName"))
    found = chunk.get("web") or chunk.get("maps") or chunk.get("image") or {}
    return Source(found.get("uri") or found.get("sourceUri"), found.get("title"), found.get("text"))


def file_in(native: Json) -> Json | None:
    """The image or file that Gemini wrote as this part. One among its thoughts is only a draft."""
    match native:
        case {"inlineData": {"mimeType": str(kind), "data": str(data)}} if not native.get("thought"):
            return {"type": "image" if kind.startswith("image/") else "file", "data": data, "media_type": kind}
    return None


def files_from(call: ToolCallEnd, result: ToolResult | None) -> list[Json]:
    """The images that one of OpenAI's own tools drew."""
    native = call.native or {}
    if native.get("type") == "image_generation_call":
        return (result and result.parts) or []
    outputs = native.get("outputs") if native.get("type") == "code_interpreter_call" else None
    urls = (output.get("url") or "" for output in outputs or ())
    return [dict(from_url("image", url)) for url in urls if url.startswith("data:")]


def openai_error_body(failure: Failure) -> Any:
    """What the `openai` package gives as an exception's `body`, and reads its `code` from."""
    body = failure.native
    return body.get("error", body) if isinstance(body, dict) else body


def fine_counts(usages: Iterable[Usage]) -> Counter[str]:
    """Each count that the wire gave, under its path in snake case, such as `prompt_tokens_details.audio_tokens`."""
    counts: Counter[str] = Counter()
    for usage in usages:
        _add_counts(counts, "", usage.native or {})
    return counts


def audio_tokens(counts: Counter[str], side: Literal["input", "output"]) -> int | None:
    groups = ("prompt", "input") if side == "input" else ("completion", "output", "candidates")
    return sum(counts[f"{group}_tokens_details.audio_tokens"] for group in groups) or None


def _add_counts(counts: Counter[str], path: str, native: Json) -> None:
    for key, value in native.items():
        name = path + (key if key.islower() else to_snake(key))
        if type(value) is int and value:
            counts[name] += value
        elif isinstance(value, dict):
            _add_counts(counts, f"{name}.", value)
        elif isinstance(value, list):
            for each in value:
                _add_listed(counts, name, each)


def _add_listed(counts: Counter[str], name: str, each: Any) -> None:
    match each:
        case {"modality": str(modality), "tokenCount": int(tokens)}:
            counts[f"{name}.{modality.lower()}_tokens"] += tokens
        case {"type": str(kind)}:  # One of Anthropic's iterations.
            _add_counts(counts, f"{name}.{kind}.", {**each, "iterations": 1})
