"""How a job gets its result: from a study's release, or in rounds with its nodes."""

from dataclasses import dataclass

import msgspec
from msgspec import structs

from fedsem_base.errors import FederationError
from fedsem_coordinator.access.accounts import Caller
from fedsem_coordinator.access.catalog import Catalog
from fedsem_coordinator.jobs import records
from fedsem_coordinator.jobs.live import LiveJob
from fedsem_coordinator.jobs.request import JobRequest
from fedsem_coordinator.jobs.runner import Plan, Runner
from fedsem_coordinator.jobs.status import JobStatus
from fedsem_coordinator.studies.service import StudyService
from fedsem_coordinator.threads import Workers
from fedsem_estimation.analysis import Analysis
from fedsem_estimation.result import by_name
from fedsem_protocol.coordinator.fit import fit_federated
from fedsem_protocol.coordinator.progress import Progress
from fedsem_protocol.coordinator.release import Release
from fedsem_protocol.crypto.identity import Identity
from fedsem_protocol.wire.job import Job, Member, Mode
from fedsem_protocol.wire.link import RelayLink
from fedsem_protocol.wire.offers import categories_of, declared_levels


@dataclass(frozen=True)
class Examined:
    """A request in which the check found no fault."""

    request: JobRequest
    analysis: Analysis
    members: tuple[Member, ...]
    mode: Mode
    release: Release | None = None
    needs_rounds: bool = True
    left_out: tuple[str, ...] = ()


class Planner:
    def __init__(
        self, catalog: Catalog, runner: Runner, workers: Workers, studies: StudyService, megabytes: int
    ) -> None:
        self._megabytes = megabytes
        self._catalog, self._runner, self._workers, self._studies = catalog, runner, workers, studies

    async def examine(self, researcher: Caller, request: JobRequest) -> Examined:
        """Raise every refusal that needs no node."""
        analysis = await self._workers.run(researcher, request.analysis)
        analysis.limit_memory(self._megabytes)
        if request.study is None:
            members = self._catalog.members(researcher, request.datasets, analysis.needs, request.mode)
            chosen = self._catalog.candidates(researcher, [member.path for member in members])
            analysis.declare(declared_levels(analysis.needs, chosen))
            analysis.declare_categories(categories_of(chosen))
            analysis.columns = {column.name for each in chosen for column in each.entry.variables}
            left_out = self._catalog.left_out(researcher, request.datasets, analysis.needs)
            return Examined(request, analysis, members, request.mode, left_out=left_out)
        release = await self._studies.release(researcher, request.study)
        job = self._studies.job(researcher, request.study)
        if not set(analysis.needs.variables) <= set(known := release.needs.variables):  # It may write x:w as w:x.
            analysis = await self._workers.run(researcher, lambda: Analysis(request.model, request.options, known))
            analysis.limit_memory(self._megabytes)
        analysis.declare(release.needs.levels)
        analysis.declare_categories(categories_of(self._catalog.candidates(researcher, [m.path for m in job.members])))
        analysis.columns = release.needs.variables
        return Examined(request, analysis, job.members, job.mode, release, not release.determines(analysis.needs))

    async def examine_again(self, status: JobStatus, request: JobRequest) -> Examined:
        """Take up a job after a restart. Its nodes come first, since the catalogs that they left may be out of date."""
        if not status.study:
            await self._runner.await_nodes(status)
        chosen = request.model_copy(update={"datasets": list(status.datasets)})
        return await self.examine(Caller(status.researcher, "researcher"), chosen)

    async def result(self, live: LiveJob, examined: Examined) -> bytes:
        """Run the job, and return its result as JSON."""
        status, analysis, release = live.status, examined.analysis, examined.release
        if release and not examined.needs_rounds:
            live.update(state="running")
            researcher = Caller(status.researcher, "researcher")
            return await self._workers.run(researcher, lambda: msgspec.json.encode(release.fit(analysis, status.id)))

        warnings = release.description["warnings"] if release else status.warnings()

        def attempt(job: Job, identity: Identity, link: RelayLink, progress: Progress) -> bytes:
            reused = release.reused(analysis.needs) if release else (None, None)
            outcome = fit_federated(analysis, job, identity, link, progress, *reused)
            for result in by_name(outcome).values():
                result["warnings"] += [each for each in warnings if each not in result["warnings"]]
            return msgspec.json.encode(outcome)

        return await self._runner.run(live, Plan(lambda: self._job(status, examined), attempt, records.updated))

    def _job(self, status: JobStatus, examined: Examined) -> Job:
        researcher, needs = Caller(status.researcher, "researcher"), examined.analysis.needs
        text, models = examined.request.text, examined.request.models
        if status.study:
            opening = self._studies.job(researcher, status.study)
            return structs.replace(
                opening, id=status.id, researcher=status.researcher, model=text, analysis=needs, models=models
            )
        members = self._catalog.members(researcher, status.datasets, needs, status.mode)
        if gone := set(status.datasets) - {member.path for member in members}:
            message = f"{min(gone)} no longer offers the job's variables. See the catalog."
            raise FederationError("catalog-changed", message)
        return Job(status.id, 0, status.researcher, text, status.mode, needs, members, models=models)
