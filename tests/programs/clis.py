"""A real `codex` or `gemini` binary with its loopback server, for the tests of both."""

import json
from dataclasses import dataclass

import turnwire as tw
from turnwire.testing import Call, ReplayServer, Reply, check_events

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
IMAGE = {"type": "image", "data": PNG, "media_type": "image/png"}


@tw.tool
def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Rain in {city}."


async def run(agent, prompt="Hi", **options):
    async with agent.turn(prompt, **options) as turn:
        events = [event async for event in turn]
        check_events(events)
        return await turn.outcome(), events


def of_type(events, kind):
    return [event for event in events if event.type == kind]


def texts(events, kind):
    return [event.text for event in of_type(events, kind)]


@dataclass
class Rig:
    cli: object
    server: ReplayServer

    def provider(self, **options):
        where = {"binary": self.cli.binary, "cwd": self.cli.cwd, "env": self.cli.env, "inherit_env": False}
        return tw.provider(self.spec, **where | {"args": self.args} | options)

    def agent(self, **options):
        return tw.Agent(self.provider(), **{"tools": [weather]} | options)

    def forecast(self, city="Oslo"):
        return Call(self.prefix + "weather", {"city": city})

    @property
    def body(self):
        return self.server.requests[-1].json

    @property
    def sent(self):
        return json.dumps(self.body)


class Codex(Rig):
    program, spec, prefix = "codex", "codex:", ""
    args = ("-c", 'approval_policy="on-request"', "-c", "features.plugins=false")
    config = ".codex/config.toml"
    api_path = "/v1"

    def shell(self, command):
        """A reply that runs a command for which the CLI has to ask."""
        return Reply(Call("exec_command", {"cmd": command, "sandbox_permissions": "require_escalated"}))

    @property
    def answers_sent(self):
        """The assistant's text in the last request. A recap would be in a user's message instead."""
        return [
            part["text"] for item in self.body["input"] if item.get("role") == "assistant" for part in item["content"]
        ]


class Gemini(Rig):
    program, spec, prefix = "gemini", "gemini-cli:gemini-3.1-pro-preview", "mcp_turnwire_"
    args = ()
    config = ".gemini/settings.json"
    api_path = ""

    def shell(self, command):
        return Reply(Call("run_shell_command", {"command": command}))

    @property
    def answers_sent(self):
        replies = [content["parts"] for content in self.body["contents"] if content["role"] == "model"]
        return [part["text"] for parts in replies for part in parts if part.get("text")]


class Claude(Rig):
    program, spec, prefix = "claude", "claude-cli:", "mcp__turnwire__"
    args = ()

    def shell(self, command):
        return Reply(Call("Bash", {"command": command}))

    @property
    def answers_sent(self):
        replies = [message["content"] for message in self.body["messages"] if message["role"] == "assistant"]
        return [block["text"] for content in replies for block in content if block["type"] == "text"]
