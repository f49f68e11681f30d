"""Seeded random sequences of all that a user can do in a chat, through the real `Chat` and `HttpAgent`.

After each step the client's messages equal the server's history, and the model saw nothing that the page does not show.
`TURNWIRE_CHAT_SEED` picks other sequences.
"""

import asyncio
import json
import os
import random
import sys
from collections import Counter, defaultdict
from itertools import count
from pathlib import Path

import pytest

from tests.host.support import TOKEN, Site
from tests.programs.front_ends.clients import DENIED, transcript
from turnwire.blocks.events import NOT_RUN
from turnwire.testing import Call, Reasoning, ReplayServer, Reply

pytestmark = pytest.mark.programs

HERE = Path(__file__).with_name("front_ends")
SEED = int(os.environ.get("TURNWIRE_CHAT_SEED", "0"))
CHATS, LIVES, STEPS = 6, 3, 15
"""Chats of each protocol, lives of the host, and steps of each chat in each life."""
PLANS = ["talk", "note", "pay", "theme", "fail", "note fail", "pay fail", "theme fail", "note pay theme"]
NO_THEME = "There is no such theme."


class Model:
    """Follows the plan in the user's last message, `CHAT NUMBER STEP...`. A failure or a stall happens once."""

    def __init__(self):
        self.numbers, self.spent, self.asked = count(), set(), defaultdict(list)

    def __call__(self, request):
        parts = [part | {"role": each["role"]} for each in request.json["messages"] for part in each["content"]]
        last = max(place for place, part in enumerate(parts) if (part["role"], part["type"]) == ("user", "text"))
        chat, _, *plan = (text := parts[last]["text"]).split()
        self.asked[chat].append(parts)
        called, number = {part.get("name") for part in parts[last:]}, next(self.numbers)
        for step in plan:
            if step in ("note", "pay", "theme") and step not in called:
                return Reply(f"Calling {number}.", Call(step, {"key": f"key-{number}"}))
            if step in ("fail", "stall") and text not in self.spent:
                self.spent.add(text)
                reply = Reply(f"Half {number} {stall_of(text)} lost.")
                return reply.cut(stall_of(text)) if step == "fail" else reply.stall(stall_of(text))
        return Reply(Reasoning("Hm."), f"Answer {number}.")


def stall_of(text):
    return f"<{text.split()[1]}>"


class Clients:
    """The one process that holds every chat's client."""

    def __init__(self, process):
        self.process, self.reports = process, defaultdict(asyncio.Queue)

    async def read(self):
        async for line in self.process.stdout:
            self.reports[(report := json.loads(line))["chat"]].put_nowait(report)

    async def take(self, chat, action):
        self.process.stdin.write(json.dumps({"chat": chat, **action}).encode() + b"\n")
        report = await asyncio.wait_for(self.reports[chat].get(), 30)
        assert "crash" not in report, report["crash"]
        return report


class User:
    def __init__(self, protocol, seed, clients, site, model):
        self.protocol, self.clients, self.site, self.model = protocol, clients, site, model
        self.chat = f"{protocol}-{seed}"
        self.random, self.numbers, self.steps = random.Random(self.chat), count(), []
        self.report, self.stored = {"messages": []}, {"waiting": [], "failure": None}
        self.failed_approval = None

    def words(self, plan=None):
        return f"{self.chat} {next(self.numbers)} {plan or self.random.choice(PLANS)}"

    @property
    def seen(self):
        return transcript(self.protocol, self.report["messages"])

    @property
    def own_ids(self):
        return [message["id"] for message in self.report["messages"] if message["role"] == "user"]

    async def do(self, verb, **fields):
        self.steps.append((verb, fields))
        self.report = await self.clients.take(self.chat, {"verb": verb, **fields})
        if (verb, self.protocol) == ("answer", "ai_sdk") and self.report["error"]:
            self.failed_approval = self.report["messages"][-1]["id"]
        for parts in self.model.asked.pop(self.chat, ()):
            shown = {line[1].strip() if line[0] != "call" else line[2]["key"] for line in self.seen}
            given = {part["text"].strip() if "text" in part else part.get("input", {}).get("key") for part in parts}
            assert given - {None} <= shown, self.steps

    async def check(self):
        """Compare the page with the stored history, and with what a reload would give."""
        self.stored = (await self.site.get(f"/sessions/{self.chat}", params={"limit": 1000})).json()
        route = self.protocol.replace("_", "-")
        reloaded = (await self.site.get(f"/{route}/{self.chat}/messages")).json()["messages"]
        history = list(lines_of(self.stored["messages"], self.protocol))
        assert transcript(self.protocol, reloaded) == history, self.steps
        if self.protocol == "ai_sdk":  # It cannot be told that a new message denied a call of an earlier one.
            assert list(map(unless_not_run, self.seen)) == list(map(unless_not_run, history)), self.steps
            assert [each["id"] for each in self.report["messages"]] == [each["id"] for each in reloaded], self.steps
            if not self.is_stopped:
                assert failure_in(self.report["messages"][-1]) == failure_in(reloaded[-1]), self.steps
        else:
            assert self.seen == history, self.steps
        assert self.own_ids == [each["id"] for each in self.stored["messages"] if each["role"] == "user"]
        assert len({each["id"] for each in reloaded}) == len(reloaded)
        if error := self.report["error"]:
            assert (self.stored["failure"] or {"code": "no failure"})["code"] in error, (error, self.steps)

    @property
    def is_stopped(self):
        return (self.stored["failure"] or {}).get("code") == "ABORTED"

    async def step(self):
        choices = [self.send, self.stop, self.send_offline]
        choices += [self.edit, self.regenerate, self.reload, self.type_on] if self.own_ids else []
        choices += [self.retry] * 8 if self.stored["failure"] else []
        kinds = {item["kind"] for item in self.stored["waiting"]}
        choices += [self.approve, self.deny] * 5 if "approval" in kinds else []
        choices += [self.run_tool] * 10 if "result" in kinds else []
        await self.take(self.random.choice([self.send, *choices]))

    async def take(self, step):
        self.steps.append((step.__name__, None))
        await step()
        await self.check()

    async def try_again(self):
        """Once an approval's request has failed, the AI SDK aims each `sendMessage()` at that message."""
        is_misaimed = self.failed_approval in [message["id"] for message in self.report["messages"][:-1]]
        await self.do(self.random.choice(["regenerate"] + ["retry"] * (not is_misaimed)), id=self.own_ids[-1])

    async def send(self):
        await self.do("send", text=self.words())

    async def send_offline(self):
        await self.do("send", text=self.words(), offline=True)
        assert "fetch" in self.report["error"]
        await self.try_again()

    async def type_on(self):
        """A request is lost, and the user sends a new message in place of a retry."""
        verb, id = self.random.choice(["send", "edit", "regenerate"]), self.random.choice(self.own_ids[-3:])
        if (verb, id, self.protocol) == ("regenerate", self.own_ids[-1], "ai_sdk"):
            verb = "edit"  # The host cannot tell that from a stop before the reply began, which must not be refused.
        await self.do(verb, id=id, offline=True, **({} if verb == "regenerate" else {"text": self.words()}))
        await self.do("send", text=self.words("talk"))
        if self.report["error"]:
            assert (verb != "send", "STALE_TURN" in self.report["error"]) == (True, True), self.steps
        await self.do("reload")

    async def stall(self):
        text = self.words(self.random.choice(["stall", "note stall"]))
        await self.do("send", text=text, until=stall_of(text))

    async def stop(self):
        await self.stall()
        await self.do("stop")
        await self.random.choice([lambda: self.do("abort"), self.send, self.send, self.edit])()

    async def edit(self):
        await self.do("edit", id=self.random.choice(self.own_ids[-3:]), text=self.words())

    async def regenerate(self):
        await self.do("regenerate", id=self.random.choice(self.own_ids[-3:]))

    async def retry(self):
        calls, ran = [line for line in self.seen if line[0] == "call"], self.report["ran"]
        await self.try_again()
        assert [line for line in self.seen if line[0] == "call"] == calls, self.steps
        assert (self.seen[-1][1][:6], self.report["ran"]) == ("Answer", ran), self.steps

    async def approve(self):
        await self.do("answer", approved=True)

    async def deny(self):
        await self.do("answer", approved=False, reason="Too dear")
        assert [line[3] for line in self.seen if line[1] == "pay"][-1] == DENIED

    async def run_tool(self):
        await self.do("runTool", fails=(fails := self.random.random() < 0.3))
        assert ([line[3] for line in self.seen if line[1] == "theme"][-1] == NO_THEME) == fails

    async def reload(self):
        await self.do("reload")
        if self.random.random() < 0.5:
            await self.do("reconnect")

    async def come_back(self):
        await self.do("settle")
        assert self.report["error"]
        await self.random.choice([lambda: self.do("reconnect"), self.reload, self.retry])()

    async def play(self):
        for _ in range(STEPS):
            await self.step()


def lines_of(history, protocol):
    """The stored history as a transcript, by a way that shares nothing with the encoders."""
    parts = [part | {"role": message["role"]} for message in history for part in message["content"]]
    results = {part["block"]: part for part in parts if part["type"] == "tool_result"}
    for part in parts:
        if part["type"] == "tool_call":
            result = results.get(part["block"], {"text": None})
            value = json.loads(result["text"]) if result.get("is_json") and protocol == "ai_sdk" else result["text"]
            yield "call", part["name"], part["input"], DENIED if result.get("denied") else value
        elif part["type"] != "tool_result":
            yield part["role"] if part["type"] == "text" else part["type"], part["text"]


def unless_not_run(line):
    return (*line[:3], None) if line[-1] == NOT_RUN else line


def failure_in(message):
    return (message.get("metadata") or {}).get("failure")


async def test_the_page_the_history_and_the_model_agree_after_every_step(program, stack, tmp_path):
    program("node_modules/@ag-ui/client"), program("node_modules/ai")
    upstream = stack.enter_context(ReplayServer(always=(model := Model()), strict=True))
    runs = Counter()

    async def end(process):
        if process.returncode is None:
            process.kill()
        await process.wait()

    async def spawn(*command):
        pipes = dict.fromkeys(("stdin", "stdout"), asyncio.subprocess.PIPE)
        env = {"PATH": os.environ["PATH"]}
        process = await asyncio.create_subprocess_exec(*command, cwd=tmp_path, env=env, limit=2**24, **pipes)
        stack.push_async_callback(end, process)
        return process

    async def start_host(port):
        host = await spawn(sys.executable, "-P", HERE / "killable.py", upstream.url, port, TOKEN)
        site = await stack.enter_async_context(Site((await host.stdout.readline()).decode().strip()))
        await site.becomes("ready")
        return host, site

    async def kill(host):
        await end(host)
        runs.update((await host.stdout.read()).split())

    host, site = await start_host("0")
    clients = Clients(await spawn("node", HERE / "pages.mjs", site.url, TOKEN))
    stack.callback(asyncio.create_task(clients.read()).cancel)
    seeds = range(SEED * CHATS, (SEED + 1) * CHATS)
    users = [User(protocol, seed, clients, site, model) for protocol in ("ai_sdk", "ag_ui") for seed in seeds]
    await asyncio.gather(*(user.play() for user in users))
    for _ in range(LIVES - 1):
        await asyncio.gather(*(user.stall() for user in users))
        await kill(host)
        host, site = await start_host(site.url.rpartition(":")[2])
        for user in users:
            user.site = site
        await asyncio.gather(*(user.take(user.come_back) for user in users))
        await asyncio.gather(*(user.play() for user in users))
    await kill(host)

    assert set(runs.values()) == {1}
    assert not [request.findings for request in upstream.requests if request.findings]
    for protocol in ("ai_sdk", "ag_ui"):
        taken = {name for user in users if user.protocol == protocol for name, _ in user.steps}
        assert taken >= {
            "send_offline",
            "stop",
            "retry",
            "regenerate",
            "edit",
            "approve",
            "deny",
            "run_tool",
            "reload",
            "type_on",
        }
