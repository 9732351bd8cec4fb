"""What needs no node: checking a model, comparing results and presenting them."""

from collections.abc import Sequence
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
        outcome = await self.outcome(caller, job)
        return await self._workers.run(caller, lambda: to_csv(_table(outcome, table)))

    async def report(self, caller: Caller, job: str) -> str:
        """A page of HTML that needs no other file."""
        outcome: Any = await self.outcome(caller, job)
        return await self._workers.run(
            caller, lambda: (html.set_report if "results" in outcome else html.report)(outcome)
        )

    async def diagram(
        self,
        caller: Caller,
        job: str,
        format: str = "svg",
        standardized: bool = False,
        part: str | None = None,
        model: str | None = None,
    ) -> bytes:
        """`model` chooses among several, and is by default the first."""
        results = by_name(await self.outcome(caller, job))
        if model is not None and model not in results:
            raise ModelError("unknown-model", f"The job has no model {model!r:.60}.")
        result = results[model or next(iter(results))]
        return await self._workers.run(caller, lambda: draw(result, format, standardized=standardized, part=part))


def _table(outcome: Any, name: str) -> tables.Table:
    if "results" not in outcome:
        return tables.result_table(outcome, name)
    if name == "comparison" and outcome["comparison"]:
        return tables.comparison_table(outcome["comparison"])
    return tables.set_table(outcome, name)
