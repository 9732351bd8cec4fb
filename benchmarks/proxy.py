"""A loopback proxy that drops, repeats and delays the calls to a coordinator."""

import random
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from http.client import HTTPConnection, HTTPException, HTTPResponse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self

FAULTS = ("request dropped", "answer dropped", "repeated at once", "repeated late", "request delayed", "answer delayed")
LONGEST_DELAY = 0.3
LATEST_REPEAT = 4.0


class FaultyProxy(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, port: int, seed: int) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.share = 0.0
        """Of the calls, that meet a fault."""
        self.faults: Counter[str] = Counter()
        self._port, self._chance, self._lock = port, random.Random(seed), threading.Lock()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def draw(self) -> tuple[str | None, float]:
        """A call's fault, if any, and how severe it is, from 0 to 1."""
        with self._lock:
            if self._chance.random() >= self.share:
                return None, 0
            fault = self._chance.choice(FAULTS)
            self.faults[fault] += 1
            return fault, self._chance.random()

    def forward(
        self, method: str, path: str, body: bytes, headers: dict[str, str]
    ) -> tuple[HTTPResponse, bytes] | None:
        with suppress(OSError, HTTPException), closing(HTTPConnection("127.0.0.1", self._port)) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return response, response.read()
        return None


class _Handler(BaseHTTPRequestHandler):
    server: FaultyProxy
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):  # the caller was killed
            super().handle()

    def do_POST(self) -> None:
        size = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(size)
        forward = partial(self.server.forward, self.command, self.path, body, dict(self.headers))
        answer = _with_fault(forward, *self.server.draw()) if len(body) == size else None
        if answer is None:
            self.close_connection = True
            return
        response, content = answer
        self.send_response_only(response.status)
        for name, value in response.getheaders():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST


def _with_fault(
    forward: Callable[[], tuple[HTTPResponse, bytes] | None], fault: str | None, severity: float
) -> tuple[HTTPResponse, bytes] | None:
    if fault == "request dropped":
        return None
    if fault == "request delayed":
        time.sleep(severity * LONGEST_DELAY)
    if fault in ("repeated at once", "repeated late"):
        repeat = threading.Timer(severity * LATEST_REPEAT if fault == "repeated late" else 0, forward)
        repeat.daemon = True
        repeat.start()
    answer = forward()
    if fault == "answer delayed":
        time.sleep(severity * LONGEST_DELAY)
    return None if fault == "answer dropped" else answer
