"""The ASGI app of one endpoint: its routes, and streaming an answer to the agent as it arrives."""

import asyncio
import json
from collections import deque
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from bonsai_eval.core.provider import Wire
from bonsai_eval.core.text import clip, printable
from bonsai_eval.gateway.handler import Handler
from bonsai_eval.gateway.validation import (
    GatewayError,
    check_token,
    headers_to_forward,
    parse_body,
    query_to_forward,
    read_bytes,
)
from bonsai_eval.models.formats import FORMATS
from bonsai_eval.models.formats.base import error_body

# Bounds the memory that one agent takes, and how far it can overshoot a token budget.
MOST_REQUESTS_AT_ONCE = 16
_BYTES_PER_TOKEN = 4
_EVENT_STREAM = "text/event-stream"


@dataclass
class EndpointApp:
    handler: Handler
    token: str
    model: str
    threads: Executor
    mounts: dict[str, ASGIApp] = field(default_factory=dict)
    expired: bool = False
    _slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(MOST_REQUESTS_AT_ONCE))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, self.handler.reached = Request(scope, receive), True
        try:
            await self._route(request, send)
        except GatewayError as error:
            if request.method == "POST":  # Programs probe with other methods, and go on regardless.
                self._note(error)
            await _error_response(error, scope["path"])(scope, receive, send)
        except ClientDisconnect:
            pass

    def _note(self, error: GatewayError) -> None:
        self.handler.last_refusal = clip(printable(str(error)), 1000)

    async def _route(self, request: Request, send: Send) -> None:
        scope, path = request.scope, request.scope["path"]
        if self.expired:
            raise GatewayError(401, "the trial is over, and its token has expired")
        for prefix, app in self.mounts.items():
            if f"{path}/".startswith(f"{prefix}/"):
                return await app({**scope, "root_path": prefix}, request.receive, send)
        check_token(request, self.token)
        async with self._slots:
            if request.method == "POST" and (name := _format_at(path)):
                return await self._complete(name, request, send)
            response = JSONResponse(await self._answer_locally(request, path))
        return await response(scope, request.receive, send)

    async def _answer_locally(self, request: Request, path: str) -> dict[str, object]:
        """Answer without the provider, in every mode, so that a replay sees what the recording saw."""
        counter = next((format for format in FORMATS.values() if format.counts(path)), None)
        if request.method == "POST" and counter:
            body = parse_body(await read_bytes(request), request.headers.get("content-encoding", ""))
            return counter.render_count(len(str(body)) // _BYTES_PER_TOKEN)
        if request.method == "GET" and path == "/v1/models":
            model = {"id": self.model, "object": "model", "type": "model", "display_name": self.model}
            return {"object": "list", "data": [model], "has_more": False}
        paths = ", ".join(format.route for format in FORMATS.values())
        raise GatewayError(404, f"{request.method} {path} is not served; a model answers POST at {paths}")

    async def _complete(self, name: str, request: Request, send: Send) -> None:
        """Read the answer to its end even if the agent disconnects, since the usage comes last."""
        data = await read_bytes(request)
        format, sender = FORMATS[name], _StreamSender(send)

        def answer() -> Response | None:
            body = parse_body(data, request.headers.get("content-encoding", ""))
            query = query_to_forward(request)
            wire = Wire(name, body, headers_to_forward(request), query, sender.add, request.scope["path"])
            content = self.handler.answer(wire)
            media_type = _EVENT_STREAM if format.wants_stream(wire) else "application/json"
            return None if content is None else Response(content, media_type=media_type)

        work = asyncio.get_running_loop().run_in_executor(self.threads, answer)
        await sender.send_until(work)
        try:
            if response := work.result():
                return await response(request.scope, request.receive, send)
        except GatewayError as error:
            if not sender.begun and not sender.ending:
                raise
            self._note(error)
            if not sender.ending:
                sender.add(format.render_error_event(error.status, error.message), ending=True)
        return await sender.finish()


def _format_at(path: str) -> str | None:
    return next((name for name, format in FORMATS.items() if format.serves(path)), None)


def _error_response(error: GatewayError, path: str) -> Response:
    render = FORMATS[name].render_error if (name := _format_at(path)) else error_body
    body = error.body or json.dumps(render(error.status, error.message))
    return Response(body, error.status, error.headers, "application/json")


class _StreamSender:
    """Carries a stream's events from the provider's thread to the agent.

    It holds back the last events until the reply is recorded, or the agent's next request could come first.
    """

    def __init__(self, send: Send) -> None:
        self._send = send
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[bytes] = deque()
        self._woken = asyncio.Event()
        self.begun = False
        self.ending = bytearray()

    def add(self, events: bytes, ending: bool) -> None:
        """Called from the provider's thread. Events that arrive together leave in one write."""
        if ending:
            self.ending += events
            return
        self._waiting.append(events)
        if len(self._waiting) == 1:
            self._loop.call_soon_threadsafe(self._woken.set)

    async def send_until(self, work: asyncio.Future[Any]) -> None:
        work.add_done_callback(lambda _: self._woken.set())
        while self._waiting or not work.done():
            if self._waiting:
                await self._write(
                    b"".join(self._waiting.popleft() for _ in range(len(self._waiting))), more=True
                )
            else:
                await self._woken.wait()
                self._woken.clear()

    async def finish(self) -> None:
        await self._write(bytes(self.ending), more=False)

    async def _write(self, events: bytes, *, more: bool) -> None:
        if not self.begun:
            self.begun = True
            headers = [(b"content-type", _EVENT_STREAM.encode()), (b"cache-control", b"no-cache")]
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        await self._send({"type": "http.response.body", "body": events, "more_body": more})
