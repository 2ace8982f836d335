"""The gateway of one process, which costs nothing until a trial asks for an endpoint."""

import threading
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from bonsai_eval.gateway.dialect import Dialect
from bonsai_eval.gateway.endpoint import Endpoint
from bonsai_eval.models.meter import Meter

if TYPE_CHECKING:
    from bonsai_eval.gateway.server import Server


class Gateway:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._server: Server | None = None

    def endpoint(self, meter: Meter, dialect: Dialect, model: str) -> AbstractContextManager[Endpoint]:
        """`model` is the name to list. The last events are recorded as the endpoint closes."""
        with self._lock:
            if self._server is None:
                from bonsai_eval.gateway.server import Server

                self._server = Server()
        return self._server.endpoint(meter, dialect, model)

    def close(self) -> None:
        if self._server:
            self._server.close()
