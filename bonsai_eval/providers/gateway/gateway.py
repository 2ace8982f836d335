"""The gateway of one process, which costs nothing until a trial asks for a door."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from bonsai_eval.core.events import Event
from bonsai_eval.providers.gateway.dialect import Dialect
from bonsai_eval.providers.gateway.door import Door
from bonsai_eval.providers.meter import Meter

if TYPE_CHECKING:
    from bonsai_eval.providers.gateway.server import Server


class Gateway:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._server: Server | None = None

    def door(
        self, meter: Meter, record: Callable[[Event], None], dialect: Dialect, model: str
    ) -> AbstractContextManager[Door]:
        """`model` is the name to list. The last events are recorded as the door closes."""
        with self._lock:
            if self._server is None:
                from bonsai_eval.providers.gateway.server import Server

                self._server = Server()
        return self._server.door(meter, record, dialect, model)

    def close(self) -> None:
        if self._server:
            self._server.close()
