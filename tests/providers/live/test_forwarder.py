"""Forwarding as it goes to a hosted provider: over TLS, and perhaps through a proxy."""

import socket
import ssl
import subprocess
import threading
from contextlib import closing, suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer

import pytest

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.provider import ProviderError, Request, Wire
from bonsai_eval.providers.live.connect import connect
from bonsai_eval.providers.live.model import LiveModel
from tests.support.model_clients import body
from tests.support.model_server import KEY, Answer, ModelServer
from tests.support.programs import require


@pytest.fixture
def server(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = [
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:prime256v1",
        "-nodes",
        "-subj",
        "/CN=test",
    ]
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([require("openssl"), *make, *files], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    server = ModelServer(Answer("One."), Answer("Two."), Answer("Never.", delay=600))
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url.replace("http:", "https:"))
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with server:
        yield server


def ask(connection, cancel=None):
    wire = Wire("anthropic", body("anthropic"), {}, "", lambda events, ending: None)
    return connection.provider().complete(Request([], wire=wire), cancel or CancelToken()).message.text


def connected():
    return closing(connect(LiveModel("anthropic", "m")))


def test_answers_come_over_tls_and_a_wait_can_be_cancelled(server):
    def cancel_the_third():
        for _ in range(3):
            server.arrived.acquire()
        token.cancel("shutdown")

    token = CancelToken()
    threading.Thread(target=cancel_the_third, daemon=True).start()
    with connected() as connection:
        assert [ask(connection), ask(connection)] == ["One.", "Two."]
        with pytest.raises(ProviderError) as caught:
            ask(connection, token)
    assert (caught.value.kind, caught.value.usage) == ("cancelled", None)


def test_an_unknown_certificate_gets_no_key(server, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    with connected() as connection, pytest.raises(ProviderError, match=r"could not connect.*certificate"):
        ask(connection)
    assert server.requests == []


def test_the_environments_proxy_is_used(server, monkeypatch):
    heads = []

    def pump(source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)

    class Tunnel(StreamRequestHandler):
        def handle(self):
            heads.append(b"".join(iter(self.rfile.readline, b"\r\n")).decode())
            with socket.create_connection(("127.0.0.1", server.server_port)) as onward:
                self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
                threading.Thread(target=pump, args=(onward, self.connection), daemon=True).start()
                pump(self.connection, onward)

    with ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("https_proxy", f"http://me:secret@127.0.0.1:{proxy.server_address[1]}")
        with connected() as connection:
            assert ask(connection) == "One."
    assert heads[0].startswith(f"CONNECT 127.0.0.1:{server.server_port} ")
    assert "Basic bWU6c2VjcmV0" in heads[0]
    assert KEY not in heads[0]
