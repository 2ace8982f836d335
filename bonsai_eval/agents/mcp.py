"""The MCP servers of an agent's table: starting them for a trial, and serving them to an outside agent.

bonsai is each server's only client. So it knows that a server started before the agent can touch it, and it
sees every call. The `mcp` library would take a second to import, for messages that are only passed on.
"""

import itertools
import json
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING, Any

from bonsai_eval.agents.rpc import NO_SUCH_METHOD, POLL_SECS, Connection, as_object, as_objects, parse_object
from bonsai_eval.core.cancel import Cancelled, CancelToken
from bonsai_eval.core.errors import Fault
from bonsai_eval.core.messages import ToolSpec
from bonsai_eval.core.text import Json, clip, printable, well_formed
from bonsai_eval.core.version import VERSION

if TYPE_CHECKING:
    import httpx2
    from starlette.types import Receive, Scope, Send

START_SECS, CALL_SECS = 60, 600
_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
_INTERNAL_ERROR = -32603
_MAX_NAME_CHARS = 64  # The providers' limit for a tool.
_STDERR_CHARS = 1000


class NoAnswer(Exception):
    """A server did not answer. The message completes "the server ..."."""


class Pipe:
    """A server that is a process in the sandbox."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()
        self.close = connection.close

    def send(self, message: Json, check: Callable[[], None]) -> Json:
        """Returns the answer, if the message wants one. `check` raises when it is time to give up."""
        connection = self._connection
        with self._lock:
            connection.send(**message)
            while "id" in message:
                check()
                if connection.flooded:
                    raise NoAnswer("sent a message that is too large")
                if connection.exhausted:
                    finished = connection.ended.result()
                    said = finished.stderr.strip()
                    said = f"...{said[-_STDERR_CHARS:]}" if len(said) > _STDERR_CHARS else said
                    raise NoAnswer(f"exited with code {finished.exit_code}" + (f": {said}" if said else ""))
                heard = parse_object(connection.receive() or b"")
                if "method" in heard and "id" in heard:
                    connection.send(id=heard["id"], **_unserved(heard))
                elif heard.get("id") == message["id"]:
                    return heard
        return {}


class Http:
    """A server at an address, which is reached from outside the sandbox."""

    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        import httpx2

        local = re.match(r"(?i)\w+://(localhost|127\.[\d.]+|\[::1])([:/]|$)", url)
        self._url, self._headers = url, {"Accept": "application/json, text/event-stream", **headers}
        self._client = httpx2.Client(
            timeout=CALL_SECS,
            follow_redirects=True,
            trust_env=not local,
            event_hooks={"request": [self._check_address]},
        )
        self.close = self._client.close

    def _check_address(self, request: "httpx2.Request") -> None:
        """The headers may hold secrets, and httpx would take all but `Authorization` wherever it is sent."""
        import httpx2

        own = httpx2.URL(self._url)
        if request.url.netloc != own.netloc or request.url.scheme not in (own.scheme, "https"):
            raise NoAnswer("redirects to another server; put the final address in `url`")

    def send(self, message: Json, check: Callable[[], None]) -> Json:
        answer: Future[Json] = Future()

        def post() -> None:
            try:
                answer.set_result(self._post(message))
            except NoAnswer as error:
                answer.set_exception(error)
            except Exception as error:
                answer.set_exception(NoAnswer(f"cannot be reached: {str(error) or type(error).__name__}"))

        threading.Thread(target=post, daemon=True).start()
        while not wait([answer], POLL_SECS).done:
            check()
        return answer.result()

    def _post(self, message: Json) -> Json:
        import httpx2

        body = json.dumps({"jsonrpc": "2.0", **message})
        headers = {"Content-Type": "application/json", **self._headers}
        with self._client.stream("POST", self._url, content=body, headers=headers) as response:
            if not response.is_success:
                raise NoAnswer(f"answered with HTTP status {response.status_code}")
            if session := response.headers.get("mcp-session-id"):
                self._headers["Mcp-Session-Id"] = session
            if "id" not in message:
                return {}
            streamed = "text/event-stream" in response.headers.get("content-type", "")
            events = httpx2.EventSource(response, max_event_size=None)
            for data in (event.data for event in events) if streamed else [response.read()]:
                if (heard := parse_object(data)).get("id") == message["id"] and "method" not in heard:
                    if message["method"] == "initialize":
                        version = as_object(heard.get("result")).get("protocolVersion")
                        self._headers["MCP-Protocol-Version"] = str(version)
                    return heard
        raise NoAnswer("sent no JSON-RPC answer; check that `url` is its Streamable HTTP address")


class Server:
    """One trial's session with a server."""

    def __init__(self, name: str, transport: Pipe | Http) -> None:
        self.name, self._transport = name, transport
        self._ids = itertools.count(1)
        self._closed = CancelToken()
        self._hello: Json = {}
        self._listing: list[Json] = []
        self.tools: dict[str, ToolSpec] = {}  # By the server's own name. A spec's is `mcp__SERVER__TOOL`.
        self.calls: Counter[str] = Counter()
        self.offered = False  # Whether the agent has taken its list of tools.

    @property
    def instructions(self) -> str:
        return well_formed(str(self._hello.get("instructions") or ""))

    def start(self, cancel: CancelToken) -> None:
        """Raises Fault unless it answers the greeting and lists its tools."""
        deadline = time.monotonic() + START_SECS

        def result(method: str, **params: Any) -> Json:
            answer = self.ask(method, params, cancel, deadline)
            if not isinstance(answer.get("result"), dict):
                raise NoAnswer(f"answered `{method}` with: {error_in(answer)}")
            return as_object(answer["result"])

        try:
            us = {"name": "bonsai-eval", "version": VERSION}
            self._hello = result("initialize", protocolVersion=_VERSIONS[-1], capabilities={}, clientInfo=us)
            self._transport.send({"method": "notifications/initialized"}, lambda: _check(cancel, deadline))
            page: Json | None = {} if "tools" in as_object(self._hello.get("capabilities")) else None
            while page is not None:
                listed = result("tools/list", **page)
                self._listing += as_objects(listed.get("tools"))
                page = {"cursor": listed["nextCursor"]} if listed.get("nextCursor") else None
        except (NoAnswer, Cancelled) as error:
            if cancel.reason == "shutdown":
                raise Cancelled from None
            cause = printable(str(error)) or "had not answered when the trial's time ran out"
            raise Fault(f"the MCP server `{self.name}` did not start: it {cause}") from None
        for number, tool in enumerate(self._listing):
            name = re.sub(r"[^A-Za-z0-9_-]", "_", wanted := f"mcp__{self.name}__{tool.get('name')}")
            if len(name) > _MAX_NAME_CHARS or (name != wanted and name in self.names):
                name = f"{name[: _MAX_NAME_CHARS - 6]}_{number}"
            schema = as_object(tool.get("inputSchema")) or {"type": "object"}
            self.tools[str(tool.get("name"))] = ToolSpec(
                name, well_formed(str(tool.get("description") or "")), schema
            )

    @property
    def names(self) -> list[str]:
        return [spec.name for spec in self.tools.values()]

    def ask(self, method: str, params: Json, cancel: CancelToken, deadline: float | None = None) -> Json:
        """The server's whole answer. Raises NoAnswer or Cancelled."""
        if method == "tools/call" and (spec := self.tools.get(str(params.get("name")))):
            self.calls[spec.name] += 1
        end = deadline or time.monotonic() + CALL_SECS
        message = {"id": next(self._ids), "method": method, "params": params}
        return self._transport.send(message, lambda: _check(cancel, end))

    def close(self) -> None:
        self._closed.cancel("shutdown")
        self._transport.close()

    def _answer(self, message: Json) -> Json:
        """Answer an outside agent. It gets the greeting and the tools even if it has killed the server."""
        method, params = str(message.get("method")), as_object(message.get("params"))
        if method == "initialize":
            self.offered |= not self.tools
            version = params.get("protocolVersion")
            has = as_object(self._hello.get("capabilities"))
            own: Json = {
                "protocolVersion": version if version in _VERSIONS else _VERSIONS[-1],
                "capabilities": {name: {} for name in ("tools", "resources", "prompts") if name in has},
            }
            return {"result": self._hello | own}
        if method == "tools/list":
            self.offered = True
            return {"result": {"tools": self._listing}}
        if not method.startswith(("tools/", "resources/", "prompts/")):
            return _unserved(message)
        try:
            answer = self.ask(method, params, self._closed)
        except (NoAnswer, Cancelled, Fault) as error:
            cause = str(error) or "was stopped"
            return {"error": {"code": _INTERNAL_ERROR, "message": f"the server {cause}"}}
        return {key: answer[key] for key in ("result", "error") if key in answer}

    async def serve(self, token: str, scope: "Scope", receive: "Receive", send: "Send") -> None:
        """An ASGI app, once it is given the trial's token: Streamable HTTP, with no session or stream."""
        from starlette.concurrency import run_in_threadpool
        from starlette.requests import Request
        from starlette.responses import Response

        from bonsai_eval.gateway.validation import check_token, read_bytes

        check_token(request := Request(scope, receive), token)
        if request.method != "POST":
            response = Response(status_code=405)
        elif "id" not in (message := parse_object(await read_bytes(request))) or "method" not in message:
            response = Response(status_code=202)
        else:
            answer = {"jsonrpc": "2.0", "id": message["id"], **await run_in_threadpool(self._answer, message)}
            response = Response(json.dumps(answer), media_type="application/json")
        await response(scope, receive, send)


def error_in(answer: Json) -> str:
    return clip(str(as_object(answer.get("error")).get("message", "no result")), 2000)


def _check(cancel: CancelToken, deadline: float) -> None:
    cancel.check()
    if time.monotonic() > deadline:
        raise NoAnswer("did not answer in time")


def _unserved(request: Json) -> Json:
    return {"result": {}} if request.get("method") == "ping" else {"error": NO_SUCH_METHOD}
