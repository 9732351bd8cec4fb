"""The editor's check: all that can be said of a draft before any node hears of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from coordinator.accounts import Caller
from coordinator.jobs.request import JobRequest
from coordinator.pages.draft import Draft
from coordinator.pages.excerpt import Excerpt, excerpt
from coordinator.service import Service
from estimation import study
from estimation.data.needs import Needs
from estimation.errors import FedsemError, ModelError
from estimation.result import Check
from protocol.job import Member


@dataclass(frozen=True)
class Review:
    checks: dict[str, Check] = field(default_factory=dict)
    """By name. A lone model's is empty."""
    holders: dict[str, list[str]] | None = None
    """The variables of each node that would take part."""
    error: FedsemError | None = None
    excerpt: Excerpt | None = None


async def review(service: Service, caller: Caller, draft: Draft) -> Review:
    if not draft.written:
        return Review()
    checks: dict[str, Check] = {}
    try:
        request = draft.request()
        checked, needs = await service.workers.run(caller, lambda: _examine(request))
        checks = checked.get("checks", {"": checked})
        members = service.catalog.members(caller, request.datasets, needs) if needs else ()
    except FedsemError as error:
        return Review(checks, error=error, excerpt=excerpt(error, draft.models))
    return Review(checks, _holders(service, caller, members))


def _examine(request: JobRequest) -> tuple[Any, Needs | None]:
    """A model that is not identified needs no data, but its diagram shows why."""
    try:
        whole = request.study()
    except ModelError as error:
        if error.code != "not-identified":
            raise
        return study.check(request.model, request.options), None
    return whole.check(), whole.needs


def _holders(service: Service, caller: Caller, members: Sequence[Member]) -> dict[str, list[str]]:
    datasets = {dataset.name: dataset for dataset in service.catalog.datasets(caller)}
    return {member.node: [variable.name for variable in datasets[member.path].variables] for member in members}
