"""The viewer's read-only server on loopback, whose address stays the same for one user and output folder.

The machine's other users and any web page can reach loopback, so the address holds a secret.
"""

import hmac
import os
import secrets
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

from platformdirs import user_state_path

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.text import well_formed
from bonsai_eval.report.viewer.page import page
from bonsai_eval.report.viewer.views import Views
from bonsai_eval.store.codec import public_json

_PORTS = range(20_000, 30_000)  # Below those that systems hand out.
_PORTS_TRIED = 20
_KEY_BYTES = 32


class ViewServer(ThreadingHTTPServer):
    """With no `port`, it takes the output folder's own, or the next that is free."""

    def __init__(self, views: Views, port: int | None) -> None:
        self.views, self.page = views, page(views, served=True)
        digest = hmac.digest(_user_key(), os.fsencode(views.run.parent), "sha256")
        self.secret, own = digest[:16].hex(), _PORTS[int.from_bytes(digest[16:]) % len(_PORTS)]
        ports = range(own, own + _PORTS_TRIED) if port is None else [port]
        for each in ports:
            try:
                super().__init__(("127.0.0.1", each), _Handler)
            except OSError as error:
                if each == ports[-1]:
                    raise BonsaiError(
                        f"cannot serve on port {each}: {error.strerror}; choose another --port"
                    ) from error
            else:
                break

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}/{self.secret}/"


def _user_key() -> bytes:
    """A random key in a file that only this user can read. Output folders get shared, so it is not in one."""
    path, key = user_state_path("bonsai") / "viewer-key", secrets.token_bytes(_KEY_BYTES)
    with suppress(OSError):  # With a read-only home, the address lasts as long as the server.
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            status = os.fstat(file.fileno())
            if status.st_uid != os.getuid():
                return key
            if status.st_size < _KEY_BYTES or status.st_mode & 0o077:
                os.fchmod(file.fileno(), 0o600)
                file.truncate(0)
                file.write(key)
            file.seek(0)
            return file.read(_KEY_BYTES)
    return key


def _is_another_user(client_port: int, server_port: int) -> bool:
    """Whether Linux lists the client's socket under another user. `ps` can show them a browser's address."""
    for table in ("tcp", "tcp6"):
        with suppress(OSError):
            for line in Path("/proc/net", table).read_text().splitlines()[1:]:
                _, local, remote, _, _, _, _, uid, *_ = line.split()
                is_client = local.endswith(f":{client_port:04X}") and remote.endswith(f":{server_port:04X}")
                if is_client and int(uid) not in (0, os.getuid()):  # Root can read the files anyway.
                    return True
    return False


class _Handler(BaseHTTPRequestHandler):
    server: ViewServer

    def do_GET(self) -> None:
        secret, slash, address = unquote(self.path.partition("?")[0]).removeprefix("/").partition("/")
        # Check Host against DNS rebinding: another site can point its name here, but not set this header.
        if self.headers.get("Host", "").partition(":")[0] not in ("127.0.0.1", "localhost"):
            self._reply(HTTPStatus.FORBIDDEN, "text/plain", "wrong Host header")
        elif not secrets.compare_digest(well_formed(secret).encode(), self.server.secret.encode()):
            self._reply(HTTPStatus.NOT_FOUND, "text/plain", "use the address that `bonsai eval view` printed")
        elif _is_another_user(self.client_address[1], self.server.server_port):
            self._reply(HTTPStatus.FORBIDDEN, "text/plain", "this viewer belongs to another user")
        elif not slash:  # The page asks for its views relative to the secret.
            self._reply(HTTPStatus.FOUND, "text/plain", "", Location=f"/{self.server.secret}/")
        elif not address:
            self._reply(HTTPStatus.OK, "text/html", self.server.page)
        else:
            try:
                self._reply(HTTPStatus.OK, "application/json", public_json(self.server.views.at(address)))
            except BonsaiError as error:
                self._reply(HTTPStatus.NOT_FOUND, "text/plain", well_formed(str(error)))

    def _reply(self, status: HTTPStatus, kind: str, text: str, **headers: str) -> None:
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", f"{kind}; charset=utf-8")
            self.send_header("X-Content-Type-Options", "nosniff")
            self.send_header("Cache-Control", "no-store")
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, format: str, *args: object) -> None:
        pass
