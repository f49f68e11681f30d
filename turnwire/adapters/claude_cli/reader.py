"""One message of the Claude CLI: its streamed blocks, matched with their snapshots."""

from collections.abc import Hashable
from typing import Any

from turnwire.adapters.anthropic.reader import MessageReader, kind_of
from turnwire.blocks.block import Block, Call
from turnwire.blocks.events import Executor, Json
from turnwire.blocks.tracker import TrackedMessage


class SnapshotReader(MessageReader):
    def __init__(self, message: TrackedMessage, host_prefix: str | None) -> None:
        super().__init__(message)
        self._host_prefix = host_prefix
        self._streamed: list[tuple[Any, Block]] = []  # With their indexes.
        self._streamed_others = 0
        self._blank: Block | None = None
        self._settled = 0  # How many of the message's first blocks have ended.
        self._stopped = False

    def identity(self, content: Json) -> tuple[Any, Executor]:
        name = content.get("name")
        if self._host_prefix and isinstance(name, str) and name.startswith(self._host_prefix):
            return name.removeprefix(self._host_prefix), "client"
        return name, "provider"

    def is_about(self, message: Json) -> bool:
        return self.message.native_id in (message.get("id"), None) or (not message.get("id") and bool(self._unended()))

    def stream_block(self, index: Hashable, content: Json) -> None:
        if self._blank:
            self._blank.close()
        if block := self.start_block(index, content):
            self._streamed.append((index, block))
        else:
            self._streamed_others += 1

    def stop_streaming(self, index: Hashable) -> None:
        self.flush()
        block = self.message.keyed.get(index)
        if block and block.kind == "text" and not block.text.strip():
            self._blank = block  # It will get no snapshot.

    def message_stop(self, abandoned: Json | None) -> None:
        self.flush()
        if abandoned:
            first = abandoned.get("from_block_index") or 0
            self.message.tracker.withdraw(block for index, block in self._streamed if (index or 0) >= first)
            self.message.end(cut=True)
            return
        self._stopped = True
        if self._blank:
            self._blank.close()
        for block in self._unended():
            block.hold()  # Some versions send the snapshot after the message's stop.
        self._end_if_settled()

    def read_snapshot(self, message: Json, *, aborted: bool) -> bool:
        """Returns False if it brings a new block for a message that has ended."""
        contents = message.get("content") or []
        contents = [{"type": "text", "text": contents}] if isinstance(contents, str) else contents
        # Equal blocks are real, so only where every block is known to come twice can a snapshot be a repeat.
        repeats = [block for block in self.message.blocks if block.ended] if len(contents) > 1 else None
        for content in contents:
            if repeats is not None and _take_repeat(repeats, content):
                continue
            block = self._awaiting(content)
            if not block and self._streamed and _take_repeat([block for _, block in self._streamed], content):
                continue
            if self.message.ended:
                return False
            self._read_block(block, content, aborted=aborted)
        if not self._streamed and not self.message.ended:
            # Until the stop reason is known, the output figure is only that of `message_start`.
            unknown = {} if message.get("stop_reason") else {"output_tokens": None}
            self.facts(message, (message.get("usage") or {}) | unknown)
        self._end_if_settled()
        return True

    def _read_block(self, block: Block | None, content: Json, *, aborted: bool) -> None:
        if kind_of(content) is None and self._streamed_others:
            self._streamed_others -= 1
            return
        block = block or self.start_block(("snapshot", len(self.message.blocks)), content)
        if block:
            self.snapshot(block, content)
            block.end("cut" if aborted else "complete")
        else:
            self.flush()

    def _awaiting(self, content: Json) -> Block | None:
        """The streamed block that this is the snapshot of."""
        kind = kind_of(content)
        blocks = [block for block in self._unended() if block.kind == kind]
        if kind == "tool_call":
            return next(
                (call for call in blocks if isinstance(call, Call) and call.id in (content.get("id"), None)), None
            )
        text = content.get("text") or content.get("thinking") or ""
        return next((block for block in blocks if block.text == text), blocks[0] if blocks else None)

    def _unended(self) -> list[Block]:
        blocks = self.message.blocks
        while self._settled < len(blocks) and blocks[self._settled].ended:
            self._settled += 1
        return [block for block in blocks[self._settled :] if not block.ended]

    def _end_if_settled(self) -> None:
        if self._stopped and not self._unended():
            self.message.end()


def _take_repeat(blocks: list[Block], content: Json) -> bool:
    """Remove the ended block that this content repeats, if there is one."""
    kind, text = kind_of(content), content.get("text") or content.get("thinking") or ""
    for block in blocks:
        same = block.id == content.get("id") if isinstance(block, Call) else block.text == text
        if block.ended and block.kind == kind and same:
            blocks.remove(block)
            return True
    return False
