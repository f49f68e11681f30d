"""A scripted model, so that the chat runs with no key."""

import re
from typing import Any

import turnwire as tw
from turnwire.testing import Call, Reply, ScriptedProvider


def replay() -> tw.Provider:
    return ScriptedProvider(always=lambda request: _reply(request.history[-1]).delay(0.02))


def _reply(last: Any) -> Reply:
    said = tw.text_of(last)
    if last["role"] == "tool":
        return Reply("Then I will leave it as it is." if last["content"][0].get("denied") else "That is done.")
    if order := re.search(r"\b[A-Z]\d+\b", said):
        return Reply("One moment.", Call("refund" if "refund" in said.lower() else "find_order", {"order": order[0]}))
    return Reply(f'You said: {said} I am a replay, so try "Where is order A7?" or "Refund order A7."')
