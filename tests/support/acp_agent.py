"""An ACP agent that behaves as its argument says. A prompt that is JSON lists tool calls to ask about."""

import json
import os
import sys
import time
import urllib.request

HOW = sys.argv[1]
heard, logged_in = [], False


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def receive():
    heard.append(json.loads(sys.stdin.readline()))
    return heard[-1]


def update(kind, /, **keys):
    send(method="session/update", params={"sessionId": "s", "update": {"sessionUpdate": kind, **keys}})


def say(text):
    update("agent_message_chunk", content={"type": "text", "text": text})


def ask_model(text):
    messages = [{"role": "system", "content": "Work."}, {"role": "user", "content": text}]
    body = json.dumps({"stream": True, "messages": messages}).encode()
    url, key = os.environ["OPENAI_BASE_URL"] + "/chat/completions", os.environ["OPENAI_API_KEY"]
    with urllib.request.urlopen(urllib.request.Request(url, body, {"x-api-key": key})) as answer:
        chunks = [json.loads(line[5:]) for line in answer if line.startswith(b"data: {")]
    return "".join(each["delta"].get("content") or "" for chunk in chunks for each in chunk["choices"])


def permitted(id, call):
    update("tool_call", toolCallId=id, title="a call", **call)
    if HOW == "never_asks":
        return update("tool_call_update", toolCallId=id, status="completed")
    kinds = ("allow_always", "allow_once", "reject_once")
    options = [{"optionId": kind, "name": kind, "kind": kind} for kind in kinds]
    params = {"sessionId": "s", "toolCall": {"toolCallId": id}, "options": options}
    send(id=id, method="session/request_permission", params=params)
    return receive()["result"]["outcome"]["optionId"]


def turn(text):
    try:
        reply = ask_model(text)
    except OSError:
        return "cancelled" if receive()["method"] == "session/cancel" else "end_turn"
    if HOW == "mute":
        time.sleep(3600)
    if text.startswith("["):
        say("Let me see.")
        reply = " ".join([str(permitted(str(at), call)) for at, call in enumerate(json.loads(text))])
    if text == "Repeat.":
        send(id="x", method="fs/read_text_file", params={})
        receive()
        reply = json.dumps(heard)
    say(reply[:2])
    say(reply[2:])
    return "max_tokens" if HOW == "cut_off" else "end_turn"


if HOW == "dies":
    sys.exit("no such flag")
if HOW == "chatty":
    print("Welcome!", flush=True)
while HOW == "floods":
    print("x" * 2**20, end="")
if HOW == "silent":
    time.sleep(3600)
while True:
    request = receive()
    method, result = request["method"], {}
    if method == "initialize":
        way = "browser" if HOW == "login" else "openai-api-key"
        result = {"protocolVersion": 7 if HOW == "newer" else 1, "authMethods": [{"id": way, "name": way}]}
    elif method == "authenticate":
        logged_in = True
    elif not logged_in:
        send(id=request["id"], error={"code": -32000, "message": "Authentication required"})
        continue
    elif method == "session/new":
        result = {"sessionId": "s", "modes": {"currentModeId": "auto", "availableModes": [{"id": "default"}]}}
    elif method == "session/prompt":
        result = {"stopReason": turn(request["params"]["prompt"][0]["text"])}
    send(id=request["id"], result=result)
