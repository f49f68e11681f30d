"""A recording of `claude`, fitted to a client other than the one that it was made with."""

from collections.abc import Iterable, Iterator

from turnwire.adapters.agent_cli.settings import setting
from turnwire.blocks.events import Json
from turnwire.testing.cli.arguments import Unfaked
from turnwire.testing.cli.claude.hooks import ClaudeHooks
from turnwire.testing.cli.claude.permissions import Permissions
from turnwire.testing.cli.player import awaiting_answer, frame_of
from turnwire.testing.steps import Step


def for_this_client(
    steps: Iterable[Step], hooks: ClaudeHooks, permissions: Permissions, *, deltas: bool
) -> Iterator[Step]:
    lines = [(step, frame_of(step)) for step in steps]
    _check([frame for _, frame in lines], hooks, permissions)
    for step, frame in lines:
        kind = frame.get("type")
        if kind == "control_request":
            yield awaiting_answer(frame)
        # Recorded answers were for another client's requests; this client's are answered as they come.
        elif kind != "control_response" and (deltas or kind != "stream_event"):
            yield step


def _check(frames: list[Json], hooks: ClaudeHooks, permissions: Permissions) -> None:
    """A recording goes on as it did, so it must not hold a call that this client would have had a say in."""
    has_hooks = any(setting(frame, "request", "subtype") == "hook_callback" for frame in frames)
    contents = (setting(frame, "message", "content") for frame in frames if frame.get("type") == "assistant")
    blocks = (block for content in contents if isinstance(content, list) for block in content)
    for name in (str(setting(block, "name")) for block in blocks if setting(block, "type") == "tool_use"):
        if not has_hooks and (hooks.matching("PreToolUse", name) or hooks.matching("PostToolUse", name)):
            raise Unfaked(f"fire hooks for the call of {name} in a recording that was made without them")
        if not permissions.offers(name) and not any(_says_missing(frame, name) for frame in frames):
            raise Unfaked(f"take the call of {name}, which is disallowed, out of a recording")


def _says_missing(frame: Json, name: str) -> bool:
    return f"No such tool available: {name}" in str(frame.get("tool_use_result"))
