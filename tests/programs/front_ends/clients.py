"""The real npm clients, run against any URL, and their messages in one form that tests can compare."""

import json
import os
import subprocess
from pathlib import Path

DENIED = "(denied)"
CLOSING = {"ag_ui": {"RUN_FINISHED", "RUN_ERROR"}, "ai_sdk": {"[DONE]"}}


def drive(protocol, url, *steps, session="chat", headers=None, messages=None):
    """Play the steps through one client, `ag_ui` or `ai_sdk`, which starts with `messages`. It blocks.

    A step is `{"say": text}`, `{"answers": [one for each thing waiting]}`, or else a reconnect: a POST from AG-UI, a
    GET of URL/SESSION/stream from the AI SDK. A step's `url` overrides the address, and `leaveAfter` hangs up after
    the first frame that holds that text. `forget` empties the client's messages first.

    Each step's report has `status`, `headers`, `chunks`, `messages`, `waiting` and the client's `errors`. The AI SDK's
    also has `read`, the message that readUIMessageStream makes of the same chunks.
    """
    return drive_many(protocol, {session: url}, *steps, headers=headers, messages=messages)[session]


def drive_many(protocol, urls, *steps, headers=None, messages=None):
    """Play the steps at once through a client for each session, at its URL. Gives each session's reports."""
    chats = [{"session": session, "url": url} for session, url in urls.items()]
    plan = {"chats": chats, "headers": headers or {}, "messages": messages or [], "steps": steps}
    command = ["node", Path(__file__).with_name(f"{protocol}.mjs")]
    env = {"PATH": os.environ["PATH"]}
    run = subprocess.run(command, input=json.dumps(plan), capture_output=True, text=True, env=env, timeout=120)
    assert run.returncode == 0, run.stderr
    reports = dict(zip(urls, json.loads(run.stdout), strict=True))
    for step, report in (pair for each in reports.values() for pair in zip(steps, each, strict=True)):
        if report["status"] == 200:
            assert not report["warnings"], report["warnings"]
            closers = [chunk for chunk in report["chunks"] if chunk["type"] in CLOSING[protocol]]
            last = report["chunks"][-1]
            assert closers == ([] if "leaveAfter" in step else [last]), f"The stream ends with {last}."
    return reports


def transcript(protocol, messages):
    """What a reader sees, as `(role or kind, text)` and `("call", name, input, result)`."""
    return list({"ag_ui": _ag_ui_lines, "ai_sdk": _ai_sdk_lines}[protocol](messages))


def _ag_ui_lines(messages):
    results = {
        message["toolCallId"]: DENIED if message.get("metadata", {}).get("denied") else message["content"]
        for message in messages
        if message["role"] == "tool"
    }
    for message in messages:
        for call in message.get("toolCalls", ()):
            yield "call", call["function"]["name"], _input(call["function"]["arguments"]), results.get(call["id"])
        if message["role"] == "user" and isinstance(message["content"], list):
            yield from (("user", part["text"]) for part in message["content"] if part["type"] == "text")
        elif message["role"] != "tool" and "content" in message:
            yield "subagent" if "subagentRunId" in message else message["role"], message["content"]


def _ai_sdk_lines(messages):
    for message in messages:
        for part in message["parts"]:
            if part["type"] in ("text", "reasoning"):
                yield message["role"] if part["type"] == "text" else "reasoning", part["text"]
            elif part["type"] == "data-subagent":
                yield "subagent", part["data"]["text"]
            elif part["type"].startswith("tool-"):
                name = part["type"].removeprefix("tool-")
                result = DENIED if part["state"] == "output-denied" else part.get("output", part.get("errorText"))
                yield "call", name, part.get("input"), result


def _input(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments
