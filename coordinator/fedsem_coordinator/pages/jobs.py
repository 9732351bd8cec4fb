"""The list of jobs, one job's progress or result, and comparing jobs."""

from typing import Annotated, Literal, get_args

from fastapi import APIRouter, Query, Response

from fedsem_base.errors import ModelError
from fedsem_coordinator.api.inputs import Moment, Word
from fedsem_coordinator.jobs.status import State
from fedsem_coordinator.pages.guard import PageRoute, attachment, redirect
from fedsem_coordinator.pages.labels import labels
from fedsem_coordinator.pages.results import result_page
from fedsem_coordinator.pages.visit import WAIT_SECONDS, PersonVisit
from fedsem_coordinator.pages.waits import lapses
from fedsem_estimation.limits import MAX_MODELS
from fedsem_protocol.audit.chain import timestamp
from fedsem_reporting.spreadsheet import to_csv
from fedsem_reporting.tables import comparison_table

router = APIRouter(route_class=PageRoute)

JOBS_PER_PAGE = 50


@router.get("/jobs")
async def list_jobs(
    visit: PersonVisit,
    state: State | Literal[""] = "",
    researcher: Word | Literal[""] = "",
    study: Word | None = None,
    before: Moment | None = None,
) -> Response:
    jobs, caller = visit.service.jobs, visit.caller
    owner = visit.as_researcher(researcher)
    found = await jobs.newest(owner, state or None, timestamp(before) if before else None, JOBS_PER_PAGE + 1, study)
    shown = found[:JOBS_PER_PAGE]
    requests = await jobs.requests(caller, [job.id for job in reversed(shown)])
    return visit.page(
        "jobs.html",
        jobs=shown,
        labels=await visit.service.workers.run(caller, lambda: labels(requests)),
        states=get_args(State),
        state=state,
        researcher=researcher,
        researchers=visit.researchers,
        study=study,
        before=before,
        older=shown[-1].submitted if len(found) > len(shown) else None,
    )


@router.get("/jobs/{id}")
async def show_job(visit: PersonVisit, id: Word, model: str | None = None) -> Response:
    job = await visit.service.jobs.status(visit.caller, id)
    if job.state == "done":
        return await result_page(visit, job, model)
    request = await visit.service.jobs.request(visit.caller, id)
    return await visit.heavy_page("job.html", job=job, request=request, lapses=await lapses(visit, job))


@router.get("/jobs/{id}/progress")
async def await_progress(visit: PersonVisit, id: Word, seen: int | None = None) -> Response:
    """Answer the script's long poll. Status 205 tells it to redraw the page."""
    job = await visit.service.jobs.status(visit.caller, id, 0 if seen is None else WAIT_SECONDS, seen)
    if job.finished:
        return Response(status_code=205)
    return visit.page("progress.html", work=job, noun="job", lapses=await lapses(visit, job))


@router.get("/jobs/{id}/cancel")
async def confirm_cancelling(visit: PersonVisit, id: Word) -> Response:
    job = await visit.service.jobs.status(visit.caller, id)
    if job.finished:
        return redirect(f"/jobs/{job.id}")
    return visit.page(
        "confirm.html",
        question=f"Cancel job {job.id}?",
        consequence="Its work so far is lost, and custodians who have been asked may be asked again if you resubmit.",
        yes="Yes, cancel the job",
        back=f"/jobs/{job.id}",
    )


@router.post("/jobs/{id}/cancel")
async def cancel_job(visit: PersonVisit, id: Word) -> Response:
    job = await visit.service.jobs.cancel(visit.caller, id)
    return redirect(f"/jobs/{job.id}")


@router.get("/compare")
async def compare_jobs(
    visit: PersonVisit, job: Annotated[list[Word] | None, Query()] = None, csv: bool = False
) -> Response:
    ids = list(dict.fromkeys(job or ()))
    if not 2 <= len(ids) <= MAX_MODELS:
        raise ModelError("too-few-jobs", f"Go back and tick from 2 to {MAX_MODELS} finished jobs to compare.")
    jobs, caller = visit.service.jobs, visit.caller
    statuses = sorted([await jobs.status(caller, id) for id in ids], key=lambda status: status.submitted)
    requests = await jobs.requests(caller, [status.id for status in statuses])
    described = await visit.service.workers.run(caller, lambda: labels(requests))
    numbers = {id: number for number, id in enumerate(requests, 1)}
    # A job of several models adds each one's name to its number.
    names = {
        id: f"#{numbers[id]} {described[id].short if isinstance(request.model, str) else ''}".strip()
        for id, request in requests.items()
    }
    comparison = await visit.service.presentation.compare(caller, list(requests), names)
    for status in statuses:
        await visit.note_reading(status.id, status.researcher, "comparison")
    if csv:
        return attachment(to_csv(comparison_table(comparison)).encode("utf-8-sig"), "fedsem-comparison.csv")
    return await visit.heavy_page(
        "compare.html",
        comparison=comparison,
        requests=requests,
        labels=described,
        numbers=numbers,
        study=statuses[0].study,
    )
