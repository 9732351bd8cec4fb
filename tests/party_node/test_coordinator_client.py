"""How the node dials: certificates, proxies and retries, against small servers on loopback."""

import base64
import contextlib
import re
import socket
import ssl
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import msgspec
import pytest
from cryptography import x509

from fedsem.api.connection import Connection
from fedsem.demo.certificates import issue
from fedsem_base.address import proxy_for
from fedsem_base.errors import ConfigError, FederationError
from fedsem_node.coordinator_client import CoordinatorClient
from fedsem_protocol.wire.transport import PEERS, Peer, Peers


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        length = int(self.headers["Content-Length"])
        for start in range(0, length, 2**20):
            self.rfile.read(min(2**20, length - start))
            time.sleep(0.05 * bool(start))
        self.server.seen.append(self.requestline)
        self.send_response(self.server.statuses.pop(0) if self.server.statuses else 200)
        self.send_header("Content-Length", len(body := msgspec.msgpack.encode(Peers(()))))
        self.send_header("Location", "/elsewhere")
        self.send_header("Retry-After", self.server.retry_after)
        self.end_headers()
        self.wfile.write(body)

    def do_CONNECT(self):
        self.server.seen.append((self.path, self.headers["Proxy-Authorization"]))
        if self.headers["Host"] != self.path:
            self.server.statuses.insert(0, 400)
        if self.server.statuses:
            self.send_error(self.server.statuses.pop(0))
            return
        with socket.create_connection(("127.0.0.1", int(self.path.split(":")[1]))) as target:
            self.send_response(200)
            self.end_headers()
            threading.Thread(target=relay, args=(self.connection, target), daemon=True).start()
            relay(target, self.connection)


def relay(source, target):
    with contextlib.suppress(OSError):
        while chunk := source.recv(1 << 16):
            target.sendall(chunk)


@pytest.fixture
def serve(monkeypatch, tmp_path):
    for name in ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)
    with contextlib.ExitStack() as servers:

        def serve(secure=False, statuses=()):
            server = servers.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
            server.seen, server.statuses = [], list(statuses)
            server.retry_after = ""
            if secure:
                made = issue([x509.DNSName("localhost")])
                (tmp_path / "ca.pem").write_bytes(made.authority)
                (tmp_path / "server.pem").write_bytes(made.server + made.server_key)
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_cert_chain(tmp_path / "server.pem")
                server.socket = context.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            servers.callback(server.shutdown)
            return server

        yield serve


def ask(url, ca_file=None):
    with contextlib.closing(CoordinatorClient(url, ca_file)) as client:
        return client.call(PEERS, None, Peers)


def test_a_certificate_must_come_from_the_ca_and_name_the_host(serve, tmp_path):
    server = serve(secure=True)
    assert ask(f"https://localhost:{server.server_port}", tmp_path / "ca.pem") == Peers(())
    for host, ca_file in (("localhost", None), ("127.0.0.1", tmp_path / "ca.pem")):
        with pytest.raises(FederationError, match="private CA") as raised:
            ask(f"https://{host}:{server.server_port}", ca_file)
        assert raised.value.code == "untrusted-certificate"
    assert len(server.seen) == 1


def test_a_private_ca_is_the_only_one_that_is_trusted(serve, tmp_path, monkeypatch):
    server = serve(secure=True)
    for name in ("SSL_CERT_FILE", "CURL_CA_BUNDLE"):
        monkeypatch.setenv(name, str(tmp_path / "ca.pem"))
    (tmp_path / "other.pem").write_bytes(issue([x509.DNSName("localhost")]).authority)
    with pytest.raises(FederationError, match="private CA"):
        ask(f"https://localhost:{server.server_port}", tmp_path / "other.pem")


def test_the_systems_store_is_trusted_without_a_private_ca(serve, tmp_path, monkeypatch):
    server = serve(secure=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    assert ask(f"https://localhost:{server.server_port}") == Peers(())


def test_no_proxy_takes_a_range_of_addresses(serve, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:3128")
    monkeypatch.setenv("NO_PROXY", "example.org, 127.0.0.0/30")
    assert proxy_for("https://127.0.0.2") is None
    assert proxy_for("https://127.0.0.9").url == "http://127.0.0.1:3128"


def test_https_goes_through_the_proxy_and_plain_http_never_does(serve, tmp_path, monkeypatch):
    secure, plain, proxy = serve(secure=True), serve(), serve()
    for name in ("HTTPS_PROXY", "HTTP_PROXY", "http_proxy", "ALL_PROXY"):
        monkeypatch.setenv(name, f"http://site:p%40ss@127.0.0.1:{proxy.server_port}")
    ask(f"https://localhost:{secure.server_port}", tmp_path / "ca.pem")
    ask(f"http://127.0.0.1:{plain.server_port}")
    for exempt in ("localhost", f"localhost:{secure.server_port}"):
        monkeypatch.setenv("NO_PROXY", exempt)
        ask(f"https://localhost:{secure.server_port}", tmp_path / "ca.pem")
    for name in ("NO_PROXY", "HTTPS_PROXY"):
        monkeypatch.delenv(name)
    ask(f"https://localhost:{secure.server_port}", tmp_path / "ca.pem")
    assert proxy.seen == [(f"localhost:{secure.server_port}", "Basic " + base64.b64encode(b"site:p@ss").decode())]
    assert len(secure.seen) == 4


@pytest.mark.parametrize("written", ["pä€ @/:", "p%C3%A4%E2%82%AC%20%40%2F%3A"])
def test_a_proxys_password_is_sent_as_utf8(serve, tmp_path, monkeypatch, written):
    secure, proxy = serve(secure=True), serve()
    monkeypatch.setenv("HTTPS_PROXY", f"http://site:{written}@127.0.0.1:{proxy.server_port}")
    ask(f"https://localhost:{secure.server_port}", tmp_path / "ca.pem")
    assert proxy.seen[0][1] == "Basic " + base64.b64encode("site:pä€ @/:".encode()).decode()


def test_a_proxys_user_needs_no_password(serve, tmp_path, monkeypatch):
    secure, proxy = serve(secure=True), serve()
    monkeypatch.setenv("HTTPS_PROXY", f"http://site@127.0.0.1:{proxy.server_port}")
    ask(f"https://localhost:{secure.server_port}", tmp_path / "ca.pem")
    assert proxy.seen[0][1] == "Basic " + base64.b64encode(b"site:").decode()


def test_an_answer_that_is_not_http_is_not_quoted(serve, monkeypatch):
    monkeypatch.setattr(Handler, "do_POST", lambda handler: handler.wfile.write(b"SSH-2.0 \x1b[2J\r\n"))
    with pytest.raises(FederationError, match=r"\d: the answer is not HTTP\. "):
        ask(f"http://127.0.0.1:{serve().server_port}")


@pytest.mark.parametrize("is_proxy", [False, True])
def test_a_failure_is_told_by_its_cause_in_words_that_do_not_vary(serve, monkeypatch, is_proxy):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        monkeypatch.setenv("HTTPS_PROXY", address if is_proxy else "")
        with pytest.raises(FederationError) as raised:
            ask(f"https://{address}")
    assert "refused" in str(raised.value)
    assert ("over the proxy" in str(raised.value)) == is_proxy
    assert not re.search(r"\d ms", str(raised.value))


def test_a_refused_proxy_login_is_named(serve, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"http://site:secret@127.0.0.1:{serve(statuses=[407]).server_port}")
    with pytest.raises(FederationError, match="login") as raised:
        ask("https://localhost:1")
    assert "secret" not in str(raised.value)


def test_spaces_around_an_address_are_dropped(serve):
    assert ask(f" http://127.0.0.1:{serve().server_port}/ \r") == Peers(())


@pytest.mark.parametrize(("error", "scheme"), [(KeyboardInterrupt, "https"), (RuntimeError, "http")])
def test_what_a_signals_handler_raises_ends_a_wait(serve, error, scheme):
    script = f"""
import signal, socket
from fedsem_base.http_client import HttpClient

def interrupt(*_):
    raise {error.__name__}

signal.signal(signal.SIGALRM, interrupt)
with socket.create_server(("127.0.0.1", 0)) as silent:
    line = HttpClient(f"{scheme}://127.0.0.1:{{silent.getsockname()[1]}}", None, "", "text/plain")
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    try:
        line.request("GET", "/", None)
    except {error.__name__}:
        print("interrupted")
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=20) == "interrupted\n"


def test_a_server_that_falls_silent_is_given_up(monkeypatch):
    monkeypatch.setattr("fedsem_base.http_client._SILENT_SECONDS", 1)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(FederationError, match="timed out"):
        ask(f"http://127.0.0.1:{silent.getsockname()[1]}")


@pytest.mark.parametrize("url", ["https://ada:secret@hub", "https://hub/?page=1", "https://hub/#jobs", "hub:18a"])
def test_an_address_with_parts_that_would_be_ignored_is_refused(url):
    with pytest.raises(ConfigError, match="address") as raised:
        CoordinatorClient(url, None)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("proxy", ["socks5://site:secret@127.0.0.1:1", "http://site:secret@:3128", "http://"])
def test_a_proxy_that_cannot_be_used_is_named_without_its_password(serve, monkeypatch, proxy):
    monkeypatch.setenv("HTTPS_PROXY", proxy)
    with pytest.raises(ConfigError, match="HTTPS_PROXY") as raised:
        CoordinatorClient("https://localhost:1", None)
    assert "secret" not in str(raised.value)


def test_a_redirect_is_not_followed_and_a_path_is_kept(serve):
    server = serve(statuses=[307])
    with pytest.raises(FederationError, match="307"):
        ask(f"http://127.0.0.1:{server.server_port}/fedsem/")
    assert server.seen == [f"POST /fedsem{PEERS} HTTP/1.1"]


def test_dots_in_a_route_do_not_lead_to_another(serve):
    server = serve()
    with contextlib.closing(CoordinatorClient(f"http://127.0.0.1:{server.server_port}", None)) as client:
        client.call("/v1/jobs/%2E%2E/cancel", None, Peers)
    assert server.seen == ["POST /v1/jobs/%2E%2E/cancel HTTP/1.1"]


@pytest.mark.parametrize("token", ["abc\n", "abc\r\nX-Other: 1", "abç"])
def test_a_token_that_is_no_header_value_is_refused(token):
    with pytest.raises(ConfigError, match="stray"):
        CoordinatorClient("http://localhost:1", None, token)


def test_a_body_may_take_long_to_send_while_it_keeps_moving(serve, tmp_path, monkeypatch):
    monkeypatch.setattr("fedsem_base.http_client._SILENT_SECONDS", 1)
    server, large = serve(secure=True), Peers((Peer("north", bytes(40 * 2**20)),))
    with contextlib.closing(
        CoordinatorClient(f"https://localhost:{server.server_port}", tmp_path / "ca.pem")
    ) as client:
        assert client.call(PEERS, large, Peers) == Peers(())


def test_only_passing_failures_are_tried_again(serve):
    server = serve(statuses=[502, 429, 200, 404])
    with contextlib.closing(CoordinatorClient(f"http://127.0.0.1:{server.server_port}", None)) as client:
        assert client.call_with_retry(PEERS, Peers(()), Peers, threading.Event()) == Peers(())
        with pytest.raises(FederationError, match="404"):
            client.call_with_retry(PEERS, Peers(()), Peers, threading.Event())
    assert len(server.seen) == 4


def test_a_node_and_a_researcher_wait_as_long_as_they_are_asked_to(serve, monkeypatch):
    server, waits = serve(statuses=[503, 200, 429, 404]), []
    server.retry_after, url = "7", f"http://127.0.0.1:{server.server_port}"
    with contextlib.closing(CoordinatorClient(url, None)) as node:
        assert node.call_with_retry(PEERS, Peers(()), Peers, SimpleNamespace(wait=waits.append)) == Peers(())

    def sleep(seconds):
        waits.append(seconds)
        server.retry_after = ""

    monkeypatch.setattr("fedsem.api.connection.time", SimpleNamespace(monotonic=time.monotonic, sleep=sleep))
    monkeypatch.setattr("fedsem.api.connection.FIRST_PATIENCE", 60)
    with contextlib.closing(Connection(url, "token", None, 60)) as researcher, pytest.raises(FederationError):
        researcher.call("POST", "/v1/jobs", {})
    assert waits == pytest.approx([7, 7], abs=2)
