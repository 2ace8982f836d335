"""Each trial's endpoint, and the event loop and threads that all those of a process run on."""

import asyncio
import itertools
import logging
import secrets
import socket
import tempfile
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

import uvicorn
from anyio.from_thread import start_blocking_portal
from starlette.types import ASGIApp

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import Fault
from bonsai_eval.core.messages import Message
from bonsai_eval.gateway.app import EndpointApp
from bonsai_eval.gateway.handler import AgentProfile, Handler
from bonsai_eval.models.meter import Meter

_MOST_THREADS = 4096  # A request in flight takes one. They start only as needed.
_IDLE_SECONDS = 3600  # Closing a connection just as an agent reuses it would fail the agent's request.


class Endpoint:
    """One trial's own address at the gateway, served on both a loopback port and a Unix socket."""

    def __init__(self, app: EndpointApp, url: str, socket: Path) -> None:
        self._app, self.handler = app, app.handler
        self.token, self.url, self.socket = app.token, url, socket

    def mount(self, prefix: str, app: ASGIApp) -> None:
        """Hand every path under `prefix` to `app`. The gateway checks no token for it."""
        self._app.mounts[prefix] = app

    def expect(self, message: Message) -> None:
        self.handler.expect(message)

    def serving(self, cancel: CancelToken) -> AbstractContextManager[CancelToken]:
        return self.handler.serving(cancel)

    @property
    def final_text(self) -> str:
        return self.handler.final_text

    @property
    def last_refusal(self) -> str | None:
        return self.handler.last_refusal


class Server:
    def __init__(self) -> None:
        # An agent's malformed HTTP gets an error response, and need not be logged too.
        logging.getLogger("uvicorn.error").setLevel(logging.ERROR)
        self._open = ExitStack()
        # Not in the run's folder: a socket's path may be only about 100 bytes long.
        self._folder = Path(self._open.enter_context(tempfile.TemporaryDirectory(prefix="bonsai-")))
        self._threads = self._open.enter_context(ThreadPoolExecutor(_MOST_THREADS, "gateway"))
        self._portal = self._open.enter_context(start_blocking_portal())
        self._serials = itertools.count()

    @contextmanager
    def endpoint(self, meter: Meter, profile: AgentProfile, model: str) -> Iterator[Endpoint]:
        app = EndpointApp(Handler(meter, profile), f"bonsai-{secrets.token_hex(20)}", model, self._threads)
        path = self._folder / str(next(self._serials))
        port, local = _listen(path)
        url = f"http://127.0.0.1:{port.getsockname()[1]}"
        config = uvicorn.Config(
            app,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=1,
        )
        server = _EndpointServer(config)
        self._portal.start_task_soon(server.serve, [port, local])
        try:
            yield Endpoint(app, url, path)
        finally:
            app.expired = True
            server.ended.set_result(None)
            path.unlink(missing_ok=True)
            app.handler.close()

    def close(self) -> None:
        self._open.close()


class _EndpointServer(uvicorn.Server):
    """Sleeps until it is told to end. The usual polling adds up over a hundred endpoints."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.ended: Future[None] = Future()

    async def main_loop(self) -> None:
        await asyncio.wrap_future(self.ended)
        self.force_exit = True
        # A client that never finishes its request must not keep the server from ending.
        for connection in list(self.server_state.connections):
            connection.transport.abort()


def _listen(path: Path) -> tuple[socket.socket, socket.socket]:
    try:
        with ExitStack() as undo:
            # asyncio turns off Nagle's delay only if the protocol is spelled out.
            port = undo.enter_context(socket.socket(proto=socket.IPPROTO_TCP))
            local = undo.enter_context(socket.socket(socket.AF_UNIX))
            port.bind(("127.0.0.1", 0))
            local.bind(str(path))
            path.chmod(0o666)  # For a container's user. The folder keeps out other users of the host.
            port.listen()
            local.listen()
            undo.pop_all()
    except OSError as error:
        raise Fault(f"the gateway cannot listen on loopback and at {path}: {error}") from None
    return port, local
