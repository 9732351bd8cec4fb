"""The study service opens and ends studies, and keeps their releases."""

import logging
import secrets
from dataclasses import replace
from datetime import timedelta

import sqlalchemy as sa
from msgspec import structs, to_builtins

from fedsem_base.errors import ModelError, RefusedError
from fedsem_coordinator.access.accounts import Caller
from fedsem_coordinator.access.catalog import Catalog
from fedsem_coordinator.jobs import records
from fedsem_coordinator.jobs.live import LiveJob
from fedsem_coordinator.jobs.quota import Quota
from fedsem_coordinator.jobs.request import JobRequest, Submission, model_text
from fedsem_coordinator.jobs.runner import Plan, Runner
from fedsem_coordinator.jobs.status import JobStatus
from fedsem_coordinator.problems import as_reported, idempotency_conflict
from fedsem_coordinator.settings import Settings
from fedsem_coordinator.store.journal import Journal
from fedsem_coordinator.store.schema import releases, studies
from fedsem_coordinator.studies.request import StudyRequest, fit_options
from fedsem_coordinator.studies.study import Study, StudyStatus, stored_release, stored_studies, today
from fedsem_coordinator.threads import Workers, detached
from fedsem_estimation.options import read_options
from fedsem_estimation.statistics.within import require_no_text, require_within
from fedsem_estimation.study import with_levels
from fedsem_protocol.audit.chain import Event, timestamp
from fedsem_protocol.coordinator.release import Release, release_study
from fedsem_protocol.wire.job import Job, StudyTerms
from fedsem_protocol.wire.offers import categories_of, choose_members, declared_levels
from fedsem_protocol.wire.transport import OtherStudy, StudyNews, StudySync

logger = logging.getLogger(__name__)

_RELEASES_IN_MEMORY = 32


class StudyService:
    """A study's researchers and the admins see it. To anyone else it does not exist."""

    def __init__(
        self,
        settings: Settings,
        journal: Journal,
        catalog: Catalog,
        runner: Runner,
        workers: Workers,
        quota: Quota,
        connection: sa.Connection,
    ) -> None:
        self._settings, self._journal, self._catalog = settings, journal, catalog
        self._runner, self._workers, self._quota = runner, workers, quota
        self._studies = {study.id: study for study in stored_studies(connection)}
        quota.recall((study.job.researcher, study.opening.status.submitted) for study in self._studies.values())
        self._releases: dict[str, Release] = {}
        """These are the releases that were used last, with the latest at the end."""

    def resume(self) -> None:
        for study in self._studies.values():
            if not study.opening.ending:
                study.task = detached(self._open(study))

    def stop(self) -> None:
        for study in self._studies.values():
            if study.task and not study.opening.ending:
                study.task.cancel()
            study.opening.changed.close()

    def newest(self, caller: Caller) -> list[StudyStatus]:
        return [study.status() for study in reversed(self._studies.values()) if _may_see(caller, study)]

    async def status(self, caller: Caller, id: str, wait: float = 0, seen: int | None = None) -> StudyStatus:
        study = self._find(caller, id)
        await study.opening.watch(wait, seen)
        return study.status()

    async def examine(self, researcher: Caller, request: StudyRequest) -> Job:
        """Return the job that would open the study. Raise every refusal that needs no node."""
        latest = today() + timedelta(self._settings.study_days)
        if not today() <= (ends := request.ends or latest) <= latest:
            raise ModelError("bad-option", f"A study's last day must be from {today()} to {latest}.")
        needs, widest = await self._workers.run(researcher, request.needs)
        candidates = self._catalog.considered(researcher, request.datasets, needs)
        chosen = {member.path for member in choose_members(needs, request.mode, candidates)}
        needs = with_levels(needs, declared_levels(needs, [each for each in candidates if each.path in chosen]))
        members = choose_members(needs, request.mode, candidates)
        if widest:
            widest.declare_categories(categories_of([each for each in candidates if each.path in chosen]))
            require_no_text(needs, widest.needs)
            require_within(needs, widest.needs)
        researchers = tuple(dict.fromkeys([researcher.name, *request.researchers]))
        for colleague in researchers[1:]:
            self._catalog.with_present_keys(Caller(colleague, "researcher"), members)
        terms = StudyTerms(secrets.token_hex(8), request.title, request.purpose, researchers, ends)
        return Job(terms.id, 0, researcher.name, model_text(request.model), request.mode, needs, members, terms)

    async def open(self, researcher: Caller, request: StudyRequest, key: str | None = None) -> StudyStatus:
        """Put a study to the custodians. A second request under the same `key` returns the first one's study."""
        job = await self.examine(researcher, request)
        own = [study for study in self._studies.values() if study.job.researcher == researcher.name]
        if earlier := next((study for study in own if key and study.key == key), None):
            if earlier.request != request:
                raise idempotency_conflict()
            await self._journal.sync()
            return earlier.status()
        if (count := sum(not study.is_over for study in own)) >= self._settings.open_studies_per_researcher:
            raise RefusedError("too-many-studies", f"You have {count} open studies, the limit. Close some.")
        self._quota.take(researcher.name)
        id, name, paths = job.id, researcher.name, tuple(member.path for member in job.members)
        opening = JobStatus(id, "queued", name, job.mode, paths, timestamp(), study=id, wait_for_nodes=True)
        opening = replace(opening, left_out=self._catalog.left_out(researcher, request.datasets, job.needs))
        study = self._studies[id] = Study(job, request, key, LiveJob(opening))
        event = researcher.event("study-submitted", job=id, researcher=name, datasets=list(paths), mode=job.mode)
        stored = self._journal.write([event], study.inserted())
        study.task = detached(self._open(study))
        await stored
        return study.status()

    async def close(self, caller: Caller, id: str) -> StudyStatus:
        study = self._find(caller, id)
        await self._end(study, f"{caller.role}:{caller.name}", caller.event("study-ended", job=id))
        return study.status()

    async def end_overdue(self) -> None:
        for study in [study for study in self._studies.values() if study.terms.ends < today() and not study.is_over]:
            await self._end(study, "date", study.opening.event("study-ended"))

    async def delete_ended(self, before: str) -> None:
        for id, study in list(self._studies.items()):
            if study.is_over and (study.ended or study.opening.status.finished or before) < before:
                del self._studies[id]
                deletion = studies.delete().where(studies.c.id == id)
                await self._journal.write([study.opening.event("study-deleted")], deletion)

    def open_ids(self) -> list[str]:
        return [id for id, study in self._studies.items() if not study.is_over]

    async def sync(self, node: str, told: StudySync) -> StudyNews:
        """End the studies that a node's custodian has ended, and tell the node what has happened in the others."""
        named = (self._studies.get(id) for id in {*told.open, *told.ended})
        own = {study.id: study for study in named if study and any(node == each.node for each in study.job.members)}
        for id in own.keys() & told.ended:
            await self._end(own[id], f"node:{node}", Event("study-ended", node, job=id))
        ended = tuple(id for id in (*told.open, *told.ended) if id not in own or own[id].is_over)
        await self._journal.sync()
        fits = await self._journal.read(records.fits, {id: known for id, known in told.open.items() if id in own})
        others = tuple(
            OtherStudy(to_builtins(study.terms), member.dataset)
            for study in (self._studies.values() if told.wants_others else ())
            for member in study.job.members
            if member.node == node and study.state == "ready" and study.id not in own
        )
        return StudyNews({id: found for id, found in fits.items() if found}, ended, others=others)

    def job_request(self, caller: Caller, submission: Submission) -> JobRequest:
        """Complete a submission with what it inherits from its study, if it names one."""
        given = {name: getattr(submission, name) for name in submission.model_fields_set}
        if submission.study is None:
            return JobRequest.model_construct(None, **given | {"options": read_options(submission.options)})
        study = self._find(caller, submission.study)
        mode, datasets = study.job.mode, study.opening.status.datasets
        if given.get("mode", mode) != mode or not set(datasets) <= set(submission.datasets or datasets):
            message = f"This fit is outside the study, which uses {', '.join(datasets)} in {mode} mode."
            raise RefusedError("outside-study", f"{message} Leave out the datasets and the mode, or open a new study.")
        is_widest = submission.model == study.request.model
        options = fit_options(study.options, submission.options, model_text(submission.model), is_widest)
        return JobRequest.model_construct(None, **given | {"options": options, "mode": mode})

    def job(self, caller: Caller, id: str) -> Job:
        """Return a ready study's job with its nodes' present keys, if the caller may still use its datasets."""
        study = self._find(caller, id)
        study.require_ready()
        return self._with_present_keys(caller, study)

    async def release(self, caller: Caller, id: str) -> Release:
        self.job(caller, id)
        release = self._releases.get(id) or await self._journal.read(stored_release, id)
        self._studies[id].require_ready()
        assert release
        self._remember(id, release)
        return release

    def _find(self, caller: Caller, id: str) -> Study:
        study = self._studies.get(id)
        if study is None or not _may_see(caller, study):
            raise RefusedError("unknown-study", "You have no study with that id.")
        return study

    def _with_present_keys(self, caller: Caller, study: Study) -> Job:
        return structs.replace(study.job, members=self._catalog.with_present_keys(caller, study.job.members))

    def _remember(self, id: str, release: Release) -> None:
        self._releases.pop(id, None)
        self._releases[id] = release
        if len(self._releases) > _RELEASES_IN_MEMORY:
            del self._releases[next(iter(self._releases))]

    async def _open(self, study: Study) -> None:
        live, researcher = study.opening, Caller(study.job.researcher, "researcher")
        try:
            plan = Plan(lambda: self._with_present_keys(researcher, study), release_study, study.updated)
            release = await self._runner.run(live, plan)
            release.description["warnings"] += live.status.warnings()
            stored = [releases.insert().values(study=study.id, release=release.to_bytes())]
        except Exception as raised:
            error = as_reported(raised, study.id)
            final, event, stored = live.final("failed", error), live.failure_event("study-failed", error), []
        else:
            final, event = live.final("done"), live.event("study-ready")
            self._remember(study.id, release)
        await self._journal.write([event], study.updated(final), *stored)
        live.announce(final)
        logger.info(event.kind, extra={"job": study.id, "researcher": researcher.name, **event.detail})

    async def _end(self, study: Study, by: str, event: Event) -> None:
        """Stop the study if it is still opening, and delete its release. The results of its fits stay."""
        live = study.opening
        await live.changed.wait(lambda: live.status.finished or not live.ending)
        if study.is_over:
            await self._journal.sync()
            return
        study.ended, study.ended_by = timestamp(), by
        self._releases.pop(study.id, None)
        if study.task and not live.ending:
            study.task.cancel()
        final = replace(live.status, version=live.status.version + 1) if live.ending else live.final("cancelled")
        deletion = releases.delete().where(releases.c.study == study.id)
        await self._journal.write([structs.replace(event, researcher=final.researcher)], study.updated(final), deletion)
        live.announce(final)


def _may_see(caller: Caller, study: Study) -> bool:
    return caller.role == "admin" or caller.name in study.terms.researchers
