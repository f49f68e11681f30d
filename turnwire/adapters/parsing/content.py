"""What several wires spell alike: the content of a tool's result, and usage in OpenAI's style."""

from typing import Any, NamedTuple

from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import count_of, dumps


class ResultContent(NamedTuple):
    text: str
    parts: list[Json] | None = None
    """Images and files, as content parts."""
    has_more: bool = False
    """It also held something that is neither."""


def read_content(content: Any) -> ResultContent:
    """Text parts are joined by newlines, and anything that is not a string or a list of parts is its JSON."""
    if content is None or isinstance(content, str):
        return ResultContent(content or "")
    if type(content) is list and len(content) == 1:  # Nearly every result is one text part.
        part = content[0]
        if type(part) is dict and part.get("type") == "text" and type(text := part.get("text")) is str:
            return ResultContent(text)
    if not isinstance(content, list) or not all(isinstance(part, dict) and "type" in part for part in content):
        return ResultContent(dumps(content))
    texts = [part["text"] for part in content if isinstance(part.get("text"), str)]
    parts = [media for part in content if (media := _media(part))]
    return ResultContent("\n".join(texts), parts or None, len(texts) + len(parts) < len(content))


def whole_content(content: Any) -> ResultContent:
    """The same, but with the JSON of it all as the text where text and media would leave something out."""
    read = read_content(content)
    return ResultContent(dumps(content), read.parts) if read.has_more else read


def _media(part: Json) -> Json | None:
    if part["type"] not in ("image", "document"):
        return None
    kind = "image" if part["type"] == "image" else "file"
    source = part.get("source") or part
    if source.get("url"):
        return {"type": kind, "url": source["url"]}
    if source.get("data") and source.get("type") != "text":
        return {"type": kind, "data": source["data"], "media_type": source.get("media_type") or source.get("mimeType")}
    return None


def openai_figures(usage: Json) -> Json:
    """`Usage`'s figures, by the names of Chat Completions or of Responses. Servers give either on both wires."""
    prompt = count_of(first_of(usage, "prompt_tokens", "input_tokens"))
    output = count_of(first_of(usage, "completion_tokens", "output_tokens"))
    prompt_details = first_of(usage, "prompt_tokens_details", "input_tokens_details") or {}
    output_details = first_of(usage, "completion_tokens_details", "output_tokens_details") or {}
    inside, beside = count_of(output_details.get("reasoning_tokens")), count_of(usage.get("reasoning_tokens"))
    reasoning = beside if inside is None else inside
    cache = usage | prompt_details
    read = count_of(first_of(cache, "cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens"))
    written = count_of(first_of(cache, "cache_write_tokens", "cache_creation_input_tokens"))
    if prompt and (rest := uncounted(usage.get("total_tokens"), prompt, output)):
        # Only the total holds Mistral's audio, some gateways' cached input, and xAI's and Gemini's reasoning.
        if rest != reasoning and rest in (prompt_details.get("audio_tokens"), (read or 0) + (written or 0)):
            prompt += rest
        else:
            output = (output or 0) + rest
    if inside is None and beside and output and beside > output:  # It cannot be a part of the output.
        output += beside
    return {
        "input_tokens": prompt,
        "output_tokens": output,
        "reasoning_tokens": reasoning,
        "cache_read_tokens": read,
        "cache_write_tokens": written,
        "native": usage,
    }


def stated_cost(usage: Json) -> float | None:
    """The US dollars that a usage object says its request cost."""
    if ticks := count_of(usage.get("cost_in_usd_ticks")):  # xAI. On Azure, which bills by itself, they are zero.
        return ticks / 10**10
    cost = usage.get("cost")
    cost = dollars(cost.get("total_cost") if isinstance(cost, dict) else cost)  # Perplexity itemises it.
    if cost is None or not usage.get("is_byok"):
        return cost
    # With the user's own key, OpenRouter's figure is only its fee, and the model's host bills the rest.
    details = usage.get("cost_details")
    upstream = dollars(details.get("upstream_inference_cost")) if isinstance(details, dict) else None
    return None if upstream is None else cost + upstream


def dollars(amount: object) -> float | None:
    """An amount of money. Anything but a number that could be one says nothing."""
    return float(amount) if (type(amount) is int or type(amount) is float) and 0 <= amount < 2**63 else None


def uncounted(total: object, prompt: int, output: int | None) -> int:
    """The tokens that only a wire's total holds."""
    return max(0, (count_of(total) or 0) - prompt - (output or 0))


def first_of(fields: Json, *names: str) -> Any:
    """The first of these fields that is not null."""
    for name in names:
        if fields.get(name) is not None:
            return fields[name]
    return None
