"""The routes that every editor has: opening a draft, revising and checking it, and submitting it."""

import secrets
from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import APIRouter, Depends, Response

from fedsem_base.errors import FedsemError
from fedsem_coordinator.api.inputs import Word
from fedsem_coordinator.pages.catalog import variable_rows
from fedsem_coordinator.pages.controls import sections
from fedsem_coordinator.pages.draft import Draft
from fedsem_coordinator.pages.editors import Editor, FitEditor, JobEditor, StudyEditor
from fedsem_coordinator.pages.guard import PageRoute, redirect
from fedsem_coordinator.pages.review import Review
from fedsem_coordinator.pages.visit import ResearcherVisit
from fedsem_coordinator.problems import problem_of
from fedsem_estimation.limits import MAX_MODELS

router = APIRouter(route_class=PageRoute)

_NAMES_SHOWN = 500


async def _job_editor(visit: ResearcherVisit) -> Editor:
    return JobEditor(visit)


async def _study_editor(visit: ResearcherVisit) -> Editor:
    return StudyEditor(visit)


async def _fit_editor(visit: ResearcherVisit, id: Word) -> Editor:
    return FitEditor(visit, await visit.service.studies.status(visit.caller, id))


def _add_routes(path: str, find: Callable[..., Awaitable[Editor]]) -> None:
    @router.get(path)
    async def open_editor(
        editor: Annotated[Editor, Depends(find)],
        job: Word | None = None,
        like: Word | None = None,
        kept: bool = False,
        new: bool = False,
    ) -> Response:
        """Open the editor with an earlier job or study, with the draft that it last sent, or empty."""
        visit, service = editor.visit, editor.visit.service
        fields = visit.drafts.get(visit.caller, editor.path)
        if job:
            status = await service.jobs.status(visit.caller, job)
            draft = Draft.of_job(await service.jobs.request(visit.caller, job), status.datasets)
        elif like and isinstance(editor, StudyEditor):
            draft = editor.like(await service.studies.status(visit.caller, like))
        else:
            draft = Draft.of_form(fields) if fields else editor.blank()
        source = "new" if job or like or new else "kept" if kept and fields else ""
        return await _page(editor, draft, await editor.review(draft), source)

    @router.post(path)
    async def revise(editor: Annotated[Editor, Depends(find)]) -> Response:
        visit, form = editor.visit, await editor.visit.request.form()
        if "afresh" in form:
            visit.drafts.drop(visit.caller, editor.path)
            return redirect(f"{editor.path}?new=yes")
        draft = Draft.of_form(form).with_another_model() if "add" in form else Draft.of_form(form)
        place = f"model-{len(draft.models)}" if "add" in form else "check"
        return redirect(f"{visit.drafts.keep(visit.caller, editor.path, draft.fields())}#{place}")

    @router.post(f"{path}/check")
    async def check_live(editor: Annotated[Editor, Depends(find)]) -> Response:
        """Return only the check, which the page's script shows while the researcher types."""
        review = await editor.review(Draft.of_form(await editor.visit.request.form()))
        return await editor.visit.heavy_page("check.html", review=review, editor=editor)

    @router.post(f"{path}/submit")
    async def submit(editor: Annotated[Editor, Depends(find)]) -> Response:
        visit, form = editor.visit, await editor.visit.request.form()
        draft, nonce = Draft.of_form(form), str(form.get("nonce"))[:64]
        try:
            made = await editor.submit(draft, nonce)
        except FedsemError as error:
            await visit.service.refusals.of_job(visit.caller, error)
            visit.drafts.keep(visit.caller, editor.path, form)
            refused = Review(await editor.faults(error, draft))
            return await _page(editor, draft, refused, "kept", problem_of(error).status)
        visit.drafts.drop(visit.caller, editor.path)
        visit.drafts.submitted[visit.caller] = nonce
        return redirect(made)


async def _page(editor: Editor, draft: Draft, review: Review, source: str, status: int = 200) -> Response:
    """The `source` tells the script to show this draft: a revision of its own (`kept`), or a `new` one beside it."""
    visit = editor.visit
    offered = {dataset.name: dataset for dataset in visit.service.catalog.datasets(visit.caller)}
    return await visit.heavy_page(
        editor.template,
        status,
        editor=editor,
        draft=draft,
        source=source,
        review=review,
        refused=status != 200,
        # The chosen datasets come first and in their order, which decides who supplies a value that two of them hold.
        datasets=dict.fromkeys(draft.datasets) | offered,
        variables=variable_rows(list(offered.values()))[:_NAMES_SHOWN],
        sections=sections(),
        nonce=secrets.token_hex(16),
        most_models=MAX_MODELS,
    )


_add_routes(JobEditor.path, _job_editor)
_add_routes(StudyEditor.path, _study_editor)
_add_routes("/studies/{id}/fit", _fit_editor)
