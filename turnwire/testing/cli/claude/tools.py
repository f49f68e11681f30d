"""What a fake `claude` does with a call: hooks, permission, then the script's result or the client's tool."""

import itertools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import dumps
from turnwire.testing.cli.arguments import Arguments, Unfaked
from turnwire.testing.cli.claude.hooks import UNANSWERED, ClaudeHooks, Verdict
from turnwire.testing.cli.claude.permissions import BUILT_IN, Permissions, is_built_in
from turnwire.testing.cli.player import greet, list_tools
from turnwire.testing.parts import Call, text_of
from turnwire.testing.wires import claude_cli
from turnwire.testing.wires.framing import mcp_result

_REJECTED = (
    "The user doesn't want to proceed with this tool use. The tool use was rejected (eg. if it was a file edit, the "
    "new_string was NOT written to the file). STOP what you are doing and wait for the user to tell you how to proceed."
)

Content = str | list[Json]


class ToolHost(Protocol):
    """What the tools need of the process that they run in."""

    args: Arguments
    hooks: ClaudeHooks
    permissions: Permissions
    talks: bool
    greeting: Json

    async def request(self, request: Json) -> Json: ...
    async def fire(self, event: str, subject: str | None = None, /, **details: object) -> Verdict: ...
    async def announce(self, subtype: str, **fields: object) -> None: ...


@dataclass
class Tally:
    """What the calls of a turn have left for its result."""

    denials: list[Json] = field(default_factory=list)
    batch: list[Json] = field(default_factory=list)
    """The calls of the current message, with their results."""
    ending: Json | None = None
    """The fields of the result, once something has decided that the model is not to be asked again."""


class Servers:
    """The MCP servers. The fake talks to those that its client serves, and starts no other."""

    def __init__(self, request: Callable[[Json], Awaitable[Json]], configured: Json) -> None:
        self._request = request
        self.configured = configured
        self._greetings: dict[str, Json] = {}
        self._ids = itertools.count(2)
        self.tools: dict[str, tuple[str, str]] = {}
        """The server and the plain name, by full name."""

    async def connect(self) -> None:
        tools = {}
        for server in [name for name, config in self.configured.items() if config.get("type") == "sdk"]:
            if server not in self._greetings:
                self._greetings[server] = await greet(partial(self._ask, server))
            for name in await list_tools(partial(self._ask, server)):
                tools[f"mcp__{server}__{name}"] = server, name
        self.tools = tools

    def status(self) -> list[Json]:
        return [
            {"name": server, "status": "connected", "serverInfo": self._greetings.get(server, {}).get("serverInfo")}
            | {"tools": [{"name": name} for home, name in self.tools.values() if home == server]}
            for server in self.configured
        ]

    def is_unstarted(self, name: str) -> bool:
        homes = (config for server, config in self.configured.items() if name.startswith(f"mcp__{server}__"))
        return any(config.get("type") != "sdk" for config in homes)

    async def call(self, call: Call, arguments: Json) -> tuple[Content, bool]:
        server, name = self.tools[call.name]
        params = {"name": name, "arguments": arguments, "_meta": {"claudecode/toolUseId": call.id}}
        result = await self._ask(server, {"method": "tools/call", "params": params, "id": next(self._ids)})
        return [_model_part(part) for part in result.get("content", [])], bool(result.get("isError"))

    async def _ask(self, server: str, message: Json) -> Json:
        message = {"jsonrpc": "2.0"} | message
        response = await self._request({"subtype": "mcp_message", "server_name": server, "message": message})
        reply = (response.get("response") or {}).get("mcp_response")
        return mcp_result(reply or {"error": {"message": response.get("error")}})


class Tools:
    def __init__(self, run: ToolHost, servers: Servers) -> None:
        self._run, self._servers = run, servers
        self.tally = Tally()

    def offered(self) -> list[str]:
        return list(filter(self._run.permissions.offers, [*BUILT_IN, *self._servers.tools]))

    async def use(self, call: Call) -> tuple[Content, bool] | None:
        """A call's result and whether it is an error, or None if a hook has deferred it."""
        run, name = self._run, call.name
        is_known = is_built_in(name) or name in self._servers.tools or self._servers.is_unstarted(name)
        if not (run.permissions.offers(name) and (is_known or call.result is not None)):
            why = f". {name} is disabled for this session, in subagents as well as here." if is_built_in(name) else ""
            return claude_cli.missing_tool(name, why), True
        arguments = call.arguments if isinstance(call.arguments, dict) else {}
        about = {"tool_name": name, "tool_input": run.permissions.with_full_path(name, arguments)}
        about["tool_use_id"] = call.id
        verdict = await self._fire("PreToolUse", about)
        if UNANSWERED in verdict.outputs:  # The call is not run, but nobody has denied it.
            return UNANSWERED["reason"], True
        if verdict.permission == "defer":
            deferred = {"id": call.id, "name": name, "input": about["tool_input"]}
            self.tally.ending = {"terminal_reason": "tool_deferred", "stop_reason": "tool_deferred", "result": ""}
            self.tally.ending["deferred_tool_use"] = deferred
            return None
        about["tool_input"] = verdict.specific("updatedInput") or about["tool_input"]
        answer = await self._permission(call, about, verdict)
        if answer.get("behavior") == "allow":
            about["tool_input"] = answer.get("updatedInput") or about["tool_input"]
            content, is_error = await self._execute(call, about)
        else:
            self.tally.denials.append(about)
            content, is_error = answer.get("message") or "Permission was denied.", True
            if answer.get("interrupt"):
                content, self.tally.ending = _REJECTED, claude_cli.failure("error_during_execution", "aborted_tools")
        self.tally.batch.append(about | {"tool_response": content})
        return content, is_error

    async def end_batch(self) -> None:
        batch, self.tally.batch = self.tally.batch, []
        if batch and not self.tally.ending:
            self._note_stop(await self._run.fire("PostToolBatch", tool_calls=batch))

    async def _permission(self, call: Call, about: Json, verdict: Verdict) -> Json:
        """The decision about a call, in the form of a client's answer."""
        run, arguments = self._run, about["tool_input"]
        if verdict.block:
            return {"message": f"PreToolUse:{call.name} hook error: {verdict.block}"}
        decision = run.permissions.decide(call.name, arguments, must_ask=call.ask, hook=verdict.permission)
        if decision.kind == "allow":
            return {"behavior": "allow"}
        if decision.kind == "ask" and (answer := await self._ask(call, about)):
            for change in answer.get("updatedPermissions") or ():
                run.permissions.update(change)
            return answer
        if not decision.message.startswith("<tool_use_error>"):
            await run.announce("permission_denied", tool_name=call.name, tool_use_id=call.id, message=decision.message)
        return {"message": decision.message}

    async def _ask(self, call: Call, about: Json) -> Json | None:
        """Ask the PermissionRequest hooks and then the client. None says that nobody could answer."""
        run, arguments = self._run, about["tool_input"]
        rule = {"toolName": call.name} | ({"ruleContent": arguments.get("command")} if call.name == "Bash" else {})
        suggestions = [{"type": "addRules", "rules": [rule], "behavior": "allow", "destination": "localSettings"}]
        verdict = await self._fire("PermissionRequest", about | {"permission_suggestions": suggestions})
        if decided := verdict.specific("decision"):
            return dict(decided)
        tool = run.args.last("--permission-prompt-tool")
        if tool not in (None, "stdio"):
            raise Unfaked(f"ask the MCP tool {tool} for permission")
        if not (run.talks and (tool or call.ask)) or run.args.last("--permission-prompts") == "none":
            return None
        request = {"subtype": "can_use_tool", "tool_name": call.name, "display_name": call.name, "input": arguments}
        response = await run.request(request | {"permission_suggestions": suggestions, "tool_use_id": call.id})
        failed = {"message": f"Tool permission request failed: Error: {response.get('error', 'Stream closed')}"}
        return dict(response.get("response") or failed)

    async def _execute(self, call: Call, about: Json) -> tuple[Content, bool]:
        if call.name in ("Task", "Agent") and self._watches_subagents():
            raise Unfaked("run a subagent, whose hooks or text this client has asked for")
        content: Content
        if call.result is not None:
            content, is_error = call.result, call.is_error
        elif call.name in self._servers.tools:
            content, is_error = await self._servers.call(call, about["tool_input"])
        else:
            raise Unfaked(f"run {call.name}, so its call in the script needs a `result`")
        if is_error:
            await self._fire("PostToolUseFailure", about | {"error": text_of(content), "is_interrupt": False})
            return content, True
        verdict = await self._fire("PostToolUse", about | {"tool_response": claude_cli.produced(call.name, content)})
        if call.name.startswith("mcp__"):
            content = verdict.specific("updatedMCPToolOutput") or verdict.specific("updatedToolOutput") or content
        elif isinstance(output := verdict.specific("updatedToolOutput"), dict):
            if call.name != "Bash":
                raise Unfaked(f"turn a hook's output for {call.name} into the text that the model gets")
            content = "\n".join(filter(None, [output.get("stdout"), output.get("stderr")]))
        if call.name == claude_cli.STRUCTURED_OUTPUT:
            answer = about["tool_input"]
            self.tally.ending = {"structured_output": answer, "result": dumps(answer)}
        return content, False

    def _watches_subagents(self) -> bool:
        run = self._run
        wants_text = "--forward-subagent-text" in run.args or run.greeting.get("forwardSubagentText")
        return bool(wants_text or run.hooks.matching("SubagentStart") or run.hooks.matching("SubagentStop"))

    async def _fire(self, event: str, details: Json) -> Verdict:
        return self._note_stop(await self._run.fire(event, details["tool_name"], **details))

    def _note_stop(self, verdict: Verdict) -> Verdict:
        if verdict.stop is not None:
            self.tally.ending = {"terminal_reason": "hook_stopped", "result": ""}
        return verdict


def _model_part(part: Json) -> Json:
    if part.get("type") != "image":
        return part
    return {"type": "image", "source": {"type": "base64", "media_type": part["mimeType"], "data": part["data"]}}
