"""HTTP to a coordinator, for nodes and researchers alike: verified TLS, through a proxy if one is set."""

import os
import random
from base64 import b64encode
from collections.abc import Iterator, Mapping
from http.client import BadStatusLine, HTTPException
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import urllib3

from fedsem_base.address import checked_url, proxy_for, trusted_roots
from fedsem_base.errors import ConfigError, FederationError

UNREACHABLE = "coordinator-unreachable"
UNTRUSTED = "untrusted-certificate"
PROXY_LOGIN = "proxy-login"

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 10.0
_PIECE_BYTES = 2**19
_IDLE_CONNECTIONS = 256
"""Every held job keeps a long poll open. Connections beyond these are closed after use."""
_SILENT_SECONDS = 60
"""This is longer than the coordinator takes to answer any long poll."""


class HttpClient:
    """It keeps its connections open, and is safe to share between threads."""

    def __init__(self, url: str, ca_file: Path | None, token: str, media_type: str) -> None:
        self.url = checked_url(url)
        if not (token.isascii() and token.isprintable()):
            raise ConfigError("bad-token", "The token has stray characters. Copy it again.")
        self._headers = {"User-Agent": "fedsem", "Content-Type": media_type}
        self._headers |= {"Authorization": f"Bearer {token.strip()}"} if token.strip() else {}
        is_secure = self.url.startswith("https:")  # A proxy would carry plain HTTP off this machine.
        self._roots = trusted_roots(ca_file) if is_secure else None
        self._proxy = proxy_for(self.url) if is_secure else None
        self._path = urllib3.util.parse_url(self.url).path or ""
        self._pools = {os.getpid(): self._connect()}
        """A forked process needs its own connections, or it could read an answer that is meant for its parent."""

    def request(
        self, method: str, route: str, body: bytes | None, headers: Mapping[str, str] | None = None
    ) -> urllib3.BaseHTTPResponse:
        """Make one request, and follow no redirect."""
        if not self._pools:
            raise ConfigError("closed", f"The connection to {self.url} has been closed. Make a new one.")
        pool = self._pools.get(os.getpid()) or self._pools.setdefault(os.getpid(), self._connect())
        whole = memoryview(body or b"")
        # The timeout bounds each write, so a large body goes in pieces.
        pieces: Iterator[Any] = (whole[start : start + _PIECE_BYTES] for start in range(0, len(whole), _PIECE_BYTES))
        headers = {**self._headers, **(headers or {}), "Content-Length": str(len(whole))}
        try:
            return pool.urlopen(method, self._path + route, pieces, headers, redirect=False, assert_same_host=False)
        except urllib3.exceptions.HTTPError as error:
            cause = _cause(error)
            if cause.startswith("Tunnel connection failed: 407"):
                raise self.unreachable("the proxy wants another login", PROXY_LOGIN, "Put it in HTTPS_PROXY.") from None
            if "CERTIFICATE_VERIFY_FAILED" in cause:
                advice = "Check the host's name and, if it has a private CA, the CA file."
                raise self.unreachable(cause, UNTRUSTED, advice) from None
            raise self.unreachable(f"{cause}, over the proxy" if self._proxy else cause) from None

    def unreachable(
        self, cause: str, code: str = UNREACHABLE, advice: str = "Check the address and HTTPS_PROXY."
    ) -> FederationError:
        return FederationError(code, f"Cannot reach the coordinator at {self.url}: {cause}. {advice}")

    def foreign(self) -> FederationError:
        return FederationError(
            "protocol-violation", f"{self.url} does not answer as a fedsem coordinator does. Check the address."
        )

    def close(self) -> None:
        pools, self._pools = self._pools, {}
        if own := pools.get(os.getpid()):
            own.close()

    def _connect(self) -> urllib3.HTTPConnectionPool:
        settings: dict[str, Any] = {"maxsize": _IDLE_CONNECTIONS, "timeout": _SILENT_SECONDS, "retries": False}
        if self._proxy is None:
            return urllib3.PoolManager(ssl_context=self._roots, **settings).connection_from_url(self.url)
        target = urllib3.util.parse_url(self.url)
        headers = {"Host": f"{target.host}:{target.port or 443}"}  # Python 3.11 would leave it out of CONNECT.
        if self._proxy.auth:
            user, _, password = map(unquote, self._proxy.auth.partition(":"))
            headers["Proxy-Authorization"] = f"Basic {b64encode(f'{user}:{password}'.encode()).decode()}"
        return urllib3.ProxyManager(
            self._proxy._replace(auth=None).url,
            proxy_headers=headers,
            ssl_context=self._roots,
            **settings,
        ).connection_from_url(self.url)


def _cause(error: BaseException) -> str:
    """Give the system's own words. Those that urllib3 wraps around them vary, as they name objects in memory."""
    while not isinstance(error, OSError | HTTPException) and (inner := error.__cause__ or error.__context__):
        error = inner
    if type(error) is BadStatusLine:  # It would quote whatever the server sent.
        return "the answer is not HTTP"
    return str(error) or type(error).__name__


def retry_after(response: urllib3.BaseHTTPResponse) -> int:
    """Return the seconds that the server asks a client to wait, or 0."""
    seconds = response.headers.get("Retry-After", "")
    return min(int(seconds[:9]), _SILENT_SECONDS) if seconds.isdecimal() else 0


def pauses() -> Iterator[float]:
    """Yield growing waits, spread at random so that nodes do not all come back at once."""
    pause = _FIRST_PAUSE
    while True:
        yield random.uniform(pause / 2, pause)
        pause = min(2 * pause, _LONGEST_PAUSE)
