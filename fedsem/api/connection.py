"""Requests to a coordinator, which outlast its restart."""

import math
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import msgspec

from fedsem_base.errors import ConfigError, FederationError, FedsemError, ModelError
from fedsem_base.http_client import UNREACHABLE, HttpClient, pauses, retry_after
from fedsem_protocol.wire.transport import read_problem

Status = dict[str, Any]
"""A status holds a job's or a study's `id` and `state`, and its progress by node."""

LONG_WAIT = 30.0
FIRST_PATIENCE = 2.0
"""An address that has never answered is more likely wrong than restarting."""
WORTH_REPEATING = (502, 503, 504)


class Connection:
    def __init__(self, url: str, token: str, ca_file: Path | None, patience: float) -> None:
        self._http = HttpClient(url, ca_file, token, "application/json")
        self.url = self._http.url
        if not token:
            raise ConfigError("bad-token", "The token is empty. Copy it again.")
        self._patience = patience
        self._has_answered = False
        self.explained: Callable[[FedsemError], FedsemError] = lambda error: error
        """This may add advice to a refusal before it is raised."""

    def call(
        self,
        method: str,
        route: str,
        body: Any = None,
        *,
        params: Mapping[str, object] | None = None,
        headers: Mapping[str, str] | None = None,
        deadline: float = math.inf,
    ) -> Any:
        """The answer's JSON. Every call must be safe to repeat. No try begins after the monotonic `deadline`."""
        content, waits, failing_since = _encoded(body), pauses(), None
        while True:
            answer, asked_pause = self._try(
                method, f"{route}?{urlencode(params)}" if params else route, content, headers
            )
            if not isinstance(answer, FedsemError):
                return self._decoded(answer)
            failing_since = failing_since or time.monotonic()
            patience = self._patience if self._has_answered else min(self._patience, FIRST_PATIENCE)
            remaining = min(failing_since + patience, deadline) - time.monotonic()
            if remaining <= 0:
                raise answer
            time.sleep(min(max(next(waits), asked_pause), remaining))

    def close(self) -> None:
        self._http.close()

    def _try(
        self, method: str, route: str, body: bytes | None, headers: Mapping[str, str] | None
    ) -> tuple[bytes | FedsemError, int]:
        """Return the answer or a failure that may pass, with the pause that is asked for. Raise any other failure."""
        try:
            response = self._http.request(method, route, body, headers)
        except FederationError as error:
            if error.code != UNREACHABLE:
                raise
            return error, 0
        self._has_answered |= response.status not in WORTH_REPEATING
        if response.status < HTTPStatus.MULTIPLE_CHOICES:
            return response.data, 0
        problem = read_problem(response.status, response.data)
        if retry_after(response) or response.status in WORTH_REPEATING:
            return problem, retry_after(response)
        raise self.explained(problem)

    def _decoded(self, answer: bytes) -> Any:
        try:
            return msgspec.json.decode(answer, type=dict[str, Any])
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise self._http.foreign() from None


def _encoded(body: Any) -> bytes | None:
    try:
        return None if body is None else msgspec.json.encode(body, enc_hook=_plain)
    except (TypeError, UnicodeEncodeError) as error:
        raise ModelError("bad-option", f"A model is text, and an option is text, numbers or a list: {error}.") from None


def _plain(value: Any) -> Any:
    """Give numpy's and pandas' values, and Python's other collections, as JSON can hold them."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return dict(value) if isinstance(value, Mapping) else list(value)


def route(collection: str, id: str) -> str:
    return f"/v1/{collection}/{quote(id, safe='').replace('.', '%2E')}"


def waiting(seconds: float, seen: int | None = None) -> dict[str, float]:
    return {"wait": min(max(seconds, 0), LONG_WAIT)} | ({} if seen is None else {"seen": seen})
