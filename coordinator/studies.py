"""What needs no node: checking a model, comparing results and presenting them."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from coordinator.accounts import Caller
from coordinator.jobs.desk import Jobs
from coordinator.jobs.request import StudyRequest
from coordinator.threads import Workers
from estimation.compare import compare
from estimation.errors import ModelError
from estimation.limits import MAX_MODELS, require_at_most
from estimation.result import Check, CheckSet, Comparison, Result, ResultSet, by_name
from estimation.study import check
from reporting import html, tables
from reporting.diagram import draw
from reporting.spreadsheet import to_csv


class Studies:
    def __init__(self, jobs: Jobs, workers: Workers) -> None:
        self._jobs, self._workers = jobs, workers

    async def check(self, caller: Caller, request: StudyRequest) -> Check | CheckSet:
        return await self._workers.run(caller, lambda: check(request.model, request.options))

    async def compare(self, caller: Caller, jobs: Sequence[str]) -> Comparison:
        """Each model goes by its job's id, or its own name, or both where one alone would not do."""
        named: dict[str, Result] = {}
        for job in jobs:
            for name, result in by_name(await self.outcome(caller, job)).items():
                named[name if name and len(jobs) == 1 else f"{job} {name}".strip()] = result
            require_at_most(len(named), MAX_MODELS, "models in one comparison")
        return await self._workers.run(caller, lambda: compare(named))

    async def outcome(self, caller: Caller, job: str) -> Result | ResultSet:
        encoded = await self._jobs.result(caller, job)
        return await self._workers.run(caller, lambda: msgspec.json.decode(encoded))

    async def csv(self, caller: Caller, job: str, table: str = "parameters") -> str:
        outcome: Any = await self.outcome(caller, job)
        table_of = tables.set_table if "results" in outcome else tables.result_table
        return await self._workers.run(caller, lambda: to_csv(table_of(outcome, table)))

    async def report(self, caller: Caller, job: str) -> str:
        """A page of HTML that needs no other file."""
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
        result = results[chosen_model(results, model)]
        return await self._workers.run(caller, lambda: draw(result, format, standardized=standardized, part=part))


def chosen_model(results: Mapping[str, Result], name: str | None) -> str:
    """By default the first."""
    if name and name not in results:
        known = ", ".join(results) or "only one"
        raise ModelError("unknown-model", f"The job has no model {name!r:.60}. It has {known}.")
    return name or next(iter(results))
