"""claude-agent-sdk: `query`, its assistant messages and its result."""

from claude_agent_sdk import (
    AssistantMessage,
    ClaudeAgentOptions,
    Message,
    ResultMessage,
    TextBlock,
    ThinkingBlock,
    ToolUseBlock,
    query,
)

from benchmarks.fidelity.peers import PROMPT
from benchmarks.fidelity.reading import Call, Reading


async def ask(dialect: str, address: str) -> list[Message]:
    return [message async for message in query(prompt=PROMPT, options=ClaudeAgentOptions(cli_path=address))]


def reading(dialect: str, messages: list[Message]) -> Reading:
    results = [message for message in messages if isinstance(message, ResultMessage)]
    if not results or results[-1].is_error:
        return Reading(failure="the result is an error" if results else "no result")
    blocks = [block for message in messages if _is_the_models(message) for block in message.content]
    return Reading(
        text="".join(block.text for block in blocks if isinstance(block, TextBlock)),
        reasoning="".join(block.thinking for block in blocks if isinstance(block, ThinkingBlock)),
        calls=[Call(block.id, block.name, block.input) for block in blocks if isinstance(block, ToolUseBlock)],
    )


def _is_the_models(message: Message) -> bool:
    """The SDK marks a subagent's messages and the CLI's own, so a caller can leave them out."""
    return isinstance(message, AssistantMessage) and not message.parent_tool_use_id and message.model != "<synthetic>"
