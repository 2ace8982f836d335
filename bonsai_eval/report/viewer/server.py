"""Serving the page and its views on loopback, read-only."""

import secrets
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.text import well_formed
from bonsai_eval.report.viewer.page import page
from bonsai_eval.report.viewer.views import Views
from bonsai_eval.store.codec import public_json


class ViewServer(ThreadingHTTPServer):
    """The viewer's server. Its URL holds a secret, since the machine's other users can reach loopback."""

    def __init__(self, views: Views, port: int) -> None:
        self.views, self.secret = views, secrets.token_urlsafe(16)
        self.page = page(views, served=True)
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise BonsaiError(
                f"cannot serve on port {port}: {error.strerror}; choose another --port"
            ) from error

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}/{self.secret}/"


class _Handler(BaseHTTPRequestHandler):
    server: ViewServer

    def do_GET(self) -> None:
        secret, _, address = unquote(self.path).removeprefix("/").partition("/")
        # Check Host against DNS rebinding: another site can point its name here, but not set this header.
        if self.headers.get("Host", "").partition(":")[0] not in ("127.0.0.1", "localhost"):
            self._reply(HTTPStatus.FORBIDDEN, "text/plain", "wrong Host header")
        elif not secrets.compare_digest(well_formed(secret).encode(), self.server.secret.encode()):
            self._reply(HTTPStatus.NOT_FOUND, "text/plain", "use the address that `bonsai eval view` printed")
        elif not address:
            self._reply(HTTPStatus.OK, "text/html", self.server.page)
        else:
            try:
                self._reply(HTTPStatus.OK, "application/json", public_json(self.server.views.at(address)))
            except BonsaiError as error:
                self._reply(HTTPStatus.NOT_FOUND, "text/plain", well_formed(str(error)))

    def _reply(self, status: HTTPStatus, kind: str, text: str) -> None:
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", f"{kind}; charset=utf-8")
            self.send_header("X-Content-Type-Options", "nosniff")
            self.send_header("Cache-Control", "no-store")
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, format: str, *args: object) -> None:
        pass
