"""One trial's way into the gateway."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.messages import Message

if TYPE_CHECKING:
    from starlette.types import ASGIApp

    from bonsai_eval.providers.gateway.app import DoorApp


class Door:
    """Its port and its socket lead to the same place, and belong to this trial alone."""

    def __init__(self, app: "DoorApp", url: str, socket: Path) -> None:
        self._app, self._desk = app, app.desk
        self.token, self.url, self.socket = app.token, url, socket

    def mount(self, prefix: str, app: "ASGIApp") -> None:
        """Hand every path under `prefix` to `app`, which checks a token of its own."""
        self._app.mounts[prefix] = app

    def expect(self, message: Message) -> None:
        self._desk.expect(message)

    def serving(self, cancel: CancelToken) -> AbstractContextManager[CancelToken]:
        return self._desk.serving(cancel)

    @property
    def served(self) -> int:
        return self._desk.served

    @property
    def final_text(self) -> str:
        return self._desk.final_text

    @property
    def last_refusal(self) -> str | None:
        return self._desk.last_refusal
