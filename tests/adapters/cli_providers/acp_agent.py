"""An ACP agent with only what the protocol requires. Its argument holds its answers, and it echoes what it is sent."""

import json
import subprocess
import sys

answers = {"initialize": {"protocolVersion": 1, "agentCapabilities": {}}, "session/new": {"sessionId": "s"}}
answers |= json.loads(sys.argv[1])
heard = []


def send(**fields):
    print(json.dumps({"jsonrpc": "2.0", **fields}), flush=True)


def update(kind, **fields):
    send(method="session/update", params={"sessionId": "s", "update": {"sessionUpdate": kind, **fields}})


def call(server):
    update("tool_call", toolCallId="c", title="Looking it up", status="in_progress", rawInput={"city": "Oslo"})
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
    request["params"] = {"name": "weather", "arguments": {"city": "Oslo"}}
    env, pipes = {each["name"]: each["value"] for each in server["env"]}, subprocess.PIPE
    with subprocess.Popen([server["command"], *server["args"]], env=env, stdin=pipes, stdout=pipes, text=True) as mcp:
        print(json.dumps(request), file=mcp.stdin, flush=True)
        [content] = json.loads(mcp.stdout.readline())["result"]["content"]
    update("tool_call_update", toolCallId="c", status="completed", content=[{"type": "content", "content": content}])
    heard.append(["result", content["text"]])


for message in map(json.loads, sys.stdin):
    method, params = message["method"], message["params"]
    heard.append([method, params])
    if method == "session/prompt":
        for server in heard[1][1]["mcpServers"]:
            call(server)
        update("agent_message_chunk", content={"type": "text", "text": json.dumps(heard[1:])})
    send(id=message["id"], result=answers.get(method, {"stopReason": "end_turn"} if method == "session/prompt" else {}))
