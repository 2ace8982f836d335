"""What the gateway adds to a live request, whether it holds streams up, and how it bears 100 trials.

    python -m benchmarks.gateway_overhead

The model, the gateway and the agents are three processes on loopback. Exits 1 if a target is missed.
"""

import http.client
import json
import multiprocessing
import os
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from bonsai_eval.core.budgets import Budgets
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.messages import Message, ToolCall, ToolSpec, human
from bonsai_eval.core.metrics import attempts_of, totals_of
from bonsai_eval.gateway.gateway import Gateway
from bonsai_eval.gateway.handler import AgentProfile
from bonsai_eval.models.limiter import Limiter
from bonsai_eval.models.live.connect import connect
from bonsai_eval.models.meter import Meter, RunBudget
from bonsai_eval.settings import Settings, choose_model
from tests.support.model_server import MODELS, PATHS, Answer, body_for
from tests.support.model_streams import STOPS, STREAMS

TARGET_MS = 5
REQUESTS, TRIALS, TURNS, TURN_SECONDS = 300, 100, 5, 1.0
ANSWER = Answer("word " * 100, [{"name": "read", "arguments": '{"path": "a"}'}])


class Model(BaseHTTPRequestHandler):
    """Streams one answer, spread over the seconds that the request's `x-seconds` header asks for."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    frames: dict[str, list[bytes]] = {}  # noqa: RUF012

    def log_message(self, *arguments):
        pass

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        frames = self.frames[self.path]
        for frame in frames:
            if seconds := float(self.headers["x-seconds"]):
                time.sleep(seconds / len(frames))
            stamped = b": %f\n%b" % (time.time(), frame)
            self.wfile.write(b"%x\r\n%b\r\n" % (len(stamped), stamped))
        self.wfile.write(b"0\r\n\r\n")


def serve_model(port):
    for path, wire in PATHS.items():
        events = STREAMS[wire](
            ANSWER, conversation(wire, 0), ["c"], STOPS[wire].get("tool_calls", "tool_calls")
        )
        Model.frames[path] = [f"data: {json.dumps(event)}\n\n".encode() for event in events]
    ThreadingHTTPServer.request_queue_size = 256
    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    port.send(server.server_port)
    server.serve_forever()


def conversation(wire, turns):
    messages = [Message("system", "rule " * 2000), human("Go.")]
    for turn in range(turns):
        call = ToolCall(f"c{turn}", "read", '{"path": "a"}')
        messages += [
            Message("assistant", "", (call,)),
            Message("tool", f"line {turn} " * 250, call_id=call.id),
        ]
    return body_for(wire, messages, [ToolSpec(f"t{n}", "help " * 200, {"type": "object"}) for n in range(10)])


class Client:
    def __init__(self, url, token, path, body):
        self.connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=60)
        self.token, self.path, self.body = token, path, body

    def ask(self, seconds=0):
        """The request's milliseconds, and those that each event took from the model."""
        started = time.perf_counter()
        self.connection.request(
            "POST", self.path, self.body, {"x-api-key": self.token, "x-seconds": str(seconds)}
        )
        response = self.connection.getresponse()
        assert response.status == 200, response.read()
        lags = [1000 * (time.time() - float(line[2:])) for line in response if line.startswith(b": ")]
        response.read()
        return 1000 * (time.perf_counter() - started), lags


def compare(direct, through, path, body):
    clients = [Client(*place, path, body) for place in (direct, through)]
    pairs = [[client.ask()[0] for client in clients] for _ in range(REQUESTS)]
    straight, routed = map(statistics.median, zip(*pairs, strict=True))
    return straight, routed, statistics.median(clients[1].ask(TURN_SECONDS)[1])


def crowd(places, path, body):
    def trial(place):
        client = Client(*place, path, body)
        for _ in range(TURNS):
            client.ask(TURN_SECONDS)

    started = time.perf_counter()
    with ThreadPoolExecutor(len(places)) as pool:
        list(pool.map(trial, places))
    return time.perf_counter() - started


def measure(wire, path, url, agents):
    events, direct = [], (url, "none")
    body = json.dumps(conversation(wire, 15)).encode()
    with ExitStack() as stack:
        model = choose_model(Settings(), provider=wire, model=MODELS[wire])
        connection = stack.enter_context(closing(connect(model)))
        gateway, run_budget = stack.enter_context(closing(Gateway())), RunBudget(limiter=Limiter())

        def open_endpoint():
            meter = Meter(connection.provider(), Budgets(), events.append, run_budget)
            endpoint = stack.enter_context(gateway.endpoint(meter, AgentProfile(), model.model))
            stack.enter_context(endpoint.serving(CancelToken()))
            return endpoint.url, endpoint.token

        place, cpu_before = open_endpoint(), time.process_time()
        straight, routed, lag = agents.submit(compare, direct, place, path, body).result()
        cpu = 1000 * (time.process_time() - cpu_before) / REQUESTS
        events.clear()
        alone = agents.submit(crowd, [direct] * TRIALS, path, body).result()
        crowded = agents.submit(crowd, [open_endpoint() for _ in range(TRIALS)], path, body).result()
    assert totals_of(attempts_of(events)).prompt_tokens == TRIALS * TURNS * ANSWER.usage.prompt_tokens
    print(
        f"{wire:12} {len(body) // 1000} kB: {straight:.2f} ms direct, {routed - straight:+.2f} ms added, "
        f"{cpu:.2f} ms of CPU; "
        f"an event arrives in {lag:.2f} ms; {TRIALS} trials: {crowded:.2f} s, {crowded / alone:.2f}x direct"
    )
    return max(routed - straight, lag) < TARGET_MS


def main():
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    model = context.Process(target=serve_model, args=(theirs,), daemon=True)
    model.start()
    url = f"http://127.0.0.1:{ours.recv()}"
    os.environ |= {"ANTHROPIC_BASE_URL": url, "OPENAI_BASE_URL": f"{url}/v1", "no_proxy": "127.0.0.1"}
    os.environ |= dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY"), "made-up-key")
    with ProcessPoolExecutor(1, context) as agents:
        met = [measure(wire, path, url, agents) for path, wire in PATHS.items()]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
