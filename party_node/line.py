"""HTTP to a coordinator, for nodes and researchers alike: verified TLS, through a proxy if one is set."""

import ipaddress
import random
import re
import ssl
import sys
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import certifi
import pycurl

from estimation.errors import ConfigError, FederationError
from protocol.transport import MAX_WAIT

UNREACHABLE = "coordinator-unreachable"
UNTRUSTED = "untrusted-certificate"

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 10.0
_CONNECT_SECONDS = 30
_SILENT_SECONDS = MAX_WAIT + 10


class Reply(NamedTuple):
    status: int
    body: bytes
    invites_retry: bool
    """Whether it has a Retry-After of a second or more."""


class Line:
    """Keeps its connections open, and is safe to share between threads.

    It is libcurl's, because a job makes dozens of small calls, and a client written in Python would double their cost.
    """

    def __init__(self, url: str, ca_file: Path | None, token: str, media_type: str) -> None:
        self.url = checked_url(url)
        if not (token.isascii() and token.isprintable()):
            raise ConfigError("bad-token", "The token has stray characters. Copy it again.")
        self._options = _options(self.url, ca_file)
        self._headers = ["Expect:", f"Content-Type: {media_type}", *[f"Authorization: Bearer {token}"] * bool(token)]
        self._idle: list[pycurl.Curl] = []
        self._is_closed = False

    def request(self, method: str, route: str, body: bytes | None, headers: Mapping[str, str] | None = None) -> Reply:
        """No redirect is followed. The request is repeated only if a kept connection turns out to be dead."""
        curl = self._take()
        curl.setopt(pycurl.URL, (self.url + route).encode())
        curl.setopt(pycurl.HTTPHEADER, self._headers + [f"{name}: {text}" for name, text in (headers or {}).items()])
        curl.setopt(pycurl.POSTFIELDS, body or b"")
        curl.setopt(pycurl.HTTPGET if method == "GET" else pycurl.POST, True)
        curl.setopt(pycurl.CUSTOMREQUEST, method)
        # A signal's handler runs only while the main thread is in Python, and so only in a callback.
        curl.setopt(pycurl.NOPROGRESS, threading.current_thread() is not threading.main_thread())
        try:
            content = curl.perform_rb()
            return Reply(curl.getinfo(pycurl.RESPONSE_CODE), content, curl.getinfo(pycurl.RETRY_AFTER) > 0)
        except pycurl.error as error:
            code, cause = error.args
            if code == pycurl.E_ABORTED_BY_CALLBACK:  # pycurl has printed what the handler raised, and left it here
                raise getattr(sys, "last_value", error) from None
            raise self._failure(code, cause) from None
        finally:
            if not self._is_closed:
                self._idle.append(curl)

    def unreachable(
        self, cause: str, code: str = UNREACHABLE, advice: str = "Check the address and HTTPS_PROXY."
    ) -> FederationError:
        return FederationError(code, f"Cannot reach the coordinator at {self.url}: {cause}. {advice}")

    def foreign(self) -> FederationError:
        return FederationError(
            "protocol-violation", f"{self.url} does not answer as a fedsem coordinator does. Check the address."
        )

    def close(self) -> None:
        self._is_closed = True
        self._idle.clear()

    def _take(self) -> pycurl.Curl:
        if self._is_closed:
            raise ConfigError("closed", f"The connection to {self.url} has been closed. Make a new one.")
        try:
            return self._idle.pop()
        except IndexError:
            curl = pycurl.Curl()
        for option, value in self._options.items():
            curl.setopt(option, value)
        return curl

    def _failure(self, code: int, cause: str) -> FederationError:
        # Without its timing, or one lasting fault would be logged at every try.
        cause = re.sub(r" after \d+ (ms|milliseconds)", "", cause)
        if code == pycurl.E_PEER_FAILED_VERIFICATION:
            return self.unreachable(cause, UNTRUSTED, "If it has a private CA, give that certificate as the CA file.")
        return self.unreachable(cause)


def pauses() -> Iterator[float]:
    """Growing waits, spread at random so that nodes do not all come back at once."""
    pause = _FIRST_PAUSE
    while True:
        yield random.uniform(pause / 2, pause)
        pause = min(2 * pause, _LONGEST_PAUSE)


def checked_url(url: str) -> str:
    parsed = _parsed(url)
    if set(url) & set("@?#"):
        raise ConfigError("bad-url", "The coordinator's address must be https://HOST, with no login, ? or # in it.")
    if not (parsed.scheme == "https" or (parsed.scheme == "http" and _is_loopback(parsed.host))):
        raise ConfigError(
            "insecure-url", f"The coordinator's address must be https://HOST, not {url}. Plain HTTP is for loopback."
        )
    return parsed.url.rstrip("/")


def trusted_roots(ca_file: Path | None) -> Path:
    """The private CA alone if there is one, and otherwise the public roots."""
    try:
        if ca_file:
            ssl.create_default_context(cafile=ca_file)
        return Path(ca_file or certifi.where()).absolute()
    except OSError as error:
        raise ConfigError("bad-ca-file", f"{ca_file} cannot be read as PEM certificates: {error.strerror}.") from None


def _options(url: str, ca_file: Path | None) -> dict[int, object]:
    options = {
        pycurl.USERAGENT: "fedsem",
        pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_1_1,
        pycurl.PATH_AS_IS: True,
        pycurl.NOSIGNAL: True,
        pycurl.CONNECTTIMEOUT: _CONNECT_SECONDS,
        pycurl.LOW_SPEED_LIMIT: 1,
        pycurl.LOW_SPEED_TIME: _SILENT_SECONDS,
        pycurl.UPLOAD_BUFFERSIZE: 2**19,
        pycurl.XFERINFOFUNCTION: lambda *_: None,
        pycurl.PROXY: "",
        pycurl.NOPROXY: "",
    }
    if url.startswith("https:"):  # a proxy would carry plain HTTP off this machine
        options[pycurl.PROXY] = _proxy(url).encode()
        options |= dict.fromkeys((pycurl.CAINFO, pycurl.PROXY_CAINFO), bytes(trusted_roots(ca_file)))
        options |= dict.fromkeys((pycurl.CAPATH, pycurl.PROXY_CAPATH), None)
    return options


def _proxy(url: str) -> str:
    """As Python finds it, in the system's settings too. It is checked here, since libcurl's error would quote it."""
    if not (named := getproxies().get("https")) or proxy_bypass(urlsplit(url).netloc):
        return ""
    scheme, _, rest = named.strip().rpartition("://")
    login, at, place = rest.rpartition("@")
    proxy = _parsed(f"{scheme or 'http'}://{quote(unquote(login), safe=':')}{at}{place}")
    if proxy.scheme not in ("http", "https"):
        raise ConfigError("bad-proxy", "HTTPS_PROXY must be http://[USER:PASSWORD@]HOST:PORT, or https://.")
    proxy.port = proxy.getpart(pycurl.UPART_PORT, pycurl.U_DEFAULT_PORT)  # libcurl's own would be 1080
    return proxy.url


def _parsed(url: str) -> pycurl.CurlUrl:
    """Empty if it is no URL."""
    try:
        return pycurl.CurlUrl(url.encode())
    except (pycurl.error, ValueError):
        return pycurl.CurlUrl()


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"
