"""A small coding agent on the openai SDK. It takes a task on stdin, and prints its answer."""

import json
import os
import subprocess
import sys
from pathlib import Path

from openai import OpenAI

INSTRUCTIONS = "You are a careful programmer. Do the task in the current folder, then say what you did."


def read(path):
    """Return a file's text."""
    return Path(path).read_text()


def write(path, content):
    """Create or replace a file."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(content)
    return f"Wrote {path}."


def bash(command):
    """Run a shell command."""
    done = subprocess.run(command, shell=True, capture_output=True, text=True, timeout=60)
    return f"exit code {done.returncode}\n{done.stdout}{done.stderr}"


def describe(tool):
    names = tool.__code__.co_varnames[: tool.__code__.co_argcount]
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in names}, "required": names}
    return {
        "type": "function",
        "function": {"name": tool.__name__, "description": tool.__doc__, "parameters": schema},
    }


tools = {tool.__name__: tool for tool in (read, write, bash)}
client = OpenAI()
messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": sys.stdin.read()}]
while True:
    completion = client.chat.completions.create(
        model=os.environ.get("MODEL", "gpt-6-sol"),
        messages=messages,
        tools=list(map(describe, tools.values())),
    )
    reply = completion.choices[0].message
    messages.append(reply)
    if not reply.tool_calls:
        print(reply.content)
        break
    for call in reply.tool_calls:
        try:
            result = tools[call.function.name](**json.loads(call.function.arguments))
        except Exception as error:
            result = f"Error: {error!r}"
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
