"""The hooks of a fake `claude`: its client's callbacks, and the commands in its settings."""

import asyncio
import os
import re
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from turnwire.adapters.agent_cli.settings import read_settings
from turnwire.blocks.events import Json
from turnwire.testing.cli.arguments import Unfaked
from turnwire.testing.cli.claude.settings import ObeyedSettings
from turnwire.testing.cli.process import Invocation
from turnwire.testing.wires.framing import encode

UNANSWERED = {"decision": "block", "reason": "The hook did not respond before its timeout."}
_STRICTEST_FIRST = ("deny", "defer", "ask", "allow")
_BLOCKING_EXIT = 2
_TIMEOUT = 600


@dataclass
class Verdict:
    """What the hooks of one event said, together."""

    outputs: list[Json] = field(default_factory=list)

    def specific(self, key: str) -> Any:
        """The last value that a hook gave for one of the event's own keys."""
        values = ((output.get("hookSpecificOutput") or {}).get(key) for output in reversed(self.outputs))
        return next((value for value in values if value is not None), None)

    @property
    def stop(self) -> str | None:
        """The reason, if a hook wants the turn to stop."""
        return next((output.get("stopReason", "") for output in self.outputs if output.get("continue") is False), None)

    @property
    def block(self) -> str | None:
        """The reason, if a hook blocked what was about to happen."""
        for output in self.outputs:
            if _permission_in(output) == "deny":
                reason = Verdict([output]).specific("permissionDecisionReason") or output.get("reason")
                return str(reason or "Blocked by hook")
        return None

    @property
    def permission(self) -> str | None:
        return next((kind for kind in _STRICTEST_FIRST if kind in map(_permission_in, self.outputs)), None)


class ClaudeHooks:
    def __init__(
        self, invocation: Invocation, settings: ObeyedSettings, ask: Callable[[Json], Awaitable[Json]]
    ) -> None:
        """`ask` sends the client a control request, and gives the response."""
        self.callbacks: dict[str, list[Json]] = {}
        """The client's matchers for each event, as its `initialize` request has them."""
        self._invocation, self._settings, self._ask = invocation, settings, ask

    def matching(self, event: str, subject: str | None = None) -> list[Json]:
        """The hooks for an event. `subject`, such as a tool's name, is what their matchers are tried on."""
        groups = [] if self._settings.value("disableAllHooks") else self._settings.joined("hooks", event)
        for group in self.callbacks.get(event) or ():
            hooks = [group | {"type": "callback", "id": name} for name in group["hookCallbackIds"]]
            groups.append(group | {"hooks": hooks})
        return [hook for group in groups if _matches(group.get("matcher"), subject) for hook in group["hooks"]]

    async def fire(self, event: str, details: Json, subject: str | None = None) -> Verdict:
        details = details | {"hook_event_name": event}
        return Verdict(await asyncio.gather(*(self._run(hook, details) for hook in self.matching(event, subject))))

    async def _run(self, hook: Json, details: Json) -> Json:
        run = {"callback": self._call_back, "command": self._run_command}.get(hook.get("type", ""))
        if run is None:
            raise Unfaked(f"run a hook of the type {hook.get('type')!r}")
        blocks = hook.get("onFailure") == "block"
        try:
            output = await asyncio.wait_for(run(hook, details), hook.get("timeout") or _TIMEOUT)
        except TimeoutError:
            if hook["type"] == "callback" and details["hook_event_name"] in ("PreToolUse", "UserPromptSubmit"):
                return UNANSWERED
            output = None
        if output is None and blocks:
            return {"decision": "block", "reason": "The hook failed, or did not answer in time."}
        return output or {}

    async def _call_back(self, hook: Json, details: Json) -> Json | None:
        request = {"subtype": "hook_callback", "callback_id": hook["id"], "input": details}
        response = await self._ask(request | {"tool_use_id": details.get("tool_use_id")})
        return (response.get("response") or {}) if response.get("subtype") == "success" else None

    async def _run_command(self, hook: Json, details: Json) -> Json | None:
        cwd, pipe = self._invocation.cwd, asyncio.subprocess.PIPE
        env = self._invocation.env | {"CLAUDE_PROJECT_DIR": cwd}
        # A timeout in the middle of asyncio's own start would kill the shell alone, and then wait for its children.
        starting = asyncio.create_task(
            asyncio.create_subprocess_shell(
                hook["command"], stdin=pipe, stdout=pipe, stderr=pipe, cwd=cwd, env=env, start_new_session=True
            )
        )
        try:
            process = await asyncio.shield(starting)
            printed, errors = await process.communicate(encode(details) + b"\n")
        except asyncio.CancelledError:
            process = await starting
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
            raise
        if process.returncode == _BLOCKING_EXIT:
            return {"decision": "block", "reason": f"[{hook['command']}]: {errors.decode(errors='replace')}"}
        return None if process.returncode else read_settings(printed.decode(errors="replace"))


def _permission_in(output: Json) -> str | None:
    older = {"approve": "allow", "block": "deny"}.get(output.get("decision", ""))
    return (output.get("hookSpecificOutput") or {}).get("permissionDecision") or older


def _matches(matcher: str | None, subject: str | None) -> bool:
    """Plain names, with `|` or `,` between them, must match whole. Anything else is a regular expression."""
    if subject is None or not matcher or matcher == "*":
        return True
    if re.fullmatch(r"[\w|, -]+", matcher):
        return subject in re.split(r"\s*[|,]\s*", matcher)
    return bool(re.search(matcher, subject))
