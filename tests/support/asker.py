"""An agent for tests, on the standard library. Its argument is Python, which can use the names below."""

import json
import os
import sys
from http.client import HTTPConnection

MODEL = os.environ["BONSAI_MODEL"]
PROMPT = sys.stdin.read()


def tool(name, **parameters):
    return {"type": "function", "function": {"name": name, "parameters": {"type": "object", **parameters}}}


def post(path, **body):
    gateway = HTTPConnection(os.environ["OPENAI_BASE_URL"].split("/")[2])
    gateway.request(
        "POST", path, json.dumps(body), {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    )
    answer = gateway.getresponse()
    if answer.status != 200:
        sys.exit(f"status {answer.status}")
    return json.load(answer)


def ask(text, model=MODEL, after=(), **body):
    messages = [{"role": "system", "content": "Help."}, {"role": "user", "content": text}, *after]
    return post("/v1/chat/completions", model=model, messages=messages, **body)["choices"][0]["message"]


def embed(texts, model="text-embedding-3-small", **body):
    return [row["embedding"] for row in post("/v1/embeddings", model=model, input=texts, **body)["data"]]


def work(text=PROMPT, model=MODEL):
    """Print each call's arguments, and then the reply."""
    history = []
    while (reply := ask(text, model, history, tools=[tool("note")])).get("tool_calls"):
        (call,) = reply["tool_calls"]
        print(call["function"]["arguments"])
        history += [reply, {"role": "tool", "tool_call_id": call["id"], "content": "noted"}]
    print(reply["content"])


exec(sys.argv[1])
