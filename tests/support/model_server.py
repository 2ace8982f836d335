"""A scripted model on loopback, which speaks all three wire formats and refuses invalid histories.

with ModelServer(Answer(calls=[call("read", path="notes.txt")]), Answer("Done")) as server:
    project.run(task(), flags=live_flags("anthropic"), env=server.env)
"""

import json
import select
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from bonsai_eval.core.messages import Usage
from bonsai_eval.core.provider import Request
from bonsai_eval.models.choice import LiveModel
from bonsai_eval.models.formats import FORMATS
from tests.support.model_rules import CHECKS, Rejected, need
from tests.support.model_streams import STOPS, STREAMS

KEY = "made-up-key-4f9c2a7e"
PROVIDERS = ("anthropic", "openai", "openai-chat")
MODELS = {"anthropic": "claude-sonnet-4-6", "openai": "gpt-6-sol", "openai-chat": "gpt-6-sol"}
PATHS = {"/v1/messages": "anthropic", "/v1/responses": "openai", "/v1/chat/completions": "openai-chat"}
SOME_USAGE = Usage(100, 10)


def live_flags(provider, model=None):
    return ["--mode", "live", "--provider", provider, "--model", model or MODELS[provider]]


def body_for(provider, messages, tools=()):
    """The request that the product would send for these core messages."""
    writer = FORMATS[provider].writer(LiveModel(provider, MODELS[provider]))
    return json.loads(writer.body(Request(messages, tools), "default"))


def check_history(messages, tools=()):
    """Raise Rejected unless all three formats accept these core messages."""
    for provider in PROVIDERS:
        CHECKS[provider](body_for(provider, messages, tools))


@dataclass
class Answer:
    text: str = ""
    calls: Sequence[dict] = ()  # Each has a name, arguments as text, and perhaps an id.
    thinking: str | None = None
    usage: Usage | None = SOME_USAGE
    finish: str | None = None  # `length`, `refusal`, or a stop reason of the format's own.
    delay: float = 0  # Before the first byte.
    headers: dict = field(default_factory=dict)
    status: int = 200
    error: dict | None = None  # The `error` object of a status other than 200.
    raw: bytes | None = None  # A whole body, in place of a stream.
    events: list | None = None  # In place of the events made from the fields above.
    cut: int | None = None  # Send events[:cut], and then do as `ending` says.
    ending: str | dict = "close"  # `close`, `break` the connection, `hang`, or an error object to send.
    gate: threading.Event | None = None  # After its first event, the stream waits for this.


@dataclass
class Received:
    provider: str
    headers: dict
    body: dict
    query: str = ""
    rejected: str | None = None
    hung_up: threading.Event = field(default_factory=threading.Event)  # Set if the client left early.

    @property
    def history(self):
        return self.body["input" if self.provider == "openai" else "messages"]

    @property
    def text(self):
        return json.dumps(self.body, ensure_ascii=False)

    @property
    def turn(self):
        """How many answers this conversation holds already."""
        own = [
            m.get("role") == "assistant" or m.get("type") in ("function_call", "reasoning")
            for m in self.history
        ]
        return sum(now and not before for before, now in zip([False, *own], own, strict=False))


class ModelServer(ThreadingHTTPServer):
    """Gives `answers` in order and repeats the last; or, for many conversations, what `respond` returns."""

    request_queue_size = 256

    def __init__(self, *answers, respond=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answers = list(answers)
        self.respond = respond
        self.requests: list[Received] = []
        self.arrived = threading.Semaphore(0)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.env = {
            "ANTHROPIC_BASE_URL": self.url,
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "ANTHROPIC_API_KEY": KEY,
            "OPENAI_API_KEY": KEY,
            "no_proxy": "127.0.0.1",
        }
        self._lock = threading.Lock()
        self._thought_after = {}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    @property
    def rejections(self):
        return [request.rejected for request in self.requests if request.rejected]

    def answer(self, request):
        """The answer to a request, and its events."""
        with self._lock:
            self.requests.append(request)
            number = len(self.requests)
        self.arrived.release()
        if request.provider == "embeddings":  # `respond` gives the whole body.
            return self.respond(request), []
        try:
            CHECKS[request.provider](request.body)
            self._check_echo(request)
        except Rejected as cause:
            request.rejected = str(cause)
            return Answer(status=400, error={"type": "invalid_request_error", "message": str(cause)}), []
        answer = self.respond(request) if self.respond else self.answers[min(number, len(self.answers)) - 1]
        ids = [call.get("id", f"id_{number}_{at}") for at, call in enumerate(answer.calls)]
        if answer.thinking is not None and ids:
            self._thought_after[ids[0]] = request.history, answer.thinking
        finish = answer.finish or ("tool_calls" if answer.calls else "stop")
        stop = STOPS[request.provider].get(finish, finish)
        events = STREAMS[request.provider](answer, request.body, ids, stop)
        return answer, list(events if answer.events is None else answer.events)

    def _check_echo(self, request):
        """Results that continue an unedited conversation must bring back the thinking behind their calls."""
        for id, (before, thinking) in self._thought_after.copy().items():
            if request.history[: len(before)] == before:
                added = json.dumps(request.history[len(before) :])
                need(json.dumps(id) not in added or json.dumps(thinking) in added, "thinking was not echoed")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            self.close_connection = True

    def do_POST(self):
        length = int(self.headers["content-length"])
        sent = self.rfile.read(length)
        if len(sent) < length:
            raise ConnectionError
        headers = {name.lower(): value for name, value in self.headers.items()}
        path, _, query = self.path.partition("?")
        request = Received((PATHS | {"/v1/embeddings": "embeddings"})[path], headers, json.loads(sent), query)
        answer, events = self.server.answer(request)
        self._wait(request, answer.delay)
        if answer.status != 200 or answer.raw is not None:
            error = answer.error or {"type": "api_error", "message": "scripted failure"}
            body = (
                json.dumps({"type": "error", "error": error}).encode() if answer.raw is None else answer.raw
            )
            self._begin(answer, {"content-type": "application/json", "content-length": len(body)})
            self.wfile.write(body)
        else:
            self._stream(request, answer, events[: answer.cut])

    def _stream(self, request, answer, events):
        self._begin(answer, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        if isinstance(answer.ending, dict):
            flat = request.provider == "openai"
            events.append(
                {**answer.ending, "type": "error"} if flat else {"type": "error", "error": answer.ending}
            )
        chat = request.provider == "openai-chat"
        frames = [("" if chat else f"event: {e['type']}\n") + f"data: {json.dumps(e)}\n\n" for e in events]
        if chat and answer.cut is None:
            frames.append("data: [DONE]\n\n")
        chunks = [b"%x\r\n%b\r\n" % (len(frame), frame.encode()) for frame in frames]
        if answer.gate:
            self.wfile.write(chunks.pop(0))
            answer.gate.wait(60)
        self.wfile.write(b"".join(chunks))
        if answer.ending == "hang":
            self._wait(request, 120)
        if answer.ending in ("hang", "break"):
            raise ConnectionError
        self.wfile.write(b"0\r\n\r\n")

    def _begin(self, answer, headers):
        self.send_response(answer.status)
        for name, value in (headers | answer.headers).items():
            self.send_header(name, value)
        self.end_headers()

    def _wait(self, request, seconds):
        """A client has nothing more to send, so a readable socket means that it has gone."""
        watch = select.poll()
        watch.register(self.connection, select.POLLIN)
        if seconds and watch.poll(seconds * 1000):
            request.hung_up.set()
            raise ConnectionError
