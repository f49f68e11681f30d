"""One message of the Claude CLI: its streamed blocks, matched with their snapshots."""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable
from typing import Any

from turnwire.adapters.anthropic.reader import MessageReader, kind_of
from turnwire.blocks.block import Block, Call
from turnwire.blocks.events import BLOCK_EVENTS, Executor, Json, Kind
from turnwire.blocks.jsontext import dumps
from turnwire.blocks.tracker import TrackedMessage

_Mark = tuple[Kind | None, Any]
"""What tells blocks apart: the kind, with a call's id, the text of prose, or all of any other block."""


class SnapshotReader(MessageReader):
    def __init__(self, message: TrackedMessage, host_prefix: str | None) -> None:
        super().__init__(message)
        self._host_prefix = host_prefix
        self._streamed: list[tuple[Any, Block]] = []  # With their indexes.
        self._streamed_others = 0
        self._awaiting: defaultdict[Kind | None, deque[Block]] = defaultdict(deque)  # Their snapshots.
        self._shown: Counter[_Mark] = Counter()  # The marks of the blocks that need no further snapshot.
        self._listed = 0  # How many of the message's blocks `_awaiting` has taken in.
        self._blank: Block | None = None
        self._stopped = False

    def identity(self, content: Json) -> tuple[Any, Executor]:
        name = content.get("name")
        if self._host_prefix and isinstance(name, str) and name.startswith(self._host_prefix):
            return name.removeprefix(self._host_prefix), "client"
        return name, "provider"

    def is_about(self, message: Json) -> bool:
        return self.message.native_id in (message.get("id"), None) or (not message.get("id") and self._is_waiting())

    def stream_block(self, index: Hashable, content: Json) -> None:
        self._close_blank()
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
            self._shown.update(_mark_of_block(block) for block in self.message.blocks if not block.ended)
            self.message.end(cut=True)
            return
        self._stopped = True
        self._close_blank()
        for block in self.message.blocks:
            block.hold()  # Some versions send the snapshot after the message's stop.
        self._end_if_settled()

    def read_snapshot(self, message: Json, *, aborted: bool) -> bool:
        """Returns False if it brings a new block for a message that has ended."""
        contents = message.get("content") or []
        contents = [{"type": "text", "text": contents}] if isinstance(contents, str) else contents
        # Equal blocks are real, so only where every block is known to come twice can a snapshot be a repeat.
        marks = [_mark_of(content) for content in contents]
        repeats = Counter({mark: self._shown[mark] for mark in marks} if len(marks) > 1 else {})
        for content, mark in zip(contents, marks, strict=True):
            if repeats[mark] > 0:
                repeats[mark] -= 1
                continue
            block = self._take_awaiting(mark)
            if not block and self._streamed and mark in self._shown:
                continue
            if self.message.ended:
                return False
            self._shown[mark] += 1
            self._read_block(block, content, aborted=aborted)
        if not self._streamed and not self.message.ended:
            # Until the stop reason is known, the output figure is only that of `message_start`.
            unknown = {} if message.get("stop_reason") else {"output_tokens": None}
            self.facts(message, (message.get("usage") or {}) | unknown)
        self._end_if_settled()
        return True

    def _close_blank(self) -> None:
        if self._blank and not self._blank.ended:
            self._blank.close()
            self._shown[_mark_of_block(self._blank)] += 1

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

    def _take_awaiting(self, mark: _Mark) -> Block | None:
        """The streamed block that a snapshot is of: the first that matches, or for prose simply the first."""
        kind, _ = mark
        blocks, matching = self._awaiting_blocks(kind), (mark, ("tool_call", None))
        block = next((block for block in blocks if not block.ended and _mark_of_block(block) in matching), None)
        if block:
            blocks.remove(block)
            return block
        return blocks.popleft() if blocks and kind != "tool_call" else None

    def _awaiting_blocks(self, kind: Kind | None) -> deque[Block]:
        for block in self.message.blocks[self._listed :]:
            self._awaiting[block.kind].append(block)
        self._listed = len(self.message.blocks)
        blocks = self._awaiting[kind]
        while blocks and blocks[0].ended:
            blocks.popleft()
        return blocks

    def _is_waiting(self) -> bool:
        return any(self._awaiting_blocks(kind) for kind in BLOCK_EVENTS)

    def _end_if_settled(self) -> None:
        if self._stopped and not self._is_waiting():
            self.message.end()


def _mark_of(content: Json) -> _Mark:
    kind = kind_of(content)
    if kind is None:
        return None, dumps(content)
    return kind, content.get("id") if kind == "tool_call" else content.get("text") or content.get("thinking") or ""


def _mark_of_block(block: Block) -> _Mark:
    return block.kind, block.id if isinstance(block, Call) else block.text
