"""One run of a fake `claude` around its turns: its start, its conversation, its control protocol and its output."""

import itertools
from abc import ABC
from dataclasses import replace

from turnwire.adapters.agent_cli.settings import home_of
from turnwire.blocks.events import Json
from turnwire.testing.cli.arguments import Rejected, Unfaked, is_uuid
from turnwire.testing.cli.claude.command_line import MODES, read_command_line
from turnwire.testing.cli.claude.hooks import ClaudeHooks, Verdict
from turnwire.testing.cli.claude.permissions import Permissions
from turnwire.testing.cli.claude.settings import ObeyedSettings
from turnwire.testing.cli.claude.tools import Servers
from turnwire.testing.cli.claude.transcript import Transcript
from turnwire.testing.cli.memory import FakeMemory
from turnwire.testing.cli.player import FINISHED, ProtocolPlayer, frame_of
from turnwire.testing.cli.process import Invocation, RelayedProcess
from turnwire.testing.parts import Cue
from turnwire.testing.playlist import Playlist
from turnwire.testing.steps import End, Send
from turnwire.testing.wires import claude_cli
from turnwire.testing.wires.framing import encode, uuid

_AGENTS = ["claude", "Explore", "general-purpose", "Plan", "statusline-setup"]
_OWN_IDS = 2_000_000
"""Where the ids of the lines that are in no script begin."""


class ClaudeRun(ProtocolPlayer, ABC):
    def __init__(self, process: RelayedProcess, playlist: Playlist[Invocation], memory: FakeMemory) -> None:
        super().__init__("claude-cli", process, playlist, memory)
        invocation = self.invocation
        self.args = args = read_command_line(invocation, strict=memory.strict)
        self.talks = args.last("--input-format") == "stream-json"
        """Whether it speaks the control protocol."""
        self.format = args.last("--output-format") or "text"
        self.settings = settings = ObeyedSettings(invocation, args)
        self.model = args.last("--model") or settings.value("model")
        self.permissions = Permissions(args, settings, invocation.cwd, str(home_of(invocation.env)))
        self.hooks = ClaudeHooks(invocation, settings, self.request)
        configs = (settings.read(given).get("mcpServers", {}) for given in args.all("--mcp-config"))
        self.servers = Servers(self.request, {name: server for config in configs for name, server in config.items()})
        persists = "--no-session-persistence" not in args
        self.transcript = Transcript(memory, invocation.cwd, settings.config, persists=persists)
        self.greeting: Json = {}
        """The client's `initialize` request."""
        self.replays = False
        """Whether the last script was a recording, which has an exit code of its own."""
        self._printed: list[Json] = []  # Without deltas. While it streams, only the last result.
        self._serials_taken = 0  # By another fake, in the conversation that this run resumes. Ids must not repeat.
        self._numbers = itertools.count(_OWN_IDS, 10)

    async def run(self) -> End:
        await self._open_conversation()
        source = "resume" if self.transcript.entries else "startup"
        await self.fire("SessionStart", source, source=source)
        end = await (super().run() if self.talks else self._run_once())
        result = next((frame for frame in reversed(self._printed) if frame.get("type") == "result"), {})
        if result and self.format != "stream-json":
            await self.process.order("stdout", self._summary(result) + b"\n")
        if end is not FINISHED:
            return end
        self.hooks.callbacks = {}  # The client has gone.
        await self.fire("SessionEnd", "other", reason="other")
        return End(int(bool(result.get("is_error")) and not self.replays))

    async def _run_once(self) -> End:
        given = next(iter(self.args.words), "") if self.memory.strict else " ".join(self.args.words[-1:])
        prompt = "\n".join(filter(None, [given, await self.piped(is_prompt=not given)]))
        if not prompt and self.memory.strict:
            raise Rejected(
                "Error: Input must be provided either through stdin or as a prompt argument when using --print"
            )
        return await self.play_turn({"message": {"role": "user", "content": prompt}}) or FINISHED

    async def _open_conversation(self) -> None:
        args, chosen = self.args, self.args.last("--session-id")
        if chosen and self.transcript.exists(chosen):
            raise Rejected(f"Error: Session ID {chosen} is already in use.")
        resumed = args.last("--resume") or (self.memory.latest(self.invocation.cwd) if "--continue" in args else None)
        keeps_id = resumed and "--fork-session" not in args
        self.conversation = resumed if keeps_id else chosen or self.new_conversation()
        try:
            if resumed and not (self.transcript.load(resumed) or self.can_resume(resumed)):
                hint = "" if is_uuid(resumed) else ", which is not a UUID"
                raise Rejected(f"No conversation found with session ID: {resumed}{hint}")
            self._serials_taken = max(0, self.transcript.last_serial() - self.playlist.played)
            if self.transcript.entries and (last := args.last("--resume-session-at")):
                self.transcript.keep_until(last, args.last("--resume-drops-turn"))
        except Rejected as rejection:
            if self.format == "stream-json":
                failure = claude_cli.failure("error_during_execution", None, str(rejection))
                await self.send(self.frames().result(failure | {"num_turns": 0}))
            raise

    def new_conversation(self) -> str:
        while self.transcript.exists(conversation := super().new_conversation()):
            pass  # Another fake saved it.
        return conversation

    def cue(self) -> Cue:
        cue = super().cue()
        return replace(cue, serial=cue.serial + self._serials_taken, deltas="--include-partial-messages" in self.args)

    def frames(self) -> claude_cli.ClaudeFrames:
        """Makes a line that is in no script."""
        return claude_cli.ClaudeFrames(self.cue(), first=next(self._numbers))

    def setup(self) -> Json:
        """What the greeting and each turn's `init` line tell of this run."""
        defined = self.greeting.get("agents") or self.settings.read(self.args.last("--agents") or "{}")
        return {
            "agents": [*_AGENTS, *self.settings.agents(), *defined],
            "slash_commands": ["clear", *self.settings.commands()],
            "output_style": self.settings.value("outputStyle") or "default",
            "claude_code_version": self.memory.version,
        }

    async def fire(self, event: str, subject: str | None = None, /, **details: object) -> Verdict:
        if not self.hooks.matching(event, subject):
            return Verdict()
        path = self.transcript.path(self.conversation or "")
        shared = {"session_id": self.conversation, "transcript_path": str(path or ""), "cwd": self.invocation.cwd}
        return await self.hooks.fire(event, shared | {"permission_mode": self.permissions.mode} | details, subject)

    async def request(self, request: Json) -> Json:
        """Send the client a control request. The response is empty if there is no client."""
        frame = {"type": "control_request", "request_id": uuid(0, next(self._numbers)), "request": request}
        return dict((await self.ask(frame)).get("response", {}))

    async def ask(self, request: Json) -> Json:
        return await super().ask(request) if self.talks else {}

    async def announce(self, subtype: str, **fields: object) -> None:
        await self.send(self.frames().line({"type": "system", "subtype": subtype} | fields))

    async def write(self, data: bytes) -> None:
        """Each line is noted before it is printed, so that a client which has read it can resume from it."""
        if self.transcript.unmirrored and not self.unfinished:
            entries, self.transcript.unmirrored = self.transcript.unmirrored, []
            if "--session-mirror" in self.args:
                path = self.transcript.path(entries[0]["sessionId"])
                await self.say({"type": "transcript_mirror", "filePath": str(path), "entries": entries})
        for text in self.lines_ended_by(data):
            if not text.startswith(b'{"type":"stream_event"'):
                self._note(frame_of(Send(text)))
        if self.format == "stream-json":
            await super().write(data)

    def _note(self, frame: Json) -> None:
        kind, conversation = frame.get("type"), frame.get("session_id")
        if self.format != "stream-json":
            self._printed += [frame] if frame else []
        elif kind == "result":
            self._printed = [frame]
        is_said = kind in ("assistant", "user") and not (frame.get("isReplay") or frame.get("parent_tool_use_id"))
        if is_said and isinstance(conversation, str):
            self.transcript.add(conversation, frame)

    def _summary(self, result: Json) -> bytes:
        """What the formats `text` and `json` show, when the run is over."""
        if self.format == "json":
            return encode(self._printed if "--verbose" in self.args else result)
        text: str = result["result"] if "result" in result else f"Error: {'; '.join(result.get('errors', ()))}"
        return text.encode(errors="replace")

    async def read_message(self) -> Json | None:
        try:
            return await super().read_message()
        except ValueError:
            raise Rejected("Error parsing streaming input line: SyntaxError") from None

    async def receive(self, message: Json) -> None:
        match message:
            case {"type": "user", "message": {"content": str() | list()}}:
                self.prompts.put_nowait(message)
            case {"type": "user"}:
                raise Rejected("Error parsing streaming input line: a user line needs `message.content`")
            case {"type": "control_response", "response": {"request_id": request_id}}:
                self.answered(request_id, message)
            case {"type": "control_request", "request_id": request_id, "request": {"subtype": "mcp_status"}}:
                self.tasks.create_task(self._tell_status(request_id))  # It has to ask the client in turn.
            case {"type": "control_request", "request_id": request_id, "request": dict(request)}:
                try:
                    await self._respond(request_id, "success", response=self._control(request))
                except (Rejected, Unfaked) as error:
                    if isinstance(error, Unfaked):
                        self.playlist.report(error)
                    await self._respond(request_id, "error", error=str(error))
                if request["subtype"] == "interrupt":
                    self.interrupt()

    async def _tell_status(self, request_id: str) -> None:
        await self.servers.connect()
        await self._respond(request_id, "success", response={"mcpServers": self.servers.status()})

    async def _respond(self, request_id: str, subtype: str, **fields: object) -> None:
        await self.say(
            {"type": "control_response", "response": {"subtype": subtype, "request_id": request_id} | fields}
        )

    def _control(self, request: Json) -> Json:
        match request:
            case {"subtype": "initialize"}:
                return self._initialize(request)
            case {"subtype": "set_permission_mode", "mode": mode}:
                if mode not in (*MODES, "manual"):
                    raise Rejected(f"Cannot set permission mode: must be one of {', '.join(MODES)}")
                if mode == "bypassPermissions" and not self.permissions.may_bypass:
                    why = "the session was not launched with --dangerously-skip-permissions"
                    raise Rejected(f"Cannot set permission mode to bypassPermissions because {why}")
                self.permissions.set_mode(mode)
                return {"mode": self.permissions.mode}
            case {"subtype": "set_model"}:
                self.model = request.get("model")
                return {"model": self.model or claude_cli.MODEL}
            case {"subtype": "apply_flag_settings", "settings": dict(settings)}:
                self.settings.layers.append(settings)
                return {}
            case {"subtype": "get_binary_version"}:
                return {"version": self.memory.version}
            case {"subtype": "interrupt"}:
                return {"still_queued": []}
            case {"subtype": "set_max_thinking_tokens"}:
                return {}
        raise Unfaked(f"answer the control request {request.get('subtype')}")

    def _initialize(self, request: Json) -> Json:
        self.greeting = request
        self.hooks.callbacks = request.get("hooks") or {}
        self.servers.configured |= {name: {"type": "sdk"} for name in request.get("sdkMcpServers") or ()}
        setup = self.setup()
        commands = [{"name": name, "description": "", "argumentHint": ""} for name in setup.pop("slash_commands")]
        setup |= {"commands": commands, "agents": [{"name": name, "description": ""} for name in setup["agents"]]}
        setup |= {"models": [], "account": {}, "pid": self.invocation.pid, "hook_on_failure_supported": True}
        return setup | {"current_permission_mode": self.permissions.mode}
