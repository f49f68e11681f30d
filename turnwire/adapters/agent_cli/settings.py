"""A request's settings, read the same way for every CLI."""

import re

from turnwire.adapters.request import Request
from turnwire.blocks.messages import parts_of


def check(request: Request, cli: str, lacking: dict[str, bool]) -> None:
    """Refuse what the CLI would silently ignore or change. `lacking` says which of its own gaps the request meets."""
    lacking = {
        "temperature": request.temperature is not None,
        f"tool_choice={request.tool_choice!r}": request.tool_choice not in (None, "auto"),
        "tools in a wire's own form": bool(request.native_tools),
        "reasoning other than an effort or a number of tokens": isinstance(request.reasoning, dict),
        **lacking,
    }
    if given := [name for name, is_given in lacking.items() if is_given]:
        raise ValueError(f"The {cli} CLI cannot honour {' or '.join(given)}.")
    for tool in request.tools:
        if not re.fullmatch(r"[A-Za-z0-9_-]+", tool.name):
            raise ValueError(f"The {cli} CLI would rename the tool {tool.name!r}. Use only letters, digits, _ and -.")


def body_settings(request: Request) -> dict[str, bool]:
    """The gaps of a CLI that lets nobody shape its HTTP requests."""
    return {
        "max_tokens": request.max_tokens is not None,
        "extra_body": bool(request.extra_body),
        "extra_headers": bool(request.extra_headers),
    }


def system_text(request: Request) -> str:
    """The request's own, then that of the history's system messages."""
    in_history = (part for message in request.history if message["role"] == "system" for part in parts_of(message))
    texts = [request.system, *(part["text"] for part in in_history if part["type"] == "text")]
    return "\n\n".join(filter(None, texts))


def option(flag: str, value: object) -> list[str]:
    """A flag with a value that stays a value, even if it looks like another flag."""
    return [f"{flag}={value}"] if str(value).startswith("-") else [flag, str(value)]
