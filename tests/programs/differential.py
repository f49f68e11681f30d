"""Bare clients of the CLIs' protocols, which note all that a program could act on."""

import json
import os
import subprocess
from dataclasses import dataclass, field

ALLOW = {"behavior": "allow"}
SERVER = {"name": "sky", "version": "1"}
MCP = {
    "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": SERVER},
    "tools/list": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ("weather", "erase")]},
    "tools/call": {"content": [{"type": "text", "text": "Rain."}]},
}
RESULT = "subtype is_error num_turns result stop_reason terminal_reason structured_output origin"
HOOK = "hook_event_name tool_name tool_input permission_mode prompt stop_hook_active last_assistant_message"
TOOLS = {"Bash", "Edit", "Read", "Write", "WebFetch", "mcp__sky__weather", "mcp__sky__erase"}


@dataclass
class Scene:
    scripts: list
    flags: str = ""
    inputs: tuple = ("Go",)
    """Prompts and control requests. Each is sent when the one before has been answered."""
    answers: list = field(default_factory=list)
    """For the requests for permission, in order. Later ones are allowed, and an exception is a client's error."""
    hooks: dict = field(default_factory=dict)
    """For `Event` or `Event:matcher`, the outputs in order. None is never answered."""
    files: dict = field(default_factory=dict)
    greeting: dict = field(default_factory=dict)
    exact: bool = True
    """False where the real program words a denial from its reading of a shell command."""


def picked(source, names):
    return {name: source.get(name) for name in names.split()}


class Client:
    """What it has `seen` is by topic. The real program overlaps calls, so only the order within a topic is compared."""

    def __init__(self, scene):
        self.scene, self.inputs, self.answers = scene, list(scene.inputs), list(scene.answers)
        self.outputs = {name: list(outputs) for name, outputs in scene.hooks.items()}
        self.seen, self.calls, self.sessions = {}, {}, []

    def play(self, program, cwd, flags):
        for name, text in self.scene.files.items():
            (cwd / name).parent.mkdir(parents=True, exist_ok=True)
            (cwd / name).write_text(text)
        argv = [program, "--input-format", "stream-json", "--output-format", "stream-json", "--verbose", *flags]
        env = {"PATH": os.environ["PATH"], "HOME": str(cwd.parent / "home")}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(argv, cwd=cwd, env=env, text=True, **pipes) as self.process:
            hooks = {}
            for name, outputs in self.outputs.items():
                event, _, matcher = name.partition(":")
                limit = {"timeout": 0.2} if None in outputs else {}
                hooks.setdefault(event, []).append({"matcher": matcher or None, "hookCallbackIds": [name]} | limit)
            self.send({"subtype": "initialize", "hooks": hooks} | self.scene.greeting)
            for line in self.process.stdout:
                self.read(json.loads(line.replace(str(cwd.parent), "")))
        return self.seen | {"exit": self.process.returncode}

    def say(self, frame):
        try:
            os.write(self.process.stdin.fileno(), json.dumps(frame).encode() + b"\n")
        except (BrokenPipeError, ValueError):
            self.inputs.clear()

    def send(self, given):
        if isinstance(given, str):
            given = {"message": {"role": "user", "content": given}}
        is_prompt = "message" in given
        self.say(
            {"type": "user"} | given if is_prompt else {"type": "control_request", "request_id": "r", "request": given}
        )

    def note(self, topic, *facts):
        self.seen.setdefault(topic, []).append(facts)

    def call(self, call_id):
        return f"call {self.calls.setdefault(call_id, len(self.calls))}"

    def read(self, frame):
        match frame:
            case {"type": "control_request", "request": request}:
                self.answer(frame["request_id"], request)
            case {"type": "control_response", "response": response}:
                self.note(
                    "control", response["subtype"], response.get("error"), response.get("response", {}).get("mode")
                )
            case {"subtype": "init"}:
                self.sessions += [frame["session_id"]]
                tools, servers = sorted(TOOLS & set(frame["tools"])), [each["name"] for each in frame["mcp_servers"]]
                setup = picked(frame, "cwd permissionMode output_style"), sorted(frame["agents"]), tools, servers
                self.note("init", self.sessions.index(frame["session_id"]), *setup)
            case {"subtype": "permission_denied"}:
                self.note(self.call(frame["tool_use_id"]), "denied")
            case {"type": "assistant" | "user", "message": {"content": list(blocks)}}:
                for block in blocks:
                    self.read_block(frame["type"], block)
            case {"type": "result"}:
                denials = [(self.call(each["tool_use_id"]), each["tool_input"]) for each in frame["permission_denials"]]
                self.note("turn", picked(frame, RESULT), sorted(denials), frame["usage"]["input_tokens"] > 0)
            case {"type": "conversation_reset"}:
                self.note("turn", "reset")
        if frame["type"] in ("result", "control_response"):
            self.send(self.inputs.pop(0)) if self.inputs else self.process.stdin.close()

    def read_block(self, role, block):
        if block["type"] == "tool_use":
            self.note(self.call(block["id"]), block["name"])
        elif block["type"] == "tool_result":
            content = block["content"] if self.scene.exact else None
            if isinstance(content, str):
                content = content.split(" IMPORTANT:")[0].split(" (file state")[0]  # Advice that is for the model.
            self.note(self.call(block["tool_use_id"]), bool(block.get("is_error")), content)
        else:
            self.note("turn", role, block.get("text") or block.get("thinking"))

    def answer(self, request_id, request):
        match request:
            case {"subtype": "can_use_tool"}:
                self.note(self.call(request["tool_use_id"]), "asked", request["tool_name"], request["input"])
                answer = self.answers.pop(0) if self.answers else ALLOW
            case {"subtype": "hook_callback", "input": details, "callback_id": name}:
                topic = self.call(details["tool_use_id"]) if "tool_use_id" in details else "turn"
                self.note(topic, name, picked(details, HOOK))
                answer = self.outputs[name].pop(0) if self.outputs[name] else {}
            case {"subtype": "mcp_message", "message": message}:
                if params := message["method"] == "tools/call" and message["params"]:
                    self.note(self.call(params["_meta"]["claudecode/toolUseId"]), params["name"], params["arguments"])
                reply = {"jsonrpc": "2.0", "id": message.get("id"), "result": MCP.get(message["method"], {})}
                answer = {"mcp_response": reply}
        if answer is not None:
            outcome = {"subtype": "success", "response": answer}
            if isinstance(answer, Exception):
                outcome = {"subtype": "error", "error": str(answer)}
            self.say({"type": "control_response", "response": outcome | {"request_id": request_id}})


class RpcClient(subprocess.Popen):
    """For `codex app-server` and ACP. Calling it sends a request, and gives the result."""

    def __init__(self, argv, cwd):
        super().__init__(argv, cwd=cwd, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.cwd, self.seen, self.places = str(cwd), [], {}

    def __call__(self, method, until=None, **params):
        print(
            json.dumps({"jsonrpc": "2.0", "id": method, "method": method, "params": params}),
            file=self.stdin,
            flush=True,
        )
        for frame in map(json.loads, self.stdout):
            match frame.get("params"):
                case {"threadId": place, "delta": text} | {"sessionId": place, "update": {"content": {"text": text}}}:
                    self.seen.append(("text", self.places.setdefault(place, len(self.places)), text))
                case {"turn": {"status": status}}:
                    self.seen.append((frame["method"], status))
            if frame.get("id") == method:
                result = frame.get("result", {})
                self.seen.append((method, frame.get("error", {}).get("code"), result.get("stopReason")))
            if (frame.get("method") == until) if until else (frame.get("id") == method):
                return result
        raise AssertionError(f"The program exited before it had dealt with {method}.")
