"""What each Claude model refuses, whether it is reached by Anthropic's API or by Converse.

The evidence is Anthropic's guides to thinking, effort and migration, and its refusals.
"""

import re
from dataclasses import dataclass

from turnwire.testing.referee.review import Node

_NEWEST = {"opus": (5, 6), "sonnet": (5, 6), "haiku": (5, 5), "fable": (5, 2), "mythos": (5, 2)}
"""A later version may take anything."""
_LINE = "|".join(_NEWEST)
_VERSION = r"(?P<major>\d)(?:[-.](?P<minor>\d))?(?!\d)"
_NAMES = (rf"claude-(?P<line>{_LINE})-{_VERSION}", rf"claude-{_VERSION}-(?P<line>{_LINE})")


@dataclass(frozen=True)
class Claude:
    """Names a known Claude model, and says what it takes."""

    line: str
    version: tuple[int, int]

    def since(self, **first: tuple[int, int]) -> bool:
        """Tell whether it is at least the version given for its line."""
        return self.line in first and self.version >= first[self.line]

    @property
    def max_output(self) -> int:
        if self.version >= (4, 6) or self.version == (3, 7):  # 3.7 needs a beta flag to pass 64,000.
            return 128_000
        if self.version < (4, 0):
            return 8192 if self.version == (3, 5) else 4096
        return 32_000 if self.line == "opus" and self.version < (4, 5) else 64_000

    @property
    def max_images(self) -> int:
        """600, or 100 for a window of 200,000 tokens. A beta flag widens that of Sonnet 4."""
        return 600 if self.version >= (4, 6) or self.since(sonnet=(4, 0)) else 100

    @property
    def efforts(self) -> tuple[str, ...]:
        if self.version >= (4, 6):
            return ("high", "low", "max", "medium") + (("xhigh",) if self.version >= (4, 7) else ())
        return ("high", "low", "medium") if self.since(opus=(4, 5)) else ()

    @property
    def thinking_types(self) -> tuple[str, ...]:
        if (self.line, self.version) == ("sonnet", (5, 5)):
            return ("adaptive", "between_tools")
        if self.since(fable=(5, 0), mythos=(5, 0), opus=(5, 5), sonnet=(5, 6)):
            return ("adaptive",)
        if self.version >= (4, 6):
            return ("adaptive", "disabled") + (("enabled",) if self.version == (4, 6) else ())
        return ("enabled", "disabled") if self.version >= (3, 7) else ("disabled",)

    @property
    def caps_effort(self) -> bool:
        """Whether its two highest efforts need thinking."""
        return self.since(opus=(5, 0), sonnet=(5, 5), haiku=(5, 5))

    @property
    def takes_forced_calls(self) -> bool:
        return not self.since(fable=(5, 1), mythos=(5, 1), opus=(5, 5), sonnet=(5, 5))

    @property
    def binds_thinking(self) -> bool:
        """Whether its signed thinking is valid only after the prefix that it was written after."""
        return self.since(fable=(5, 1), mythos=(5, 2), opus=(5, 5), sonnet=(5, 5), haiku=(5, 5))

    @property
    def enforces_schemas(self) -> bool:
        return self.version >= (4, 1)

    @property
    def takes_prefill(self) -> bool:
        return self.version < (4, 6)

    @property
    def takes_system_messages(self) -> bool:
        return self.version >= (4, 8)


def claude_of(model: str) -> Claude | None:
    """Find the model in any host's spelling of its name."""
    for pattern in _NAMES:
        if match := re.search(pattern, model):
            version = int(match["major"]), int(match["minor"] or 0)
            return Claude(match["line"], version) if version <= _NEWEST[match["line"]] else None
    return None


@dataclass(frozen=True)
class ClaudeSettings:
    """Holds the settings that limit each other, wherever a wire keeps them."""

    max_tokens: Node
    temperature: Node
    top_p: Node
    top_k: Node
    thinking: Node
    effort: Node
    forced: Node | None
    """The tool choice, if it forces a call."""


def check_settings(settings: ClaudeSettings, model: str) -> None:
    _check_thinking(settings)
    if claude := claude_of(model):
        _check_sampling(settings, claude)
        _check_abilities(settings, claude, model)


def _check_thinking(settings: ClaudeSettings) -> None:
    kind, budget = settings.thinking.type, settings.thinking["budget_tokens"]
    if kind in ("enabled", "adaptive"):
        if settings.temperature.outside(1, 1):
            words = "`temperature` may only be set to 1 when thinking is enabled or in adaptive mode."
            settings.temperature.flag("setting", words)
        if settings.top_p.below(0.95):
            words = "`top_p` must be greater than or equal to 0.95 or unset when thinking is enabled."
            settings.top_p.flag("setting", words)
        if settings.top_k.given:
            settings.top_k.flag("setting", "`top_k` must be unset when thinking is enabled.")
    if kind in ("adaptive", "disabled") and budget.given:
        budget.flag("thinking", f"thinking.{kind}.budget_tokens: Extra inputs are not permitted")
    if kind != "enabled":
        return
    if budget.number is None:
        budget.flag("thinking", "thinking.enabled.budget_tokens: Field required")
    elif budget.below(1024):
        budget.flag("thinking", "thinking.enabled.budget_tokens: Input should be greater than or equal to 1024")
    if settings.forced is not None:
        settings.forced.flag("thinking", "Thinking may not be enabled when tool_choice forces tool use.")


def check_budget(settings: ClaudeSettings) -> None:
    """Hold the budget under the output limit. Interleaved thinking lifts this rule, so callers decide when it holds."""
    budget, limit = settings.thinking["budget_tokens"], settings.max_tokens.number
    if settings.thinking.type == "enabled" and limit is not None and budget.above(limit - 1):
        budget.flag("thinking", "`max_tokens` must be greater than `thinking.budget_tokens`.")


def _check_sampling(settings: ClaudeSettings, claude: Claude) -> None:
    if claude.version >= (4, 7):
        # The defaults are still taken, for old clients' sake.
        refused = {"temperature": settings.temperature.outside(1, 1), "top_p": settings.top_p.below(0.99)}
        for name, is_refused in (refused | {"top_k": settings.top_k.given}).items():
            if is_refused:
                getattr(settings, name).flag("setting", f"`{name}` is deprecated for this model.")
    elif claude.version >= (4, 1) and settings.temperature.given and settings.top_p.given:
        words = "`temperature` and `top_p` cannot both be specified for this model. Please use only one."
        settings.top_p.flag("setting", words)


def _check_abilities(settings: ClaudeSettings, claude: Claude, model: str) -> None:
    if settings.max_tokens.above(claude.max_output):
        settings.max_tokens.flag(
            "setting",
            f"max_tokens: {settings.max_tokens} > {claude.max_output}, "
            f"which is the maximum allowed number of output tokens for {model}",
        )
    kind, effort = settings.thinking["type"], settings.effort
    if kind.text in ("enabled", "adaptive", "disabled", "between_tools") and kind.text not in claude.thinking_types:
        words = f'"thinking.type.{kind}" is not supported for this model.'
        if "between_tools" in claude.thinking_types and kind.text == "disabled":
            words += ' Use "thinking.type.between_tools" to turn thinking off.'
        elif "adaptive" in claude.thinking_types:
            words += ' Use "thinking.type.adaptive" and "output_config.effort" to control thinking behavior.'
        kind.flag("thinking", "adaptive thinking is not supported on this model" if kind.text == "adaptive" else words)
    if effort.given and not claude.efforts:
        effort.flag("setting", "This model does not support the effort parameter.")
    elif effort.is_text and effort.text not in claude.efforts:
        levels = ", ".join(claude.efforts)
        effort.flag("setting", f"This model does not support effort level '{effort}'. Supported levels: {levels}.")
    elif effort.text in ("xhigh", "max") and kind.text in ("disabled", "between_tools") and claude.caps_effort:
        words = f"output_config.effort '{effort}' is not supported when thinking is disabled on this model."
        effort.flag("setting", f"{words} Use effort 'high' or below, or enable thinking.")
    if settings.forced is not None and not claude.takes_forced_calls:
        settings.forced.flag("tool", 'tool_choice: type "tool" and "any" are not supported for this model.')


def check_cache_marks(marks: list[Node]) -> None:
    """Check the cache marks, given in the order of the prompt: tools, system text, messages."""
    if len(marks) > 4:
        marks[4].flag("cache", f"A maximum of 4 blocks with cache_control may be provided. Found {len(marks)}.")
    has_short = False
    for ttl in (mark["ttl"] for mark in marks):
        if ttl.text == "1h" and has_short:
            ttl.flag(
                "cache",
                f"{ttl.dotted}: a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block. "
                "Note that blocks are processed in the following order: `tools`, `system`, `messages`.",
            )
        has_short = has_short or ttl.text in ("", "5m")
