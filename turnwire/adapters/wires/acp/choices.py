"""A conversation's model and mode. The protocol has two ways to offer each: config options, and an older one."""

import re
from typing import NamedTuple

from turnwire.blocks.events import Json

_LOOSE = re.compile(r"(?i)yolo|bypass|auto|accept|full|allow|danger|smart")
_ASKING = ("default", "ask", "manual", "approve", "agent", "read-only")


class Switch(NamedTuple):
    method: str
    params: Json


class Choice(NamedTuple):
    category: str
    current: str | None
    offered: list[str]
    option: str | None = None
    """The id of its config option."""

    def change_to(self, wanted: str) -> Switch | None:
        """The request that chooses this value, if one is needed. Raises ValueError."""
        value = next((each for each in self.offered if wanted in (each, _short(each))), None)
        if wanted == self.current or (value and value == self.current):
            return None
        if not value:
            offered = (
                f"It offers {', '.join(map(_short, self.offered[:20]))}" if self.offered else "It offers no choice"
            )
            raise ValueError(f"The CLI has no {self.category} {wanted!r}. {offered}.")
        if self.option:
            return Switch("session/set_config_option", {"configId": self.option, "value": value})
        return Switch(f"session/set_{self.category}", {f"{self.category}Id": value})


def choice_of(opened: Json, category: str) -> Choice:
    """What the answer to `session/new` offers, for a category such as `model` or `mode`."""
    for option in opened.get("configOptions") or ():
        if category in (option.get("category"), option.get("id")):
            values = [each["value"] for group in option.get("options", ()) for each in group.get("options", [group])]
            return Choice(category, option.get("currentValue"), values, option["id"])
    older, word = opened.get(f"{category}s") or {}, category.title()
    values = [each.get("id") or each["modelId"] for each in older.get(f"available{word}s") or ()]
    return Choice(category, older.get(f"current{word}Id"), values)


def asking_mode(opened: Json) -> str | None:
    """The mode to change to, if the name of the present one says that it does not ask. Raises ValueError."""
    modes = choice_of(opened, "mode")
    if not _LOOSE.search(_short(modes.current or "")):
        return None
    if mode := next((name for name in _ASKING if name in map(_short, modes.offered)), None):
        return mode
    offered = ", ".join(map(_short, modes.offered))
    raise ValueError(f"The CLI starts in the mode {modes.current!r}, which may not ask. Pass mode= one of: {offered}.")


def _short(id: str) -> str:
    """Copilot's modes are URLs."""
    return id.rpartition("#")[2]
