"""Runs inside a sandbox with no network, and passes loopback connections on to the gateway's socket.

Usage: relay.py SOCKET PORT. It returns once it is listening. Any Python 3 must be able to run it.
"""

import os
import socket
import sys
import threading


def pump(source: socket.socket, sink: socket.socket) -> None:
    try:
        while True:
            data = source.recv(2**16)
            if not data:
                break
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
    except OSError:
        pass


def serve(client: socket.socket, path: str) -> None:
    with client, socket.socket(socket.AF_UNIX) as gateway:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        gateway.connect(path)
        upward = threading.Thread(target=pump, args=(client, gateway))
        upward.start()
        pump(gateway, client)
        upward.join()


def main(path: str, port: str) -> None:
    listener = socket.socket()
    listener.bind(("127.0.0.1", int(port)))
    listener.listen(128)
    if os.fork():
        return
    os.setsid()
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nowhere, stream)
    while True:
        threading.Thread(target=serve, args=(listener.accept()[0], path), daemon=True).start()


if __name__ == "__main__":
    main(*sys.argv[1:])
