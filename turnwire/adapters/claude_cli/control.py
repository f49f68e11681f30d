"""The Claude CLI's control protocol, over which it lists and calls our tools."""

from contextlib import suppress
from typing import Any

from turnwire.adapters.claude_cli.request import TOOL_META
from turnwire.adapters.conversation import ConversationGone, Opening
from turnwire.adapters.dialogue import Dialogue
from turnwire.adapters.mcp_server import SERVER, McpServer
from turnwire.adapters.parser import Parser
from turnwire.adapters.process import Process
from turnwire.adapters.request import Request
from turnwire.blocks.events import Event, Json, Native, ToolResult
from turnwire.blocks.jsontext import decode
from turnwire.classification.failure import Failure, ProviderError

_CONTROL = ("control_request", "control_response", "control_cancel_request")
_GONE = b"No conversation found"
_BAD_KEY = "The API refused the Claude CLI's key (HTTP 401). Check ANTHROPIC_API_KEY, or run `claude auth login`."


class ClaudeDialogue(Dialogue):
    def __init__(self, process: Process, request: Request, opening: Opening, parser: Parser, *, has_key: bool) -> None:
        super().__init__(process, request, opening, parser)
        self._server = McpServer(request.tools, self._call, meta=TOOL_META)
        self._last_try = 1 if has_key else 2  # A sign-in may only need refreshing.
        self._busy = False

    def begin(self, lines: list[Json]) -> None:
        super().begin(lines)
        if not self.request.tools:
            self.process.end_input()

    def is_control(self, line: Any) -> bool:
        return isinstance(line, dict) and (line.get("type") in _CONTROL or _is_state(line))

    def respond(self, control: list[Json]) -> None:
        for line in control:
            match line:
                case {"type": "control_request", "request_id": request_id, "request": dict(request)}:
                    self.spawn(self._answer(request_id, request))
                case {"type": "control_response", "response": {"subtype": "error", "error": error}}:
                    message = f"The Claude CLI refused the turn's settings: {error}"
                    self.process.fail(ProviderError(Failure("provider", "PROVIDER_BAD_REQUEST", message, native=line)))
                case {"type": "system", "state": state}:
                    self._busy = state != "idle"
        # A result is not the end while a background subagent runs: it, and the turn that it wakes, may call our tools.
        if self.parser.ended and not self._busy:
            self.process.end_input()

    def screen(self, lines: bytes) -> None:
        if self.opening.conversation and _GONE in lines and any(map(_says_gone, lines.split(b"\n"))):
            raise ConversationGone

    def delivered(self, events: list[Event]) -> None:
        super().delivered(events)
        for event in events:
            match event:
                # Left alone, the CLI tries a bad key again for three minutes.
                case Native({"subtype": "api_retry", "error_status": 401, "attempt": int(n)}) if n >= self._last_try:
                    failure = Failure("provider", "PROVIDER_AUTH", _BAD_KEY, status=401, native=event.data)
                    self.process.fail(ProviderError(failure))

    async def _answer(self, request_id: str, request: Json) -> None:
        response: Json = {"subtype": "success", "request_id": request_id}
        match request:
            case {"subtype": "mcp_message", "server_name": server, "message": dict(message)} if server == SERVER:
                # The CLI waits for a reply even to a notification.
                reply = await self._server.answer(message) or {"jsonrpc": "2.0", "result": {}}
                response["response"] = {"mcp_response": reply}
            case {"subtype": "can_use_tool"}:
                response["response"] = {"behavior": "deny", "message": "This tool has not been allowed."}
            case _:
                response |= {"subtype": "error", "error": f"Turnwire does not serve this {request.get('subtype')}."}
        self.send({"type": "control_response", "response": response})

    async def _call(self, params: Json) -> ToolResult:
        native_id = params.get("_meta", {}).get("claudecode/toolUseId")
        return await self.calls.run(native_id, params.get("name"), params.get("arguments", {}))


def _is_state(line: Json) -> bool:
    return line.get("type") == "system" and line.get("subtype") == "session_state_changed"


def _says_gone(line: bytes) -> bool:
    with suppress(ValueError):
        match decode(line):
            case {"type": "result", "is_error": True, "num_turns": 0}:
                return _GONE in line
    return False
