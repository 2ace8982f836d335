"""`network = [hosts]`: the only way out of such a sandbox, which lets the listed hosts through.

The sandbox has no network. relay.py, inside it, takes connections for this proxy: from clients that honour
`HTTP_PROXY`, and from any client that connects to a listed name or to a listed port of localhost.
"""

import base64
import ipaddress
import json
import os
import resource
import shutil
import socket
import tempfile
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import h11

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import Fault
from bonsai_eval.core.hosts import LOCALHOST, address_of, host_text, split_host
from bonsai_eval.sandbox import relay
from bonsai_eval.sandbox.base import Command
from bonsai_eval.sandbox.job import Job
from bonsai_eval.sandbox.layout import Mount, Place
from bonsai_eval.sandbox.session import START_SECS, Backend

MAX_CONNECTIONS = 128  # At once, for each sandbox. More of them wait.
_CONNECT_SECS = 30
_INSIDE = "/bonsai/network"
_PORT = 28418  # Below the range that kernels hand out, and not one that a task's server is likely to want.
_WEB_PORTS = (80, 443)
_FIRST_STAND_IN = ipaddress.ip_address("127.28.0.0")  # Listed names resolve to these, inside.
_NOT_FORWARDED = (b"host", b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization")


class _Refused(Exception):
    pass


class Proxied:
    """A started sandbox, with its proxy and the relay to it."""

    def __init__(
        self, start: Callable[[Place], Backend], python: str, refused: Callable[[str], None], place: Place
    ) -> None:
        with ExitStack() as stack:
            self._proxy = Proxy(place.hosts, Path(tempfile.mkdtemp(dir=place.private)), refused)
            stack.callback(self._proxy.close)
            self._backend = start(replace(place, extra_mounts=(*place.extra_mounts, *self._proxy.mounts)))
            stack.callback(self._backend.stop)
            command = Command([python, "-I", "-S", *self._proxy.relay_arguments], START_SECS)
            if (finished := self._backend.job(command).run(CancelToken())).exit_code != 0:
                raise Fault(f"the sandbox cannot relay connections: {finished.output.strip()}")
            stack.pop_all()

    @property
    def alive(self) -> bool:
        return self._backend.alive

    def check(self) -> None:
        self._backend.check()

    def job(self, command: Command) -> Job:
        return self._backend.job(replace(command, env={**self._proxy.variables, **command.env}))

    def stop(self) -> None:
        self._backend.stop()
        self._proxy.close()


class Proxy:
    """One sandbox's proxy. `refused` is told each host that it turns away."""

    def __init__(self, hosts: Sequence[str], folder: Path, refused: Callable[[str], None]) -> None:
        self._hosts = list(map(split_host, hosts))
        self._folder, self._refused = folder, refused
        self._room = threading.Semaphore(MAX_CONNECTIONS)
        self._sockets: set[socket.socket] = set()
        self._closed = False
        self._port = next(port for port in range(_PORT, 2**15) if (LOCALHOST, port) not in self._hosts)
        # The usual 1,024 descriptors are too few for several busy sandboxes.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2**16)), hard))
        shutil.copy(relay.__file__, folder)
        (folder / "resolv.conf").write_text("nameserver 127.0.0.1\nsearch .\n")
        self._listener = socket.socket(socket.AF_UNIX)
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            self._listener.bind(f"/proc/self/fd/{descriptor}/socket")  # Its real path may be too long.
        finally:
            os.close(descriptor)
        self._listener.listen(128)
        threading.Thread(target=self._accept, name="network proxy", daemon=True).start()

    @property
    def mounts(self) -> tuple[Mount, ...]:
        return Mount(self._folder, _INSIDE), Mount(self._folder / "resolv.conf", "/etc/resolv.conf")

    @property
    def variables(self) -> dict[str, str]:
        url = f"http://127.0.0.1:{self._port}"
        variables = {"HTTP_PROXY": url, "HTTPS_PROXY": url, "NO_PROXY": "127.0.0.1,localhost,::1"}
        return variables | {name.lower(): value for name, value in variables.items()}

    @property
    def relay_arguments(self) -> list[str]:
        names = {LOCALHOST: "127.0.0.1"}
        listen = {("127.0.0.1", self._port): "HTTP\n"}
        for host, port in self._hosts:
            if host == LOCALHOST:
                addresses = ["127.0.0.1", "::1"]
            elif address := address_of(host):
                addresses = [host] if address.is_loopback else []
            else:
                addresses = [names.setdefault(host, str(_FIRST_STAND_IN + len(names)))]
            for each in [port] if port else _WEB_PORTS:
                listen |= {(at, each): f"TCP {host_text(host, each)}\n" for at in addresses}
        plan = {"listen": [[*at, line] for at, line in listen.items()], "names": names}
        return [f"{_INSIDE}/relay.py", f"{_INSIDE}/socket", json.dumps(plan)]

    def close(self) -> None:
        self._closed = True
        for each in (self._listener, *self._sockets.copy()):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with self._listener, suppress(OSError):
            while self._room.acquire() and not self._closed:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with suppress(OSError, ValueError, _Refused, Fault, h11.ProtocolError), ExitStack() as stack:
            stack.callback(self._room.release)
            self._hold(client, stack)
            kind, _, target = _line(client).decode().strip().partition(" ")
            if kind == "HTTP":
                self._serve_http(client, stack)
            elif kind == "TCP":
                relay.splice(client, self._tunnel(target, stack))
            elif kind == "LOOKUP":
                self._refused(target)

    def _hold(self, connection: socket.socket, stack: ExitStack) -> socket.socket:
        """Keep a connection until the stack ends or the proxy closes."""
        self._sockets.add(stack.enter_context(connection))
        stack.callback(self._sockets.discard, connection)
        if self._closed:
            raise ConnectionAbortedError
        return connection

    def _serve_http(self, client: socket.socket, stack: ExitStack) -> None:
        reader = h11.Connection(h11.SERVER)
        if not isinstance(request := _next_event(reader, client), h11.Request):
            return
        try:
            if request.method != b"CONNECT":
                self._forward(request, reader, client, stack)
                return
            server = self._tunnel(request.target.decode(), stack)
        except _Refused as refusal:
            _reply(client, "403 Forbidden", f"the sandbox's network does not reach {refusal}")
        except ValueError:
            _reply(client, "400 Bad Request", "this is a proxy, and the request names no host")
        except (OSError, Fault) as error:
            _reply(client, "502 Bad Gateway", f"cannot connect: {error}")
        else:
            client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            server.sendall(reader.trailing_data[0])
            relay.splice(client, server)

    def _forward(
        self, request: h11.Request, reader: h11.Connection, client: socket.socket, stack: ExitStack
    ) -> None:
        """Pass on one plain request and no more, since the next could be for another host."""
        url = urlsplit(request.target.decode())
        if url.scheme != "http":
            raise ValueError
        authority = url.netloc.rpartition("@")[2]
        server, proxy, target = self._connect(authority, "http", stack)
        named = target.removesuffix(":80")
        path = f"{url.path or '/'}{'?' if url.query else ''}{url.query}"
        headers = [
            header for header in request.headers.raw_items() if header[0].lower() not in _NOT_FORWARDED
        ]
        headers += [(b"Host", (named if proxy else authority).encode()), (b"Connection", b"close")]
        event: h11.Event = h11.Request(
            method=request.method,
            target=f"http://{named}{path}" if proxy else path,
            headers=[*headers, *_login(proxy)],
        )

        def upload(event: h11.Event) -> None:
            writer = h11.Connection(h11.CLIENT)
            with suppress(OSError, h11.ProtocolError):
                while not isinstance(event, h11.EndOfMessage):
                    server.sendall(writer.send(event) or b"")
                    event = _next_event(reader, client)
                server.sendall(writer.send(event))
                return
            with suppress(OSError):
                server.shutdown(socket.SHUT_RDWR)

        uploading = threading.Thread(target=upload, args=(event,), daemon=True)
        uploading.start()
        relay.pump(server, client)
        uploading.join()

    def _tunnel(self, authority: str, stack: ExitStack) -> socket.socket:
        server, proxy, target = self._connect(authority, "https", stack)
        if proxy:
            request = h11.Request(
                method="CONNECT", target=target, headers=[(b"Host", target.encode()), *_login(proxy)]
            )
            server.sendall(h11.Connection(h11.CLIENT).send(request))
            status = _line(server).decode(errors="replace").strip()
            while _line(server).strip():
                pass
            if not status.partition(" ")[2].startswith("2"):
                raise ConnectionError(f"the machine's own proxy answered `{status}`")
        return server

    def _connect(
        self, authority: str, scheme: str, stack: ExitStack
    ) -> tuple[socket.socket, SplitResult | None, str]:
        """Connect to a listed host, or to the machine's own proxy for it. Returns that and HOST:PORT too."""
        try:
            host, port = split_host(authority)
        except ValueError:
            raise self._refusal(authority) from None
        port = port or (80 if scheme == "http" else 443)
        target = host_text(host, port)
        # As it was spelled, since redaction would not find a secret in another case.
        asked = authority if authority.endswith(f":{port}") else f"{authority}:{port}"
        if (host, port) not in self._hosts and (host, None) not in self._hosts:
            raise self._refusal(asked)
        if proxy := _machine_proxy(host, port, scheme):
            addresses, port = [proxy.hostname or ""], proxy.port or 80
        elif host == LOCALHOST:
            addresses = ["127.0.0.1", "::1"]
        elif address_of(host):
            addresses = [host]
        else:  # Connect to the very addresses that were checked, since a second look-up could differ.
            found = [str(each[4][0]) for each in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
            if not (addresses := [address for address in found if not _is_local(address)]):
                raise self._refusal(f"{asked} (it resolves to {found[0]})")
        server = _first_to_answer(addresses, port)
        server.settimeout(None)
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return self._hold(server, stack), proxy, target

    def _refusal(self, host: str) -> _Refused:
        self._refused(host)
        return _Refused(host)


def check_machine_proxy(hosts: Iterable[str]) -> None:
    for host, port in map(split_host, hosts):
        for scheme in ("http", "https"):
            _machine_proxy(host, port, scheme)


def _machine_proxy(host: str, port: int | None, scheme: str) -> SplitResult | None:
    """The proxy through which this machine reaches a host. Raises Fault if it is of no kind that works."""
    proxies, address = getproxies_environment(), address_of(host)
    text = proxies.get(scheme) or proxies.get("all")
    if not text or host == LOCALHOST or (address and _is_local(host)):
        return None
    if proxy_bypass_environment(host_text(host, port), proxies):
        return None
    for entry in proxies.get("no", "").split(","):
        with suppress(ValueError):
            if address and address in ipaddress.ip_network(entry.strip(), strict=False):
                return None
    with suppress(ValueError):
        url = urlsplit(text if "://" in text else f"http://{text}")
        if url.scheme == "http" and url.hostname and url.port != 0:
            return url
    raise Fault(
        f"this machine's proxy for `{host}` is not an http:// address; change it, or add the host to NO_PROXY"
    )


def _is_local(text: str) -> bool:
    """Whether an address is this machine's or its link's, where clouds serve their credentials."""
    address = address_of(text.partition("%")[0])
    return not address or address.is_loopback or address.is_link_local or address.is_unspecified


def _first_to_answer(addresses: Sequence[str], port: int) -> socket.socket:
    for address in addresses[:-1]:
        with suppress(OSError):
            return socket.create_connection((address, port), _CONNECT_SECS)
    return socket.create_connection((addresses[-1], port), _CONNECT_SECS)


def _login(proxy: SplitResult | None) -> list[tuple[bytes, bytes]]:
    if not (proxy and proxy.username):
        return []
    login = unquote(f"{proxy.username}:{proxy.password or ''}").encode()
    return [(b"Proxy-Authorization", b"Basic " + base64.b64encode(login))]


def _line(connection: socket.socket) -> bytes:
    """Read one line, and nothing that follows it."""
    with connection.makefile("rb", buffering=0) as stream:
        return stream.readline(4096)


def _next_event(reader: h11.Connection, client: socket.socket) -> h11.Event:
    while (event := reader.next_event()) is h11.NEED_DATA:
        reader.receive_data(client.recv(2**16))
    assert isinstance(event, h11.Event), "nothing is read past the end of a request"
    return event


def _reply(client: socket.socket, status: str, text: str) -> None:
    body = f"{text}\n".encode()
    head = f"HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n"
    client.sendall(head.encode() + body)
