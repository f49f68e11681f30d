"""`codex:MODEL` runs `codex app-server`. With no model, the CLI chooses."""

import asyncio
import json
from contextlib import AsyncExitStack
from pathlib import Path
from uuid import uuid4

from turnwire.adapters.agent_cli.conversation import Opening, opening
from turnwire.adapters.agent_cli.dialogue import frame_in
from turnwire.adapters.agent_cli.permission import Allow, Asking, Deny, Permission, Permit
from turnwire.adapters.agent_cli.provider import CliProvider, Launch
from turnwire.adapters.agent_cli.rpc_dialogue import CLIENT, RpcDialogue
from turnwire.adapters.agent_cli.secrets import bedrock_keys
from turnwire.adapters.agent_cli.settings import GrowingFile, body_settings, check, setting
from turnwire.adapters.building.request import Request, present
from turnwire.adapters.parsing.parser import Parser
from turnwire.adapters.wires import CODEX_APP_SERVER
from turnwire.adapters.wires.codex import deletion
from turnwire.adapters.wires.codex.parser import AppServerParser
from turnwire.adapters.wires.codex.permissions import CodexPermissions
from turnwire.adapters.wires.codex.request import call_response, dynamic_tools, inputs, instructions, turn_params
from turnwire.blocks.events import Event, Json
from turnwire.blocks.messages import Part

INTERRUPTING = 2.0
"""Seconds in which an interrupted turn reports its last hop's usage."""
_WIDER = ("cwd", "additionalPermissions", "networkApprovalContext", "grantRoot", "permissions")
"""What a request for approval may ask beyond its call's input."""
_TERMS = ("kind", "command", *_WIDER)


class SavedCommands:
    """The commands in Codex's own copy of a thread. It announces none that it takes to have failed by its sandbox.

    `experimentalRawEvents` would give those too, but a fork cannot have it.
    """

    def __init__(self, path: Path) -> None:
        self._file = GrowingFile(path, b"\n")
        self._file.new_records()  # Those of earlier turns.
        self._unread: list[bytes] = []
        self._commands: dict[str, object] = {}

    def ended_by(self, total: int) -> list[Json]:
        """As items, those of the hops that bring the thread's tokens to `total`. The file may be further on."""
        self._unread += self._file.new_records()
        items: list[Json] = []
        hop: list[Json] = []
        taken = 0
        for count, line in enumerate(self._unread, 1):
            match frame_in(line).get("payload"):
                case {"type": "function_call", "name": "exec_command", "call_id": str(id), "arguments": str(text)}:
                    self._commands[id] = frame_in(text.encode()).get("cmd")
                case {"type": "function_call_output", "call_id": str(id), "output": output} if id in self._commands:
                    hop.append({"id": id, "command": self._commands[id], "aggregatedOutput": output})
                case {"type": "token_count", "info": {"total_token_usage": {"total_tokens": int(tokens)}}}:
                    if tokens > total:
                        break
                    items, hop, taken = items + hop, [], count
        del self._unread[:taken]
        return [item | {"type": "commandExecution", "status": "failed"} for item in items]


class CodexDialogue(RpcDialogue):
    """The client's side of `codex app-server`."""

    package = "@openai/codex"
    oldest = "0.165.0"
    can_steer = True
    parser: AppServerParser

    def __init__(
        self,
        request: Request,
        opening: Opening,
        parser: Parser,
        permit: Permit | None,
        cwd: str,
        thread: Json,
        permissions: CodexPermissions,
    ) -> None:
        super().__init__(request, opening, parser, permit)
        self._thread_params = thread | present(developerInstructions=instructions(request) or None)
        # Given a directory when a thread starts, Codex may record in the user's config that it is trusted.
        self._turn_params = turn_params(request, opening) | {"cwd": cwd}
        self._approves_nothing = self._is_between_turns = False
        self._steers: dict[str, list[Json]] = {}  # The input of those that Codex has yet to take, by the request's id.
        self._permissions = permissions
        self._thread = ""
        self._saved: SavedCommands | None = None

    async def begin(self, resources: AsyncExitStack) -> None:
        self.spawn(self._converse())

    async def _converse(self) -> None:
        greeting = await self.ask("initialize", {"clientInfo": CLIENT, "capabilities": {"experimentalApi": True}})
        self.check_version(greeting.get("userAgent"))
        self.send({"method": "initialized"})
        if self.opening.conversation:
            opened = await self._reopen()
        else:
            opened = await self.ask("thread/start", self._thread_params | {"dynamicTools": dynamic_tools(self.request)})
        self._thread = opened["thread"]["id"]
        if path := opened["thread"].get("path"):
            self._saved = SavedCommands(Path(path))
        asking = self._permissions.for_turn(opened)
        self._approves_nothing = bool(asking) and opened.get("approvalPolicy") == "never"
        self._turn_params |= asking
        await self._start_turn()

    async def _reopen(self) -> Json:
        """A thread that goes on in place keeps its id, which is also the key of the API's cache."""
        source = self._thread_params | {"threadId": self.opening.conversation, "excludeTurns": True}
        position = self.opening.position
        if not self.opening.forks:
            latest = {"initialTurnsPage": {"limit": 1, "itemsView": "notLoaded"}}
            opened = await self.resume("thread/resume", source | latest)
            turns = setting(opened, "initialTurnsPage", "data") or ()
            if all(position in (None, turn.get("id")) for turn in turns):  # Or someone has gone on in a terminal.
                return opened
        return await self.resume("thread/fork", source | present(lastTurnId=position))

    async def _start_turn(self) -> None:
        await self.ask("turn/start", {"threadId": self._thread, **self._turn_params})

    def begin_again(self, earlier: Parser) -> None:
        assert isinstance(earlier, AppServerParser)
        self.parser.inherit(earlier)
        self._turn_params |= turn_params(self.request, self.opening)
        self.spawn(self._start_turn())

    @property
    def position(self) -> str | None:
        return self.parser.turn

    def steer(self, prompt: list[Part]) -> None:
        self._steers[id := f"steer-{uuid4()}"] = input = inputs(prompt)
        params = {"threadId": self._thread, "expectedTurnId": self.parser.turn, "input": input}
        self.send({"id": id, "method": "turn/steer", "params": params})

    def _steer_answered(self, answer: Json) -> None:
        """A message that came too late for its turn gets another, within this attempt."""
        input = self._steers.pop(answer["id"])
        if "error" in answer:
            self._is_between_turns = True
            self._turn_params |= {"input": input}
            self.spawn(self._start_turn())

    def has_ending(self) -> bool:
        self._is_between_turns &= super().has_ending()
        return super().has_ending() and not (self._steers or self._is_between_turns)

    def interrupt(self) -> bool:
        if self.parser.turn:
            turn = {"threadId": self._thread, "turnId": self.parser.turn}
            self.send({"id": "interrupt", "method": "turn/interrupt", "params": turn})
        return bool(self.parser.turn)

    def ends_turn(self, frame: Json) -> bool:
        return frame.get("method") == "turn/completed" and setting(frame, "params", "turn", "id") == self.parser.turn

    def is_replying(self) -> bool:
        return self.parser.is_streaming

    def has_stirred(self) -> bool:
        return any(frame_in(line).get("method") == "turn/started" for line in self.process.unread.splitlines())

    def feed(self, lines: bytes) -> list[Event]:
        """A hop's unannounced commands are put in before the line that ends it."""
        if not (self._steers or (self._saved and b"thread/tokenUsage/updated" in lines)):
            return super().feed(lines)
        batch: list[Event] = []
        for line in lines.splitlines(keepends=True):
            if self._steers and b'"steer-' in line and (answer := frame_in(line)).get("id") in self._steers:
                self._steer_answered(answer)
                line = b"\n"  # The parser would take a refusal for the turn's failure.
            params = frame_in(line).get("params") if b"thread/tokenUsage/updated" in line else None
            total = setting(params, "tokenUsage", "total", "totalTokens")
            if self._saved and isinstance(total, int) and setting(params, "threadId") == self._thread:
                for item in self._saved.ended_by(total):
                    if not self.parser.tracker.call(item["id"]):
                        announcement = {"method": "item/completed", "params": {"item": item}}
                        batch += super().feed(json.dumps(announcement).encode() + b"\n")
            batch += super().feed(line)
        return batch

    async def serve(self, method: str, params: Json) -> Json | None:
        match method, params:
            case "item/tool/call", _:
                return call_response(await self.call(params["callId"], params["tool"], params["arguments"]))
            case "item/commandExecution/requestApproval" | "item/fileChange/requestApproval", _:
                return {"decision": "accept" if await self._allows(params) else "decline"}
            case "item/permissions/requestApproval", _:
                return {"permissions": params["permissions"] if await self._allows(params) else {}, "scope": "turn"}
            case "mcpServer/elicitation/request", {"_meta": {"codex_approval_kind": "mcp_tool_call"}}:
                terms = {name: params.get(name) for name in ("serverName", "message")}
                terms["arguments"] = params["_meta"].get("tool_params")
                allowed = await self._is_permitted(self.permission(self._mcp_call(params), params), terms)
                return {"action": "accept" if allowed else "decline"}
            case "item/tool/requestUserInput", {"questions": list(questions)} if self.permit:
                return {"answers": await self._answers_to(questions, params)}
        return None

    async def _allows(self, params: Json) -> bool:
        if self._permissions.forbids(str(params.get("command") or "")):
            return False
        terms = {name: params[name] for name in _TERMS if params.get(name) is not None}
        permission = self.permission(params.get("itemId"), params)
        if params.get("approvalId") and params.get("command"):
            # The item is a command that already runs. This is more for it to do, such as text typed into its terminal.
            name = "write_stdin" if params.get("kind") == "writeStdin" else "commandExecution"
            permission = Permission(None, name, {"command": params["command"]}, params)
        return await self._is_permitted(permission, terms)

    async def _is_permitted(self, permission: Permission, terms: Json) -> bool:
        if self._approves_nothing:  # The user's own choice.
            return False
        wider = {name: terms[name] for name in _WIDER if name in terms} if permission.name else None
        decision = await self.decide(permission, Asking(terms, details=wider))
        if isinstance(decision, Deny) and decision.reason:  # A refusal has no place for one.
            self.steer([{"type": "text", "text": f"About your call of {permission.name}: {decision.reason}"}])
        return isinstance(decision, Allow)

    async def _answers_to(self, questions: list[Json], params: Json) -> Json:
        permission = Permission(None, "request_user_input", {"questions": questions}, params)
        decision = await self.decide(permission, Asking.of_questions(questions))
        if isinstance(decision, Deny):
            return {each["id"]: {"answers": [decision.reason]} for each in questions if decision.reason}
        given = (decision.input or {}).get("answers") or {}
        answers = {each["id"]: given.get(each["question"], given.get(each["id"])) for each in questions}
        return {id: {"answers": [str(answer)]} for id, answer in answers.items() if answer is not None}

    def _mcp_call(self, params: Json) -> str | None:
        """The id of the call that an MCP approval is about. The request tells it only by its arguments."""
        ids = [call.id for call in self.running.values() if call.input == params["_meta"].get("tool_params", {})]
        return ids[0] if len(ids) == 1 else None

    async def hold_last_result(self) -> None:
        """Codex reports a hop's usage only when its calls are answered, which an interrupt does too."""
        self.parser.tracker.fail(self.hop_failure())
        self.interrupt()
        await asyncio.sleep(INTERRUPTING)
        self.out_of_hops()


_KEY = "OPENAI_API_KEY"
_BOUNDED_RETRIES = ["-c", "features.unbounded_connection_retries=false"]
"""Otherwise Codex waits for ever for an API that it cannot reach."""


class CodexProvider(CliProvider):
    """Runs one turn of Codex for each request."""

    wire = CODEX_APP_SERVER
    program = "codex"
    package = CodexDialogue.package
    own_keys = ("OPENAI_", "CODEX_")
    can_fork = True
    home_variables = ("CODEX_HOME",)

    def environment(self) -> dict[str, str]:
        env = super().environment() | present(**{_KEY: self._api_key})
        on_bedrock = self._inherit_env and CodexPermissions(Path(self.directory()), env, self.args).uses_bedrock()
        return bedrock_keys() | env if on_bedrock else env

    def opening(self, request: Request) -> Opening:
        check(request, "Codex", body_settings(request))
        return opening(request, fixed=[instructions(request), dynamic_tools(request)])

    def start(self, request: Request, opening: Opening, parser: Parser, resources: AsyncExitStack) -> Launch:
        env, folder = self.environment(), self.directory()
        permissions = CodexPermissions(Path(folder), env, self.args)
        thread = present(model=self.model or None) | self._endpoint()
        dialogue = CodexDialogue(request, opening, parser, self.permit, folder, thread, permissions)
        return Launch(dialogue, ["app-server", *_BOUNDED_RETRIES, *permissions.arguments(), *self.args], env)

    async def forget(self, conversations: set[str]) -> set[str]:
        env = self.environment()
        home = CodexPermissions(Path(self.directory()), env, ()).home
        if stored := await asyncio.to_thread(deletion.stored_in, home, conversations):
            await deletion.delete(self._executable(env), env | {"CODEX_HOME": str(home)}, stored)
        return await asyncio.to_thread(deletion.stored_in, home, stored)

    def _endpoint(self) -> Json:
        """A model provider for this thread alone. Signing in with the key would replace the user's own sign-in."""
        if not (self.base_url or self._api_key):
            return {}
        env = self.environment()
        base_url = self.base_url or env.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"
        provider = present(name="turnwire", base_url=base_url, env_key=_KEY if env.get(_KEY) else None)
        return {"modelProvider": "turnwire", "config": {"model_providers.turnwire": provider}}
