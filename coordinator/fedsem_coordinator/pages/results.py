"""A finished job's page, and its downloads."""

import re
from collections.abc import Sequence
from typing import Any, Literal

from fastapi import APIRouter, Response

from fedsem_coordinator.api.inputs import Word
from fedsem_coordinator.jobs.status import JobStatus
from fedsem_coordinator.pages.guard import PageRoute, attachment
from fedsem_coordinator.pages.visit import PersonVisit, Visit
from fedsem_coordinator.presentation import chosen_model
from fedsem_estimation.result import ResultSetRecord, by_name
from fedsem_reporting import diagram, tables
from fedsem_reporting.summary import set_summary, summary

router = APIRouter(route_class=PageRoute)


async def result_page(visit: Visit, job: JobStatus, model: str | None) -> Response:
    """Show a result. For several models, show the comparison and all warnings, but only one model in full."""
    outcome: Any = await visit.service.presentation.outcome(visit.caller, job.id)
    results = by_name(outcome)
    await visit.note_reading(job.id, job.researcher, "page")
    if "results" in outcome:
        overview = ResultSetRecord(results={}, comparison=outcome["comparison"], warnings=tables.set_warnings(outcome))
        names = tables.set_table_names(outcome)
    else:
        overview, names = None, tables.table_names(outcome)
    titles = {name: tables.LAYOUTS[name][0] if name in tables.LAYOUTS else name.capitalize() for name in names}
    return await visit.heavy_page(
        "result.html", job=job, results=results, model=chosen_model(results, model), overview=overview, csv=titles
    )


@router.get("/jobs/{id}/result.json")
async def download_result(visit: PersonVisit, id: Word) -> Response:
    return await _download(visit, id, await visit.service.jobs.result(visit.caller, id), ".json")


@router.get("/jobs/{id}/result.csv")
async def download_table(visit: PersonVisit, id: Word, table: Word = "parameters") -> Response:
    text = await visit.service.presentation.csv(visit.caller, id, table)
    return await _download(visit, id, text.encode("utf-8-sig"), f"-{table}.csv")  # Excel needs the byte order mark.


@router.get("/jobs/{id}/summary")
async def download_summary(visit: PersonVisit, id: Word) -> Response:
    outcome: Any = await visit.service.presentation.outcome(visit.caller, id)
    summarize = set_summary if "results" in outcome else summary
    text = await visit.service.workers.run(visit.caller, lambda: summarize(outcome))
    return await _download(visit, id, f"{text}\n".encode(), ".txt")


@router.get("/jobs/{id}/report")
async def download_report(visit: PersonVisit, id: Word) -> Response:
    return await _download(visit, id, (await visit.service.presentation.report(visit.caller, id)).encode(), ".html")


@router.get("/jobs/{id}/diagram")
async def download_diagram(
    visit: PersonVisit,
    id: Word,
    format: Literal["svg", "png", "dot"] = "svg",
    standardized: bool = False,
    model: str | None = None,
    part: str | None = None,
) -> Response:
    picture = await visit.service.presentation.diagram(visit.caller, id, format, standardized, part, model)
    results = by_name(await visit.service.presentation.outcome(visit.caller, id))
    name = chosen_model(results, model)
    which = _in_a_file_name(name, list(results)) + _in_a_file_name(part, diagram.parts(results[name]))
    return await _download(visit, id, picture, f"{which}{'-standardized' * standardized}.{format}")


def _in_a_file_name(name: str | None, names: Sequence[str]) -> str:
    """The number keeps apart two names that differ only in what a file's name cannot hold."""
    return (
        f"-{names.index(name) + 1}-{re.sub(r'[^A-Za-z0-9]+', '-', name).lstrip('-')[:40]}".rstrip("-") if name else ""
    )


async def _download(visit: Visit, id: str, content: bytes, ending: str) -> Response:
    job = await visit.service.jobs.status(visit.caller, id)
    name = f"fedsem-{job.id}{ending}"
    await visit.note_reading(job.id, job.researcher, name)
    return attachment(content, name)
