"""A job that has not finished. Its progress is kept in memory only."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from coordinator.jobs.request import JobRequest
from coordinator.jobs.status import JobStatus, NodeProgress
from coordinator.waiting import Signal
from estimation.study import Study
from protocol.job import Job


class LiveJob:
    def __init__(self, status: JobStatus, request: JobRequest, study: Study | None) -> None:
        self.status, self.request, self.study = status, request, study
        self.changed = Signal()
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
        deadline, was_held = time.monotonic() + seconds, self.status.state == "held"

        def has_stopped() -> bool:
            return bool(self.status.finished) or (self.status.state == "held" and not was_held)

        if seen is not None:
            await self.changed.wait(lambda: self.status.version != seen, seconds)
            deadline = min(deadline, time.monotonic() + 0.1)  # gathers a burst of progress into one answer
        await self.changed.wait(has_stopped, deadline - time.monotonic())
        return self.status


class ThreadProgress:
    """The `protocol.progress.Progress` of one attempt, called from its thread."""

    def __init__(self, job: LiveJob, on_hold: Callable[[str, Sequence[str]], object]) -> None:
        self._job, self._on_hold = job, on_hold
        self._loop = asyncio.get_running_loop()

    def started(self, round: int, purpose: str) -> None:
        self._tell(self._job.start_round, round, purpose)

    def answered(self, node: str) -> None:
        self._tell(self._job.report, NodeProgress(node, "answered"))

    def held(self, node: str, rules: Sequence[str]) -> None:
        self._tell(self._job.report, NodeProgress(node, "held", tuple(rules)))
        self._tell(self._on_hold, node, rules)

    def _tell(self, change: Callable[..., object], *arguments: object) -> None:
        self._loop.call_soon_threadsafe(lambda: self._job.ending or change(*arguments))
