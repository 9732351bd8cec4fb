"""Where a coordinator is, which certificates vouch for it, and which proxy leads there."""

import ipaddress
import ssl
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote
from urllib.request import getproxies, proxy_bypass

from urllib3.exceptions import LocationParseError
from urllib3.util import Url, parse_url

from fedsem_base.errors import ConfigError


def checked_url(url: str) -> str:
    if set(url) & set("@?#"):
        raise ConfigError("bad-url", "The coordinator's address must be https://HOST, with no login, ? or # in it.")
    parsed = _parsed(url.strip())
    is_loopback = parsed.host == "localhost" or _is_within(parsed, ["127.0.0.0/8", "::1"])
    if not (parsed.host and (parsed.scheme == "https" or (parsed.scheme == "http" and is_loopback))):
        why = " Plain HTTP is for loopback." if parsed.scheme == "http" else ""
        raise ConfigError("insecure-url", f"The coordinator's address must be https://HOST[:PORT], not {url!r}.{why}")
    return str(parsed).rstrip("/")


def trusted_roots(ca_file: Path | None) -> ssl.SSLContext:
    """Trust the private CA alone if there is one. Otherwise trust the system's store, or SSL_CERT_FILE."""
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise ConfigError("bad-ca-file", f"{ca_file} cannot be read as PEM certificates: {error.strerror}.") from None


def proxy_for(url: str) -> Url | None:
    """Find the proxy in the environment or the system's settings. No error quotes it, as it may hold a password."""
    proxies, target = getproxies(), parse_url(url)
    named = proxies.get("https")
    if not named or proxy_bypass(str(target.netloc)) or _is_within(target, proxies.get("no", "").split(",")):
        return None
    scheme, _, rest = named.strip().rpartition("://")
    login, at, place = rest.rpartition("@")
    proxy = _parsed(f"{scheme or 'http'}://{quote(unquote(login), safe=':')}{at}{place}")
    if proxy.scheme not in ("http", "https") or not proxy.host:
        raise ConfigError("bad-proxy", "HTTPS_PROXY must be http://[USER:PASSWORD@]HOST:PORT, or https://.")
    return proxy


def _parsed(url: str) -> Url:
    """Return an empty URL if the text is not one."""
    try:
        return parse_url(url)
    except LocationParseError:
        return Url()


def _is_within(url: Url, networks: list[str]) -> bool:
    for network in networks:
        with suppress(ValueError):
            if ipaddress.ip_address(str(url.host).strip("[]")) in ipaddress.ip_network(network.strip(), strict=False):
                return True
    return False
