"""Requests as they go to a hosted provider: over TLS, and perhaps through a proxy."""

import socket
import ssl
import threading
from contextlib import closing, suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer

import pytest

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.messages import Message, human
from bonsai_eval.core.provider import ProviderError, Request, Wire
from bonsai_eval.models.live.connect import connect
from bonsai_eval.models.live.model import LiveModel
from tests.models.live.certificate import make_certificate
from tests.support.model_clients import body
from tests.support.model_server import KEY, PATHS, Answer, ModelServer


@pytest.fixture
def server(tmp_path, monkeypatch):
    key, certificate = make_certificate(tmp_path)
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


@pytest.fixture(params=["through the SDK", "forwarded"])
def ask(request):
    wire = Wire("anthropic", body("anthropic")) if request.param == "forwarded" else None

    def ask(connection, cancel=None):
        question = Request([Message("system", "Be brief."), human("Go.")], wire=wire)
        return connection.provider().complete(question, cancel or CancelToken()).message.text

    return ask


def connected():
    return closing(connect(LiveModel("anthropic", "m")))


def test_answers_come_over_tls_and_a_wait_can_be_cancelled(server, ask):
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


def test_an_unknown_certificate_gets_no_key(server, ask, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    with connected() as connection, pytest.raises(ProviderError, match=r"could not connect.*certificate"):
        ask(connection)
    assert server.requests == []


def test_the_environments_proxy_is_used(server, ask, monkeypatch):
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


def test_a_proxy_is_asked_for_a_plain_address_by_its_whole_name(ask, monkeypatch):
    monkeypatch.setitem(PATHS, "http://127.0.0.1:1/v1/messages", "anthropic")
    with ModelServer(Answer("One.")) as proxy:
        settings = {"ANTHROPIC_BASE_URL": "http://127.0.0.1:1", "http_proxy": proxy.url, "no_proxy": ""}
        for name, value in (proxy.env | settings).items():
            monkeypatch.setenv(name, value)
        with connected() as connection:
            assert ask(connection) == "One."
    assert proxy.requests[0].headers["host"] == "127.0.0.1:1"


@pytest.mark.parametrize("proxy", ["socks5://127.0.0.1:1", "https://me:secret@127.0.0.1:1", "127.0.0.1:port"])
def test_other_kinds_of_proxy_are_refused(monkeypatch, proxy):
    settings = {"ANTHROPIC_BASE_URL": "https://127.0.0.1:1", "ANTHROPIC_API_KEY": KEY, "no_proxy": ""}
    for name, value in (settings | {"https_proxy": proxy}).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(BonsaiError, match="https_proxy is not a plain HTTP proxy") as caught:
        connected()
    assert "secret" not in str(caught.value)


def test_one_connection_serves_request_after_request(serve, provider):
    threads = set()  # The server has one to a connection.
    _, connection = serve(provider, respond=lambda _: threads.add(threading.current_thread()) or Answer("Hi"))
    for _ in range(10):
        connection.provider().complete(Request([Message("system", "Be brief."), human("Go.")]), CancelToken())
    assert len(threads) < 5
