"""An MCP server's tools as an agent's tools."""

import hashlib
import re
import warnings
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from turnwire.adapters.building.request import present, text_part
from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import dumps, input_of
from turnwire.classification.redaction import redact_text
from turnwire.extras import needs_extra
from turnwire.loop.tools import Approval, Call, Tool, ToolError, secrets_within_reach

with needs_extra("mcp"):
    from mcp import Client, StdioServerParameters, types

MAX_PAGES = 1000
_LONGEST_NAME = 64
_CALL = "turnwire.call"


@asynccontextmanager
async def mcp_tools(
    server: Any, *, prefix: str = "", timeout: float | None = None, approval: Approval = False, trusted: bool = False
) -> AsyncIterator[list[Tool]]:
    """Give an MCP server's tools, for an agent, for as long as the `async with` block lasts.

    Args:
        server: A URL, a command as a list, an `mcp.Client` that is not yet open, or whatever that class takes.
        prefix: Goes before each tool's name, to keep two servers apart.
        timeout: Seconds for one call.
        approval: Whether each call waits for approval, as for `tool`.
        trusted: Whether to believe the server when it says that a tool is read-only or idempotent.
    """
    if isinstance(server, str) and not server.startswith(("http://", "https://")):
        raise ValueError(f"{server!r} is not an HTTP URL. Give a command as a list, such as {server.split()}.")
    if isinstance(server, (list, tuple)):
        command, *args = map(str, server)
        server = StdioServerParameters(command=command, args=args)
    # The client is closed as if all went well, or its task groups would wrap the caller's own exception in a group.
    stack = AsyncExitStack()
    try:
        client, listing = await _connect(stack, server)
        yield [_tool(client, listed, prefix, timeout, approval, trusted) for listed in listing if _is_offered(listed)]
    finally:
        await stack.aclose()


async def _connect(stack: AsyncExitStack, server: Any) -> tuple[Client, list[types.Tool]]:
    if not isinstance(server, Client):
        # Otherwise a request that fails on the network cancels the caller's task, and not only that call.
        server = Client(server, keep_open_on_network_error=isinstance(server, str))
    try:
        client = await stack.enter_async_context(server)
        return client, await _listing(client)
    except Exception as error:
        cause = error
        while isinstance(cause, ExceptionGroup):
            cause = cause.exceptions[0]
        raise ConnectionError(f"Cannot get the tools of the MCP server. {type(cause).__name__}: {cause}") from error


async def _listing(client: Client) -> list[types.Tool]:
    tools: dict[str, types.Tool] = {}
    cursor = None
    for _ in range(MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        # Any string is a cursor. Some servers end with an empty one all the same, and begin again when they get it.
        began_again = cursor == "" and bool(page.tools) and all(tool.name in tools for tool in page.tools)
        is_stuck = cursor == page.next_cursor == "" and not page.tools
        tools |= {tool.name: tool for tool in page.tools}
        if (cursor := page.next_cursor) is None or began_again or is_stuck:
            return list(tools.values())
    raise ValueError(f"The MCP server's list of tools has not ended after {MAX_PAGES:,} pages.")


def _is_offered(listed: types.Tool) -> bool:
    """A tool may be meant only for the server's own user interface, or be callable only as a task."""
    match listed.meta:
        case {"ui": {"visibility": list(audience)}} if "model" not in audience:
            return False
    if listed.execution and listed.execution.task_support == "required":
        warnings.warn(f"The MCP tool {listed.name!r} is left out: it can be called only as a task.", stacklevel=1)
        return False
    return True


def _tool(
    client: Client, listed: types.Tool, prefix: str, timeout: float | None, approval: Approval, trusted: bool
) -> Tool:
    async def call(**arguments: Any) -> list[Json]:
        running: Call | None = arguments.pop(_CALL, None)

        async def report(progress: float, total: float | None, message: str | None) -> None:
            if running:
                running.progress(present(progress=progress, total=total, message=message))

        result = await client.call_tool(listed.name, arguments, progress_callback=report)
        parts = _parts_of(result)
        if result.is_error:  # Servers put their exceptions here.
            secrets = secrets_within_reach(None)
            raise ToolError(
                [text_part(redact_text(part["text"], secrets)) if "text" in part else part for part in parts]
            )
        return parts

    hints = listed.annotations or types.ToolAnnotations()
    tool: Tool = Tool(
        call,
        name=_legal(prefix + listed.name),
        description=listed.description or listed.title or hints.title or "",
        schema=listed.input_schema,
        timeout=timeout,
        approval=approval,
        read_only=trusted and bool(hints.read_only_hint),
        idempotent=trusted and bool(hints.idempotent_hint),
    )
    tool._supplied = {_CALL: Call}
    return tool


def _legal(name: str) -> str:
    """MCP allows names that providers refuse. The digest keeps `a.b` and `a/b` apart."""
    legal = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if legal == name and len(name) <= _LONGEST_NAME:
        return name
    return f"{legal[: _LONGEST_NAME - 7]}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def _parts_of(result: types.CallToolResult) -> list[Json]:
    parts = [_part_of(block) for block in result.content]
    structured = result.structured_content
    if structured is not None and not _is_told(structured, [part["text"] for part in parts if "text" in part]):
        parts.append(text_part(dumps(structured)))
    return parts or [text_part("")]


def _is_told(structured: Any, texts: list[str]) -> bool:
    """Servers repeat structured content as text, and Python's puts a value that is no object under `result`."""
    values = [input_of(text, "complete") for text in texts if text.strip()]
    told = [*texts, *(value for value in values if value is not None), texts, values]
    return structured in values or any(structured == {"result": value} for value in told)


def _part_of(block: types.ContentBlock) -> Json:
    match block:
        case types.TextContent(text=text) | types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text_part(text)
        case types.ImageContent() | types.AudioContent() if block.data:
            return _media(block.data, block.mime_type)
        case types.EmbeddedResource(resource=types.BlobResourceContents() as resource) if resource.blob:
            return _media(resource.blob, resource.mime_type or "application/octet-stream", str(resource.uri))
    return text_part(block.model_dump_json(by_alias=True, exclude_none=True))


def _media(data: str, media_type: str, name: str | None = None) -> Json:
    kind = "image" if media_type.startswith("image/") else "file"
    return present(type=kind, data=data, media_type=media_type, name=name)
