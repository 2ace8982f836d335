"""The HTTP side of an endpoint: its few paths, and answers passed on as they come."""

import asyncio
from concurrent.futures import Executor
from dataclasses import dataclass, field

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from bonsai_eval.core.provider import Wire
from bonsai_eval.core.text import clip, printable
from bonsai_eval.gateway.formats import SERVED, Served
from bonsai_eval.gateway.handler import Handler
from bonsai_eval.gateway.stream_sender import EVENT_STREAM, StreamSender
from bonsai_eval.gateway.validation import (
    GatewayError,
    check_token,
    headers_to_forward,
    parse_body,
    read_bytes,
)

# Bounds the memory that one agent takes, and how far it can overshoot a token budget.
MOST_REQUESTS_AT_ONCE = 16
_COUNTING_PATHS = ("/v1/messages/count_tokens", "/v1/responses/input_tokens")
_BYTES_PER_TOKEN = 4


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
        request = Request(scope, receive)
        try:
            await self._route(request, send)
        except GatewayError as refusal:
            if request.method == "POST":  # Programs probe with other methods, and go on regardless.
                self._note(refusal)
            response = Response(refusal.body, refusal.status, refusal.headers, "application/json")
            await response(scope, receive, send)
        except ClientDisconnect:
            pass

    def _note(self, refusal: GatewayError) -> None:
        self.handler.last_refusal = clip(printable(str(refusal)), 1000)

    async def _route(self, request: Request, send: Send) -> None:
        scope, path = request.scope, request.scope["path"]
        if self.expired:
            raise GatewayError(401, "the trial is over, and its token has expired")
        for prefix, app in self.mounts.items():
            if f"{path}/".startswith(f"{prefix}/"):
                return await app({**scope, "root_path": prefix}, request.receive, send)
        check_token(request, self.token)
        async with self._slots:
            if request.method == "POST" and path in SERVED:
                return await self._complete(SERVED[path], request, send)
            response = JSONResponse(await self._answer_locally(request, path))
        return await response(scope, request.receive, send)

    async def _answer_locally(self, request: Request, path: str) -> dict[str, object]:
        """These are the same in every mode, so that a replayed agent behaves as the recorded one did."""
        if request.method == "POST" and path in _COUNTING_PATHS:
            body = parse_body(await read_bytes(request), request.headers.get("content-encoding", ""))
            return {"object": "response.input_tokens", "input_tokens": len(str(body)) // _BYTES_PER_TOKEN}
        if request.method == "GET" and path == "/v1/models":
            model = {"id": self.model, "object": "model", "type": "model", "display_name": self.model}
            return {"object": "list", "data": [model], "has_more": False}
        paths = ", ".join(SERVED)
        raise GatewayError(404, f"{request.method} {path} is not served; a model answers POST at {paths}")

    async def _complete(self, served: Served, request: Request, send: Send) -> None:
        """Goes on to the end even if the agent hangs up, since only the end says what was used."""
        data = await read_bytes(request)
        sender = StreamSender(send)

        def answer() -> Response | None:
            body = parse_body(data, request.headers.get("content-encoding", ""))
            query = request.scope["query_string"].decode("latin-1")
            wire = Wire(served.name, body, headers_to_forward(request), query, sender.add)
            content = self.handler.answer(served, wire)
            media_type = EVENT_STREAM if body.get("stream") else "application/json"
            return None if content is None else Response(content, media_type=media_type)

        work = asyncio.get_running_loop().run_in_executor(self.threads, answer)
        await sender.send_until(work)
        try:
            if response := work.result():
                return await response(request.scope, request.receive, send)
        except GatewayError as refusal:
            if not sender.begun and not sender.ending:
                raise
            self._note(refusal)
            if not sender.ending:
                sender.add(refusal.as_event(served.name), ending=True)
        return await sender.finish()
