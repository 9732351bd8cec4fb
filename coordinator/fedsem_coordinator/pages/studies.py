"""The list of studies, and one study's progress, descriptives and models."""

from typing import Annotated, Literal

import msgspec
from fastapi import APIRouter, Query, Response

from fedsem_base.errors import FedsemError
from fedsem_coordinator.api.inputs import Word
from fedsem_coordinator.pages.controls import study_options
from fedsem_coordinator.pages.guard import PageRoute, attachment, redirect
from fedsem_coordinator.pages.labels import labels
from fedsem_coordinator.pages.visit import WAIT_SECONDS, PersonVisit, Visit
from fedsem_coordinator.pages.waits import lapses
from fedsem_coordinator.studies.study import StudyStatus
from fedsem_protocol.coordinator.release import Release
from fedsem_reporting.description import LAYOUTS, description_table
from fedsem_reporting.spreadsheet import to_csv

router = APIRouter(prefix="/studies", route_class=PageRoute)

STUDIES_PER_PAGE = 50
_FITS_SHOWN = 20
_OPENING = ("queued", "held", "running")

_Place = Annotated[int, Query(ge=0)]


@router.get("")
async def list_studies(visit: PersonVisit, researcher: Word | Literal[""] = "", start: _Place = 0) -> Response:
    found = visit.service.studies.newest(visit.as_researcher(researcher))
    return visit.page(
        "studies.html",
        studies=found[start : start + STUDIES_PER_PAGE],
        researcher=researcher,
        researchers=visit.researchers,
        start=start,
        older=start + STUDIES_PER_PAGE if len(found) > start + STUDIES_PER_PAGE else None,
    )


@router.get("/{id}")
async def show_study(visit: PersonVisit, id: Word, group: _Place = 0) -> Response:
    """Show the study. The `group` counts its groups from 1, and 0 is everyone."""
    service, caller = visit.service, visit.caller
    study = await service.studies.status(caller, id)
    description, refusal = None, None
    try:
        description = None if study.state in _OPENING else (await _release(visit, study, "page")).description
    except FedsemError as error:
        refusal = error
    fits = await service.jobs.newest(caller, limit=_FITS_SHOWN + 1, study=id)
    requests = await service.jobs.requests(caller, [job.id for job in reversed(fits)])
    return await visit.heavy_page(
        "study.html",
        study=study,
        is_opening=study.state in _OPENING,
        lapses=await lapses(visit, study),
        description=description,
        refusal=refusal,
        group=group if description and group <= len(description["groups"]) else 0,
        csv={name: title for name, (title, _) in LAYOUTS.items()},
        fits=fits[:_FITS_SHOWN],
        has_more_fits=len(fits) > _FITS_SHOWN,
        labels=await service.workers.run(caller, lambda: labels(requests, study_options(study))),
    )


@router.get("/{id}/progress")
async def await_progress(visit: PersonVisit, id: Word, seen: int | None = None) -> Response:
    """Answer the script's long poll. Status 205 tells it to redraw the page."""
    study = await visit.service.studies.status(visit.caller, id, 0 if seen is None else WAIT_SECONDS, seen)
    if study.state not in _OPENING:
        return Response(status_code=205)
    return visit.page("progress.html", work=study, noun="study", lapses=await lapses(visit, study))


@router.get("/{id}/description.csv")
async def download_description(visit: PersonVisit, id: Word, table: Word = "variables") -> Response:
    study = await visit.service.studies.status(visit.caller, id)
    description = (await _release(visit, study, table)).description
    text = await visit.service.workers.run(visit.caller, lambda: to_csv(description_table(description, table)))
    return attachment(text.encode("utf-8-sig"), f"fedsem-{study.id}-{table}.csv")


@router.get("/{id}/moments.json")
async def download_moments(visit: PersonVisit, id: Word, group: Word | None = None) -> Response:
    study = await visit.service.studies.status(visit.caller, id)
    release = await _release(visit, study, "moments")
    encoded = await visit.service.workers.run(visit.caller, lambda: msgspec.json.encode(release.sample_moments(group)))
    place = f"-{study.groupings.index(group) + 1}" if group in study.groupings else ""
    return attachment(encoded, f"fedsem-{study.id}-moments{place}.json")


@router.get("/{id}/close")
async def confirm_closing(visit: PersonVisit, id: Word) -> Response:
    study = await visit.service.studies.status(visit.caller, id)
    return visit.page(
        "confirm.html",
        question=f"Close the study “{study.title}”?",
        consequence="Its descriptives are deleted, and nobody can fit another model in it. Its results stay. "
        "This cannot be undone: a new study asks the custodians again.",
        yes="Yes, close the study",
        back=f"/studies/{study.id}",
    )


@router.post("/{id}/close")
async def close_study(visit: PersonVisit, id: Word) -> Response:
    study = await visit.service.studies.close(visit.caller, id)
    return redirect(f"/studies/{study.id}")


async def _release(visit: Visit, study: StudyStatus, what: str) -> Release:
    release = await visit.service.studies.release(visit.caller, study.id)
    await visit.note_reading(study.id, study.researchers[0], what)
    return release
