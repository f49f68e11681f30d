"""Reuse of what earlier requests spelled of a history, so that a request builds little more than what is new.

A long history is cut into passages, each from one reply to just before another. A passage that comes again is kept as
JSON, beside a snapshot of its messages. While the snapshot matches, the builder is given a `Seam` in its place, and the
JSON is put where that seam comes out. Whatever has a bearing beyond its own passage is never kept, but built each time.
"""

import marshal
from collections import OrderedDict
from collections.abc import Callable, Iterator
from hashlib import sha256
from itertools import count, pairwise
from threading import Lock
from typing import Any, NamedTuple

from msgspec import Raw

from turnwire.adapters.building.history import Claims, Divided, Seam
from turnwire.adapters.building.request import Request, changed
from turnwire.adapters.models.info import UNKNOWN
from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import encode
from turnwire.blocks.messages import Message

LONG, SHORT = 128, 16
"""The lengths of a passage, in messages. Long ones cost less to look up, and short ones leave less to build."""
MAX_PASSAGE_BYTES = 256 * 2**10
MAX_BYTES = 8 * 2**20
"""For the JSON and the snapshots of one passage, and of all."""
MAX_SEEN = 4096
"""How many passages it remembers having seen. It holds no text of these."""
MAX_LEARNT = 8
"""How many passages one request adds, so that it never holds a large history twice."""
PATIENCE = 32
"""How many times a passage that could not be kept is passed over, before it is tried again."""

_CONVERSATION = ("messages", "input", "contents")
_ID_BYTES, _OWN_BYTES = 200, 1500
"""About what a claimed id takes, and a passage's own objects."""


class _Passage(NamedTuple):
    key: int
    setting: object
    snapshot: bytes
    claims: Claims
    spelled: Raw | None = None
    """Its messages in the wire's form, with commas between them."""

    @property
    def size(self) -> int:
        ids = sum(map(len, self.claims.values()))
        return len(self.spelled or b"") + len(self.snapshot) + _ID_BYTES * ids + _OWN_BYTES


class _Sighting(NamedTuple):
    request: int
    """The number of the latest request that held the passage."""
    waits: int = 0
    """How many more times it is to be passed over."""


_Found = tuple[int, int, _Passage]
"""A passage, after the places at which it starts and ends."""


class Passages:
    """The passages that one provider has spelled. Any thread may use it."""

    def __init__(self) -> None:
        # Both start with the least recently used. A kept passage has the number of its latest request beside it.
        self._kept: OrderedDict[int, tuple[_Passage, int]] = OrderedDict()
        self._seen: OrderedDict[int, _Sighting] = OrderedDict()
        self._requests = count()
        self._lock = Lock()
        self.size = 0

    def __reduce__(self) -> tuple[type["Passages"], tuple[()]]:
        """A deep copy or a pickle of a provider holds nobody's conversation."""
        return Passages, ()

    def body(self, request: Request, build: Callable[[Request], Json], reader: object) -> Json:
        """What `build(request)` gives, for encoding only: runs of its messages are JSON already.

        `reader` stands for whatever else `build` goes by, such as the model.
        """
        history = request.history
        if type(history) is not list or len(history) <= SHORT or request.is_stored or request.info is UNKNOWN:
            return build(request)
        found: list[_Found] = []
        now = next(self._requests)
        try:
            if found := list(self._find(history, _setting(request, reader), now)):
                return self._spliced(request, build, found, now)
        except Exception:  # A whole build either does without the passages, or says what is wrong, and where.
            for *_, passage in found:
                self._give_up(passage.key)
        return build(request)

    def _find(self, history: list[Message], setting: tuple[Any, ...], now: int) -> Iterator[_Found]:
        """The passages of this history that are kept, or are now to be."""
        kind = hash(setting[0])
        if not self._see(_key(history, 0, SHORT, ~kind), now):  # Most histories that are new here never come again.
            return
        limit, asked = _last_end(history), _last_asked(history)
        mark, start, room = 0, _cut(history, 1), MAX_LEARNT
        while max(start, mark + SHORT) <= limit:
            for length in (SHORT,) if mark % LONG or mark + LONG > limit else (LONG, SHORT):
                end = _cut(history, max(start, mark + length))
                # Claude's request depends on how its reply to the user's last message began.
                if not start < end <= limit or start - 1 <= asked < end:
                    continue
                key = _key(history, start, end, kind)
                passage = self._recall(key, history[start:end], setting, now)
                if not passage and room and (passage := self._admit(key, history[start:end], setting, now)):
                    room -= 1
                if passage:
                    yield start, end, passage
                    break
            mark, start = mark + length, end

    def _recall(self, key: int, messages: list[Message], setting: object, now: int) -> _Passage | None:
        """The passage that is kept for exactly these messages."""
        with self._lock:
            if key not in self._kept:
                return None
            self._kept[key] = (passage := self._kept[key][0]), now
            self._kept.move_to_end(key)
        if passage.setting == setting and (snapshot := _snapshot(messages)):
            if snapshot == passage.snapshot:
                return passage
            # A snapshot also says which objects are shared, so a copy's may differ. Version 2 is slower, but does not.
            if marshal.dumps(messages, 2) == marshal.dumps(marshal.loads(passage.snapshot), 2):
                self._keep(passage._replace(snapshot=snapshot), now)
                return passage
        with self._lock:
            self._forget(key)
        return None

    def _admit(self, key: int, messages: list[Message], setting: object, now: int) -> _Passage | None:
        """A passage to be spelled and kept, if these messages have come before and are worth their room."""
        if not (seen := self._see(key, now)) or seen.waits:
            return None
        with self._lock:
            # With more conversations than fit, each would else push out the one that is needed next.
            if self.size + MAX_PASSAGE_BYTES > MAX_BYTES and next(iter(self._kept.values()))[1] >= seen.request:
                return None
        if _is_self_contained(messages) and (snapshot := _snapshot(messages)):
            return _Passage(key, setting, snapshot, {})
        self._give_up(key)
        return None

    def _spliced(self, request: Request, build: Callable[[Request], Json], found: list[_Found], now: int) -> Json:
        """Build all but the kept passages, put those in, and keep the new ones. Raises if that cannot be done."""
        history, passages = request.history, {}
        divided = Divided(history[: found[0][0]])
        for (start, end, passage), following in zip(found, [*(each[0] for each in found[1:]), None], strict=True):
            seam = Seam.at(start, None if passage.spelled else history[start:end], passage.claims)
            passages[seam.role] = passage
            divided.seams += [seam] if end == following else [seam, Seam.at(end, history[end:following], {})]
        body = build(changed(request, history=divided))
        field = next(field for field in _CONVERSATION if field in body)
        items = body[field]
        roles = [item.get("role") for item in items]
        places = [roles.index(seam.role) for seam in divided.seams]
        spliced = items[: places[0]]
        for place, following in zip(places, [*places[1:], None], strict=True):
            if not (known := passages.get(roles[place])):
                spliced += items[place + 1 : following]
                continue
            if not known.spelled:
                known = known._replace(spelled=Raw(encode(items[place + 1 : following])[1:-1]))
                self._keep(known, now)
            spliced.append(known.spelled)
        return {**body, field: spliced}

    def _keep(self, passage: _Passage, now: int) -> None:
        if passage.size > MAX_PASSAGE_BYTES:
            self._give_up(passage.key)
            return
        with self._lock:
            self._forget(passage.key)
            self._seen.pop(passage.key, None)
            self._kept[passage.key] = passage, now
            self.size += passage.size
            while self.size > MAX_BYTES:
                self._forget(next(iter(self._kept)))

    def _see(self, key: int, now: int, waits: int = 0) -> _Sighting | None:
        """Note that a passage has come, and give what was noted of it before."""
        with self._lock:
            seen = self._seen.pop(key, None)
            self._seen[key] = _Sighting(now, max(waits, seen.waits - 1 if seen else 0))
            if len(self._seen) > MAX_SEEN:
                self._seen.popitem(last=False)
        return seen

    def _give_up(self, key: int) -> None:
        self._see(key, 0, PATIENCE)
        with self._lock:
            self._forget(key)

    def _forget(self, key: int) -> None:
        if kept := self._kept.pop(key, None):
            self.size -= kept[0].size


def _setting(request: Request, reader: object) -> tuple[Any, ...]:
    """All that a message's spelling depends on, apart from the history. The first item can be hashed."""
    names = sha256(repr([tool.name for tool in request.tools]).encode()).digest()  # Each passage holds its setting.
    # Without tools, Converse takes calls only as text.
    own_tools = ((request.extra_body or {}).get("toolConfig") or {}).get("tools")
    offers = bool(request.native_tools), bool(own_tools), request.tool_choice == "none"
    return (reader, names, offers, bool(request.cache)), request.info


def _key(history: list[Message], start: int, end: int, kind: int) -> int:
    """A hash that tells most passages apart, at a cost that their size does not change. It proves nothing."""
    signs: list[object] = [kind, start, end]
    for place in (start, (start + end) // 2 | 1, end - 2, end - 1):
        said: Any = history[place]["content"]
        if said and type(said) is not str:
            said = said[-1].get("block") or said[-1].get("id") or said[-1].get("text")
        signs.append(said[:64] + said[-64:] if said else None)
    return hash(tuple(signs))


def _snapshot(messages: list[Message]) -> bytes | None:
    """Bytes that only equal messages give: unlike `==` or JSON, they tell 1 from True, and keep types and order."""
    try:
        return marshal.dumps(messages)
    except ValueError:  # A subclass, such as an enum, which may spell itself in any way.
        return None


def _is_self_contained(messages: list[Any]) -> bool:
    """Whether these messages are small, and no wire's spelling of any other depends on them, or theirs on it."""
    for message, following in pairwise(messages):
        # "Continue." may be put after such a reply. It opens a turn, by whose start Claude's whole request is built.
        is_unanswered = not (following["role"] == "user" and _speaks(following))
        if message["role"] == "assistant" and is_unanswered and not _calls(message):
            return False
    size = 0
    for message in messages:
        if message["role"] == "system" or "container" in (message.get("native") or ()):
            return False
        if isinstance(content := message["content"], str):
            size += len(content)
            continue
        for part in content:
            if part["type"] in ("image", "file", "native") or part.get("parts") or "cache" in part:
                return False
            native = part["native"] if isinstance(part.get("native"), dict) else {}
            # The provider's own calls, and those that its code made, are spelled by how their turn stands.
            if part.get("executor") == "provider" or "tool_id" in (native.get("caller") or ()):
                return False
            if "cache_control" in native:
                return False
            size += len(part.get("text") or "") + len(part.get("shown") or "")
    return 2 * size <= MAX_PASSAGE_BYTES


def _cut(history: list[Message], place: int) -> int:
    """The first place from this one at which the history can be cut, or else its length."""
    while place < len(history) and not _is_cut(history, place):
        place += 1
    return place


def _is_cut(history: list[Message], place: int) -> bool:
    """Whether every wire starts a message of the model's here, right after one of the user's or after results."""
    if history[place]["role"] != "assistant":
        return False
    before = place - 1
    while before and history[before]["role"] == "tool":
        before -= 1
    if before == place - 1:
        is_prompted = history[before]["role"] == "user" and _speaks(history[before])
    else:
        is_prompted = history[before]["role"] == "assistant" and _calls(history[before])
    return is_prompted and (_calls(history[place]) or _speaks(history[place]))


def _speaks(message: Any) -> bool:
    if isinstance(content := message["content"], str):
        return bool(content) and not content.isspace()
    for part in content:
        if part["type"] in ("image", "file") or (
            part["type"] == "text" and part["text"] and not part["text"].isspace()
        ):
            return True
    return False


def _calls(message: Any) -> bool:
    """Whether it has a call that is sure to be sent, and to be followed by a result."""
    for part in () if isinstance(content := message["content"], str) else content:
        if part["type"] == "tool_call" and part.get("executor") != "provider" and part.get("status") != "cut":
            return True
    return False


def _last_end(history: list[Message]) -> int:
    """Where passages must end, so that the last two prompts, which take the marks of `cache=`, are built."""
    cuts = 0
    for place in range(len(history) - 1, 0, -1):
        if _is_cut(history, place) and (cuts := cuts + 1) == 3:
            return place
    return 0


def _last_asked(history: list[Message]) -> int:
    """The place of the user's last message, or -1."""
    for place in range(len(history) - 1, -1, -1):
        if history[place]["role"] == "user" and _speaks(history[place]):
            return place
    return -1
