"""An agent for tests, on the standard library: each scripted call runs as a shell command."""

import json
import os
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path

memory = Path.home() / "messages.json"
messages = json.loads(memory.read_text()) if "--continue" in sys.argv else []
messages.append({"role": "user", "content": sys.stdin.read()})
tools = [{"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}]
headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "Content-Type": "application/json"}
shown = ""
while True:
    gateway = HTTPConnection(os.environ["OPENAI_BASE_URL"].split("/")[2])
    body = json.dumps({"model": "any", "messages": messages, "tools": tools})
    gateway.request("POST", "/v1/chat/completions", body, headers)
    reply = json.load(gateway.getresponse())["choices"][0]["message"]
    messages.append(reply)
    if not reply.get("tool_calls"):
        break
    for call in reply["tool_calls"]:
        command = json.loads(call["function"]["arguments"])["command"]
        output = subprocess.getoutput(command)
        shown += f"{output}\n"
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
memory.write_text(json.dumps(messages))
print(shown + reply["content"])
