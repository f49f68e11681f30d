"""`claude-cli:MODEL` runs Claude Code. With no model, the CLI chooses."""

import asyncio
import re
from contextlib import AsyncExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

from turnwire.adapters.agent_cli.conversation import ConversationGone, Opening, opening
from turnwire.adapters.agent_cli.dialogue import Dialogue, frame_in
from turnwire.adapters.agent_cli.jsonrpc import SERVER, McpServer
from turnwire.adapters.agent_cli.permission import Asking, Deny, Permission, Permit
from turnwire.adapters.agent_cli.provider import CliProvider, Launch
from turnwire.adapters.agent_cli.secrets import bedrock_keys, has_store
from turnwire.adapters.agent_cli.settings import delete_all, setting
from turnwire.adapters.building.request import Request, present
from turnwire.adapters.parsing.parser import Parser
from turnwire.adapters.wires import CLAUDE_CLI
from turnwire.adapters.wires.claude_cli.parser import CONTROL, ClaudeParser, position_in
from turnwire.adapters.wires.claude_cli.permissions import ClaudePermissions
from turnwire.adapters.wires.claude_cli.request import (
    HOST_PREFIX,
    LIMITS,
    TOOL_META,
    arguments,
    check,
    initialize_line,
    prompt_line,
    variables,
)
from turnwire.blocks.events import Event, Json, Notice, ToolResult
from turnwire.blocks.messages import Part
from turnwire.classification.failure import Failure, ProviderError

WAKING = 5.0
"""Seconds within which the end of a background command wakes the model, if it is going to."""

_STORES = ("projects/*", "file-history", "session-env", "tasks", "todos", "debug")
"""The folders of its home that have files under a conversation's id."""
_COMMAND = "local_bash"
_GONE = re.compile(rb"No conversation found|No message found with")
_BAD_KEY = "The API refused the Claude CLI's key (HTTP 401). Check ANTHROPIC_API_KEY, or run `claude auth login`."


class ClaudeDialogue(Dialogue):
    """The CLI's control protocol, over which it asks for permission, and lists and calls our tools."""

    package = "@anthropic-ai/claude-code"
    oldest = "2.1.330"
    runs_calls_in_order = True
    can_steer = True
    parser: ClaudeParser

    def __init__(
        self,
        request: Request,
        opening: Opening,
        parser: Parser,
        permit: Permit | None,
        settings: Json | None,
        *,
        has_key: bool,
    ) -> None:
        super().__init__(request, opening, parser, permit)
        self._prompt = prompt_line(opening.prompt)
        self._settings = settings
        self._server = McpServer(request.tools, self._call, meta=TOOL_META)
        self._last_try = 1 if has_key else 2  # A sign-in may only need refreshing.
        self._position: str | None = None  # Where an interrupt has left the conversation.
        self._directories: dict[object, str] = {}  # Where each command would run, by its call.
        self._state = "idle"
        self._background: set[str | None] = set()  # The types of the tasks that run there.
        self._steers: dict[str, bool] = {}  # Those that it has not finished with, and whether it has confirmed each.

    async def begin(self, resources: AsyncExitStack) -> None:
        self.send(initialize_line(self.request, tells_directories=self.permit == "ask"))

    def begin_again(self, earlier: Parser) -> None:
        assert isinstance(earlier, ClaudeParser)
        self.parser.inherit(earlier)
        self.send(prompt_line(self.opening.prompt))

    def steer(self, prompt: list[Part]) -> None:
        self._steers[id := str(uuid4())] = False
        self.send(prompt_line(prompt) | {"uuid": id})

    def interrupt(self) -> bool:
        if self.parser.tracker.has_messages:
            self._ask("interrupt", cancel_queued=True)
        return self.parser.tracker.has_messages

    def ends_turn(self, frame: Json) -> bool:
        self._position = position_in(frame) or self._position
        return frame.get("type") == "result"

    @property
    def position(self) -> str | None:
        return self._position or self.parser.position

    def is_replying(self) -> bool:
        return self.parser.is_streaming

    def has_stirred(self) -> bool:
        return any(frame_in(line).get("subtype") == "init" for line in self.process.unread.splitlines())

    def _greeted(self, request_id: str, details: Json) -> None:
        """The prompt waits for the version, since an old CLI would read the files that it names."""
        version = details.get("claude_code_version") or details.get("version")
        if not version and request_id == "initialize":
            self._ask("get_binary_version")
            return
        self.check_version(version)
        if self._settings:
            self._ask("apply_flag_settings", settings=self._settings)
        else:
            self._send_prompt()

    def _ask(self, subtype: str, **details: object) -> None:
        self.send({"type": "control_request", "request_id": subtype, "request": {"subtype": subtype, **details}})

    def _send_prompt(self) -> None:
        self.send(self._prompt)
        if not _has_more_to_say(self.request, self.permit, keeps_warm=self.keeps_warm):
            self.process.end_input()

    def is_control(self, line: Json) -> bool:
        return line.get("type") in CONTROL or line.get("subtype") == "session_state_changed"

    def respond(self, lines: list[Json]) -> None:
        for line in lines:
            match line:
                case {"type": "control_request", "request_id": request_id, "request": dict(request)}:
                    self.spawn(self._answer(request_id, request))
                case {"response": {"subtype": "success", "request_id": "initialize" | "get_binary_version" as asked}}:
                    self._greeted(asked, line["response"].get("response") or {})
                case {"response": {"subtype": "success", "request_id": "apply_flag_settings"}}:
                    self._send_prompt()
                case {"response": {"subtype": "error", "request_id": "get_binary_version"}}:
                    raise self.too_old("a release that cannot tell its version")
                case {"subtype": "init"}:
                    self.check_version(line.get("claude_code_version"))
                    # A release that confirms no message takes one that came late for a turn of its own.
                    self._steers = {id: True for id, is_confirmed in self._steers.items() if is_confirmed}
                case {"type": "command_lifecycle", "command_uuid": str(id), "state": state} if id in self._steers:
                    self._steers[id] = True
                    if state not in ("queued", "started"):
                        del self._steers[id]
                case {"type": "control_response", "response": {"subtype": "error", "error": error}}:
                    message = f"The Claude CLI refused the turn's settings: {error}"
                    self.process.fail(ProviderError(Failure("provider", "PROVIDER_BAD_REQUEST", message, native=line)))
                case {"subtype": "session_state_changed", "state": state}:
                    self._state = state
                case {"subtype": "background_tasks_changed", "tasks": list(tasks)}:
                    self._tasks_changed(tasks)
                # Left alone, the CLI tries a bad key again for three minutes.
                case {"subtype": "api_retry", "error_status": 401, "attempt": int(tries)} if tries >= self._last_try:
                    failure = Failure("provider", "PROVIDER_AUTH", _BAD_KEY, status=401, native=line)
                    self.process.fail(ProviderError(failure))
        self._end_if_done()

    def _end_if_done(self) -> None:
        """A result is not the end while a subagent or a command runs in the background.

        Its end wakes the model, which may call our tools again. The CLI's state covers subagents, but not commands.
        """
        done = self.parser.ended and self._state == "idle" and _COMMAND not in self._background and not self._steers
        if done and not self._background:
            self.turn_is_over()
            return
        if done:
            self.process.end_input()
        self.process.expect_exit(False)

    def _tasks_changed(self, tasks: list[Json]) -> None:
        before, self._background = self._background, {task.get("task_type") for task in tasks}
        if _COMMAND in before - self._background and self._state == "idle":
            self._state = "waking"
            self.spawn(self._give_up_waking())

    async def _give_up_waking(self) -> None:
        await asyncio.sleep(WAKING)
        if self._state == "waking":
            self._state = "idle"
            self._end_if_done()

    def feed(self, lines: bytes) -> list[Event]:
        if self.opening.conversation and _GONE.search(lines) and any(map(_says_gone, lines.split(b"\n"))):
            raise ConversationGone
        return self.parser.feed(lines)

    async def _answer(self, request_id: str, request: Json) -> None:
        response: Json = {"subtype": "success", "request_id": request_id}
        match request:
            case {"subtype": "mcp_message", "server_name": server, "message": dict(message)} if server == SERVER:
                # The CLI waits for a reply even to a notification.
                reply = await self._server.answer(message) or {"jsonrpc": "2.0", "result": {}}
                response["response"] = {"mcp_response": reply}
            case {"subtype": "can_use_tool"}:
                response["response"] = await self._decision(request)
            case {"subtype": "hook_callback", "input": {"tool_use_id": str(id), "cwd": str(cwd)}}:
                self._directories[id] = cwd
                response["response"] = {}
            case _:
                response |= {"subtype": "error", "error": f"Turnwire does not serve this {request.get('subtype')}."}
        self.send({"type": "control_response", "response": response})

    async def _decision(self, request: Json) -> Json:
        permission = Permission(request.get("tool_use_id"), request.get("tool_name"), request.get("input"), request)
        listed = setting(permission.input, "questions") if permission.name == "AskUserQuestion" else None
        where = present(cwd=self._directories.pop(permission.id, None))
        asking = Asking.of_questions(listed) if listed else Asking(where, details=where, takes_input=True)
        decision = await self.decide(permission, asking, _is_ours)
        if isinstance(decision, Deny):
            return {"behavior": "deny", "message": decision.reason or "This tool has not been allowed."}
        return {"behavior": "allow", "updatedInput": permission.input if decision.input is None else decision.input}

    async def _call(self, params: Json) -> ToolResult:
        native_id = params.get("_meta", {}).get("claudecode/toolUseId")
        return await self.run_call(native_id, params.get("name"), params.get("arguments", {}))


def _says_gone(line: bytes) -> bool:
    refusal = {"type": "result", "is_error": True, "num_turns": 0}
    return bool(_GONE.search(line)) and frame_in(line).items() >= refusal.items()


def _has_more_to_say(request: Request, permit: Permit | None, *, keeps_warm: bool) -> bool:
    """Whether stdin stays open after the prompt."""
    return bool(request.tools or request.supervisor or permit or keeps_warm)


def _is_ours(permission: Permission) -> bool:
    return (permission.name or "").startswith(HOST_PREFIX)


class ClaudeProvider(CliProvider):
    """Runs one turn of Claude Code for each request."""

    wire = CLAUDE_CLI
    program = "claude"
    package = ClaudeDialogue.package
    own_keys = ("ANTHROPIC_", "CLAUDE_")
    enforces_cost = True
    can_fork = True
    home_variables = ("CLAUDE_CONFIG_DIR",)

    def parser_options(self) -> Json:
        return super().parser_options() | {"host_prefix": HOST_PREFIX}

    def environment(self) -> dict[str, str]:
        env = super().environment()
        if self._inherit_env and ClaudePermissions(Path(self.directory()), env, self.args).uses_bedrock():
            env = bedrock_keys() | env
        if self.base_url:
            env["ANTHROPIC_BASE_URL"] = self.base_url
        if self._api_key:
            env["ANTHROPIC_API_KEY"] = self._api_key
            env.pop("ANTHROPIC_AUTH_TOKEN", None)  # It would be sent too, perhaps to another host.
        return env

    def opening(self, request: Request) -> Opening:
        check(request)
        return opening(request)

    async def forget(self, conversations: set[str]) -> set[str]:
        home = ClaudePermissions(Path(self.directory()), self.environment(), ()).config
        patterns = [f"{folder}/{id}*" for id in conversations for folder in _STORES]
        await asyncio.to_thread(delete_all, (path for pattern in patterns for path in home.glob(pattern)))
        return set()

    def keeps_warm(self, request: Request) -> bool:
        """Its limit in dollars is on a process, and not on a turn."""
        return super().keeps_warm(request) and request.max_cost is None

    def start(self, request: Request, opening: Opening, parser: Parser, resources: AsyncExitStack) -> Launch:
        asking = ["--permission-prompt-tool", "stdio"] if self.permit else []
        env = LIMITS | self.environment() | variables(request)
        if _has_more_to_say(request, self.permit, keeps_warm=self.keeps_warm(request)):
            env["CLAUDE_CODE_SDK_READS_SESSION_STATE"] = "1"  # It tells us when stdin may close.
        if self.keeps_warm(request):
            env["CLAUDE_CODE_DISABLE_CRON"] = "1"  # What the model scheduled would run between turns, unwatched.
        if has_store():  # Unasked, it reads what every session's background commands left in its temporary folder.
            private = TemporaryDirectory(prefix="tw-", dir=env.get("CLAUDE_CODE_TMPDIR"), ignore_cleanup_errors=True)
            env["CLAUDE_CODE_TMPDIR"] = resources.enter_context(private)
        permissions = ClaudePermissions(Path(self.directory()), env, self.args)
        args = arguments(self.model, request, opening, [*permissions.arguments(), *asking, *self.args])
        has_key = bool(env.get("ANTHROPIC_API_KEY") or env.get("ANTHROPIC_AUTH_TOKEN"))
        dialogue = ClaudeDialogue(request, opening, parser, self.permit, permissions.late_settings(), has_key=has_key)
        return Launch(dialogue, args, env, _untrusted(permissions.ignored) if permissions.ignored else None)


def _untrusted(ignored: Path) -> Notice:
    return Notice(
        f"This folder is not trusted, so {ignored} and CLAUDE.md are left out, but for the rules that restrict. To "
        "trust it, say so in the CLI, or pass args=['--setting-sources', 'user,project,local']."
    )
