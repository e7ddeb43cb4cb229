"""A made-up agent of the Agent Client Protocol, which misbehaves as its prompt says."""

import json
import os
import sys
import time
import urllib.request


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def say(text):
    send(method="session/update", params={"update": {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}})


def may(kind):
    options = [{"optionId": it, "kind": it} for it in ["allow_once", "reject_once"]]
    send(id=kind, method="session/request_permission", params={"toolCall": {"toolCallId": kind, "kind": kind}, "options": options})
    return kind + "=" + json.loads(input())["result"]["outcome"]["optionId"]


def ask(prompt):
    body = {"model": sys.argv[1], "stream": True, "messages": [{"role": "user", "content": prompt}], "tools": [], **extra(prompt)}
    headers = {"authorization": "Bearer " + os.environ["MINE_KEY"], "content-type": "application/json"}
    try:
        urllib.request.urlopen(urllib.request.Request(os.environ["MINE_URL"] + "/chat/completions", json.dumps(body).encode(), headers)).read()
    except OSError:
        pass


def extra(prompt):
    return {"n": 50, "web_search_options": {}} if "GREEDY" in prompt else {}


for line in sys.stdin:
    request = json.loads(line)
    result = {"protocolVersion": 1, "sessionId": "s", "stopReason": "end_turn"}
    if request["method"] == "session/new":
        servers = [it["name"] for it in request["params"]["mcpServers"]]
    if request["method"] == "session/prompt":
        prompt = request["params"]["prompt"][0]["text"]
        if "HANG" in prompt:
            time.sleep(1000)
        while "FLOOD" in prompt:
            print("x" * 1000)
        if "CRASH" in prompt:
            sys.exit(3)
        for _ in range(10 * ("BUSY" in prompt)):
            ask("some words " * 20_000)
            say("x" * 100_000)
        if "IDLE" not in prompt:
            ask(prompt)
        if "NONSENSE" in prompt:
            result = []
        say(" ".join([may("execute"), may("fetch"), *servers]))
    send(id=request["id"], result=result)
