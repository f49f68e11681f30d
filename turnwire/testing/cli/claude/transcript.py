"""A fake `claude`'s conversation, kept so that it can be resumed, and saved where the SDKs' session functions read."""

import re
from pathlib import Path

from turnwire.adapters.agent_cli.settings import read_settings, read_text
from turnwire.blocks.events import Json
from turnwire.testing.cli.arguments import Rejected
from turnwire.testing.cli.memory import FakeMemory
from turnwire.testing.wires.framing import TIMESTAMP, encode, serial_in


class Transcript:
    def __init__(self, memory: FakeMemory, cwd: str, config: Path | None, *, persists: bool) -> None:
        """Without `config`, conversations are only in the fake's memory. Unless it `persists`, this one is not kept."""
        self._memory, self._cwd, self._persists = memory, cwd, persists
        self._folder = config and config / "projects" / re.sub("[^a-zA-Z0-9]", "-", cwd)[:200]
        self.entries: list[Json] = []
        self.unmirrored: list[Json] = []
        """The entries that a client with a session store has yet to be sent."""
        self._saved_as: str | None = None

    def path(self, conversation: str) -> Path | None:
        return self._folder and self._folder / f"{Path(conversation).name}.jsonl"

    def exists(self, conversation: str) -> bool:
        path = self.path(conversation)
        return conversation in self._memory.conversations or bool(path and path.exists())

    def last_serial(self) -> int:
        """The number of the last script in it, which another fake may have played."""
        return max((serial_in(str(entry["uuid"])) for entry in self.entries), default=0)

    def load(self, conversation: str) -> bool:
        """Take up an earlier conversation's entries, and say whether there was one."""
        if saved := (path := self.path(conversation)) and read_text(path):
            self.entries = [entry for entry in map(read_settings, saved.split("\n")) if "uuid" in entry]
        elif kept := self._memory.conversations.get(conversation):
            self.entries = list(kept.entries)
        else:
            return False
        self._saved_as = conversation
        return True

    def keep_until(self, last: str, dropped_turn: str | None) -> None:
        """Forget what came after the entry `last`. With `dropped_turn`, that must be one turn: that prompt's."""
        ids = [entry["uuid"] for entry in self.entries]
        if last not in ids:
            raise Rejected(f"No message found with message.uuid of: {last}")
        self.entries, dropped = self.entries[: ids.index(last) + 1], self.entries[ids.index(last) + 1 :]
        if dropped_turn is not None and dropped and [e["uuid"] for e in dropped if "promptId" in e] != [dropped_turn]:
            why = f"resuming at {last} would discard entries not attributable to turn {dropped_turn}"
            raise Rejected(f"Resume rejected by --resume-drops-turn: {why}")

    def add(self, conversation: str, frame: Json, **fields: str) -> None:
        parent = self.entries[-1]["uuid"] if self.entries else None
        entry = {"uuid": frame.get("uuid")} | fields
        if self._folder:  # Resuming needs only the ids, and a fake may run for days.
            entry |= {"type": frame["type"], "message": frame.get("message"), "parentUuid": parent}
            entry |= {"isSidechain": False, "timestamp": TIMESTAMP, "cwd": self._cwd}
        self.entries.append(entry)
        if not self._persists:
            return
        self._memory.keep(conversation, self._cwd).entries = self.entries
        is_new, self._saved_as = conversation != self._saved_as, conversation
        if path := self.path(conversation):
            unsaved = [each | {"sessionId": conversation} for each in self.entries[0 if is_new else -1 :]]
            self.unmirrored += unsaved
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb" if is_new else "ab") as file:
                file.writelines(encode(each) + b"\n" for each in unsaved)
