"""Checking models, comparing results and formatting them, none of which needs a node."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from fedsem_base.errors import ModelError
from fedsem_coordinator.access.accounts import Caller
from fedsem_coordinator.jobs.request import AnalysisRequest
from fedsem_coordinator.jobs.service import JobService
from fedsem_coordinator.threads import Workers
from fedsem_estimation.analysis import check
from fedsem_estimation.compare import compare
from fedsem_estimation.limits import MAX_MODELS, require_at_most
from fedsem_estimation.result import (
    CheckRecord,
    CheckSetRecord,
    ComparisonRecord,
    ResultRecord,
    ResultSetRecord,
    by_name,
)
from fedsem_reporting import html, tables
from fedsem_reporting.diagram import draw
from fedsem_reporting.spreadsheet import to_csv


class Presentation:
    def __init__(self, jobs: JobService, workers: Workers) -> None:
        self._jobs, self._workers = jobs, workers

    async def check(self, caller: Caller, request: AnalysisRequest) -> CheckRecord | CheckSetRecord:
        return await self._workers.run(caller, lambda: check(request.model, request.options))

    async def compare(
        self,
        caller: Caller,
        jobs: Sequence[str],
        labels: Mapping[str, str] | None = None,
        models: Mapping[str, Sequence[str]] | None = None,
    ) -> ComparisonRecord:
        """Compare the jobs' models, or of a job in `models` only those that it names.

        Each goes by its job's label or id, its own name, or both if that is ambiguous.
        """
        named: dict[str, ResultRecord] = {}
        for job in jobs:
            label = labels[job] if labels else job
            results = by_name(await self.outcome(caller, job))
            for name in [chosen_model(results, each) for each in (models or {}).get(job, ())] or results:
                named[name if name and len(jobs) == 1 else f"{label} {name}".strip()] = results[name]
            require_at_most(len(named), MAX_MODELS, "models in one comparison")
        return await self._workers.run(caller, lambda: compare(named))

    async def outcome(self, caller: Caller, job: str) -> ResultRecord | ResultSetRecord:
        encoded = await self._jobs.result(caller, job)
        return await self._workers.run(caller, lambda: msgspec.json.decode(encoded))

    async def csv(self, caller: Caller, job: str, table: str = "parameters") -> str:
        outcome: Any = await self.outcome(caller, job)
        table_of = tables.set_table if "results" in outcome else tables.result_table
        return await self._workers.run(caller, lambda: to_csv(table_of(outcome, table)))

    async def report(self, caller: Caller, job: str) -> str:
        """Return the result as a self-contained HTML page."""
        outcome = await self.outcome(caller, job)
        return await self._workers.run(caller, lambda: html.report(outcome))

    async def diagram(
        self,
        caller: Caller,
        job: str,
        format: str = "svg",
        standardized: bool = False,
        part: str | None = None,
        model: str | None = None,
    ) -> bytes:
        results = by_name(await self.outcome(caller, job))
        name = chosen_model(results, model)
        return await self._workers.run(
            caller, lambda: draw(results[name], format, standardized=standardized, part=part, name=name)
        )


def chosen_model(results: Mapping[str, ResultRecord], name: str | None) -> str:
    """Return the name of the model to show, by default the first."""
    if name and name not in results:
        known = ", ".join(results) or "only one"
        raise ModelError("unknown-model", f"The job has no model {name!r:.60}. It has {known}.")
    return name or next(iter(results))
