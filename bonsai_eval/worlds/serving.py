"""A trial's world over HTTP: MCP at `/mcp`, and plain JSON at `/operations`."""

import hmac
import json
from collections.abc import Callable, Mapping

from anyio import to_thread
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from bonsai_eval.core.world import CallStatus, Result
from bonsai_eval.worlds.definition import Operation
from bonsai_eval.worlds.step import MAX_ARGUMENT_CHARS

_CODES: dict[CallStatus, int] = {"succeeded": 200, "invalid": 400, "refused": 409, "crashed": 500}


class WorldApp:
    def __init__(
        self, operations: Mapping[str, Operation], call: Callable[[str, str], Result], token: str
    ) -> None:
        self._operations, self._call = operations, call
        self._authorization = f"Bearer {token}".encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        path = scope["path"].removeprefix(scope.get("root_path", "")).rstrip("/")
        if not hmac.compare_digest(dict(scope["headers"]).get(b"authorization", b""), self._authorization):
            await _error(401, "send the header `Authorization: Bearer $BONSAI_WORLD_TOKEN`")(
                scope, receive, send
            )
        elif path == "/mcp":
            from bonsai_eval.worlds.mcp import serve_mcp  # The SDK takes a second to import.

            await serve_mcp(self._operations, self._call, scope, receive, send)
        else:
            await (await self._plain(Request(scope, receive), path))(scope, receive, send)

    async def _plain(self, request: Request, path: str) -> Response:
        if request.method == "GET" and path == "/operations":
            return JSONResponse({"operations": [each.summary() for each in self._operations.values()]})
        if request.method != "POST" or not path.startswith("/operations/"):
            return _error(404, "use GET /operations, POST /operations/NAME, or MCP at /mcp")
        body = await _body(request)
        name, text = path.removeprefix("/operations/"), body.decode("utf-8-sig", errors="surrogateescape")
        result = await to_thread.run_sync(self._call, name, text)
        key = "result" if result.status == "succeeded" else "error"
        answer = json.dumps({"status": result.status, key: result.value})
        return Response(answer, _CODES[result.status], media_type="application/json")


async def _body(request: Request) -> bytearray:
    """A body that is too long or broken off is still an attempt, so what there is of it goes to the world."""
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > 4 * MAX_ARGUMENT_CHARS + 4:
                break
    except ClientDisconnect:
        body += b"..."
    return body


def _error(code: int, message: str) -> Response:
    return JSONResponse({"status": "invalid", "error": message}, code)
