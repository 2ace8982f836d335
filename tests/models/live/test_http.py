"""Requests as they go to a hosted provider: over TLS, and perhaps through a proxy."""

import json
import select
import socket
import ssl
import threading
from contextlib import ExitStack, closing, suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer

import pytest

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.messages import NO_TOKENS, Message, Usage, human
from bonsai_eval.core.provider import ProviderError, Request, Wire
from bonsai_eval.models.choice import LiveModel
from bonsai_eval.models.formats import FORMATS
from bonsai_eval.models.live.connect import connect
from bonsai_eval.models.live.http import cancellable
from tests.models.live.certificate import make_certificate
from tests.support.model_clients import body
from tests.support.model_server import KEY, PATHS, Answer, ModelServer


@pytest.fixture
def tls(tmp_path, monkeypatch):
    key, certificate = make_certificate(tmp_path)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    return tls


@pytest.fixture
def server(tls, monkeypatch):
    server = ModelServer(Answer("One."), Answer("Two."), Answer("Never.", delay=600))
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url.replace("http:", "https:"))
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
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


def answer_twice_then_cancel(server, ask):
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
    assert server.requests[2].hung_up.wait(30)


def test_answers_come_over_tls_and_a_wait_can_be_cancelled(server, ask):
    answer_twice_then_cancel(server, ask)


def test_an_unknown_certificate_gets_no_key(server, ask, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    with connected() as connection, pytest.raises(ProviderError, match=r"could not connect.*certificate"):
        ask(connection)
    assert server.requests == []


def relay(one, other):
    """Copy both ways until either closes. One thread does it, since TLS sockets are not thread-safe."""
    with suppress(OSError):
        while True:
            source = select.select([one, other], [], [])[0][0]
            if not (data := source.recv(65536)):
                return
            (other if source is one else one).sendall(data)


def http_handshake(rfile, wfile):
    head = b"".join(iter(rfile.readline, b"\r\n"))
    wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
    return head


def socks_handshake(rfile, wfile):
    """SOCKS5 with a password, to an IPv4 address. Returns the login and the target."""

    def field():
        return rfile.read(rfile.read(1)[0])

    rfile.read(1), field()
    wfile.write(b"\x05\x02")
    rfile.read(1)
    login = field(), field()
    wfile.write(b"\x01\x00")
    target = rfile.read(10)[4:]
    wfile.write(b"\x05\x00\x00\x01" + bytes(6))
    return *login, socket.inet_ntoa(target[:4]), int.from_bytes(target[4:])


@pytest.fixture
def tunnel(server, tls, monkeypatch):
    """Start a proxy of some kind in front of the server. Returns the handshakes that it sees."""
    with ExitStack() as stack:

        def start(scheme, handshake):
            seen = []

            class Tunnel(StreamRequestHandler):
                def handle(self):
                    if (head := handshake(self.rfile, self.wfile)) is None:
                        return
                    seen.append(head)
                    with socket.create_connection(("127.0.0.1", server.server_port)) as onward:
                        relay(self.connection, onward)

            proxy = stack.enter_context(ThreadingTCPServer(("127.0.0.1", 0), Tunnel))
            proxy.daemon_threads = True
            if scheme == "https":
                proxy.socket = tls.wrap_socket(proxy.socket, server_side=True)
            threading.Thread(target=proxy.serve_forever, args=(0.005,), daemon=True).start()
            stack.callback(proxy.shutdown)
            monkeypatch.setenv("no_proxy", "")
            monkeypatch.setenv("https_proxy", f"{scheme}://me:secret@127.0.0.1:{proxy.server_address[1]}")
            return seen

        yield start


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_environments_proxy_is_used(server, tunnel, ask, scheme):
    heads = tunnel(scheme, http_handshake)
    answer_twice_then_cancel(server, ask)
    assert heads[0].startswith(f"CONNECT 127.0.0.1:{server.server_port} ".encode())
    assert b"Basic bWU6c2VjcmV0" in heads[0]
    assert KEY.encode() not in heads[0]


@pytest.mark.parametrize("scheme", ["socks5", "socks5h"])
def test_a_socks_proxy_is_used(server, tunnel, ask, scheme):
    seen = tunnel(scheme, socks_handshake)
    answer_twice_then_cancel(server, ask)
    assert seen == [(b"me", b"secret", "127.0.0.1", server.server_port)]


def test_a_request_that_the_proxy_turns_away_costs_nothing(server, tunnel, ask):
    def refuse(rfile, wfile):
        b"".join(iter(rfile.readline, b"\r\n"))
        wfile.write(b"HTTP/1.0 407 Log in\r\n\r\n")

    tunnel("http", refuse)
    with connected() as connection, pytest.raises(ProviderError, match=r"could not connect.*407") as caught:
        ask(connection)
    assert (caught.value.usage, server.requests) == (NO_TOKENS, [])


@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
def test_a_failure_to_connect_names_the_proxy_but_not_its_login(server, tunnel, ask, scheme):
    tunnel(scheme, lambda rfile, wfile: None)  # It hangs up at once.
    with connected() as connection, pytest.raises(ProviderError) as caught:
        ask(connection)
    expected = f"could not connect to 127.0.0.1:{server.server_port} through https_proxy: "
    assert str(caught.value).startswith(expected)
    assert "secret" not in str(caught.value)


def test_a_late_cancel_spares_the_next_user_of_the_connection(serve):
    first = CancelToken()
    request = Request([Message("system", "Be brief."), human("Go.")])

    def respond(_):
        first.cancel("shutdown")
        return Answer("Second.", delay=0.05)

    server, connection = serve("anthropic", Answer("First."))
    with cancellable(first) as in_flight:
        connection._transport._send(json.dumps(body("anthropic")).encode(), FORMATS["anthropic"].reader())
        assert in_flight.sent
        server.respond = respond
        assert connection.provider().complete(request, CancelToken()).message.text == "Second."


def test_a_proxy_is_asked_for_a_plain_address_by_its_whole_name(ask, monkeypatch):
    monkeypatch.setitem(PATHS, "http://127.0.0.1:1/v1/messages", "anthropic")
    with ModelServer(Answer("One.")) as proxy:
        settings = {"ANTHROPIC_BASE_URL": "http://127.0.0.1:1", "http_proxy": proxy.url, "no_proxy": ""}
        for name, value in (proxy.env | settings).items():
            monkeypatch.setenv(name, value)
        with connected() as connection:
            assert ask(connection) == "One."
    assert proxy.requests[0].headers["host"] == "127.0.0.1:1"


@pytest.mark.parametrize("proxy", ["socks4://127.0.0.1:1", "ftp://me:secret@127.0.0.1:1", "127.0.0.1:port"])
def test_other_kinds_of_proxy_are_refused(monkeypatch, proxy):
    settings = {"ANTHROPIC_BASE_URL": "https://127.0.0.1:1", "ANTHROPIC_API_KEY": KEY, "no_proxy": ""}
    for name, value in (settings | {"https_proxy": proxy}).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(BonsaiError, match="https_proxy is not the address of an http") as caught:
        connected()
    assert "secret" not in str(caught.value)


def test_one_connection_serves_request_after_request(serve, provider):
    threads = set()  # The server has one to a connection.
    _, connection = serve(provider, respond=lambda _: threads.add(threading.current_thread()) or Answer("Hi"))
    for _ in range(10):
        connection.provider().complete(Request([Message("system", "Be brief."), human("Go.")]), CancelToken())
    assert len(threads) < 5


def either_way(connection, provider, forwarded, **wire):
    sent = Wire(provider, body(provider), **wire) if forwarded else None
    question = Request([Message("system", "Be brief."), human("Go.")], wire=sent)
    return connection.provider().complete(question, CancelToken())


@pytest.mark.parametrize("forwarded", [False, True])
def test_the_addresss_query_and_the_users_headers_go_with_every_request(serve, provider, forwarded):
    headers = "X-Team: search-quality\r\n\nProxy-Auth: Bearer made-up-9d1c\nanthropic-beta: one, two\n"
    env = {"ANTHROPIC_CUSTOM_HEADERS": headers, "OPENAI_CUSTOM_HEADERS": headers}
    with ModelServer(Answer("search-quality has made-up-9d1c")) as server:
        env |= {name: f"{url}/?v=2&sig=a%2Bb" for name, url in server.env.items() if name.endswith("_URL")}
        _, connection = serve(provider, env=env)
        reply = either_way(connection, provider, forwarded, query="v=1", headers={"anthropic-beta": "own"})
    (seen,) = server.requests
    assert seen.query == "v=2&sig=a%2Bb"
    assert (seen.headers["x-team"], seen.headers["proxy-auth"]) == ("search-quality", "Bearer made-up-9d1c")
    assert seen.headers["anthropic-beta"].replace(" ", "") == "own," * forwarded + "one,two"
    assert reply.message.text == "search-quality has [redacted]"


@pytest.mark.parametrize("line", ["made-up-9d1c", "x key: made-up-9d1c", "x-key: “made-up-9d1c”"])
def test_a_malformed_header_is_refused_without_being_shown(serve, line):
    with pytest.raises(BonsaiError, match="line 2 of ANTHROPIC_CUSTOM_HEADERS is not a header") as caught:
        serve("anthropic", env={"ANTHROPIC_CUSTOM_HEADERS": f"x-team: a\n{line}"})
    assert "made-up" not in str(caught.value)


@pytest.mark.parametrize("forwarded", [False, True])
def test_a_request_dropped_on_a_kept_connection_is_sent_again(serve, provider, forwarded):
    used = set()

    def respond(_):
        if threading.current_thread() in used:
            raise ConnectionError
        used.add(threading.current_thread())
        return Answer("Hi")

    server, connection = serve(provider, respond=respond)
    assert {either_way(connection, provider, forwarded).usage for _ in range(6)} == {Usage(100, 10)}
    assert len(server.requests) > 6


@pytest.mark.parametrize(("answered", "patience", "sent"), [(0, 60, 1), (1, 60, 3), (1, -1, 2)])
def test_any_other_dropped_request_has_unknown_usage(serve, monkeypatch, answered, patience, sent):
    """On a new connection, or after a while, the model may have worked on it."""

    def respond(_):
        if len(server.requests) > answered:
            raise ConnectionError
        return Answer("Hi")

    monkeypatch.setattr("bonsai_eval.models.live.http._CROSSING_SECONDS", patience)
    server, connection = serve("anthropic", respond=respond)
    for _ in range(answered):
        either_way(connection, "anthropic", True)
    with pytest.raises(ProviderError, match="broke off") as caught:
        either_way(connection, "anthropic", True)
    assert (caught.value.usage, len(server.requests)) == (None, sent)
