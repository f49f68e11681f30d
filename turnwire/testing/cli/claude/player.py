"""The turns of a fake `claude`: a script says what the model does, and the fake decides the rest as the CLI would."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from turnwire.blocks.events import Json
from turnwire.testing.cli.arguments import Unfaked
from turnwire.testing.cli.claude.recorded import for_this_client
from turnwire.testing.cli.claude.run import ClaudeRun
from turnwire.testing.cli.claude.tools import Tools
from turnwire.testing.cli.player import frame_of
from turnwire.testing.parts import Call, text_of
from turnwire.testing.recording import Recording
from turnwire.testing.reply import Reply
from turnwire.testing.script import Script
from turnwire.testing.steps import End, Send, Step
from turnwire.testing.wires import anthropic, claude_cli
from turnwire.testing.wires.claude_cli import STRUCTURED_OUTPUT, Failed, RunCall
from turnwire.testing.wires.framing import line

_UNFAKED_COMMANDS = ("/compact", "/context", "/cost", "/usage")
_STRUCTURED = "Structured output provided successfully"


class _Result(Send):
    """A reply's last line, where that depends on what happened before it."""


class _Over(Exception):
    """The turn has ended before its script has."""


@dataclass
class _TurnSoFar:
    prompt: Json
    tools: Tools
    hops: int = 1
    inputs: int = 1
    """How many messages the model has been given, which the CLI reports as `num_turns`."""
    is_sent_back: bool = False
    """Whether a Stop hook has just asked for more."""
    was_sent_back: bool = False
    cost: float = 0.0
    earlier_usage: dict[str, int] = field(default_factory=dict)
    earlier_cost: float = 0.0


class ClaudePlayer(ClaudeRun):
    _current: _TurnSoFar

    async def play_turn(self, prompt: Json) -> End | None:
        self.invocation.prompt = text_of(prompt["message"]["content"])
        self._current = turn = _TurnSoFar(prompt, Tools(self, self.servers))
        if not isinstance(self.upcoming(), Recording) and await self._ends_unasked(prompt):
            return None
        script = self.take()
        self.replays = isinstance(script, Recording)
        if not self.replays:
            await self.servers.connect()
            turn.prompt = prompt = {"uuid": self.frames().new_id()} | prompt
            self.transcript.add(self.conversation or "", prompt | {"type": "user"}, promptId=prompt["uuid"])
        try:
            while (end := await self.play(self._steps(script))) is None and turn.is_sent_back:
                turn.is_sent_back, script = False, self.take()
        except _Over:
            return None
        return None if isinstance(end, Failed) else end

    async def _ends_unasked(self, prompt: Json) -> bool:
        """Deal with a prompt that the model never sees: a command, or one that a hook blocks."""
        text = self.invocation.prompt
        command = "" if prompt.get("client_composed") else text.strip().partition(" ")[0]
        if command in _UNFAKED_COMMANDS:
            raise Unfaked(f"run {command}")
        if command == "/clear":
            following = self.new_conversation()
            reset = {"type": "conversation_reset", "new_conversation_id": following, "trigger": "clear"}
            await self.send(self.frames().line(reset))
            self.conversation, self.transcript.entries, answer = following, [], ""
        else:
            verdict = await self.fire("UserPromptSubmit", prompt=text)
            if verdict.block:
                answer = f"UserPromptSubmit operation blocked by hook:\n{verdict.block}\n\nOriginal prompt: {text}"
            elif verdict.stop is not None:
                answer = f"Operation stopped by hook: {verdict.stop}"
            else:
                return False
        await self.announce("init", **self._init(), model=self.model or claude_cli.MODEL)
        await self.send(self.frames().result({"num_turns": 0, "result": answer, "terminal_reason": None}))
        return True

    def _steps(self, script: Script) -> list[Step]:
        cue = self.cue()
        if isinstance(script, Recording):
            frames = for_this_client(script.frames(cue), self.hooks, self.permissions, deltas=cue.deltas)
            return script.steps(cue, frames)
        if isinstance(script, Reply):
            script = self._as_the_model_says_it(script)
        return script.steps(cue, self._fitted(list(script.frames(cue))))

    def _as_the_model_says_it(self, reply: Reply) -> Reply:
        """Give the client's tools their full names, and make a structured answer the call that it really is."""
        reply = reply.renaming({name: full for full, (_, name) in self.servers.tools.items()})
        if "--json-schema" in self.args or self.greeting.get("jsonSchema"):
            calls = [part for part in reply.parts if isinstance(part, Call) and part.name == STRUCTURED_OUTPUT]
            for call in calls:
                reply.parts[reply.parts.index(call)] = replace(call, result=call.result or _STRUCTURED)
            if isinstance(reply.structured_output, dict) and not calls:
                reply.parts.append(Call(STRUCTURED_OUTPUT, reply.structured_output, result=_STRUCTURED))
        self._current.cost = reply.cost_usd
        return reply

    def _fitted(self, steps: list[Step]) -> Iterator[Step]:
        """Put this run's facts in a script's first and last lines. Faults can still divide lines that are fixed."""
        turn, (init, *rest) = self._current, steps
        if not turn.was_sent_back:
            yield line(frame_of(init) | self._init())
            if "--replay-user-messages" in self.args:
                yield line(
                    turn.prompt | {"session_id": self.conversation, "parent_tool_use_id": None, "isReplay": True}
                )
        is_open = self.hooks.matching("Stop") or any(isinstance(step, RunCall) for step in rest)
        for step in rest:
            if isinstance(step, Send) and step.data.startswith(b'{"type":"result"'):
                step = _Result(step.data) if is_open else line(self._completed(frame_of(step)))
            yield step

    def _init(self) -> Json:
        servers = [{"name": name, "status": "connected"} for name in self.servers.configured]
        tools = {"tools": self._current.tools.offered(), "mcp_servers": servers}
        return self.setup() | tools | {"cwd": self.invocation.cwd, "permissionMode": self.permissions.mode}

    def _completed(self, result: Json) -> Json:
        turn, limit = self._current, self.args.last("--max-budget-usd")
        result |= {"permission_denials": turn.tools.tally.denials, "num_turns": turn.inputs}
        result["total_cost_usd"] += turn.earlier_cost
        result["usage"] |= {name: result["usage"].get(name, 0) + count for name, count in turn.earlier_usage.items()}
        if limit and result["total_cost_usd"] >= float(limit) and not result["is_error"]:
            result |= claude_cli.failure(
                "error_max_budget_usd", "budget_exhausted", f"Reached maximum budget (${limit})"
            )
            result.pop("result", None)
        return result | ({"origin": turn.prompt["origin"]} if "origin" in turn.prompt else {})

    async def send(self, step: Send) -> None:
        if isinstance(step, RunCall):
            await self._run_call(step)
        elif isinstance(step, _Result):
            await self._end(frame_of(Send(step.data)))
        else:
            await super().send(step)

    async def _run_call(self, step: RunCall) -> None:
        turn = self._current
        if outcome := await turn.tools.use(step.call):
            turn.inputs += 1
            await self.send(step.report(*outcome))
        if step.spent is None:
            return
        await turn.tools.end_batch()
        ending, limit = turn.tools.tally.ending, self.args.last("--max-turns")
        if not ending and limit and 0 < float(limit) <= turn.hops:
            ending = claude_cli.failure("error_max_turns", "max_turns", f"Reached maximum number of turns ({limit})")
        turn.hops += 1
        if not ending:
            return
        if ending.get("terminal_reason") == "aborted_tools":
            turn.inputs += 1
            await self.send(self.frames().user_text("[Request interrupted by user for tool use]"))
        spent = {"stop_reason": "tool_use", "usage": anthropic.usage_of(step.spent), "total_cost_usd": turn.cost}
        await self.send(line(self._completed(frame_of(self.frames().result(spent | ending)))))
        raise _Over

    async def _end(self, result: Json) -> None:
        """A Stop hook that blocks sends the model back to work, which takes another script."""
        turn, result = self._current, self._completed(result)
        if not result["is_error"]:
            verdict = await self.fire(
                "Stop", stop_hook_active=turn.was_sent_back, last_assistant_message=result["result"]
            )
            if verdict.stop is not None:
                result["terminal_reason"] = "stop_hook_prevented"
            elif verdict.block:
                turn.is_sent_back = turn.was_sent_back = True
                turn.inputs += 1
                turn.earlier_cost = result["total_cost_usd"]
                turn.earlier_usage = {name: n for name, n in result["usage"].items() if isinstance(n, int)}
                await self.send(self.frames().user_text(f"Stop hook feedback:\n{verdict.block}", isSynthetic=True))
                return
        await self.send(line(result))
