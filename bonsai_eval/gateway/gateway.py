"""The gateway as a trial sees it: an endpoint of its own, opened for one agent program.

The HTTP server is slow to import, so it starts only when the first trial asks for an endpoint.
"""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.events import Effect, ToolStatus
from bonsai_eval.core.messages import Message, ToolCall
from bonsai_eval.core.provider import Request
from bonsai_eval.models.live.model import ProviderName
from bonsai_eval.models.meter import Meter

if TYPE_CHECKING:
    from starlette.types import ASGIApp

    from bonsai_eval.gateway.app import EndpointApp
    from bonsai_eval.gateway.server import Server


@dataclass(frozen=True, slots=True)
class AgentProfile:
    """What the gateway needs to know about one trial's agent program."""

    effect: Callable[[ToolCall], Effect] = lambda call: "unknown"
    # How a call went, from its result. Only Anthropic's format has a flag for errors.
    status: Callable[[ToolCall, Message], ToolStatus] = lambda call, result: (
        "failed" if result.is_error else "succeeded"
    )
    # Rewrites a script's turn to use the program's own tools. A ProviderError or Fault stops the agent.
    translate: Callable[[Message, Request], Message] = lambda turn, request: turn
    # The program's main requests always offer tools, so even a first one without is a side request.
    works_with_tools: bool = False
    # The trial has no network, so the provider must not reach the web for it either.
    offline: bool = False
    # The one format that is served. A script answers in any.
    wire: ProviderName | None = None
    # It was not known before the run whether the program speaks `wire`.
    wire_unchecked: bool = False


class Endpoint:
    """One trial's own address at the gateway, served on both a loopback port and a Unix socket."""

    def __init__(self, app: "EndpointApp", url: str, socket: Path) -> None:
        self._app, self._handler = app, app.handler
        self.token, self.url, self.socket = app.token, url, socket

    def mount(self, prefix: str, app: "ASGIApp") -> None:
        """Hand every path under `prefix` to `app`. The gateway checks no token for it."""
        self._app.mounts[prefix] = app

    def expect(self, message: Message) -> None:
        self._handler.expect(message)

    def serving(self, cancel: CancelToken) -> AbstractContextManager[CancelToken]:
        return self._handler.serving(cancel)

    @property
    def final_text(self) -> str:
        return self._handler.final_text

    @property
    def last_refusal(self) -> str | None:
        return self._handler.last_refusal


class Gateway:
    """One to a process. It serves the endpoints of all its trials."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._server: Server | None = None

    def endpoint(self, meter: Meter, profile: AgentProfile, model: str) -> AbstractContextManager[Endpoint]:
        """Open an endpoint whose `/v1/models` lists `model`. Closing it records the last events."""
        with self._lock:
            if self._server is None:
                from bonsai_eval.gateway.server import Server

                self._server = Server()
        return self._server.endpoint(meter, profile, model)

    def close(self) -> None:
        if self._server:
            self._server.close()
