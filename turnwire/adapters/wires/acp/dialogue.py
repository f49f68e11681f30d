"""The client's side of the Agent Client Protocol."""

import asyncio
from abc import ABC, abstractmethod
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from time import monotonic

from turnwire.adapters.agent_cli.conversation import ConversationGone, Opening
from turnwire.adapters.agent_cli.jsonrpc import McpServer
from turnwire.adapters.agent_cli.permission import Allow, Asking, Permission, Permit
from turnwire.adapters.agent_cli.rpc_dialogue import CLIENT, RpcDialogue
from turnwire.adapters.agent_cli.settings import setting
from turnwire.adapters.building.request import Request
from turnwire.adapters.parsing.parser import Parser
from turnwire.adapters.provider import refusing
from turnwire.adapters.wires.acp.agent_parser import AgentParser
from turnwire.adapters.wires.acp.choices import asking_mode, choice_of
from turnwire.adapters.wires.acp.parser import AcpParser, Evidence
from turnwire.adapters.wires.acp.request import prompt
from turnwire.adapters.wires.acp.tool_server import over_stdio, serving
from turnwire.blocks.events import Event, Json, MessageEnd, MessageStart, Notice, ToolResult
from turnwire.classification.failure import ProviderError, provider_failure

VERSION = 1
ANNOUNCING = 2.0
"""Seconds that a request waits for the lines that announce its call in full, which it may overtake."""

_UNSEEN = "The CLI never asked for the agent's tools. Check that its settings allow the MCP server `turnwire`."
_REFUSED = "That call was refused. Go on without it, and do not try it another way."


class Record(ABC):
    """An agent's own account of a turn, in its files."""

    def begin(self, conversation: str) -> None:  # noqa: B027 (a file of this run's own holds nothing else)
        """Pass over the conversation's earlier turns."""

    @abstractmethod
    def read(self) -> Evidence: ...


@dataclass(frozen=True, slots=True)
class Setup:
    """What a dialogue has from its provider."""

    folder: str
    model: str | None = None
    """The one to choose through the protocol."""
    mode: str | None = None
    """The one that the caller chose. Without one, a mode that does not ask is left for one that does."""
    record: Record | None = None


class AcpDialogue(RpcDialogue):
    """One prompt to an agent, by the capabilities in its greeting."""

    agent_name: str | None = None
    """In the greeting of the agent whose `oldest` version is known."""
    writing = 0.0
    """Seconds after a turn within which an agent that does not exit has put the turn on file."""
    parser: AcpParser

    def __init__(
        self, request: Request, opening: Opening, parser: AcpParser, permit: Permit | None, setup: Setup
    ) -> None:
        super().__init__(request, opening, parser, permit)
        prompt(request, opening, None)  # What no agent takes is refused before one starts.
        parser.holds_ending = True
        self.setup = setup
        self.conversation = opening.conversation
        self.capabilities: Json = {}
        self.server = McpServer(request.tools, self.call_for, meta={})
        self._unannounced: list[tuple[Json, float]] = []  # With the time until which each may wait.
        self.listed = asyncio.Event()
        """The agent has asked for our tools."""
        self._fed = asyncio.Event()
        self._has_prompted = False
        self._reasons: list[str] = []  # For refusals of which the model has yet to be told.

    async def begin(self, resources: AsyncExitStack) -> None:
        servers = [await resources.enter_async_context(serving(self.server, self.listed))] if self.request.tools else []
        self.spawn(self._converse(servers))

    async def _converse(self, servers: list[Json]) -> None:
        # Never `authenticate`: Gemini's rewrites the user's settings, and can delete their sign-in.
        hello = {"protocolVersion": VERSION, "clientInfo": CLIENT, "clientCapabilities": {}}
        self.check_greeting(greeting := await self.ask("initialize", hello))
        self.capabilities = greeting.get("agentCapabilities") or {}
        with refusing():
            blocks = prompt(self.request, self.opening, self.media())
        if not setting(self.capabilities, "mcpCapabilities", "http"):
            servers = list(map(over_stdio, servers))
        opened = await self._open({"cwd": self.setup.folder, "mcpServers": servers})
        with refusing():
            await self.configure(opened)
        await self.prompt(blocks)

    async def prompt(self, blocks: list[Json]) -> None:
        self._has_prompted = True
        await self.ask("session/prompt", {"sessionId": self.conversation, "prompt": blocks})

    def begin_again(self, earlier: Parser) -> None:
        assert isinstance(earlier, AcpParser)
        self.parser.inherit(earlier)
        self.spawn(self.prompt(prompt(self.request, self.opening, self.media())))

    async def go_on(self, request: Request, opening: Opening, parser: Parser) -> None:
        await super().go_on(request, opening, parser)
        self.parser.after_wait()
        self.process.wake()

    def prepare_to_wait(self) -> None:
        self.parser.before_wait()

    def turn_is_over(self) -> None:
        if self.keeps_warm and self.writing:
            self.spawn(self._rest_once_written())
        else:
            super().turn_is_over()

    async def _rest_once_written(self) -> None:
        await asyncio.sleep(self.writing)
        super().turn_is_over()

    def interrupt(self) -> bool:
        if is_under_way := self._has_prompted and not self.over:
            self.cancel()
        return is_under_way

    def cancel(self) -> None:
        self.send({"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": self.conversation}})

    def ends_turn(self, frame: Json) -> bool:
        return setting(frame, "result", "stopReason") is not None

    def check_greeting(self, greeting: Json) -> None:
        if (version := greeting.get("protocolVersion", VERSION)) != VERSION:
            message = f"The CLI speaks version {version} of the Agent Client Protocol, and Turnwire version {VERSION}."
            raise ProviderError(provider_failure("PROVIDER_PROTOCOL", message))
        # Another agent has numbers of its own.
        if self.agent_name and setting(greeting, "agentInfo", "name") in (self.agent_name, None):
            self.check_version(setting(greeting, "agentInfo", "version"))

    def media(self) -> Json | None:
        return self.capabilities.get("promptCapabilities") or {}

    def resumes_by(self) -> str | None:
        """`session/load` tells the whole conversation again, so it is the second choice."""
        if setting(self.capabilities, "sessionCapabilities", "resume") is not None:
            return "session/resume"
        return "session/load" if self.capabilities.get("loadSession") else None

    async def _open(self, place: Json) -> Json:
        if not self.conversation:
            opened = await self.ask("session/new", place)
            self.conversation = opened["sessionId"]
        elif method := self.resumes_by():
            opened = await self.resume(method, place | {"sessionId": self.conversation})
            self.parser.tracker.summarise(conversation=self.conversation)
        else:
            raise ConversationGone
        return opened

    async def configure(self, opened: Json) -> None:
        """Make the conversation ready for its prompt. Raises ValueError."""
        if self.setup.model:
            await self.choose(opened, "model", self.setup.model)
            self.parser.model = self.setup.model
        if mode := self.setup.mode or asking_mode(opened):
            await self.choose(opened, "mode", mode)

    async def choose(self, opened: Json, category: str, value: str) -> None:
        if change := choice_of(opened, category).change_to(value):
            await self.ask(change.method, {"sessionId": self.conversation, **change.params})

    async def serve(self, method: str, params: Json) -> Json | None:
        if method != "session/request_permission":
            return None
        kind = "allow_once" if await self.allows(params) else "reject_once"
        for choice in params["options"]:
            if choice["kind"] == kind:
                return {"outcome": {"outcome": "selected", "optionId": choice["optionId"]}}
        return {"outcome": {"outcome": "cancelled"}}

    @abstractmethod
    async def allows(self, asked: Json) -> bool:
        """Decide the params of a request for permission."""

    async def is_permitted(self, permission: Permission) -> bool:
        """A refusal has no place for a reason, so to give one the turn is cancelled and the agent prompted again."""
        call = permission.native["toolCall"]
        terms = {name: call.get(name) for name in ("kind", "title", "rawInput", "content", "locations")}
        decision = await self.decide(permission, Asking(terms, details=_beyond(permission.input, call)))
        if isinstance(decision, Allow):
            return True
        if decision.reason:
            self._reasons.append(f"About your call {call.get('title') or permission.name}: {decision.reason}")
            self.cancel()
        return False

    def tell_of_refusal(self, text: str) -> None:
        """Take the ending that is held for the end of a hop, and prompt again."""
        self._reasons = []
        self.parser.go_on()
        if self._is_last_hop():
            self.out_of_hops()
        else:
            self.spawn(self.prompt([{"type": "text", "text": text}]))

    async def call_for(self, params: Json) -> ToolResult:
        """Only this request is sure to have the arguments. The parser gets them after the lines that came before it."""
        params.setdefault("arguments", {})
        self._unannounced.append((params, monotonic() + ANNOUNCING))
        timer = asyncio.get_running_loop().call_later(ANNOUNCING + 0.01, self.process.wake)
        self.process.wake()
        try:
            return await self.call(None, params["name"], params["arguments"])
        finally:
            timer.cancel()

    async def next_lines(self) -> None:
        """Wait until the parser has been fed again."""
        self._fed.clear()
        await self._fed.wait()

    def feed(self, lines: bytes) -> list[Event]:
        self._fed.set()
        batch = [*self.parse(lines), *self.parser.tracker.take()]
        for params, until in () if self.over else list(self._unannounced):
            events = self.parser.host_call(params["name"], params["arguments"], may_wait=monotonic() < until)
            if events is not None:
                self._unannounced.remove((params, until))
                self.follow(events)
                batch += events
        return batch

    def parse(self, lines: bytes) -> list[Event]:
        return super().feed(lines)

    def has_ending(self) -> bool:
        if self._reasons and setting(self.parser.held, "result", "stopReason") in ("cancelled", "end_turn"):
            self.tell_of_refusal("\n".join(self._reasons))
        return bool(self.parser.held) or super().has_ending()

    def lacks_our_tools(self) -> bool:
        return bool(self.request.tools) and not self.server.was_asked

    def finish(self) -> list[Event]:
        mark = super().finish()
        notices = [Notice(_UNSEEN)] if mark and self.lacks_our_tools() else []
        return [*notices, *mark] if self.resumes_by() or self.waits or self.rests else [*notices]


def _beyond(input: object, asked: Json) -> object:
    """What a request for permission says that its call's input does not."""
    if "rawInput" not in asked:  # Gemini's input is only a title. A directory or a diff is in the content.
        return [setting(each, "content", "text") or each for each in asked.get("content") or ()]
    given = asked["rawInput"]
    if isinstance(given, dict) and isinstance(input, dict):  # opencode may ask twice: for a folder, and for the call.
        return {key: value for key, value in given.items() if input.get(key) != value}
    return None if given == input else given


class AgentDialogue(AcpDialogue):
    """With any agent but Gemini's, whose calls have no input and whose finish reasons come late."""

    parser: AgentParser

    def __init__(
        self, request: Request, opening: Opening, parser: AgentParser, permit: Permit | None, setup: Setup
    ) -> None:
        super().__init__(request, opening, parser, permit, setup)
        parser.tools = {tool.name for tool in request.tools}
        parser.is_resumed = bool(opening.conversation)
        self._record_of_turn: Record | None = None
        self._subagents: set[str] = set()  # Their messages.
        self._refused_in: int | None = None  # The latest hop in which a call was refused.

    async def configure(self, opened: Json) -> None:
        await super().configure(opened)
        if record := self.setup.record:
            record.begin(self.conversation or "")
            self._record_of_turn = record

    async def allows(self, asked: Json) -> bool:
        id = asked["toolCall"].get("toolCallId")
        call = self.parser.tracker.call(id)
        if call and call.executor == "client":
            return True
        with suppress(TimeoutError):  # opencode asks before it gives the input.
            async with asyncio.timeout(ANNOUNCING):
                while call and call.executor and not call.ended:
                    await self.next_lines()
        permission = self.permission(id, asked)
        if call and not call.ended:
            permission = Permission(id, call.name, asked["toolCall"].get("rawInput", call.announced_input), asked)
        if not (allowed := await self.is_permitted(permission)):
            self._refused_in = self._hops
        return allowed

    def parse(self, lines: bytes) -> list[Event]:
        """A hop's figures are on file by the first line of the next hop, which ends its message."""
        batch: list[Event] = []
        for line in lines.splitlines(keepends=True):
            if self._record_of_turn and self.parser.is_between_hops and not self.over:
                self.parser.count_hop(self._record_of_turn.read())
            batch += super().parse(line)
        return batch

    def has_ending(self) -> bool:
        """Some agents end the turn at a refusal. The model is told instead, as on every other CLI."""
        is_clean = setting(self.parser.held, "result", "stopReason") == "end_turn"
        if is_clean and self._refused_in == self._hops and self.parser.is_between_hops and not self._reasons:
            self.tell_of_refusal(_REFUSED)
        return super().has_ending()

    def out_of_hops(self) -> None:
        if self._record_of_turn:
            self.parser.recount(self._record_of_turn.read())
        super().out_of_hops()

    def tell_of_refusal(self, text: str) -> None:
        self._refused_in = None
        super().tell_of_refusal(text)

    def begin_again(self, earlier: Parser) -> None:
        self._refused_in = None
        if self._record_of_turn:
            self._record_of_turn.begin(self.conversation or "")
        super().begin_again(earlier)

    def follow(self, events: list[Event]) -> None:
        """A subagent's messages are no hops."""
        self._subagents.update(each.message for each in events if isinstance(each, MessageStart) and each.parent)
        ends = (MessageStart, MessageEnd)
        super().follow([each for each in events if not (isinstance(each, ends) and each.message in self._subagents)])

    def conclude(self) -> list[Event]:
        evidence = self._record_of_turn.read() if self._record_of_turn else None
        if evidence:
            self.parser.recount(evidence)
        self.parser.conclude(evidence)
        return self.parser.tracker.take()
