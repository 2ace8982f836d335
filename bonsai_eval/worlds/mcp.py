"""A world's operations as MCP tools, over streamable HTTP with no session."""

import json
from collections.abc import Callable, Mapping

from anyio import to_thread
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Receive, Scope, Send

from bonsai_eval.core.version import VERSION
from bonsai_eval.core.world import Result
from bonsai_eval.worlds.definition import Operation


async def serve_mcp(
    operations: Mapping[str, Operation],
    call: Callable[[str, str], Result],
    scope: Scope,
    receive: Receive,
    send: Send,
) -> None:
    """Answer one request. The SDK's low-level server checks no argument, so every attempt is logged."""

    async def list_tools(context: object, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_tool(operation) for operation in operations.values()])

    async def call_tool(context: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        result = await to_thread.run_sync(call, params.name, json.dumps(params.arguments or {}))
        content = types.TextContent(type="text", text=result.text)
        return types.CallToolResult(content=[content], is_error=result.status != "succeeded")

    server = Server("world", version=VERSION, on_list_tools=list_tools, on_call_tool=call_tool)
    manager = StreamableHTTPSessionManager(server, json_response=True, stateless=True)
    async with manager.run():
        await manager.handle_request(scope, receive, send)


def _tool(operation: Operation) -> types.Tool:
    spec = operation.spec
    hints = types.ToolAnnotations(read_only_hint=not operation.mutates)
    return types.Tool(
        name=spec.name, description=spec.description, input_schema=spec.parameters, annotations=hints
    )
