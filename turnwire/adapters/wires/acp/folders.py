"""An agent's settings for a folder: which of the folder's files would take effect, and whether it is trusted."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from turnwire.adapters.agent_cli.settings import read_settings, values_of
from turnwire.blocks.events import Json
from turnwire.classification.failure import Failure, provider_failure


def found_from(folder: Path, names: Collection[str], *homes: Path) -> Iterator[Path]:
    """The files and folders of these names that lie in the folder or above it, other than in a home."""
    places = (place for place in (folder, *folder.parents) if place not in homes)
    return filter(_holds_anything, (place / name for place in places for name in names))


def is_trusted_by(file: Path, folder: Path) -> bool:
    """By Gemini's or Qwen Code's `trustedFolders.json`. The longest rule that covers the folder counts."""
    for path, level in sorted(read_settings(file).items(), key=lambda rule: -len(rule[0])):
        if folder.is_relative_to(os.path.realpath(Path(path).parent if level == "TRUST_PARENT" else path)):
            return level in ("TRUST_FOLDER", "TRUST_PARENT")
    return False


def named_mode(args: Sequence[str]) -> str | None:
    """The mode that the caller's arguments choose, on Gemini or Qwen Code."""
    is_yolo = not {"--yolo", "-y"}.isdisjoint(args)
    return "yolo" if is_yolo else next(reversed(values_of(args, "--approval-mode")), None)


def needs_trust(cli: str, obeyed: Path) -> Failure:
    message = f"The {cli} CLI would let {obeyed} run commands. If you trust it, pass trust_folder=True."
    return provider_failure("PROVIDER_PERMISSION", message)


def tools_need_trust(cli: str, folder: Path, obeyed: Path | None, option: str) -> Failure:
    return provider_failure(
        "PROVIDER_PERMISSION",
        f"The {cli} CLI takes the agent's tools only in a trusted folder, and trust in {folder} would let "
        f"{obeyed} run commands. If you trust it, pass {option} or say so in the CLI.",
    )


def merged(layers: Iterable[Json]) -> Json:
    """Settings laid over each other. Lists are joined."""
    whole: Json = {}
    for key, value in (item for layer in layers for item in layer.items()):
        match whole.get(key), value:
            case dict(earlier), dict():
                whole[key] = merged([earlier, value])
            case list(earlier), list():
                whole[key] = [*earlier, *value]
            case _:
                whole[key] = value
    return whole


def _holds_anything(path: Path) -> bool:
    """An empty folder does not count. Codex leaves those behind, in /tmp too, when it is stopped in a command."""
    with suppress(OSError):
        return any(path.iterdir())
    return os.path.lexists(path)
