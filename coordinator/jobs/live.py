"""A job that has not finished. Its progress is kept in memory only."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from coordinator.jobs.request import JobRequest
from coordinator.jobs.status import JobStatus, NodeProgress
from coordinator.waiting import Signal
from estimation.study import Study
from protocol.job import Job

_GATHER_SECONDS = 0.1


class LiveJob:
    def __init__(self, status: JobStatus, request: JobRequest, study: Study | None) -> None:
        self.status, self.request, self.study = status, request, study
        self.changed = Signal()
        self.result: bytes | None = None
        """Once it is stored."""
        self.ending = False
        """Its outcome is settled, though perhaps not yet stored."""

    def update(self, **changes: Any) -> None:
        self.status = replace(self.status, version=self.status.version + 1, **changes)
        self.changed.notify()

    def begin(self, job: Job) -> None:
        nodes = [NodeProgress(member.node, "waiting") for member in job.members]
        self.update(state="running", attempt=job.attempt, round=0, purpose="", nodes=nodes)

    def start_round(self, round: int, purpose: str) -> None:
        nodes = [NodeProgress(progress.node, "working") for progress in self.status.nodes]
        self.update(round=round, purpose=purpose, nodes=nodes)

    def report(self, news: NodeProgress) -> None:
        nodes = [news if progress.node == news.node else progress for progress in self.status.nodes]
        self.update(state="held" if any(progress.state == "held" for progress in nodes) else "running", nodes=nodes)

    async def watch(self, seconds: float, seen: int | None) -> JobStatus:
        """Wait until it finishes or is newly held; or, given the version last `seen`, until anything changes."""
        was_held = self.status.state == "held"

        def has_news() -> bool:
            if seen is not None:
                return self.status.version != seen
            return bool(self.status.finished) or (self.status.state == "held" and not was_held)

        await self.changed.wait(has_news, seconds)
        return self.status


class ThreadProgress:
    """The `protocol.progress.Progress` of one attempt, called from its thread. It is passed on in batches."""

    def __init__(self, job: LiveJob, on_hold: Callable[[str, Sequence[str]], object]) -> None:
        self._job, self._on_hold = job, on_hold
        self._loop = asyncio.get_running_loop()
        self._changes: deque[Callable[[], object]] = deque()
        self._is_due = False

    def started(self, round: int, purpose: str) -> None:
        self._tell(self._job.start_round, round, purpose)

    def answered(self, node: str) -> None:
        self._tell(self._job.report, NodeProgress(node, "answered"))

    def held(self, node: str, rules: Sequence[str]) -> None:
        self._tell(self._job.report, NodeProgress(node, "held", tuple(rules)))
        self._tell(self._on_hold, node, rules)
        self._loop.call_soon_threadsafe(self.catch_up)

    def catch_up(self) -> None:
        """Call it on the event loop."""
        self._is_due = False
        while self._changes and not self._job.ending:
            self._changes.popleft()()

    def _tell(self, change: Callable[..., object], *arguments: object) -> None:
        self._changes.append(partial(change, *arguments))
        if not self._is_due:
            self._is_due = True
            self._loop.call_soon_threadsafe(self._loop.call_later, _GATHER_SECONDS, self.catch_up)
