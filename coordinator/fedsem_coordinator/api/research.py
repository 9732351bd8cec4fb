"""The researchers' routes."""

from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from fedsem_coordinator.access.accounts import Caller
from fedsem_coordinator.access.catalog import CatalogDataset
from fedsem_coordinator.api.description import json_answer
from fedsem_coordinator.api.inputs import IdempotencyKey, Moment, Person, Researcher, Seconds, Seen, ServiceDep, Word
from fedsem_coordinator.api.responses import json_response
from fedsem_coordinator.jobs.request import Submission
from fedsem_coordinator.jobs.status import JobStatus, State
from fedsem_coordinator.service import Service
from fedsem_estimation.limits import MAX_MODELS
from fedsem_estimation.result import CheckRecord, CheckSetRecord, ComparisonRecord, ResultRecord, ResultSetRecord
from fedsem_protocol.audit.chain import timestamp

router = APIRouter(prefix="/v1", tags=["research"])

_T = TypeVar("_T")
_DIAGRAM_TYPES = {"svg": "image/svg+xml", "png": "image/png", "dot": "text/vnd.graphviz"}
_INERT = {"Content-Security-Policy": "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:"}


class CompareRequest(BaseModel, extra="forbid"):
    jobs: list[Word] = Field(min_length=1, max_length=MAX_MODELS)
    models: dict[Word, Annotated[list[str], Field(max_length=MAX_MODELS)]] = Field(
        {}, max_length=MAX_MODELS, description="For a job of several models, the names of those to compare."
    )


@dataclass(frozen=True)
class DatasetList:
    datasets: list[CatalogDataset]


@dataclass(frozen=True)
class JobList:
    jobs: list[JobStatus]
    next: str | None
    """Pass this as `before` to get the next page."""


@dataclass(frozen=True)
class SubmittedJob(JobStatus):
    result: ResultRecord | ResultSetRecord | None = None


def _file(*media_types: str) -> dict[str, Any]:
    return {"response_class": Response, "responses": {200: {"content": {name: {} for name in media_types}}}}


@router.get("/catalog", responses={200: json_answer(DatasetList)})
async def read_catalog(caller: Person, service: ServiceDep) -> Response:
    """List the datasets and variables that this researcher may use."""
    return json_response(DatasetList(service.catalog.datasets(caller)))


@router.post("/check", responses={200: json_answer(CheckRecord | CheckSetRecord)})
async def check_model(caller: Person, service: ServiceDep, submission: Submission) -> Response:
    """Report a model's parameters, degrees of freedom and identification, without data.

    Given `datasets` or a `study`, also refuse whatever a submission would be refused for.
    """
    request = service.studies.job_request(caller, submission)
    if request.datasets or request.study:
        await service.jobs.examine(caller, request)
    return json_response(await service.presentation.check(caller, request))


@router.post("/compare", responses={200: json_answer(ComparisonRecord)})
async def compare_jobs(caller: Person, service: ServiceDep, request: CompareRequest) -> Response:
    """Compare finished jobs' models by likelihood-ratio tests and information criteria."""
    comparison = await service.presentation.compare(caller, request.jobs, models=request.models)
    for id in request.jobs:
        await service.jobs.note_reading(caller, id)
    return json_response(comparison)


@router.post("/jobs", status_code=202, responses={202: json_answer(SubmittedJob)})
async def submit_job(
    researcher: Researcher,
    service: ServiceDep,
    submission: Submission,
    wait: Seconds = 0,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Accept a job. A fault in its model, datasets or variables is refused here, before any node hears of it.

    If the job is done within `wait` seconds, the answer carries its result.
    """
    request = service.studies.job_request(researcher, submission)
    status, result = await service.jobs.submit_and_wait(researcher, request, idempotency_key, wait)
    return json_response(vars(status) | {"result": result and msgspec.Raw(result)}, 202)


@router.get("/jobs", responses={200: json_answer(JobList)})
async def list_jobs(
    caller: Person,
    service: ServiceDep,
    state: State | None = None,
    study: Word | None = None,
    before: Moment | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
) -> Response:
    """List jobs, newest first. A researcher sees their own, and an admin sees all."""
    jobs = await service.jobs.newest(caller, state, timestamp(before) if before else None, limit + 1, study)
    return json_response(JobList(jobs[:limit], jobs[limit - 1].submitted if len(jobs) > limit else None))


@router.get("/jobs/{id}", responses={200: json_answer(JobStatus)})
async def read_job(
    caller: Person,
    service: ServiceDep,
    id: Word,
    wait: Seconds = 0,
    seen: Seen = None,
) -> Response:
    """Read the job's state and its progress by node."""
    return json_response(await service.jobs.status(caller, id, wait, seen))


@router.post("/jobs/{id}/cancel", responses={200: json_answer(JobStatus)})
async def cancel_job(caller: Person, service: ServiceDep, id: Word) -> Response:
    """Stop the job and free its nodes. One that has finished stays as it is."""
    return json_response(await service.jobs.cancel(caller, id))


@router.get("/jobs/{id}/result", responses={200: json_answer(ResultRecord | ResultSetRecord)})
async def read_result(
    caller: Person,
    service: ServiceDep,
    id: Word,
    wait: Seconds = 0,
) -> Response:
    """Read the fit, or several models' fits and their comparison. A failed job returns its error."""
    return Response(
        await _logged(caller, service, id, service.jobs.result(caller, id, wait)), media_type="application/json"
    )


@router.get("/jobs/{id}/result.csv", **_file("text/csv"))
async def read_table(caller: Person, service: ServiceDep, id: Word, table: Word = "parameters") -> Response:
    """Read one table of the result."""
    return Response(
        await _logged(caller, service, id, service.presentation.csv(caller, id, table)), media_type="text/csv"
    )


@router.get("/jobs/{id}/report", **_file("text/html"))
async def read_report(caller: Person, service: ServiceDep, id: Word) -> Response:
    """Read the result as one page of HTML."""
    report = await _logged(caller, service, id, service.presentation.report(caller, id))
    return Response(report, headers=_INERT, media_type="text/html")


@router.get("/jobs/{id}/diagram", **_file(*_DIAGRAM_TYPES.values()))
async def read_diagram(
    caller: Person,
    service: ServiceDep,
    id: Word,
    format: Literal["svg", "png", "dot"] = "svg",
    standardized: bool = False,
    part: Annotated[Word | None, Query(description="One group or level.")] = None,
    model: Annotated[Word | None, Query(description="One of several models; by default the first.")] = None,
) -> Response:
    """Draw the path diagram with its estimates."""
    drawing = service.presentation.diagram(caller, id, format, standardized, part, model)
    picture = await _logged(caller, service, id, drawing)
    return Response(picture, headers=_INERT, media_type=_DIAGRAM_TYPES[format])


async def _logged(caller: Caller, service: Service, id: str, reading: Awaitable[_T]) -> _T:
    found = await reading
    await service.jobs.note_reading(caller, id)
    return found
