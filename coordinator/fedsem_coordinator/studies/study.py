"""One study: what was agreed, where it stands, and its rows in the database."""

import asyncio
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import cached_property
from typing import Any, Literal

import msgspec
import sqlalchemy as sa

from fedsem_base.errors import FederationError, RefusedError
from fedsem_coordinator.jobs.live import LiveJob
from fedsem_coordinator.jobs.records import read_status
from fedsem_coordinator.jobs.status import Failure, JobStatus, NodeProgress, Wait
from fedsem_coordinator.store.schema import releases, studies
from fedsem_coordinator.studies.request import StudyRequest
from fedsem_protocol.coordinator.release import Release
from fedsem_protocol.wire.job import Job, Mode

StudyState = Literal["queued", "held", "running", "ready", "failed", "ended"]


@dataclass(frozen=True)
class StudyStatus:
    id: str
    state: StudyState
    title: str
    purpose: str
    researchers: tuple[str, ...]
    """The first of them opened it."""
    datasets: tuple[str, ...]
    mode: Mode
    model: str | dict[str, str] | None
    variables: tuple[str, ...]
    groupings: tuple[str, ...]
    options: dict[str, Any]
    """A fit in the study has these options, unless it overrides them."""
    submitted: str
    ends: date
    """This is its last day, in UTC."""
    ended: str | None
    ended_by: str | None
    """This is `date`, or a role and a name as in `researcher:ada` or `node:clinic`."""
    round: int
    step: str
    """This is what a job calls the `purpose` of its round."""
    nodes: list[NodeProgress]
    waiting_for: list[Wait]
    message: str
    """While the study waits, this says for whom and what happens next."""
    error: Failure | None
    version: int
    """The version changes whenever any other field does."""


def today() -> date:
    return datetime.now(UTC).date()


class Study:
    """Its `job` is fixed when it is opened, because nodes know the study by that job's digest."""

    def __init__(self, job: Job, request: StudyRequest, key: str | None, opening: LiveJob) -> None:
        assert job.study
        self.id, self.terms, self.job, self.request, self.key = job.id, job.study, job, request, key
        self.opening = opening
        self.task: asyncio.Task[None] | None = None
        self.ended: str | None = None
        self.ended_by: str | None = None

    @cached_property
    def options(self) -> dict[str, Any]:
        return self.request.inherited()

    @property
    def state(self) -> StudyState:
        state = self.opening.status.state
        return "ended" if self.ended or state == "cancelled" else "ready" if state == "done" else state

    @property
    def is_over(self) -> bool:
        return self.state in ("failed", "ended")

    def status(self) -> StudyStatus:
        terms, opening, needs = self.terms, self.opening.status, self.job.needs
        return StudyStatus(
            id=self.id,
            state=self.state,
            title=terms.title,
            purpose=terms.purpose,
            researchers=terms.researchers,
            datasets=opening.datasets,
            mode=opening.mode,
            model=self.request.model,
            variables=needs.variables,
            groupings=needs.groupings,
            options=self.options,
            submitted=opening.submitted,
            ends=terms.ends,
            ended=self.ended,
            ended_by=self.ended_by,
            round=opening.round,
            step=opening.purpose,
            nodes=opening.nodes,
            waiting_for=opening.waiting_for,
            message=opening.message,
            error=opening.error,
            version=opening.version,
        )

    def require_ready(self) -> None:
        opening = self.opening.status
        if self.ended or (self.terms.ends < today() and not self.is_over):
            role, _, name = (self.ended_by or "date").partition(":")
            by = {"date": f"Its last day was {self.terms.ends}", "node": f"The custodian of {name} ended it"}
            cause = by.get(role, f"{name} closed it")
            raise RefusedError("study-ended", f"The study has ended. {cause}. Its results remain. Open a new one.")
        if opening.error:
            raise opening.error.raised()
        if opening.state != "done":
            message = f"The study is {self.state}. {opening.message or 'Wait until it is ready.'}"
            raise FederationError("study-not-ready", message, self.state)

    def inserted(self) -> sa.Executable:
        request = self.request.model_dump_json(exclude_unset=True)
        return studies.insert().values(
            id=self.id,
            idempotency_key=self.key,
            request=request,
            job=_json(self.job),
            status=_json(self.opening.status),
        )

    def updated(self, opening: JobStatus) -> sa.Executable:
        values = {"status": _json(opening), "ended": self.ended, "ended_by": self.ended_by}
        return studies.update().where(studies.c.id == self.id).values(values)


def stored_studies(connection: sa.Connection) -> list[Study]:
    """Read every study, oldest first."""
    found = []
    for row in connection.execute(studies.select()):
        status = read_status(row.status)
        opening = LiveJob(status) if status.finished else LiveJob.resumed(status)
        job, request = msgspec.json.decode(row.job, type=Job), StudyRequest.model_validate_json(row.request)
        found.append(study := Study(job, request, row.idempotency_key, opening))
        study.ended, study.ended_by = row.ended, row.ended_by
    return sorted(found, key=lambda study: study.opening.status.submitted)


def stored_release(connection: sa.Connection, study: str) -> Release | None:
    stored = connection.scalar(sa.select(releases.c.release).where(releases.c.study == study))
    return Release.from_bytes(stored) if stored else None


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
