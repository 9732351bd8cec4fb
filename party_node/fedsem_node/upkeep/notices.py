"""Telling the custodian of requests and faults.

A notice passes through other people's servers, so it is made of fixed sentences, holds' numbers and dates. It has no
rule, count, variable, error message or researcher's text.
"""

import hashlib
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile

import msgspec

from fedsem_base.errors import ConfigError
from fedsem_base.files import write_private
from fedsem_node.audit.log import Log
from fedsem_node.disclosure import Policy
from fedsem_node.home import NodeHome
from fedsem_node.service.dataset_cache import DatasetCache
from fedsem_node.setup.config import NoticeSettings
from fedsem_node.upkeep.delivery import deliver
from fedsem_node.upkeep.health import Topic, Troubles
from fedsem_protocol.audit.chain import timestamp

_HOUR = 3600
_PAUSE_SECONDS = 60
"""Each URL is tried at most this often, so that a burst of requests makes one notice."""
_PATIENCE_SECONDS: dict[Topic, float] = {"connection": 900, "configuration": 300, "gap": 0}
"""A short outage, or a mistake made while editing, is not worth a notice."""
_LAST_CALL = 0.1
"""The last reminder comes when this share of a request's time is left."""

_STOPPED = "The node has stopped because of a fault. Run `fedsem node health`."
_TROUBLES: dict[Topic, str] = {
    "connection": "The node cannot connect to the coordinator. Run `fedsem node health`.",
    "configuration": "The node refuses every job, because its configuration has a mistake. Run `fedsem node check`.",
    "gap": "The node refuses every job, because its records have a gap. Run `fedsem node recover`.",
}
_REFUSALS = {
    **dict.fromkeys(
        ("unreadable-data", "bad-column", "duplicate-keys", "blank-keys"),
        "A job was refused because of a fault that you can mend. Run `fedsem node check`.",
    ),
    "unpinned-peer": "A job was refused because a peer is not pinned. Run `fedsem node peers`.",
    "node-error": "A job failed at the node. Run `fedsem node log`.",
}

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Matter:
    line: str
    deadline: float | None = None
    """A request has one, and a fault does not."""


class Notices:
    def __init__(self, home: NodeHome, node: str, datasets: DatasetCache, troubles: Troubles) -> None:
        self._path, self._node, self._datasets, self._troubles = home.notices, node, datasets, troubles
        self._settings = NoticeSettings()
        self._lock = threading.Lock()
        self._read_until = timestamp()
        self._refused: dict[str, float] = {}
        self._tried: dict[str, float] = {}
        self._sent: dict[str, tuple[float, float]] = {}
        """When each matter was first and last sent to each URL. It is stored, so that a restart repeats nothing."""
        with suppress(FileNotFoundError, msgspec.DecodeError):
            self._sent = msgspec.json.decode(self._path.read_bytes(), type=dict[str, tuple[float, float]])

    def send_due(self, log: Log, policy: Policy) -> None:
        if self._current().urls:
            now = time.time()
            self._send([*self._requests(policy), *self._faults(log, now)], now)

    def send_stopped(self) -> None:
        self._current()
        self._tried.clear()
        self._send([_Matter(_STOPPED)], time.time())

    def _current(self) -> NoticeSettings:
        with suppress(ConfigError):  # the last good settings serve to report the mistake
            self._settings = self._datasets.current()[0].notices
        return self._settings

    def _requests(self, policy: Policy) -> Iterator[_Matter]:
        for hold in policy.waiting():
            line = f"Hold {hold.id} waits for your decision until {hold.expires:%Y-%m-%d %H:%M} UTC."
            yield _Matter(line, hold.expires.timestamp())

    def _faults(self, log: Log, now: float) -> Iterator[_Matter]:
        for topic, trouble in self._troubles.present.items():
            if now - trouble.since >= _PATIENCE_SECONDS[topic]:
                yield _Matter(_TROUBLES[topic])
        latest = log.entries(newest_first=True)
        for entry in list(takewhile(lambda entry: entry.time > self._read_until, latest)):
            self._read_until = max(self._read_until, entry.time)
            if entry.kind == "refused" and (line := _REFUSALS.get(entry.detail["code"])):
                self._refused[line] = now
        # A refusal is news for a while, and then is not repeated unless it happens again.
        news_seconds = min(self._settings.remind_hours, 1) * _HOUR
        yield from (_Matter(line) for line, moment in self._refused.items() if now - moment < news_seconds)

    def _send(self, matters: list[_Matter], now: float) -> None:
        with self._lock:
            for url in self._settings.urls:
                keys = {hashlib.sha256(f"{url} {matter.line}".encode()).hexdigest(): matter for matter in matters}
                due = {key: matter for key, matter in keys.items() if self._is_due(key, matter, now)}
                if not due or now - self._tried.get(url, 0) < _PAUSE_SECONDS:
                    continue
                self._tried[url] = now
                if deliver(url, self._node, *self._worded(due)):
                    self._remember(list(due), now)
                else:
                    _logger.warning("A notice was not delivered. Try `fedsem node notify`.")

    def _is_due(self, key: str, matter: _Matter, now: float) -> bool:
        if key not in self._sent:
            return True
        first, last = self._sent[key]
        is_last_call = matter.deadline and last < matter.deadline - _LAST_CALL * (matter.deadline - first) <= now
        return bool(is_last_call) or now - last >= self._settings.remind_hours * _HOUR

    def _worded(self, due: dict[str, _Matter]) -> tuple[str, list[str]]:
        lines = [matter.line for matter in due.values()]
        if not any(matter.deadline for matter in due.values()):
            return "it needs your attention", lines
        subject = "a request still waits for you" if due.keys() <= self._sent.keys() else "a request waits for you"
        return subject, [*lines, "To decide, run `fedsem node console` or `fedsem node review` where the node runs."]

    def _remember(self, keys: list[str], now: float) -> None:
        kept = 2 * self._settings.remind_hours * _HOUR
        self._sent = {key: times for key, times in self._sent.items() if now - times[1] < kept or key in keys}
        self._sent |= {key: (self._sent.get(key, (now,))[0], now) for key in keys}
        write_private(self._path, msgspec.json.encode(self._sent))
