"""A trial's world over HTTP, for outside agents: stateless MCP at `/mcp`, and JSON at `/operations`."""

import hmac
import json
from collections.abc import Callable, Mapping

from anyio import to_thread
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from bonsai_eval.core.version import VERSION
from bonsai_eval.core.world import CallStatus, Result
from bonsai_eval.worlds.definition import MAX_ARGUMENT_CHARS, Operation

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
        answer: ASGIApp
        if not hmac.compare_digest(dict(scope["headers"]).get(b"authorization", b""), self._authorization):
            answer = _error(401, "send the header `Authorization: Bearer $BONSAI_WORLD_TOKEN`")
        elif path == "/mcp":
            answer = self._mcp
        else:
            answer = await self._plain(Request(scope, receive), path)
        await answer(scope, receive, send)

    async def _mcp(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Answer one request. The SDK's low-level server checks no argument, so every attempt is logged."""

        async def list_tools(context: object, params: object) -> types.ListToolsResult:
            return types.ListToolsResult(tools=[_tool(operation) for operation in self._operations.values()])

        async def call_tool(context: object, params: types.CallToolRequestParams) -> types.CallToolResult:
            result = await to_thread.run_sync(self._call, params.name, json.dumps(params.arguments or {}))
            content = types.TextContent(type="text", text=result.text)
            return types.CallToolResult(content=[content], is_error=result.status != "succeeded")

        server = Server("world", version=VERSION, on_list_tools=list_tools, on_call_tool=call_tool)
        manager = StreamableHTTPSessionManager(server, json_response=True, stateless=True)
        async with manager.run():
            await manager.handle_request(scope, receive, send)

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
    """Read a request's body. One that is too long or broken off is kept in part, for the log."""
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


def _tool(operation: Operation) -> types.Tool:
    spec = operation.spec
    hints = types.ToolAnnotations(read_only_hint=not operation.mutates)
    return types.Tool(
        name=spec.name, description=spec.description, input_schema=spec.parameters, annotations=hints
    )
