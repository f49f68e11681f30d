"""A request's settings, and a CLI's own settings and files, read the same way for every CLI."""

import json
import os
import re
import shutil
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from turnwire.adapters.building.request import Request
from turnwire.blocks.events import Json
from turnwire.blocks.messages import parts_of

_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)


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


def values_of(args: Sequence[str], *flags: str) -> list[str]:
    """The value of each `--flag value` and `--flag=value`."""
    pairs = zip((argument.partition("=") for argument in args), [*args[1:], ""], strict=False)
    return [value if equals else following for (flag, equals, value), following in pairs if flag in flags]


def home_of(env: Mapping[str, str]) -> Path:
    return Path(env.get("HOME") or Path.home()).resolve()


def read_text(path: Path) -> str:
    """A regular file's text, or else nothing: an untrusted folder may hold a pipe or a link to a device."""
    with suppress(OSError):
        if os.path.isfile(path):
            return path.read_text("utf-8-sig", errors="replace")
    return ""


def delete_all(paths: Iterable[Path]) -> None:
    """Delete files and folders. A link goes itself, and is not followed."""
    for path in list(paths):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


class GrowingFile:
    """A file of records that a CLI adds to as it runs. Each record ends with `ending`."""

    def __init__(self, path: Path, ending: bytes) -> None:
        self.path, self._ending = path, ending
        self._offset = 0

    def new_records(self) -> list[bytes]:
        """The whole records since the last call. There are none while the file cannot be read."""
        with suppress(OSError):
            if self.path.stat().st_size > self._offset:
                with self.path.open("rb") as file:
                    file.seek(self._offset)
                    *whole, unfinished = file.read().split(self._ending)
                    self._offset = file.tell() - len(unfinished)
                return [record + self._ending for record in whole]
        return []


def read_settings(source: Path | str) -> Json:
    """The settings in a TOML or JSON file, or in JSON text. A CLI reports or ignores those that are broken."""
    text = source if isinstance(source, str) else read_text(source)
    with suppress(ValueError, RecursionError):
        if isinstance(source, Path) and source.suffix == ".toml":
            return tomllib.loads(text)
        try:
            settings = json.loads(text)
        except ValueError:
            settings = json.loads(_STRING_OR_COMMENT.sub(r"\1", text))
        if isinstance(settings, dict):
            return settings
    return {}


def setting(settings: Any, *keys: str) -> Any:
    """The value under these keys, or None."""
    for key in keys:
        settings = settings.get(key) if isinstance(settings, dict) else None
    return settings
