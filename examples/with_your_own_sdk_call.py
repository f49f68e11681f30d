"""Exact events from a request that the anthropic package makes: python examples/with_your_own_sdk_call.py"""

import anthropic

from turnwire.integrations.responses import events_of
from turnwire.testing import ReplayServer

with (
    ReplayServer("Yes, take an umbrella.") as server,
    anthropic.Anthropic(base_url=server.url, api_key="test") as client,
):
    messages = [{"role": "user", "content": "Rain in Oslo?"}]
    for event in events_of(client.messages.create(model="m", max_tokens=99, messages=messages, stream=True)):
        if event.type == "text.end":
            print(event.text)
