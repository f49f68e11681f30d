"""The dialogue with a CLI that speaks JSON-RPC. Such a CLI takes no limit on hops, so they are counted here."""

import asyncio
from abc import abstractmethod
from typing import Any

from turnwire.adapters.agent_cli.conversation import ConversationGone, Opening
from turnwire.adapters.agent_cli.dialogue import Dialogue, frame_in
from turnwire.adapters.agent_cli.jsonrpc import reply_to
from turnwire.adapters.agent_cli.permission import Permission, Permit
from turnwire.adapters.building.request import Request
from turnwire.adapters.parsing.parser import Parser
from turnwire.blocks.events import Event, Json, MessageEnd, MessageStart, ToolCallEnd, ToolResult
from turnwire.classification.failure import Failure, ProviderError, over_budget

CLIENT = {"name": "turnwire", "version": "1"}


class RpcDialogue(Dialogue):
    def __init__(self, request: Request, opening: Opening, parser: Parser, permit: Permit | None) -> None:
        super().__init__(request, opening, parser, permit)
        self._answers: dict[int, asyncio.Future[Json]] = {}
        self._resuming = False
        self.over = False
        """Whatever the CLI still prints is no part of the turn."""
        self._hops = self._earlier_hops = 0  # In all, and before this attempt.
        self._hop_has_calls = False
        self.running: dict[str | None, ToolCallEnd] = {}
        """The calls that have no result yet, by block."""

    @abstractmethod
    async def serve(self, method: str, params: Json) -> Json | None:
        """The result for a request of the CLI's, or None if we do not know the method."""

    async def go_on(self, request: Request, opening: Opening, parser: Parser) -> None:
        self._earlier_hops, self.over = self._hops, False
        if not self.waits:
            self.running, self._hop_has_calls = {}, False
        await super().go_on(request, opening, parser)

    async def ask(self, method: str, params: Json) -> Json:
        """The result of a request of ours. An error is the parser's to report, and ends the dialogue."""
        number = len(self._answers) + 1
        self._answers[number] = asyncio.get_running_loop().create_future()
        self.send({"jsonrpc": "2.0", "id": number, "method": method, "params": params})
        return await self._answers[number]

    async def resume(self, method: str, params: Json) -> Json:
        """Ask for a conversation that the CLI may no longer have."""
        self._resuming = True
        result = await self.ask(method, params)
        self._resuming = False
        return result

    def feed(self, lines: bytes) -> list[Event]:
        """Line by line, so that the turn stops exactly at its ending or its limit, however much has arrived."""
        batch: list[Event] = []
        for line in lines.splitlines(keepends=True):
            if self.over:
                break
            if self._resuming and "error" in frame_in(line):
                raise ConversationGone
            events = self.parser.feed(line)
            batch += events
            if self.has_ending():
                self.over = True
                self.turn_is_over()
            else:
                self.follow(events)
        return batch

    def has_ending(self) -> bool:
        return self.parser.tracker.ended

    def follow(self, events: list[Event]) -> None:
        for event in events:
            match event:
                case MessageStart():
                    self._hops, self._hop_has_calls = self._hops + 1, False
                case ToolCallEnd():
                    self.running[event.block], self._hop_has_calls = event, True
                case ToolResult():
                    self.running.pop(event.block, None)
                    self._hop_has_calls |= event.block is None  # The CLI refused a call without announcing it.
                case MessageEnd() if self._hop_has_calls and self._is_last_hop():
                    if one_too_many := self.parser.tracker.open_messages.get(None):  # Its start ended the last hop.
                        self.parser.tracker.withdraw(one_too_many.blocks)
                    self.out_of_hops()

    def out_of_hops(self) -> None:
        self.over = True
        self.process.fail(ProviderError(self.hop_failure()))

    def hop_failure(self) -> Failure:
        return over_budget("budget-hop", f"The turn spent its budget of {self.request.max_hops} hops.")

    async def hold_last_result(self) -> None:
        """End the turn while the CLI waits for the result that would start one hop too many."""
        self.out_of_hops()

    async def call(self, native_id: str | None, name: str | None, arguments: Any) -> ToolResult:
        result = await self.run_call(native_id, name, arguments)
        self.running.pop(result.block, None)
        if self._is_last_hop() and not self.running:
            await self.hold_last_result()
        if self.over or self.closed:
            await asyncio.Future()  # Even an error would go to the model, in one more request.
        return result

    def permission(self, native_id: str | None, native: Json) -> Permission:
        call = next((call for call in self.running.values() if native_id and call.id == native_id), None)
        return Permission(native_id, call.name if call else None, call.input if call else None, native)

    def finish(self) -> list[Event]:
        """After a failure, nothing says how much of the turn the CLI has kept."""
        return [] if self.parser.tracker.failure else super().finish()

    def is_control(self, line: Json) -> bool:
        return "id" in line or self._resuming

    def respond(self, lines: list[Json]) -> None:
        for line in () if self.over else lines:
            match line:
                case {"id": _, "method": str()}:
                    self.spawn(self._answer(line))
                case {"id": int(number), "result": result} if number in self._answers:
                    if not self._answers[number].done():
                        self._answers[number].set_result(result or {})

    def _is_last_hop(self) -> bool:
        return self.request.max_hops is not None and self._hops - self._earlier_hops >= self.request.max_hops

    async def _answer(self, request: Json) -> None:
        self.send(reply_to(request, await self.serve(request["method"], request.get("params") or {})))
