"""Requests to a coordinator, which outlast its restart."""

import ssl
import time
from pathlib import Path
from typing import Any

import httpx
import msgspec

from estimation.errors import ConfigError, FederationError, FedsemError, ModelError
from party_node.hub import UNREACHABLE, checked_url, pauses, trusted_roots
from protocol.transport import MAX_WAIT, read_problem

FIRST_PATIENCE = 2.0
"""An address that has never answered is more likely wrong than restarting."""
WORTH_REPEATING = (502, 503, 504)


class Connection:
    def __init__(self, url: str, token: str, ca_file: Path | None, patience: float) -> None:
        self.url = checked_url(url)
        if not (token.isascii() and token.isprintable() and token):
            raise ConfigError("bad-token", "The token is empty or has stray characters. Copy it again.")
        secure = self.url.startswith("https:")
        self._http = httpx.Client(
            headers={"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
            verify=trusted_roots(ca_file) if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            trust_env=secure,  # a proxy would carry plain HTTP off this machine
            timeout=httpx.Timeout(MAX_WAIT + 10, connect=10),
        )
        self._patience = patience
        self._has_answered = False

    def call(self, method: str, route: str, body: Any = None, **request: Any) -> Any:
        """The answer's JSON. Every call that is made here must be safe to repeat."""
        content, waits, failing_since = _encoded(body), pauses(), None
        while True:
            answer = self._try(method, route, content=content, **request)
            if not isinstance(answer, FedsemError):
                return self._decoded(answer)
            failing_since = failing_since or time.monotonic()
            patience = self._patience if self._has_answered else min(self._patience, FIRST_PATIENCE)
            remaining = failing_since + patience - time.monotonic()
            if remaining <= 0:
                raise answer
            time.sleep(min(next(waits), remaining))

    def close(self) -> None:
        self._http.close()

    def _try(self, method: str, route: str, **request: Any) -> httpx.Response | FedsemError:
        """Returns a failure that may pass, and raises one that will not."""
        try:
            response = self._http.request(method, self.url + route, **request)
        except httpx.RequestError as error:
            cause = f"Cannot reach the coordinator at {self.url}: {str(error) or type(error).__name__}."
            if "CERTIFICATE" in str(error):
                advice = "If it has a private CA, give that certificate as the CA file."
                raise FederationError("untrusted-certificate", f"{cause} {advice}") from None
            return FederationError(UNREACHABLE, f"{cause} Check the address and HTTPS_PROXY.")
        if response.is_success:
            self._has_answered = True
            return response
        problem = read_problem(response.status_code, response.content)
        if "Retry-After" in response.headers or response.status_code in WORTH_REPEATING:
            return problem
        raise problem

    def _decoded(self, response: httpx.Response) -> Any:
        try:
            return msgspec.json.decode(response.content, type=dict[str, Any])
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise FederationError(
                "protocol-violation", f"{self.url} does not answer as a fedsem coordinator does. Check the address."
            ) from None


def _encoded(body: Any) -> bytes | None:
    try:
        return None if body is None else msgspec.json.encode(body)
    except (TypeError, UnicodeEncodeError) as error:
        raise ModelError("bad-option", f"A model is text, and so is the name of a dataset: {error}.") from None
