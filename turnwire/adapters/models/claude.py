"""What each generation of Claude accepts, read from its name. One newer than these is treated like the newest."""

import re
from dataclasses import dataclass
from functools import lru_cache

# claude-3-5-haiku-20241022, claude-opus-4-20250514, us.anthropic.claude-sonnet-4-5-20250929-v1:0
_NAME = re.compile(r"claude-(?:([a-z]+)-)?(\d)(?:[-.](\d{1,2})(?!\d))?")


@dataclass(frozen=True, slots=True)
class ClaudeTraits:
    """The defaults suit another maker's model behind the same wire."""

    max_tokens: int = 8192
    """Our default, since the wire demands a limit."""
    unstreamed_tokens: int = 21_333
    """The largest limit that Anthropic's SDK sends without asking for a stream."""
    budget: bool = True
    efforts: dict[str, str] | None = None
    """Present where thinking is adaptive: the nearest effort for each that the model lacks."""
    off: str | None = "disabled"
    """The type of thinking that turns it off, if any does."""
    temperature: bool = True
    output_schema: bool = True
    forced_call: bool = True
    """Where false, `tool_choice` may not demand a call: the generations that always think answer with a 400."""


@lru_cache(maxsize=256)
def claude(model: str) -> ClaudeTraits:
    if not (name := _NAME.search(model)):
        return ClaudeTraits()
    family, version = name[1], (int(name[2]), int(name[3] or 0))
    if version < (3, 7):
        return ClaudeTraits(max_tokens=4096 if version < (3, 5) else 8192, output_schema=False)
    if family == "opus" and version < (4, 5):
        return ClaudeTraits(max_tokens=32_000, unstreamed_tokens=8192, output_schema=version >= (4, 1))
    if version < (4, 6):
        return ClaudeTraits(max_tokens=32_000, output_schema=version >= (4, 1))
    if version == (4, 6):
        return ClaudeTraits(max_tokens=32_000, efforts={"minimal": "low", "xhigh": "high"})
    off: str | None = "disabled" if version < (5, 5) and family in ("opus", "sonnet") else None
    if version == (5, 5):
        off = {"sonnet": "between_tools", "haiku": "disabled"}.get(family)
    return ClaudeTraits(
        max_tokens=64_000,
        budget=False,
        efforts={"minimal": "low"},
        off=off,
        temperature=False,
        forced_call=off == "disabled",
    )
