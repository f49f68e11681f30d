"""The rule that needs a memory: newer Claude models take signed thinking back only after the prefix that it followed.

The evidence is Anthropic's guide to preserved thinking. The prefix is the system text, the tools and the messages,
without cache marks or other thinking.
"""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from turnwire.testing.referee.claude import claude_of
from turnwire.testing.referee.review import Node

_SIGNATURE = re.compile(rb'"signature":\s*"([^"\\]+)"')
_STALE = (
    "Invalid `signature` in `thinking` block. The block is bound to a different conversation. Remove the block, or set "
    '`thinking.block_binding.prefix_mismatch_behavior` to "drop_block".'
)


class Signatures:
    """Remembers the signatures that a fake has issued, and the prefix of each."""

    def __init__(self) -> None:
        self._prefixes: defaultdict[str, set[bytes]] = defaultdict(set)
        """Scripts reuse a signature, so one may have several."""
        self._unbound: set[str] = set()

    def issue(self, body: Node, model: str, reply: bytes) -> None:
        """Note the signatures in the reply to a request."""
        signatures = {signature.decode(errors="replace") for signature in _SIGNATURE.findall(reply)}
        if not _binds(model):
            self._unbound |= signatures
        elif signatures:
            *_, (_, _, prefix) = _prefixes(body)
            for signature in signatures:
                self._prefixes[signature].add(prefix)

    def check(self, body: Node, model: str) -> None:
        """Flag the first block that is stale. A signature from elsewhere gets the benefit of the doubt."""
        thinking = body["thinking"] if "thinking" in body else body["additionalModelRequestFields"]["thinking"]
        if not _binds(model) or thinking["block_binding"]["prefix_mismatch_behavior"].text == "drop_block":
            return
        starts: set[bytes] = set()  # A reply began at one of these: a paused turn goes on in the same message.
        for role, block, prefix in _prefixes(body):
            starts = starts if role == "assistant" else set()
            starts.add(prefix)
            signature = _signature(block).text
            if (
                signature in self._prefixes
                and signature not in self._unbound
                and starts.isdisjoint(self._prefixes[signature])
            ):
                block.flag("thinking", f"{block.dotted}: {_STALE}", got=signature)
                return


def _binds(model: str) -> bool:
    claude = claude_of(model)
    return claude is not None and claude.binds_thinking


def _signature(block: Node) -> Node:
    return block["signature"] if block.type == "thinking" else block["reasoningContent"]["reasoningText"]["signature"]


def _prefixes(body: Node) -> Iterator[tuple[str, Node, bytes]]:
    """Give each block with its role and the digest of all before it, and lastly the digest of the whole."""
    tools = [tool for tool in (*body["tools"], *body["toolConfig"]["tools"]) if not tool["defer_loading"]]
    opening = [*map(_written, _blocks(body["system"])), *sorted(map(_written, tools))]
    digest = hashlib.sha256(b"".join(opening))
    for message in body["messages"]:
        role = message["role"].text
        for block in _blocks(message["content"]):
            yield role, block, digest.digest()
            if written := _written(block):
                digest.update(ascii(role).encode() + written)
    yield "", body["messages"], digest.digest()


def _blocks(content: Node) -> list[Node]:
    return [content] if content.text else list(content)


def _written(block: Node) -> bytes:
    """Spell a block or a tool in one way, or as nothing if it is no part of the prefix."""
    if block.type.endswith("thinking") or block.among("reasoningContent cachePoint"):
        return b""
    value = _unmarked(block)
    if block.type == "tool_result":
        value["content"] = [_unmarked(inner) for inner in _blocks(block["content"])]
    return json.dumps(value, sort_keys=True).encode()


def _unmarked(block: Node) -> dict[str, Any]:
    if block.is_text:
        return {"type": "text", "text": block.text}
    return {str(member.key): member.value for member in block.members() if member.key != "cache_control"}
