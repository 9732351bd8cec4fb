"""The routes of studies. A fit in one is a job that names it."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from fedsem_coordinator.access.accounts import Caller
from fedsem_coordinator.api.description import json_answer
from fedsem_coordinator.api.inputs import IdempotencyKey, Person, Researcher, Seconds, Seen, ServiceDep, Word
from fedsem_coordinator.api.responses import json_response
from fedsem_coordinator.service import Service
from fedsem_coordinator.studies.request import StudyRequest
from fedsem_coordinator.studies.study import StudyStatus
from fedsem_estimation.description import DescriptionRecord
from fedsem_protocol.coordinator.release import Release

router = APIRouter(prefix="/v1/studies", tags=["studies"])


@dataclass(frozen=True)
class StudyList:
    studies: list[StudyStatus]


@router.post("", status_code=202, responses={202: json_answer(StudyStatus)})
async def open_study(
    researcher: Researcher, service: ServiceDep, request: StudyRequest, idempotency_key: IdempotencyKey = None
) -> Response:
    """Put a study to the custodians. A fault in it is refused here, before any of them is troubled."""
    return json_response(await service.studies.open(researcher, request, idempotency_key), 202)


@router.get("", responses={200: json_answer(StudyList)})
async def list_studies(caller: Person, service: ServiceDep) -> Response:
    """List studies, newest first. A researcher sees those that name them, and an admin sees all."""
    return json_response(StudyList(service.studies.newest(caller)))


@router.get("/{id}", responses={200: json_answer(StudyStatus)})
async def read_study(caller: Person, service: ServiceDep, id: Word, wait: Seconds = 0, seen: Seen = None) -> Response:
    """Read the study's terms and state, and whom it waits for. A wait ends when it is ready, fails or is held."""
    return json_response(await service.studies.status(caller, id, wait, seen))


@router.post("/{id}/close", responses={200: json_answer(StudyStatus)})
async def close_study(caller: Person, service: ServiceDep, id: Word) -> Response:
    """End the study and delete its release. The results of its fits stay."""
    return json_response(await service.studies.close(caller, id))


@router.get("/{id}/description", responses={200: json_answer(DescriptionRecord)})
async def read_description(caller: Person, service: ServiceDep, id: Word) -> Response:
    """Read the descriptive statistics of the study's rows. A failed study returns its error."""
    return json_response((await _release(caller, service, id)).description)


@router.get("/{id}/moments", responses={200: json_answer(dict[str, Any])})
async def read_moments(
    caller: Person,
    service: ServiceDep,
    id: Word,
    group: Annotated[Word | None, Query(description="One of the study's grouping columns.")] = None,
) -> Response:
    """Read the released counts, means and covariances."""
    release = await _release(caller, service, id)
    return json_response(await service.workers.run(caller, lambda: release.sample_moments(group)))


async def _release(caller: Caller, service: Service, id: str) -> Release:
    release = await service.studies.release(caller, id)
    if caller.role == "admin":
        researcher = service.studies.job(caller, id).researcher
        await service.journal.write([caller.event("result-read", job=id, researcher=researcher)])
    return release
