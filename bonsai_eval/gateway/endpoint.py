"""Where one trial's agent reaches the gateway, and what the trial can ask of it."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.messages import Message

if TYPE_CHECKING:
    from starlette.types import ASGIApp

    from bonsai_eval.gateway.app import EndpointApp


class Endpoint:
    """Its port and its socket lead to the same place, and belong to this trial alone."""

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
