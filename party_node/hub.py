"""The node's connection to the coordinator. It only ever dials out."""

import ipaddress
import logging
import random
import ssl
import threading
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import TypeVar

import httpx
import msgspec
from msgspec import Struct

from estimation.errors import ConfigError, FederationError
from protocol.transport import MAX_WAIT, MEDIA_TYPE, read_problem

Answer = TypeVar("Answer", bound=Struct)

UNREACHABLE = "coordinator-unreachable"

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 10.0
_logger = logging.getLogger(__name__)


class Hub:
    """Keeps its connections open. Safe to share between threads."""

    def __init__(self, url: str, ca_file: Path | None, token: str = "") -> None:
        self._url = checked_url(url)
        secure = self._url.startswith("https:")
        self._address = cache(lambda route: httpx.URL(self._url + route))
        self._headers = {"Content-Type": MEDIA_TYPE} | ({"Authorization": f"Bearer {token}"} if token else {})
        self._client = httpx.Client(
            verify=trusted_roots(ca_file) if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            trust_env=secure,  # a proxy would carry plain HTTP off this machine
            timeout=httpx.Timeout(MAX_WAIT + 10, connect=10),
            limits=httpx.Limits(max_connections=None, keepalive_expiry=MAX_WAIT),
        )

    def call(self, route: str, request: Struct | None, answer: type[Answer]) -> Answer:
        """One try. An error with the code `UNREACHABLE` is worth another."""
        content = msgspec.msgpack.encode(request) if request else b""
        try:
            # `post` would parse the URL and merge defaults each time, which is a third of a small request's cost.
            response = self._client.send(
                httpx.Request("POST", self._address(route), headers=self._headers, content=content)
            )
        except httpx.RequestError as error:
            raise self._unreachable(str(error) or type(error).__name__) from None
        if response.status_code == httpx.codes.TOO_MANY_REQUESTS or response.is_server_error:
            raise self._unreachable(f"HTTP status {response.status_code}")
        if response.status_code != httpx.codes.OK:
            raise read_problem(response.status_code, response.content)
        try:
            return msgspec.msgpack.decode(response.content, type=answer)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise FederationError(
                "protocol-violation", f"{self._url} does not answer as a fedsem coordinator does. Check the address."
            ) from None

    def insist(self, route: str, request: Struct, answer: type[Answer], stop: threading.Event) -> Answer | None:
        """Try until the coordinator answers. None if `stop` is set first."""
        for pause in pauses():
            try:
                return self.call(route, request, answer)
            except FederationError as error:
                if error.code != UNREACHABLE:
                    raise
                _logger.debug("%s", error)
            if stop.wait(pause):
                break
        return None

    def close(self) -> None:
        self._client.close()

    def _unreachable(self, cause: str) -> FederationError:
        advice = "If it has a private CA, give its certificate as the CA file" if "CERTIFICATE" in cause else ""
        return FederationError(
            UNREACHABLE,
            f"Cannot reach the coordinator at {self._url}: {cause}. {advice or 'Check the address and HTTPS_PROXY'}.",
        )


def pauses() -> Iterator[float]:
    """Growing waits, spread at random so that nodes do not all come back at once."""
    pause = _FIRST_PAUSE
    while True:
        yield random.uniform(pause / 2, pause)
        pause = min(2 * pause, _LONGEST_PAUSE)


def checked_url(url: str) -> str:
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if not parsed.host or not (parsed.scheme == "https" or (parsed.scheme == "http" and _is_loopback(parsed.host))):
        raise ConfigError(
            "insecure-url", f"The coordinator's address must be https://HOST, not {url}. Plain HTTP is for loopback."
        )
    return str(parsed).rstrip("/")


def trusted_roots(ca_file: Path | None) -> ssl.SSLContext:
    """The private CA alone if there is one, and otherwise the public roots."""
    try:
        return ssl.create_default_context(cafile=ca_file) if ca_file else httpx.create_ssl_context()
    except OSError as error:
        raise ConfigError("bad-ca-file", f"{ca_file} cannot be read as PEM certificates: {error.strerror}.") from None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
