"""HTTP to a coordinator, for nodes and researchers alike: verified TLS, through a proxy if one is set."""

import os
import random
from collections.abc import Iterator, Mapping
from pathlib import Path

import httpx

from fedsem_base.address import checked_url, proxy_for, trusted_roots
from fedsem_base.errors import ConfigError, FederationError

UNREACHABLE = "coordinator-unreachable"
UNTRUSTED = "untrusted-certificate"
PROXY_LOGIN = "proxy-login"

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 10.0
_PIECE_BYTES = 2**19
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
        self._roots = trusted_roots(ca_file) if is_secure else False
        self._proxy = proxy_for(self.url) if is_secure else None
        self._clients = {os.getpid(): self._connect()}
        """A forked process needs its own connections, or it could read an answer that is meant for its parent."""

    def request(
        self, method: str, route: str, body: bytes | None, headers: Mapping[str, str] | None = None
    ) -> httpx.Response:
        """Make one request, and follow no redirect."""
        if not self._clients:
            raise ConfigError("closed", f"The connection to {self.url} has been closed. Make a new one.")
        client = self._clients.get(os.getpid()) or self._clients.setdefault(os.getpid(), self._connect())
        try:
            # The timeout bounds each write, so a large body goes in pieces.
            pieces = body and (body[start : start + _PIECE_BYTES] for start in range(0, len(body), _PIECE_BYTES))
            headers = {**(headers or {}), "Content-Length": str(len(body or b""))}
            return client.request(method, self.url + route, content=pieces, headers=headers)
        except httpx.RequestError as error:
            cause = str(error) or type(error).__name__
            if isinstance(error, httpx.ProxyError) and cause.startswith("407"):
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
        clients, self._clients = self._clients, {}
        if own := clients.get(os.getpid()):
            own.close()

    def _connect(self) -> httpx.Client:
        limits = httpx.Limits(max_connections=None)  # Every held job keeps a long poll open.
        transport = httpx.HTTPTransport(verify=self._roots, proxy=self._proxy, limits=limits)
        return httpx.Client(transport=transport, headers=self._headers, timeout=_SILENT_SECONDS, trust_env=False)


def retry_after(response: httpx.Response) -> int:
    """Return the seconds that the server asks a client to wait, or 0."""
    seconds = response.headers.get("Retry-After", "")
    return min(int(seconds[:9]), _SILENT_SECONDS) if seconds.isdecimal() else 0


def pauses() -> Iterator[float]:
    """Yield growing waits, spread at random so that nodes do not all come back at once."""
    pause = _FIRST_PAUSE
    while True:
        yield random.uniform(pause / 2, pause)
        pause = min(2 * pause, _LONGEST_PAUSE)
