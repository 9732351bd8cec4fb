"""A job that has not finished, or the job that opens a study."""

import asyncio
import re
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, Self

from fedsem_base.errors import FedsemError
from fedsem_coordinator.jobs.status import Failure, Final, JobStatus, NodeProgress, Wait, waiting_message
from fedsem_coordinator.waiting import Signal
from fedsem_protocol.audit.chain import Event, timestamp
from fedsem_protocol.crypto.identity import COORDINATOR
from fedsem_protocol.wire.job import Job

_GATHER_SECONDS = 0.1
_ABOUT_A_NODE = ("node-offline", "node-lost", "node-timeout", "node-withdrawn")
"""The subject of these errors is a node's name."""
_PERCENTAGE = re.compile(r", \d+% done$")


class LiveJob:
    def __init__(self, status: JobStatus) -> None:
        self.status = status
        self.changed = Signal()
        self.ending = bool(status.finished)
        """This is true once the job's outcome is decided, even before it is stored."""
        self.refused_by = ""
        self._absent: Collection[str] = ()
        self._since: dict[tuple[str, str], str] = {(each.node, each.reason): each.since for each in status.waiting_for}

    @classmethod
    def resumed(cls, stored: JobStatus) -> Self:
        """Take up what the coordinator's last run left unfinished."""
        # The version starts from the clock, so that it cannot repeat a version from the last run.
        live = cls(replace(stored, version=time.time_ns() // 1000))
        live.abandon(is_counted=stored.state == "running")
        return live

    def update(self, **changes: Any) -> None:
        self.status = replace(self.status, version=self.status.version + 1, **changes)
        self.changed.notify()

    def begin(self, job: Job) -> None:
        self.advance([NodeProgress(each.node, "waiting") for each in job.members], job.attempt, 0, "")

    def advance(self, nodes: list[NodeProgress], attempt: int, round: int, purpose: str) -> None:
        """Show the nodes' progress, and whom the job now waits for."""
        held = [each.node for each in nodes if each.state == "held"]
        waits = [Wait(node, "custodian", self._since.setdefault((node, "custodian"), timestamp())) for node in held]
        waits += [Wait(node, "offline", self._since[node, "offline"]) for node in self._absent]
        self.status = replace(
            self.status, state="held" if held else "queued" if waits else "running", waiting_for=waits
        )
        self.update(
            nodes=nodes,
            attempt=attempt,
            round=round,
            purpose=purpose,
            message=waiting_message(self.status),
            was_held=self.status.was_held or bool(held),
        )

    def decided(self, node: str) -> None:
        self._since.pop((node, "custodian"), None)

    def await_return(self, absent: Collection[str]) -> None:
        """Show that the job waits for these offline nodes, and for no others."""
        if absent != self._absent and (absent or self._absent):
            since = {(node, "offline"): self._since.get((node, "offline"), timestamp()) for node in absent}
            self._since = {key: time for key, time in self._since.items() if key[1] != "offline"} | since
            self._absent, status = absent, self.status
            self.advance(status.nodes, status.attempt, status.round, status.purpose)

    def abandon(self, is_counted: bool) -> None:
        """Give up the attempt. The next one waits for the same custodians, since the same time."""
        self.update(state="queued", nodes=[], interruptions=self.status.interruptions + is_counted)

    def final(self, state: Final, error: FedsemError | None = None) -> JobStatus:
        """Decide the outcome. Once that is stored, `announce` it."""
        self.ending = True
        failure, version = Failure.of(error) if error else None, self.status.version + 1
        at_rest = replace(self.status, purpose=_PERCENTAGE.sub("", self.status.purpose), waiting_for=[], message="")
        return replace(at_rest, state=state, finished=timestamp(), error=failure, version=version)

    def announce(self, final: JobStatus) -> None:
        self.status = final
        self.changed.notify()

    def event(self, kind: str, node: str = "", **detail: object) -> Event:
        status = self.status
        return Event(kind, COORDINATOR, node, status.id, status.researcher, status.attempt, status.round, detail=detail)

    def failure_event(self, kind: str, error: FedsemError) -> Event:
        return self.event(kind, error.subject if error.code in _ABOUT_A_NODE else self.refused_by, code=error.code)

    async def watch(self, seconds: float, seen: int | None) -> JobStatus:
        """Wait until the job finishes or is newly held or, given the version last `seen`, until anything changes."""
        was_held = self.status.state == "held"

        def has_news() -> bool:
            if seen is not None:
                return self.status.version != seen
            return bool(self.status.finished) or (self.status.state == "held" and not was_held)

        await self.changed.wait(has_news, seconds)
        return self.status


class ThreadProgress:
    """This collects an attempt's progress from its thread, and passes it to the job at intervals."""

    def __init__(self, job: LiveJob, on_hold: Callable[[int, str, Sequence[str] | None], object]) -> None:
        """`on_hold` is given the round, the node and the rules, or None for the rules when the hold is over."""
        self._job, self._on_hold = job, on_hold
        self._loop = asyncio.get_running_loop()
        self._progress = 0, "", {progress.node: progress for progress in job.status.nodes}
        self._purpose = ""
        self._is_due = self._is_closed = False

    def started(self, round: int, purpose: str) -> None:
        self._purpose = purpose
        self._progress = round, purpose, {node: NodeProgress(node, "working") for node in self._progress[2]}
        self._catch_up_soon()

    def advanced(self, percent: int) -> None:
        round, _, nodes = self._progress
        self._progress = round, f"{self._purpose}, {percent}% done", nodes
        self._catch_up_soon()

    def answered(self, node: str) -> None:
        round, _, nodes = self._progress
        was_held, nodes[node] = nodes[node].state == "held", NodeProgress(node, "answered")
        if all(each.state == "answered" for each in nodes.values()):
            self._progress = round, self._purpose, nodes
        if was_held:
            self._loop.call_soon_threadsafe(self._note_hold, round, node, None)
        self._catch_up_soon()

    def held(self, node: str, rules: Sequence[str]) -> None:
        round, _, nodes = self._progress
        nodes[node] = NodeProgress(node, "held" if rules else "working", tuple(rules))
        self._loop.call_soon_threadsafe(self._note_hold, round, node, rules or None)

    def close(self) -> None:
        """Pass on the last progress. Call this on the event loop when the attempt ends."""
        self._catch_up()
        self._is_closed = True

    def _catch_up_soon(self) -> None:
        if not self._is_due:
            self._is_due = True
            self._loop.call_soon_threadsafe(self._loop.call_later, _GATHER_SECONDS, self._catch_up)

    def _catch_up(self) -> None:
        was_due, self._is_due = self._is_due, False
        if was_due and not (self._is_closed or self._job.ending):
            round, purpose, by_node = self._progress
            self._job.advance(list(by_node.values()), self._job.status.attempt, round, purpose)

    def _note_hold(self, round: int, node: str, rules: Sequence[str] | None) -> None:
        self._is_due = True
        self._catch_up()
        if rules is None:
            self._job.decided(node)
        if not self._job.ending:
            self._on_hold(round, node, rules)
