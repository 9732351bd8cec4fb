"""The node's calls to the coordinator. It only ever dials out."""

import logging
import threading
import time
from http import HTTPStatus
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from fedsem_base.errors import FederationError
from fedsem_base.http_client import PROXY_LOGIN, UNREACHABLE, UNTRUSTED, HttpClient, pauses, retry_after
from fedsem_protocol.wire.transport import MEDIA_TYPE, read_problem

Answer = TypeVar("Answer", bound=Struct)

_logger = logging.getLogger(__name__)


class CoordinatorClient:
    """Safe to share between threads."""

    def __init__(self, url: str, ca_file: Path | None, token: str = "") -> None:
        self._http = HttpClient(url, ca_file, token, MEDIA_TYPE)
        self._busy_until = 0.0

    @property
    def asked_pause(self) -> float:
        """What is left of the seconds that the coordinator, or its proxy, last asked the node to wait."""
        return max(self._busy_until - time.monotonic(), 0)

    def call(self, route: str, request: Struct | None, answer: type[Answer]) -> Answer:
        """One try."""
        response = self._http.request("POST", route, msgspec.msgpack.encode(request) if request else b"")
        if response.status == HTTPStatus.TOO_MANY_REQUESTS or response.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            self._busy_until = time.monotonic() + retry_after(response)
            raise self._http.unreachable(f"HTTP status {response.status}", advice="It may be down or busy.")
        if response.status != HTTPStatus.OK:
            raise read_problem(response.status, response.data)
        try:
            return msgspec.msgpack.decode(response.data, type=answer)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise self._http.foreign() from None

    def call_with_retry(
        self, route: str, request: Struct, answer: type[Answer], stop: threading.Event
    ) -> Answer | None:
        """Try until the coordinator answers. None if `stop` is set first."""
        for pause in pauses():
            try:
                return self.call(route, request, answer)
            except FederationError as error:
                if error.code not in (UNREACHABLE, UNTRUSTED, PROXY_LOGIN):
                    raise
                _logger.debug("%s", error)
            if stop.wait(max(pause, self.asked_pause)):
                break
        return None

    def close(self) -> None:
        self._http.close()
