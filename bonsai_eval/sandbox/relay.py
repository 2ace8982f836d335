"""Runs inside a sandbox that has no network, and passes connections on to a socket of the runner's.

Usage: relay.py SOCKET PLAN. It returns once it is listening. Any Python 3 must be able to run it.
PLAN is JSON. `listen` has an address, a port and the line to send first, for each listener. `names` has the
address of each name that resolves.
"""

import json
import os
import socket
import sys
import threading
from contextlib import suppress
from functools import partial

_IPV4, _IPV6 = b"\0\1", b"\0\x1c"  # The DNS record types.


def pump(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while True:
            data = source.recv(2**16)
            if not data:
                break
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def splice(one: socket.socket, other: socket.socket) -> None:
    """Copy in both directions, until both have ended."""
    upward = threading.Thread(target=pump, args=(one, other), daemon=True)
    upward.start()
    pump(other, one)
    upward.join()


def _serve(client: socket.socket, path: str, first_line: str) -> None:
    with client, socket.socket(socket.AF_UNIX) as runner:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        runner.connect(path)
        runner.sendall(first_line.encode())
        splice(client, runner)


def _accept(listener: socket.socket, path: str, first_line: str) -> None:
    while True:
        with suppress(OSError, RuntimeError):  # The sandbox is out of descriptors or threads, for now.
            threading.Thread(target=_serve, args=(listener.accept()[0], path, first_line)).start()


def _answer(query: bytes, path: str, names: "dict[str, str]") -> bytes:
    """The reply to a DNS query. The runner is told of a name that is not listed."""
    labels, at = [], 12
    while query[at]:
        labels.append(query[at + 1 : at + 1 + query[at]])
        at += 1 + query[at]
    name, kind, question = b".".join(labels).decode(), query[at + 1 : at + 3], query[12 : at + 5]
    address, record = names.get(name.lower()), b""
    if address and kind == _IPV4:
        record = b"\xc0\x0c\0\1\0\1\0\0\0\x3c\0\4" + socket.inet_aton(address)
    elif not address and kind in (_IPV4, _IPV6) and name != socket.gethostname():
        with socket.socket(socket.AF_UNIX) as runner:
            runner.connect(path)
            runner.sendall(f"LOOKUP {name}\n".encode())
            runner.recv(1)
    head = bytes([0x85, 0x80 if address else 0x83, 0, 1, 0, bool(record), 0, 0, 0, 0])
    return query[:2] + head + question + record


def _resolve(resolver: socket.socket, path: str, names: "dict[str, str]") -> None:
    while True:
        with suppress(OSError, IndexError, ValueError):
            query, asker = resolver.recvfrom(4096)
            resolver.sendto(_answer(query, path, names), asker)


def main(path: str, text: str) -> None:
    plan, loops = json.loads(text), []
    for address, port, first_line in plan["listen"]:
        try:
            listener = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
            listener.bind((address, port))
        except OSError as error:
            if ":" in address:  # The kernel has no IPv6.
                continue
            sys.exit(f"cannot listen on port {port}: {error.strerror}")
        listener.listen(128)
        loops.append(partial(_accept, listener, path, first_line))
    if "names" in plan:
        resolver = socket.socket(type=socket.SOCK_DGRAM)
        resolver.bind(("127.0.0.1", 53))
        loops.append(partial(_resolve, resolver, path, plan["names"]))
    if os.fork():
        return
    os.setsid()
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nowhere, stream)
    threads = [threading.Thread(target=loop) for loop in loops]  # From 3.13, one made before a fork is dead.
    for thread in threads:
        thread.start()
    threads[0].join()  # Newer Pythons start no thread once the main one has ended.


if __name__ == "__main__":
    main(*sys.argv[1:])
