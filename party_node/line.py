"""HTTP to a coordinator, for nodes and researchers alike: verified TLS, through a proxy if one is set."""

import ipaddress
import random
import ssl
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from urllib.request import getproxies, proxy_bypass

import certifi
import urllib3
from urllib3.exceptions import ClosedPoolError, HTTPError, LocationValueError, ProxyError
from urllib3.util import Url, parse_url

from estimation.errors import ConfigError, FederationError
from protocol.transport import MAX_WAIT

UNREACHABLE = "coordinator-unreachable"
UNTRUSTED = "untrusted-certificate"

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 10.0
_KEPT_CONNECTIONS = 256
_CONNECT_SECONDS = 30
_PIECE_BYTES = 2**18
"""The time allowed for connecting also bounds each write, so a slow line could not take a large body in one."""


class Line:
    """Keeps its connections open, and is safe to share between threads.

    A job makes dozens of small calls, and urllib3 takes half the time of httpx over each.
    """

    def __init__(self, url: str, ca_file: Path | None, token: str, media_type: str) -> None:
        self.url = checked_url(url)
        address = parse_url(self.url)
        self._prefix = address.path or ""
        self._headers = {"Content-Type": media_type} | ({"Authorization": f"Bearer {token}"} if token else {})
        self._pool = _manager(address, ca_file).connection_from_url(self.url)

    def request(
        self, method: str, route: str, body: bytes | None, headers: Mapping[str, str] | None = None
    ) -> urllib3.BaseHTTPResponse:
        """One try, with no redirect followed."""
        sent, pieces = {**self._headers, **(headers or {})}, None
        if body is not None:
            sent["Content-Length"] = str(len(body))
            pieces = (body[start : start + _PIECE_BYTES] for start in range(0, len(body), _PIECE_BYTES))
        try:
            return self._pool.urlopen(method, self._prefix + route, pieces, sent, redirect=False, decode_content=False)
        except ClosedPoolError:
            raise ConfigError("closed", f"The connection to {self.url} has been closed. Make a new one.") from None
        except HTTPError as error:
            raise self.unreachable(_first_cause(error)) from None

    def unreachable(self, cause: str) -> FederationError:
        code, advice = UNREACHABLE, "Check the address and HTTPS_PROXY."
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            code, advice = UNTRUSTED, "If it has a private CA, give that certificate as the CA file."
        return FederationError(code, f"Cannot reach the coordinator at {self.url}: {cause}. {advice}")

    def foreign(self) -> FederationError:
        return FederationError(
            "protocol-violation", f"{self.url} does not answer as a fedsem coordinator does. Check the address."
        )

    def close(self) -> None:
        self._pool.close()


def pauses() -> Iterator[float]:
    """Growing waits, spread at random so that nodes do not all come back at once."""
    pause = _FIRST_PAUSE
    while True:
        yield random.uniform(pause / 2, pause)
        pause = min(2 * pause, _LONGEST_PAUSE)


def checked_url(url: str) -> str:
    try:
        parsed = parse_url(url)
    except LocationValueError:
        parsed = Url()
    if parsed.auth or parsed.query is not None or parsed.fragment is not None:
        raise ConfigError("bad-url", "The coordinator's address must be https://HOST, with no login, ? or # in it.")
    if not parsed.host or not (parsed.scheme == "https" or (parsed.scheme == "http" and _is_loopback(parsed.host))):
        raise ConfigError(
            "insecure-url", f"The coordinator's address must be https://HOST, not {url}. Plain HTTP is for loopback."
        )
    return parsed.url.rstrip("/")


def trusted_roots(ca_file: Path | None) -> ssl.SSLContext:
    """The private CA alone if there is one, and otherwise the public roots."""
    try:
        return ssl.create_default_context(cafile=ca_file or certifi.where())
    except OSError as error:
        raise ConfigError("bad-ca-file", f"{ca_file} cannot be read as PEM certificates: {error.strerror}.") from None


def _manager(address: Url, ca_file: Path | None) -> urllib3.PoolManager:
    timeout = urllib3.Timeout(connect=_CONNECT_SECONDS, read=MAX_WAIT + 10)
    settings: dict[str, Any] = {"timeout": timeout, "retries": urllib3.Retry(False), "maxsize": _KEPT_CONNECTIONS}
    if address.scheme == "http":  # a proxy would carry it off this machine
        return urllib3.PoolManager(**settings)
    settings["ssl_context"] = trusted_roots(ca_file)
    if not (named := getproxies().get("https")) or proxy_bypass(address.netloc or ""):
        return urllib3.PoolManager(**settings)
    try:
        proxy = parse_url(named if "://" in named else f"http://{named}")
        if not proxy.host:
            raise LocationValueError
        # urllib3 encodes the login as Latin-1, so this gives it the very bytes.
        login = urllib3.make_headers(proxy_basic_auth=proxy.auth and unquote(proxy.auth, "latin-1"))
        return urllib3.ProxyManager(proxy._replace(auth=None).url, proxy_headers=login, **settings)
    except LocationValueError:
        raise ConfigError("bad-proxy", "HTTPS_PROXY must be http://[USER:PASSWORD@]HOST:PORT, or https://.") from None


def _first_cause(error: BaseException) -> str:
    """urllib3's own words hold memory addresses, with which one lasting fault would be logged at every try."""
    if isinstance(error, HTTPError) and (cause := error.__cause__ or error.__context__):
        return f"the proxy: {_first_cause(cause)}" if isinstance(error, ProxyError) else _first_cause(cause)
    return str(error)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"
