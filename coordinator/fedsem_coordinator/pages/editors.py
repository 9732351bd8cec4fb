"""The three things that a draft can become: a job on its own, a study, or a fit in a study."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from fedsem_base.errors import FedsemError, ModelError
from fedsem_coordinator.access.accounts import secret_hash
from fedsem_coordinator.jobs.request import AnalysisRequest, JobRequest, Submission
from fedsem_coordinator.pages.controls import entries_of, study_options
from fedsem_coordinator.pages.draft import Draft, models_of
from fedsem_coordinator.pages.faults import NAME_FAULTS, Fault, name_faults, placed, study_faults
from fedsem_coordinator.pages.review import Review, checks_of
from fedsem_coordinator.pages.visit import Visit
from fedsem_coordinator.problems import invalid_input
from fedsem_coordinator.studies.request import StudyRequest
from fedsem_coordinator.studies.study import StudyStatus
from fedsem_estimation.options import read_options
from fedsem_estimation.statistics.needs import DataNeeds

_Request = TypeVar("_Request", bound=BaseModel)


class Editor(ABC):
    path: str
    template: str
    study: StudyStatus | None = None

    def __init__(self, visit: Visit) -> None:
        self.visit, self._service, self._caller = visit, visit.service, visit.caller

    def blank(self) -> Draft:
        return Draft([dataset.name for dataset in self._service.catalog.datasets(self._caller)])

    async def review(self, draft: Draft) -> Review:
        try:
            return await self._review(draft)
        except FedsemError as error:
            return Review(await self.faults(error, draft))

    async def faults(self, error: FedsemError, draft: Draft) -> list[Fault]:
        """Place the error in the draft. If it is about a name, find every such name."""
        datasets = self._service.catalog.datasets(self._caller)

        def of_names() -> list[Fault]:
            try:
                needs = self._needs(draft)
            except FedsemError:
                return []
            return study_faults(needs, draft, self.study) if self.study else name_faults(needs, draft, datasets)

        found = await self._service.workers.run(self._caller, of_names) if error.code in NAME_FAULTS else []
        return found or [placed(error, draft)]

    @abstractmethod
    async def submit(self, draft: Draft, nonce: str) -> str:
        """Submit the draft, and return the path of what it has become."""

    @abstractmethod
    async def _review(self, draft: Draft) -> Review: ...

    @abstractmethod
    def _needs(self, draft: Draft) -> DataNeeds: ...


class JobEditor(Editor):
    path, template = "/editor", "job_editor.html"

    async def submit(self, draft: Draft, nonce: str) -> str:
        request = self._request(draft)
        job = await self._service.jobs.submit(self._caller, request, _key(nonce, request))
        return f"/jobs/{job.id}"

    async def _review(self, draft: Draft) -> Review:
        if not draft.written:
            return Review()
        request = self._request(draft)
        checks, is_identified = await self._service.workers.run(self._caller, lambda: checks_of(request))
        if not is_identified:
            return Review(checks=checks)
        examined = await self._service.jobs.examine(self._caller, request)
        return Review((), checks, examined.members, needs_rounds=examined.needs_rounds if self.study else None)

    def _needs(self, draft: Draft) -> DataNeeds:
        return self._request(draft).analysis().needs

    def _request(self, draft: Draft) -> JobRequest:
        model = draft.model()
        name = draft.written[0].name or None if isinstance(model, str) else None
        waits = bool(draft.term("wait_for_nodes"))
        submission = _valid(Submission, model=model, name=name, wait_for_nodes=waits, **self._settings(draft))
        return self._service.studies.job_request(self._caller, submission)

    def _settings(self, draft: Draft) -> dict[str, Any]:
        return {"datasets": draft.chosen_datasets(), "mode": draft.mode, "options": draft.option_values()}


class FitEditor(JobEditor):
    template = "fit_editor.html"
    study: StudyStatus

    def __init__(self, visit: Visit, study: StudyStatus) -> None:
        super().__init__(visit)
        self.study, self.path = study, f"/studies/{study.id}/fit"
        # A Wald test belongs to the model that it was written for. Of several groupings, none is the default.
        unwanted = {"wald"} | (set() if study.options.get("group") else {"group"})
        self._inherited = {
            name: each for name, each in entries_of(study_options(study)).items() if name not in unwanted
        }

    def blank(self) -> Draft:
        return Draft(models=models_of(self.study.model), options=self._inherited)

    def _settings(self, draft: Draft) -> dict[str, Any]:
        # Only the study's own model inherits its constraints, so the form's are sent even if they are unchanged.
        shown = {"constraints": draft.options.get("constraints")} if "constraints" in self._inherited else {}
        return {"study": self.study.id, "options": draft.option_values(self._inherited) | shown}


class StudyEditor(Editor):
    path, template = "/studies/new", "study_editor.html"

    def like(self, study: StudyStatus) -> Draft:
        terms = {
            "title": [study.title],
            "purpose": study.purpose.splitlines(),
            "colleagues": [name for name in study.researchers if name != self._caller.name],
            "variable": list(study.variables),
            "more_groups": list(study.groupings[1:]),
        }
        return Draft(study.datasets, models_of(study.model), study.mode, entries_of(study_options(study)), terms)

    async def submit(self, draft: Draft, nonce: str) -> str:
        if not draft.term("title"):
            raise ModelError("no-title", "Give the study a title, by which its custodians will know it.")
        request = self._request(draft)
        study = await self._service.studies.open(self._caller, request, _key(nonce, request))
        return f"/studies/{study.id}"

    async def _review(self, draft: Draft) -> Review:
        if not (draft.written or draft.options.keys() & {"define", "where"} or _variables(draft)):
            return Review()
        request, review = self._request(draft), Review()
        if request.model:
            widest = AnalysisRequest(model=request.model, options=read_options(draft.option_values()))
            checks, is_identified = await self._service.workers.run(self._caller, lambda: checks_of(widest))
            review = Review(checks=checks)
            if not is_identified:
                return review
        opening = await self._service.studies.examine(self._caller, request)
        return replace(review, members=opening.members, opening=opening)

    def _needs(self, draft: Draft) -> DataNeeds:
        return self._request(draft).needs()[0]

    def _request(self, draft: Draft) -> StudyRequest:
        options = draft.option_values()
        if more := draft.terms.get("more_groups"):
            options["group"] = [*draft.options.get("group", ()), *more]
        return _valid(
            StudyRequest,
            title=draft.term("title") or "Untitled",
            purpose=draft.term("purpose"),
            model=draft.model() if draft.written else None,
            variables=_variables(draft),
            datasets=draft.chosen_datasets(),
            mode=draft.mode,
            options=options,
            researchers=draft.terms.get("colleagues", []),
            ends=draft.term("ends") or None,
        )


def _variables(draft: Draft) -> list[str]:
    return [*draft.terms.get("variable", ()), *draft.terms.get("more_variables", ())]


def _key(nonce: str, request: BaseModel) -> str:
    """A double click repeats the nonce and the request, so it submits once. An edited form submits again."""
    return secret_hash(f"{nonce} {request.model_dump_json()}")


def _valid(kind: type[_Request], **fields: Any) -> _Request:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise invalid_input(error.errors()) from None
