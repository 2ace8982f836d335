"""The gateway as a trial sees it: an endpoint of its own, opened for one agent program.

The HTTP server is slow to import, so it starts only when the first trial asks for an endpoint.
"""

import threading
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from bonsai_eval.models.meter import Meter

if TYPE_CHECKING:
    from bonsai_eval.gateway.handler import AgentProfile
    from bonsai_eval.gateway.server import Endpoint, Server


class Gateway:
    """One to a process. It serves the endpoints of all its trials."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._server: Server | None = None

    def endpoint(
        self, meter: Meter, profile: "AgentProfile", model: str
    ) -> "AbstractContextManager[Endpoint]":
        """Open an endpoint whose `/v1/models` lists `model`. Closing it records the last events."""
        with self._lock:
            if self._server is None:
                from bonsai_eval.gateway.server import Server

                self._server = Server()
        return self._server.endpoint(meter, profile, model)

    def close(self) -> None:
        if self._server:
            self._server.close()
