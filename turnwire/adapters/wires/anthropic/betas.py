"""The beta flags without which the Messages API refuses a field, a tool or a block."""

from collections.abc import Iterable, Iterator
from itertools import takewhile

from msgspec import Raw

from turnwire.blocks.events import Json

_EDITING = "context-management-2025-06-27"
_TOOLSETS = "mcp-client-2025-11-20"
_BY_TOOL = {
    "advisor_20260301": "advisor-tool-2026-03-01",
    "code_execution_20250522": "code-execution-2025-05-22",
    "computer_20250124": "computer-use-2025-01-24",
    "computer_20251124": "computer-use-2025-11-24",
    "memory_20250818": _EDITING,
    "web_fetch_20250910": "web-fetch-2025-09-10",
}


def with_betas(given: str, needed: Iterable[str]) -> str:
    """The header that holds the `given` flags, and those `needed` for a feature that has none among them."""
    added = (flag for flag in dict.fromkeys(needed) if flag[: -len("2026-01-01")] not in given)
    return ",".join([given, *added]).lstrip(",")


def compaction_in(body: Json) -> Json | None:
    """The block in which the API summarised what came before. The context starts there, after one user's message."""
    # What is JSON already holds no such block, and stands for two messages or more.
    first = takewhile(lambda message: not isinstance(message, Raw), (body.get("messages") or [])[:2])
    contents = (message.get("content") for message in first)
    blocks = (block for content in contents if isinstance(content, list) for block in content)
    return next((block for block in blocks if block.get("type") == "compaction"), None)


def betas_for(body: Json) -> Iterator[str]:
    """The flags that this body calls for."""
    thinking, types = body.get("thinking") or {}, [tool.get("type") for tool in body.get("tools") or ()]
    yield from (_BY_TOOL[kind] for kind in types if kind in _BY_TOOL)
    if "block_binding" in thinking:
        yield "thinking-binding-controls-2026-08-01"
    if thinking.get("display") == "updates":
        yield "thinking-display-updates-2026-08-18"
    if body.get("mcp_servers"):
        yield _TOOLSETS if "mcp_toolset" in types else "mcp-client-2025-04-04"
    if body.get("speed") == "fast":
        yield "fast-mode-2026-02-01"
    if "task_budget" in (body.get("output_config") or ()):
        yield "task-budgets-2026-03-13"
    if body.get("compaction") or (compaction_in(body) or {}).get("signature"):
        yield "compact-2026-09-04"
    match body.get("context_management"):
        case {"edits": list(edits)}:
            yield from ("compact-2026-01-12" if "compact" in str(edit.get("type")) else _EDITING for edit in edits)
